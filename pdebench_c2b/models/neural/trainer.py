"""The one training loop, for every neural model, and the way between NumPy and torch."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.layout import Layout
from pdebench_c2b.models.base import State
from pdebench_c2b.models.neural.base import Schedule
from pdebench_c2b.models.neural.soap import Soap
from pdebench_c2b.models.numerics.norms import cell_weights, is_l1, norms, target_sizes
from pdebench_c2b.models.recording import new_curve

Loss = Callable[[Tensor | slice], Tensor]
"""The mean loss of the training samples at the given indices."""

_WARM_UP = 0.05
_CURVE_POINTS = 100  # reading the loss at every step would stall a GPU


@torch.enable_grad()
def train(network: nn.Module, loss: Loss, rows: int, schedule: Schedule, name: str = "loss") -> None:
    """Minimize `loss` over the parameters of `network`. Batches of the `rows` come from torch's global generator.

    The loss is recorded as the training curve `name`.
    """
    curve, interval = new_curve(name), math.ceil(schedule.steps / _CURVE_POINTS)
    step = (_adam if schedule.plain else _soap)(list(network.parameters()), schedule)
    network.train()
    for count, batch in enumerate(itertools.islice(_batches(rows, schedule.batch), schedule.steps)):
        value = loss(batch)
        if count % interval == 0:
            curve[count] = value.item()
            if not math.isfinite(curve[count]):
                raise BenchError("Training diverged: the loss is not finite. Lower the learning rate.")
        value.backward()
        step(count)
    network.eval()


def relative_error(targets: Array, layout: Layout, device: str) -> Callable[[Tensor, Tensor | slice], Tensor]:
    """The benchmark's error as a loss, up to a factor. It takes the (row, cell) misfits of a batch of `targets`."""
    sizes, weights = target_sizes(targets, layout), tensor(cell_weights(layout), device)
    importance = tensor(sizes.mean() / sizes, device)
    return lambda misfit, batch: (norms(misfit, weights, is_l1(layout)) * importance[batch]).mean()


def _batches(rows: int, batch: int) -> Iterator[Tensor | slice]:
    while True:
        if rows <= batch:
            yield slice(None)
        else:
            yield from torch.randperm(rows).tensor_split(math.ceil(rows / batch))


def _adam(parameters: list[Tensor], schedule: Schedule) -> Callable[[int], None]:
    is_real = not any(parameter.is_complex() for parameter in parameters)
    optimizer = torch.optim.Adam(parameters, schedule.rate, fused=is_real)

    def step(count: int) -> None:
        optimizer.step()
        optimizer.zero_grad()

    return step


def _soap(parameters: list[Tensor], schedule: Schedule) -> Callable[[int], None]:
    optimizer = Soap(parameters)

    def step(count: int) -> None:
        done = (count + 0.5) / schedule.steps
        optimizer.step(schedule.rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)), schedule.decay)

    return step


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for this block, and leave the caller's random state as it was."""
    with torch.random.fork_rng(
        devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    ):
        torch.manual_seed(seed)
        with torch.enable_grad():
            yield


def tensor(values: Array, device: str = "cpu") -> Tensor:
    """A float32 copy on `device`."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def array(values: Tensor) -> Array:
    """A float64 array on the CPU."""
    return values.detach().cpu().double().numpy()


def weights_of(network: nn.Module) -> State:
    """A copy of the network's weights and buffers, by name."""
    entries = network.state_dict().items()
    return {name: values.cpu().numpy().copy() for name, values in entries if isinstance(values, Tensor)}


def with_weights(network: nn.Module, weights: State) -> nn.Module:
    """`network`, ready to predict."""
    network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    return network.eval()
