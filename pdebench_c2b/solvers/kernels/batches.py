"""Moving batches into and out of the lanes that the kernels compute on."""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np
from numba import types
from numpy.typing import DTypeLike

from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import require_memory
from pdebench_c2b.solvers.kernels.jit import kernel, lane_count, lanes_for
from pdebench_c2b.solvers.linearization import Linearization

T = TypeVar("T")

_CACHE_LINE = 64
_FEW_COLUMNS = 2
_KEPT_BYTES = 2**26
_kept: dict[Hashable, tuple[Hashable, Any]] = {}  # the last key and work space, by builder and lane count
_SMALL_BYTES, _SPARE_BYTES = 2**20, 2**28  # small blocks are cheap as they are
_spare: dict[int, Array] = {}  # dropped blocks, the oldest first


def lane_groups(count: int) -> Iterator[Array]:
    """The indices of `count` systems, as many at a time as there are lanes."""
    for start in range(0, count, lane_count()):
        yield np.arange(start, min(start + lane_count(), count))


def column_groups(group: Array, columns: int) -> Iterator[Array]:
    """The rows, sample × `columns` + column, that share the lanes when a solve was kept for the samples of `group`.

    Each sample stays in its own lane. A lone sample is in all of them, so its columns go side by side.
    """
    if len(group) == 1:
        return (group[0] * columns + places for places in lane_groups(columns))
    return (group * columns + column for column in range(columns))


def linearized_in_lanes(samples: int, linearize: Callable[[], Linearization]) -> Linearization:
    """`linearize()` in the `lanes_for` its `samples`, for a solver that keeps arrays of lanes.

    Many columns are faster side by side, so for those a lone sample is solved once more, in all lanes.
    """
    if samples != 1:
        return linearize()
    with lanes_for(1):
        narrow = linearize()
    wide = functools.cache(linearize)

    def product(apply: Callable[[Linearization, Array], Array], vectors: Array) -> Array:
        is_few = vectors.shape[1] <= _FEW_COLUMNS
        with lanes_for(1 if is_few else vectors.shape[1]):
            return apply(narrow if is_few else wide(), vectors)

    pull, push = (functools.partial(product, each) for each in (Linearization.pull, Linearization.push))
    return narrow.with_products(pull, push, lambda sample: wide().matrix()[sample])


def in_all_lanes(group: Array) -> Array:
    """`group`, with its last index repeated in the spare lanes, so that they hold a system that can be solved."""
    return group.take(range(lane_count()), mode="clip")


def pack(batch: Array, group: Array, into: Array) -> None:
    """Copy `batch[group]`, of lines (count, n) or planes (count, nx, ny), into all the lanes of `into`."""
    if batch.ndim == 2:
        batch, into = batch[:, None], into[None]
    _pack(batch, in_all_lanes(group), into)


def unpack(values: Array, group: Array, into: Array) -> None:
    """The reverse of `pack`: copy the first lanes of `values` to `into[group]`."""
    if into.ndim == 2:
        values, into = values[None], into[:, None]
    _unpack(values, group, into)


def lane_zeros(*shape: int, dtype: DTypeLike = float) -> Array:
    """`aligned_zeros` of shape (*shape, lanes)."""
    return aligned_zeros(*shape, lane_count(), dtype=dtype)


def lane_empty(*shape: int, dtype: DTypeLike = float) -> Array:
    """`aligned_empty` of shape (*shape, lanes)."""
    return aligned_empty(*shape, lane_count(), dtype=dtype)


def aligned_zeros(*shape: int, dtype: DTypeLike = float) -> Array:
    """Zeros that start at a cache line, so that vectors need not straddle two."""
    return _aligned(np.zeros, shape, dtype)


def aligned_empty(*shape: int, dtype: DTypeLike = float) -> Array:
    """As `aligned_zeros`, but not cleared. Its memory is used again once it is dropped, since fresh memory is slow."""
    return _aligned(_borrow, shape, dtype)


def _borrow(size: int, dtype: DTypeLike) -> Array:
    if size < _SMALL_BYTES:
        return np.empty(size, dtype)
    fitting = (key for key, block in _spare.copy().items() if size <= len(block) <= 1.5 * size)
    block = _spare.pop(next(fitting, 0), None)
    if block is None:
        block = np.empty(size, dtype)
    loan = np.frombuffer(block.data, dtype, size)  # every view of the loan keeps it alive
    weakref.finalize(loan, _give_back, block)
    return loan


def _give_back(block: Array) -> None:
    _spare[id(block)], total = block, 0
    for key, each in reversed(_spare.copy().items()):
        if (total := total + len(each)) > _SPARE_BYTES:
            _spare.pop(key, None)


def _aligned(allocate: Callable[..., Array], shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + _CACHE_LINE, dtype=np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def require_room(vectors: float, results: float) -> None:
    """Refuse a solve unless `vectors` float64 vectors of work space and `results` float64 numbers fit in memory."""
    require_memory(
        8.0 * (lane_count() * vectors + results), "This solve", "lower the resolution or the batch size"
    )


@contextlib.contextmanager
def workspace(build: Callable[..., T], *key: Hashable, vectors: float, results: float) -> Iterator[T]:
    """Lend `build(*key)` after `require_room`. A small one is kept, since fresh memory costs as much as a solve.

    It is taken out while it is in use, so threads never share one, and a failed solve never puts it back.
    """
    require_room(vectors, results)
    kept_key, space = _kept.pop((build, lane_count()), (None, None))
    if kept_key != key:
        space = build(*key)
    yield space
    if 8 * lane_count() * vectors <= _KEPT_BYTES:
        _kept[build, lane_count()] = key, space


# One signature for every layout, broadcast arrays included, so that each kernel compiles once.
_ANY_LAYOUT = types.void(
    types.Array(types.float64, 3, "A", readonly=True), types.intp[::1], types.float64[:, :, :]
)


@functools.partial(kernel, signature=_ANY_LAYOUT)
def _pack(batch: Array, group: Array, into: Array) -> None:
    for i in range(batch.shape[1]):
        for lane in range(len(group)):
            row = batch[group[lane], i]
            for j in range(len(row)):
                into[i, j, lane] = row[j]


@functools.partial(kernel, signature=_ANY_LAYOUT)
def _unpack(values: Array, group: Array, into: Array) -> None:
    for i in range(into.shape[1]):
        for lane in range(len(group)):
            row = into[group[lane], i]
            for j in range(len(row)):
                row[j] = values[i, j, lane]
