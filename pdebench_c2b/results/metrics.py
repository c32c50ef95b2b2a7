"""What each metric is called and which way is better, and the scores that are not norms of the error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.results.ktc import ktc_score

DRAWS = 39
"""A 40th draw falls between the 2nd and the 38th of these with a chance of exactly 90%."""
NOMINAL_COVERAGE = 0.9

_WINDOW = 7  # scikit-image's default
_MOST_DECIBELS = 320.0  # float64's rounding; an exact prediction would have infinity
_VALUES_AT_ONCE = 2**16


@dataclass(frozen=True)
class Metric:
    """A score for each test sample. A result holds their mean."""

    name: str
    title: str
    better: Literal["lower", "higher", "nominal"] = "lower"
    is_error: bool = True
    """Whether it is a positive fraction that is best at 0, so that ratios and power laws make sense."""
    function: Callable[[Array, Array], Any] | None = None
    """Of one prediction and its truth, where it is not computed by every trial. A user's own has one."""

    @property
    def needs_predictions(self) -> bool:
        """Whether it is computed from kept predictions, and not by every trial."""
        return self.function is not None or self.name == "misfit"

    @property
    def needs(self) -> str:
        """Why a trial may lack it."""
        if self.needs_predictions:
            return "it needs their predictions, so run them with --keep predictions"
        why = {"ssim": "a regular mesh of at least 3 points a side", "psnr": "a finite error"}
        needed = why.get(self.name, "a model with the method sample")
        return f"it needs {needed}; `run --metric {self.name}` recomputes trials that are older than it"

    def sign(self, value: float) -> int:
        """1 where a rise from `value` is for the worse, and −1 where it is for the better."""
        return -1 if self.better == "higher" or (self.better == "nominal" and value < NOMINAL_COVERAGE) else 1

    def loss(self, value: float) -> float:
        """`value` on a scale where lower is better."""
        return self.sign(value) * (value - NOMINAL_COVERAGE * (self.better == "nominal"))


METRICS = {
    metric.name: metric
    for metric in (
        Metric("l1", "relative L1 error"),
        Metric("l2", "relative L2 error"),
        Metric("max", "relative maximum error"),
        Metric("ssim", "SSIM (higher is better)", "higher", is_error=False),
        Metric("psnr", "PSNR in dB (higher is better)", "higher", is_error=False),
        Metric("misfit", "relative data misfit"),
        Metric("crps", "relative CRPS"),
        Metric("coverage", "coverage of 90% intervals", "nominal", is_error=False),
        Metric("ktc", "KTC score (higher is better)", "higher", is_error=False, function=ktc_score),
    )
}


def image_scores(prediction: Array, truth: Array, grid: Grid) -> dict[str, Array]:
    """PSNR and SSIM, each (sample,), with the range of each true field as its peak. Both are (sample, *grid.shape).

    Several fields count alike. SSIM is left out where the points are scattered, or too few for a window.
    """
    by_field: dict[str, list[Array]] = {"psnr": [], "ssim": []}
    for space, part in map(grid.quantity, range(grid.quantities)):
        inside = space.weights > 0
        actual = truth[part][:, inside]
        span = np.ptp(actual, axis=1)
        peak = np.where(span > 0, span, np.abs(actual[:, 0])).reshape(-1, *[1] * inside.ndim)
        ours, theirs = (space.masked(each[part]) / peak for each in (prediction, truth))
        with np.errstate(all="ignore"):
            decibels = -10 * np.log10(np.mean((ours - theirs)[:, inside] ** 2, axis=1))
            by_field["psnr"].append(np.minimum(decibels, _MOST_DECIBELS))
            by_field["ssim"].append(_similarity(ours, theirs, space))
    scores = {name: np.mean(values, axis=0) for name, values in by_field.items()}
    return {name: values for name, values in scores.items() if np.isfinite(values).all()}


def _similarity(prediction: Array, truth: Array, grid: Grid) -> Array:
    """The SSIM of fields whose peak is 1, or NaN if the grid has none."""
    from skimage.metrics import structural_similarity

    margin = (min(_WINDOW, *grid.shape) - 1) // 2
    counted = np.zeros(grid.shape, bool)
    counted[tuple(slice(margin, size - margin) for size in grid.shape)] = True
    counted &= grid.weights > 0
    scores, step = np.full(len(truth), np.nan), max(1, _VALUES_AT_ONCE // grid.size)
    if grid.scattered or not margin or not counted.any():
        return scores
    for rows in (slice(start, start + step) for start in range(0, len(truth), step)):
        # Only whole windows count, so the samples can be laid end to end and filtered in one call.
        strips = (np.concatenate(each[rows]) for each in (prediction, truth))
        local = structural_similarity(*strips, win_size=2 * margin + 1, data_range=1, full=True)[1]
        scores[rows] = local.reshape(-1, *grid.shape)[:, counted].mean(axis=1)
    return scores


def draw_scores(draws: Array, truth: Array, grid: Grid) -> dict[str, Array]:
    """How well `draws` (sample, DRAWS, *grid.shape) describe `truth` (sample, *grid.shape). Each score is (sample,).

    `crps` is relative to the truth's L1 norm, so for equal draws it is the relative L1 error. `coverage` is the share
    of the mesh on which the truth lies in the central 90% interval. `spread` is the deviation, as a relative L2 norm.
    """
    weights, count = grid.weights.reshape(-1, grid.quantities), draws.shape[1]
    actual = truth.reshape(len(truth), *weights.shape)
    unit = np.abs(actual).max(axis=1, keepdims=True)
    actual = actual / unit
    ordered = np.sort(draws.reshape(len(truth), count, *weights.shape), axis=1) / unit[:, None]

    def integral(values: Array) -> Array:
        return (values * weights).sum(axis=1)

    # E|X − y| − E|X − X′| / 2. Taking distinct draws alone for the second term removes the bias of a finite count.
    gaps = (2 * np.arange(count) - count + 1) / (count * (count - 1))
    crps = np.abs(ordered - actual[:, None]).mean(axis=1) - np.einsum("d,sdcf->scf", gaps, ordered)
    rank = max(round((count + 1) * (1 - NOMINAL_COVERAGE) / 2), 1)
    is_covered = (ordered[:, rank - 1] <= actual) & (actual <= ordered[:, -rank])
    scores = {
        "crps": integral(crps) / integral(np.abs(actual)),
        "coverage": integral(is_covered) / weights.sum(axis=0),
        "spread": np.sqrt(integral(ordered.var(axis=1, ddof=1)) / integral(actual**2)),
    }
    return {name: values.mean(axis=1) for name, values in scores.items()}
