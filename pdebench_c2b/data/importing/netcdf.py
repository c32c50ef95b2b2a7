"""netCDF-3 files, and netCDF's conventions for packed and missing values."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pdebench_c2b.data.importing.stored import Group, Stored
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import require_memory

_UNWRITTEN_FLOAT = 9.969209968386869e36  # netCDF's default fill, which no attribute announces


def open_netcdf3(path: Path) -> Group:
    from scipy.io import netcdf_file

    require_memory(2 * path.stat().st_size, f"Reading {path}", "save it as netCDF-4, which is read in parts")
    with path.open("rb") as stream, netcdf_file(stream, mmap=False) as file:
        return {
            name: functools.partial(unpacked, Stored.of(variable.data), vars(variable))
            for name, variable in file.variables.items()
        }


def unpacked(stored: Stored, attributes: Mapping[str, Any]) -> Stored:
    """The values in physical units, with NaN for those that are marked as missing."""
    if stored.dtype.kind not in "fiu":
        return stored
    scale = np.asarray(attributes.get("scale_factor", 1), dtype=float).item()
    offset = np.asarray(attributes.get("add_offset", 0), dtype=float).item()
    marks = [mark for key in ("_FillValue", "missing_value") for mark in np.ravel(attributes.get(key, []))]
    if stored.dtype.kind == "f" and stored.dtype.itemsize >= 4:
        marks = [stored.dtype.type(mark) for mark in (*marks, _UNWRITTEN_FLOAT)]
    is_unsigned = stored.dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true")

    def read(index: tuple[slice, ...]) -> Array:
        packed = stored.read(index)
        values = (packed.astype(f"u{packed.itemsize}") if is_unsigned else packed).astype(float)
        for mark in marks:
            values[packed == mark] = np.nan
        return values if (scale, offset) == (1, 0) else values * scale + offset

    return replace(stored, read=read)
