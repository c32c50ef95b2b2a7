"""What the timing studies share."""

import contextlib
import io
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from pdebench_c2b.report.sheets import Sheet, as_markdown

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """The outcome of `work`, with its notices silenced, and its wall-clock seconds."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        started = time.perf_counter()
        return work(), time.perf_counter() - started


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(as_markdown(Sheet(title, header, list(rows))), flush=True)
