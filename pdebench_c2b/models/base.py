"""What a model provides, and the base of the built-in ones."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from pdebench_c2b.data.dataset import Dataset, Layout
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array, Grid
from pdebench_c2b.settings import validate_settings

State: TypeAlias = dict[str, Array]

_PREDICTION_BATCH = 1024


class Model(Protocol):
    """Any class with these two methods and a constructor that needs no argument."""

    def fit(self, train: Dataset, seed: int) -> object: ...

    def predict(self, observation: Array) -> Array: ...


@runtime_checkable
class FineTunable(Protocol):
    def finetune(self, train: Dataset, seed: int) -> Model:
        """A new model for the mesh of `train`. This one stays as it is."""


@dataclass(eq=False)
class Regressor(ABC):
    """A model that is wholly its settings, its data's layout and named arrays, as a checkpoint is."""

    def __post_init__(self) -> None:
        validate_settings(self)
        self.state: State = {}
        self.layout: Layout
        self.choice = ""
        """What the last fit chose by validation, for the record."""

    @abstractmethod
    def _fit(self, inputs: Array, targets: Array, seed: int) -> State:
        """Learn from flattened samples."""

    @abstractmethod
    def _predict(self, inputs: Array) -> Array:
        """Flattened targets from flattened observations and `self.state`."""

    @property
    def parameters(self) -> int:
        """How many numbers the last fit set."""
        return sum(values.size for values in self.state.values())

    def fit(self, train: Dataset, seed: int = 0) -> Self:
        """Learn from the training split of `train`."""
        self.layout = train.layout
        self.state = self._fit(*flat_samples(train), seed)
        return self

    def predict(self, observation: Array) -> Array:
        if not self.state:
            raise BenchError("Fit the model before predicting.")
        observation = np.asarray(observation, dtype=float)
        sensors = self.layout.observation_grid
        if observation.shape[1:] != sensors.shape:
            raise BenchError(
                f"The observations have shape {observation.shape}, but the model was trained on "
                f"samples × {sensors}."
            )
        if not np.isfinite(observation).all():
            raise BenchError("An observation is NaN or infinite; remove that sample.")
        inputs = observation.reshape(len(observation), sensors.size)
        prediction = np.empty((len(inputs), self.layout.target_grid.size))
        for start in range(0, len(inputs), _PREDICTION_BATCH):
            prediction[start : start + _PREDICTION_BATCH] = self._predict(
                inputs[start : start + _PREDICTION_BATCH]
            )
        return prediction.reshape(len(inputs), *self.layout.target_grid.shape)

    @property
    def _weights(self) -> Array:
        """The target's quadrature weights, flat and with a mean of 1."""
        weights = self.layout.target_grid.weights.ravel()
        return weights / weights.mean()

    def _copy_for(self, train: Dataset) -> Self:
        """An independent copy that predicts on the mesh of `train`."""
        require_same_sensors(self.layout.observation_grid, train.observation_grid)
        child = copy.copy(self)
        child.layout, child.state = train.layout, {name: values.copy() for name, values in self.state.items()}
        return child


def flat_samples(data: Dataset) -> tuple[Array, Array]:
    if not data.n_train:
        raise BenchError("The dataset has no training samples.")
    train = data.train
    return np.reshape(train.observation[:], (len(train), -1)), np.reshape(train.target[:], (len(train), -1))


def require_same_sensors(trained: Grid, given: Grid) -> None:
    if not trained.matches(given):
        difference = f"({given})" if trained.shape != given.shape else "the same number at other positions"
        raise BenchError(
            f"The model reads the sensors ({trained}), but these observations are on {difference}; "
            "use observations from the same sensors."
        )


def prefixed(prefix: str, state: State) -> State:
    return {f"{prefix}.{name}": values for name, values in state.items()}


def part(prefix: str, state: State) -> State:
    """The inverse of `prefixed`."""
    return {
        name[len(prefix) + 1 :]: values for name, values in state.items() if name.startswith(f"{prefix}.")
    }
