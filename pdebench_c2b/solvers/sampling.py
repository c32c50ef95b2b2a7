"""Reading gridded solutions at points, by local polynomial interpolation.

Sums run term by term and not through BLAS, so that a sample's rounding does not depend on its batch.
"""

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Axis
from pdebench_c2b.solvers.kernels.checks import field_batch, finite_array


def cells_at(values: ArrayLike, points: ArrayLike) -> Array:
    """Interpolate `values` at the cell centres of the unit square bilinearly, at `points` (count, 2).

    `values` (batch, nx, ny) gives (batch, count), and (nx, ny) gives (count,).
    """
    values, leading = field_batch("values", values, 2)
    count, nx, ny = values.shape
    x, y = Axis.cells("x", nx).points, Axis.cells("y", ny).points
    stencil = lagrange_2d(x, y, unit_square_points(points), width=2)
    return combine(values.reshape(count, nx * ny), *stencil).reshape(*leading, len(stencil[0]))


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
