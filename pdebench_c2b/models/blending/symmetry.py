"""A map of samples to samples: the unknown is mirrored, turned or shifted, and the observation follows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State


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


def with_images(
    symmetries: list[Symmetry], inputs: Array, targets: Array, copies: int
) -> tuple[Array, Array]:
    """Each sample followed by `copies` − 1 of its images, picked at random."""
    others = np.tile(np.arange(1, len(symmetries)), (len(inputs), 1))
    picks = np.random.default_rng(0).permuted(others, axis=1)[:, : copies - 1]
    more_inputs, more_targets = np.repeat(inputs, copies, axis=0), np.repeat(targets, copies, axis=0)
    for number, symmetry in enumerate(symmetries):
        samples, columns = np.nonzero(picks == number)
        more_inputs[samples * copies + columns + 1] = symmetry.observations(inputs[samples])
        more_targets[samples * copies + columns + 1] = symmetry.targets(targets[samples])
    return more_inputs, more_targets


def pack(symmetries: list[Symmetry]) -> State:
    return {name: np.stack([getattr(each, name) for each in symmetries]) for name in vars(symmetries[0])}


def unpack(state: State) -> list[Symmetry]:
    return [
        Symmetry(*parts) for parts in zip(state["cells"], state["sensors"], state["factors"], strict=True)
    ]
