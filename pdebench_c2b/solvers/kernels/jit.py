"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}

# Numba notices a change only in a kernel's own file, and every kernel also inlines simd.py.
_SIMD_DIGEST = hashlib.sha256(Path(__file__).with_name("simd.py").read_bytes()).hexdigest()[:8]


def kernel(function: Callable[..., Any], signature: Any = None) -> Callable[..., Any]:
    """Compile a serial kernel, and keep it between runs if any folder is writable.

    It compiles at its first call, or at once if it has a `signature`.
    """
    function.__qualname__ += f"_{_SIMD_DIGEST}"  # the cache files take their names from it
    try:
        return numba.njit(signature, cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(signature, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A piece of a kernel. It must lie in the file of its callers, or their cache would outlive it."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)
