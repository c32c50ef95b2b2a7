"""What a model provides, and the base of the built-in ones."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid, require_same_sensors
from pdebench_c2b.core.limits import MAX_SAMPLES, whole_number
from pdebench_c2b.core.settings import validate_settings
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.layout import Layout
from pdebench_c2b.models.numerics.linalg import blocks
from pdebench_c2b.models.recording import Curves, recording

State: TypeAlias = dict[str, Array]

_PREDICTION_BATCH = 1024
_STORED = "centres", "points", "inputs", "targets", "residuals"
"""How the name of an array in a model's state ends if it holds training samples, and not learned numbers."""


class Model(Protocol):
    """Any class with these two methods and a constructor that needs no argument."""

    def fit(self, train: Dataset, seed: int) -> object:
        """Learn from `train.observation` and `train.target`. All randomness must come from `seed`."""

    def predict(self, observation: Array) -> Array:
        """Targets (sample, *target_grid.shape) for observations (sample, *observation_grid.shape)."""


@runtime_checkable
class FineTunable(Protocol):
    """A model that `transfer` can adapt to another mesh."""

    def finetune(self, train: Dataset, seed: int) -> Model:
        """A new model for the mesh of `train`. This one stays as it is."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Training samples as flat arrays. Indexing picks some of them."""

    inputs: Array
    """(row, sensor)"""
    targets: Array
    """(row, cell)"""
    groups: Array
    """(row,): equal for copies and images of one sample."""

    @classmethod
    def of(cls, data: Dataset) -> Self:
        """The training split of `data`."""
        if not data.n_train:
            raise BenchError("The dataset has no training samples.")
        train = data.train if data.groups is not None else data.training_subset(np.arange(data.n_train))
        inputs, targets = (
            np.reshape(each[:], (len(train), -1)) for each in (train.observation, train.target)
        )
        return cls(inputs, targets, np.asarray(train.groups))

    @property
    def samples(self) -> int:
        """The number of groups."""
        return len(np.unique(self.groups))

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.inputs[rows], self.targets[rows], self.groups[rows])


@dataclass(eq=False)
class Regressor(ABC):
    """A model that is wholly its settings, its data's layout and named arrays, as a checkpoint is.

    Subclasses see flat samples of one field, with every channel in units of its own deviation.
    """

    version: ClassVar[int] = 1
    """Of a built-in model. Raise it whenever a fit changes by more than rounding."""

    fits_fields_apart: ClassVar[bool] = True
    """Whether each field of a target gets a copy of the model. If not, the fields are scaled to count alike."""

    def __post_init__(self) -> None:
        validate_settings(self)
        self.state: State = {}
        self.layout: Layout
        self.choice = ""
        """What the last fit chose by validation, for the record."""
        self.training_curves: Curves = {}

    @abstractmethod
    def _fit(self, rows: Rows, seed: int) -> State:
        """All that `_predict` needs."""

    @abstractmethod
    def _predict(self, inputs: Array) -> Array:
        """Flattened targets from flattened observations and `self.state`."""

    @property
    def parameters(self) -> int:
        """How many numbers the last fit learned."""
        return sum(each._parameters() for each in self._by_field())

    @property
    def stored_values(self) -> int:
        """How many numbers of the training samples it keeps beside those."""
        return sum(values.size for name, values in self.state.items() if name.endswith(_STORED))

    def _parameters(self) -> int:
        return sum(values.size for values in self.state.values()) - self.stored_values

    def state_dict(self) -> State:
        """All that a checkpoint must keep, beside the settings and the layout."""
        return self.state

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        self.state = state

    def fit(self, train: Dataset, seed: int = 0) -> Self:
        """Learn from the training split of `train`."""
        self.layout, self.state = train.layout, {}

        def fitted(model: Self, rows: Rows) -> State:
            grids, arrays = model.layout.grids, {"observation": rows.inputs, "target": rows.targets}
            units = {
                f"units.{role}": units_of(arrays[role], grids[role])
                for role in grids
                if grids[role].quantities > 1
            }
            return model._fit(_in_units(units, rows), seed) | units

        return self._learned(train, fitted)

    def _learned(self, train: Dataset, learn: Callable[[Self, Rows], State]) -> Self:
        """This model, with the state that `learn` gives for each field."""
        rows, models = Rows.of(train), self._by_field()
        if len(models) == 1:
            with recording() as self.training_curves:
                self.state = learn(self, rows)
            return self
        self.state, self.training_curves = {}, {}
        for index, model in enumerate(models):
            targets = np.ascontiguousarray(rows.targets[:, index :: len(models)])
            with recording() as curves:
                self.state |= prefixed(f"field{index}", learn(model, replace(rows, targets=targets)))
            self.training_curves |= {f"{name}, field {index}": values for name, values in curves.items()}
        self.choice = "; ".join(filter(None, (model.choice for model in models)))
        return self

    def _by_field(self) -> list[Self]:
        """This model, or its copy for each field of the target."""
        grid = self.layout.target_grid
        is_joint = bool(self.state) and not part("field0", self.state)
        if grid.quantities == 1 or is_joint or not self.fits_fields_apart:
            return [self]
        models = [copy.copy(self) for _ in range(grid.quantities)]
        for index, model in enumerate(models):
            model.layout = replace(self.layout, target_grid=grid.quantity(index)[0])
            model.state, model.choice = part(f"field{index}", self.state), ""
        return models

    def predict(self, observation: Array) -> Array:
        """Targets (sample, *mesh) for finite observations (sample, *sensors). They are 0 outside a mask."""
        return self._on_the_mesh(observation, lambda model, inputs: model._predict(inputs))

    def _on_the_mesh(self, observation: Array, flat: Callable[[Self, Array], Array], *count: int) -> Array:
        """What `flat` gives for each field, as (sample, *count, *mesh) in the target's own units."""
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
        mesh, models = self.layout.target_grid, self._by_field()
        prediction = np.empty((len(inputs), *count, mesh.size))
        for index, model in enumerate(models):
            sensor_units, target_units = (model.state.get(f"units.{role}", 1.0) for role in self.layout.grids)
            for block in blocks(len(inputs), _PREDICTION_BATCH):
                values = flat(model, inputs[block] / sensor_units)
                prediction[block, ..., index :: len(models)] = values * target_units
        return mesh.masked(prediction.reshape(len(inputs), *count, *mesh.shape))

    @property
    def _weights(self) -> Array:
        """The target's quadrature weights, flat and with a mean of 1."""
        weights = self.layout.target_grid.weights.ravel()
        return weights / weights.mean()

    def _adapted(self, train: Dataset, adapt: Callable[[Self, Rows], State]) -> Self:
        """An independent copy that predicts on the mesh of `train`. `adapt` gives the arrays that change."""
        require_same_sensors(self.layout.observation_grid, train.observation_grid)
        if train.target_grid.quantities != self.layout.target_grid.quantities:
            raise BenchError("The new target has another number of fields than the one that was trained on.")
        child = copy.copy(self)
        child.layout, child.state = train.layout, {name: values.copy() for name, values in self.state.items()}
        return child._learned(
            train, lambda model, rows: model.state | adapt(model, _in_units(model.state, rows))
        )


