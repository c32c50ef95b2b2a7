""".npy and .npz files. Headers are read first, so nothing is unpickled or allocated on a file's word."""

import functools
import math
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pdebench_c2b.data.importing.stored import Group, Stored
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array


def open_npy(path: Path) -> Stored:
    with path.open("rb") as file:
        _read_header(file, path.stat().st_size, str(path))
    return Stored.of(np.load(path, mmap_mode="r", allow_pickle=False))


def open_npz(path: Path, stack: ExitStack) -> Group:
    archive = stack.enter_context(zipfile.ZipFile(path))
    return {
        member.filename.removesuffix(".npy"): functools.partial(_open_member, archive, member)
        for member in archive.infolist()
        if member.filename.endswith(".npy")
    }


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Stored:
    def load() -> Array:
        with archive.open(member) as file:
            return npy.read_array(file, allow_pickle=False)

    label = f"{member.filename.removesuffix('.npy')!r} in {archive.filename}"
    with archive.open(member) as file:
        return Stored.read_whole(*_read_header(file, member.file_size, label), load, label)


def _read_header(file: IO[bytes], size: int, label: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise BenchError(
            f"{label} is a pickled object array, and unpickling can run code; "
            "save each of its parts as a plain array."
        )
    if math.prod(shape) * dtype.itemsize > size - file.tell():
        raise BenchError(f"{label} declares shape {shape} but holds only {size:,} bytes; copy it again.")
    return shape, dtype
