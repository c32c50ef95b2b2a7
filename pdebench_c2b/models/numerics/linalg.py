"""Linear algebra that several models share."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pdebench_c2b.core.grid import Array

_LARGEST_SVD = 2**27


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The SVD without the singular values that are rounding error."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = values > values[:1] * 1e-14 * np.sqrt(max(matrix.shape))
    return left[:, kept], values[kept], right[kept]


def gram_spectrum(gram: Array) -> tuple[Array, Array]:
    """The rising eigenvalues of a Gram matrix and their vectors, without those that are rounding error."""
    squares, vectors = np.linalg.eigh(gram)
    kept = squares > max(squares[-1], 0) * 1e-14
    return squares[kept], vectors[:, kept]


def principal_components(centred: Array, most: int | None = None) -> tuple[Array, Array]:
    """The deviations along the leading principal directions, and those directions as rows."""
    rows, columns = centred.shape
    if rows * columns * min(rows, columns) <= _LARGEST_SVD:
        _, values, modes = thin_svd(centred)
    else:
        # The Gram matrix is several times faster, and loses only directions below 1e-7 of the largest.
        squares, vectors = gram_spectrum(centred.T @ centred if rows >= columns else centred @ centred.T)
        kept = np.arange(len(squares))[::-1][:most]
        values = np.sqrt(squares[kept])
        modes = vectors[:, kept].T if rows >= columns else (vectors[:, kept] / values).T @ centred
    modes = modes[:most]
    # LAPACK's signs differ between machines, and a network would start elsewhere with them.
    signs = np.copysign(1, modes @ np.random.default_rng(0).standard_normal(columns))
    return values[:most] / np.sqrt(rows), modes * signs[:, None]


def squared_distances(ours: Array, theirs: Array) -> Array:
    """Between the rows of (m, d) and of (n, d), as (m, n)."""
    squared = ours @ theirs.T
    squared *= -2
    squared += np.einsum("ij,ij->i", ours, ours)[:, None]
    squared += np.einsum("ij,ij->i", theirs, theirs)
    return np.maximum(squared, 0, out=squared)


def blocks(count: int, size: int = 2048) -> list[slice]:
    """Consecutive slices that cover `count` rows, to bound the memory of work on each."""
    return [slice(start, start + size) for start in range(0, count, size)]


def spread_rows(count: int, most: int) -> Array:
    """At most `most` of `count` rows, at random so that the order of the samples does not matter."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most]) if count > most else np.arange(count)


@dataclass(frozen=True)
class TargetBasis:
    """A target is about `mean + scores @ functions`. The scores have a mean squared norm of 1."""

    mean: Array
    functions: Array
    scores: Array

    @classmethod
    def of(cls, targets: Array, weights: Array, most: int) -> Self:
        """The leading principal components under the quadrature `weights`."""
        mean, roots = targets.mean(axis=0), np.sqrt(weights)
        weighted = (targets - mean) * roots
        deviations, modes = principal_components(weighted, most)
        modes = modes[deviations > 1e-13 * np.sqrt(np.einsum("ij,ij->", targets, targets) / len(targets))]
        if not len(modes):  # constant targets
            return cls(mean, np.zeros((1, len(mean))), np.zeros((len(targets), 1)))
        scale = np.linalg.norm(deviations)
        return cls(mean, scale * modes / np.where(roots > 0, roots, np.inf), weighted @ modes.T / scale)
