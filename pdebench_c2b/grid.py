"""Named axes with coordinates and quadrature weights, and resampling between grids."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdebench_c2b.errors import BenchError

Array: TypeAlias = NDArray[Any]

SENSOR_PREFIX = "sensor_"
"""An observation axis named `sensor_x` runs along the target's axis `x`."""


@dataclass(frozen=True, eq=False)
class Axis:
    """One array axis. `points` has shape (size,), or (size, dimensions) for scattered points."""

    name: str
    points: Array
    weights: Array

    @classmethod
    def cells(cls, name: str, size: int, low: float = 0.0, high: float = 1.0) -> Self:
        """The centres of equal cells, with midpoint weights."""
        width = (high - low) / size
        return cls(name, low + width * (np.arange(size) + 0.5), np.full(size, width))

    @classmethod
    def nodes(cls, name: str, size: int, low: float = 0.0, high: float = 1.0) -> Self:
        """Equally spaced points that include both ends, with trapezoid weights."""
        return cls.at(name, np.linspace(low, high, size))

    @classmethod
    def periodic(cls, name: str, size: int, low: float = 0.0, high: float = 1.0) -> Self:
        """Equally spaced points that leave out the upper end."""
        return cls(name, np.linspace(low, high, size, endpoint=False), np.full(size, (high - low) / size))

    @classmethod
    def index(cls, name: str, size: int) -> Self:
        """Numbered items that have no position, such as sources."""
        return cls(name, np.arange(size, dtype=float), np.ones(size))

    @classmethod
    def at(cls, name: str, points: ArrayLike) -> Self:
        """Given points: trapezoid weights along a line, equal weights where they are scattered."""
        points = np.asarray(points, dtype=float)
        if points.ndim == 2 or np.ptp(points) == 0:
            return cls(name, points, np.full(len(points), 1 / len(points)))
        order = np.argsort(points)
        half_gaps = np.diff(points[order]) / 2
        weights = np.empty(len(points))
        weights[order] = np.append(half_gaps, 0) + np.append(0, half_gaps)
        return cls(name, points, weights)

    @property
    def scattered(self) -> bool:
        return self.points.ndim == 2

    def __len__(self) -> int:
        return len(self.points)


@dataclass(frozen=True, eq=False, init=False)
class Grid:
    """The tensor product of its axes: `Grid(Axis.cells("x", 10), Axis.cells("y", 10))`."""

    axes: tuple[Axis, ...]

    def __init__(self, *axes: Axis) -> None:
        object.__setattr__(self, "axes", axes)

    @classmethod
    def unit_square(cls, size: int, prefix: str = "") -> Self:
        """The centres of `size` × `size` cells."""
        return cls(Axis.cells(f"{prefix}x", size), Axis.cells(f"{prefix}y", size))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def scattered(self) -> bool:
        return any(axis.scattered for axis in self.axes)

    @property
    def weights(self) -> Array:
        """The quadrature weights, in the grid's shape."""
        return functools.reduce(np.multiply.outer, (axis.weights for axis in self.axes))

    @property
    def points(self) -> Array:
        """The coordinates of every point, in C order: (size, dimensions)."""
        indices = np.indices(self.shape).reshape(len(self.axes), -1)
        return np.column_stack([axis.points[index] for axis, index in zip(self.axes, indices, strict=True)])

    def matches(self, other: "Grid") -> bool:
        """Whether both grids hold the same points, to single precision."""
        return self.shape == other.shape and all(
            ours.points.shape == theirs.points.shape
            and np.allclose(ours.points, theirs.points, rtol=0, atol=1e-6 * np.abs(ours.points).max())
            for ours, theirs in zip(self.axes, other.axes, strict=True)
        )

    def crop(self, box: Sequence[tuple[float, float]]) -> tuple["Grid", Any]:
        """The part inside `box`, a (low, high) for each dimension, and the index that selects it."""
        dimensions = self.points.shape[1]
        if len(box) != dimensions:
            raise BenchError(f"The region has {len(box)} ranges; give {dimensions}, one for each dimension.")
        bounds = np.array(box, dtype=float)
        axes, indices = [], []
        for axis in self.axes:
            points = axis.points.reshape(len(axis), -1)
            (low, high), bounds = bounds[: points.shape[1]].T, bounds[points.shape[1] :]
            slack = 1e-9 * np.abs(points).max()
            inside = np.flatnonzero(((points >= low - slack) & (points <= high + slack)).all(axis=1))
            if not inside.size:
                raise BenchError(
                    f"The region holds no point of axis {axis.name!r}, "
                    f"which runs from {points.min():g} to {points.max():g}."
                )
            axes.append(Axis(axis.name, axis.points[inside], axis.weights[inside]))
            indices.append(inside)
        return Grid(*axes), (..., *np.ix_(*indices))

    def resample(self, values: Array, onto: "Grid", degree: int = 1) -> Array:
        """Interpolate `values` (sample, *shape) with splines of `degree`; 0 takes the nearest point."""
        if self.points.shape[1] != onto.points.shape[1]:
            raise BenchError("Cannot resample between grids of different dimensions.")
        if self.scattered or onto.scattered:
            flat = _resample_points(self.points, values.reshape(len(values), -1).T, onto.points, degree)
            return flat.T.reshape(len(values), *onto.shape)
        for position, (ours, theirs) in enumerate(zip(self.axes, onto.axes, strict=True), start=1):
            along = _resample_line(ours.points, np.moveaxis(values, position, 0), theirs.points, degree)
            values = np.moveaxis(along, 0, position)
        return values

    def __str__(self) -> str:
        return " × ".join(f"{axis.name} {len(axis)}" for axis in self.axes)


def _resample_line(points: Array, values: Array, onto: Array, degree: int) -> Array:
    from scipy.interpolate import make_interp_spline

    points, first = np.unique(points, return_index=True)
    degree = min(degree, len(points) - 1)
    if degree == 0:
        return values[first[np.searchsorted((points[1:] + points[:-1]) / 2, onto)]]
    return make_interp_spline(points, values[first], k=degree)(onto)


def _resample_points(points: Array, values: Array, onto: Array, degree: int) -> Array:
    from scipy.interpolate import RBFInterpolator
    from scipy.spatial import KDTree

    points, first = np.unique(points, axis=0, return_index=True)
    if degree == 0:
        return values[first[KDTree(points).query(onto)[1]]]
    kernel = "linear" if degree == 1 else "cubic"
    return RBFInterpolator(points, values[first], neighbors=24, kernel=kernel)(onto)
