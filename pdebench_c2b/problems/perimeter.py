"""The boundary of the unit square, with arc length running anticlockwise from the origin, from 0 to 4."""

import numpy as np

from pdebench_c2b.grid import Array


def wall_positions(cells: int) -> Array:
    """The arc length of each face on the left, right, bottom and top walls, as the solvers order them."""
    t = (np.arange(cells) + 0.5) / cells
    return np.stack([4 - t, 1 + t, t, 3 - t])


def arc_means(walls: Array, arcs: int) -> Array:
    """Average values on the walls, (..., 4, cells), over equal arcs: (..., arcs)."""
    from pdebench_c2b.solvers.sampling import combine, lagrange

    cells = walls.shape[-1]
    around = walls.reshape(*walls.shape[:-2], 4 * cells)[..., np.argsort(wall_positions(cells).ravel())]
    integral = np.insert(np.cumsum(around, axis=-1), 0, 0, axis=-1) / cells
    at_ends = combine(integral, *lagrange(np.linspace(0, 4, 4 * cells + 1), np.linspace(0, 4, arcs + 1), 4))
    return np.diff(at_ends) * (arcs / 4)
