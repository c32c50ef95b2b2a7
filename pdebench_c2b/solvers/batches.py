"""Moving batches into and out of the lanes that the kernels compute on."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from pdebench_c2b.grid import Array
from pdebench_c2b.limits import require_memory
from pdebench_c2b.solvers.simd import LANES

_CACHE_LINE = 64


def require_room(vectors: float, results: float) -> None:
    """Refuse a solve whose work space of real `vectors` and whose real `results` would not fit in memory."""
    require_memory(8.0 * (LANES * vectors + results), "This solve", "lower the resolution or the batch size")


def lane_zeros(*shape: int, dtype: DTypeLike = float) -> Array:
    """Zeros of shape (*shape, LANES), placed so that no vector straddles two cache lines."""
    size = math.prod(shape) * LANES * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, dtype=np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(*shape, LANES)


def lane_groups(count: int) -> Iterator[Array]:
    """The indices of `count` systems, at most `LANES` at a time."""
    for start in range(0, count, LANES):
        yield np.arange(start, min(start + LANES, count))


def pack(batch: Array, group: Array, into: Array) -> None:
    """Put `batch[group]` into the lanes. Spare lanes repeat the last system, so they stay well posed."""
    into[...] = np.moveaxis(batch[group.take(range(LANES), mode="clip")], 0, -1)


def unpack(values: Array, group: Array) -> Array:
    """The lanes that `group` filled, batch first."""
    return np.moveaxis(values, -1, 0)[: len(group)]
