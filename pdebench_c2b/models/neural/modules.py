"""The base for models that are one torch module from observations to targets."""

import copy
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.settings import Range
from pdebench_c2b.data.dataset import Dataset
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
        _, offset, scale = standardized_targets(rows.targets)
        state |= {"offset": offset, "scale": np.array(scale)}
        return self._descended(state, prepared, rows, self._schedule(rows), seed)

    def _descended(self, state: State, prepared: Array, rows: Rows, schedule: Schedule, seed: int) -> State:
        """`state` with a trained module. It starts from those weights in `state` that still have their shape."""
        standardized = (rows.targets - state["offset"]) / (state["scale"] or 1)
        with seeded(seed):
            module = self._module(state)
            if earlier := part("module", state):
                fresh = weights_of(module)
                shared = (key for key in fresh if key in earlier and earlier[key].shape == fresh[key].shape)
                with_weights(module, fresh | {key: earlier[key] for key in shared})
            device = self._device(self._step_flops(state, prepared[: schedule.batch]) if has_gpu() else 0)
            seen, wanted, weights = (tensor(each, device) for each in (prepared, standardized, self._weights))
            error = relative_error(rows.targets, self.layout, device)

            def loss(batch: Tensor | slice) -> Tensor:
                misfit = self._outputs(module, seen[batch]) - wanted[batch]
                return (misfit.square() * weights).mean() if schedule.plain else error(misfit, batch)

            train(module.to(device), loss, len(rows), schedule)
        others = {name: values for name, values in state.items() if not name.startswith("module.")}
        return others | prefixed("module", weights_of(module))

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


@dataclass(eq=False)
class WrappedModule(ModuleModel):
    """A user's module, as `from_torch` gives it."""

    rate: Annotated[float, Range(gt=0, le=10)] | None = None
    """The peak learning rate; by default, the recipe's."""
    batch_size: Annotated[int, Range(ge=1, le=2**20)] = ModuleModel.batch

    fits_fields_apart = False

    def _schedule(self, rows: Rows) -> Schedule:
        schedule = super()._schedule(rows)
        return replace(schedule, rate=self.rate or schedule.rate, batch=self.batch_size)

    def finetune(self, train: Dataset, seed: int = 0) -> Self:
        """A copy that has trained on. A layer whose shape follows the mesh starts anew."""
        mesh, weights = train.target_grid, prefixed("module", part("module", self.state))
        parent = copy.copy(self)  # without what belongs to the old mesh
        parent.state = {name: values for name, values in self.state.items() if name not in weights}
        if "units.target" in self.state:
            parent.state["units.target"] = np.resize(self.state["units.target"], mesh.size)

        def adapt(model: Self, rows: Rows) -> State:
            state, schedule = model.state | weights, model._schedule(rows)
            if self.layout.target_grid.matches(mesh):  # no layer starts anew, so small steps will do
                schedule = replace(schedule, rate=schedule.rate / 3)
            else:
                state["offset"] = rows.targets.mean(axis=0)
            return model._descended(state, model._inputs(state, rows.inputs), rows, schedule, seed)

        return parent._adapted(train, adapt)
