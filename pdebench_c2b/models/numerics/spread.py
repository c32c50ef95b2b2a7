"""Draws around a model's guess, calibrated on its errors at training samples that it was not fitted to.

A draw is `median + scale · Q(normal field)`, and each part is learned from those errors:

- The median truth, and the quantile function Q of the scaled errors, depend on the guess's value in the cell.
  So draws keep a flat background flat, and lean the right way beside an edge.
- The scale is a factor for the sample times one for the cell. Each is log-linear in what the guess looks like.
- The normal field has the correlations of the errors, so that a draw is a field and not white noise.

A fit only stores the errors. The rest takes a fraction of a second, and is left to `draws`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage, special

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.models.base import Rows, State, part, prefixed
from pdebench_c2b.models.numerics.linalg import blocks, spread_rows, squared_distances
from pdebench_c2b.models.numerics.validation import fit_ridge, representatives

MOST_ROWS = 256
"""More held-out rows than these barely improve the draws."""
_FEWEST_ROWS, _MOST_VALUES = 32, 2**21
"""A large mesh keeps fewer rows, since each holds more independent errors."""
_FITTED_VALUES = 2**14
_VALUES_AT_ONCE = 2**20
_MOST_LEVELS, _ERRORS_FOR_A_LEVEL = 32, 32
"""The guess's values are cut into levels, each with enough independent errors to place a quantile."""
_OPTIMISM = 12
"""A model's settings were tuned on the held-out errors, which so look too small by about this many independent ones."""
_SCORES = np.linspace(-3, 3, 25)
"""The normal scores at which Q is tabulated."""


