"""Read observations that have no targets, and check that a trained model can take them."""

import itertools
import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid, require_same_sensors
from pdebench_c2b.core.limits import require_memory
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.exchange.grids import arranged
from pdebench_c2b.data.exchange.samples import Samples, require_samples_first
from pdebench_c2b.data.exchange.source import Source, split_key
from pdebench_c2b.data.exchange.tables import TableOptions
from pdebench_c2b.data.file import load
from pdebench_c2b.data.hdf5 import open_hdf5
from pdebench_c2b.data.layout import Layout

_MOST_SPANS_OUTSIDE = 10  # in widths of the training range
_LEAST_SIZE = 0.01  # as a share of the largest training value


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
    `training_range` is the `observed_range` of the model's training set. With it, observations
    that are transposed or far outside it are refused. The other arguments are as for `import_dataset`.
    """
    sensors = trained.observation_grid
    if isinstance(observations, Dataset):
        require_same_sensors(sensors, observations.observation_grid)
        values = observations.observation[:]
    else:
        if hasattr(observations, "__array__") or isinstance(observations, list):
            observations = {"observations": observations}
        source = Source(observations, TableOptions(header, row_labels, decimal))
        read = _from_dataset if source.path is not None and _is_dataset(source.path) else _from_arrays
        values = read(source, key, sample_axis, trained).reshape(-1, *sensors.shape)
    if training_range is not None and len(values):
        _require_in_range(values, sensors, *training_range)
    return values


def _from_dataset(source: Source, key: str | None, sample_axis: int | None, trained: Layout) -> Array:
    sensors, (name, index) = trained.observation_grid, split_key(key)
    require_same_sensors(sensors, load(source.label, lazy=True).observation_grid)
    picked = source.select(f"observation{index}", "--observation")
    picks_samples = "," not in index and picked.indexed_shape[1:] == sensors.shape
    if name not in ("", "observation") or sample_axis or not picks_samples:
        raise BenchError(
            f"{source.label} is a dataset file, so it needs no key or sample axis; "
            "a key such as observation[-10:] may pick samples."
        )
    return _read(picked.along(0))


def _from_arrays(source: Source, key: str | None, sample_axis: int | None, trained: Layout) -> Array:
    sensors, settings = trained.observation_grid, trained.provenance.settings
    columns = trained.provenance.columns
    samples = source.select(key, "--observation").along(sample_axis, settings.get("fill_value", math.nan))
    samples = samples.in_order(samples.column_dim, columns or (), "the columns that the model was trained on")
    shape, axis = _stored_layout(samples, sensors, settings.get("channel_axis"))
    if sample_axis is None and not (columns and samples.labels(samples.column_dim)):
        require_samples_first(samples)
    # Follow each stored value to its sensor, as only those inside the mask need to be finite.
    places = np.arange(samples.size).reshape(1, *shape) * (1 + 1j if samples.is_complex else 1)
    used = arranged(places, axis).ravel()[sensors.weights.ravel() > 0]
    values = np.where(np.isin(places.real, used).reshape(samples.shape), _read(samples), 0)
    samples.require_finite(values, 0, np.ones(samples.shape, bool))
    return arranged(values.reshape(-1, *shape), axis)


def _is_dataset(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with open_hdf5(path) as file:
        return "format_version" in file.attrs and "observation_axes" in file.attrs


def _read(samples: Samples) -> Array:
    require_memory(32 * len(samples) * samples.size, f"Reading {samples.label}", "pick fewer samples")
    return samples.read()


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
        f"{samples.label} has shape {samples.indexed_shape}{', and is complex' * samples.is_complex}, but "
        f"the model was trained on samples × {sensors}; check --sample-axis, and the order of the other axes."
    )


def _require_in_range(values: Array, sensors: Grid, low: Array, high: Array) -> None:
    """Refuse values that seem transposed, or in other units. `low` and `high` are each sensor's training range."""
    by_channel = np.reshape([low, high], (-1, sensors.quantities))
    lowest, highest, size = by_channel.min(axis=0), by_channel.max(axis=0), np.abs(by_channel).max(axis=0)
    span = np.where(size > 0, np.maximum(highest - lowest, 1e-3 * size), np.inf)

    def outside(values: Array) -> Array:
        return sensors.masked(np.maximum(np.maximum(low - values, values - high), 0) / span)

    excess = outside(values)
    for first, second in itertools.combinations(range(values.ndim), 2):
        is_square = values.shape[first] == values.shape[second]
        if is_square and excess.mean() > 0.002 + 10 * outside(values.swapaxes(first, second)).mean():
            raise BenchError(
                f"The observations fit the training data only with axes {first} and {second} swapped, so they "
                f"seem transposed; {'swap them' if first else 'check --sample-axis'}, or say --extrapolate."
            )
    found = np.abs(values).reshape(-1, sensors.quantities).max(axis=0)
    is_tiny = (found > 0) & (found < _LEAST_SIZE * size) & (values.size >= 8 * sensors.quantities)
    if is_tiny.any():
        channel = int(is_tiny.argmax())
        fault = f"The observations reach only {found[channel]:.3g}"
    elif excess.max() > _MOST_SPANS_OUTSIDE:
        at = np.unravel_index(excess.argmax(), excess.shape)
        channel, fault = int(at[-1]) % sensors.quantities, f"Sample {at[0]} holds {values[at]:.3g}"
    else:
        return
    raise BenchError(
        f"{fault}, where the model was trained on values from {lowest[channel]:.3g} to {highest[channel]:.3g}; "
        "give them in the training data's units, or say --extrapolate."
    )
