"""Write a dataset file, block by block."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import h5netcdf
import h5py
import numpy as np

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.data.hdf5 import write_attribute
from pdebench_c2b.data.schema import Checksum, attributes, check_layout, static_variables
from pdebench_c2b.grid import Array

_LIBRARY_VERSIONS = "v108", "v108"  # the oldest HDF5 format whose own metadata carries checksums
_SPARE_BYTES = 2**16


@contextlib.contextmanager
def dataset_writer(path: Path, layout: Layout) -> Iterator[Callable[[Mapping[str, Array]], None]]:
    """Yield a function that appends a block of samples, given by array name. Training samples go first."""
    check_layout(layout)
    # HDF5 crashes after a failed write, so it only ever writes to memory or to space that is already ours.
    with path.open("wb") as reserved:
        size = reserved.write(_skeleton(layout)) + len(layout) * layout.sample_bytes + _SPARE_BYTES
        reserved.flush()
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(reserved.fileno(), 0, size)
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
