"""What the ingredients of `auto` learn from, and how their errors are measured."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.grid import Array


@dataclass(frozen=True, eq=False)
class Evidence:
    """Flat observations, with a first reconstruction of each by a model that has not seen it."""

    layout: Layout
    inputs: Array
    first: Array
    knee: float
    """Of the logarithmic scale that suited the first model; see `scaling.compressed`."""

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, inputs=self.inputs[rows], first=self.first[rows])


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
    sizes = norms(targets, cell_weights(layout), is_l1(layout))
    return np.maximum(sizes, 0.05 * sizes.mean() or 1.0)


def spread(values: Array) -> Array:
    """The root mean square as an array of one number, or 1 if it vanishes."""
    return np.array([np.linalg.norm(values) / np.sqrt(values.size) or 1.0])