def rows_needed(cells: int) -> int:
    """How many held-out rows are worth keeping for a mesh of this size."""
    return int(np.clip(_MOST_VALUES // cells, _FEWEST_ROWS, MOST_ROWS))


def evidence(guesses: Array, truths: Array, clues: Array | None = None) -> State:
    """What `draws` needs, from held-out guesses and their targets: both (row, cell), with one row for a group.

    `clues` (row, k) are positive numbers that may foretell the size of a sample's error.
    """
    clues = np.empty((len(guesses), 0)) if clues is None else clues
    return prefixed("spread", {"targets": truths, "residuals": truths - guesses, "inputs": clues})


def held_out_evidence(rows: Rows, guesses: Array) -> State:
    """The `evidence` of one row from each group, with its observation's `strengths` as the clue."""
    distinct = representatives(rows.groups)
    return evidence(guesses[distinct], rows.targets[distinct], strengths(rows.inputs[distinct]))


def strengths(inputs: Array) -> Array:
    """The size of each flat observation, (row, 1). Noise often grows with it."""
    return np.abs(inputs).mean(axis=1, keepdims=True)


def draws(
    state: State,
    guesses: Array,
    grid: Grid,
    count: int,
    rng: np.random.Generator,
    clues: Array | None = None,
) -> Array:
    """Possible truths (row, count, cell) for new `guesses` (row, cell) on `grid`. `state` holds the `evidence`."""
    if not (held := part("spread", state)):
        raise BenchError("This model was saved without its uncertainty, so it cannot sample; train it again.")
    result = np.repeat(guesses[:, None], count, axis=1)
    if len(held["targets"]) < 2 or not held["residuals"].any():
        return result
    has_weight, unit = grid.weights.ravel() > 0, np.abs(held["residuals"]).max()
    inside = slice(None) if has_weight.all() else has_weight  # a slice copies nothing
    # From here on, the held-out rows come first and the new ones follow.
    fields = np.concatenate([held["targets"] - held["residuals"], guesses]) * has_weight / unit
    clues = np.concatenate([held["inputs"], np.empty((len(guesses), 0)) if clues is None else clues])
    truths, values, known = held["targets"][:, inside] / unit, fields[:, inside], len(held["targets"])

    shapes = _normalized(truths - values[:known], axis=1)
    independent = _independent_errors(shapes)
    levels = _Levels.of(values[:known], min(_MOST_LEVELS, math.ceil(independent / _ERRORS_FOR_A_LEVEL)))
    shifts = levels.quantiles(truths - values[:known], np.array([0.5]))[:, 0]
    medians = values + np.interp(values, levels.middles, shifts)
    errors = truths - medians[:known]
    scales = _scales(np.abs(errors), values, clues, lambda: (f[:, inside] for f in _looks(fields, grid)))
    errors /= scales[:known]

    table = levels.quantiles(errors, special.ndtr(_SCORES)) * (1 + _OPTIMISM / independent)
    mixed = _normalized(shapes, axis=0)
    places = np.interp(values[known:], levels.middles, np.arange(len(table)))
    medians, scales, bounds = medians[known:], scales[known:], _bounds(held["targets"][:, inside])
    for rows in blocks(len(guesses), max(1, _VALUES_AT_ONCE // result[:1].size)):
        normal = rng.standard_normal((len(medians[rows]), count, known)) @ mixed
        at = np.broadcast_arrays(places[rows, None], (normal - _SCORES[0]) / (_SCORES[1] - _SCORES[0]))
        drawn = medians[rows, None] + scales[rows, None] * ndimage.map_coordinates(
            table, at, order=1, mode="nearest"
        )
        result[rows, :, inside] = np.clip(drawn * unit, *bounds)
    return result


@dataclass(frozen=True)
class _Levels:
    """Ranges of the guess's value that hold equal shares of the held-out cells."""

    members: list[Array]
    middles: Array

    @classmethod
    def of(cls, guesses: Array, count: int) -> Self:
        members = np.array_split(np.argsort(guesses, axis=None), min(count, guesses.size))
        return cls(members, np.array([np.median(guesses.ravel()[each]) for each in members]))

    def quantiles(self, errors: Array, shares: Array) -> Array:
        return np.array([np.quantile(errors.ravel()[each], shares) for each in self.members])


def _normalized(values: Array, axis: int) -> Array:
    return values / np.maximum(np.linalg.norm(values, axis=axis, keepdims=True), 1e-300)


def _independent_errors(shapes: Array) -> float:
    """The rows, times the number of directions in which they vary (the participation ratio)."""
    gram = shapes @ shapes.T
    return float(len(shapes) * max(1, np.trace(gram) ** 2 / (np.sum(gram**2) or 1)))


def _bounds(truths: Array) -> tuple[float, float]:
    """The range of the truths, widened by twice as much as their extremes vary. A hard bound stays hard."""
    low, high = truths.min(axis=1), truths.max(axis=1)
    return low.min() - 2 * (np.median(low) - low.min()), high.max() + 2 * (high.max() - np.median(high))


def _scales(errors: Array, guesses: Array, clues: Array, looks: Callable[[], Iterator[Array]]) -> Array:
    """The expected absolute error in each cell of `guesses`, whose first rows have these absolute `errors`."""
    known, mean = len(errors), guesses[: len(errors)].mean(axis=0)
    sizes = errors.mean(axis=1, keepdims=True) + 1e-3 * errors.mean() + 1e-100
    patterns = errors / sizes + 0.01
    distances = squared_distances(guesses - mean, guesses[:known] - mean)
    np.fill_diagonal(distances, np.inf)  # a held-out row must not learn from its own error
    nearest = np.sort(distances, axis=1)[:, : min(known - 1, math.isqrt(known) + 1)]

    def features() -> Iterator[Array]:
        for others in np.isfinite(distances), distances <= nearest[:, -1:]:
            yield np.log(others / others.sum(axis=1, keepdims=True) @ patterns)
        yield guesses - mean
        yield from looks()

    clues = np.column_stack(
        [clues, nearest[:, :3].mean(axis=1), *(np.abs(guesses - at).mean(axis=1) for at in (0, mean))]
    )
    return _sample_factors(sizes, np.log(clues + 1e-100)) * _cell_factors(patterns, features)


def _sample_factors(sizes: Array, clues: Array) -> Array:
    """Ridge regression of the logarithm of `sizes` (known, 1), by leave-one-out for the known rows."""
    known = np.arange(len(sizes))
    clues = _standardizer(clues[known])(clues)
    offset = 1000  # fit_ridge weighs relative errors, and this makes all rows count alike
    fit = fit_ridge(clues[known], offset + np.log(sizes), known)
    logarithms = clues @ fit.coefficients + fit.intercept
    logarithms[known] = fit.unseen(known)
    return np.exp(logarithms - offset)


def _cell_factors(patterns: Array, features: Callable[[], Iterator[Array]]) -> Array:
    """A log-linear fit to the mean of `patterns`, by Fisher scoring. Features come one at a time, to save memory."""
    picked = spread_rows(patterns.size, _FITTED_VALUES)
    wanted, columns = patterns.ravel()[picked], [each.ravel()[picked] for each in features()]
    standardizers = [_standardizer(each) for each in columns]
    design = np.column_stack(
        [np.ones(len(picked)), *(f(each) for f, each in zip(standardizers, columns, strict=True))]
    )
    penalty = 0.01 * (np.arange(design.shape[1]) > 0)  # the features are nearly collinear
    inverse, slopes = (
        np.linalg.inv(design.T @ design / len(design) + np.diag(penalty)),
        np.zeros(len(penalty)),
    )
    for _ in range(12):  # damped and capped, since a few cells have errors far above the rest
        excess = np.minimum(wanted / np.exp(design @ slopes), 20) - 1
        slopes += 0.7 * inverse @ (excess @ design / len(design) - penalty * slopes)
    return np.exp(
        sum(slope * f(each) for slope, f, each in zip(slopes[1:], standardizers, features(), strict=True))
    )


def _standardizer(seen: Array) -> Callable[[Array], Array]:
    """To the units of the columns of `seen`, and within their range so that no scale is extrapolated far."""
    mean, deviation = seen.mean(axis=0), seen.std(axis=0)
    low, high = seen.min(axis=0) - deviation / 2, seen.max(axis=0) + deviation / 2
    deviation = np.where(deviation > 1e-12 * np.abs(mean), deviation, np.inf)
    return lambda values: (np.clip(values, low, high) - mean) / deviation


def _looks(guesses: Array, grid: Grid) -> Iterator[Array]:
    """What each guess looks like around each cell: its value, curvature and slope, at two lengths."""
    yield guesses
    yield guesses - guesses.mean(axis=1, keepdims=True)
    lines = [at for at, axis in enumerate(grid.axes, start=1) if len(axis) > 2 and not axis.scattered]
    if not lines:
        return

    def smoothed(values: Array, share: float) -> Array:
        widths = [share * grid.shape[at - 1] for at in lines]
        fields = values.reshape(-1, *grid.shape)
        return ndimage.gaussian_filter(fields, widths, axes=lines, mode="nearest").reshape(values.shape)

    slopes = [np.gradient(guesses.reshape(-1, *grid.shape), axis=at).reshape(guesses.shape) for at in lines]
    steepness = np.sqrt(sum(each**2 for each in slopes))
    steepness = steepness / (steepness.mean(axis=1, keepdims=True) + 1e-100) + 0.05
    yield np.log(steepness)
    yield from (smoothed(each, 1 / 32) for each in slopes)
    for share in 1 / 32, 3 / 32:
        yield guesses - smoothed(guesses, share)
        yield np.log(smoothed(steepness, share))
