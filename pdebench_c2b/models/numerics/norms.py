"""The benchmark's error as models use it, to train and to validate."""

from typing import Any

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.layout import Layout


def cell_weights(layout: Layout) -> Array:
    """The target's quadrature weights, flat and with a sum of 1."""
    weights = layout.target_grid.weights.ravel()
    return weights / weights.sum()


def is_l1(layout: Layout) -> bool:
    """The maximum norm is too rough to train on, so L2 stands for it."""
    return layout.provenance.metric == "l1"


def norms(values: Any, weights: Any, l1: bool) -> Any:
    """Of each row of an array or a tensor. The constant keeps the gradient finite at zero."""
    return abs(values) @ weights if l1 else (values**2 @ weights + 1e-36) ** 0.5


def target_sizes(targets: Array, layout: Layout) -> Array:
    """What errors are relative to, with a floor so that no vanishing target decides a fit."""
    unit = np.abs(targets).max() or 1.0
    sizes = norms(targets / unit, cell_weights(layout), is_l1(layout))
    return unit * np.maximum(sizes, 0.05 * sizes.mean() or 1.0)


def mean_error(prediction: Array, truth: Array, layout: Layout) -> float:
    """The mean relative error of flat samples."""
    relative = (prediction - truth) / target_sizes(truth, layout)[:, None]
    return float(np.mean(norms(relative, cell_weights(layout), is_l1(layout))))
