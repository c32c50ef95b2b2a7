"""Open each format as a tree of labelled arrays. Those that can be read in parts are lazy."""

import atexit
import contextlib
import errno
import functools
import math
import pickle
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np
import pandas as pd
import xarray as xr
from xarray.core import indexing

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import require_memory
from pdebench_c2b.data.exchange.tables import TableOptions, read_table
from pdebench_c2b.data.hdf5 import open_hdf5, stored_array
from pdebench_c2b.runtime.files import existing_file

Node: TypeAlias = "xr.DataArray | Mapping[str, Callable[[], Node]]"
"""An array, or a group whose members open on demand, so that one that is refused does not block the others."""

_TABLES = (".csv", ".tsv", ".txt", ".dat")
_HDF5 = (".h5", ".hdf5", ".nc")
SUFFIXES = (".npz", ".npy", ".mat", *_HDF5, ".pt", ".pth", *_TABLES)
_IN_PARTS = "save it as HDF5 or .npy, which are read in parts"
_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint", "struct")
# What netCDF leaves in the cells that were never written, by type.
_DEFAULT_FILLS: dict[str, list[Any]] = {"i2": [-32767], "u2": [65535], "i4": [1 - 2**31], "u4": [2**32 - 1]}
_DEFAULT_FILLS |= {"i8": [2 - 2**63], "f4": [9.969209968386869e36], "f8": [9.969209968386869e36]}


def open_path(path: Path, tables: TableOptions) -> Node:
    """What a file or a folder holds. netCDF and HDF5 are known by their content, and the others by their suffix."""
    with reading(path):
        if path.is_dir():
            entries = (each for each in sorted(path.iterdir()) if not each.name.startswith("."))
            return {
                each.name: functools.partial(open_path, each, tables)
                for each in entries
                if (each.is_dir() and not each.is_symlink()) or each.suffix.lower() in SUFFIXES
            }
        with existing_file(path).open("rb") as file:
            start, suffix = file.read(6), path.suffix.lower()
        if not start:
            raise BenchError(f"{path} is empty; copy or save it again.")
        if start[:4] in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
            return _open_classic_netcdf(path)
        if suffix in _HDF5 or h5py.is_hdf5(path):
            return _open_hdf5(path, "", is_matlab=suffix == ".mat" or start == b"MATLAB")
        if suffix == ".npy":
            return open_value(np.load(path, mmap_mode="r", allow_pickle=False))
        if suffix in _TABLES:
            return read_table(path, tables)
        if opener := {".npz": _open_npz, ".mat": _open_mat, ".pt": _open_pt, ".pth": _open_pt}.get(suffix):
            return opener(path)
    raise BenchError(f"{path} is in no format that can be read; save it as one of {' '.join(SUFFIXES)}.")


def open_value(value: Any) -> Node:
    """What a value in memory holds: an array, a tensor or a data frame, or nested mappings or structs of them."""
    if isinstance(value, list | tuple) and any(hasattr(member, "detach") for member in value):
        value = dict(enumerate(value))
    if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
        value = {name: value[name].item() for name in value.dtype.names}
    if isinstance(value, Mapping):
        return {str(key): functools.partial(open_value, member) for key, member in value.items()}
    if hasattr(value, "detach"):  # a tensor. NumPy lacks bfloat16
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy(force=True)
    if isinstance(value, pd.DataFrame) and value.columns.inferred_type == "string":
        return xr.DataArray(value.to_numpy(), {"dim_1_label": ("dim_1", list(value.columns))})
    array = value if isinstance(value, xr.DataArray) else xr.DataArray(np.asanyarray(value))
    return array.rename({dim: str(dim) for dim in array.dims if not isinstance(dim, str)})


class UnreadableError(BenchError):
    """A library could not parse a file."""


@contextlib.contextmanager
def reading(label: object) -> Iterator[None]:
    """Turn any error in reading `label` into a `BenchError`. Parsers raise all kinds on a damaged file."""
    try:
        yield
    except BenchError:
        raise
    except MemoryError as error:
        raise BenchError(f"Reading {label} needs more memory than is free; {_IN_PARTS}.") from error
    except Exception as error:
        if getattr(error, "errno", None) == errno.EACCES:
            raise BenchError(f"No permission to read {label}.") from error
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        if isinstance(error, pickle.UnpicklingError) or "Python objects" in cause or "allow_pickle" in cause:
            raise BenchError(
                f"{label} is damaged or holds pickled objects, and unpickling can run code; save plain arrays."
            ) from error
        raise UnreadableError(
            f"Cannot read {label} ({cause}); it is cut short, damaged or in another format, so copy or save it again."
        ) from error


