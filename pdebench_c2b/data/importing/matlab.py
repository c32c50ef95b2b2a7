"""MATLAB files before v7.3."""

import functools
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pdebench_c2b.data.importing.stored import Group, Node, Stored
from pdebench_c2b.errors import BenchError
from pdebench_c2b.limits import require_memory

_NUMERIC_CLASSES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_COMPRESSED = 15


def require_numeric_class(kind: str, label: str) -> None:
    if kind not in _NUMERIC_CLASSES:
        raise BenchError(f"{label} is a MATLAB {kind} array; save it as a full numeric array.")


def open_mat(path: Path) -> Group:
    from scipy.io import whosmat

    with path.open("rb") as file:
        return {
            name: functools.partial(_open_variable, path, position, name, shape, kind)
            for position, (name, shape, kind) in enumerate(whosmat(file))
        }


def _open_variable(path: Path, position: int, name: str, shape: tuple[int, ...], kind: str) -> Node:
    from scipy.io import loadmat

    def load() -> Any:
        with path.open("rb") as file:
            return loadmat(file, variable_names=[name])[name]

    label = f"{name!r} in {path}"
    if kind == "struct" and shape == (1, 1):
        size = list(_variable_bytes(path))[position]
        require_memory(size, f"Reading {label}", "save it with -v7.3, which is read in parts")
        return _open_field(load(), name, path)
    require_numeric_class(kind, label)
    return Stored.read_whole(shape, _NUMERIC_CLASSES[kind], load, label)


def _open_field(value: Any, key: str, path: Path) -> Node:
    if not isinstance(value, np.ndarray):
        require_numeric_class("sparse", f"{key!r} in {path}")
    if value.dtype.names and value.size == 1:
        return {
            name: functools.partial(_open_field, value[name].item(), f"{key}/{name}", path)
            for name in value.dtype.names
        }
    return Stored.of(value)


def _variable_bytes(path: Path) -> Iterator[int]:
    """Each variable's size once it is unpacked. SciPy tells the shape of a struct, but not of its fields."""
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(128).endswith(b"IM") else ">II")
        while head := file.read(tag.size):
            kind, size = tag.unpack(head)
            following = file.tell() + size
            if kind == _COMPRESSED:
                _, size = tag.unpack(zlib.decompressobj().decompress(file.read(1024), tag.size))
            yield size
            file.seek(following)
