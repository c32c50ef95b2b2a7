"""Bring sensors onto the target's mesh, and a large mesh down to a size to work on."""

import math
from dataclasses import replace

import numpy as np

from pdebench_c2b.core.grid import SENSOR_PREFIX, Array, Axis, Grid
from pdebench_c2b.data.layout import Layout
from pdebench_c2b.models.numerics.linalg import blocks, spread_rows

_MOST_CHANNELS = 8

_VALUES_AT_ONCE = 2**22


def aligned_axes(layout: Layout) -> list[int]:
    """For each of the target's axes in space, the observation's axis along it; empty unless every one has its own."""
    sensors = layout.observation_grid
    found = []
    for axis in layout.target_grid.quantity(0)[0].axes:
        if (name := SENSOR_PREFIX + axis.name) not in sensors.names:
            return []
        found.append(sensors.names.index(name))
        if sensors.axes[found[-1]].points.shape[1:] != axis.points.shape[1:]:
            return []
    return found


def sensor_places(layout: Layout) -> Grid:
    """The grid of the `aligned_axes`, in the target's order."""
    return Grid(*(layout.observation_grid.axes[axis] for axis in aligned_axes(layout)))


def as_fields(layout: Layout, inputs: Array) -> Array:
    """Flat observations as (sample, place, channel); the channels are all axes that are not aligned."""
    axes = np.add(aligned_axes(layout), 1)
    fields = np.moveaxis(inputs.reshape(-1, *layout.observation_grid.shape), axes, 1 + np.arange(len(axes)))
    return fields.reshape(len(inputs), sensor_places(layout).size, -1)


def channel_mixer(fields: Array) -> Array:
    """The matrix that takes the channels to their few strongest combinations, with a mean square of 1."""
    values = fields[spread_rows(len(fields), 256)].reshape(-1, fields.shape[-1])
    mixer = np.linalg.svd(values, full_matrices=False)[2][:_MOST_CHANNELS].T
    return mixer / (np.sqrt(np.mean((values @ mixer) ** 2)) or 1)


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
