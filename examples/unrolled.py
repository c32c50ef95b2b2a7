"""A model of your own in the physics track: gradient descent, unrolled, with a small network as each step.

c2b-bench run --problem darcy --model examples/unrolled.py:Unrolled --sizes 256 --seeds 1
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

import pdebench_c2b as c2b


def step_network() -> nn.Module:
    first, wide, last = nn.Conv2d(2, 16, 5, 1, 2), nn.Conv2d(16, 16, 3, 1, 3, 3), nn.Conv2d(16, 1, 5, 1, 2)
    return nn.Sequential(first, nn.GELU(), wide, nn.GELU(), last)


@dataclass
class Unrolled:
    """For targets on two axes. Each stage reads the field so far, and the gradient of its misfit."""

    knows_the_pde = True
    stages: int = 5
    steps: int = 600

    def fit(self, train: c2b.Dataset, seed: int) -> None:
        observation, target = torch.tensor(train.observation).float(), torch.tensor(train.target).float()
        self.physics, self.start, self.unit = train.physics, target.mean(0), target.std()
        self.range = target.aminmax()
        self.networks = nn.ModuleList(step_network() for _ in range(self.stages))
        optimizer = torch.optim.Adam(self.networks.parameters(), 2e-3)
        for rows in torch.randint(len(train), (self.steps, 8)):
            field = self.invert(observation[rows])
            error = ((field - target[rows]) / self.unit).square().mean()
            optimizer.zero_grad()
            (error + 0.1 * self.misfit(field, observation[rows]).mean()).backward()  # through the solver
            optimizer.step()

    @torch.no_grad()
    def predict(self, observation: np.ndarray) -> np.ndarray:
        return torch.cat([self.invert(each) for each in torch.tensor(observation).float().split(16)]).numpy()

    def misfit(self, field: Tensor, observation: Tensor) -> Tensor:
        difference = self.physics.forward(field) - observation
        return difference.flatten(1).norm(dim=1) / observation.flatten(1).norm(dim=1)

    def invert(self, observation: Tensor) -> Tensor:
        field = self.start.expand(len(observation), -1, -1)
        for network in self.networks:
            with torch.enable_grad():
                probe = field.detach().requires_grad_()  # the solver has no second derivative
                misfit = self.misfit(probe, observation)
                (gradient,) = torch.autograd.grad(misfit.sum(), probe)
            gain = 3 * misfit.detach().sqrt() / (gradient.std((1, 2)) + 1e-30)
            inputs = torch.stack([(field - self.start) / self.unit, gain[:, None, None] * gradient], dim=1)
            field = (field + self.unit * network(inputs)[:, 0]).clamp(*self.range)
        return field
