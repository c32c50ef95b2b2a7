"""Write a dataset file, block by block."""

import contextlib
import io
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import h5netcdf
import h5py
import numpy as np

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.data.hdf5 import write_attribute
from pdebench_c2b.data.schema import Checksum, attributes, check_layout, static_variables
from pdebench_c2b.files import exclusive, replacing
from pdebench_c2b.grid import Array

_LIBRARY_VERSIONS = "v108", "v108"  # the oldest HDF5 format whose own metadata carries checksums
_SPARE_BYTES = 2**16


@contextlib.contextmanager
def dataset_writer(path: Path, layout: Layout) -> Iterator[Callable[[Mapping[str, Array]], None]]:
    """Yield a function that appends a block of samples, given by array name. Training samples go first."""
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
