"""u_t + u u_x = ν u_xx on a periodic interval, by fourth-order differences and Runge–Kutta steps."""

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError, ConvergenceError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.kernels.batches import lane_groups, lane_zeros, pack, require_room, unpack
from pdebench_c2b.solvers.kernels.checks import field_batch, positive_number
from pdebench_c2b.solvers.kernels.jit import kernel
from pdebench_c2b.solvers.kernels.simd import LANES, lanes

MAX_STEPS = 10**6

_STABLE = 2.6  # the classical Runge–Kutta scheme is stable in the left half disc of this radius
_OVERSHOOT = 1.5  # room for the ripples behind a front that the grid barely resolves


def solve_burgers(initial: ArrayLike, time: float, viscosity: float, *, length: float = 1.0) -> Array:
    """Return u at `time`, in the shape of `initial`: (batch, n) or (n,), at x = j · `length` / n.

    Each sample takes as many steps as its own largest speed requires.
    """
    initial, leading = field_batch("initial", initial, 1, smallest=4)
    count, n = initial.shape
    time, h = positive_number("time", time), positive_number("length", length) / n
    diffusion = positive_number("viscosity", viscosity) / h / h
    speed = _OVERSHOOT * np.abs(initial).max(axis=1)
    # The fourth-order first and second differences have spectral radii 1.373/h and 16/(3h²).
    rate = np.hypot(1.373 * speed / h, 16 / 3 * diffusion)
    steps = np.maximum(np.ceil(time * rate / _STABLE), n // 8 + 1)
    if steps.max(initial=0) > MAX_STEPS:
        raise BenchError(
            f"A stable solve takes {steps.max():.3g} steps, and the limit is {MAX_STEPS:,}; "
            "lower the resolution, the time, the viscosity or the speed."
        )
    require_room(5 * n, initial.size)
    u, work = lane_zeros(n), lane_zeros(3, n + 4)
    final = np.empty(initial.shape)
    order = np.argsort(steps)  # lanes with like step counts wait least for each other
    for group in (order[places] for places in lane_groups(count)):
        pack(initial, group, u)
        lane_steps, taken = steps[group].take(range(LANES), mode="clip"), 0
        for stop in np.unique(lane_steps):  # a lane that has arrived takes steps of length zero
            dt = np.where(lane_steps >= stop, time / lane_steps, 0)
            _march(u, dt, int(stop) - taken, 1 / (36 * h), diffusion / 12, work)
            taken = int(stop)
        unpack(u, group, final)
    # The true solution never exceeds its first maximum.
    if not (np.abs(final).max(axis=1) <= speed).all():
        raise ConvergenceError(
            "The fronts are too steep for the grid; raise the resolution or the viscosity."
        )
    return final.reshape(*leading, n)


@kernel
def _march(values: Array, dts: Array, steps: int, advection: float, diffusion: float, scratch: Array) -> None:
    """Advance `values` in place by `steps` Runge–Kutta steps, each lane by its own entry of `dts`.

    u u_x is written as (u u_x + (u²)_x)/3, which conserves both mass and energy on the grid.
    """
    u, dt, work = lanes(values), lanes(dts)[()], lanes(scratch)
    # Rows 0 and 1 of `work` hold the stages in turn, from index 2 and with two periodic copies after the end.
    n, change = len(values), 2  # the row that sums the stages' slopes
    for i in range(n):
        work[0, i + 2] = u[i]
    for step in range(4 * steps):
        stage, now = step & 3, step & 1
        reach, weight = (1.0 if stage == 2 else 0.5) * dt, (1 / 3 if 0 < stage < 3 else 1 / 6) * dt
        work[now, n + 2], work[now, n + 3] = work[now, 2], work[now, 3]
        far_left, left, centre, right = work[now, n], work[now, n + 1], work[now, 2], work[now, 3]
        for i in range(n):
            far_right = work[now, i + 4]
            near, far = right + left, far_right + far_left
            flow = 8.0 * (right - left) * (centre + near) - (far_right - far_left) * (centre + far)
            slope = diffusion * (16.0 * near - far - 30.0 * centre) - advection * flow
            total = weight * slope if stage == 0 else work[change, i] + weight * slope
            if stage == 3:
                u[i] = work[0, i + 2] = u[i] + total
            else:
                work[change, i], work[1 - now, i + 2] = total, u[i] + reach * slope
            far_left, left, centre, right = left, centre, right, far_right
