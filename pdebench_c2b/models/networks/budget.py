"""How long and how fast a network trains. The budget is the same for every architecture."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

Recipe = Literal["tuned", "plain"]
Size = Annotated[int, Meta(ge=1, le=4096)]
Steps = Annotated[int, Meta(ge=1, le=10**8)]

BATCH = 256
FITS_IN_A_BUDGET = 4
"""The tuned recipe makes up to three trials and a final fit. A network fitted once gets all their steps."""
_PLAIN_STEPS, _TUNED_STEPS = 10_000, 350


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    rate: float
    decay: float = 0.0
    """Decoupled weight decay."""
    plain: bool = False
    """Ordinary Adam at a constant rate, in place of SOAP with a warm-up and a linear decay."""


def budget(recipe: Recipe, samples: int, steps: int | None) -> int:
    """The steps of a fit. They grow once a batch no longer holds the samples."""
    usual = _PLAIN_STEPS if recipe == "plain" else _TUNED_STEPS
    return steps or round(usual * max(1, samples / (40 * BATCH if recipe == "plain" else BATCH)) ** 0.5)


def plain_schedule(samples: int, steps: int | None) -> Schedule:
    return Schedule(budget("plain", samples, steps), 2 * BATCH, rate=1e-3, plain=True)
