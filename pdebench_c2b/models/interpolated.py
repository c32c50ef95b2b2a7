"""The baseline for transfer that trains nothing: interpolate the prediction from the old mesh."""

import importlib
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.models.base import Model, checked_prediction

_DEGREES = (0, 1, 3, 5)
_CHOICE_SAMPLES = 64


@dataclass(frozen=True)
class Interpolated:
    """A fitted `parent` whose predictions on the mesh `old_mesh` are interpolated `onto` another."""

    parameters: ClassVar[int] = 0

    parent: Model
    old_mesh: Grid
    onto: Grid | None = None
    degree: int = 1

    @property
    def knows_the_pde(self) -> bool:
        return getattr(self.parent, "knows_the_pde", False)

    @property
    def handles_missing(self) -> bool:
        return getattr(self.parent, "handles_missing", False)

    @property
    def test_samples(self) -> int | None:
        return getattr(self.parent, "test_samples", None)

    def __post_init__(self) -> None:
        importlib.import_module("scipy.interpolate")  # now, so that it is not timed as part of the transfer

    def finetune(self, train: Dataset, seed: int) -> Self:
        """Take the spline degree that best matches the training targets on the new mesh."""
        old, truth = (
            self._on_old_mesh(train.observation[:_CHOICE_SAMPLES].copy()),
            train.target[:_CHOICE_SAMPLES],
        )
        power = 1 if train.provenance.metric == "l1" else 2

        def misfit(degree: int) -> float:
            difference = self.old_mesh.resample(old, train.target_grid, degree) - truth
            return np.sum(np.abs(difference) ** power * train.target_grid.weights)

        return replace(self, onto=train.target_grid, degree=min(_DEGREES, key=misfit))

    def predict(self, observation: Array) -> Array:
        """Targets (sample, *onto.shape)."""
        return self.old_mesh.resample(self._on_old_mesh(observation), self.onto or self.old_mesh, self.degree)

    def _on_old_mesh(self, observation: Array) -> Array:
        return checked_prediction(self.parent.predict(observation), (len(observation), *self.old_mesh.shape))
