"""HDF5 files, which include netCDF-4 and MATLAB v7.3."""

import functools
import math
from dataclasses import replace

import h5py
import numpy as np

from pdebench_c2b.data.hdf5 import stored_array
from pdebench_c2b.data.importing.matlab import require_numeric_class
from pdebench_c2b.data.importing.netcdf import unpacked
from pdebench_c2b.data.importing.stored import Group, Node, Stored
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import require_memory

_MATLAB_INTERNALS = {"#refs#", "#subsystem#"}


def open_group(group: h5py.Group, is_matlab: bool) -> Group:
    return {
        name: functools.partial(_open_member, group, name, is_matlab)
        for name in group
        if name not in _MATLAB_INTERNALS
    }


def _open_member(group: h5py.Group, name: str, is_matlab: bool) -> Node:
    key = f"{group.name}/{name}".strip("/")
    label = f"{key!r} in {group.file.filename}"
    is_here = isinstance(group.get(name, getlink=True), h5py.HardLink)
    is_group = is_here and isinstance(group[name], h5py.Group)
    node = group[name] if is_group else stored_array(group.file, key)
    if "MATLAB_class" in node.attrs:
        kind = "sparse" if "MATLAB_sparse" in node.attrs else np.bytes_(node.attrs["MATLAB_class"]).decode()
        if kind != "struct":
            require_numeric_class(kind, label)
        is_matlab = True
    if is_group:
        return open_group(node, is_matlab)
    if node.shape is None or "MATLAB_empty" in node.attrs:  # MATLAB stores an empty array as its shape
        return Stored.of(np.empty(0))
    stored = _open_array(node, label)
    return _transposed(stored) if is_matlab else unpacked(stored, node.attrs)


def _open_array(array: h5py.Dataset, label: str) -> Stored:
    def read(index: tuple[slice, ...]) -> Array:
        if not array.id.get_storage_size():
            raise BenchError(f"{label} is declared, but its values were never written; save it again.")
        chunk_bytes = math.prod(array.chunks or ()) * array.dtype.itemsize
        require_memory(chunk_bytes, f"One chunk of {label}", "save it with smaller chunks")
        return array[index]

    remarks: tuple[str, ...] = ()
    if array.chunks:
        expected = math.prod(-(-size // chunk) for size, chunk in zip(array.shape, array.chunks, strict=True))
        if 0 < array.id.get_num_chunks() < expected:
            remarks = (f"Parts of {label} were never written, and read as {array.fillvalue}",)
    rows = (1,) * (array.ndim - 1) + array.shape[-1:]
    dtype = np.dtype(complex) if array.dtype.names == ("real", "imag") else array.dtype
    return Stored(array.shape, dtype, read, array.chunks or rows, remarks)


def _transposed(stored: Stored) -> Stored:
    """MATLAB's arrays are column-major, so HDF5 sees all their axes reversed."""
    return replace(
        stored,
        shape=stored.shape[::-1],
        chunks=stored.chunks and stored.chunks[::-1],
        read=lambda index: stored.read(index[::-1]).T,
    )
