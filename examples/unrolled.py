"""A model of your own in the physics track: an unrolled iteration, with a small network as each step.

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
    """For targets on two axes. Each stage reads the field so far, and what its misfit suggests."""

    knows_the_pde = True
    stages: int = 4
    steps: int = 600

    def fit(self, train: c2b.Dataset, seed: int) -> None:
        observation, target = torch.tensor(train.observation).float(), torch.tensor(train.target).float()
        self.physics, self.start, self.unit = train.physics, target.mean(0), target.std()
        self.range = target.aminmax()
        # Ridge regression gives a rough inverse, which turns a misfit into a change of the field.
        seen = self.misfit(self.start[None], observation)
        gram = seen.T @ seen + 0.03 * len(seen) * seen.var() * torch.eye(seen.shape[1])
        self.inverse = torch.linalg.solve(gram, seen.T @ (target - self.start).flatten(1))
        self.networks = nn.ModuleList(step_network() for _ in range(self.stages))
        optimizer = torch.optim.Adam(self.networks.parameters(), 2e-3)
        for rows in torch.randint(len(train), (self.steps, 8)):
            loss = ((self.invert(observation[rows]) - target[rows]) / self.unit).square().mean()
            optimizer.zero_grad()
            loss.backward()  # through the solver, by its adjoint
            nn.utils.clip_grad_norm_(self.networks.parameters(), 0.1)
            optimizer.step()

    @torch.no_grad()
    def predict(self, observation: np.ndarray) -> np.ndarray:
        return torch.cat([self.invert(each) for each in torch.tensor(observation).float().split(16)]).numpy()

    def misfit(self, field: Tensor, observation: Tensor) -> Tensor:
        seen, expected = observation.flatten(1), self.physics.forward(field).flatten(1)
        return (seen - expected) / (seen.abs() + expected.abs() + 0.1 * seen.std(1, keepdim=True))

    def invert(self, observation: Tensor) -> Tensor:
        field = self.start.expand(len(observation), -1, -1)
        for network in self.networks:
            change = (self.misfit(field, observation) @ self.inverse).view_as(field)
            step = network(torch.stack([field - self.start, change], dim=1) / self.unit)[:, 0]
            field = (field + 0.5 * change + self.unit * step).clamp(*self.range)
        return field
