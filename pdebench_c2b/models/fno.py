"""The Fourier neural operator (Li et al., arXiv:2010.08895), from its authors' `neuraloperator` package."""

import contextlib
import sys
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta
from torch import Tensor, nn

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State
from pdebench_c2b.models.networks.budget import Size
from pdebench_c2b.models.networks.modules import ModuleModel
from pdebench_c2b.models.numerics.alignment import aligned_axes, as_fields, sensor_places
from pdebench_c2b.models.numerics.features import Features
from pdebench_c2b.models.numerics.target_basis import TargetBasis

try:
    with contextlib.redirect_stdout(sys.stderr):
        from neuralop.models import FNO as AuthorsFNO
except ImportError:
    raise BenchError("fno needs the neuraloperator package: pip install '.[fno]' in the checkout.") from None

_RECONSTRUCTED_COMPONENTS = 512
_NEARLY_LINEAR = 0.03
_MODES = {1: 32, 2: 12}
"""Along each axis, by the number of axes."""


@dataclass(eq=False)
class FNO(ModuleModel):
    """The Fourier neural operator, on a lift of the observation to the target's mesh.

    Sensors that lie along the target's axes are interpolated onto the mesh, with a channel for each of their
    other indices. Without such sensors, or if the problem is nearly linear, it reads a ridge reconstruction.
    """

    channels: Size = 32
    modes: Size | None = None
    layers: Annotated[int, Meta(ge=1, le=32)] = 4

    batch: ClassVar[int] = 16

    def _module(self) -> nn.Module:
        grid = self.layout.target_grid
        if grid.scattered:
            raise BenchError("fno needs a target on a regular grid, and this one is scattered.")
        network = AuthorsFNO(
            n_modes=tuple(
                max(2, min(self.modes or _MODES.get(len(grid.shape), 8), size)) for size in grid.shape
            ),
            in_channels=1 + self._sensor_channels,
            out_channels=1,
            hidden_channels=self.channels,
            n_layers=self.layers,
        )
        return _OneChannel(network)

    @property
    def _sensor_channels(self) -> int:
        layout = self.layout
        return layout.observation_grid.size // sensor_places(layout).size if aligned_axes(layout) else 0

    def _fit_inputs(self, inputs: Array, targets: Array) -> tuple[State, Array]:
        centre = inputs.mean(axis=0)
        gain = np.array(1 / ((inputs - centre).std() or 1))
        scaled = (inputs - centre) * gain
        basis = TargetBasis.of(targets, self._weights, _RECONSTRUCTED_COMPONENTS)
        features = Features.of(scaled, basis.scores, np.ones(len(inputs)))
        functions = basis.functions / ((targets - basis.mean).std() or 1)
        if self._sensor_channels and features.error > _NEARLY_LINEAR:
            functions = np.zeros_like(functions)  # beside the sensors, a rough guess only invites overfitting
        state = {"centre": centre, "gain": gain, "ridge": features.ridge, "functions": functions}
        # Held-out reconstructions carry the errors that the ridge will make on new samples.
        return state, self._lift(scaled, features.held_out @ functions)

    def _inputs(self, state: State, inputs: Array) -> Array:
        scaled = (inputs - state["centre"]) * state["gain"]
        return self._lift(scaled, scaled @ state["ridge"] @ state["functions"])

    def _lift(self, scaled: Array, reconstruction: Array) -> Array:
        mesh = self.layout.target_grid
        channels = [reconstruction.reshape(len(scaled), 1, *mesh.shape)]
        if self._sensor_channels:
            places, fields = sensor_places(self.layout), as_fields(self.layout, scaled).swapaxes(1, 2)
            resampled = places.resample(fields.reshape(-1, *places.shape), mesh, degree=3)
            channels.append(resampled.reshape(len(scaled), -1, *mesh.shape))
        return np.concatenate(channels, axis=1)


class _OneChannel(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)[:, 0]
