"""Named axes with coordinates and quadrature weights, and resampling between grids."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdebench_c2b.core.errors import BenchError

Array: TypeAlias = NDArray[Any]

SENSOR_PREFIX = "sensor_"
"""An observation axis named `sensor_x` runs along the target's axis `x`."""
CHANNEL, FIELD = "channel", "field"
"""The last axis of an observation, and of a target, that holds several quantities, each in units of its own."""


@dataclass(frozen=True, eq=False)
class Axis:
    """One array axis, with `weights` (size,) and `points` (size,), or (size, dimensions) if they are scattered."""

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
        """Whether each point has a row of coordinates, and so no order along a line."""
        return self.points.ndim == 2

    def __len__(self) -> int:
        return len(self.points)


@dataclass(frozen=True, eq=False, init=False)
class Grid:
    """The tensor product of its axes: `Grid(Axis.cells("x", 10), Axis.cells("y", 10))`."""

    axes: tuple[Axis, ...]
    mask: Array | None
    """True inside the domain, in the grid's shape; None if all points are inside. Values outside it are 0."""

    def __init__(self, *axes: Axis, mask: ArrayLike | None = None) -> None:
        object.__setattr__(self, "axes", axes)
        inside = None if mask is None or np.all(mask) else np.array(mask, dtype=bool)
        if inside is not None and inside.shape != self.shape:
            raise BenchError(f"The mask has shape {inside.shape}; give it the grid's shape, {self.shape}.")
        object.__setattr__(self, "mask", inside)

    @classmethod
    def unit_square(cls, size: int, prefix: str = "") -> Self:
        """The centres of `size` × `size` cells, on the axes `{prefix}x` and `{prefix}y`."""
        return cls(Axis.cells(f"{prefix}x", size), Axis.cells(f"{prefix}y", size))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each axis."""
        return tuple(axis.name for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample's values."""
        return tuple(len(axis) for axis in self.axes)

    @property
    def size(self) -> int:
        """The number of values in one sample, masked ones included."""
        return math.prod(self.shape)

    @property
    def scattered(self) -> bool:
        """Whether any axis holds scattered points."""
        return any(axis.scattered for axis in self.axes)

    @property
    def points(self) -> Array:
        """The coordinates of every point, in C order: (size, dimensions)."""
        indices = np.indices(self.shape).reshape(len(self.axes), -1)
        return np.column_stack([axis.points[index] for axis, index in zip(self.axes, indices, strict=True)])

    @property
    def weights(self) -> Array:
        """The quadrature weights, in the grid's shape. They are zero outside the mask."""
        return self.masked(functools.reduce(np.multiply.outer, (axis.weights for axis in self.axes)))

    def masked(self, values: Array, outside: float = 0.0) -> Array:
        """`values` (..., *shape), with `outside` in place of those outside the mask."""
        return values if self.mask is None else np.where(self.mask, values, outside)

    @property
    def quantities(self) -> int:
        """How many channels or fields there are. `values.reshape(samples, -1, quantities)` sets them apart."""
        return self.shape[-1] if self.names[-1] in (CHANNEL, FIELD) else 1

    def quantity(self, index: int) -> tuple["Grid", Any]:
        """The grid of one channel or field, and the index that selects it from values (..., *shape)."""
        if self.quantities == 1:
            return self, ...
        if len(self.axes) == 1:  # each quantity is one number
            part: Any = (..., slice(index, index + 1))
            axes: tuple[Axis, ...] = (Axis.at(self.names[0], [index]),)
        else:
            part, axes = (..., index), self.axes[:-1]
        return Grid(*axes, mask=None if self.mask is None else self.mask[part]), part

    def matches(self, other: "Grid") -> bool:
        """Whether both grids hold the same points, to single precision, and the same mask."""
        masks: Any = self.mask, other.mask
        if self.shape != other.shape or not np.array_equal(*masks):
            return False
        return all(
            ours.points.shape == theirs.points.shape
            and np.allclose(ours.points, theirs.points, rtol=0, atol=1e-6 * np.abs(ours.points).max())
            for ours, theirs in zip(self.axes, other.axes, strict=True)
        )

    def crop(self, box: Sequence[tuple[float, float]]) -> tuple["Grid", Any]:
        """The part inside `box`, a (low, high) for each dimension of space, and the index that selects it."""
        has_quantities = self.quantities > 1
        dimensions = self.points.shape[1] - has_quantities
        if len(box) != dimensions:
            raise BenchError(f"The region has {len(box)} ranges; give {dimensions}, one for each dimension.")
        bounds = np.array([*box, *[(-np.inf, np.inf)] * has_quantities], dtype=float)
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
        index: Any = (..., *np.ix_(*indices))
        part = Grid(*axes, mask=None if self.mask is None else self.mask[index])
        if not part.weights.reshape(-1, part.quantities).any(axis=0).all():
            raise BenchError("The region lies outside the mask; choose one that holds values.")
        return part, index

    def resample(self, values: Array, onto: "Grid", degree: int = 1) -> Array:
        """Interpolate `values` (sample, *shape) to (sample, *onto.shape) with splines of `degree`.

        Degree 0 takes the nearest point. Each channel or field stays apart, and masked values have no influence.
        """
        if self.points.shape[1] != onto.points.shape[1] or self.quantities != onto.quantities:
            raise BenchError("Cannot resample between grids of different dimensions or fields.")
        if self.quantities > 1:
            pairs = [(*self.quantity(at), onto.quantity(at)[0]) for at in range(self.quantities)]
            parts = [ours.resample(values[part], theirs, degree) for ours, part, theirs in pairs]
            return np.stack(parts, axis=-1).reshape(len(values), *onto.shape)
        inside = slice(None) if self.mask is None else self.mask.ravel()
        points, known = self.points[inside], values.reshape(len(values), -1).T[inside]
        if self.scattered or onto.scattered:
            flat = _resample_points(points, known, onto.points, degree)
            return onto.masked(flat.T.reshape(len(values), *onto.shape))
        if self.mask is not None:  # splines need whole lines, so fill the outside from the nearest inside
            values = _resample_points(points, known, self.points, degree=0).T.reshape(values.shape)
        for position, (ours, theirs) in enumerate(zip(self.axes, onto.axes, strict=True), start=1):
            along = _resample_line(ours.points, np.moveaxis(values, position, 0), theirs.points, degree)
            values = np.moveaxis(along, 0, position)
        return onto.masked(values)

    def __str__(self) -> str:
        return " × ".join(f"{axis.name} {len(axis)}" for axis in self.axes)


