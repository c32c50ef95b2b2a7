"""Relative errors, for each sample: quadrature-weighted, in physical units and float64."""

from typing import get_args

import numpy as np

from pdebench_c2b.data.dataset import Metric
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.models.numerics.linalg import blocks

METRICS: tuple[str, ...] = get_args(Metric)
_VALUES_AT_ONCE = 2**16


def relative_errors(prediction: Array, truth: Array, weights: Array) -> dict[str, Array]:
    """‖prediction − truth‖ / ‖truth‖ in the L1, L2 and maximum norms."""
    truth = np.asarray(truth, dtype=float)
    prediction = checked_prediction(prediction, truth.shape)
    require_nonzero(truth)
    errors = {metric: np.empty(len(truth)) for metric in METRICS}
    for rows in blocks(len(truth), max(1, _VALUES_AT_ONCE // weights.size)):
        guess, actual = (values[rows].reshape(-1, weights.size) for values in (prediction, truth))
        scale = np.abs(actual).max(axis=1, keepdims=True)  # keeps the squares within range in any units
        misfits, sizes = (_norms(values / scale, weights.ravel()) for values in (guess - actual, actual))
        for metric in METRICS:
            errors[metric][rows] = misfits[metric] / sizes[metric]
    return errors


def checked_prediction(prediction: object, shape: tuple[int, ...]) -> Array:
    values = np.asarray(prediction)
    if values.dtype.kind not in "fiub":
        raise BenchError(
            f"predict must return real numbers, not {type(prediction).__name__} of {values.dtype}."
        )
    if values.shape != shape:
        raise BenchError(f"predict returned shape {values.shape}; it must return {shape}, samples first.")
    if not np.isfinite(values).all():
        raise BenchError("The model diverged: it predicted NaN or infinity.")
    return values.astype(float, copy=False)


def require_nonzero(truth: Array) -> None:
    zero = np.flatnonzero(~truth.reshape(len(truth), -1).any(axis=1))
    if zero.size:
        raise BenchError(
            f"The target of test sample {zero[0]} is zero everywhere, so it has no relative error; "
            "leave such samples out, or score a larger region."
        )


def _norms(values: Array, weights: Array) -> dict[str, Array]:
    magnitude = np.abs(values)
    return {
        "l1": (magnitude * weights).sum(axis=1),
        "l2": np.sqrt((magnitude**2 * weights).sum(axis=1)),
        "max": magnitude.max(axis=1),
    }
