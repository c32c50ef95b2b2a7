"""Fits that hand out their gradient descents, so that those of several seeds can run as one.

Nothing here loads torch until a descent is run: a closed-form fit and a prediction do without it.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from pdebench_c2b.grid import Array
from pdebench_c2b.models.networks.budget import Schedule

if TYPE_CHECKING:
    from torch import nn

Fitted = TypeVar("Fitted")


@dataclass(frozen=True)
class Descent:
    """Train a new network to minimize the squared error from `inputs` to `targets`."""

    build: Callable[[], "nn.Module"]
    inputs: Array
    targets: Array
    schedule: Schedule
    seed: int
    weights: Array | None = None
    """Of the target's columns."""
    jitter: float = 0.0
    """The deviation of the noise that is added to the inputs at each step."""


Fitting: TypeAlias = Generator[Descent, "nn.Module", Fitted]
"""Yields each descent that it needs, and is sent the trained network."""


def completed(fittings: Sequence[Fitting[Fitted]], device: str) -> list[Fitted]:
    """Run the fits side by side, and train the descents that they wait for together."""
    results: dict[int, Fitted] = {}
    replies: dict[int, nn.Module | None] = dict.fromkeys(range(len(fittings)))
    while True:
        waiting = {}
        for index, network in replies.items():
            try:
                waiting[index] = next(fittings[index]) if network is None else fittings[index].send(network)
            except StopIteration as end:
                results[index] = end.value
        if not waiting:
            return [results[index] for index in range(len(fittings))]
        from pdebench_c2b.models.networks.stack import descend

        replies = dict(zip(waiting, descend(list(waiting.values()), device), strict=True))
