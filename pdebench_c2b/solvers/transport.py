"""s·∇I = σ(⟨I⟩ − I) on the unit square, by discrete ordinates and diamond differences."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import whole_number
from pdebench_c2b.solvers.acceleration import AcceleratedTransport
from pdebench_c2b.solvers.batches import lane_groups, lane_zeros, pack, require_room, unpack
from pdebench_c2b.solvers.checks import field_batch, square_side, wall_values
from pdebench_c2b.solvers.krylov import ConjugateGradients
from pdebench_c2b.solvers.ordinates import Ordinates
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
    """I on the faces at x = i/n, for the watched direction in each quadrant, anticlockwise.

    Its shape is (..., 4, n + 1, n), or (..., 0, n + 1, n) if no direction is watched.
    """


def solve_transport(
    sigma: ArrayLike,
    inflow: ArrayLike,
    ordinates: Ordinates,
    *,
    watch: int | None = None,
    tolerance: float = 1e-8,
    max_iterations: int = 1000,
) -> Radiation:
    """Solve for each `sigma` > 0, (batch, n, n) or (n, n), and each `inflow`, (sources, 4, n) or (4, n).

    `inflow` is I for all entering directions on the left, right, bottom and top walls, in ascending y or x.
    `watch` is the index in `ordinates` of a direction whose intensity is wanted.
    """
    sigma, leading = field_batch("sigma", sigma, 2, positive=True)
    n = square_side("sigma", sigma)
    inflow, sources = wall_values("inflow", inflow, n)
    if not isinstance(ordinates, Ordinates):
        raise BenchError(f"ordinates must be such as Ordinates.circle(28), not {ordinates!r}.")
    if watch is not None:
        watch = whole_number("watch", watch, 0, len(ordinates) - 1)
    count, kept = len(sigma) * len(inflow), 1 if watch is None else 5
    vectors = AcceleratedTransport.VECTORS + ConjugateGradients.VECTORS + kept + 3
    require_room(vectors * (n + 3) ** 2 + (n + 1) * len(ordinates), count * kept * (n + 4) * n)

    sweeper, solver = Sweeper(n, ordinates, watch), ConjugateGradients((n, n), tolerance, max_iterations)
    system = AcceleratedTransport(sweeper)
    lit, unscattered, mean = lane_zeros(4, n), lane_zeros(n, n), lane_zeros(n, n)
    fields = (mean, sweeper.outflow, sweeper.faces)
    results = [np.empty((count, *field.shape[:-1])) for field in fields]
    for group in lane_groups(count):
        pack(sigma, group // len(inflow), sweeper.sigma)
        pack(inflow, group % len(inflow), lit)
        system.prepare()
        sweeper(unscattered, lit, mean)
        np.multiply(sweeper.sigma, mean, out=solver.residual)
        sweeper(solver.solve(system), lit, mean, watch)
        for result, field in zip(results, fields, strict=True):
            result[group] = unpack(field, group)
    return Radiation(*(result.reshape(*leading, *sources, *result.shape[1:]) for result in results))
