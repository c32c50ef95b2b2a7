"""−∇·(κ∇u) = f on the unit square with u = 0 on its boundary, by finite volumes and multigrid."""

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.kernels.batches import lane_groups, lane_zeros, pack, unpack, workspace
from pdebench_c2b.solvers.kernels.checks import broadcast, field_batch
from pdebench_c2b.solvers.kernels.jit import kernel
from pdebench_c2b.solvers.kernels.krylov import ConjugateGradients
from pdebench_c2b.solvers.kernels.multigrid import Multigrid
from pdebench_c2b.solvers.kernels.simd import LANES, lanes, zero


def solve_elliptic(
    kappa: ArrayLike, source: ArrayLike = 1.0, *, tolerance: float = 1e-8, max_iterations: int = 1000
) -> Array:
    """Return u at the cell centres, in the shape of `kappa`: (batch, nx, ny) or (nx, ny).

    `kappa` is positive and constant on each cell. `source` is f at the centres, in any shape that broadcasts
    to that of `kappa`. `tolerance` bounds the residual, relative to the source. `cells_at` reads u at points.
    """
    kappa, leading = field_batch("kappa", kappa, 2, positive=True)
    source = broadcast("source", source, kappa.shape)
    count, nx, ny = kappa.shape
    vectors = (_Diffusion.VECTORS + ConjugateGradients.VECTORS) * (nx + 2) * (ny + 2)
    with workspace(_allocate, nx, ny, vectors=vectors, results=kappa.size) as (system, solver):
        u = np.empty(kappa.shape)
        for group in lane_groups(count):
            system.prepare(kappa, group)
            pack(source, group, solver.residual[1:-1, 1:-1])
            unpack(solver.solve(system, tolerance, max_iterations)[1:-1, 1:-1], group, u)
    return u.reshape(*leading, nx, ny)


class _Diffusion:
    """−∇·κ∇ as a `krylov.System`, on cells with a border of one."""

    VECTORS = Multigrid.VECTORS + 3

    def __init__(self, nx: int, ny: int) -> None:
        self._cycle = Multigrid(np.linspace(0, 1, nx + 1), np.linspace(0, 1, ny + 1))
        self._cells, self._west, self._south = (lane_zeros(*self._cycle.shape) for _ in range(3))

    def prepare(self, kappa: Array, group: Array) -> None:
        """Take `kappa[group]` as the coefficient of the lanes."""
        pack(kappa, group, self._cells[1:-1, 1:-1])
        conductances(self._cells, self._west, self._south)
        with np.errstate(over="ignore"):  # the solve reports it
            self._cycle.west[...], self._cycle.south[...] = self._west, self._south
        self._cycle.coarsen()

    def apply(self, p: Array, out: Array) -> Array:
        product = np.empty(LANES)
        _net_outflow(self._west, self._south, p, out, product)
        return product

    def precondition(self, r: Array, out: Array) -> Array:
        return self._cycle.precondition(r, out)


def _allocate(nx: int, ny: int) -> tuple[_Diffusion, ConjugateGradients]:
    return _Diffusion(nx, ny), ConjugateGradients((nx + 2, ny + 2))


@kernel
def conductances(cells: Array, west: Array, south: Array) -> None:
    """Turn κ in `cells` into 1/κ, and give each face its two half cells in series, divided by a cell's area.

    All three arrays are (nx + 2, ny + 2, LANES), laid out as in `kernels.multigrid`. The border of `cells` is zero,
    which puts the wall half a cell from the nearest centre.
    """
    rho, w, s = lanes(cells), lanes(west), lanes(south)
    nx, ny = cells.shape[0] - 2, cells.shape[1] - 2
    for i in range(1, nx + 2):
        if i <= nx:
            for j in range(1, ny + 1):
                rho[i, j] = 1.0 / rho[i, j]
            for j in range(1, ny + 2):
                s[i, j] = 2.0 * ny * ny / (rho[i, j - 1] + rho[i, j])
        for j in range(1, ny + 1):
            w[i, j] = 2.0 * nx * nx / (rho[i - 1, j] + rho[i, j])


@kernel
def _net_outflow(west: Array, south: Array, values: Array, out: Array, product: Array) -> None:
    """Write −∇·κ∇u to `out`, and its product with u to `product`."""
    w, s, u, net = lanes(west), lanes(south), lanes(values), lanes(out)
    total = zero(u)
    for i in range(1, west.shape[0] - 1):
        for j in range(1, west.shape[1] - 1):
            here = u[i, j]
            along_x = w[i, j] * (here - u[i - 1, j]) + w[i + 1, j] * (here - u[i + 1, j])
            net[i, j] = along_x + s[i, j] * (here - u[i, j - 1]) + s[i, j + 1] * (here - u[i, j + 1])
            total += here * net[i, j]
    lanes(product)[()] = total
