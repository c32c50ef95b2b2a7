"""−∇·(κ∇u) = f on the unit square with u = 0 on its boundary, by finite volumes and multigrid."""

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.grid import Array
from pdebench_c2b.solvers.batches import lane_groups, lane_zeros, pack, require_room, unpack
from pdebench_c2b.solvers.checks import broadcast, field_batch
from pdebench_c2b.solvers.jit import kernel
from pdebench_c2b.solvers.krylov import ConjugateGradients
from pdebench_c2b.solvers.multigrid import Multigrid
from pdebench_c2b.solvers.simd import lanes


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
    require_room((Multigrid.VECTORS + ConjugateGradients.VECTORS + 2) * (nx + 2) * (ny + 2), kappa.size)
    system = Multigrid(np.linspace(0, 1, nx + 1), np.linspace(0, 1, ny + 1))
    solver = ConjugateGradients(system.shape, tolerance, max_iterations)
    resistivity = lane_zeros(*system.shape)
    u = np.empty(kappa.shape)
    for group in lane_groups(count):
        pack(kappa, group, resistivity[1:-1, 1:-1])
        conductances(resistivity, system.west, system.south)
        system.coarsen()
        pack(source, group, solver.residual[1:-1, 1:-1])
        u[group] = unpack(solver.solve(system)[1:-1, 1:-1], group)
    return u.reshape(*leading, nx, ny)


@kernel
def conductances(cells: Array, west: Array, south: Array) -> None:
    """Turn κ in `cells` into 1/κ, and give each face its two half cells in series, divided by a cell's area.

    The border of `cells` is zero, which puts the wall half a cell from the nearest centre.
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
