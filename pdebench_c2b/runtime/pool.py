"""Run tasks in this process, in local worker processes or on a Dask cluster, each on one thread."""

import contextlib
import functools
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
from threadpoolctl import ThreadpoolController

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.limits import MAX_WORKERS, whole_number

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_ATTEMPTS = 2
_WORKER_NUMBER = "C2B_WORKER"
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    # glibc would hand each large tensor back to the system, and fault it in again at the next step.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # importing torch is not a leak
}


class WorkerError(BenchError):
    """A task cannot travel to a worker, or ended one each time that it was tried."""


@dataclass(frozen=True)
class Pool:
    """Where tasks run: `workers` local processes (by default one a core), or the cluster at `scheduler`."""

    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            whole_number("workers", self.workers, 1, MAX_WORKERS)
        if not isinstance(self.scheduler, str | None) or self.scheduler == "":
            raise BenchError(f"scheduler must be an address such as tcp://host:8786, not {self.scheduler!r}.")

    def map(
        self, function: Callable[[Task], Outcome], tasks: Iterable[Task], count: int, ordered: bool = False
    ) -> Generator[tuple[Task, Outcome | WorkerError], None, None]:
        """Yield each of the `count` tasks with `function(task)`, as they finish or else `ordered` as given.

        A task that cannot travel, or that kills its worker twice, has a `WorkerError` as its outcome. An error
        that `function` raises is raised here. One worker means this process. Only a few tasks are in memory at a time.
        """
        if not count:
            return
        if self.scheduler is not None:
            from pdebench_c2b.runtime.cluster import Cluster

            with contextlib.closing(Cluster(self.scheduler)) as cluster:
                yield from _dispatch(function, tasks, cluster.slots, ordered)
            return
        from loky import cpu_count  # honours affinity masks and container quotas

        workers = min(self.workers or cpu_count(), count)
        if workers == 1:
            yield from ((task, function(task)) for task in tasks)
            return
        with contextlib.ExitStack() as stack:
            processes = [
                stack.enter_context(contextlib.closing(_Process(number))) for number in range(workers)
            ]
            yield from _dispatch(function, tasks, lambda: processes, ordered)


def worker_number() -> int:
    """Which of the local workers this process is, from 0. It spreads them over the GPUs."""
    return int(os.environ.get(_WORKER_NUMBER, 0))


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS, OpenMP and torch to one thread for the block. It misses libraries imported inside the block."""
    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(_controller(len(sys.modules)).limit(limits=1))
        yield


@functools.lru_cache(maxsize=1)
def _controller(_imported_modules: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so the count of modules is a key that changes only on import."""
    return ThreadpoolController()


def _dispatch(
    function: Callable[[Task], Outcome],
    tasks: Iterable[Task],
    slots: Callable[[], Sequence[Executor]],
    ordered: bool,
) -> Iterator[tuple[Task, Outcome | WorkerError]]:
    """Keep one task running in each slot. `slots` is asked again in each round, since a cluster can grow."""
    waiting = enumerate(tasks)
    running: dict[Future[Outcome], tuple[int, Task, int, int]] = {}  # position, task, slot, attempt
    finished: dict[int, tuple[Task, Outcome | WorkerError]] = {}  # by position
    delivered = 0
    while True:
        executors = slots()
        busy = {slot for _, _, slot, _ in running.values()}
        if len(finished) < 4 * len(executors) or not running:  # bounds memory behind a slow task
            idle = [slot for slot in range(len(executors)) if slot not in busy]
            for slot, (position, task) in zip(idle, waiting, strict=False):
                running[executors[slot].submit(function, task)] = position, task, slot, 1
        progressed = False
        while finished and (not ordered or delivered in finished):
            yield finished.pop(delivered if ordered else next(iter(finished)))
            delivered, progressed = delivered + 1, True
        if not running and not progressed:
            return
        for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
            position, task, slot, attempt = running.pop(future)
            try:
                finished[position] = task, future.result()
            except pickle.PicklingError as error:
                detail = str(error.__cause__).strip('\n"').splitlines()[-1]
                cause = f"Cannot send this to a worker ({detail}); use --workers 1."
                finished[position] = task, WorkerError(cause)
            except BrokenExecutor:
                if attempt < _ATTEMPTS:
                    running[executors[slot].submit(function, task)] = position, task, slot, attempt + 1
                else:
                    cause = "A worker process crashed or ran out of memory; try fewer --workers."
                    finished[position] = task, WorkerError(cause)


class _Process(Executor):
    """One worker that restarts after it dies, so that its death costs no other worker's task."""

    def __init__(self, number: int) -> None:
        self._environment = _WORKER_ENVIRONMENT | {_WORKER_NUMBER: str(number)}
        self._start()

    def _start(self) -> None:
        from loky import ProcessPoolExecutor

        self._executor = ProcessPoolExecutor(
            1, initializer=follow_parent, initargs=(os.getpid(),), env=self._environment
        )

    def submit(self, function: Callable[..., Outcome], /, *args: Any, **kwargs: Any) -> Future[Outcome]:
        """Start a call, on a new process if the last one died."""
        with interrupts_blocked():
            try:
                return self._executor.submit(function, *args, **kwargs)
            except BrokenExecutor:
                self._start()
                return self._executor.submit(function, *args, **kwargs)

    def close(self) -> None:
        """End the process, even in the middle of a task."""
        self._executor.shutdown(kill_workers=True)


@contextlib.contextmanager
def interrupts_blocked() -> Iterator[None]:
    """A worker inherits the block, so Ctrl-C reaches the parent alone, even while the worker starts."""
    if os.name != "posix":
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def follow_parent(parent: int) -> None:
    """Make a worker ignore Ctrl-C, and exit when its `parent` process does."""

    def watch() -> None:
        while psutil.Process().ppid() == parent and psutil.pid_exists(parent):
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
