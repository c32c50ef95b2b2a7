"""What the neural models share that needs no torch: where they train, and for how long."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.settings import Range
from pdebench_c2b.models.base import Regressor
from pdebench_c2b.runtime.pool import worker_number

_GPU_WORTHY_FLOPS = 1e9
"""A smaller step takes a CPU about as long as a GPU needs to launch its kernels."""

Device = Literal["auto", "cpu", "cuda"]
Recipe = Literal["tuned", "plain"]
Size = Annotated[int, Range(ge=1, le=4096)]
Steps = Annotated[int, Range(ge=1, le=10**8)]

_TUNED_STEPS = 800


@dataclass(eq=False)
class Neural(Regressor):
    """A model that trains with torch, on a device that the harness may choose."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._wanted_device = "auto"
        self._used_devices: set[str] = set()  # shared with the copies for each field

    def use_device(self, device: str) -> None:
        """Where to train: "cpu", "cuda", or "auto" for the GPU only where a step is large."""
        if device == "cuda" and not has_gpu():
            raise BenchError("--device cuda needs a GPU and a CUDA build of torch; use --device cpu.")
        self._wanted_device = device

    @property
    def device(self) -> str:
        """Where the last fit trained, such as "cpu" or "cuda:1"."""
        return ", ".join(sorted(self._used_devices)) or "cpu"

    def _device(self, flops_per_step: float) -> str:
        """The torch device for a network whose step takes so many operations."""
        device, wanted = "cpu", self._wanted_device
        if wanted == "cuda" or (wanted == "auto" and flops_per_step > _GPU_WORTHY_FLOPS and has_gpu()):
            import torch

            # TF32 keeps three digits, which is coarser than many of the errors that we report.
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
            device = f"cuda:{worker_number() % torch.cuda.device_count()}"
        self._used_devices.add(device)
        return device


def has_gpu() -> bool:
    """Whether torch can use CUDA here. Asking loads torch."""
    import torch

    return torch.cuda.is_available()


@dataclass(frozen=True)
class Schedule:
    """How the trainer descends: `steps` batches of at most `batch` rows, at a peak learning `rate`."""

    steps: int
    batch: int
    rate: float
    decay: float = 0.0
    """Decoupled weight decay."""
    plain: bool = False
    """Ordinary Adam at a constant rate, in place of SOAP with a warm-up and a linear decay."""


def tuned_steps(samples: int, is_only_fit: bool = False) -> int:
    """The steps of a final fit. A network that makes no attempts before it gets their steps too.

    Copies and images of a sample count once, so augmentation buys no training time.
    """
    return round(_TUNED_STEPS * (2 if is_only_fit else 1) * max(1, samples / 256) ** 0.5)


def plain_schedule(samples: int, steps: int | None) -> Schedule:
    """The plain recipe: our reading of the paper, which gives no training details."""
    return Schedule(steps or round(10_000 * max(1, samples / 10_240) ** 0.5), 512, rate=1e-3, plain=True)
