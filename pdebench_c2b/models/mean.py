"""The yardstick: what can be said without looking at the observation."""

from dataclasses import dataclass

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import Regressor, State


@dataclass(eq=False)
class Mean(Regressor):
    """The mean of the training targets."""

    def _fit(self, inputs: Array, targets: Array, seed: int) -> State:
        return {"mean": targets.mean(axis=0)}

    def _predict(self, inputs: Array) -> Array:
        return np.tile(self.state["mean"], (len(inputs), 1))
