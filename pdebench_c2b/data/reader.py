"""Read a dataset file, and check it before its numbers are used."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np

from pdebench_c2b.data.dataset import Dataset, Layout, Provenance
from pdebench_c2b.data.hdf5 import damaged, open_hdf5, read_attribute, stored_array
from pdebench_c2b.data.lazy import LazyArray
from pdebench_c2b.data.schema import (
    ATTRIBUTES,
    FORMAT_VERSION,
    JSON_ATTRIBUTES,
    Checksum,
    attributes,
    check_layout,
    static_variables,
)
from pdebench_c2b.errors import BenchError, check_format_version
from pdebench_c2b.files import PathLike, existing_file
from pdebench_c2b.grid import Array, Axis, Grid
from pdebench_c2b.limits import MAX_SAMPLE_VALUES, MAX_SAMPLES, require_memory

BLOCK_BYTES = 2**24


def load(path: PathLike, lazy: bool = False) -> Dataset:
    """Read a dataset and check its checksum. With `lazy`, samples stay on disk until they are indexed."""
    path = existing_file(path)
    with open_hdf5(path) as file:
        layout, stated = _read_layout(file, path), read_attribute(file, "checksum")
        checksum = Checksum(layout)
        arrays: dict[str, Any] = {}
        if not lazy:
            require_memory(len(layout) * layout.sample_bytes, f"Loading {path}", "load it with lazy=True")
        for name, axes in layout.sample_axes.items():
            stored = stored_array(file, name)
            if lazy:
                arrays[name] = LazyArray(path.resolve(), name, stated, range(len(layout)), (*axes.values(),))
                for rows in blocks(len(layout), layout.sample_bytes):
                    checksum.update({name: stored[rows]})
            else:
                arrays[name] = stored[...]
                checksum.update({name: arrays[name]})
    if checksum.hexdigest() != stated:
        raise damaged(path, "its content does not match its checksum")
    return Dataset(**vars(layout), **arrays, checksum=stated)


def read_layout(path: PathLike) -> tuple[Layout, str]:
    """A file's layout and the checksum that it states, without reading or checking its samples."""
    path = existing_file(path)
    with open_hdf5(path) as file:
        return _read_layout(file, path), read_attribute(file, "checksum")


def blocks(count: int, sample_bytes: int) -> Iterator[slice]:
    """Slices of `count` samples that are small enough to stream."""
    step = max(1, BLOCK_BYTES // sample_bytes)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _read_layout(file: h5py.File, path: Path) -> Layout:
    if "format_version" not in file.attrs:
        raise BenchError(f"{path} is not a pdebench_c2b dataset; convert it with `c2b-bench import`.")
    check_format_version(path, read_attribute(file, "format_version"), FORMAT_VERSION)
    stated = {key: read_attribute(file, key) for key in ATTRIBUTES if key in file.attrs}
    stated |= {key: json.loads(stated[key]) for key in JSON_ATTRIBUTES if key in stated}
    split = _small_array(file, "split", MAX_SAMPLES)
    n_test = int(np.count_nonzero(split))
    layout = Layout(
        msgspec.convert(stated, Provenance),
        _read_grid(file, "observation", stated["observation_axes"]),
        _read_grid(file, "target", stated["target_axes"]),
        msgspec.convert(stated["latent_names"], tuple[str, ...]),
        n_train=len(split) - n_test,
        n_test=n_test,
    )
    if stated["format_version"] != attributes(layout)["format_version"]:
        raise damaged(path, "it has no valid format version")
    try:
        check_layout(layout)
    except BenchError as error:
        raise damaged(path, str(error)) from error
    for name, axes in layout.sample_axes.items():
        stored = stored_array(file, name)
        is_whole = stored.chunks is not None or stored.id.get_storage_size() == stored.nbytes
        if stored.shape != (len(layout), *axes.values()) or stored.dtype != np.float64 or not is_whole:
            raise damaged(path, f"{name} has the wrong shape or type")
    # Other programs read these variables, so they must agree with what the checksum covers.
    for name, (_, values) in static_variables(layout).items():
        if name != "parameter" and not np.array_equal(_small_array(file, name, values.size), values):
            raise damaged(path, f"{name} has changed")
    return layout


def _read_grid(file: h5py.File, role: str, names: object) -> Grid:
    axes = [_read_axis(file, name) for name in msgspec.convert(names, list[str])]
    if file.get(f"{role}_mask", getlink=True) is None:
        return Grid(*axes)
    mask = _small_array(file, f"{role}_mask", MAX_SAMPLE_VALUES)
    return Grid(*axes, mask=mask.reshape(Grid(*axes).shape))


def _read_axis(file: h5py.File, name: str) -> Axis:
    scattered = file.get(f"{name}_points", getlink=True) is not None
    points = _small_array(file, f"{name}_points" if scattered else name, MAX_SAMPLE_VALUES)
    return Axis(name, points, _small_array(file, f"{name}_weights", len(points)))


def _small_array(file: h5py.File, name: str, limit: int) -> Array:
    stored = stored_array(file, name)
    if stored.size > limit or stored.dtype.kind not in "if":
        raise ValueError(
            f"{name} declares {stored.size:,} values of type {stored.dtype}; the limit is {limit:,}"
        )
    return stored[...]
