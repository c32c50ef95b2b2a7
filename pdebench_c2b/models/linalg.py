"""Linear algebra that several models share."""

from dataclasses import dataclass

import numpy as np

from pdebench_c2b.grid import Array

_LARGEST_SVD = 2**27
_PENALTIES = 10.0 ** np.arange(2, -26.1, -0.25)
"""Relative to the largest squared singular value, strongest first so that a tie takes the safer one."""


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The SVD without the singular values that are rounding error."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = values > values[:1] * 1e-14 * np.sqrt(max(matrix.shape))
    return left[:, kept], values[kept], right[kept]


def principal_components(centred: Array, most: int | None = None) -> tuple[Array, Array]:
    """The deviations along the leading principal directions, and those directions as rows."""
    rows, columns = centred.shape
    if rows * columns * min(rows, columns) <= _LARGEST_SVD:
        _, values, modes = thin_svd(centred)
    else:
        # The Gram matrix is several times faster, and loses only directions below 1e-7 of the largest.
        squares, vectors = np.linalg.eigh(centred.T @ centred if rows >= columns else centred @ centred.T)
        kept = np.flatnonzero(squares > squares[-1] * 1e-14)[::-1][:most]
        values = np.sqrt(squares[kept])
        modes = vectors[:, kept].T if rows >= columns else (vectors[:, kept] / values).T @ centred
    return values[:most] / np.sqrt(rows), modes[:most]


def squared_distances(ours: Array, theirs: Array) -> Array:
    squared = ours @ theirs.T
    squared *= -2
    squared += np.einsum("ij,ij->i", ours, ours)[:, None]
    squared += np.einsum("ij,ij->i", theirs, theirs)
    return np.maximum(squared, 0, out=squared)
