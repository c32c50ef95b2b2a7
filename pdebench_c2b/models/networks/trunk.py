"""DeepONet's trunk: basis functions as a smooth network of the coordinates."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from pdebench_c2b.grid import Array, Axis, Grid
from pdebench_c2b.models.networks.budget import Schedule
from pdebench_c2b.models.networks.tensors import array, tensor
from pdebench_c2b.models.networks.trainer import train

_FREQUENCIES, _FEATURES = 128, 256
_BANDWIDTHS = (1, 2, 4, 8, 16, 32, 64)
_FITTED_POINTS = 8192
_COMPARED_POINTS = 1024
_WEIGHT_BETWEEN = 1e-3
_CLOSE_ENOUGH = 1e-3


class Trunk(nn.Module):
    """coordinates in [−1, 1] → 128 sines → 256 tanh units → the functions."""

    def __init__(self, dimensions: int, functions: int, bandwidth: float = 4) -> None:
        super().__init__()
        self.waves = nn.Linear(dimensions, _FREQUENCIES)
        self.mix = nn.Linear(_FREQUENCIES, _FEATURES)
        self.out = nn.Linear(_FEATURES, functions)
        nn.init.normal_(self.waves.weight, std=bandwidth)
        nn.init.uniform_(self.waves.bias, -torch.pi, torch.pi)

    def features(self, points: Tensor) -> Tensor:
        return self.mix(self.waves(points).sin()).tanh()

    def forward(self, points: Tensor) -> Tensor:
        return self.out(self.features(points))


def fitted_trunk(
    grid: Grid,
    functions: Array,
    importance: Array,
    unit: Callable[[Array], Array],
    steps: int,
    device: str,
) -> Trunk:
    """A float64 trunk of `unit(points)` that matches the rows of `functions`, weighted by their `importance`."""
    inside = np.flatnonzero(grid.weights)
    chosen = inside[torch.randperm(len(inside))[:_FITTED_POINTS].numpy()]
    points, values, weights = grid.points[chosen], functions.T[chosen], np.ones(len(chosen))
    if grid.size <= 2 * _FEATURES and not grid.scattered:
        # On a coarse mesh the trunk could fit every point and swing wildly between them.
        finer = Grid(*(Axis.at(axis.name, _quarter_points(axis)) for axis in grid.axes))
        between = grid.resample(functions.reshape(-1, *grid.shape), finer, degree=3).reshape(
            len(functions), -1
        )
        points, values = np.vstack([points, finer.points]), np.vstack([values, between.T])
        weights = np.append(weights, np.full(finer.size, _WEIGHT_BETWEEN))
    points = unit(points)
    wanted = values * importance / (np.sqrt(np.mean((values * importance) ** 2)) or 1)
    compared = slice(_COMPARED_POINTS)
    trunks, misfits = [], []
    for bandwidth in _BANDWIDTHS:
        trunks.append(Trunk(points.shape[1], wanted.shape[1], bandwidth))
        misfits.append(_solve_last_layer(trunks[-1], points[compared], wanted[compared], weights[compared]))
        if misfits[-1] < _CLOSE_ENOUGH * _WEIGHT_BETWEEN or misfits[-1] > 2 * min(misfits):
            break
    trunk = trunks[np.argmin(misfits)]
    if min(misfits) > _CLOSE_ENOUGH:
        inputs, outputs = tensor(points, device), tensor(wanted, device)
        trunk.float().to(device).out.reset_parameters()

        def loss(batch: Tensor | slice) -> Tensor:
            return nn.functional.mse_loss(trunk(inputs[batch]), outputs[batch])

        train(trunk, loss, len(points), Schedule(steps, batch=512, rate=3e-3))
    _solve_last_layer(trunk.cpu(), points, values, weights)
    return trunk


def _quarter_points(axis: Axis) -> Array:
    return np.unique([axis.points - axis.weights / 4, axis.points + axis.weights / 4])


@torch.no_grad()
def _solve_last_layer(trunk: Trunk, points: Array, values: Array, weights: Array) -> float:
    """Weighted least squares; returns the RMS misfit."""
    features = np.column_stack([array(trunk.double().features(torch.tensor(points))), np.ones(len(points))])
    solution = np.linalg.lstsq(features * weights[:, None], values * weights[:, None], rcond=1e-10)[0]
    trunk.out.weight.copy_(torch.tensor(solution[:-1].T))
    trunk.out.bias.copy_(torch.tensor(solution[-1]))
    return float(np.sqrt(np.mean(((features @ solution - values) * weights[:, None]) ** 2)))
