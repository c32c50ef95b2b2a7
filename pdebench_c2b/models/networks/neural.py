"""The base of the neural models: it chooses where they train."""

from dataclasses import dataclass

from pdebench_c2b.errors import BenchError
from pdebench_c2b.models.base import Regressor

_GPU_WORTHY_FLOPS = 1e9
"""A smaller step takes a CPU about as long as a GPU needs to launch its kernels."""


@dataclass(eq=False)
class Neural(Regressor):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._wanted_device = "auto"

    def use_device(self, device: str) -> None:
        """Where to train: "cpu", "cuda", or "auto" for the GPU only where a step is large."""
        if device == "cuda" and not has_gpu():
            raise BenchError("--device cuda needs a GPU and a CUDA build of torch; use --device cpu.")
        self._wanted_device = device

    def _device(self, flops_per_step: float) -> str:
        if self._wanted_device != "auto":
            return self._wanted_device
        return "cuda" if flops_per_step > _GPU_WORTHY_FLOPS and has_gpu() else "cpu"


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()
