"""A U-Net that corrects the first reconstruction, and reads the sensors too where they lie on its domain."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State, part, prefixed
from pdebench_c2b.models.blending.evidence import Evidence, spread
from pdebench_c2b.models.networks.budget import Schedule
from pdebench_c2b.models.networks.tensors import array, tensor, weights_of, with_weights
from pdebench_c2b.models.networks.trainer import relative_error, train
from pdebench_c2b.models.networks.unet import UNet
from pdebench_c2b.models.numerics.alignment import aligned_axes, as_fields, channel_mixer, sensor_places
from pdebench_c2b.models.numerics.coarse import moved
from pdebench_c2b.models.numerics.linalg import blocks
from pdebench_c2b.models.numerics.scaling import compressed

_RATE, _DECAY = 1e-2, 0.2
_BATCH_CELLS, _BATCHES = 6144, (16, 48)
_FLOPS_PER_CELL = 4e4
_LARGEST_INPUT = 100


def applies_to(layout: Layout) -> bool:
    return not layout.target_grid.scattered and len(layout.target_grid.axes) <= 3


def steps_for(samples: int, cells: int) -> float:
    return min(samples * cells / 64, 6.4 * samples**0.5 * min(cells, 1024) ** 0.25)


def fit(evidence: Evidence, targets: Array, steps: int, device_for: Callable[[float], str]) -> State:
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
    network = UNet(images.shape[1], layout.target_grid.shape).to(device)

    def loss(rows: Tensor | slice) -> Tensor:
        return error(network(images[rows]).flatten(1) - goals[rows], rows)

    train(network, loss, len(goals), Schedule(steps, batch, _RATE, _DECAY))
    return state | prefixed("network", weights_of(network))


@torch.no_grad()
def predict(state: State, evidence: Evidence) -> Array:
    images = _images(state, evidence)
    network = with_weights(UNet(images.shape[1], evidence.layout.target_grid.shape), part("network", state))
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
