"""Find samples that repeat each other, exactly or nearly.

No fixed tolerance serves: among many samples with few parameters, distinct ones come closer than the noisy copies
in a small set. So samples are copies when they lie far closer than chance allows, given their other neighbours.
"""

from collections.abc import Iterable

import numpy as np

from pdebench_c2b.core.grid import Array, Grid

_SKETCH_SIZE = 11  # a prime, so that it shares no period with a grid
_NEIGHBOURS = 32
_FALSE_ALARMS = 1e-5
"""The chance that a set of distinct samples holds a pair that is taken for copies."""
_ROUNDING = 1e-5
"""Copies are at least those that lie this much closer than their next neighbour."""
_NEAR = 0.1
"""Copies differ by less than this share of the samples' spread."""


def sketch(blocks: Iterable[Array], grid: Grid) -> Array:
    """A few random sums of each sample, which roughly keep distances: blocks (rows, *grid.shape) to (sample, 11).

    Channels and fields count alike, whatever their units.
    """
    sums, weights = [np.empty((0, _SKETCH_SIZE))], None
    for block in blocks:
        if weights is None:
            sizes = np.abs(block).reshape(-1, grid.quantities).max(axis=0, initial=0)
            weights = np.random.default_rng(0).standard_normal(grid.shape) / np.where(sizes > 0, sizes, 1)
        terms = (block * weights).reshape(len(block), grid.size)
        sums.append(np.column_stack([terms[:, at::_SKETCH_SIZE].sum(axis=1) for at in range(_SKETCH_SIZE)]))
    return np.concatenate(sums)


def repeat_groups(observation: Array, target: Array | None = None, known: Array | None = None) -> Array:
    """One integer for each sample, given their sketches: the same for copies, and for rows of a `known` group.

    Copies agree in both sketches, or are noisy observations of the very same target. Groups count up from 0.
    """
    if len(observation) < 2:
        return np.arange(len(observation))
    # Rows that are equal in any one of these labellings are joined.
    labels = [_clusters(observation)]
    if target is not None:
        labels = [np.column_stack([labels[0], _clusters(target)]), _remeasured(observation, target)]
    firsts = [_first_equal(each) for each in (labels if known is None else [*labels, known])]
    rows = np.arange(len(observation))
    return _joined(len(rows), np.tile(rows, len(firsts)), np.concatenate(firsts))


def _clusters(sketches: Array) -> Array:
    """Join each point to its neighbours up to a gap in their distances that chance does not explain."""
    from scipy.spatial import KDTree

    points, position = np.unique(sketches, axis=0, return_inverse=True)
    tree = KDTree(points)
    nearest = tree.query(points, [2], distance_upper_bound=_NEAR * _spread(points))[0][:, 0]
    close = np.flatnonzero(np.isfinite(nearest))
    if len(points) < 3 or not close.size:
        return position.ravel()
    distances, neighbours = tree.query(points[close], range(2, min(_NEIGHBOURS + 2, len(points)) + 1))
    distances = np.maximum(distances, np.finfo(float).tiny)
    ratios = distances[:, :-1] / distances[:, 1:]
    # Among random points in d dimensions, the jth ratio is below r with probability r^(jd).
    exponentials = -np.log(ratios[:, :8]) * np.arange(1, ratios.shape[1] + 1)[:8]
    inverse_dimension = np.clip(np.median(exponentials) / np.log(2), 1 / 4, 1)
    is_gap = ratios < max((_FALSE_ALARMS / len(points)) ** inverse_dimension, _ROUNDING)
    # Every neighbour before a point's last gap is a copy of it.
    rows, ranks = np.nonzero(np.logical_or.accumulate(is_gap[:, ::-1], axis=1)[:, ::-1])
    return _joined(len(points), close[rows], neighbours[rows, ranks])[position.ravel()]


def _remeasured(observation: Array, target: Array) -> Array:
    """For each sample, the first with the very same target if their observations are near, or else itself."""
    first = _first_equal(target)
    is_near = np.linalg.norm(observation - observation[first], axis=1) < 2 * _NEAR * _spread(observation)
    return np.where(is_near, first, np.arange(len(first)))


def _spread(points: Array) -> float:
    return float(np.linalg.norm(points.std(axis=0)))


def _first_equal(rows: Array) -> Array:
    """For each row, the index of the first row that equals it."""
    _, first, position = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return first[position.ravel()]


def _joined(count: int, ours: Array, theirs: Array) -> Array:
    """A group's number for each of `count` items, where `ours[i]` and `theirs[i]` belong together."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(ours)), (ours, theirs)), shape=(count, count))
    return connected_components(links, directed=False)[1].astype(np.int64)
