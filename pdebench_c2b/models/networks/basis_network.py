"""The base of C2BNet, PCANet and DeepONet: a network's coefficients times basis functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from msgspec import Meta

from pdebench_c2b.grid import Array
from pdebench_c2b.limits import require_memory
from pdebench_c2b.models.base import State
from pdebench_c2b.models.networks.neural import Neural
from pdebench_c2b.models.networks.perceptron import Activation, Perceptron
from pdebench_c2b.models.networks.recipes import BATCH, Recipe, Task, budget, fit_tuned
from pdebench_c2b.models.numerics.features import CLOSED_FORM_ROWS, Features
from pdebench_c2b.models.numerics.leave_one_out import sample_sizes
from pdebench_c2b.models.numerics.scaling import sensor_deviations
from pdebench_c2b.models.numerics.target_basis import TargetBasis

Size = Annotated[int, Meta(ge=1, le=4096)]
Steps = Annotated[int, Meta(ge=1, le=10**8)]


@dataclass(eq=False)
class BasisNetwork(Neural):
    """The defaults are the paper's three hidden layers of 100, and the dataset's own `d_low`."""

    recipe: Recipe = "tuned"
    d_low: Size | None = None
    width: Size = 100
    depth: Annotated[int, Meta(ge=1, le=32)] = 3
    steps: Steps | None = None

    @property
    def _activation(self) -> Activation:
        return getattr(self, "activation", "relu")

    @property
    def _basis_size(self) -> int:
        return self.d_low or self.layout.provenance.basis_size

    @property
    def _hidden(self) -> list[int]:
        return [self.width] * self.depth

    @property
    def _training_device(self) -> torch.device:
        require_memory(100 * self.depth * self.width**2, "This network", "make it narrower or shallower")
        return self._device(6 * BATCH * self.depth * self.width**2)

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
    ) -> Perceptron:
        """A network from scaled `inputs` to the scores of `basis`."""
        scale = np.sqrt(basis.functions[0] ** 2 @ self._weights) or 1.0
        sizes = sample_sizes(targets, self._weights) / scale
        features = Features.of(inputs, basis.scores, sizes)
        steps = budget("tuned", len(inputs), self.steps)
        task = Task(
            inputs,
            features,
            targets,
            basis,
            sizes,
            hidden,
            self._activation,
            last_bias,
            steps,
            seed,
            self._training_device,
        )
        network, self.choice = fit_tuned(task)
        return network


def scaled_inputs(state: State, inputs: Array) -> Array:
    return (inputs - state["centre"]) * state["gains"]


def standardized_targets(targets: Array) -> tuple[Array, Array, float]:
    """Targets less their mean field, over one deviation for all points, which keeps the loss as it is."""
    mean = targets.mean(axis=0)
    scale = float((targets - mean).std()) or 1.0
    return (targets - mean) / scale, mean, scale
