"""A model of your own.

c2b-bench run --problem elliptic --model examples/my_model.py:Reciprocal
"""

from dataclasses import dataclass

import numpy as np

import pdebench_c2b as c2b


@dataclass
class Reciprocal:
    """Least squares on 1/u, since the potential scales inversely with the conductivity."""

    cutoff: float = 1e-7  # a setting: singular values below this share of the largest are dropped

    def fit(self, train: c2b.Dataset, seed: int) -> None:
        targets = train.target.reshape(len(train), -1)
        self.weights = np.linalg.lstsq(self.features(train.observation), targets, rcond=self.cutoff)[0]
        self.shape = train.target_grid.shape

    def predict(self, observation: np.ndarray) -> np.ndarray:
        return (self.features(observation) @ self.weights).reshape(-1, *self.shape)

    def features(self, observation: np.ndarray) -> np.ndarray:
        return 1 / observation.reshape(len(observation), -1)

    # These two are optional. They let `train` and `--keep models` save the model.
    def state_dict(self) -> dict:
        return {"weights": self.weights, "shape": self.shape}

    def load_state_dict(self, state: dict) -> None:
        self.weights, self.shape = state["weights"], state["shape"]
