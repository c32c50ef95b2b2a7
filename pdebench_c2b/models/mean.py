"""The yardstick: what can be said without looking at the observation."""

from dataclasses import dataclass

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import Regressor, Rows, State


@dataclass(eq=False)
class Mean(Regressor):
    """The mean of the training targets."""

    def _fit(self, rows: Rows, seed: int) -> State:
        return {"mean": rows.targets.mean(axis=0)}

    def _predict(self, inputs: Array) -> Array:
        return np.tile(self.state["mean"], (len(inputs), 1))
