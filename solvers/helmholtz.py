"""The Helmholtz solver, on `scattering`."""

import numpy as np
from matrices import symmetric_lu
from scipy import sparse
from study import Peer, Solve, convergence, cost_table, one_by_one, race

from pdebench_c2b.core.grid import Array
from pdebench_c2b.problems.scattering import Scattering
from pdebench_c2b.solvers.helmholtz import empty_stencil, padding, solve_helmholtz
from pdebench_c2b.solvers.kernels.dissection import OFFSETS
from pdebench_c2b.solvers.sampling import lagrange_2d


def sparse_lu(n: int, k: float, angles: Array, receivers: Array) -> Solve:
    """The same matrix as ours, with one factorization for all plane waves."""
    kh, pad = k / n, padding(n)
    side = n + 2 * pad
    empty = sparse.csc_array((side**2, side**2), dtype=complex)
    for (i, j), coefficients in zip(OFFSETS, empty_stencil(n, kh), strict=True):
        part = sparse.diags_array(coefficients.ravel()) @ sparse.kron(
            *(sparse.eye_array(side, k=s) for s in (i, j))
        )
        empty += part + part.T if i or j else part
    x = (np.arange(side) - pad + 0.5) / n
    incident = np.exp(1j * k * (x[:, None, None] * np.cos(angles) + x[:, None] * np.sin(angles)))
    incident = np.asfortranarray(incident.reshape(side**2, -1))
    index, weights = lagrange_2d(x, x, receivers, width=4)
    background = 1 + kh**2 / 12

    def solve(q: Array) -> Array:
        q = np.pad(q, pad).reshape(-1, 1)
        numerov = background + kh**2 / 12 * q
        excess = kh**2 * q / numerov
        v = symmetric_lu((empty + sparse.diags_array(excess[:, 0] / background)).tocsc(), -excess * incident)
        u = (v[index] + background * incident[index]) / numerov[index] - incident[index]
        return np.einsum("rka,rk->ar", u, weights)

    return one_by_one(solve)


def accuracy() -> None:
    convergence(Scattering(), [{"resolution": n} for n in (24, 32, 48, 64, 96, 192)])


def speed() -> None:
    problem = Scattering()
    geometry = problem.wavenumber, problem.sensor_grid().axes[0].points, problem.receivers()
    peer = Peer("SuperLU, once for all sources", sparse_lu(problem.resolution, *geometry), 4)
    race(problem, 128, lambda fields: solve_helmholtz(fields, *geometry), [peer])
    cases = [Scattering(resolution=n) for n in (32, 64, 97, 128)]
    cost_table(
        "The Helmholtz solver on other settings", [*cases, Scattering(wavenumber=40), Scattering(strength=5)]
    )
