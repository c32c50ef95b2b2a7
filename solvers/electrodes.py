"""The complete electrode model, on `tank`.

The peers solve the same linear elements on the same mesh, so their accuracy is ours to rounding.
"""

import numpy as np
import skfem
from scipy import sparse
from scipy.sparse.linalg import splu
from skfem.helpers import dot, grad
from study import Peer, Solve, convergence, cost_table, one_by_one, race

from pdebench_c2b.core.grid import Array
from pdebench_c2b.problems.tank import Tank
from pdebench_c2b.solvers.electrodes import ELECTRODES, PixelDisc

SYMMETRIC = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
CENTRED = np.eye(ELECTRODES) - 1 / ELECTRODES


@skfem.BilinearForm
def conduction(u: Array, v: Array, w: dict[str, Array]) -> Array:
    return w["sigma"] * dot(grad(u), grad(v))


def peers(disc: PixelDisc) -> dict[str, Solve]:
    """From the contrast to the transfer matrix. The electrodes' voltages are the last 32 unknowns."""
    ours, element = disc.mesh, skfem.ElementTriP1()
    mesh = skfem.MeshTri(np.stack([ours.points.real, ours.points.imag]), ours.triangles.T.copy())
    basis, weakening = skfem.Basis(mesh, element, intorder=1), ours.weakening()
    contacts = sparse.csc_array((basis.N + ELECTRODES,) * 2)
    for number, nodes in enumerate(ours.contacts[0]):
        wall = skfem.FacetBasis(mesh, element, facets=np.flatnonzero(np.isin(mesh.facets, nodes).all(axis=0)))
        mass = skfem.BilinearForm(lambda u, v, _: u * v).assemble(wall)
        own = sparse.csc_array(np.outer(np.ones(basis.N), np.eye(ELECTRODES)[number]))
        drop = sparse.hstack([sparse.eye_array(basis.N), -own])
        contacts += drop.T @ mass @ drop / disc.contact
    contacts[-1, -1] += 1  # earths the last electrode
    currents = np.asfortranarray(np.vstack([np.zeros((basis.N, ELECTRODES)), CENTRED]))

    def system(contrast: Array) -> sparse.csc_array:
        stiffness = conduction.assemble(basis, sigma=(weakening * disc.conductivity(contrast)[0]).T)
        stiffness.resize(contacts.shape)
        return sparse.csc_array(stiffness + contacts)

    def usual(contrast: Array) -> Array:
        return CENTRED @ splu(system(contrast), "MMD_AT_PLUS_A", **SYMMETRIC).solve(currents)[basis.N :]

    inner = system(np.zeros(disc.reader.shape[1]))[: basis.N, : basis.N]
    order = np.r_[np.argsort(splu(inner, "MMD_AT_PLUS_A", **SYMMETRIC).perm_c), basis.N : len(currents)]

    def without_solves(contrast: Array) -> Array:
        upper = (
            splu(system(contrast)[order][:, order], "NATURAL", **SYMMETRIC)
            .U[:, basis.N :][basis.N :]
            .toarray()
        )
        return CENTRED @ np.linalg.inv(upper.T / upper.diagonal() @ upper) @ CENTRED

    return {
        "scikit-fem, SuperLU, 32 solves with one factorization": one_by_one(usual),
        "scikit-fem, SuperLU, a fixed ordering, the matrix read from the factor": one_by_one(without_solves),
    }


def accuracy() -> None:
    convergence(Tank(), [{"resolution": n} for n in (64, 128, 256, 512, 1024)])


def speed() -> None:
    disc = Tank().disc
    race(Tank(), 64, disc.transfer, [Peer(name, solve, 4) for name, solve in peers(disc).items()])
    cost_table("The electrode solver on other settings", [Tank(resolution=n) for n in (128, 192, 256, 512)])
