"""Reading gridded solutions at points, by local polynomial interpolation.

Sums run term by term and not through BLAS, so that a sample's rounding does not depend on its batch.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Axis
from pdebench_c2b.solvers.kernels.checks import field_batch, finite_array

_ROUNDING = 1e-12  # a weight this much smaller than the largest is what rounding left of a zero


class Readout:
    """What sensors read of a solution, as a linear map from (..., *shape) to (..., *sensors), with its transpose.

    `read` is the map. Its `stencil`, the indices and weights of `lagrange`, is found from it unless given.
    """

    def __init__(
        self,
        read: Callable[[Array], Array],
        shape: tuple[int, ...],
        sensors: tuple[int, ...],
        stencil: tuple[Array, Array] | None = None,
    ) -> None:
        self._read, self.shape, self.sensors, self._stencil = read, shape, sensors, stencil

    @classmethod
    def of_stencil(
        cls, index: Array, weights: Array, shape: tuple[int, ...], sensors: tuple[int, ...] | None = None
    ) -> Self:
        """Interpolation by a `lagrange` stencil, whose indices run over the flattened `shape`."""
        sensors = sensors or (len(index),)

        def read(values: Array) -> Array:
            leading = values.shape[: -len(shape)]
            flat = values.reshape(*leading, math.prod(shape))
            return combine(flat, index, weights).reshape(*leading, *sensors)

        return cls(read, shape, sensors, (index, weights))

    @classmethod
    def of_cells(
        cls, shape: tuple[int, ...], points: ArrayLike, sensors: tuple[int, ...] | None = None
    ) -> Self:
        """`cells_at` for cells of `shape` (nx, ny). The readings may be arranged in the shape `sensors`."""
        x, y = Axis.cells("x", shape[0]).points, Axis.cells("y", shape[1]).points
        return cls.of_stencil(*lagrange_2d(x, y, unit_square_points(points), width=2), shape, sensors)

    def __call__(self, values: Array) -> Array:
        return self._read(values)

    def spread(self, readings: Array) -> Array:
        """The transpose, from (..., *sensors) to (..., *shape)."""
        rows = readings.reshape(-1, self._transpose.shape[1])
        return (self._transpose @ rows.T).T.reshape(*readings.shape[: -len(self.sensors)], *self.shape)

    @functools.cached_property
    def _transpose(self) -> Any:
        from scipy import sparse

        size, count = math.prod(self.shape), math.prod(self.sensors)
        if self._stencil is None:
            weights = self(np.eye(size).reshape(size, *self.shape)).reshape(size, count)
            return sparse.csc_array(np.where(np.abs(weights) > _ROUNDING * np.abs(weights).max(), weights, 0))
        index, weights = self._stencil
        starts = np.arange(count + 1) * index.shape[1]
        return sparse.csc_array((weights.ravel(), index.ravel(), starts), shape=(size, count))


def cells_at(values: ArrayLike, points: ArrayLike) -> Array:
    """Interpolate `values` at the cell centres of the unit square bilinearly, at `points` (count, 2).

    `values` (batch, nx, ny) gives (batch, count), and (nx, ny) gives (count,).
    """
    values, leading = field_batch("values", values, 2)
    return Readout.of_cells(values.shape[1:], points)(values.reshape(*leading, *values.shape[1:]))


def lagrange(nodes: Array, points: Array, width: int) -> tuple[Array, Array]:
    """For each of `points` (count,), the indices and weights of the `width` nodes around it: (count, width) each.

    `nodes` must ascend. A point beyond them is extrapolated.
    """
    width = min(width, len(nodes))
    first = np.clip(np.searchsorted(nodes, points) - width // 2, 0, len(nodes) - width)
    index = first[:, None] + np.arange(width)
    near, own = nodes[index], np.eye(width, dtype=bool)
    gaps = near[:, :, None] - near[:, None, :] + own
    return index, np.where(own, 1, (points[:, None] - near)[:, None, :] / gaps).prod(axis=2)


def lagrange_2d(x: Array, y: Array, points: Array, width: int) -> tuple[Array, Array]:
    """`lagrange` for `points` (count, 2) on the grid `x` × `y`: flat indices and weights, (count, width²) each."""
    (i, along_x), (j, along_y) = lagrange(x, points[:, 0], width), lagrange(y, points[:, 1], width)
    shape = (len(points), i.shape[1] * j.shape[1])
    index, weights = i[:, :, None] * len(y) + j[:, None, :], along_x[:, :, None] * along_y[:, None, :]
    return index.reshape(shape), weights.reshape(shape)


def combine(values: Array, index: Array, weights: Array, axis: int = -1) -> Array:
    """Read `values` at the points of a `lagrange` stencil: `axis` becomes Σₖ weights[p, k] · values[index[p, k]]."""
    weights = weights.reshape(*weights.shape, *[1] * (values.ndim - 1 - axis % values.ndim))
    total = values.take(index[:, 0], axis) * weights[:, 0]
    for k in range(1, index.shape[1]):
        total += values.take(index[:, k], axis) * weights[:, k]
    return total


def unit_square_points(points: ArrayLike) -> Array:
    """`points` as a float64 array (count, 2), refused unless there are some and all lie in the unit square."""
    points = finite_array("points", points)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise BenchError(f"points must have shape (count, 2), not {points.shape}.")
    if np.abs(points - 0.5).max() > 0.5 + 1e-12:
        raise BenchError("points must lie in the unit square.")
    return points
