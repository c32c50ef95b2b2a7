"""Read and write a dataset file. It is checked before its numbers are used."""

import contextlib
import io
import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import msgspec
import numpy as np

from pdebench_c2b.core.errors import BenchError, check_format_version
from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.limits import MAX_SAMPLE_VALUES, MAX_SAMPLES, require_memory
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.hdf5 import (
    LazyArray,
    damaged,
    open_hdf5,
    read_attribute,
    stored_array,
    write_attribute,
)
from pdebench_c2b.data.layout import (
    ATTRIBUTES,
    FORMAT_VERSION,
    JSON_ATTRIBUTES,
    Checksum,
    Layout,
    Provenance,
    attributes,
    check_layout,
    static_variables,
)
from pdebench_c2b.runtime.files import PathLike, exclusive, existing_file, replacing

BLOCK_BYTES = 2**24

_LIBRARY_VERSIONS = "v108", "v108"  # the oldest HDF5 format whose own metadata carries checksums
_SPARE_BYTES = 2**16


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
                for rows in sample_blocks(len(layout), layout.sample_bytes):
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


@contextlib.contextmanager
def dataset_writer(path: Path, layout: Layout) -> Iterator[Callable[[Mapping[str, Array]], None]]:
    """Write `path`, by a function that appends a block: an array (rows, ...) for each name in `sample_axes`.

    Training samples go first, and all `len(layout)` must come. Give a temporary path, as a failure leaves a part.
    """
    check_layout(layout)
    path.write_bytes(_skeleton(layout))
    _reserve(path, len(layout) * layout.sample_bytes + _SPARE_BYTES)
    checksum, written = Checksum(layout), 0

    def append(block: Mapping[str, Array]) -> None:
        nonlocal written
        stop = written + len(block["target"])
        for name, variable in variables.items():
            variable[written:stop] = block[name]
        checksum.update({name: block[name] for name in variables})
        written = stop

    with h5py.File(path, "r+", libver=_LIBRARY_VERSIONS, locking=False) as file:
        variables = {name: file[name] for name in layout.sample_axes}
        yield append
        if written != len(layout):
            raise RuntimeError(f"{written} samples were written to a file for {len(layout)}")
        write_attribute(file, "checksum", checksum.hexdigest())


def record_error(path: Path, error: float) -> None:
    """Add the discretization error to a dataset file that lacks it. Its samples and checksum stay."""
    with exclusive(path), replacing(path.resolve()) as temporary:
        shutil.copy(path, temporary)
        _reserve(temporary, _SPARE_BYTES)
        with h5py.File(temporary, "r+", libver=_LIBRARY_VERSIONS, locking=False) as file:
            write_attribute(file, "discretization_error", error)


def sample_blocks(count: int, sample_bytes: int) -> Iterator[slice]:
    """Consecutive slices of `count` samples, each of at most `BLOCK_BYTES` or else of one sample."""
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
    """A variable that is read whole, so its declared size is checked first."""
    stored = stored_array(file, name)
    if stored.size > limit or stored.dtype.kind not in "if":
        raise ValueError(
            f"{name} declares {stored.size:,} values of type {stored.dtype}; the limit is {limit:,}"
        )
    return stored[...]


def _reserve(path: Path, size: int) -> None:
    """HDF5 crashes after a failed write, so it only ever writes to memory or to space that is already ours.

    Writing zeros claims that space on file systems that lack fallocate too, such as NFS.
    """
    zeros = memoryview(bytes(min(size, 2**20)))
    with path.open("ab") as file:
        file.writelines(zeros[: size - start] for start in range(0, size, len(zeros)))


def _skeleton(layout: Layout) -> memoryview:
    """The file without its samples and checksum."""
    memory = io.BytesIO()
    with h5netcdf.File(memory, "w", libver=_LIBRARY_VERSIONS) as file:
        variables = static_variables(layout)
        file.dimensions = {name: len(values) for name, (axes, values) in variables.items() if axes == (name,)}
        for name, (axes, values) in variables.items():
            dtype = h5py.string_dtype() if values.dtype == object else values.dtype
            file.create_variable(name, axes, dtype, data=values)
        for name, sample_axes in layout.sample_axes.items():
            file.create_variable(name, ("sample", *sample_axes), np.float64)
    with h5py.File(memory, "r+", libver=_LIBRARY_VERSIONS) as file:
        for key, value in attributes(layout).items():  # h5netcdf would store each number as an array
            write_attribute(file, key, value)
    return memory.getbuffer()
