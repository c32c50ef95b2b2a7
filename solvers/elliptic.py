"""The elliptic solver, on `elliptic` and `darcy`. Only `speed` imports the `peers` extra."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from matrices import DIRECT, as_sparse, banded_cholesky, five_points, symmetric_lu
from scipy.fft import dst
from scipy.sparse.linalg import LinearOperator, cg
from study import (
    TOLERANCE,
    Peer,
    Solve,
    convergence,
    cost_table,
    distances,
    figure,
    one_by_one,
    race,
    seconds,
    table,
)

from pdebench_c2b.core.grid import Array
from pdebench_c2b.problems.darcy import Darcy
from pdebench_c2b.problems.elliptic import Elliptic
from pdebench_c2b.solvers.elliptic import solve_elliptic


def direct(method: Callable[..., Array], kappa: Array) -> Array:
    """The flat u for one `kappa` (n, n) and f = 1, by one of the `DIRECT` methods."""
    return method(five_points(kappa), np.ones(kappa.size))


def algebraic_multigrid(kappa: Array) -> Array:
    """The flat u for one `kappa` (n, n) and f = 1, by PyAMG's classical multigrid under conjugate gradients."""
    import pyamg

    hierarchy = pyamg.ruge_stuben_solver(as_sparse(five_points(kappa), "csr"), max_coarse=50)
    return hierarchy.solve(np.ones(kappa.size), tol=TOLERANCE, accel="cg")


def fast_poisson(n: int) -> Solve:
    """Concus and Golub's preconditioner κ^-½ Δ⁻¹ κ^-½, which suits smooth κ only.

    At these sizes, the sine transform is faster as a matrix product than as an FFT.
    """
    sines = dst(np.eye(n), norm="ortho", axis=0)
    waves = (2 * n * np.sin(np.pi * np.arange(1, n + 1) / (2 * n))) ** 2
    inverse = 1 / np.add.outer(waves, waves)

    def solve(kappa: Array) -> Array:
        scale = 1 / np.sqrt(kappa)

        def precondition(r: Array) -> Array:
            return scale * (sines.T @ (inverse * (sines @ (scale * r.reshape(n, n)) @ sines.T)) @ sines)

        matrix = as_sparse(five_points(kappa), "dia")
        preconditioner = LinearOperator(matrix.shape, precondition, dtype=float)
        return cg(matrix, np.ones(n * n), rtol=TOLERANCE, M=preconditioner)[0]

    return solve


def finite_elements(n: int) -> Solve:
    """Bilinear elements on the same cells: another discretization, so it agrees only to O(h²)."""
    import skfem
    from skfem.helpers import dot, grad

    mesh = skfem.MeshQuad.init_tensor(*[np.linspace(0, 1, n + 1)] * 2)
    basis = skfem.Basis(mesh, skfem.ElementQuad1(), intorder=2)
    cell = np.ravel_multi_index(tuple((mesh.p[:, mesh.t].mean(axis=1) * n).astype(int)), (n, n))
    stiffness = skfem.BilinearForm(lambda u, v, w: w.kappa * dot(grad(u), grad(v)))
    load, inner = skfem.LinearForm(lambda v, _: v).assemble(basis), mesh.interior_nodes()

    def solve(kappa: Array) -> Array:
        matrix = stiffness.assemble(
            basis, kappa=np.repeat(kappa.ravel()[cell, None], basis.X.shape[1], axis=1)
        )
        nodal, centres = np.zeros(len(load)), np.empty(n * n)
        nodal[inner] = symmetric_lu(matrix[inner][:, inner].tocsc(), load[inner])
        centres[cell] = nodal[mesh.t].mean(axis=0)
        return centres

    return solve


def peers(n: int, to_kappa: Solve) -> Iterator[Peer]:
    """The peers on n × n cells, for a problem whose unknown `to_kappa` turns into κ."""

    def peer(name: str, solve: Solve, agreement: float = 1e-6) -> Peer:
        return Peer(
            name, lambda fields: one_by_one(solve)(to_kappa(fields)).reshape(fields.shape), 4, agreement
        )

    yield from (peer(name, functools.partial(direct, method)) for name, method in DIRECT.items())
    yield peer("PyAMG", algebraic_multigrid)
    yield peer("scikit-fem", finite_elements(n), agreement=1e-2)
    yield peer("SciPy CG, fast Poisson preconditioner", fast_poisson(n))


def contrast() -> None:
    """Print our time on rough coefficients, beside a direct solver whose cost ignores them."""
    rng, rows = np.random.default_rng(1), []
    for n, ratio in ((80, 100), (80, 1000), (97, 1000), (160, 1000)):
        block = np.arange(n) * 13 // n
        for name, exponents in {
            "13 × 13 random blocks": rng.integers(2, size=(16, 13, 13))[:, block][:, :, block],
            "independent cells": rng.random((16, n, n)),
        }.items():
            kappa = float(ratio) ** exponents
            ours = functools.partial(solve_elliptic, kappa)
            theirs = functools.partial(direct, banded_cholesky, kappa[0])
            assert distances(ours()[:1].reshape(1, -1), theirs()[None]) < 1e-6
            rows.append(
                [name, n, ratio, figure(1e3 * seconds(ours) / len(kappa)), figure(1e3 * seconds(theirs))]
            )
    table("Rough coefficients", ["κ", "Resolution", "Contrast", "Ours, ms", "Banded Cholesky, ms"], rows)


def accuracy() -> None:
    convergence(Elliptic(), [{"resolution": n} for n in (20, 40, 80, 160, 640)])
    convergence(Darcy(), [{"resolution": n} for n in (32, 64, 128, 512)])
    convergence(Darcy(field="two-phase"), [{"resolution": n} for n in (32, 64, 128, 512)])


def speed() -> None:
    race(Elliptic(), 1024, solve_elliptic, peers(80, np.asarray))
    race(Elliptic(resolution=160), 256, solve_elliptic, peers(160, np.asarray))
    race(Darcy(), 1024, lambda fields: solve_elliptic(np.exp(fields)), peers(Darcy.resolution, np.exp))
    cases = [Elliptic(resolution=n) for n in (40, 80, 97, 160, 320, 640)]
    cost_table(
        "The elliptic solver on other settings", [*cases, Darcy(amplitude=3), Darcy(field="two-phase")]
    )
    contrast()
