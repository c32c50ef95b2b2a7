"""Kernel ridge regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import Regressor, State, part, prefixed
from pdebench_c2b.models.numerics.leave_one_out import (
    Smoother,
    Unseen,
    fit_ridge_in_blocks,
    leave_out,
    sample_sizes,
    sketch,
)
from pdebench_c2b.models.numerics.linalg import spread_rows, squared_distances
from pdebench_c2b.models.numerics.scaling import scaled, scalings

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


@dataclass(eq=False)
class Kernel(Regressor):
    """Kernel ridge with an intercept; leave-one-out chooses the input scaling, kernel, width and penalty.

    With more samples than `centres`, all are fitted in the span of that many (Nyström's method).
    """

    centres: Annotated[int, Meta(ge=2, le=16384)] = 2048

    def _fit(self, inputs: Array, targets: Array, seed: int) -> State:
        return fit_kernel(inputs, targets, self._weights, self.centres)[0]

    def _predict(self, inputs: Array) -> Array:
        return predict_kernel(self.state, inputs)


@dataclass(frozen=True, eq=False)
class _Choice:
    scaling: State
    kernel: int = 0
    width: float = 2.0
    penalty: float = 0.0
    error: float = np.inf


def fit_kernel(inputs: Array, targets: Array, weights: Array, most_centres: int) -> tuple[State, Unseen]:
    rows = spread_rows(len(inputs), most_centres)
    sample = targets[rows] if len(rows) < len(inputs) else targets
    choice = _choose(inputs[rows], sketch(sample, weights), sample_sizes(sample, weights))
    scaling = choice.scaling | {"gains": choice.scaling["gains"] / choice.width}
    state = prefixed("scaling", scaling) | {
        "centres": scaled(scaling, inputs[rows]),
        "kernel": np.array([choice.kernel]),
        "penalty": np.array([choice.penalty]),
    }
    gram = _columns(state, inputs[rows])
    squares, basis = centred_spectrum(gram)
    if len(rows) == len(inputs):
        mean = targets.mean(axis=0)
        projected = basis.T @ (targets - mean)
        coefficients = (basis / (squares + choice.penalty)) @ projected
        state |= {"coefficients": coefficients, "intercept": mean - gram.mean(axis=0) @ coefficients}
        return state, leave_out(basis.__getitem__, squares, projected, choice.penalty, targets, True)
    # In these coordinates the kernel's norm is the Euclidean one, so plain ridge does the rest.
    kept = squares > 1e-14 * squares[-1]
    whitening = basis[:, kept] / np.sqrt(squares[kept]) if kept.any() else np.zeros((len(rows), 1))
    fit = fit_ridge_in_blocks(lambda block: _columns(state, inputs[block]) @ whitening, targets, weights)
    return state | {"coefficients": whitening @ fit.coefficients, "intercept": fit.intercept}, fit.unseen


def predict_kernel(state: State, inputs: Array) -> Array:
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


def _choose(inputs: Array, targets: Array, sizes: Array) -> _Choice:
    """Search the scalings and then the kernels on a subset, and settle the width and penalty on all rows."""
    rows = spread_rows(len(inputs), _SEARCHED_ROWS)
    subset = inputs[rows], targets[rows], sizes[rows]
    best = min((_best_width(_Choice(each), *subset) for each in scalings(inputs)), key=lambda c: c.error)
    others = (_best_width(replace(best, kernel=kernel), *subset) for kernel in range(1, len(KERNELS)))
    best = min(best, *others, key=lambda choice: choice.error)
    return best if len(rows) == len(inputs) else _best_width(best, inputs, targets, sizes)


def _best_width(start: _Choice, inputs: Array, targets: Array, sizes: Array) -> _Choice:
    """Double or halve the width while the leave-one-out error falls."""
    points, targets = scaled(start.scaling, inputs), targets - targets.mean(axis=0)
    distances = np.sqrt(squared_distances(points, points))
    np.fill_diagonal(distances, 0)

    def tried(width: float) -> _Choice:
        squares, basis = centred_spectrum(KERNELS[start.kernel](distances / width))
        penalty, error = Smoother(basis, squares, targets, 1 / len(points)).best_penalty(sizes, decades=14)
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
