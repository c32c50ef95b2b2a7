"""The usual baseline in imaging (Jin, McCann, Froustey and Unser, arXiv:1611.03679)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.layout import Layout
from pdebench_c2b.models.base import Rows, State, part, prefixed
from pdebench_c2b.models.neural.base import Neural, Schedule, Steps, tuned_steps
from pdebench_c2b.models.neural.trainer import (
    array,
    relative_error,
    seeded,
    tensor,
    train,
    weights_of,
    with_weights,
)
from pdebench_c2b.models.numerics.linalg import blocks
from pdebench_c2b.models.numerics.meshes import aligned_axes, as_fields, channel_mixer, moved, sensor_places
from pdebench_c2b.models.numerics.scaling import compressed
from pdebench_c2b.models.numerics.validation import fit_ridge, predict_ridge

_RATE, _DECAY = 1e-2, 0.2
_BATCH_CELLS, _BATCHES = 6144, (16, 48)
"""A batch holds about this many cells, so that a step costs about the same on any mesh."""
_FLOPS_PER_CELL = 4e4
_LARGEST_INPUT = 100
"""Scaled inputs are cut off here, so that one wild sensor cannot swamp the rest."""

_WIDTH = 24
_FINEST = (64, 512, 512)
"""The most points of the first level, by dimension. Strided ends spare a finer mesh a level of its own."""
_COARSEST = 4
"""The most points along an axis of the last level, so that every cell sees the whole domain."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """Flat observations, with a first reconstruction of each by a model that has not seen it."""

    layout: Layout
    inputs: Array
    first: Array
    knee: float
    """Of the logarithmic scale that suited the first model; see `scaling.compressed`."""

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, inputs=self.inputs[rows], first=self.first[rows])


def spread(values: Array) -> Array:
    """The root mean square as an array of one number, or 1 if it vanishes."""
    return np.array([np.linalg.norm(values) / np.sqrt(values.size) or 1.0])


@dataclass(eq=False)
class UNet(Neural):
    """A linear reconstruction, then a U-Net that corrects it.

    x = r + U-Net(r), where r is a ridge reconstruction from y.

    The network also reads any sensors that lie along the target's axes.
    """

    steps: Steps | None = None

    def _parameters(self) -> int:
        """The network's weights, and those of the linear reconstruction."""
        sizes = (each.size for name in ("ridge", "unet.network") for each in part(name, self.state).values())
        return sum(sizes) - self.stored_values

    def _fit(self, rows: Rows, seed: int) -> State:
        if not applies_to(self.layout):
            raise BenchError("unet needs a target on one to three axes, not scattered; use local-net.")
        ridge = fit_ridge(rows.inputs, rows.targets, rows.groups, self._weights)
        # Held-out reconstructions carry the errors that the ridge will make on new samples.
        evidence = Evidence(self.layout, rows.inputs, ridge.unseen(np.arange(len(rows))), knee=0)
        steps = self.steps or tuned_steps(rows.samples, is_only_fit=True)
        with seeded(seed):
            state = prefixed("unet", fit(evidence, rows.targets, steps, self._device))
        return state | prefixed("ridge", ridge.state)

    def _predict(self, inputs: Array) -> Array:
        first = predict_ridge(part("ridge", self.state), inputs)
        return predict(part("unet", self.state), Evidence(self.layout, inputs, first, knee=0))


def applies_to(layout: Layout) -> bool:
    """Whether the target is an image of one to three dimensions."""
    return not layout.target_grid.scattered and len(layout.target_grid.axes) <= 3


def steps_for(samples: int, cells: int) -> float:
    """The steps that `auto` gives it. They grow as the root of the sample count, and more slowly with the mesh."""
    return min(samples * cells / 64, 6.4 * samples**0.5 * min(cells, 1024) ** 0.25)


