"""A Dask cluster as the pool's executor. Tasks carry their data, so workers need no shared files."""

import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any, TypeVar

import cloudpickle

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.version import __version__
from pdebench_c2b.runtime.console import notify

Outcome = TypeVar("Outcome")

_CONNECT_SECONDS = 10
_POLL_SECONDS = 2
_TASKS_PER_WORKER = 2  # one runs while the next travels
_ONE_TASK_AT_A_TIME = threading.Lock()
"""A worker's threads share the random generators and thread limits that each task sets."""


class Cluster(Executor):
    """A connection to the Dask scheduler at `address`. Its workers must have this release installed."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise BenchError("--scheduler needs Dask: pip install '.[cluster]' in the checkout.") from None
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise BenchError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
        self._address = address
        self._executor = self._client.get_executor(pure=False)
        self._slot_count, self._polled, self._advice = 1, 0.0, ""

    def slots(self) -> list[Executor]:
        """This executor, once for each task to keep in flight. The list grows as workers join."""
        if time.monotonic() - self._polled > _POLL_SECONDS:
            self._polled = time.monotonic()
            try:
                threads = list(self._client.nthreads().values())
            except Exception as error:
                raise self._lost() from error
            advice = "" if threads else f"Waiting for workers to join {self._address}"
            if max(threads, default=1) > 1:
                advice = "A Dask worker runs one task at a time; for more, use `--nworkers N --nthreads 1`"
            if advice and advice != self._advice:
                notify(advice)
            self._advice = advice
            self._slot_count = max(self._slot_count, _TASKS_PER_WORKER * len(threads))
        return [self] * self._slot_count

    def submit(self, function: Callable[..., Outcome], /, *args: Any, **kwargs: Any) -> Future[Outcome]:
        """Start a call on a worker. Its future fails as a local one would, if it cannot travel or kills workers."""
        from distributed import KilledWorker

        def relay(remote: Future[Outcome]) -> None:
            error = self._lost() if remote.cancelled() else remote.exception()
            if error is None:
                local.set_result(remote.result())
            else:
                local.set_exception(BrokenExecutor() if isinstance(error, KilledWorker) else error)

        local: Future[Outcome] = Future()
        try:
            # As bytes, Dask does not take the task apart, and a user's model travels by value.
            payload = cloudpickle.dumps((function, args, kwargs))
        except (TypeError, pickle.PicklingError) as error:
            unsent = pickle.PicklingError()
            unsent.__cause__ = error
            local.set_exception(unsent)
        else:
            self._executor.submit(_call, __version__, payload).add_done_callback(relay)
        return local

    def close(self) -> None:
        """Disconnect, and leave the cluster running."""
        self._client.close()

    def _lost(self) -> BenchError:
        return BenchError(
            f"Lost the Dask scheduler at {self._address}; restart it and run this again to resume."
        )


def _call(version: str, payload: bytes) -> Any:
    """Runs on the worker."""
    if version != __version__:
        raise BenchError(f"A worker has pdebench-c2b {__version__}; install {version} there.")
    with _ONE_TASK_AT_A_TIME:
        function, args, kwargs = cloudpickle.loads(payload)
        return function(*args, **kwargs)
