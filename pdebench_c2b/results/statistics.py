"""Intervals, comparisons and power-law slopes. Each allows for the draw of the seeds and of the test samples."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, Self

import numpy as np

from pdebench_c2b.core.grid import Array

CONFIDENCE = 0.95
ROUNDING_ERROR = 1e-11
"""Errors below this differ by float64 rounding alone."""
FLOATING_POINT_FLOOR = 1e-6
"""Networks compute in float32, so a curve that reaches this has no meaningful slope."""

SMALLEST_GAIN = 0.005
"""Errors within half a percent of each other are not told apart, however consistent the difference."""
FEWEST_SEEDS, WIDEST_TIE = 3, 0.1
"""A tie needs this many seeds, and they must fix the ratio of the two errors to within this share."""

Comparison = Literal["behind", "tied", "too few seeds"]


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds and test samples, kept as its two margins."""

    by_seed: Mapping[int, float]
    """Averaged over the test samples."""
    by_sample: Array
    """Averaged over the seeds. Only its spread matters."""

    @classmethod
    def of_logarithms(cls, terms: list[tuple[float, "Estimate"]]) -> Self:
        """Σ weight · log(estimate), on the seeds that all have. A test sample enters to first order."""
        seeds = sorted(set.intersection(*(set(each.by_seed) for _, each in terms)))
        by_seed = {
            seed: sum(weight * math.log(max(each.by_seed[seed], ROUNDING_ERROR)) for weight, each in terms)
            for seed in seeds
        }
        shares = [weight * each.by_sample / max(each.mean, ROUNDING_ERROR) for weight, each in terms]
        return cls(by_seed, functools.reduce(np.add, shares))

    def __sub__(self, other: "Estimate") -> "Estimate":
        """On the seeds that both have."""
        seeds = sorted(self.by_seed.keys() & other.by_seed.keys())
        by_seed = {seed: self.by_seed[seed] - other.by_seed[seed] for seed in seeds}
        return Estimate(by_seed, self.by_sample - other.by_sample)

    @property
    def mean(self) -> float:
        return fmean(self.by_seed.values())

    @property
    def seed_width(self) -> float:
        """The part of the half width that more seeds would remove."""
        return _student_width(np.array(list(self.by_seed.values())))

    @property
    def half_width(self) -> float | None:
        """Of the mean's interval; one seed has none.

        The two margins' Student intervals are added in squares (Banerjee's rule), which errs on the wide side.
        """
        return math.hypot(self.seed_width, _student_width(self.by_sample)) if len(self.by_seed) > 1 else None


def compared(best: Estimate, other: Estimate) -> Comparison:
    """How the error `other` stands to `best`, from their ratio on the same seeds and test samples."""
    gap = Estimate.of_logarithms([(1, other), (-1, best)])
    if gap.half_width is not None and gap.mean > max(gap.half_width, SMALLEST_GAIN):
        return "behind"
    return "tied" if len(gap.by_seed) >= FEWEST_SEEDS and gap.seed_width <= WIDEST_TIE else "too few seeds"


def compared_by_difference(best: Estimate, other: Estimate) -> Comparison:
    """As `compared`, for losses that have no meaningful ratio."""
    gap = other - best
    if gap.half_width is not None and gap.mean > max(gap.half_width, ROUNDING_ERROR):
        return "behind"
    return "tied" if len(gap.by_seed) >= FEWEST_SEEDS else "too few seeds"


def power_law_slope(curve: Mapping[int, Estimate]) -> tuple[float, float | None, float | None] | None:
    """The least-squares slope of log error on log n, averaged over seeds, and its interval. It needs three sizes."""
    if len(curve) < 3 or min(each.mean for each in curve.values()) < FLOATING_POINT_FLOOR:
        return None
    log_n = np.log(list(curve))
    regression = (log_n - log_n.mean()) / np.sum((log_n - log_n.mean()) ** 2)
    slope = Estimate.of_logarithms(list(zip(regression.tolist(), curve.values(), strict=True)))
    if not slope.by_seed:
        return None
    mean, spread = slope.mean, slope.half_width
    return (mean, None, None) if spread is None else (mean, mean - spread, mean + spread)


def theory_slope(dimension: float) -> float:
    """Theorem 2 bounds the squared error by n^(−2/(2+d))."""
    return -1 / (2 + dimension)


def _student_width(values: Array) -> float:
    if (count := len(values)) < 2:
        return 0.0
    unit = np.abs(values).max() or 1.0  # keeps the squares of a diverged model's errors within range
    return _student_quantile(count - 1) * float(unit * np.std(values / unit, ddof=1)) / math.sqrt(count)


@functools.cache
def _student_quantile(freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))
