"""The two yardsticks: the mean target, and linear regression."""

from dataclasses import dataclass

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.models.base import Regressor, Rows, State
from pdebench_c2b.models.numerics.validation import fit_ridge, predict_ridge


@dataclass(eq=False)
class Mean(Regressor):
    """The mean of the training targets."""

    def _fit(self, rows: Rows, seed: int) -> State:
        return {"mean": rows.targets.mean(axis=0)}

    def _predict(self, inputs: Array) -> Array:
        return np.tile(self.state["mean"], (len(inputs), 1))


@dataclass(eq=False)
class Ridge(Regressor):
    """An affine map, with the penalty that has the least leave-one-out error.

    x = Wy + b, which minimizes Σᵢ ‖Wyᵢ + b − xᵢ‖² + λ‖W‖² over the training pairs.
    """

    def _fit(self, rows: Rows, seed: int) -> State:
        return fit_ridge(rows.inputs, rows.targets, rows.groups, self._weights).state

    def _predict(self, inputs: Array) -> Array:
        return predict_ridge(self.state, inputs)
