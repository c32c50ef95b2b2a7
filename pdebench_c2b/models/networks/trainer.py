"""The one training loop, for every neural model."""

import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from pdebench_c2b.errors import BenchError
from pdebench_c2b.models.networks.budget import Schedule
from pdebench_c2b.models.networks.soap import Soap

Loss = Callable[[Tensor | slice], Tensor]
"""The mean loss of the training samples at the given indices."""

_WARM_UP = 0.05


def train(network: nn.Module, loss: Loss, samples: int, schedule: Schedule) -> None:
    """Minimize `loss` over the parameters of `network`. Batches are drawn from torch's global generator."""
    network.train()
    minimize(list(network.parameters()), map(loss, batches(samples, schedule.batch)), schedule)
    network.eval()


@torch.enable_grad()
def minimize(
    parameters: list[Tensor], losses: Iterator[Tensor], schedule: Schedule, is_stack: bool = False
) -> None:
    """Take one step on each loss. In a stack, each parameter's first axis runs over separate networks."""
    step = _adam(parameters, schedule) if schedule.plain else _soap(parameters, schedule, is_stack)
    for count, loss in enumerate(itertools.islice(losses, schedule.steps)):
        if count % 50 == 0 and not math.isfinite(loss.item()):
            raise BenchError("Training diverged: the loss is not finite. Lower the learning rate.")
        loss.backward()
        step(count)


def batches(samples: int, batch: int, generator: torch.Generator | None = None) -> Iterator[Tensor | slice]:
    while True:
        if samples <= batch:
            yield slice(None)
        else:
            yield from torch.randperm(samples, generator=generator).tensor_split(math.ceil(samples / batch))


def _adam(parameters: list[Tensor], schedule: Schedule) -> Callable[[int], None]:
    is_real = not any(parameter.is_complex() for parameter in parameters)
    optimizer = torch.optim.Adam(parameters, schedule.rate, fused=is_real)

    def step(count: int) -> None:
        optimizer.step()
        optimizer.zero_grad()

    return step


def _soap(parameters: list[Tensor], schedule: Schedule, is_stack: bool) -> Callable[[int], None]:
    optimizer = Soap(parameters, is_stack)

    def step(count: int) -> None:
        done = (count + 0.5) / schedule.steps
        optimizer.step(schedule.rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)), schedule.decay)

    return step
