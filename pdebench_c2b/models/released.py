"""Checkpoints from release 0.1 whose models have changed since. They must keep their predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.models.auto import Auto
from pdebench_c2b.models.base import Rows, State, part
from pdebench_c2b.models.classical.kernel import predict_kernel
from pdebench_c2b.models.neural import local_net, unet
from pdebench_c2b.models.neural.unet import Evidence
from pdebench_c2b.models.symmetries import unpack, views


@dataclass(eq=False)
class SymmetricBlend(Auto):
    """`auto`, `local-net`, `refiner` and `symmetric-kernel` from when they augmented their data themselves."""

    symmetries: bool = True
    rows: int = 6144

    def _fit(self, rows: Rows, seed: int) -> State:
        raise BenchError("This model is from release 0.1 and can only predict; train auto with augment.")

    def _predict(self, inputs: Array) -> Array:
        state, shares = self.state, part("share", self.state)
        prediction = np.zeros((len(inputs), self.layout.target_grid.size))
        if "ridge" in shares:
            prediction += shares.pop("ridge") * (
                inputs @ state["ridge.coefficients"] + state["ridge.intercept"]
            )
        if shares:
            plain = predict_kernel(part("kernel", state), inputs)
            prediction += shares.pop("kernel", 0) * plain
        for name, share in shares.items():
            guesses = [
                view.undone(self._ingredient(name, view.observations(inputs)))
                for view in views(unpack(part("symmetries", state)))
            ]
            prediction += share * self._on_mesh(np.mean(guesses, axis=0), plain)
        return prediction

    def _ingredient(self, name: str, inputs: Array) -> Array:
        first = predict_kernel(part("symmetric-kernel", self.state), inputs)
        network: Any = {"local-net": local_net, "refiner": unet}.get(name)
        evidence = Evidence(self._work, inputs, first, self.state["kernel.scaling.knee"][0])
        return network.predict(part(name, self.state), evidence) if network else first
