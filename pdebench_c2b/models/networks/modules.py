"""The base for models that are one torch module from observations to targets."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State, part, prefixed
from pdebench_c2b.models.kernel import fit_kernel
from pdebench_c2b.models.networks.budget import (
    BATCH,
    FITS_IN_A_BUDGET,
    Recipe,
    Schedule,
    Steps,
    budget,
    plain_schedule,
)
from pdebench_c2b.models.networks.neural import Neural, has_gpu
from pdebench_c2b.models.networks.tensors import array, seeded, tensor, weights_of, with_weights
from pdebench_c2b.models.networks.trainer import train
from pdebench_c2b.models.numerics.features import Features
from pdebench_c2b.models.numerics.scaling import sensor_deviations, standardized_targets
from pdebench_c2b.models.numerics.target_basis import TargetBasis


@dataclass(eq=False)
class ModuleModel(Neural):
    """The module sees standardized samples in their grids' shapes, and learns the centred target."""

    recipe: Recipe = "tuned"
    steps: Steps | None = None

    batch: ClassVar[int] = BATCH

    @abstractmethod
    def _module(self) -> nn.Module:
        """A new module, initialized from torch's generator."""

    @property
    def parameters(self) -> int:
        weights = self._restored().parameters()
        return sum(each.numel() * (2 if each.is_complex() else 1) for each in weights if each.requires_grad)

    def _schedule(self, inputs: Array, targets: Array) -> Schedule:
        if self.recipe == "plain":
            return replace(plain_schedule(len(inputs), self.steps), batch=self.batch)
        # A second fit would cost too much, so the weight decay follows what cheap models cannot explain.
        rows = slice(BATCH)
        scores = TargetBasis.of(targets[rows], self._weights, BATCH).scores
        by_ridge = Features.of(inputs[rows], scores, np.ones(len(scores))).error
        unseen = fit_kernel(inputs[rows], scores, np.ones(scores.shape[1]), BATCH)[1]
        by_kernel = float(np.linalg.norm(unseen(np.arange(len(scores))) - scores, axis=1).mean())
        steps = self.steps or FITS_IN_A_BUDGET * budget("tuned", len(inputs), None)
        return Schedule(steps, self.batch, rate=1e-2, decay=min(0.7, 2 * by_ridge, 10 * by_kernel))

    def _fit_inputs(self, inputs: Array, targets: Array) -> tuple[State, Array]:
        """What `_inputs` needs, and the module's inputs for training."""
        state = {"centre": inputs.mean(axis=0), "gains": 1 / sensor_deviations(inputs)}
        return state, self._inputs(state, inputs)

    def _inputs(self, state: State, inputs: Array) -> Array:
        scaled = (inputs - state["centre"]) * state["gains"]
        return scaled.reshape(len(inputs), *self.layout.observation_grid.shape)

    def _fit(self, inputs: Array, targets: Array, seed: int) -> State:
        state, prepared = self._fit_inputs(inputs, targets)
        standardized, offset, scale = standardized_targets(targets)
        schedule = self._schedule(inputs, targets)
        with seeded(seed):
            module = self._module()
            device = self._device(self._step_flops(prepared[: schedule.batch]) if has_gpu() else 0)
            seen, wanted, weights = (tensor(each, device) for each in (prepared, standardized, self._weights))

            def loss(batch: Tensor | slice) -> Tensor:
                return ((self._outputs(module, seen[batch]) - wanted[batch]).square() * weights).mean()

            train(module.to(device), loss, len(inputs), schedule)
        return state | prefixed("module", weights_of(module)) | {"offset": offset, "scale": np.array(scale)}

    def _step_flops(self, batch: Array) -> float:
        """Counted on a spare module, as a convolution does far more work than its weights suggest."""
        with seeded(0), FlopCounterMode(display=False) as counter:
            self._module()(tensor(batch))
        return 3 * counter.get_total_flops()  # the backward pass costs twice the forward one

    @torch.no_grad()
    def _predict(self, inputs: Array) -> Array:
        module, batches = self._restored(), tensor(self._inputs(self.state, inputs)).split(self.batch)
        outputs = torch.cat([self._outputs(module, batch) for batch in batches])
        return array(outputs) * self.state["scale"] + self.state["offset"]

    def _restored(self) -> nn.Module:
        with seeded(0):
            return with_weights(self._module(), part("module", self.state))

    def _outputs(self, module: nn.Module, inputs: Tensor) -> Tensor:
        outputs, grid = module(inputs), self.layout.target_grid
        if outputs.shape not in ((len(inputs), *grid.shape), (len(inputs), grid.size)):
            raise BenchError(
                f"The module returned shape {tuple(outputs.shape)}; it must return {(len(inputs), *grid.shape)} "
                f"or {(len(inputs), grid.size)}."
            )
        return outputs.reshape(len(inputs), -1)
