"""A map of samples to samples: the unknown is mirrored, turned or shifted, and the observation follows."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import Rows, State

_MOST_VIEWS = 8


@dataclass(frozen=True, eq=False)
class Symmetry:
    """The images are `target[cells]` and Σₖ factors[k] · observation[sensors[k]]."""

    cells: Array
    sensors: Array
    factors: Array

    @classmethod
    def identity(cls, sensors: int, cells: int) -> Self:
        return cls(np.arange(cells), np.arange(sensors)[None], np.ones((1, sensors)))

    def observations(self, inputs: Array) -> Array:
        return np.einsum("ikj,kj->ij", inputs.take(self.sensors, axis=1), self.factors)

    def targets(self, targets: Array) -> Array:
        return targets.take(self.cells, axis=1)

    def undone(self, targets: Array) -> Array:
        return targets.take(np.argsort(self.cells), axis=1)


def with_images(symmetries: list[Symmetry], rows: Rows, copies: int) -> Rows:
    """Each row followed by `copies` − 1 of its images, picked at random and put in its group."""
    others = np.tile(np.arange(1, len(symmetries)), (len(rows), 1))
    picks = np.random.default_rng(0).permuted(others, axis=1)[:, : copies - 1]
    more = rows[np.repeat(np.arange(len(rows)), copies)]
    for number, symmetry in enumerate(symmetries):
        samples, columns = np.nonzero(picks == number)
        more.inputs[samples * copies + columns + 1] = symmetry.observations(rows.inputs[samples])
        more.targets[samples * copies + columns + 1] = symmetry.targets(rows.targets[samples])
    return more


def views(symmetries: list[Symmetry]) -> list[Symmetry]:
    """Those that a prediction is averaged over, which is an ensemble that costs no training."""
    return symmetries[:: math.ceil(len(symmetries) / _MOST_VIEWS)]


def pack(symmetries: list[Symmetry]) -> State:
    return {name: np.stack([getattr(each, name) for each in symmetries]) for name in vars(symmetries[0])}


def unpack(state: State) -> list[Symmetry]:
    return [
        Symmetry(*parts) for parts in zip(state["cells"], state["sensors"], state["factors"], strict=True)
    ]
