"""Arrays, tensors and nested mappings of them, from the caller or from a .pt file."""

import functools
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pdebench_c2b.data.importing.stored import Node, Stored
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import require_memory


def open_value(value: Any) -> Node:
    if isinstance(value, Mapping):
        return {str(key): functools.partial(open_value, member) for key, member in value.items()}
    if _is_tensor(value):
        return _open_tensor(value)
    if isinstance(value, list | tuple) and any(map(_is_tensor, value)):
        return open_value(dict(enumerate(value)))
    if isinstance(value, np.ma.MaskedArray):
        return Stored.of(np.where(np.ma.getmaskarray(value), np.nan, value.data))
    return Stored.of(np.asarray(value))


def open_pt(path: Path) -> Node:
    import torch

    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    require_memory(size, f"Reading {path}", "save its tensors as HDF5 or .npy, which are read in parts")
    try:
        return open_value(torch.load(path, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError as error:
        raise BenchError(
            f"{path} is damaged or holds more than tensors, and unpickling other objects can run code; "
            "save a plain dict of tensors."
        ) from error


def _is_tensor(value: object) -> bool:
    return hasattr(value, "detach")  # without importing torch


def _open_tensor(tensor: Any) -> Stored:
    def as_numpy(part: Any) -> Array:
        return (part.double() if part.is_floating_point() else part).numpy(force=True)  # NumPy lacks bfloat16

    dtype = as_numpy(tensor.new_empty(0)).dtype
    return Stored(tuple(tensor.shape), dtype, lambda index: as_numpy(tensor[index]))
