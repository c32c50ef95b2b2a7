"""The usual baseline in imaging (Jin, McCann, Froustey and Unser, arXiv:1611.03679)."""

from dataclasses import dataclass

import numpy as np

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import Rows, State, part, prefixed
from pdebench_c2b.models.blending import refiner
from pdebench_c2b.models.blending.evidence import Evidence
from pdebench_c2b.models.networks.budget import Steps, tuned_steps
from pdebench_c2b.models.networks.neural import Neural
from pdebench_c2b.models.networks.tensors import seeded
from pdebench_c2b.models.numerics.leave_one_out import fit_ridge


@dataclass(eq=False)
class UNet(Neural):
    """A linear reconstruction, then a U-Net that corrects it.

    The network also reads any sensors that lie along the target's axes.
    """

    steps: Steps | None = None

    def _parameters(self) -> int:
        """The network's weights, and those of the linear reconstruction."""
        return sum(
            each.size for prefix in ("ridge", "unet.network") for each in part(prefix, self.state).values()
        )

    def _fit(self, rows: Rows, seed: int) -> State:
        if not refiner.applies_to(self.layout):
            raise BenchError("unet needs a target on one to three axes, not scattered; use local-net.")
        ridge = fit_ridge(rows.inputs, rows.targets, rows.groups, self._weights)
        # Held-out reconstructions carry the errors that the ridge will make on new samples.
        evidence = Evidence(self.layout, rows.inputs, ridge.unseen(np.arange(len(rows))), knee=0)
        steps = self.steps or tuned_steps(rows.samples, is_only_fit=True)
        with seeded(seed):
            state = prefixed("unet", refiner.fit(evidence, rows.targets, steps, self._device))
        return state | {"ridge.coefficients": ridge.coefficients, "ridge.intercept": ridge.intercept}

    def _predict(self, inputs: Array) -> Array:
        first = inputs @ self.state["ridge.coefficients"] + self.state["ridge.intercept"]
        return refiner.predict(part("unet", self.state), Evidence(self.layout, inputs, first, knee=0))
