"""A convolutional network with its own training loop, for observations on two axes.

c2b-bench run --problem darcy --model examples/own_loop.py:Convolutional --sizes 256 --seeds 1
"""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

import pdebench_c2b as c2b


@dataclass
class Convolutional:
    steps: int = 1000
    rate: float = 1e-3

    def fit(self, train: c2b.Dataset, seed: int) -> None:
        self.build(train.target_grid.shape, float(train.observation.std()))
        self.descend(train, self.network)

    def predict(self, observation: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self.network.eval()(self.inputs(observation)).numpy()

    def finetune(self, train: c2b.Dataset, seed: int) -> "Convolutional":
        """Keep the convolutions, and train a new last part for the new mesh."""
        child = copy.copy(self)
        child.build(train.target_grid.shape, self.scale)
        child.network[0].load_state_dict(self.network[0].state_dict())
        child.descend(train, child.network[1])
        return child

    def state_dict(self) -> dict:
        return {"mesh": self.mesh, "scale": self.scale, "weights": self.network.state_dict()}

    def load_state_dict(self, state: dict) -> None:
        self.build(state["mesh"], state["scale"])
        self.network.load_state_dict(state["weights"])

    def build(self, mesh: tuple[int, ...], scale: float) -> None:
        layers = nn.Conv2d(1, 16, 3, padding=1), nn.GELU(), nn.Conv2d(16, 16, 3, padding=1), nn.GELU()
        features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(8), nn.Flatten())
        head = nn.Sequential(nn.Linear(16 * 8 * 8, math.prod(mesh)), nn.Unflatten(1, mesh))
        self.mesh, self.scale, self.network = mesh, scale, nn.Sequential(features, head)

    def inputs(self, observation: np.ndarray) -> torch.Tensor:
        return torch.tensor(observation / self.scale).float()[:, None]  # Conv2d wants an axis of channels

    def descend(self, train: c2b.Dataset, trained: nn.Module) -> None:
        inputs, targets = self.inputs(train.observation), torch.tensor(train.target).float()
        optimizer = torch.optim.Adam(trained.parameters(), self.rate)
        self.training_curves = {"loss": []}
        for rows in torch.randint(len(inputs), (self.steps, 32)):  # torch has been seeded for this trial
            loss = nn.functional.mse_loss(self.network.train()(inputs[rows]), targets[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            self.training_curves["loss"].append(loss.item())
