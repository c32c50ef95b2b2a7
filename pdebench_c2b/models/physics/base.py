"""The base of the built-in models that know the equation."""

import hashlib
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.settings import configure
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.layout import Layout
from pdebench_c2b.models.base import Regressor, Rows, Sampling, State
from pdebench_c2b.models.numerics.linalg import blocks
from pdebench_c2b.models.numerics.spread import draws
from pdebench_c2b.models.numerics.validation import representatives, shuffled_ranks
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.problems.physics import Physics

_FIELDS_AT_ONCE = 256
_MOST_JUDGES = 64


@dataclass(eq=False)
class Informed(Regressor):
    """A model that solves through `train.physics`. It sees all fields together, in the equation's own units."""

    knows_the_pde: ClassVar[bool] = True
    fits_fields_apart: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.physics: Physics | None = None

    def fit(self, train: Dataset, seed: int = 0) -> Self:
        """Learn from the training split of `train`. Without `train.physics`, it must be of a built-in problem."""
        self.layout, self.physics, self.state = train.layout, train.physics, {}
        self.state = self._fit(Rows.of(train), seed)
        return self

    @property
    def _physics(self) -> Physics:
        self.physics = self.physics or _built_in_physics(self.layout)
        pairs = (
            (self.physics.target_grid, self.layout.target_grid),
            (self.physics.observation_grid, self.layout.observation_grid),
        )
        if not all(ours.matches(theirs) for ours, theirs in pairs):
            raise BenchError(
                "A model that knows the PDE needs the problem's own sensors and its whole domain."
            )
        return self.physics


@dataclass(eq=False)
class Calibrated(Informed, Sampling):
    """An informed model whose draws follow its errors on held-out samples.

    It remembers its last predictions, so that `sample` need not invert the same observations again.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._remembered: dict[bytes, tuple[Array, Array]] = {}

    @abstractmethod
    def _inverted(self, state: State, inputs: Array) -> tuple[Array, Array]:
        """Flat targets (row, cell), and positive numbers (row, clue) that may foretell the size of their errors."""

    def fit(self, train: Dataset, seed: int = 0) -> Self:
        self._remembered = {}
        return super().fit(train, seed)

    def predict(self, observation: Array) -> Array:
        self._remembered = {}
        return super().predict(observation)

    def _predict(self, inputs: Array) -> Array:
        return self._recalled(inputs)[0]

    def _sample(self, inputs: Array, count: int, rng: np.random.Generator) -> Array:
        guesses, clues = self._recalled(inputs)
        return draws(self.state, guesses, self.layout.target_grid, count, rng, clues)

    def _recalled(self, inputs: Array) -> tuple[Array, Array]:
        keys = [hashlib.sha256(each.tobytes()).digest() for each in inputs]
        if new := [row for row, key in enumerate(keys) if key not in self._remembered]:
            for row, *found in zip(new, *self._inverted(self.state, inputs[new]), strict=True):
                self._remembered[keys[row]] = found[0], found[1]
        guesses, clues = zip(*(self._remembered[key] for key in keys), strict=True)
        return np.array(guesses), np.array(clues)


def split_judges(rows: Rows, seed: int) -> tuple[Array, Array]:
    """The rows to learn from, and one row of each other group: a quarter of the groups, and at most 64."""
    ranks, distinct = shuffled_ranks(rows.groups, seed), representatives(rows.groups)
    count = min(_MOST_JUDGES, rows.samples // 4)
    return np.flatnonzero(ranks >= count), distinct[ranks[distinct] < count]


def _built_in_physics(layout: Layout) -> Physics:
    source = layout.provenance
    # Only built-in names are resolved, so that no file can name code to run.
    if source.origin != "generated" or source.problem not in PROBLEMS.built_in:
        raise BenchError(
            f"This model needs the equation, and {source.problem!r} is not a built-in problem; "
            "give the problem with --problem, or choose a model that learns from data alone."
        )
    return Physics(configure(PROBLEMS.find(source.problem).cls, source.settings, source.problem), source.mesh)


def solved(physics: Physics, fields: Array) -> Array:
    """Flat observations of flat fields."""
    observations = np.empty((len(fields), physics.observation_grid.size))
    for block in blocks(len(fields), _FIELDS_AT_ONCE):
        batch = fields[block].reshape(-1, *physics.target_grid.shape)
        observations[block] = physics.forward(batch).reshape(len(batch), -1)
    return observations


def attempted(physics: Physics, fields: Array) -> Array:
    """As `solved`, with NaN for a field that the solver refuses: a wild step is only a bad one."""
    try:
        return solved(physics, fields)
    except BenchError:
        if len(fields) == 1:
            return np.full((1, physics.observation_grid.size), np.nan)
        return np.concatenate([attempted(physics, each[None]) for each in fields])


def bounds_of(targets: Array, layout: Layout) -> Array:
    """For each cell, the range of its field in the samples, widened by as much as their extremes vary: (2, cell).

    A positive unknown stays so, and one outside the mask stays zero.
    """
    grid = layout.target_grid
    inside = grid.masked(np.ones(grid.shape), 0).reshape(-1, grid.quantities) > 0
    by_field = targets.reshape(len(targets), *inside.shape)
    lowest = by_field.min(axis=1, where=inside, initial=np.inf)
    highest = by_field.max(axis=1, where=inside, initial=-np.inf)
    least = lowest.min(axis=0)
    low = np.maximum(least - 3 * lowest.std(axis=0), np.where(least > 0, least / 4, -np.inf))
    return np.array([low * inside, (highest.max(axis=0) + 3 * highest.std(axis=0)) * inside]).reshape(2, -1)
