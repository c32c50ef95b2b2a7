"""u_t = (a u_x)_x on an interval with u = 0 at both ends, by finite differences and an L-stable scheme."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import whole_number
from pdebench_c2b.solvers.kernels.batches import lane_groups, lane_zeros, pack, require_room, unpack
from pdebench_c2b.solvers.kernels.checks import broadcast, field_batch, finite_array, positive_number
from pdebench_c2b.solvers.kernels.jit import kernel, lanes_for
from pdebench_c2b.solvers.kernels.simd import lanes, zero
from pdebench_c2b.solvers.linearization import Linearization

GAMMA = 1 - math.sqrt(0.5)
"""With this diagonal, the two-stage implicit Runge–Kutta scheme is second-order and L-stable."""


def solve_heat(
    initial: ArrayLike, time: float, diffusivity: ArrayLike = 1.0, *, length: float = 1.0, steps: int = 32
) -> Array:
    """Return u at `time`, in the shape of `initial`: (batch, n) or (n,), on `linspace(0, length, n)`.

    `diffusivity` is a on the n − 1 intervals, in any shape that broadcasts to (batch, n − 1).
    The end values of `initial` are ignored: the jump to zero there is damped, and does not ring.
    """
    initial, leading = field_batch("initial", initial, 1, smallest=3)
    count, n = initial.shape
    diffusivity = broadcast("diffusivity", diffusivity, (count, n - 1), positive=True)
    steps = whole_number("steps", steps, 1, 10**6)
    scale = GAMMA * positive_number("time", time) / steps * ((n - 1) / positive_number("length", length)) ** 2
    require_room(6 * n, initial.size)
    final = np.empty(initial.shape)
    with lanes_for(count):
        u, a, work = lane_zeros(n), lane_zeros(n - 1), lane_zeros(3, n)
        for group in lane_groups(count):
            pack(initial, group, u)
            pack(diffusivity, group, a)
            _march(u, a, scale, steps, work)
            unpack(u, group, final)
    return finite_array("The solution", final).reshape(*leading, n)


def linearize_heat(initial: ArrayLike, time: float, *, length: float = 1.0, steps: int = 32) -> Linearization:
    """`solve_heat` for a batch with a = 1, with its derivatives in `initial`.

    The solve is linear and its matrix is symmetric, so it is its own derivative and its own adjoint.
    """
    initial, _ = field_batch("initial", initial, 1, smallest=3)

    def solve(rows: Array) -> Array:
        return solve_heat(rows.reshape(-1, rows.shape[-1]), time, length=length, steps=steps).reshape(
            rows.shape
        )

    return Linearization(initial, solve(initial), solve, solve)


@kernel
def _march(values: Array, diffusivity: Array, scale: float, steps: int, scratch: Array) -> None:
    """Advance `values` in place by `steps`. `scale` is γ Δt / h².

    Both stages of a step solve with I − γ Δt ∂ₓa∂ₓ = L D Lᵀ, which is factored once.
    """
    u, a, work = lanes(values), lanes(diffusivity), lanes(scratch)
    inverse, lower, stage = 0, 1, 2  # the rows of `work`: 1/D, −L, and the forward substitution
    last = len(values) - 1
    u[0] = u[last] = work[lower, 0] = zero(u)
    for i in range(1, last):
        work[inverse, i] = 1.0 / (1.0 + scale * (a[i - 1] * (1.0 - work[lower, i - 1]) + a[i]))
        work[lower, i] = scale * a[i] * work[inverse, i]
    for solve in range(2 * steps):
        carry = zero(u)
        for i in range(1, last):
            carry = u[i] + work[lower, i - 1] * carry
            work[stage, i] = carry * work[inverse, i]
        carry = zero(u)
        for i in range(last - 1, 0, -1):
            carry = work[stage, i] + work[lower, i] * carry
            u[i] = carry if solve & 1 else u[i] + (1 - GAMMA) / GAMMA * (carry - u[i])
