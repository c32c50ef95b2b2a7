"""Read HDF5 files that may be damaged, locked, or point at other files."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pdebench_c2b.errors import BenchError
from pdebench_c2b.files import is_checkpoint

_LOCK_ERRORS = {errno.EAGAIN, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP}


@contextlib.contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r") as file:
            yield file
    except BenchError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        code = getattr(error, "errno", None)
        if code in _LOCK_ERRORS:
            raise BenchError(
                f"Cannot lock {path}. Close the program that is writing it, or on a network file system "
                "set HDF5_USE_FILE_LOCKING=FALSE."
            ) from error
        if code == errno.EACCES:
            raise BenchError(f"No permission to read {path}.") from error
        if is_checkpoint(path):
            raise BenchError(
                f"{path} is a checkpoint, not a dataset; use it with `predict` or `info`."
            ) from error
        raise damaged(path, str(error)) from error


def damaged(path: Path, cause: str) -> BenchError:
    return BenchError(
        f"{path} is damaged or is not HDF5 ({cause}); replace it with a good copy, or delete it and make it again."
    )


def stored_array(file: h5py.File, name: str) -> h5py.Dataset:
    """The array `name`, provided that its values lie in this very file."""
    node = file
    for part in name.strip("/").split("/"):
        link = node.get(part, getlink=True)
        if link is not None and not isinstance(link, h5py.HardLink):
            raise BenchError(
                f"{name!r} in {file.filename} is a link, and links are not followed; store the array."
            )
        node = node[part]
    if not isinstance(node, h5py.Dataset):
        raise KeyError(f"{name} is not an array")
    if node.is_virtual or node.external:
        raise BenchError(
            f"{name!r} in {file.filename} keeps its values in other files; store the array itself."
        )
    return node


def write_attribute(file: h5py.File, key: str, value: Any) -> None:
    """Text has a fixed length, as in netCDF. Other text lies in a heap, where a flipped bit makes HDF5 hang."""
    if isinstance(value, str):
        value = np.array(encoded := value.encode(), h5py.string_dtype(length=len(encoded) or 1))
    file.attrs[key] = value


def read_attribute(file: h5py.File, key: str) -> Any:
    value = np.asarray(file.attrs[key]).item()
    return value.decode() if isinstance(value, bytes) else value
