"""Checks on the arguments of the solvers. Each returns the value to use, or raises an error that says `name`."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array


def finite_array(name: str, values: ArrayLike, positive: bool = False) -> Array:
    """`values` as float64, not copied if they already are. They must be real, finite and, if asked, `positive`."""
    try:
        array = np.asarray(values).astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise BenchError(f"{name} must be an array of real numbers.") from None
    if array.size:
        low, high = array.min(), array.max()
        if not (math.isfinite(low) and math.isfinite(high)):
            raise BenchError(f"{name} holds NaN or infinite values.")
        if positive and low <= 0:
            raise BenchError(f"{name} must be positive everywhere; its least value is {low:g}.")
    return array


def field_batch(
    name: str, values: ArrayLike, dimensions: int, positive: bool = False, smallest: int = 2
) -> tuple[Array, tuple[int, ...]]:
    """One field or a batch of them as (batch, *grid), and the leading shape for results: (batch,) or ().

    The grid has `dimensions` axes, each of at least `smallest` points.
    """
    array = finite_array(name, values, positive)
    if array.ndim - dimensions not in (0, 1) or min(array.shape[-dimensions:]) < smallest:
        axes = ", ".join(("nx", "ny")[:dimensions])
        raise BenchError(
            f"{name} must have shape (batch, {axes}) or ({axes}), with at least {smallest} points "
            f"along each grid axis, not {array.shape}."
        )
    return array.reshape(-1, *array.shape[-dimensions:]), array.shape[:-dimensions]


def broadcast(name: str, values: ArrayLike, shape: tuple[int, ...], positive: bool = False) -> Array:
    """`finite_array`, as a read-only view of `shape`."""
    array = finite_array(name, values, positive)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise BenchError(f"{name} has shape {array.shape}, which does not broadcast to {shape}.") from None


def positive_number(name: str, value: object) -> float:
    """A real number above zero and finite, as a float."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise BenchError(f"{name} must be a positive finite number, not {value!r}.")
    return float(value)


def square_side(name: str, fields: Array) -> int:
    """The n of `fields`, which must have shape (..., n, n)."""
    if fields.shape[-2] != fields.shape[-1]:
        raise BenchError(f"{name} must have as many cells along x as along y, not {fields.shape[-2:]}.")
    return fields.shape[-1]


def wall_values(name: str, values: ArrayLike, n: int) -> tuple[Array, tuple[int, ...]]:
    """Values on the four walls as (sources, 4, n), and the source axis's shape for results: (sources,) or ()."""
    array = finite_array(name, values)
    if array.ndim > 3 or array.shape[-2:] != (4, n) or not array.size:
        raise BenchError(f"{name} must have shape (sources, 4, {n}) or (4, {n}), not {array.shape}.")
    return array.reshape(-1, 4, n), array.shape[:-2]
