"""A smaller mesh to work on, when the target's is large."""

import math
from dataclasses import replace

import numpy as np

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.grid import Array, Axis, Grid
from pdebench_c2b.models.numerics.linalg import blocks

_VALUES_AT_ONCE = 2**22


def coarsened(layout: Layout, most_cells: int) -> Layout:
    """`layout` with its longest target axes shortened, to `most_cells` in all. Scattered points stay."""
    grid = layout.target_grid
    if grid.size <= most_cells or grid.scattered:
        return layout
    longest = max(grid.shape)
    while longest > 2 and math.prod(min(size, longest) for size in grid.shape) > most_cells:
        longest -= 1
    axes = (
        axis if len(axis) <= longest else Axis.nodes(axis.name, longest, axis.points.min(), axis.points.max())
        for axis in grid.axes
    )
    return replace(layout, target_grid=Grid(*axes))


def moved(values: Array, source: Grid, goal: Grid, degree: int) -> Array:
    """Flat samples on `source`, interpolated to flat samples on `goal`."""
    if source is goal:
        return values
    result = np.empty((len(values), goal.size))
    for block in blocks(len(values), max(1, _VALUES_AT_ONCE // max(source.size, goal.size))):
        result[block] = source.resample(values[block].reshape(-1, *source.shape), goal, degree).reshape(
            -1, goal.size
        )
    return result
