"""The base of C2BNet, PCANet and DeepONet: a network's coefficients times basis functions."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from msgspec import Meta

from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import require_memory
from pdebench_c2b.models.base import State, flat_samples
from pdebench_c2b.models.networks.budget import BATCH, Recipe, Size, Steps, budget, plain_schedule
from pdebench_c2b.models.networks.descent import Descent, Fitting, completed
from pdebench_c2b.models.networks.neural import Neural
from pdebench_c2b.models.networks.perceptron import Activation, Perceptron
from pdebench_c2b.models.networks.tuning import Task, fit_tuned
from pdebench_c2b.models.numerics.features import CLOSED_FORM_ROWS, Features
from pdebench_c2b.models.numerics.leave_one_out import sample_sizes
from pdebench_c2b.models.numerics.scaling import sensor_deviations
from pdebench_c2b.models.numerics.target_basis import TargetBasis

if TYPE_CHECKING:
    from torch import nn


@dataclass(eq=False)
class BasisNetwork(Neural):
    """The defaults are the paper's three hidden layers of 100, and the dataset's own `d_low`."""

    recipe: Recipe = "tuned"
    d_low: Size | None = None
    width: Size = 100
    depth: Annotated[int, Meta(ge=1, le=32)] = 3
    steps: Steps | None = None

    def gains_from_stacking(self, fits: int) -> bool:
        """Whether `fit_stacked` beats that many single fits. On a CPU they are better spread over the cores."""
        return self._training_device(fits) != "cpu"

    def fit_stacked(self, trains: Sequence[Dataset], seeds: Sequence[int]) -> list[Self]:
        """A fitted copy for each training set and seed, as `fit` would give but for rounding."""
        models = [copy.copy(self) for _ in trains]
        fittings = []
        for model, train, seed in zip(models, trains, seeds, strict=True):
            model.layout = train.layout
            fittings.append(model._fitting(*flat_samples(train), seed))
        for model, state in zip(models, completed(fittings, self._training_device(len(models))), strict=True):
            model.state = state
        return models

    @abstractmethod
    def finetune(self, train: Dataset, seed: int = 0) -> Self:
        """A copy for the mesh of `train`."""

    @abstractmethod
    def _fitting(self, inputs: Array, targets: Array, seed: int) -> Fitting[State]:
        """Learn from flattened samples."""

    def _fit(self, inputs: Array, targets: Array, seed: int) -> State:
        return completed([self._fitting(inputs, targets, seed)], self._training_device())[0]

    @property
    def _activation(self) -> Activation:
        return getattr(self, "activation", "relu")

    @property
    def _basis_size(self) -> int:
        return self.d_low or self.layout.provenance.basis_size

    @property
    def _hidden(self) -> list[int]:
        return [self.width] * self.depth

    def _training_device(self, fits: int = 1) -> str:
        require_memory(100 * self.depth * self.width**2, "This network", "make it narrower or shallower")
        return self._device(6 * fits * BATCH * self.depth * self.width**2)

    def _scaling(self, inputs: Array, basis: TargetBasis | None = None) -> State:
        """Centre the sensors and standardize each, or for the tuned recipe scale all alike if that predicts better."""
        centre, deviations = inputs.mean(axis=0), sensor_deviations(inputs)
        gains = 1 / deviations
        if self.recipe == "tuned" and basis is not None and gains.any():
            rows = slice(min(CLOSED_FORM_ROWS, BATCH))
            centred, scores = inputs[rows] - centre, basis.scores[rows]
            alike = (gains > 0) / deviations[gains > 0].max()
            errors = [
                Features.of(centred * each, scores, np.ones(len(scores))).error for each in (alike, gains)
            ]
            # Standardizing amplifies the noise of weak sensors, so it must win clearly.
            gains = gains if errors[1] < 0.8 * errors[0] else alike
        return {"centre": centre, "gains": gains}

    def _tuned(
        self,
        inputs: Array,
        targets: Array,
        basis: TargetBasis,
        hidden: Sequence[int],
        last_bias: bool,
        seed: int,
    ) -> Fitting[Perceptron]:
        """A network from scaled `inputs` to the scores of `basis`."""
        scale = np.sqrt(basis.functions[0] ** 2 @ self._weights) or 1.0
        sizes = sample_sizes(targets, self._weights) / scale
        features = Features.of(inputs, basis.scores, sizes)
        steps = budget("tuned", len(inputs), self.steps)
        task = Task(inputs, features, targets, basis, sizes, hidden, self._activation, last_bias, steps, seed)
        network, self.choice = yield from fit_tuned(task)
        return network

    def _plain(
        self, build: Callable[[], "nn.Module"], inputs: Array, targets: Array, weights: Array, seed: int
    ) -> Fitting["nn.Module"]:
        """Ordinary Adam on the weighted squared error."""
        return (yield Descent(build, inputs, targets, plain_schedule(len(inputs), self.steps), seed, weights))


def scaled_inputs(state: State, inputs: Array) -> Array:
    return (inputs - state["centre"]) * state["gains"]
