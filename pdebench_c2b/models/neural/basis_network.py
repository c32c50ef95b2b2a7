"""The base of C2BNet, PCANet and DeepONet: a network's coefficients times basis functions.

torch is imported only to train, since loading it takes longer than most predictions and fine-tunings.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self, TypeVar

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import require_memory
from pdebench_c2b.core.settings import Range
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.models.base import Rows, State
from pdebench_c2b.models.neural.base import Neural, Recipe, Size, Steps, plain_schedule, tuned_steps
from pdebench_c2b.models.neural.perceptron import Activation, Encoder, Perceptron
from pdebench_c2b.models.numerics.linalg import TargetBasis
from pdebench_c2b.models.numerics.scaling import sensor_deviations

if TYPE_CHECKING:
    from torch import Tensor, nn

Network = TypeVar("Network", bound="nn.Module")

INPUT_RANK = 256
"""How many principal components of the observation a network reads."""


@dataclass(eq=False)
class BasisNetwork(Neural):
    """The defaults are the paper's three hidden layers of 100, and the dataset's own `d_low`."""

    recipe: Recipe = "tuned"
    d_low: Size | None = None
    width: Size = 100
    depth: Annotated[int, Range(ge=1, le=32)] = 3
    steps: Steps | None = None

    def finetune(self, train: Dataset, seed: int = 0) -> Self:
        """A copy for the mesh of `train`, with the network frozen. This model stays as it is."""
        return self._adapted(
            train, lambda model, rows: model._new_basis(rows, seed) | {"is_finetuned": np.array(True)}
        )

    @abstractmethod
    def _new_basis(self, rows: Rows, seed: int) -> State:
        """The arrays that change with the mesh, which `self.layout` already holds."""

    @property
    def _activation(self) -> Activation:
        return getattr(self, "activation", "relu")

    @property
    def _basis_size(self) -> int:
        return self.d_low or self.layout.provenance.basis_size

    @property
    def _hidden(self) -> list[int]:
        return [self.width] * self.depth

    def _training_device(self) -> str:
        require_memory(100 * self.depth * self.width**2, "This network", "make it narrower or shallower")
        return self._device(6 * 256 * self.depth * self.width**2)

    def _tuned(
        self, rows: Rows, basis: TargetBasis, hidden: Sequence[int], seed: int, last_bias: bool = True
    ) -> tuple[Encoder, Perceptron]:
        """An encoder of the observations, and a network from its output to the scores of `basis`."""
        from pdebench_c2b.models.neural.tuning import Task, fit_tuned

        task = Task(
            rows,
            self.layout,
            basis,
            rank=getattr(self, "input_rank", INPUT_RANK),
            hidden=hidden,
            activation=self._activation,
            last_bias=last_bias,
            steps=self.steps or tuned_steps(rows.samples),
            seed=seed,
            device=self._training_device(),
        )
        encoder, perceptron, way = fit_tuned(task)
        self.choice = str(way)
        return encoder, perceptron

    def _plain(
        self, build: Callable[[], Network], inputs: Array, targets: Array, weights: Array, seed: int
    ) -> Network:
        """A new network after ordinary Adam on the squared error, whose columns have these `weights`."""
        from pdebench_c2b.models.neural.trainer import seeded, tensor, train

        device = self._training_device()
        seen, wanted, quadrature = (tensor(each, device) for each in (inputs, targets, weights))

        def loss(batch: "Tensor | slice") -> "Tensor":
            return ((network(seen[batch]) - wanted[batch]).square() * quadrature).mean()

        with seeded(seed):
            network = build().to(device)
            train(network, loss, len(inputs), plain_schedule(len(inputs), self.steps))
        return network.cpu()


def standardization(inputs: Array) -> State:
    """The plain recipe's scaling: each sensor by its own deviation."""
    return {"centre": inputs.mean(axis=0), "gains": 1 / sensor_deviations(inputs)}


def scaled_inputs(state: State, inputs: Array) -> Array:
    """Flat observations, centred and scaled as `state` says."""
    return (inputs - state["centre"]) * state["gains"]
