"""Ridge regression with its penalty chosen by leave-one-out, in closed form.

A ridge fit is linear in the targets, Ŷ = HY, so leaving sample i out changes its residual to
(Y − HY)ᵢ / (1 − Hᵢᵢ). One decomposition gives H for every penalty.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.models.numerics.linalg import blocks, spread_rows, thin_svd

_LARGEST_SVD = 2**31
_SCORED_ROWS = 2048
_SCORED_COLUMNS = 64

Unseen = Callable[[Array], Array]
"""The prediction for each of the given training rows, by the fit that leaves that row out."""


@dataclass(frozen=True)
class RidgeFit:
    coefficients: Array
    intercept: Array
    penalty: float
    error: float
    """The mean relative leave-one-out error."""
    unseen: Unseen


class Smoother:
    """The residual maps I − H = P + U diag(λ / (squares + λ)) Uᵀ, where P projects on what no fit reaches.

    `basis` holds rows of the orthonormal U and `targets` the same rows, centred if there is an intercept.
    `mean_leverage` is 1/n with an intercept and 0 without. `projected` is UᵀY, needed if rows are missing.
    """

    def __init__(
        self,
        basis: Array,
        squares: Array,
        targets: Array,
        mean_leverage: float,
        projected: Array | None = None,
    ) -> None:
        self.basis, self.squares, self._leverages = basis, squares, basis**2
        self.projected = basis.T @ targets if projected is None else projected
        unreached = 1 - mean_leverage - self._leverages.sum(axis=1)
        # Where P vanishes, its rounding error would swamp the terms of a small penalty.
        self._unreached = np.where(unreached > 1e-10, unreached, 0)
        self._remainder = (targets - basis @ self.projected) * (self._unreached > 0)[:, None]

    def residuals(self, penalty: float) -> Array:
        """Each target less its prediction from the other samples."""
        shrinkage = penalty / (self.squares + penalty)
        residuals = self.basis @ (shrinkage[:, None] * self.projected)
        residuals += self._remainder
        residuals /= np.maximum(self._unreached + self._leverages @ shrinkage, 1e-300)[:, None]
        return residuals

    def best_penalty(self, sizes: Array, decades: int) -> tuple[float, float]:
        """The penalty, down to `decades` below the largest square, and its mean of ‖residual‖ / size."""
        largest = self.squares.max(initial=0) or 1.0

        @functools.cache
        def error(exponent: float) -> float:
            residuals = self.residuals(largest * 10**exponent)
            return float(np.mean(np.sqrt(np.einsum("ij,ij->i", residuals, residuals)) / sizes))

        # Strongest first, so that a tie takes the safer penalty.
        best: float = min(range(2, -decades - 1, -2), key=error)
        for step in (1, 0.5, 0.25):
            best = min((best + step, best, max(best - step, -decades)), key=error)
        return largest * 10**best, error(best)


def leave_out(
    basis: Callable[[Array], Array],
    squares: Array,
    projected: Array,
    penalty: float,
    targets: Array,
    intercept: bool,
) -> Unseen:
    def unseen(rows: Array) -> Array:
        centred = targets[rows] - targets.mean(axis=0) * intercept
        smoother = Smoother(basis(rows), squares, centred, intercept / len(targets), projected)
        return targets[rows] - smoother.residuals(penalty)

    return unseen


def sample_sizes(targets: Array, weights: Array | None = None) -> Array:
    """The norms that errors are relative to, with a floor so that no vanishing target decides a fit."""
    weights = np.ones(targets.shape[1]) if weights is None else weights
    norms = np.sqrt(np.einsum("ij,ij,j->i", targets, targets, weights))
    return np.maximum(norms, 0.05 * norms.mean() or 1.0)


def sketch(targets: Array, weights: Array | None = None) -> Array:
    """A few columns whose rows have about the weighted norms of `targets`, to make tuning cheap."""
    columns = targets.shape[1]
    roots = np.ones(columns) if weights is None else np.sqrt(weights)
    if columns <= _SCORED_COLUMNS:
        return targets * roots
    return targets @ (roots[:, None] * _random_signs(columns))


@functools.lru_cache(maxsize=4)
def _random_signs(rows: int) -> Array:
    return np.random.default_rng(0).choice([-1.0, 1.0], (rows, _SCORED_COLUMNS)) / np.sqrt(_SCORED_COLUMNS)


def fit_ridge(
    features: Array, targets: Array, weights: Array | None = None, intercept: bool = True
) -> RidgeFit:
    """The map `features @ coefficients + intercept`. `weights` are the quadrature weights of a target."""
    count, columns = features.shape
    if count > columns and count * columns**2 > _LARGEST_SVD:
        return fit_ridge_in_blocks(features.__getitem__, targets, weights, intercept)
    centre = features.mean(axis=0) * intercept
    centred = features - centre
    # A second pass removes the rounding error of the first, which would pass for a feature.
    basis, values, modes = thin_svd(centred - centred.mean(axis=0) if intercept else centred)
    mean, scored = targets.mean(axis=0) * intercept, sketch(targets, weights)
    smoother = Smoother(basis, values**2, scored - scored.mean(axis=0) * intercept, intercept / count)
    penalty, error = smoother.best_penalty(sample_sizes(targets, weights), decades=26)
    projected = basis.T @ targets - np.outer(basis.sum(axis=0), mean)
    coefficients = (modes.T * (values / (values**2 + penalty))) @ projected
    unseen = leave_out(basis.__getitem__, values**2, projected, penalty, targets, intercept)
    return RidgeFit(coefficients, mean - centre @ coefficients, penalty, error, unseen)


def fit_ridge_in_blocks(
    features: Callable[[Array | slice], Array], targets: Array, weights: Array | None, intercept: bool = True
) -> RidgeFit:
    """As `fit_ridge`, from the Gram matrix of features that are made a block of rows at a time."""
    count, rows = len(targets), spread_rows(len(targets), _SCORED_ROWS)
    scored, mean = features(rows), targets.mean(axis=0) * intercept
    shift = scored.mean(axis=0) * intercept  # near the mean, so that centring cancels few digits
    gram, moments = np.zeros((len(shift), len(shift))), np.zeros((len(shift), len(mean)))
    drift = np.zeros(len(shift))
    for block in blocks(count):
        shifted = features(block) - shift
        gram += shifted.T @ shifted
        moments += shifted.T @ (targets[block] - mean)
        drift += shifted.sum(axis=0) * (intercept / count)
    squares, vectors = np.linalg.eigh(gram - count * np.outer(drift, drift))
    kept = squares > max(squares[-1], 0) * 1e-14
    squares, whitening = squares[kept], vectors[:, kept] / np.sqrt(squares[kept])
    centre, projected = shift + drift, whitening.T @ moments
    smoother = Smoother(
        (scored - centre) @ whitening,
        squares,
        sketch(targets[rows] - mean, weights),
        intercept / count,
        sketch(projected, weights),
    )
    penalty, error = smoother.best_penalty(sample_sizes(targets[rows], weights), decades=20)
    coefficients = (whitening * (squares / (squares + penalty))) @ projected
    unseen = leave_out(
        lambda rows: (features(rows) - centre) @ whitening, squares, projected, penalty, targets, intercept
    )
    return RidgeFit(coefficients, mean - centre @ coefficients, penalty, error, unseen)
