"""Run one task in a process of its own, so that it leaves no state behind and can be stopped."""

import contextlib
import importlib
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from typing import IO, NoReturn, TypeVar

import cloudpickle
import psutil

from pdebench_c2b.runtime.console import notify
from pdebench_c2b.runtime.pool import WorkerError, follow_parent, interrupts_blocked

Outcome = TypeVar("Outcome")

_FIRST_NOTICE_SECONDS = 60
_SAFE_TO_PRELOAD = {"numba", "numpy", "pdebench_c2b", "scipy", "skimage", "sklearn", "torch", "xarray"}


def run_apart(
    task: Callable[[], Outcome], prepare: Callable[[], object], limit: float | None, label: str
) -> Outcome:
    """What `task` returns. A crash, or more than `limit` seconds after `prepare`, raises a `WorkerError`.

    `prepare` imports what the task needs. A long wait is announced under `label`.
    """
    with tempfile.TemporaryFile() as channel, contextlib.ExitStack() as stack:
        if is_forked := _can_fork():
            prepare()
        with interrupts_blocked():
            process = _forked(task, channel) if is_forked else _spawned(task, prepare, channel)
            stack.callback(_end, process)
        status = _wait(process, channel, limit, label)
        if status:
            cause = f"signal {signal.Signals(-status).name}" if status < 0 else f"exit code {status}"
            raise WorkerError(
                f"Its process crashed or ran out of memory ({cause}); try --debug, or fewer --workers."
            )
        channel.seek(1)
        try:
            outcome, modules = pickle.load(channel)
        except EOFError:
            raise WorkerError("Its process exited before the work was done; try --debug.") from None
    # The next fork then starts with them. torch's optimizers alone import for over a second.
    for name in modules if is_forked else ():
        if name not in sys.modules and name.partition(".")[0] in _SAFE_TO_PRELOAD:
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                importlib.import_module(name)
    return outcome


def _can_fork() -> bool:
    """Neither CUDA nor the system libraries of macOS survive a fork."""
    torch = sys.modules.get("torch")
    return sys.platform == "linux" and not (torch and torch.cuda.device_count())


def _forked(task: Callable[[], object], channel: IO[bytes]) -> psutil.Process:
    parent = os.getpid()
    # Python warns of other threads' locks. The child needs only those of the streams, which it opens anew.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    return psutil.Process(child) if child else _serve(task, channel, parent)


def _spawned(task: Callable[[], object], prepare: Callable[[], object], channel: IO[bytes]) -> psutil.Process:
    with tempfile.TemporaryFile() as payload:
        try:
            cloudpickle.dump((task, prepare, os.getpid()), payload)
        except (TypeError, pickle.PicklingError) as error:
            raise WorkerError(f"Cannot send this to a process of its own ({error}).") from None
        payload.seek(0)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        return psutil.Popen([sys.executable, "-m", __name__], stdin=payload, stdout=channel, env=environment)


def _serve(task: Callable[[], object], channel: IO[bytes], parent: int) -> NoReturn:
    """Write one byte to say that the clock starts, and then the outcome."""
    status = 1
    try:
        follow_parent(parent)
        os.dup2(2, 1)
        sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="replace", closefd=False)  # noqa: SIM115
        os.write(channel.fileno(), b".")
        pickle.dump((task(), list(sys.modules)), channel)
        channel.flush()
        sys.stderr.flush()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _wait(process: psutil.Process, channel: IO[bytes], limit: float | None, label: str) -> int:
    started, next_notice = time.monotonic(), _FIRST_NOTICE_SECONDS
    while True:
        with contextlib.suppress(psutil.TimeoutExpired):
            return process.wait(0.02) or 0
        if not os.fstat(channel.fileno()).st_size:
            started = time.monotonic()
        seconds = time.monotonic() - started
        if limit is not None and seconds > limit:
            raise WorkerError(f"It ran past the time limit of {limit:g} s; raise --time-limit.")
        if seconds > next_notice:
            notify(
                f"{label} has run for {next_notice // 60} min" + "; --time-limit would end it" * (not limit)
            )
            next_notice *= 2


def _end(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def _serve_spawned() -> NoReturn:
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # an import may print
    task, prepare, parent = pickle.load(sys.stdin.buffer)
    prepare()
    _serve(task, channel, parent)


if __name__ == "__main__":
    _serve_spawned()
