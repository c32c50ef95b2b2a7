"""Observations that lie on the target's domain, seen as fields with a few channels."""

import numpy as np

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.grid import SENSOR_PREFIX, Array, Grid
from pdebench_c2b.models.numerics.linalg import spread_rows

_MOST_CHANNELS = 8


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