def require_same_sensors(trained: Grid, given: Grid) -> None:
    """Refuse observations on the `given` grid unless it matches the one that a model was `trained` on."""
    if not trained.matches(given):
        difference = f"({given})" if trained.shape != given.shape else "the same number at other positions"
        raise BenchError(
            f"The model reads the sensors ({trained}), but these observations are on {difference}; "
            "use observations from the same sensors."
        )


def _resample_line(points: Array, values: Array, onto: Array, degree: int) -> Array:
    """Splines through `values` (points, ...) along a line, read at `onto`: (onto, ...)."""
    from scipy.interpolate import make_interp_spline

    points, first = np.unique(points, return_index=True)
    degree = min(degree, len(points) - 1)
    if degree == 0:
        return values[first[np.searchsorted((points[1:] + points[:-1]) / 2, onto)]]
    # A spline grows without bound, so it is held constant from one step beyond the outer points.
    onto = np.clip(onto, 2 * points[0] - points[1], 2 * points[-1] - points[-2])
    return make_interp_spline(points, values[first], k=degree)(onto)


def _resample_points(points: Array, values: Array, onto: Array, degree: int) -> Array:
    """Radial basis functions through `values` (points, samples), read at `onto`: (onto, samples)."""
    from scipy.interpolate import RBFInterpolator
    from scipy.spatial import KDTree

    points, first = np.unique(points, axis=0, return_index=True)
    if degree == 0:
        return values[first[KDTree(points).query(onto)[1]]]
    kernel = "linear" if degree == 1 else "cubic"
    return RBFInterpolator(points, values[first], neighbors=24, kernel=kernel)(onto)
