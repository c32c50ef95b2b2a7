"""Kernel ridge regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.linalg import blas, lapack

from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import require_memory
from pdebench_c2b.core.settings import Range
from pdebench_c2b.models.base import Rows, Sampling, State, part, prefixed
from pdebench_c2b.models.numerics.linalg import blocks, spread_rows, squared_distances
from pdebench_c2b.models.numerics.scaling import scaled, scalings
from pdebench_c2b.models.numerics.spread import draws, held_out_evidence, rows_needed, strengths
from pdebench_c2b.models.numerics.validation import (
    Smoother,
    Unseen,
    by_size,
    fit_ridge_in_blocks,
    leave_out,
    representatives,
    sample_sizes,
    shuffled_ranks,
    sketch,
)

# Functions of the distance, less their value at 0: the intercept absorbs it, and wide kernels keep digits.
KERNELS: tuple[Callable[[Array], Array], ...] = (
    lambda r: np.expm1(np.log1p(r) - r),  # Matérn 3/2
    lambda r: np.expm1(-r),  # Matérn 1/2
    lambda r: np.expm1(np.log1p(r + r**2 / 3) - r),  # Matérn 5/2
    lambda r: -(r**2) / (1 + r**2),  # inverse quadratic
    lambda r: np.expm1(-(r**2)),  # Gaussian
)
_WIDTHS = (2.0**-4, 2.0**9)
_SEARCHED_ROWS = 384
"""The scaling and the kernel are chosen on this many, since each try takes a decomposition."""
_SPECTRUM_ROWS = 768
"""With more samples than centres, each width is tried with the penalty that suits this many."""
_MOST_EXACT_ROWS = 8192
"""Copies and images count toward `centres` only past this. Cholesky's factor of so many takes 0.5 GB."""
_SMALLEST_PENALTY = 1e-12


@dataclass(eq=False)
class Kernel(Sampling):
    """Kernel ridge with an intercept; leave-one-out chooses the input scaling, kernel, width and penalty.

    x = b + Σᵢ αᵢ k(y, yᵢ), over the training observations yᵢ.

    With more samples than `centres`, all are fitted in the span of that many (Nyström's method).
    """

    centres: Annotated[int, Range(ge=2, le=16384)] = 2048

    def _fit(self, rows: Rows, seed: int) -> State:
        state, unseen = fit_kernel(rows, self._weights, self.centres)
        held = np.flatnonzero(shuffled_ranks(rows.groups, 0) < rows_needed(rows.targets.shape[1]))
        return state | held_out_evidence(rows[held], unseen(held))

    def _predict(self, inputs: Array) -> Array:
        return predict_kernel(self.state, inputs)

    def _sample(self, inputs: Array, count: int, rng: np.random.Generator) -> Array:
        return draws(
            self.state, self._predict(inputs), self.layout.target_grid, count, rng, strengths(inputs)
        )


@dataclass(frozen=True, eq=False)
class _Choice:
    scaling: State
    kernel: int = 0
    width: float = 2.0
    penalty: float = 0.0
    error: float = np.inf


def fit_kernel(rows: Rows, weights: Array, most_centres: int) -> tuple[State, Unseen]:
    """The state for `predict_kernel`, and the leave-one-out predictions. `weights` are those of a target's cells."""
    # One row of each group is enough to choose by, as a Gaussian process's settings do not depend on the count.
    distinct = representatives(rows.groups)
    chosen = distinct[spread_rows(len(distinct), most_centres)]
    sample = rows[chosen] if len(chosen) < len(rows) else rows
    scored, sizes = sketch(sample.targets, weights), sample_sizes(sample.targets, weights)
    choice = _choose(
        sample.inputs, scored, sizes, len(chosen) if len(chosen) == len(distinct) else _SPECTRUM_ROWS
    )
    scaling = choice.scaling | {"gains": choice.scaling["gains"] / choice.width}
    is_exact = len(distinct) <= most_centres and len(rows) <= max(most_centres, _MOST_EXACT_ROWS)
    centres = rows.inputs if is_exact else rows.inputs[spread_rows(len(rows), most_centres)]
    state = prefixed("scaling", scaling) | {
        "centres": scaled(scaling, centres),
        "kernel": np.array([choice.kernel]),
        "penalty": np.array([choice.penalty]),
    }
    if not is_exact:
        return _fit_nystrom(state, rows, weights)
    # A spectrum keeps more digits, and Cholesky's factor takes a tenth of the time.
    return (
        _fit_by_spectrum(state, rows, weights) if len(rows) <= most_centres else _fit_by_cholesky(state, rows)
    )


def _fit_by_spectrum(state: State, rows: Rows, weights: Array) -> tuple[State, Unseen]:
    gram, mean, penalty = _columns(state, rows.inputs), rows.targets.mean(axis=0), state["penalty"][0]
    squares, basis = centred_spectrum(gram)
    if rows.samples < len(rows):  # copies add less than new samples would, so the penalty may have to rise
        smoother = Smoother(basis, squares, sketch(rows.targets - mean, weights), rows.groups, len(rows))
        penalty = smoother.best_penalty(sample_sizes(rows.targets, weights), decades=14)[0]
        state = state | {"penalty": np.array([penalty])}
    projected = basis.T @ (rows.targets - mean)
    coefficients = (basis / (squares + penalty)) @ projected
    fitted = {"coefficients": coefficients, "intercept": mean - gram.mean(axis=0) @ coefficients}
    return state | fitted, leave_out(
        basis.__getitem__, squares, projected, penalty, rows.targets, rows.groups
    )


