"""Geometry that several problems share."""

import numpy as np

from pdebench_c2b.grid import Array


def covered(low: Array, high: Array, cells: int) -> Array:
    """The fraction of each of `cells` equal cells of [0, 1] that lies in [low, high]: (..., cells)."""
    left = np.arange(cells)
    return np.clip(high[..., None] * cells - left, 0, 1) - np.clip(low[..., None] * cells - left, 0, 1)


def series(coefficients: Array, basis: Array) -> Array:
    """Σₖ coefficients[:, k] · basis[k]. One product for each sample keeps its rounding its own."""
    return (np.ascontiguousarray(coefficients, dtype=float)[:, None, :] @ basis)[:, 0]
