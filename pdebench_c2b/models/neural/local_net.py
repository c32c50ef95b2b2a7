"""One small network for all cells, which reads the sensors near a cell and the cell's position."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn.functional import gelu

from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.models.base import State, part, prefixed
from pdebench_c2b.models.neural.base import Schedule
from pdebench_c2b.models.neural.trainer import array, tensor, train, weights_of, with_weights
from pdebench_c2b.models.neural.unet import Evidence, spread
from pdebench_c2b.models.numerics.linalg import blocks, principal_components
from pdebench_c2b.models.numerics.meshes import aligned_axes, as_fields, channel_mixer, sensor_places
from pdebench_c2b.models.numerics.norms import cell_weights, is_l1, target_sizes

_WIDTH, _DEPTH = 64, 2
_PATCH, _WAVES = 16, 10
"""The nearest sensors that a cell reads, 4 × 4 in a plane, and the frequencies that encode its position."""
_BATCH, _RATE, _DECAY = 512, 5e-3, 0.02


def steps_for(samples: int, cells: int) -> float:
    """Steps in proportion to the cells of all samples, and for large sets to the fourth root of their count."""
    return min(samples * cells / 4, 500 * samples**0.25)


def fit(evidence: Evidence, targets: Array, steps: int, device_for: Callable[[float], str]) -> State:
    """Train on flat `targets` (row, cell), drawing from torch's global generator.

    `device_for` gives the device for a step of so many operations.
    """
    device, layout = device_for(6 * _BATCH * (_DEPTH + 2) * _WIDTH**2), evidence.layout
    fields, mean = _fields(evidence), targets.mean(axis=0)
    residuals = targets - _baseline(evidence, mean)
    state = {"mixer": channel_mixer(fields), "mean": mean, "scale": spread(residuals)}
    deviations = targets.std(axis=0) / state["scale"]
    state["varies"] = (deviations > 1e-9).astype(float)
    state["neighbours"], position = _neighbourhoods(_places(evidence), layout.target_grid)
    state["position"] = np.column_stack(
        [position, deviations, (mean - mean.mean()) / spread(targets - mean.mean())]
    )
    network = _Network(state).to(device)
    values, goals = tensor(fields @ state["mixer"], device), tensor(residuals / state["scale"], device)
    network.calibrate(values)
    importance = 1 / target_sizes(targets / state["scale"], layout) ** (1 if is_l1(layout) else 2)
    sample_weights, weights = tensor(importance / importance.mean(), device), cell_weights(layout)
    quadrature = tensor(weights / weights.mean() * state["varies"], device)

    def loss(_: Tensor | slice) -> Tensor:
        # A batch holds single cells of many samples, so its cost does not grow with the mesh.
        samples, cells = (torch.randint(size, (_BATCH,)).to(device) for size in goals.shape)
        squares = (network(values, samples, cells) - goals[samples, cells]).square()
        errors = (squares + 1e-6).sqrt() if is_l1(layout) else squares
        return (errors * sample_weights[samples] * quadrature[cells]).mean()

    train(network, loss, 1, Schedule(steps, _BATCH, _RATE, _DECAY), "local-net loss")
    return state | prefixed("network", weights_of(network))


@torch.no_grad()
def predict(state: State, evidence: Evidence) -> Array:
    """Flat targets (row, cell), from the state that `fit` gave."""
    network = with_weights(_Network(state), part("network", state))
    values, size = tensor(_fields(evidence) @ state["mixer"]), len(state["mean"])
    outputs = torch.empty(len(values) * size)
    for block in blocks(len(outputs), 4096):
        pairs = torch.arange(*block.indices(len(outputs)))
        outputs[block] = network(values, pairs // size, pairs % size)
    correction = array(outputs).reshape(-1, size) * state["scale"] * state["varies"]
    return _baseline(evidence, state["mean"]) + correction


class _Network(nn.Module):
    def __init__(self, state: State) -> None:
        super().__init__()
        inputs, positions = (
            state["neighbours"].shape[1] * state["mixer"].shape[1] + 1,
            state["position"].shape[1],
        )
        self.neighbours = nn.Buffer(torch.tensor(state["neighbours"]), persistent=False)
        self.position = nn.Buffer(tensor(state["position"]), persistent=False)
        self.centre, self.whitening = nn.Buffer(torch.zeros(inputs)), nn.Buffer(torch.zeros(inputs, inputs))
        self.read, self.locate = nn.Linear(inputs, _WIDTH), nn.Linear(positions, 2 * _WIDTH)
        self.hidden = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in range(_DEPTH))
        self.write = nn.Linear(_WIDTH, 1)
        for parameter in self.write.parameters():
            nn.init.zeros_(parameter)

    def patches(self, values: Tensor, samples: Tensor, cells: Tensor) -> Tensor:
        """Each patch's shape, and the logarithm of its size: a linear PDE's coefficient depends on ratios."""
        index = samples[:, None] * values.shape[1] + self.neighbours[cells]
        patches = values.flatten(0, 1).index_select(0, index.flatten()).view(len(index), -1)
        sizes = (patches.square().mean(dim=1, keepdim=True) + 1e-8).sqrt()
        return torch.cat([patches / sizes, sizes.log()], dim=1)

    def calibrate(self, values: Tensor) -> None:
        """Whiten the patches: the signal lies in differences between neighbours, which are small."""
        samples, cells = (
            torch.randint(len(each), (8192,)).to(values.device) for each in (values, self.position)
        )
        patches = array(self.patches(values, samples, cells))
        deviations, modes = principal_components(patches - patches.mean(axis=0))
        self.centre.copy_(tensor(patches.mean(axis=0)))
        self.whitening[:, : len(modes)] = tensor(modes.T / (deviations + 1e-3 * deviations[:1] + 1e-5))

    def forward(self, values: Tensor, samples: Tensor, cells: Tensor) -> Tensor:
        shift, gain = self.locate(self.position[cells]).chunk(2, dim=1)
        hidden = gelu(
            self.read((self.patches(values, samples, cells) - self.centre) @ self.whitening) + shift
        )
        for layer in self.hidden:
            hidden = hidden + gelu(layer(hidden))
        return self.write(hidden * (1 + gain))[:, 0]


def _places(evidence: Evidence) -> Grid:
    return sensor_places(evidence.layout) if aligned_axes(evidence.layout) else evidence.layout.target_grid


def _fields(evidence: Evidence) -> Array:
    """The observation, or the first reconstruction if the sensors lie elsewhere than the target."""
    is_aligned = aligned_axes(evidence.layout)
    return as_fields(evidence.layout, evidence.inputs) if is_aligned else evidence.first[..., None]


def _baseline(evidence: Evidence, mean: Array) -> Array:
    return mean if aligned_axes(evidence.layout) else evidence.first


def _neighbourhoods(places: Grid, cells: Grid) -> tuple[Array, Array]:
    """The places near each cell, and features of the cell's position within the domain and its patch."""
    points, sensors = cells.points, places.points
    if places.scattered or len(places.axes) > 3:
        neighbours = KDTree(sensors).query(points, range(1, min(_PATCH, len(sensors)) + 1))[1]
    else:
        side, windows = max(4, round(_PATCH ** (1 / len(places.axes)))), []
        for ours, theirs in zip(places.axes, cells.axes, strict=True):
            order = np.argsort(ours.points)
            start = np.searchsorted(ours.points[order], theirs.points) - side // 2
            windows.append(order[np.clip(start[:, None] + np.arange(side), 0, len(ours) - 1)])
        neighbours = functools.reduce(
            _crossed, zip(windows, places.shape, strict=True), np.zeros((1, 1), int)
        )
    offsets = points - sensors[neighbours].mean(axis=1)
    extent = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    phases = np.pi * ((points - points.min(axis=0)) / extent)[..., None] * np.arange(1, _WAVES + 1)
    offsets *= len(sensors) ** (1 / points.shape[1]) / extent
    return neighbours, np.column_stack([np.cos(phases).reshape(len(points), -1), np.tanh(offsets)])


def _crossed(neighbours: Array, axis: tuple[Array, int]) -> Array:
    """Flat indices for one more axis, given its windows and its length."""
    window, length = axis
    crossed = neighbours[:, None, :, None] * length + window[None, :, None, :]
    return crossed.reshape(len(neighbours) * len(window), -1)
