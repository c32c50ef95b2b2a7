"""The Fourier neural operator (Li et al., arXiv:2010.08895), from its authors' `neuraloperator` package."""

import contextlib
import functools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.settings import Range
from pdebench_c2b.models.base import Rows, State
from pdebench_c2b.models.neural.base import Size
from pdebench_c2b.models.neural.modules import ModuleModel
from pdebench_c2b.models.numerics.linalg import TargetBasis
from pdebench_c2b.models.numerics.meshes import aligned_axes, as_fields, sensor_places
from pdebench_c2b.models.numerics.validation import fit_ridge

try:
    with contextlib.redirect_stdout(sys.stderr):
        from neuralop.layers.spectral_convolution import SpectralConv
        from neuralop.models import FNO as AuthorsFNO
except ImportError:
    raise BenchError("fno needs the neuraloperator package: pip install '.[fno]' in the checkout.") from None

_RECONSTRUCTED_COMPONENTS = 512
_NEARLY_LINEAR = 0.03
"""Beside sensors on the mesh, the ridge reconstruction helps only if it misses less of the target than this."""
_MODES = {1: 32, 2: 24}
"""Along each axis, by the number of axes. They count both signs, so these are the FNO paper's 16 and 12."""
_PADDING = 1 / 16
"""At each end of an axis that is not periodic. The FNO paper pads about a tenth in all."""


@dataclass(eq=False)
class FNO(ModuleModel):
    """The Fourier neural operator, on a lift of the observation to the target's mesh.

    Each layer maps v to σ(Wv + F⁻¹(R·Fv)), where F is the Fourier transform and R acts on its lowest modes.

    Sensors that lie along the target's axes are interpolated onto the mesh, with a channel for each of their
    other indices. Without such sensors, or if the problem is nearly linear, it reads a ridge reconstruction.
    """

    channels: Size = 32
    modes: Size | None = None
    layers: Annotated[int, Range(ge=1, le=32)] = 4

    batch: ClassVar[int] = 8

    def _module(self, state: State) -> nn.Module:
        padding, most = state["padding"].tolist(), self.modes or _MODES.get(len(state["padding"]), 16)
        shape = self.layout.target_grid.shape
        network = fourier_network(
            [max(2, min(most, size + 2 * cells)) for size, cells in zip(shape, padding, strict=True)],
            int(state["odd_shift"]),
            in_channels=1 + self._sensor_channels,
            out_channels=1,
            hidden_channels=self.channels,
            n_layers=self.layers,
            domain_padding=[cells / size for size, cells in zip(shape, padding, strict=True)],
        )
        return _OneChannel(network)

    @property
    def _sensor_channels(self) -> int:
        layout = self.layout
        return layout.observation_grid.size // sensor_places(layout).size if aligned_axes(layout) else 0

    def _fit_inputs(self, rows: Rows) -> tuple[State, Array]:
        grid, centre = self.layout.target_grid, rows.inputs.mean(axis=0)
        if grid.scattered:
            raise BenchError("fno needs a target on a regular grid, and this one is scattered.")
        gain = np.array(1 / ((rows.inputs - centre).std() or 1))
        scaled = (rows.inputs - centre) * gain
        basis = TargetBasis.of(rows.targets, self._weights, _RECONSTRUCTED_COMPONENTS)
        ridge, variation = fit_ridge(scaled, basis.scores, rows.groups), rows.targets - basis.mean
        # Held-out reconstructions carry the errors that the ridge will make on new samples.
        unseen, functions = ridge.unseen(np.arange(len(rows))), basis.functions / (variation.std() or 1)
        if self._sensor_channels and np.linalg.norm(unseen - basis.scores, axis=1).mean() > _NEARLY_LINEAR:
            functions = np.zeros_like(functions)  # beside the sensors, a rough guess only invites overfitting
        state = {"centre": centre, "gain": gain, "ridge": ridge.coefficients, "functions": functions}
        state |= {"padding": _padding(variation.reshape(-1, *grid.shape)), "odd_shift": np.array(0)}
        return state, self._lift(scaled, unseen @ functions)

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


