"""The one training loop, for every neural model."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pdebench_c2b.errors import BenchError
from pdebench_c2b.models.networks.soap import Soap

Loss = Callable[[Tensor | slice], Tensor]
"""The mean loss of the training samples at the given indices."""

_WARM_UP = 0.05


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    rate: float
    decay: float = 0.0
    """Decoupled weight decay."""
    plain: bool = False
    """Ordinary Adam at a constant rate, in place of SOAP with a warm-up and a linear decay."""


def train(network: nn.Module, loss: Loss, samples: int, schedule: Schedule) -> None:
    """Minimize `loss` over the parameters of `network`. Batches are drawn from torch's global generator."""
    step = _adam(network, schedule) if schedule.plain else _soap(network, schedule)
    network.train()
    for count, batch in zip(range(schedule.steps), _batches(samples, schedule.batch), strict=False):
        value = loss(batch)
        if count % 50 == 0 and not math.isfinite(value.item()):
            raise BenchError("Training diverged: the loss is not finite. Lower the learning rate.")
        value.backward()
        step(count)
    network.eval()


def _adam(network: nn.Module, schedule: Schedule) -> Callable[[int], None]:
    is_real = not any(parameter.is_complex() for parameter in network.parameters())
    optimizer = torch.optim.Adam(network.parameters(), schedule.rate, fused=is_real)

    def step(count: int) -> None:
        optimizer.step()
        optimizer.zero_grad()

    return step


def _soap(network: nn.Module, schedule: Schedule) -> Callable[[int], None]:
    optimizer = Soap(network.parameters())

    def step(count: int) -> None:
        done = (count + 0.5) / schedule.steps
        optimizer.step(schedule.rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)), schedule.decay)

    return step


def _batches(samples: int, batch: int) -> Iterator[Tensor | slice]:
    while True:
        if samples <= batch:
            yield slice(None)
        else:
            yield from torch.randperm(samples).tensor_split(math.ceil(samples / batch))