def fit(evidence: Evidence, targets: Array, steps: int, device_for: Callable[[float], str]) -> State:
    """Train on flat `targets` (row, cell), drawing from torch's global generator.

    `device_for` gives the device for a step of so many operations.
    """
    layout, residuals = evidence.layout, targets - evidence.first
    batch = int(np.clip(_BATCH_CELLS // targets.shape[1], *_BATCHES))
    device = device_for(_FLOPS_PER_CELL * batch * targets.shape[1])
    state = {
        "level": np.array([targets.mean()]),
        "contrast": spread(targets - targets.mean()),
        "scale": spread(residuals),
    }
    if aligned_axes(layout):
        sensors = as_fields(layout, compressed(evidence.inputs, evidence.knee))
        state["centre"] = sensors.mean(axis=0)
        state["mixer"] = channel_mixer(sensors - state["centre"])
    images, goals = _images(state, evidence).to(device), tensor(residuals / state["scale"], device)
    error = relative_error(targets, layout, device)
    network = _Network(images.shape[1], layout.target_grid.shape).to(device)

    def loss(rows: Tensor | slice) -> Tensor:
        return error(network(images[rows]).flatten(1) - goals[rows], rows)

    train(network, loss, len(goals), Schedule(steps, batch, _RATE, _DECAY), "U-Net loss")
    return state | prefixed("network", weights_of(network))


@torch.no_grad()
def predict(state: State, evidence: Evidence) -> Array:
    """Flat targets (row, cell), from the state that `fit` gave."""
    images = _images(state, evidence)
    network = with_weights(
        _Network(images.shape[1], evidence.layout.target_grid.shape), part("network", state)
    )
    outputs = torch.cat([network(images[block]).flatten(1) for block in blocks(len(images), 32)])
    return evidence.first + array(outputs) * state["scale"]


def _images(state: State, evidence: Evidence) -> Tensor:
    """(sample, channel, *mesh)"""
    layout, grid = evidence.layout, evidence.layout.target_grid
    channels = [tensor((evidence.first - state["level"]) / state["contrast"])]
    if "mixer" in state:
        sensors = as_fields(layout, compressed(evidence.inputs, evidence.knee)) - state["centre"]
        for field in np.moveaxis(sensors @ state["mixer"], 2, 0):
            channels.append(tensor(moved(field, sensor_places(layout), grid, 1)))
    # Extrapolation far beyond the sensors must not overflow the network.
    return (
        torch.stack(channels, dim=1)
        .clamp(-_LARGEST_INPUT, _LARGEST_INPUT)
        .view(-1, len(channels), *grid.shape)
    )


class _Network(nn.Module):
    """Maps (sample, channel, *shape) to (sample, *shape), and starts at zero."""

    def __init__(self, channels: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        dimensions = len(shape)
        convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[dimensions - 1]
        transposed = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)[dimensions - 1]

        stride, levels = 1 if math.prod(shape) <= _FINEST[dimensions - 1] else 2, 0
        while max(shape) > _COARSEST * (stride << levels):
            levels += 1
        self.padding = [-size % (stride << levels) for size in shape]
        widths = [_WIDTH] + [_WIDTH if dimensions == 1 else _WIDTH * 3 // 2] * levels
        inner = [(size + extra) // stride for size, extra in zip(shape, self.padding, strict=True)]
        self.read = convolution(channels, widths[0], stride + 2, stride, 1)
        self.position = nn.Parameter(torch.zeros(widths[0] * math.prod(inner)))
        self.encoders = nn.ModuleList(_Block(convolution, width) for width in widths)
        self.decoders = nn.ModuleList(_Block(convolution, width) for width in widths)
        self.downs = nn.ModuleList(convolution(*pair, 2, 2) for pair in pairwise(widths))
        self.ups = nn.ModuleList(
            transposed(widths[level + 1], widths[level], 2, 2) for level in range(levels)
        )
        self.write = transposed(widths[0], 1, stride + 2, stride, 1)
        for parameter in self.write.parameters():
            nn.init.zeros_(parameter)
        # With torch's default scales the first layer is nearly linear and the coarse levels are faint, and
        # training spends much of a short run on a plateau.
        self.read.weight.data *= 4
        for parameter in (*self.downs.parameters(), *self.ups.parameters()):
            parameter.data *= math.sqrt(3)

    def forward(self, fields: Tensor) -> Tensor:
        shape = fields.shape[2:]
        fields = pad(fields, [end for extra in reversed(self.padding) for end in (0, extra)])
        hidden = self.read(
            fields.contiguous(memory_format=torch.channels_last) if len(shape) == 2 else fields
        )
        hidden = self.encoders[0](hidden + self.position.view(hidden.shape[1:]))
        skipped = []
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skipped.append(hidden)
            hidden = encoder(down(hidden))
        hidden = self.decoders[-1](hidden)
        for level in reversed(range(len(skipped))):
            hidden = self.decoders[level](skipped[level] + self.ups[level](hidden))
        return self.write(hidden)[(slice(None), 0, *map(slice, shape))]


class _Block(nn.Module):
    def __init__(self, convolution: type[nn.Conv1d | nn.Conv2d | nn.Conv3d], width: int) -> None:
        super().__init__()
        self.spread, self.mix = convolution(width, width, 3, padding=1), convolution(width, width, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.mix(gelu(self.spread(hidden)))