class _Stored(xr.backends.BackendArray):
    def __init__(self, shape: tuple[int, ...], dtype: Any, read: Callable[[Any], Array]) -> None:
        self.shape, self.dtype, self._read = shape, np.dtype(float if dtype.kind in "fiu" else dtype), read

    def __getitem__(self, key: Any) -> Array:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)


def lazy_array(shape: tuple[int, ...], dtype: Any, read: Callable, dims: Sequence[Any]) -> xr.DataArray:
    """An array whose values come from `read`, which takes one rising slice for each axis.

    Real numbers must come as float64. Unless `dims` gives each axis a name of its own, they are `dim_0`, `dim_1`, ….
    """
    if len(set(dims) - {None}) != len(shape):
        dims = [f"dim_{axis}" for axis in range(len(shape))]
    return xr.DataArray(xr.Variable(dims, indexing.LazilyIndexedArray(_Stored(shape, dtype, read))))


def _open_npz(path: Path) -> Node:
    def member(name: str, size: int) -> Node:
        require_memory(size, f"Reading {name} in {path}", _IN_PARTS)
        with np.load(path, allow_pickle=False) as arrays:
            return open_value(arrays[name])

    return {name.removesuffix(".npy"): functools.partial(member, name, size) for name, size in _zipped(path)}


def _open_pt(path: Path) -> Node:
    import torch

    size = sum(size for _, size in _zipped(path)) if zipfile.is_zipfile(path) else path.stat().st_size
    require_memory(size, f"Reading {path}", _IN_PARTS)
    return open_value(torch.load(path, map_location="cpu", weights_only=True))


def _zipped(path: Path) -> list[tuple[str, int]]:
    with zipfile.ZipFile(path) as archive:
        return [(member.filename, member.file_size) for member in archive.infolist()]


def _open_mat(path: Path) -> Node:
    from scipy.io import loadmat, whosmat

    def variable(name: str, shape: tuple[int, ...], kind: str) -> Node:
        _require_matlab_numbers(kind, f"{name!r} in {path}")
        require_memory(2 * 8 * math.prod(shape), f"Reading {name!r} in {path}", "save it with -v7.3")
        return open_value(_apart(loadmat, path, variable_names=[name])[name])

    return {listed[0]: functools.partial(variable, *listed) for listed in _apart(whosmat, path)}


def _apart(parse: Callable[..., Any], path: Path, **options: Any) -> Any:
    """SciPy's parser can crash on a damaged .mat file, so it runs in a process of its own."""
    from loky import BrokenProcessPool

    try:
        return _parser().submit(parse, str(path.absolute()), appendmat=False, **options).result()
    except BrokenProcessPool as error:
        _parser.cache_clear()
        raise OSError("it crashes SciPy's reader, or exhausts its memory") from error


@functools.cache
def _parser() -> Any:
    from loky import ProcessPoolExecutor

    atexit.register(_parser.cache_clear)
    return ProcessPoolExecutor(1, timeout=10, env={"PYTHONFAULTHANDLER": ""})


def _require_matlab_numbers(kind: str, label: str) -> None:
    if not kind.startswith(_MATLAB_NUMBERS):
        raise BenchError(f"{label} is a MATLAB {kind} array; save it as a full numeric array.")


def _open_classic_netcdf(path: Path) -> Node:
    import netCDF4

    def opened(memory: Any) -> xr.Dataset:
        store = xr.backends.NetCDF4DataStore(netCDF4.Dataset("mapped", memory=memory))
        return xr.open_dataset(store, decode_cf=False, cache=False)

    try:  # given the path, the library would read what lies beyond the end of a cut file as zeros
        stored = opened(np.memmap(path, mode="r"))
    except PermissionError:
        # The library reads past the end of a tiny file too. Such a file is whole if padding changes no value.
        stored, other = (opened(path.read_bytes() + padding * 2**16) for padding in (b"\0", b"\1"))
        if not stored.equals(other):
            raise

    def decoded(array: xr.DataArray) -> xr.DataArray:
        def read(index: Any) -> Array:
            return _decoded(array.variable[index].to_numpy(), array.attrs, is_netcdf=True)

        scales = {dim: decoded(array[dim].drop_vars(dim)).variable for dim in array.indexes}
        return lazy_array(array.shape, array.dtype, read, array.dims).assign_coords(scales)

    return {str(name): functools.partial(decoded, stored[name]) for name in stored.variables}