@dataclass(eq=False)
class Sampling(Regressor):
    """A regressor that also says how sure it is."""

    @abstractmethod
    def _sample(self, inputs: Array, count: int, rng: np.random.Generator) -> Array:
        """Flat draws (row, count, cell) for flat observations."""

    def sample(self, observation: Array, count: int, seed: int = 0) -> Array:
        """Draws of the unknown, (sample, count, *mesh), for observations (sample, *sensors)."""
        count, rng = whole_number("count", count, 1, MAX_SAMPLES), np.random.default_rng(seed)
        return self._on_the_mesh(observation, lambda model, inputs: model._sample(inputs, count, rng), count)


def units_of(values: Array, grid: Grid) -> Array:
    """For each column of flat samples on `grid`, the mean absolute deviation of its channel or field."""
    # Under a standard deviation, a few outliers would shrink all the other values of their channel.
    deviations = np.abs(values - values.mean(axis=0)).reshape(-1, grid.quantities).mean(axis=0)
    # A quantity that varies by rounding error alone must not be blown up.
    sizes = np.abs(values).reshape(-1, grid.quantities).max(axis=0)
    units = np.where(deviations > 1e-13 * sizes, deviations, np.where(sizes > 0, sizes, 1))
    return np.tile(units, grid.size // grid.quantities)


def _in_units(state: State, rows: Rows) -> Rows:
    inputs, targets = (
        values / state[name] if name in state else values
        for name, values in (("units.observation", rows.inputs), ("units.target", rows.targets))
    )
    return Rows(inputs, targets, rows.groups)


def checked_prediction(prediction: object, shape: tuple[int, ...], method: str = "predict") -> Array:
    """What a model's `method` returned, as float64, if it is finite and has this `shape`."""
    values = np.asarray(prediction.detach().cpu() if hasattr(prediction, "detach") else prediction)
    if values.dtype.kind not in "fiub":
        raise BenchError(
            f"{method} must return real numbers, not {type(prediction).__name__} of {values.dtype}."
        )
    if values.shape != shape:
        raise BenchError(f"{method} returned shape {values.shape}; it must return {shape}, samples first.")
    if not np.isfinite(values).all():
        raise BenchError("The model diverged: it predicted NaN or infinity.")
    return values.astype(float, copy=False)


def finetuned(parent: Any, train: Dataset, seed: int) -> Any:
    """What a model's `finetune` returned, if it is a model."""
    model = parent.finetune(train, seed)
    if not hasattr(model, "predict"):
        raise BenchError(f"finetune must return a new model for the new mesh, not {type(model).__name__}.")
    return model


def prefixed(prefix: str, state: State) -> State:
    """`state` with `prefix.` before each name, so that it can be merged with another."""
    return {f"{prefix}.{name}": values for name, values in state.items()}


def part(prefix: str, state: State) -> State:
    """The inverse of `prefixed`."""
    return {
        name[len(prefix) + 1 :]: values for name, values in state.items() if name.startswith(f"{prefix}.")
    }
