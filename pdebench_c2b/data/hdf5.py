"""Read HDF5 files that may be damaged, locked or point at other files, whole or a few samples at a time."""

import contextlib
import errno
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.runtime.files import is_checkpoint

_LOCK_ERRORS = {errno.EAGAIN, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP}


@contextlib.contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open `path` for reading. HDF5's errors, inside the block too, become a `BenchError` that names the remedy."""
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
    """The error for a file that cannot be trusted."""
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
    """Store a number, or text of fixed length as netCDF does. A flipped bit in other text can make HDF5 hang."""
    if isinstance(value, str):
        value = np.array(encoded := value.encode(), h5py.string_dtype(length=len(encoded) or 1))
    file.attrs[key] = value


def read_attribute(file: h5py.File, key: str) -> Any:
    """One of the file's attributes, as a Python number or string."""
    value = np.asarray(file.attrs[key]).item()
    return value.decode() if isinstance(value, bytes) else value


@dataclass(frozen=True)
class LazyArray:
    """The samples `rows` of a dataset file's array, of shape (len(rows), *sample_shape), read when indexed.

    It opens the file each time, as a handle survives no fork or pickle, and refuses one with another `checksum`.
    """

    path: Path
    name: str
    checksum: str
    rows: range
    sample_shape: tuple[int, ...]
    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, ...]:
        """(samples, *sample_shape)."""
        return len(self.rows), *self.sample_shape

    @property
    def ndim(self) -> int:
        """The number of axes, with that of the samples."""
        return len(self.shape)

    def __len__(self) -> int:
        return len(self.rows)

    def window(self, start: int, stop: int) -> Self:
        """The samples from `start` to `stop`, still unread."""
        return replace(self, rows=self.rows[start:stop])

    def __getitem__(self, index: Any) -> Array:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if first is Ellipsis:
            return self[:][index]
        if isinstance(first, int | np.integer):
            return self._read(np.array([self.rows[first]]))[0, *rest]
        rows = np.arange(self.rows.start, self.rows.stop)[first]
        stored, positions = np.unique(rows, return_inverse=True)
        if isinstance(first, slice):
            return self._read(stored)[:: np.sign(first.step or 1), *rest]
        return self._read(stored)[positions, *rest]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def _read(self, rows: Array) -> Array:
        with open_hdf5(self.path) as file:
            if read_attribute(file, "checksum") != self.checksum:
                raise BenchError(f"{self.path} changed while it was being read; load it again.")
            stored = stored_array(file, self.name)
            if len(rows) and rows[-1] - rows[0] + 1 == len(rows):
                return stored[rows[0] : rows[-1] + 1]
            # HDF5 builds a long scattered selection in quadratic time.
            return np.concatenate([stored[part] for part in np.array_split(rows, len(rows) // 256 + 1)])
