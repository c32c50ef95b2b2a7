"""s·∇I = σ(⟨I⟩ − I) on the unit square, by discrete ordinates and diamond differences."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import whole_number
from pdebench_c2b.solvers.acceleration import AcceleratedTransport
from pdebench_c2b.solvers.batches import lane_groups, lane_zeros, pack, unpack, workspace
from pdebench_c2b.solvers.checks import field_batch, square_side, wall_values
from pdebench_c2b.solvers.krylov import ConjugateGradients
from pdebench_c2b.solvers.ordinates import Ordinates
from pdebench_c2b.solvers.sampling import combine, lagrange_2d, unit_square_points
from pdebench_c2b.solvers.simd import LANES
from pdebench_c2b.solvers.sweep import Sweeper

__all__ = ["Ordinates", "Radiation", "solve_transport"]


@dataclass(frozen=True)
class Radiation:
    """Each array starts with the batch axis of σ and the source axis of the inflow, where those have one."""

    mean: Array
    """⟨I⟩, averaged over each cell: (..., n, n)."""
    outflow: Array
    """The current ⟨(s·normal)₊ I⟩ out of each cell face of the walls: (..., 4, n)."""
    intensity: Array
    """I at the given points, for the watched direction in each quadrant, anticlockwise: (..., 4, points)."""


def solve_transport(
    sigma: ArrayLike,
    inflow: ArrayLike,
    ordinates: Ordinates,
    *,
    watch: int | None = None,
    points: ArrayLike | None = None,
    tolerance: float = 1e-8,
    max_iterations: int = 1000,
) -> Radiation:
    """Solve for each `sigma` > 0, (batch, n, n) or (n, n), and each `inflow`, (sources, 4, n) or (4, n).

    `inflow` is I for all entering directions on the left, right, bottom and top walls, in ascending y or x.
    `watch` is the index in `ordinates` of a direction whose intensity is wanted at `points` (count, 2).
    """
    sigma, leading = field_batch("sigma", sigma, 2, positive=True)
    n = square_side("sigma", sigma)
    inflow, sources = wall_values("inflow", inflow, n)
    if not isinstance(ordinates, Ordinates):
        raise BenchError(f"ordinates must be such as Ordinates.circle(28), not {ordinates!r}.")
    if (watch is None) != (points is None):
        raise BenchError("Give both watch and points, or neither.")
    where, watched = np.empty((0, 2)), points is not None
    if points is not None:
        where, watch = unit_square_points(points), whole_number("watch", watch, 0, len(ordinates) - 1)
    count = len(sigma) * len(inflow)
    vectors = (AcceleratedTransport.VECTORS + ConjugateGradients.VECTORS + 3 + 4 * watched) * (n + 3) ** 2
    results = count * ((n + 4) * n + 4 * len(where))
    with workspace(_allocate, n, watched, vectors=vectors, results=results) as space:
        sweeper, system, solver, (lit, unscattered, swept) = space
        sweeper.aim(ordinates)
        mean, outflow, intensity = (np.empty((count, *shape)) for shape in ((n, n), (4, n), (4, len(where))))
        # I has kinks, and diamond differences ripple behind them, so a higher degree would gain nothing.
        stencil = lagrange_2d(np.linspace(0, 1, n + 1), (np.arange(n) + 0.5) / n, where, width=2)
        for group in lane_groups(count):
            pack(sigma, group // len(inflow), sweeper.sigma)
            pack(inflow, group % len(inflow), lit)
            system.prepare()
            sweeper(unscattered, lit, swept)
            np.multiply(sweeper.sigma, swept, out=solver.residual)
            sweeper(solver.solve(system, tolerance, max_iterations), lit, swept, watch)
            unpack(swept, group, mean)
            unpack(sweeper.outflow, group, outflow)
            if watched:
                unpack(combine(sweeper.faces.reshape(4, -1, LANES), *stencil, axis=1), group, intensity)
    return Radiation(
        *(part.reshape(*leading, *sources, *part.shape[1:]) for part in (mean, outflow, intensity))
    )


def _allocate(n: int, watched: bool) -> tuple[Sweeper, AcceleratedTransport, ConjugateGradients, list[Array]]:
    sweeper, fields = Sweeper(n, watched), [lane_zeros(rows, n) for rows in (4, n, n)]
    return sweeper, AcceleratedTransport(sweeper), ConjugateGradients((n, n)), fields
