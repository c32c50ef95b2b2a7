"""The base for models that are one torch module from observations to targets."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.models.base import Rows, State, part, prefixed
from pdebench_c2b.models.classical.kernel import fit_kernel
from pdebench_c2b.models.neural.base import (
    Neural,
    Recipe,
    Schedule,
    Steps,
    has_gpu,
    plain_schedule,
    tuned_steps,
)
from pdebench_c2b.models.neural.trainer import (
    array,
    relative_error,
    seeded,
    tensor,
    train,
    weights_of,
    with_weights,
)
from pdebench_c2b.models.numerics.linalg import TargetBasis
from pdebench_c2b.models.numerics.scaling import sensor_deviations, standardized_targets
from pdebench_c2b.models.numerics.validation import fit_ridge, representatives

_JUDGES = 256


@dataclass(eq=False)
class ModuleModel(Neural):
    """The module sees standardized samples in their grids' shapes, and learns the centred target."""

    recipe: Recipe = "tuned"
    steps: Steps | None = None

    batch: ClassVar[int] = 256

    @abstractmethod
    def _module(self, state: State) -> nn.Module:
        """A new module, initialized from torch's generator. `state` holds what `_fit_inputs` gave."""

    def _parameters(self) -> int:
        weights = self._restored().parameters()
        return sum(each.numel() * (2 if each.is_complex() else 1) for each in weights if each.requires_grad)

    def _schedule(self, rows: Rows) -> Schedule:
        if self.recipe == "plain":
            return replace(plain_schedule(rows.samples, self.steps), batch=self.batch)
        # A second fit would cost too much, so the weight decay follows what cheap models cannot explain.
        few = rows[representatives(rows.groups)[:_JUDGES]]
        few = replace(few, targets=TargetBasis.of(few.targets, self._weights, _JUDGES).scores)
        by_ridge, by_kernel = (
            float(np.linalg.norm(unseen(np.arange(len(few))) - few.targets, axis=1).mean())
            for unseen in (
                fit_ridge(few.inputs, few.targets, few.groups).unseen,
                fit_kernel(few, np.ones(few.targets.shape[1]), _JUDGES)[1],
            )
        )
        steps = self.steps or tuned_steps(rows.samples, is_only_fit=True)
        return Schedule(steps, self.batch, rate=1e-2, decay=min(0.7, 2 * by_ridge, 10 * by_kernel))

    def _fit_inputs(self, rows: Rows) -> tuple[State, Array]:
        """What `_inputs` needs, and the module's inputs for training."""
        state = {"centre": rows.inputs.mean(axis=0), "gains": 1 / sensor_deviations(rows.inputs)}
        return state, self._inputs(state, rows.inputs)

    def _inputs(self, state: State, inputs: Array) -> Array:
        scaled = (inputs - state["centre"]) * state["gains"]
        return scaled.reshape(len(inputs), *self.layout.observation_grid.shape)

    def _fit(self, rows: Rows, seed: int) -> State:
        state, prepared = self._fit_inputs(rows)
        standardized, offset, scale = standardized_targets(rows.targets)
        schedule = self._schedule(rows)
        with seeded(seed):
            module = self._module(state)
            device = self._device(self._step_flops(state, prepared[: schedule.batch]) if has_gpu() else 0)
            seen, wanted, weights = (tensor(each, device) for each in (prepared, standardized, self._weights))
            error = relative_error(rows.targets, self.layout, device)

            def loss(batch: Tensor | slice) -> Tensor:
                misfit = self._outputs(module, seen[batch]) - wanted[batch]
                return (misfit.square() * weights).mean() if schedule.plain else error(misfit, batch)

            train(module.to(device), loss, len(rows), schedule)
        return state | prefixed("module", weights_of(module)) | {"offset": offset, "scale": np.array(scale)}

    def _step_flops(self, state: State, batch: Array) -> float:
        """Counted on a spare module, as a convolution does far more work than its weights suggest."""
        with seeded(0), FlopCounterMode(display=False) as counter:
            self._module(state)(tensor(batch))
        return 3 * counter.get_total_flops()  # the backward pass costs twice the forward one

    @torch.no_grad()
    def _predict(self, inputs: Array) -> Array:
        module, batches = self._restored(), tensor(self._inputs(self.state, inputs)).split(self.batch)
        outputs = torch.cat([self._outputs(module, batch) for batch in batches])
        return array(outputs) * self.state["scale"] + self.state["offset"]

    def _restored(self) -> nn.Module:
        with seeded(0):
            return with_weights(self._module(self.state), part("module", self.state))

    def _outputs(self, module: nn.Module, inputs: Tensor) -> Tensor:
        outputs, grid = module(inputs), self.layout.target_grid
        if outputs.shape not in ((len(inputs), *grid.shape), (len(inputs), grid.size)):
            raise BenchError(
                f"The module returned shape {tuple(outputs.shape)}; it must return {(len(inputs), *grid.shape)} "
                f"or {(len(inputs), grid.size)}."
            )
        return outputs.reshape(len(inputs), -1)
