"""Train neuraloperator's FNO on one of our datasets. Needs the `fno` extra."""

import torch
from neuralop.models import FNO
from torch.utils.data import DataLoader

import pdebench_c2b as c2b
from pdebench_c2b.bench.metrics import relative_errors

data = c2b.load(c2b.generate("elliptic")[0])
centre = torch.tensor(data.train.observation.mean(axis=0), dtype=torch.float32)
spread, level = data.train.observation.std(axis=0).mean(), data.train.target.mean()

torch.manual_seed(0)
network = FNO(n_modes=(8, 8), in_channels=1, out_channels=1, hidden_channels=16)


def predict(observation: torch.Tensor) -> torch.Tensor:
    return network((observation - centre)[:, None] / spread)[:, 0] + level


optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
for _ in range(10):
    for observation, target in DataLoader(data.train.to_torch(), batch_size=32, shuffle=True):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(predict(observation), target).backward()
        optimizer.step()

prediction = predict(data.test.to_torch()[:][0]).detach().numpy()
print(
    f"test error: {relative_errors(prediction, data.test.target, data.target_grid.weights)['l2'].mean():.2%}"
)
