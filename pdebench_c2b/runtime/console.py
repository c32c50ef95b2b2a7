"""Notices and progress, on standard error."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

_LOG_INTERVAL_SECONDS = 10
_dropped_interrupts: list[KeyboardInterrupt] = []


def printable(text: object) -> str:
    """One line without control characters, so that a name from a file cannot drive the terminal."""
    return "".join(char if char.isprintable() else " " if char.isspace() else "�" for char in str(text))


def percentage(error: float | None) -> str:
    """A fraction as a percentage of three digits, or "not measured" for None."""
    return "not measured" if error is None else f"{100 * error:.3g}%"


def notify(message: str) -> None:
    """Print `message` as one `printable` line on standard error."""
    print(printable(message), file=sys.stderr, flush=True)


def keep_dropped_interrupt(unraisable: Any) -> None:
    """A `sys.unraisablehook`. Python drops a Ctrl-C that lands in a finalizer, so `progress` raises it again."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        _dropped_interrupts.append(KeyboardInterrupt())
    else:
        sys.__unraisablehook__(unraisable)


@contextlib.contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished items: a bar on a terminal, an occasional line in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), MofNCompleteColumn(), "ETA", TimeRemainingColumn()
    started = logged = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, logged
        if _dropped_interrupts:
            raise _dropped_interrupts.pop()
        done += count
        bar.advance(task, count)
        now = time.monotonic()
        if not console.is_terminal and now - logged > _LOG_INTERVAL_SECONDS:
            logged = now
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            notify(f"{description}: {done}/{total}, ETA {left}")

    bar = Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        speed_estimate_period=3600,
        redirect_stdout=False,
    )
    task = bar.add_task(printable(description), total=total)
    with bar if console.is_terminal else contextlib.nullcontext():
        yield advance
