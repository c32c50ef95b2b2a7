"""The stated limits, and checks that refuse an argument before any work or allocation."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral, Real
from pathlib import Path, PurePosixPath
from typing import Any

import psutil

from pdebench_c2b.core.errors import BenchError

MAX_MESH = 4096
MAX_RESOLUTION = 4096
MAX_REFINED_POINTS = 512**2
"""The most points that refinement gives a solver's grid. A user may set a finer one."""
MAX_SAMPLES = 10_000_000
MAX_SAMPLE_VALUES = 2**26
MAX_SEED = 2**32 - 1
MAX_SEEDS = 1000
MAX_WORKERS = 1024
MAX_NOISE = 10

_SYSTEM_ROOT = Path("/")
# For each controller: the file of its limit, that of its usage, and the prefix of the keys in memory.stat.
_QUOTA_FILES = {
    "": ("memory.max", "memory.current", b""),  # cgroup v2
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", b"total_"),  # cgroup v1
}


class MemoryShortageError(BenchError):
    """The work is valid, but does not fit in this machine's free memory."""


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int, or refuse it unless it is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise BenchError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def noise_level(name: str, value: object) -> float:
    """Return `value` as a float, or refuse it unless it is a number from 0 to `MAX_NOISE`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= MAX_NOISE:
        raise BenchError(f"{name} must be a fraction from 0 to {MAX_NOISE} (0.01 is 1%), not {value!r}.")
    return abs(float(value))  # -0.0 would name another trial


def share(name: str, value: object) -> float:
    """Return `value` as a float, or refuse it unless it is at least 0 and below 1."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise BenchError(f"{name} must be a share from 0 to below 1 (0.1 is 10%), not {value!r}.")
    return abs(float(value))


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


def require_memory(needed: float, purpose: str, remedy: str) -> None:
    """Raise `MemoryShortageError` unless `needed` bytes are free. Its message names `purpose` and `remedy`."""
    # Small needs pass unchecked: asking the system costs more than a small solve.
    if needed > 2**26 and needed > (free := free_memory()):
        shortage = f"{readable_bytes(needed)} of memory and {readable_bytes(free)} is free"
        raise MemoryShortageError(f"{purpose} needs {shortage}; {remedy}.")


def require_disk(needed: float, folder: Path, remedy: str) -> None:
    """Refuse unless `needed` bytes are free in `folder`, which must exist. The message ends with `remedy`."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise BenchError(
            f"This needs {readable_bytes(needed)} in {folder} and {readable_bytes(free)} is free; {remedy}."
        )


def free_memory() -> int:
    """Bytes that this process can still allocate, under `ulimit -v` and a container's or job's quota too."""
    free = min([psutil.virtual_memory().available, *_left_of_quotas()])
    if os.name == "posix":
        import resource

        cap = resource.getrlimit(resource.RLIMIT_AS)[0]
        if cap != resource.RLIM_INFINITY:
            free = min(free, cap - psutil.Process().memory_info().vms)
    return max(free, 0)


def _left_of_quotas() -> Iterator[int]:
    """The bytes that each Linux control group around this process has left. The file cache counts as free."""
    listing = _SYSTEM_ROOT / "proc/self/cgroup"
    for line in listing.read_bytes().splitlines() if listing.exists() else ():
        _, controller, group = os.fsdecode(line).split(":", 2)
        if controller not in _QUOTA_FILES:
            continue
        limit, usage, prefix = _QUOTA_FILES[controller]
        # A container mounts its own group as the root, and a job's limit may lie on a parent.
        for place in PurePosixPath(group), *PurePosixPath(group).parents:
            folder = _SYSTEM_ROOT / "sys/fs/cgroup" / controller / place.relative_to("/")
            with contextlib.suppress(OSError, ValueError):  # no such group, or its limit is "max"
                counts = dict(map(bytes.split, (folder / "memory.stat").read_bytes().splitlines()))
                cached = sum(int(counts.get(prefix + kind, 0)) for kind in (b"active_file", b"inactive_file"))
                yield int((folder / limit).read_bytes()) - int((folder / usage).read_bytes()) + cached


def readable_bytes(count: float) -> str:
    """A size in decimal units, such as "1.5 GB"."""
    from rich.filesize import decimal

    return decimal(int(count))
