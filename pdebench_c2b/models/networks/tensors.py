"""Between NumPy and torch: arrays, named weights and seeds."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State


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
    return torch.tensor(values, dtype=torch.float32, device=device)


def array(values: Tensor) -> Array:
    return values.detach().cpu().double().numpy()


def weights_of(network: nn.Module) -> State:
    entries = network.state_dict().items()
    return {name: values.cpu().numpy().copy() for name, values in entries if isinstance(values, Tensor)}


def with_weights(network: nn.Module, weights: State) -> nn.Module:
    """`network`, ready to predict."""
    network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    return network.eval()