def _fit_by_cholesky(state: State, rows: Rows) -> tuple[State, Unseen]:
    require_memory(9 * len(rows) ** 2, f"A kernel on {len(rows):,} rows", "lower the setting centres")
    mean, root = rows.targets.mean(axis=0), _inverse_root(state, state["penalty"][0])
    half = blas.dtrmm(1.0, root, (rows.targets - mean).T, side=1, overwrite_b=True)
    coefficients = blas.dtrmm(1.0, root, half, side=1, trans_a=True, overwrite_b=True).T

    def unseen(asked: Array) -> Array:
        # Leaving out the rows B changes their residuals to ((K⁻¹)_BB)⁻¹ (K⁻¹Y)_B.
        predictions = rows.targets[asked]
        for stack in by_size(rows.groups[asked]):
            for places in stack:
                own = root[asked[places]]
                predictions[places] -= np.linalg.solve(own @ own.T, coefficients[asked[places]])
        return predictions

    return state | {"coefficients": coefficients, "intercept": mean + 2 * coefficients.sum(axis=0)}, unseen


def _inverse_root(state: State, penalty: float) -> Array:
    """The upper triangular R with RRᵀ = (K + penalty)⁻¹. The penalty rises while rounding leaves that indefinite."""
    centres, penalty = state["centres"], max(penalty, _SMALLEST_PENALTY)
    gram = np.zeros((len(centres), len(centres)))
    while True:
        for block in blocks(len(centres), 256):
            # 1 restores the kernel's value at 0, and another 1 stands for the intercept.
            gram[block, : block.stop] = kernel_matrix(state, centres[block], centres[: block.stop]) + 2
        np.fill_diagonal(gram, 2 + penalty)
        factor, failed = lapack.dpotrf(gram.T, overwrite_a=True)
        if not failed:
            return lapack.dtrtri(factor, overwrite_c=True)[0]
        penalty *= 100


def _fit_nystrom(state: State, rows: Rows, weights: Array) -> tuple[State, Unseen]:
    root = _inverse_root(state, 0)

    def features(block: Array | slice) -> Array:
        # In these coordinates the kernel's norm is the Euclidean one, so plain ridge does the rest.
        return blas.dtrmm(1.0, root, _columns(state, rows.inputs[block]).T, trans_a=True, overwrite_b=True).T

    fit = fit_ridge_in_blocks(features, rows.targets, rows.groups, weights)
    return state | {"coefficients": root @ fit.coefficients, "intercept": fit.intercept}, fit.unseen


def predict_kernel(state: State, inputs: Array) -> Array:
    """Flat targets for flat observations, from the state that `fit_kernel` gave."""
    return _columns(state, inputs) @ state["coefficients"] + state["intercept"]


def kernel_matrix(state: State, ours: Array, theirs: Array) -> Array:
    """The chosen kernel between two sets of scaled observations."""
    squared = squared_distances(ours, theirs)
    squared[squared < 1e-13 * squared.mean(axis=1, keepdims=True)] = 0  # a root would magnify rounding error
    return KERNELS[state["kernel"][0]](np.sqrt(squared, out=squared))


def centred_spectrum(gram: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a kernel matrix on the vectors that sum to zero."""
    centred = gram - gram.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    # Giving the constant vector a negative eigenvalue keeps it apart from those near zero.
    squares, basis = np.linalg.eigh(centred - (np.trace(centred) or 1.0) / len(gram))
    return np.maximum(squares[1:], 0), basis[:, 1:]


def _columns(state: State, inputs: Array) -> Array:
    return kernel_matrix(state, scaled(part("scaling", state), inputs), state["centres"])


def _choose(inputs: Array, targets: Array, sizes: Array, most_in_spectrum: int) -> _Choice:
    """Search the scalings and then the kernels on a subset, and settle the width and penalty on all rows."""
    rows = spread_rows(len(inputs), _SEARCHED_ROWS)
    subset = inputs[rows], targets[rows], sizes[rows], len(rows)
    best = min((_best_width(_Choice(each), *subset) for each in scalings(inputs)), key=lambda c: c.error)
    others = (_best_width(replace(best, kernel=kernel), *subset) for kernel in range(1, len(KERNELS)))
    best = min(best, *others, key=lambda choice: choice.error)
    return best if len(rows) == len(inputs) else _best_width(best, inputs, targets, sizes, most_in_spectrum)


def _best_width(
    start: _Choice, inputs: Array, targets: Array, sizes: Array, most_in_spectrum: int
) -> _Choice:
    """Double or halve the width while the leave-one-out error falls."""
    points, few = scaled(start.scaling, inputs), spread_rows(len(inputs), most_in_spectrum)
    some = points[few] if len(few) < len(points) else points
    distances, centred = np.sqrt(squared_distances(some, some)), targets - targets[few].mean(axis=0)
    np.fill_diagonal(distances, 0)

    def tried(width: float) -> _Choice:
        squares, basis = centred_spectrum(KERNELS[start.kernel](distances / width))
        smoother = Smoother(basis, squares, centred[few], np.arange(len(few)), len(few))
        penalty, error = smoother.best_penalty(sizes[few], decades=14)
        if len(few) < len(points):
            root = _inverse_root({"centres": points / width, "kernel": np.array([start.kernel])}, penalty)
            residuals = np.linalg.norm(root @ (root.T @ centred), axis=1) / np.einsum("ij,ij->i", root, root)
            error = float(np.mean(residuals / sizes))
        return replace(start, width=width, penalty=penalty, error=error)

    best = tried(start.width)
    for factor in (2, 0.5):
        while _WIDTHS[0] <= best.width * factor <= _WIDTHS[1]:
            if (following := tried(best.width * factor)).error >= 0.998 * best.error:
                break
            best = following
        if best.width != start.width:
            break
    return best
