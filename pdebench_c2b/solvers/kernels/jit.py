"""How kernels are compiled and cached, for all lanes and for one."""

import contextlib
import contextvars
import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

from pdebench_c2b.solvers.kernels.simd import LANES, viewer

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}

# Numba's cache notices a change only in a kernel's own file, not in its callees, constants or options.
_SHARED_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("[!.]*.py")))
_DIGEST = hashlib.sha256(_SHARED_SOURCE).hexdigest()[:8]

_width = contextvars.ContextVar("width", default=LANES)
lane_count = _width.get
"""How many lanes arrays and kernels have now."""


@contextlib.contextmanager
def lanes_for(systems: int) -> Iterator[None]:
    """Give a lone system one lane in this block, and any other number all of them."""
    token = _width.set(1 if systems == 1 else LANES)
    try:
        yield
    finally:
        _width.reset(token)


def kernel(function: Callable[..., Any], signature: Any = None) -> Callable[..., Any]:
    """Compile a serial kernel, and keep it between runs until its own file or any in this folder changes.

    So it may use functions and constants from those files only. It compiles at its first call with each `lane_count`.
    """

    @functools.cache
    def compiled(width: int) -> Any:
        names = function.__globals__ | {"lanes": viewer(width, has_lane_axis=True)}
        copy = FunctionType(function.__code__, names)
        copy.__qualname__ += f"_{width}_{_DIGEST}"  # the cache files take their names from it
        try:
            return numba.njit(signature, cache=True, **_OPTIONS)(copy)
        except RuntimeError:  # no cache folder is writable
            return numba.njit(signature, **_OPTIONS)(copy)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled(lane_count())(*arguments)

    call.compiled = compiled  # type: ignore[attr-defined]
    return call


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a piece of a kernel into its callers. It may use what a `kernel` may, except `lanes`."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)
