"""An array that stays on disk."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pdebench_c2b.data.hdf5 import open_hdf5, read_attribute, stored_array
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array


@dataclass(frozen=True)
class LazyArray:
    """Indexing reads just those samples. It opens the file each time: a handle survives no fork or pickle."""

    path: Path
    name: str
    checksum: str
    rows: range
    sample_shape: tuple[int, ...]
    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.sample_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return len(self.rows)

    def window(self, start: int, stop: int) -> Self:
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
