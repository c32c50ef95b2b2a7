"""Collect the training curves of one fit, however deep in the model its descents run."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

Curves = dict[str, dict[int, float]]
"""By name, the value at each recorded step."""

_curves: ContextVar[Curves] = ContextVar("curves")


@contextlib.contextmanager
def recording() -> Iterator[Curves]:
    """Yield the curves that are begun in the block."""
    token = _curves.set({})
    try:
        yield _curves.get()
    finally:
        _curves.reset(token)


def new_curve(name: str) -> dict[int, float]:
    """An empty curve to fill. It replaces one of the same name, so a final fit outlives the attempts before it."""
    curve = _curves.get({})[name] = {}
    return curve
