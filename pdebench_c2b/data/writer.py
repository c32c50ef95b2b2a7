"""Write a dataset file, block by block."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import h5netcdf
import h5py
import numpy as np

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.data.schema import Checksum, attributes, check_layout, static_variables
from pdebench_c2b.grid import Array

_LIBRARY_VERSIONS = "v108", "v108"  # the oldest HDF5 format whose own metadata carries checksums


@contextlib.contextmanager
def dataset_writer(path: Path, layout: Layout) -> Iterator[Callable[[Mapping[str, Array]], None]]:
    """Yield a function that appends a block of samples, given by array name. Training samples go first."""
    check_layout(layout)
    _write_skeleton(path, layout)
    checksum, written = Checksum(layout), 0

    def append(block: Mapping[str, Array]) -> None:
        nonlocal written
        stop = written + len(block["target"])
        for name, variable in variables.items():
            variable[written:stop] = block[name]
        checksum.update({name: block[name] for name in variables})
        written = stop

    with h5py.File(path, "r+", libver=_LIBRARY_VERSIONS, locking=False) as file:
        file.attrs.update(attributes(layout))  # h5netcdf would store each number as an array
        variables = {name: file[name] for name in layout.sample_axes}
        yield append
        if written != len(layout):
            raise RuntimeError(f"{written} samples were written to a file for {len(layout)}")
        file.attrs["checksum"] = checksum.hexdigest()


def _write_skeleton(path: Path, layout: Layout) -> None:
    with h5netcdf.File(path, "w", libver=_LIBRARY_VERSIONS, locking=False) as file:
        variables = static_variables(layout)
        file.dimensions = {name: len(values) for name, (axes, values) in variables.items() if axes == (name,)}
        for name, (axes, values) in variables.items():
            dtype = h5py.string_dtype() if values.dtype == object else values.dtype
            file.create_variable(name, axes, dtype, data=values)
        for name, sample_axes in layout.sample_axes.items():
            file.create_variable(name, ("sample", *sample_axes), np.float64)
