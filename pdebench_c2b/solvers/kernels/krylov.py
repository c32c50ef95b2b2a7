"""Preconditioned conjugate gradients, on one system in each lane."""

from typing import Protocol

import numpy as np

from pdebench_c2b.core.errors import BenchError, ConvergenceError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import whole_number
from pdebench_c2b.solvers.kernels.batches import lane_zeros
from pdebench_c2b.solvers.kernels.checks import positive_number
from pdebench_c2b.solvers.kernels.jit import kernel, lane_count
from pdebench_c2b.solvers.kernels.simd import lanes, zero


class System(Protocol):
    """A symmetric positive definite operator A, and another, M, that is close to its inverse."""

    def apply(self, p: Array, out: Array) -> Array:
        """Write A p to `out`, and return each lane's p · A p."""

    def precondition(self, r: Array, out: Array) -> Array:
        """Write M r to `out`, and return each lane's r · M r. The arrays are float32: M need only be rough."""


class ConjugateGradients:
    """Work space for solves of one shape. Fill `residual` with the right-hand side, then call `solve`."""

    VECTORS = 5

    def __init__(self, shape: tuple[int, int]) -> None:
        self.residual, self._x, self._p, self._image = (lane_zeros(*shape) for _ in range(4))
        self._rounded, self._z = (lane_zeros(*shape, dtype=np.float32) for _ in range(2))

    @np.errstate(all="ignore")  # a breakdown shows in the residual
    def solve(self, system: System, tolerance: float, max_iterations: int) -> Array:
        """Iterate from zero until each lane's residual has shrunk by `tolerance`, or raise `ConvergenceError`.

        The next solve overwrites the solution that this returns.
        """
        if not 1e-15 <= positive_number("tolerance", tolerance) < 1:
            raise BenchError(f"tolerance must be at least 1e-15 and below 1, not {tolerance!r}.")
        whole_number("max_iterations", max_iterations, 1, 10**6)
        x, r, p, image, rounded, z = self._x, self.residual, self._p, self._image, self._rounded, self._z
        x.fill(0)
        p.fill(0)
        (alpha, first, squares), rho = np.zeros((3, lane_count())), np.ones(lane_count())
        # Two steps of length zero: one measures the right-hand side, and the next scales and rounds it.
        _descend(r, p, alpha, first, rounded, alpha)
        if not np.isfinite(first).all() or r[..., first < 1e-200].any():
            raise BenchError("The right-hand side is too large or too small to square; rescale it.")
        scale = 1 / np.sqrt(np.where(first > 0, first, 1))  # brings the residual into the range of float32
        _descend(r, p, alpha, squares, rounded, scale)
        for iteration in range(max_iterations + 1):
            if not np.isfinite(squares).all():
                raise ConvergenceError("The solve broke down; bring the coefficient closer to 1.")
            # A lane that has converged takes steps of length zero, so its companions cannot change it.
            active = squares > tolerance**2 * first
            if not active.any():
                _turn(x, p, z, alpha, alpha)  # for its last step; p no longer matters
                return x
            if iteration < max_iterations:
                previous, rho = rho, system.precondition(rounded, z)
                _turn(x, p, z, alpha, _ratio(rho, previous, active))
                alpha = _ratio(rho, scale * system.apply(p, image), active)
                _descend(r, image, alpha, squares, rounded, scale)
        raise ConvergenceError(
            f"The relative residual is still {np.sqrt(_ratio(squares, first, active).max()):.1e} after "
            f"{max_iterations} iterations; raise max_iterations or tolerance, or lower the contrast."
        )


def _ratio(numerator: Array, denominator: Array, active: Array) -> Array:
    return np.divide(numerator, denominator, out=np.zeros(lane_count()), where=active)


@kernel
def _turn(solution: Array, direction: Array, preconditioned: Array, alpha: Array, beta: Array) -> None:
    """x += α p, the step left over from the last iteration, then p = z + β p. One pass over memory serves both."""
    x, p, z = lanes(solution), lanes(direction), lanes(preconditioned)
    step, keep = lanes(alpha)[()], lanes(beta)[()]
    for i in range(solution.shape[0]):
        for j in range(solution.shape[1]):
            x[i, j] += step * p[i, j]
            p[i, j] = z[i, j] + keep * p[i, j]


@kernel
def _descend(
    residual: Array, image: Array, alpha: Array, squares: Array, rounded: Array, scale: Array
) -> None:
    """r −= α A p, where `image` is A p. It also writes r · r to `squares`, and `scale` × r to the float32 `rounded`."""
    r, q, single = lanes(residual), lanes(image), lanes(rounded)
    step, factor, total = lanes(alpha)[()], lanes(scale)[()], zero(r)
    for i in range(residual.shape[0]):
        for j in range(residual.shape[1]):
            value = r[i, j] - step * q[i, j]
            r[i, j], single[i, j] = value, factor * value
            total += value * value
    lanes(squares)[()] = total
