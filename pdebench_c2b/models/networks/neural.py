"""What the neural models share: their device, their seeding, and their weights as named arrays."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import Regressor, State

_GPU_WORTHY_FLOPS = 1e9
"""A smaller step takes a CPU about as long as a GPU needs to launch its kernels."""


@dataclass(eq=False)
class Neural(Regressor):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._wanted_device = "auto"

    def use_device(self, device: str) -> None:
        """Where to train: "cpu", "cuda", or "auto" for the GPU only where a step is large."""
        if device == "cuda" and not torch.cuda.is_available():
            raise BenchError("--device cuda needs a GPU and a CUDA build of torch; use --device cpu.")
        self._wanted_device = device

    def _device(self, flops_per_step: float) -> torch.device:
        is_worthy = self._wanted_device == "auto" and flops_per_step > _GPU_WORTHY_FLOPS
        is_gpu = self._wanted_device == "cuda" or (is_worthy and torch.cuda.is_available())
        return torch.device("cuda" if is_gpu else "cpu")


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for this block, and leave the caller's random state as it was."""
    with torch.random.fork_rng(
        devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    ):
        torch.manual_seed(seed)
        with torch.enable_grad():
            yield


def tensor(values: Array, device: torch.device | None = None) -> Tensor:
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
