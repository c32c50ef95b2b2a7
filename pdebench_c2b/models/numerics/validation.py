"""Ridge regression with its penalty chosen by leaving out one sample at a time, in closed form.

`groups` holds one integer for each row. Copies and images of one sample share it, and are left out together.
A ridge fit is linear in the targets, Ŷ = HY, so leaving out the rows B of a sample's group changes their
residuals to (I − H_BB)⁻¹ (Y − HY)_B. One decomposition gives H for every penalty.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.models.numerics.linalg import blocks, gram_spectrum, thin_svd

_LARGEST_SVD = 2**31
_WIDEST_MAP = 8192
"""With more features than this, and than samples, a map is kept as weights on the samples."""
_SCORED_ROWS = 2048
_SCORED_COLUMNS = 64

Unseen = Callable[[Array], Array]
"""For training rows that make up whole groups, the prediction of each by the fit that leaves its group out."""


@dataclass(frozen=True)
class RidgeFit:
    """`features @ coefficients + intercept`, with coefficients (feature, cell)."""

    factors: dict[str, Array]
    """The `coefficients`, or for many features, centred `points` (sample, feature) and `weights` (sample, cell)."""
    intercept: Array
    penalty: float
    error: float
    """The mean relative leave-one-out error."""
    unseen: Unseen

    @property
    def coefficients(self) -> Array:
        factors = self.factors
        return factors["points"].T @ factors["weights"] if "points" in factors else factors["coefficients"]

    @property
    def state(self) -> dict[str, Array]:
        """What `predict_ridge` needs."""
        return self.factors | {"intercept": self.intercept}


def predict_ridge(state: dict[str, Array], features: Array) -> Array:
    """Flat targets, from the `state` of a fit."""
    if "points" in state:
        return features @ state["points"].T @ state["weights"] + state["intercept"]
    return features @ state["coefficients"] + state["intercept"]


class Smoother:
    """The residual maps I − H = P + U diag(λ / (squares + λ)) Uᵀ, where P projects on what no fit reaches.

    `basis` holds rows of the orthonormal U, `targets` the same rows, centred, and `groups` their groups.
    `count` is the number of all rows. `projected` is UᵀY, needed if some are missing.
    """

    def __init__(
        self,
        basis: Array,
        squares: Array,
        targets: Array,
        groups: Array,
        count: int,
        projected: Array | None = None,
    ) -> None:
        self.squares = squares
        self.projected = basis.T @ targets if projected is None else projected
        remainder = targets - basis @ self.projected
        self._shape, self._stacks = targets.shape, []
        for rows in by_size(groups):
            own = basis[rows]
            # Where P vanishes, its rounding error would swamp the terms of a small penalty. Along the
            # eigenvectors of a group's block of P, those zeros can be made exact.
            unreached, turn = np.linalg.eigh(np.eye(rows.shape[1]) - 1 / count - own @ own.mT)
            unreached[unreached < 1e-10] = 0
            left_over = turn.mT @ remainder[rows] * (unreached > 0)[..., None]
            self._stacks.append((rows, turn, turn.mT @ own, unreached, left_over))

    def residuals(self, penalty: float) -> Array:
        """Each target less its prediction from the other groups."""
        shrinkage = penalty / (self.squares + penalty)
        residuals = np.empty(self._shape)
        for rows, turn, basis, unreached, left_over in self._stacks:
            shrunk = basis * shrinkage
            fitted = left_over + np.tensordot(shrunk, self.projected, 1)
            block = shrunk @ basis.mT + (unreached[..., None] + 1e-300) * np.eye(rows.shape[1])
            # Solving one equation at a time through LAPACK would take most of a kernel's search.
            residuals[rows] = (
                turn * fitted / block if rows.shape[1] == 1 else turn @ np.linalg.solve(block, fitted)
            )
        return residuals

    def best_penalty(self, sizes: Array, decades: int) -> tuple[float, float]:
        """The penalty, down to `decades` below the largest square, and its mean of ‖residual‖ / size."""
        largest = self.squares.max(initial=0) or 1.0

        @functools.cache
        def error(exponent: float) -> float:
            residuals = self.residuals(largest * 10**exponent)
            mean = np.mean(np.sqrt(np.einsum("ij,ij->i", residuals, residuals)) / sizes)
            return float(f"{mean:.9g}")  # so that rounding error breaks no tie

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
    groups: Array,
) -> Unseen:
    """The leave-one-out predictions of a ridge fit. `basis` gives rows of U, as in `Smoother`."""

    def unseen(rows: Array) -> Array:
        centred = targets[rows] - targets.mean(axis=0)
        smoother = Smoother(basis(rows), squares, centred, groups[rows], len(targets), projected)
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


def fit_ridge(features: Array, targets: Array, groups: Array, weights: Array | None = None) -> RidgeFit:
    """The map `features @ coefficients + intercept`. `weights` are the quadrature weights of a target."""
    count, columns = features.shape
    if count > columns and count * columns**2 > _LARGEST_SVD:
        return fit_ridge_in_blocks(features.__getitem__, targets, groups, weights)
    centre = features.mean(axis=0)
    centred = features - centre
    centred -= centred.mean(axis=0)  # the rounding error of the first pass would pass for a feature
    is_wide = columns > max(count, _WIDEST_MAP)
    if is_wide:
        squares, basis = gram_spectrum(centred @ centred.T)
    else:
        basis, values, modes = thin_svd(centred)
        squares = values**2
    mean, scored = targets.mean(axis=0), sketch(targets, weights)
    smoother = Smoother(basis, squares, scored - scored.mean(axis=0), groups, count)
    penalty, error = smoother.best_penalty(sample_sizes(targets, weights), decades=26)
    projected = basis.T @ targets - np.outer(basis.sum(axis=0), mean)
    if is_wide:
        factors = {"points": centred, "weights": (basis / (squares + penalty)) @ projected}
    else:
        factors = {"coefficients": (modes.T * (values / (squares + penalty))) @ projected}
    unseen = leave_out(basis.__getitem__, squares, projected, penalty, targets, groups)
    return RidgeFit(factors, predict_ridge(factors | {"intercept": mean}, -centre), penalty, error, unseen)


def fit_ridge_in_blocks(
    features: Callable[[Array | slice], Array], targets: Array, groups: Array, weights: Array | None
) -> RidgeFit:
    """As `fit_ridge`, from the Gram matrix of features that are made a block of rows at a time."""
    count, rows = len(targets), spread_groups(groups, _SCORED_ROWS)
    scored, mean = features(rows), targets.mean(axis=0)
    shift = scored.mean(axis=0)  # near the mean, so that centring cancels few digits
    gram, moments = np.zeros((len(shift), len(shift))), np.zeros((len(shift), len(mean)))
    drift = np.zeros(len(shift))
    for block in blocks(count):
        shifted = features(block) - shift
        gram += shifted.T @ shifted
        moments += shifted.T @ (targets[block] - mean)
        drift += shifted.sum(axis=0) / count
    squares, vectors = gram_spectrum(gram - count * np.outer(drift, drift))
    whitening = vectors / np.sqrt(squares)
    centre, projected = shift + drift, whitening.T @ moments
    smoother = Smoother(
        (scored - centre) @ whitening,
        squares,
        sketch(targets[rows] - mean, weights),
        groups[rows],
        count,
        sketch(projected, weights),
    )
    penalty, error = smoother.best_penalty(sample_sizes(targets[rows], weights), decades=20)
    coefficients = (whitening * (squares / (squares + penalty))) @ projected
    unseen = leave_out(
        lambda rows: (features(rows) - centre) @ whitening, squares, projected, penalty, targets, groups
    )
    return RidgeFit({"coefficients": coefficients}, mean - centre @ coefficients, penalty, error, unseen)


def representatives(groups: Array) -> Array:
    """The first row of each group, in order."""
    return np.sort(np.unique(groups, return_index=True)[1])


def shuffled_ranks(groups: Array, seed: int) -> Array:
    """For each row, the place of its group in a random order: `ranks < k` picks k whole groups."""
    labels, index = np.unique(groups, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(labels))[index]


def spread_groups(groups: Array, most: int) -> Array:
    """The rows of random whole groups: as many groups as fit in `most` rows, but at least one."""
    ranks = shuffled_ranks(groups, 0)
    return np.flatnonzero(ranks < max(1, np.searchsorted(np.bincount(ranks).cumsum(), most, side="right")))


def by_size(groups: Array) -> list[Array]:
    """For each size that occurs, the rows of all groups of that size, as (group, member)."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]
