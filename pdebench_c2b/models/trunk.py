"""DeepONet's trunk: basis functions as a smooth network of the coordinates."""

import numpy as np
import torch
from torch import Tensor, nn

from pdebench_c2b.grid import Array
from pdebench_c2b.models.neural import array, tensor
from pdebench_c2b.models.trainer import Schedule, train

_FREQUENCIES, _FEATURES = 128, 256
_BANDWIDTHS = (1, 2, 4, 8, 16, 32, 64)
_FITTED_POINTS = 8192
_COMPARED_POINTS = 1024
_EXACT = 1e-6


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
    points: Array, functions: Array, importance: Array, steps: int, device: torch.device
) -> Trunk:
    """A float64 trunk whose outputs match the rows of `functions`, each weighted by its `importance`."""
    chosen = torch.randperm(len(points))[:_FITTED_POINTS].numpy()
    points, functions = points[chosen], functions.T[chosen]
    scale = np.sqrt(np.mean((functions * importance) ** 2)) or 1.0
    wanted = functions * importance / scale
    # The smoothest trunk that fits about as well as any behaves best between the mesh points.
    trunks, misfits = [], []
    for bandwidth in _BANDWIDTHS:
        trunks.append(Trunk(points.shape[1], wanted.shape[1], bandwidth))
        misfits.append(_solve_last_layer(trunks[-1], points[:_COMPARED_POINTS], wanted[:_COMPARED_POINTS]))
        if misfits[-1] < _EXACT or misfits[-1] > 2 * min(misfits):
            break
    trunk = next(each for each, misfit in zip(trunks, misfits, strict=True) if misfit <= 1.2 * min(misfits))
    if min(misfits) > _EXACT:
        inputs, outputs = tensor(points, device), tensor(wanted, device)
        trunk.float().to(device).out.reset_parameters()

        def loss(batch: Tensor | slice) -> Tensor:
            return nn.functional.mse_loss(trunk(inputs[batch]), outputs[batch])

        train(trunk, loss, len(points), Schedule(steps, batch=512, rate=3e-3))
    _solve_last_layer(trunk.cpu(), points, functions)
    return trunk


@torch.no_grad()
def _solve_last_layer(trunk: Trunk, points: Array, values: Array) -> float:
    """Least squares; returns the RMS misfit."""
    features = array(trunk.double().features(torch.tensor(points)))
    centre, mean = features.mean(axis=0), values.mean(axis=0)
    weight = np.linalg.lstsq(features - centre, values - mean, rcond=1e-9)[0]
    trunk.out.weight.copy_(torch.tensor(weight.T))
    trunk.out.bias.copy_(torch.tensor(mean - centre @ weight))
    return float(np.sqrt(np.mean(((features - centre) @ weight + mean - values) ** 2)))
