"""The ingredients of `auto`, as models in their own right. With nothing to choose, none holds a sample out."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.models.auto import Auto
from pdebench_c2b.models.base import State, prefixed
from pdebench_c2b.models.blending import refiner
from pdebench_c2b.models.kernel import Kernel, fit_kernel


@dataclass(eq=False)
class _Ingredient(Auto):
    network: ClassVar[str] = ""

    def _fit(self, inputs: Array, targets: Array, seed: int) -> State:
        state = prefixed("kernel", fit_kernel(inputs, targets, self._weights, Kernel.centres)[0])
        order = np.random.default_rng(seed).permutation(len(inputs))
        evidence, goals, _ = self._fit_symmetric(state, inputs, targets, order)
        if self.network:
            state |= self._trained(self.network, evidence, goals, seed)
        return self._blend(state, {self.network or "symmetric-kernel": 1.0})


@dataclass(eq=False)
class SymmetricKernel(_Ingredient):
    """Kernel ridge on the samples and their images under the symmetries that they show."""


@dataclass(eq=False)
class LocalNet(_Ingredient):
    """One small network for all cells, which reads the sensors near a cell."""

    network = "local-net"


@dataclass(eq=False)
class Refiner(_Ingredient):
    """A U-Net that corrects the symmetric kernel's reconstruction."""

    network = "refiner"

    def _fit(self, inputs: Array, targets: Array, seed: int) -> State:
        if not refiner.applies_to(self.layout):
            raise BenchError("refiner needs a target on one to three axes, not scattered; use local-net.")
        return super()._fit(inputs, targets, seed)
