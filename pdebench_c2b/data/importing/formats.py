"""Choose the reader of a file or folder."""

import functools
from contextlib import ExitStack
from pathlib import Path

import h5py

from pdebench_c2b.data.hdf5 import open_hdf5
from pdebench_c2b.data.importing.hdf5_files import open_group
from pdebench_c2b.data.importing.in_memory import open_pt
from pdebench_c2b.data.importing.matlab import open_mat
from pdebench_c2b.data.importing.netcdf import open_netcdf3
from pdebench_c2b.data.importing.numpy_files import open_npy, open_npz
from pdebench_c2b.data.importing.stored import Node, reading
from pdebench_c2b.data.importing.tables import TableOptions, open_table
from pdebench_c2b.errors import BenchError
from pdebench_c2b.files import existing_file

_TABLES = (".csv", ".tsv", ".txt", ".dat")
_HDF5 = (".h5", ".hdf5", ".nc")
SUFFIXES = (".npz", ".npy", ".mat", *_HDF5, ".pt", ".pth", *_TABLES)


def open_path(path: Path, tables: TableOptions, stack: ExitStack) -> Node:
    """What `path` holds. Its arrays can be read until `stack` closes."""
    with reading(path):
        if not path.is_dir():
            return _open_file(existing_file(path), tables, stack)
        return {
            file.name: functools.partial(open_path, file, tables, stack)
            for file in sorted(path.iterdir())
            if file.suffix.lower() in SUFFIXES and file.is_file() and not file.name.startswith(".")
        }


def _open_file(path: Path, tables: TableOptions, stack: ExitStack) -> Node:
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(6)
    if not start:
        raise BenchError(f"{path} is empty; copy or save it again.")
    if start.startswith((b"CDF\x01", b"CDF\x02")):
        return open_netcdf3(path)
    if suffix in _HDF5 or h5py.is_hdf5(path):
        return open_group(stack.enter_context(open_hdf5(path)), suffix == ".mat" or start == b"MATLAB")
    if suffix == ".npy":
        return open_npy(path)
    if suffix == ".npz":
        return open_npz(path, stack)
    if suffix == ".mat":
        return open_mat(path)
    if suffix in (".pt", ".pth"):
        return open_pt(path)
    if suffix in _TABLES:
        return open_table(path, tables)
    raise BenchError(f"{path} is in no format that can be read; save it as one of {' '.join(SUFFIXES)}.")
