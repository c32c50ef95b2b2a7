"""Read observations that have no targets, and check that a trained model can take them."""

import itertools
import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pdebench_c2b.data.dataset import Dataset, Layout
from pdebench_c2b.data.hdf5 import open_hdf5
from pdebench_c2b.data.importing.grids import arranged
from pdebench_c2b.data.importing.samples import Samples
from pdebench_c2b.data.importing.source import Source, split_key
from pdebench_c2b.data.importing.tables import TableOptions
from pdebench_c2b.data.reader import load
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array, Grid, require_same_sensors
from pdebench_c2b.limits import require_memory

_MOST_SPANS_OUTSIDE = 10
_LEAST_SIZE = 0.01


def read_observations(
    observations: Any,
    trained: Layout,
    key: str | None = None,
    sample_axis: int | None = None,
    *,
    training_range: Array | None = None,
    header: bool | None = None,
    row_labels: bool | None = None,
    decimal: str | None = None,
) -> Array:
    """A file, a mapping, an array or a `Dataset` as finite samples (sample, *trained.observation_grid.shape).

    They may be laid out as the file that `trained` was imported from. Columns with names are matched by name.
    `training_range` is (2, *shape): each sensor's least and largest value in training. With it, observations
    that are transposed or far outside it are refused. The other arguments are as for `import_dataset`.
    """
    sensors, settings = trained.observation_grid, trained.provenance.settings
    if isinstance(observations, Dataset):
        require_same_sensors(sensors, observations.observation_grid)
        return _in_range(observations.observation[:], sensors, training_range)
    if hasattr(observations, "__array__"):
        observations = {
            "observations": observations if hasattr(observations, "detach") else np.asanyarray(observations)
        }
    source = Source(observations, TableOptions(header, row_labels, decimal))
    if source.path is not None and _is_dataset(source.path):
        require_same_sensors(sensors, load(source.path, lazy=True).observation_grid)
        name, index = split_key(key)
        selection = source.select(f"observation{index}", "--observation")
        if (
            name not in ("", "observation")
            or "," in index
            or sample_axis
            or selection.shape[1:] != sensors.shape
        ):
            raise BenchError(
                f"{source.label} is a dataset file, so it needs no key or sample axis; "
                "a key such as observation[-10:] may pick samples."
            )
        return _in_range(
            _read(Samples.along(selection, 0)).reshape(-1, *sensors.shape), sensors, training_range
        )
    samples = Samples.along(
        source.select(key, "--observation"), sample_axis, settings.get("fill_value", math.nan)
    )
    samples = samples.with_columns(
        trained.provenance.columns or (), "the columns that the model was trained on"
    )
    shape, axis = _stored_layout(samples, sensors, settings.get("channel_axis"))
    is_matched = bool(samples.columns and trained.provenance.columns)
    if sample_axis is None and samples.is_square and not is_matched and samples.looks_transposed():
        raise BenchError("The first and last axes are equally long; say --sample-axis 0 or --sample-axis -1.")
    values = _read(samples)
    places = np.arange(samples.size).reshape(1, *shape) * (1 + 1j if samples.is_complex else 1)
    needed = np.zeros(samples.size, bool)
    needed[arranged(places, axis).ravel()[sensors.weights.ravel() > 0].astype(int)] = True
    values = np.where(needed.reshape(samples.shape), values, 0)
    samples.require_finite(values, 0, np.ones(samples.shape, bool))
    return _in_range(
        arranged(values.reshape(-1, *shape), axis).reshape(-1, *sensors.shape), sensors, training_range
    )


def _is_dataset(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with open_hdf5(path) as file:
        return "format_version" in file.attrs and "observation_axes" in file.attrs


def _read(samples: Samples) -> Array:
    require_memory(
        32 * len(samples) * samples.size, f"Reading {samples.selection.label}", "pick fewer samples"
    )
    return next(samples.stream([slice(0, len(samples))]))


def _stored_layout(samples: Samples, sensors: Grid, channel_axis: int | None) -> tuple[list[int], int | None]:
    """The shape of a stored sample and its axis of channels: as in the imported file, or as the model has them."""
    *space, last = sensors.shape
    for axis in channel_axis, None:
        shape = [*space]
        shape.insert(len(space) if axis is None else axis, last // 2 if samples.is_complex else last)
        # A table holds each sample as one row, and reading drops axes of length 1.
        fits = samples.shape in ((math.prod(shape),), tuple(size for size in shape if size > 1))
        if fits and samples.size * (1 + samples.is_complex) == sensors.size:
            return shape, axis
    raise BenchError(
        f"{samples.selection.label} has shape {samples.selection.shape}{', and is complex' * samples.is_complex}, but "
        f"the model was trained on samples × {sensors}; check --sample-axis, and the order of the other axes."
    )


def _in_range(values: Array, sensors: Grid, training_range: Array | None) -> Array:
    if training_range is None or not len(values):
        return values
    low, high = training_range
    lowest, highest = (
        extreme(each.reshape(-1, sensors.quantities), axis=0)
        for extreme, each in ((np.min, low), (np.max, high))
    )
    size = np.maximum(-lowest, highest)
    span = np.maximum(highest - lowest, np.maximum(1e-3 * size, np.finfo(float).tiny ** 0.25))

    def outside(values: Array) -> Array:
        return sensors.masked(np.maximum(np.maximum(low - values, values - high), 0) / span)

    excess = outside(values)
    for first, second in itertools.combinations(range(values.ndim), 2):
        is_square = values.shape[first] == values.shape[second]
        if is_square and excess.mean() > 0.002 + 10 * outside(values.swapaxes(first, second)).mean():
            raise BenchError(
                f"The observations fit the training data only with axes {first} and {second} swapped, so they seem "
                f"transposed; {'swap them' if first else 'check --sample-axis'}."
            )
    found = np.abs(values).reshape(-1, sensors.quantities).max(axis=0)
    is_tiny = (
        (found > 0)
        & (found < _LEAST_SIZE * size)
        & (sensors.size >= 8 * sensors.quantities or len(values) >= 8)
    )
    if excess.max() > _MOST_SPANS_OUTSIDE or is_tiny.any():
        at = np.unravel_index(excess.argmax(), excess.shape)
        channel = int(is_tiny.argmax()) if is_tiny.any() else at[-1] % sensors.quantities
        fault = (
            f"The observations reach only {found[channel]:.3g}"
            if is_tiny.any()
            else f"Sample {at[0]} holds {values[at]:.3g}"
        )
        raise BenchError(
            f"{fault}, where the model was trained on values from {lowest[channel]:.3g} to {highest[channel]:.3g}; "
            "give them in the training data's units, or train on data like them."
        )
    return values
