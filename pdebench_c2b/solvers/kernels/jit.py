"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}

# Numba's cache notices a change only in a kernel's own file, not in its callees, constants or options.
_SHARED_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("[!.]*.py")))
_DIGEST = hashlib.sha256(_SHARED_SOURCE).hexdigest()[:8]


def kernel(function: Callable[..., Any], signature: Any = None) -> Callable[..., Any]:
    """Compile a serial kernel, and keep it between runs until its own file or any in this folder changes.

    So it may use functions and constants from those files only. It compiles at its first call, or at once if it has
    a `signature`.
    """
    function.__qualname__ += f"_{_DIGEST}"  # the cache files take their names from it
    try:
        return numba.njit(signature, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no cache folder is writable
        return numba.njit(signature, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a piece of a kernel into its callers. It may use what a `kernel` may."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)
