"""How long and how fast a network trains. The budget is the same for every architecture."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

Recipe = Literal["tuned", "plain"]
Size = Annotated[int, Meta(ge=1, le=4096)]
Steps = Annotated[int, Meta(ge=1, le=10**8)]

_TUNED_STEPS = 800


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    rate: float
    decay: float = 0.0
    """Decoupled weight decay."""
    plain: bool = False
    """Ordinary Adam at a constant rate, in place of SOAP with a warm-up and a linear decay."""


def tuned_steps(samples: int, is_only_fit: bool = False) -> int:
    """The steps of a final fit. A network that makes no trials before it gets their steps too.

    Copies and images of a sample count once, so augmentation buys no training time.
    """
    return round(_TUNED_STEPS * (2 if is_only_fit else 1) * max(1, samples / 256) ** 0.5)


def plain_schedule(samples: int, steps: int | None) -> Schedule:
    return Schedule(steps or round(10_000 * max(1, samples / 10_240) ** 0.5), 512, rate=1e-3, plain=True)
