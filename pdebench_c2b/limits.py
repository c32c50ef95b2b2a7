"""The stated limits, and checks that refuse an argument before any work or allocation."""

import os
import shutil
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import psutil

from pdebench_c2b.errors import BenchError

MAX_MESH = 4096
MAX_RESOLUTION = 4096
MAX_SAMPLES = 10_000_000
MAX_SAMPLE_VALUES = 2**26
MAX_SEED = 2**32 - 1
MAX_SEEDS = 1000
MAX_WORKERS = 1024
MAX_NOISE = 10


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int, or refuse it unless it is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise BenchError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def noise_level(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= MAX_NOISE:
        raise BenchError(f"{name} must be a fraction from 0 to {MAX_NOISE} (0.01 is 1%), not {value!r}.")
    return abs(float(value))  # -0.0 would name another trial


def listed(values: Any) -> list[Any]:
    """One value, several or None as a list without repeats."""
    if values is None:
        return []
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        return [values]
    unique: list[Any] = []
    for value in values:
        if value not in unique:
            unique.append(value)
    return unique


def free_memory() -> int:
    """Bytes that this process can still allocate, under `ulimit -v` too."""
    free = psutil.virtual_memory().available
    if os.name == "posix":
        import resource

        cap = resource.getrlimit(resource.RLIMIT_AS)[0]
        if cap != resource.RLIM_INFINITY:
            free = min(free, cap - psutil.Process().memory_info().vms)
    return free


def require_memory(needed: float, purpose: str, remedy: str) -> None:
    # Asking the system costs more than a small solve.
    if needed > 2**26 and needed > (free := free_memory()):
        shortage = f"{readable_bytes(needed)} of memory and {readable_bytes(free)} is free"
        raise BenchError(f"{purpose} needs {shortage}; {remedy}.")


def require_disk(needed: float, folder: Path, remedy: str) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise BenchError(
            f"This needs {readable_bytes(needed)} in {folder} and {readable_bytes(free)} is free; {remedy}."
        )


def readable_bytes(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))
