"""Nearest neighbours."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.settings import Range
from pdebench_c2b.models.base import Regressor, Rows, State, part, prefixed
from pdebench_c2b.models.numerics.linalg import blocks, spread_rows, squared_distances
from pdebench_c2b.models.numerics.scaling import scaled, scalings
from pdebench_c2b.models.numerics.validation import sample_sizes, sketch

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_POWERS = (0, 1, 2, 4, 8)
_SCORED_ROWS = 1024
_DISTANCES_AT_ONCE = 2**24


@dataclass(eq=False)
class Nearest(Regressor):
    """The mean target of the nearest samples, weighted by a negative power of their distance.

    x = Σᵢ wᵢxᵢ / Σᵢ wᵢ, with wᵢ = 1 / ‖y − yᵢ‖ᵖ, over the nearest training pairs.

    Leave-one-out chooses the input scaling, the power and, if `neighbours` is 0, their number.
    """

    neighbours: Annotated[int, Range(ge=0, le=1024)] = 0

    def _fit(self, rows: Rows, seed: int) -> State:
        inputs, targets, groups = rows.inputs, rows.targets, rows.groups
        asked = spread_rows(len(rows), _SCORED_ROWS)
        others = max(1, len(rows) - np.unique(groups, return_counts=True)[1].max())
        counts = [self.neighbours] if self.neighbours else [count for count in _COUNTS if count <= others]
        scored, sizes = sketch(targets, self._weights), sample_sizes(targets[asked], self._weights)
        apart = (groups[asked], groups) if rows.samples > 1 else None
        trials = []
        for scaling in scalings(inputs[asked]):
            points = scaled(scaling, inputs)
            index, distances = _neighbours(points[asked], points, min(counts[-1], others), apart)
            for count in counts:
                for power in _POWERS:
                    residuals = scored[asked] - _average(
                        scored, index[:, :count], distances[:, :count], power
                    )
                    trials.append((np.mean(np.linalg.norm(residuals, axis=1) / sizes), count, power, scaling))
            del points
        _, count, power, scaling = min(trials, key=lambda trial: trial[0])
        return prefixed("scaling", scaling) | {
            "points": scaled(scaling, inputs),
            "targets": targets.copy(),
            "rule": np.array([min(count, len(inputs)), power]),
        }

    def _predict(self, inputs: Array) -> Array:
        count, power = self.state["rule"]
        found = _neighbours(scaled(part("scaling", self.state), inputs), self.state["points"], count)
        return _average(self.state["targets"], *found, power)


def _neighbours(
    queries: Array, points: Array, count: int, groups: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """The indices and distances of the nearest points, nearest first.

    Given the `groups` of the queries and of the points, a query skips the points of its own group.
    """
    indices, distances = np.empty((len(queries), count), dtype=int), np.empty((len(queries), count))
    for block in blocks(len(queries), max(1, _DISTANCES_AT_ONCE // len(points))):
        squared = squared_distances(queries[block], points)
        if groups is not None:
            squared[groups[0][block, None] == groups[1]] = np.inf
        nearest = np.argpartition(squared, count - 1)[:, :count]
        indices[block] = np.take_along_axis(nearest, np.take_along_axis(squared, nearest, 1).argsort(), 1)
        distances[block] = np.sqrt(np.take_along_axis(squared, indices[block], 1))
    return indices, distances


def _average(targets: Array, indices: Array, distances: Array, power: int) -> Array:
    shares = np.maximum(distances, 1e-7) ** -float(power)  # shorter distances are rounding error
    shares /= shares.sum(axis=1, keepdims=True)
    total = np.zeros((len(indices), targets.shape[1]))
    for share, index in zip(shares.T, indices.T, strict=True):
        total += share[:, None] * targets[index]
    return total