def _open_hdf5(path: Path, key: str, is_matlab: bool) -> Node:
    """Also netCDF-4 and MATLAB v7.3. xarray's own reader would follow links to other files."""
    with open_hdf5(path) as file:
        is_here = not key or isinstance(file.get(key, getlink=True), h5py.HardLink)
        node = file[key or "/"] if is_here else stored_array(file, key)
        if kind := np.bytes_(node.attrs.get("MATLAB_class", "")).decode():
            _require_matlab_numbers("sparse" if "MATLAB_sparse" in node.attrs else kind, f"{key!r} in {path}")
            is_matlab = True
        if isinstance(node, h5py.Group):
            names = [name for name in node if name not in ("#refs#", "#subsystem#")]
            return {name: functools.partial(_open_hdf5, path, f"{key}/{name}", is_matlab) for name in names}
        stored = stored_array(file, key)
        if stored.shape is None or "MATLAB_empty" in stored.attrs:  # MATLAB stores such an array's shape
            return xr.DataArray(np.empty(0))
        order = slice(None, None, -1 if is_matlab else 1)  # HDF5 sees MATLAB's axes reversed

        def read(index: Any) -> Array:
            with open_hdf5(path) as file:
                values = _read_hdf5(stored_array(file, key), index[order])
            return values.T if is_matlab else values

        scales: list[Any] = [stored_array(file, dim[0].name) if len(dim) else None for dim in stored.dims]
        names = [None if scale is None else scale.name.rpartition("/")[2] for scale in scales]
        dtype = np.dtype(complex) if stored.dtype.names == ("real", "imag") else stored.dtype
        array = lazy_array(stored.shape[order], dtype, read, names[order])
        for name, scale in zip(names, scales, strict=True):
            # netCDF leaves the scale of an axis without coordinates unwritten.
            if name in array.dims and scale.shape == (array.sizes[name],) and scale.id.get_storage_size():
                array.coords[name] = _read_hdf5(scale, (slice(None),))
        chunks = stored.chunks or (1,) * (stored.ndim - 1) + stored.shape[-1:]
        array.encoding["preferred_chunks"] = dict(zip(array.dims, chunks[order], strict=True))
        return array


def _read_hdf5(stored: h5py.Dataset, index: tuple[slice, ...]) -> Array:
    label, chunks = f"{stored.name.strip('/')!r} in {stored.file.filename}", stored.chunks
    if not stored.id.get_storage_size():
        raise BenchError(f"{label} is declared, but its values were never written; save it again.")
    require_memory(math.prod(chunks or ()) * stored.dtype.itemsize, f"A chunk of {label}", "use smaller ones")
    values = stored[index]
    if values.dtype.names:
        return values["real"] + 1j * values["imag"]
    is_netcdf = "_NCProperties" in stored.file.attrs or bool(stored.fillvalue)  # old files lack the attribute
    values = _decoded(values, stored.attrs, is_netcdf)
    if not chunks or stored.id.get_num_chunks() >= math.prod(counts := -(-np.array(stored.shape) // chunks)):
        return values
    # HDF5 reads a chunk that was never written as zeros.
    is_written, written = np.zeros(counts, bool), list[Any]()
    stored.id.chunk_iter(written.append)
    is_written[*np.floor_divide([chunk.chunk_offset for chunk in written], chunks).T] = True
    places = (np.arange(n)[at] // step for at, n, step in zip(index, stored.shape, chunks, strict=True))
    return np.where(is_written[np.ix_(*places)], values, np.nan)


def _decoded(packed: Array, attributes: Mapping[str, Any], is_netcdf: bool) -> Array:
    """Physical values by netCDF's conventions, with NaN for the missing. xarray lacks default fills and ranges."""
    if packed.dtype.kind not in "fiu":
        return packed
    marks = [mark for key in ("_FillValue", "missing_value") for mark in np.ravel(attributes.get(key, []))]
    if "_FillValue" not in attributes and (is_netcdf or packed.dtype.kind == "f"):
        marks += _DEFAULT_FILLS.get(packed.dtype.str[1:], [])
    is_missing = np.isin(packed, np.array(marks, packed.dtype if packed.dtype.kind == "f" else None))
    bounds = attributes.get("valid_range", [attributes.get("valid_min", []), attributes.get("valid_max", [])])
    low, high = (np.ravel(bound) for bound in bounds)
    if packed.dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true"):
        packed, low, high = (each.astype(f"u{packed.itemsize}") for each in (packed, low, high))
    scale = np.asarray(attributes.get("scale_factor", 1), float).item()
    offset = np.asarray(attributes.get("add_offset", 0), float).item()
    values = packed.astype(float) if (scale, offset) == (1, 0) else packed.astype(float) * scale + offset
    for bound, is_beyond in (low, np.less), (high, np.greater):
        if bound.size:  # it bounds the packed values, unless it has decimals and they cannot
            is_missing |= is_beyond(values if bound.dtype.kind == "f" != packed.dtype.kind else packed, bound)
    values[is_missing] = np.nan
    return values
