"""Relative errors, for each sample: quadrature-weighted, in physical units and float64."""

from typing import get_args

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.data.layout import Metric
from pdebench_c2b.models.base import checked_prediction
from pdebench_c2b.models.numerics.linalg import blocks

NORMS: tuple[str, ...] = get_args(Metric)
_VALUES_AT_ONCE = 2**16


def relative_errors(prediction: Array, truth: Array, grid: Grid | Array) -> dict[str, Array]:
    """‖prediction − truth‖ / ‖truth‖ in the L1, L2 and maximum norms, each of shape (sample,).

    Both arrays are (sample, *grid.shape). Several fields count alike: the error is the mean of their own errors.
    For a single field, its quadrature weights may stand for the grid.
    """
    return {metric: errors.mean(axis=1) for metric, errors in field_errors(prediction, truth, grid).items()}


def field_errors(prediction: Array, truth: Array, grid: Grid | Array) -> dict[str, Array]:
    """As `relative_errors`, but of shape (sample, field). Points without weight count in no norm."""
    truth = np.asarray(truth, dtype=float)
    prediction, weights = checked_prediction(prediction, truth.shape), _weights_by_field(grid)
    require_nonzero(truth, grid)
    errors = {metric: np.empty((len(truth), weights.shape[1])) for metric in NORMS}
    for field, weight in enumerate(weights.T):
        inside = slice(None) if weight.all() else weight > 0
        for rows in blocks(len(truth), max(1, _VALUES_AT_ONCE // len(weight))):
            guess, actual = (
                values[rows].reshape(-1, *weights.shape)[:, inside, field] for values in (prediction, truth)
            )
            scale = np.abs(actual).max(axis=1, keepdims=True)  # keeps the squares within range in any units
            misfits, sizes = (_norms(values / scale, weight[inside]) for values in (guess - actual, actual))
            for metric in NORMS:
                errors[metric][rows, field] = misfits[metric] / sizes[metric]
    return errors


def has_relative_error(truth: Array, grid: Grid | Array) -> Array:
    """For each of the targets (sample, *grid.shape), whether none of its fields is zero everywhere."""
    weights = _weights_by_field(grid)
    return ((truth.reshape(-1, *weights.shape) != 0) & (weights > 0)).any(axis=1).all(axis=1)


def require_nonzero(truth: Array, grid: Grid | Array) -> None:
    """Refuse targets (sample, *grid.shape) of which one has no relative error."""
    if (zero := np.flatnonzero(~has_relative_error(truth, grid))).size:
        what = "The target" if _weights_by_field(grid).shape[1] == 1 else "A field"
        raise BenchError(
            f"{what} of test sample {zero[0]} is zero everywhere, so it has no relative error; "
            "leave such samples out, or score a larger region."
        )


def _weights_by_field(grid: Grid | Array) -> Array:
    return grid.weights.reshape(-1, grid.quantities) if isinstance(grid, Grid) else grid.reshape(-1, 1)


def _norms(values: Array, weights: Array) -> dict[str, Array]:
    magnitude = np.abs(values)
    return {
        "l1": (magnitude * weights).sum(axis=1),
        "l2": np.sqrt((magnitude**2 * weights).sum(axis=1)),
        "max": magnitude.max(axis=1),
    }
