"""Intervals, paired ranks and power-law slopes, all across seeds."""

import functools
import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from pdebench_c2b.grid import Array

CONFIDENCE = 0.95
ROUNDING_ERROR = 1e-11
"""Errors below this differ by float64 rounding alone."""
FLOATING_POINT_FLOOR = 1e-6
"""Networks compute in float32, so a curve that reaches this has no meaningful slope."""

SMALLEST_GAIN = 0.005
"""Errors within half a percent of each other tie, however consistent the difference."""

_RESAMPLES = 1000

BySeed = Mapping[int, float]


def half_width(values: Sequence[float]) -> float | None:
    """Half the Student interval of the mean. One value has none."""
    count = len(values)
    if count < 2:
        return None
    mean = fmean(values)
    deviation = math.hypot(*(value - mean for value in values)) / math.sqrt(count - 1)
    return _student_quantile(count - 1) * deviation / math.sqrt(count)


def is_better(ours: BySeed, theirs: BySeed) -> bool:
    """A two-sided paired t-test on log errors, over the seeds that both have."""
    gains = [
        math.log(max(theirs[seed], ROUNDING_ERROR) / max(ours[seed], ROUNDING_ERROR))
        for seed in ours.keys() & theirs.keys()
    ]
    if len(gains) < 2 or (gain := fmean(gains)) <= SMALLEST_GAIN:
        return False
    return gain > (half_width(gains) or 0)


def ranks(errors: Sequence[BySeed]) -> list[tuple[int, bool]]:
    """Each model's rank, and whether some model ties with it.

    A rank is one more than the number of models that beat it, but never above that of a model with a lower
    error: few or scattered seeds make a model hard to beat, and must not lift it.
    """
    beats = [[is_better(ours, theirs) for theirs in errors] for ours in errors]
    models = range(len(errors))
    beaten = [sum(beats[j][i] for j in models) for i in models]
    places = [1 + max(beaten[j] for j in models if j == i or _is_lower(errors[j], errors[i])) for i in models]
    return [
        (
            places[i],
            places.count(places[i]) > 1 or any(j != i and not (beats[i][j] or beats[j][i]) for j in models),
        )
        for i in models
    ]


def _is_lower(ours: BySeed, theirs: BySeed) -> bool:
    return sum(ours[seed] - theirs[seed] for seed in ours.keys() & theirs.keys()) < 0


def power_law_slope(curve: Mapping[int, BySeed]) -> tuple[float, float | None, float | None] | None:
    """The slope of log mean error on log n, and its bootstrap interval. It needs three sizes."""
    if len(curve) < 3:
        return None
    seeds = sorted(set.intersection(*(set(errors) for errors in curve.values())))
    errors = np.array([[curve[n][seed] for n in curve] for seed in seeds])
    if not seeds or errors.mean(axis=0).min() < FLOATING_POINT_FLOOR:
        return None
    log_n = np.log(list(curve))
    regression = (log_n - log_n.mean()) / np.sum((log_n - log_n.mean()) ** 2)
    slope = float(np.log(errors.mean(axis=0)) @ regression)
    if len(seeds) < 2:
        return slope, None, None
    # A seed's subsets are nested, so whole curves are resampled, not single points.
    resampled = np.log(np.maximum(_bootstrap_weights(len(seeds)) @ errors, ROUNDING_ERROR)) @ regression
    # Percentiles of so few seeds would cover only 85%. Student's interval of the bootstrap deviation holds 95%.
    spread = (
        _student_quantile(len(seeds) - 1) * float(resampled.std()) * math.sqrt(len(seeds) / (len(seeds) - 1))
    )
    return slope, slope - spread, slope + spread


def theory_slope(dimension: float) -> float:
    """Theorem 2 bounds the squared error by n^(−2/(2+d))."""
    return -1 / (2 + dimension)


@functools.cache
def _student_quantile(freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))


@functools.cache
def _bootstrap_weights(seeds: int) -> Array:
    return np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _RESAMPLES) / seeds