def _padding(fields: Array) -> Array:
    """The cells to add at both ends of each axis of (sample, *mesh): none where the fields are periodic.

    They are taken to be if they step from the last cell to the first about as far as from any cell to the next.
    """
    cells = []
    for axis, size in enumerate(fields.shape[1:], start=1):
        steps = np.moveaxis(fields - np.roll(fields, 1, axis), axis, 0).reshape(size, -1).var(axis=1)
        is_periodic = np.median(steps) / 2 < steps[0] < 2 * np.median(steps)
        cells.append(0 if is_periodic else math.ceil(_PADDING * size))
    return np.array(cells)


class _OneChannel(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)[:, 0]


def fourier_network(modes: Sequence[int], odd_shift: int = 0, **settings: Any) -> nn.Module:
    """A new FNO with the package's `settings`. `modes` counts both signs along each axis, as the package does.

    Version 2.0.0 lowers each output frequency by one along an axis of odd length, other than the last. Weights that
    were trained so need an `odd_shift` of 1.
    """
    network = AuthorsFNO(tuple(modes), conv_module=_KeptModes, **settings)
    for layer in network.modules():
        if isinstance(layer, _KeptModes):
            layer.odd_shift = odd_shift
    return network


class _KeptModes(SpectralConv):
    """Transforms by matrices that hold only the kept modes, in place of whole FFTs with their shifts and padding."""

    odd_shift = 0

    def forward(self, fields: Tensor, output_shape: None = None) -> Tensor:
        weight = self.weight.to_tensor()
        *leading, (analysis, synthesis) = _transforms(
            fields.shape[2:], weight.shape[2:], self.odd_shift, fields.device
        )
        # Each product moves its axis from the back to the front, or the reverse, so nothing is transposed in memory.
        values = torch.complex(*torch.tensordot(analysis, fields, ([1], [-1])).chunk(2))
        for forward, _ in reversed(leading):
            values = torch.tensordot(forward, values, ([1], [-1]))
        by_mode = (
            weight.flatten(0, 1).flatten(1).T.contiguous()
        )  # one fast transposition, not one for each mode
        values = values @ by_mode.view(*weight.shape[2:], *weight.shape[:2])
        for _, backward in leading:
            values = torch.tensordot(values, backward, ([0], [0]))
        return torch.tensordot(torch.cat([values.real, values.imag]), synthesis, ([0], [0])) + self.bias


@functools.lru_cache(maxsize=8)
def _transforms(
    shape: Sequence[int], modes: Sequence[int], odd_shift: int, device: torch.device
) -> list[tuple[Tensor, Tensor]]:
    """For each axis, the (mode, point) matrices of the transform and of its inverse."""

    def waves(frequencies: Tensor, size: int) -> Tensor:
        return torch.exp(2j * torch.pi / size * torch.outer(frequencies, torch.arange(size)).double())

    pairs = []
    for size, kept in zip(shape[:-1], modes[:-1], strict=True):
        frequencies = torch.arange(kept) - kept // 2
        inverse = waves(frequencies - odd_shift * (size % 2), size)
        pairs.append(((waves(-frequencies, size) / size).to(torch.cfloat), inverse.to(torch.cfloat)))
    # A real field needs only the last axis's non-negative frequencies, and each stands for its mirror image too.
    size, frequencies = shape[-1], torch.arange(modes[-1])
    parts = torch.view_as_real(waves(-frequencies, size)).movedim(-1, 0)
    mirrors = torch.where(2 * frequencies % size == 0, 1, 2)[:, None]
    pairs.append(((parts / size).flatten(0, 1).float(), (parts * mirrors).flatten(0, 1).float()))
    return [(forward.to(device), inverse.to(device)) for forward, inverse in pairs]
