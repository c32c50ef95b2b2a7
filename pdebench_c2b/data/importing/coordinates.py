"""The grids of imported arrays."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdebench_c2b.data.importing.selection import Selection
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array, Axis, Grid

NO_COORDINATES = "-"
_MAX_DIMENSIONS = 4  # a wider table is the output of meshgrid, not a list of points


def imported_grid(
    shape: tuple[int, ...], given: Sequence[Selection | None], option: str, prefix: str
) -> Grid:
    """A grid for samples of `shape`, from one array of coordinates for each axis."""
    components = [each for each in given if each is not None]
    if len(shape) == 1 and len(given) == len(components) > 1:
        points = np.column_stack([_values(each, shape[0]) for each in components])
        return Grid(Axis.at(f"{prefix}point", points))
    if given and len(given) != len(shape):
        raise BenchError(
            f"A sample has shape {shape}, so give {option} {len(shape)} times, once for each axis in order, "
            f"with {NO_COORDINATES} for an axis that has none."
        )
    axes: list[Axis] = []
    for size, selection in zip(shape, given or [None] * len(shape), strict=True):
        lines = sum(not axis.scattered for axis in axes)
        name = prefix + ("xyz"[lines] if lines < 3 else f"axis{lines + 1}")
        if selection is None:
            axes.append(Axis.cells(name, size))
        elif (points := _values(selection, size)).ndim == 1:
            axes.append(_line(name, points, selection.label))
        else:
            axes.append(Axis.at(f"{prefix}point{len(axes) - lines or ''}", points))
    return Grid(*axes)


def with_weights(grid: Grid, given: Sequence[Selection | None], option: str) -> Grid:
    if given and len(given) != len(grid.axes):
        raise BenchError(f"A sample has shape {grid.shape}, so give {option} once for each axis, in order.")
    axes = list(grid.axes)
    for position, selection in enumerate(given):
        if selection is not None:
            weights = _values(selection, len(axes[position]))
            if weights.ndim != 1 or weights.min() <= 0:
                raise BenchError(f"{selection.label} must be a vector of positive weights.")
            axes[position] = replace(axes[position], weights=weights)
    return Grid(*axes)


def _values(selection: Selection, size: int) -> Array:
    """(size,) or (size, dimensions)."""
    shape = tuple(length for length in selection.shape if length > 1) or (1,)
    if shape[0] == size and len(shape) <= 2 and max(shape[1:], default=1) <= _MAX_DIMENSIONS:
        return np.array(selection.read().reshape(shape))
    if shape[1:] == (size,) and shape[0] <= _MAX_DIMENSIONS:
        return np.array(selection.read().reshape(shape).T)
    raise BenchError(
        f"{selection.label} has shape {selection.shape}, and its axis has {size} points; give a vector of "
        f"that length, or scattered points as ({size}, dimensions). An index such as KEY[::2] or KEY[:, 0] "
        "picks a part."
    )


def _line(name: str, points: Array, label: str) -> Axis:
    if len(np.unique(points)) < len(points):
        raise BenchError(f"{label} repeats a coordinate; for scattered points, give all their components.")
    # Trapezoid weights would leave out half of the outer cells.
    cells = Axis.cells(name, len(points), 0, points.min() + points.max())
    if points.min() > 0 and np.allclose(np.sort(points), cells.points, rtol=1e-5, atol=0):
        return replace(cells, points=points)
    return Axis.at(name, points)
