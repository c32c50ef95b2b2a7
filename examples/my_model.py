"""A model of your own.

c2b-bench run --problem elliptic --model examples/my_model.py:Reciprocal
"""

import numpy as np

import pdebench_c2b as c2b


class Reciprocal:
    """Least squares on 1/u, since the potential scales inversely with the conductivity."""

    def fit(self, train: c2b.Dataset, seed: int) -> None:
        targets = train.target.reshape(len(train), -1)
        self.weights = np.linalg.lstsq(self.features(train.observation), targets, rcond=1e-7)[0]
        self.shape = train.target_grid.shape

    def predict(self, observation: np.ndarray) -> np.ndarray:
        return (self.features(observation) @ self.weights).reshape(-1, *self.shape)

    def features(self, observation: np.ndarray) -> np.ndarray:
        return 1 / observation.reshape(len(observation), -1)
