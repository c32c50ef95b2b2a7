"""What every format is reduced to: a tree of arrays whose shapes are known before their values are read."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import require_memory


@dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[tuple[slice, ...]], Array]
    """Takes one rising slice for each axis."""
    chunks: tuple[int, ...] | None = None
    """The shape of the pieces that cost as much to read in part as whole."""
    remarks: tuple[str, ...] = ()
    """What the user should hear if this array is used."""
    labels: tuple[tuple[str, ...], ...] = ()
    """What a table calls its rows, and its columns."""

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.shape, array.dtype, array.__getitem__)

    @classmethod
    def read_whole(cls, shape: tuple[int, ...], dtype: Any, load: Callable[[], Array], label: str) -> Self:
        """An array that cannot be read in parts. It is loaded on first use, if it fits."""

        @functools.cache
        def whole() -> Array:
            needed = math.prod(shape) * np.dtype(dtype).itemsize
            require_memory(needed, f"Reading {label}", "save it as HDF5 or .npy, which are read in parts")
            return load()

        return cls(shape, np.dtype(dtype), lambda index: whole()[index])


Node: TypeAlias = "Stored | Group"
Group: TypeAlias = Mapping[str, Callable[[], Node]]
"""Members are opened on demand, so one that is refused does not block the others."""


@contextlib.contextmanager
def reading(label: object) -> Iterator[None]:
    """The libraries that parse these formats raise all kinds of errors on a damaged file."""
    try:
        yield
    except BenchError:
        raise
    except PermissionError as error:
        raise BenchError(f"No permission to read {label}.") from error
    except MemoryError as error:
        raise BenchError(f"Reading {label} needs more memory than is free; save it in parts.") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise BenchError(
            f"Cannot read {label} ({cause}); it is damaged or in another format, so copy or save it again."
        ) from error
