"""Preconditioned conjugate gradients, on one system in each lane."""

from typing import Protocol

import numpy as np

from pdebench_c2b.errors import BenchError, ConvergenceError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import whole_number
from pdebench_c2b.solvers.batches import lane_zeros
from pdebench_c2b.solvers.checks import positive_number
from pdebench_c2b.solvers.jit import kernel
from pdebench_c2b.solvers.simd import LANES, lanes, zero


class System(Protocol):
    """A symmetric positive definite operator A, and another, M, that is close to its inverse."""

    def apply(self, p: Array, out: Array) -> Array:
        """Write A p to `out` and return p · A p."""

    def precondition(self, r: Array, out: Array) -> Array:
        """Write M r to `out` and return r · M r."""


class ConjugateGradients:
    """Work space for solves of one shape. Fill `residual` with the right-hand side, then call `solve`."""

    VECTORS = 4

    def __init__(self, shape: tuple[int, int], tolerance: float, max_iterations: int) -> None:
        self.tolerance = positive_number("tolerance", tolerance)
        if not 1e-15 <= self.tolerance < 1:
            raise BenchError(f"tolerance must be at least 1e-15 and below 1, not {tolerance!r}.")
        self.max_iterations = whole_number("max_iterations", max_iterations, 1, 10**6)
        self.residual, self._x, self._p, self._work = (lane_zeros(*shape) for _ in range(self.VECTORS))

    def solve(self, system: System) -> Array:
        """Iterate until each lane's residual has shrunk by `tolerance`. The next solve reuses the result."""
        x, r, p, work = self._x, self.residual, self._p, self._work
        x.fill(0)
        p.fill(0)
        alpha, rho, squares = np.zeros(LANES), np.ones(LANES), np.zeros(LANES)
        _descend(r, p, alpha, squares)
        first = squares.copy()
        for iteration in range(self.max_iterations + 1):
            if not np.isfinite(squares).all():
                raise ConvergenceError("The solve overflowed; rescale the coefficient and the source.")
            # A lane that has converged takes steps of length zero, so its companions cannot change it.
            active = squares > self.tolerance**2 * first
            if not active.any():
                _turn(x, p, p, alpha, alpha)
                return x
            if iteration < self.max_iterations:
                previous, rho = rho, system.precondition(r, work)
                _turn(x, p, work, alpha, _ratio(rho, previous, active))
                alpha = _ratio(rho, system.apply(p, work), active)
                _descend(r, work, alpha, squares)
        raise ConvergenceError(
            f"The relative residual is still {np.sqrt(_ratio(squares, first, active).max()):.1e} after "
            f"{self.max_iterations} iterations; raise max_iterations or tolerance, or lower the contrast."
        )


def _ratio(numerator: Array, denominator: Array, active: Array) -> Array:
    with np.errstate(all="ignore"):  # a breakdown shows in the residual
        return np.where(active, numerator / denominator, 0.0)


@kernel
def _turn(solution: Array, direction: Array, preconditioned: Array, alpha: Array, beta: Array) -> None:
    """Take the step that is still due along p, then turn p. One pass over memory serves both."""
    x, p, z = lanes(solution), lanes(direction), lanes(preconditioned)
    step, keep = lanes(alpha)[()], lanes(beta)[()]
    for i in range(solution.shape[0]):
        for j in range(solution.shape[1]):
            x[i, j] += step * p[i, j]
            p[i, j] = z[i, j] + keep * p[i, j]


@kernel
def _descend(residual: Array, image: Array, alpha: Array, squares: Array) -> None:
    r, q, step = lanes(residual), lanes(image), lanes(alpha)[()]
    total = zero(r)
    for i in range(residual.shape[0]):
        for j in range(residual.shape[1]):
            value = r[i, j] - step * q[i, j]
            r[i, j] = value
            total += value * value
    lanes(squares)[()] = total
