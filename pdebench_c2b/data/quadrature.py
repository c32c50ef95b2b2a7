"""Quadrature weights for points that come without any."""

from dataclasses import replace

import numpy as np

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array, Axis

_NEIGHBOURS = 16
_GRADING = 5
"""Random points that are uniform on average differ less than this in density."""


def weighted_axis(name: str, points: Array) -> Axis:
    """An axis at `points`, (size,) or (size, dimensions), each weighing as much as the space that it stands for."""
    if points.ndim == 2 and (volumes := _graded_volumes(points)) is not None:
        return Axis(name, points, volumes / volumes.sum())
    if points.ndim == 1 and are_cell_centres(
        points
    ):  # trapezoid weights would leave out half of the outer cells
        return replace(Axis.cells(name, len(points), 0, points.min() + points.max()), points=points)
    return Axis.at(name, points)


def are_cell_centres(points: Array) -> bool:
    """Whether points (size,) are the centres of equal cells of an interval from 0."""
    cells = Axis.cells("x", len(points), 0, points.min() + points.max())
    return bool(points.min() > 0 and np.allclose(np.sort(points), cells.points, rtol=1e-5, atol=0))


def _graded_volumes(points: Array) -> Array | None:
    """Each point's share of the simplices around it, if the points are much denser in places; else None."""
    from scipy.spatial import Delaunay, KDTree, QhullError

    points = points[:, np.ptp(points, axis=0) > 0]
    if len(points) < 4 * _NEIGHBOURS or points.shape[1] < 2:
        return None
    reach = KDTree(points).query(points, [_NEIGHBOURS + 1])[0][:, 0]
    fine, coarse = np.quantile(reach, [0.1, 0.9]) ** points.shape[1]
    if coarse < _GRADING * fine:
        return None
    try:
        simplices = Delaunay(points).simplices
    except QhullError:
        simplices = np.empty((0, points.shape[1] + 1), int)
    edges = points[simplices[:, 1:]] - points[simplices[:, :1]]
    is_inside = np.linalg.norm(edges, axis=2).max(axis=1) < 1.5 * reach[simplices].max(
        axis=1
    )  # spans no hole
    shares = np.repeat(np.abs(np.linalg.det(edges)) * is_inside, simplices.shape[1])
    volumes = np.bincount(simplices.ravel(), shares, len(points))
    if not volumes.all() or is_inside.mean() < 0.8:
        raise BenchError(
            "The target's points are graded, but repeat or lie on a curve or surface, so their weights in the "
            "error are unknown; give them with --target-weights KEY, or say --target-weights - for equal ones."
        )
    return volumes
