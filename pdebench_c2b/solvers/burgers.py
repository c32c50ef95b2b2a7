"""u_t + u u_x = ν u_xx on a periodic interval, by fourth-order differences and Runge–Kutta steps."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError, ConvergenceError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.kernels.batches import (
    column_groups,
    in_all_lanes,
    lane_empty,
    lane_groups,
    lane_zeros,
    linearized_in_lanes,
    pack,
    require_room,
    unpack,
)
from pdebench_c2b.solvers.kernels.checks import field_batch, positive_number
from pdebench_c2b.solvers.kernels.jit import inlined, kernel, lanes_for
from pdebench_c2b.solvers.kernels.simd import lanes, prefetch, zero
from pdebench_c2b.solvers.linearization import Linearization

MAX_STEPS = 10**6

_STABLE = 2.6  # the classical Runge–Kutta scheme is stable in the left half disc of this radius
_OVERSHOOT = 1.5  # room for the ripples behind a front that the grid barely resolves


def solve_burgers(initial: ArrayLike, time: float, viscosity: float, *, length: float = 1.0) -> Array:
    """Return u at `time`, in the shape of `initial`: (batch, n) or (n,), at x = j · `length` / n.

    Each sample takes as many steps as its own largest speed requires.
    """
    initial, leading = field_batch("initial", initial, 1, smallest=4)
    with lanes_for(len(initial)):
        return _Flow(initial, time, viscosity, length, keep=False).final.reshape(*leading, initial.shape[1])


def linearize_burgers(
    initial: ArrayLike, time: float, viscosity: float, *, length: float = 1.0
) -> Linearization:
    """`solve_burgers` for a batch, with its derivatives in `initial`. It keeps u at every stage of every step."""
    initial = field_batch("initial", initial, 1, smallest=4)[0].copy()

    def linearize() -> Linearization:
        flow = _Flow(initial, time, viscosity, length, keep=True)
        return Linearization(
            initial, flow.final, lambda c: flow.replay(c, True), lambda v: flow.replay(v, False)
        )

    return linearized_in_lanes(len(initial), linearize)


class _Flow:
    """The solve of a batch, which leaves u in `final`. If it `keep`s its stages, it can `replay` them."""

    def __init__(self, initial: Array, time: float, viscosity: float, length: float, keep: bool) -> None:
        count, n = initial.shape
        self._time, h = positive_number("time", time), positive_number("length", length) / n
        diffusion = positive_number("viscosity", viscosity) / h / h
        self._coefficients = 1 / (36 * h), diffusion / 12
        speed = _OVERSHOOT * np.abs(initial).max(axis=1)
        # The fourth-order first and second differences have spectral radii 1.373/h and 16/(3h²).
        rate = np.hypot(1.373 * speed / h, 16 / 3 * diffusion)
        self._steps = steps = np.maximum(np.ceil(self._time * rate / _STABLE), n // 8 + 1)
        if steps.max(initial=0) > MAX_STEPS:
            raise BenchError(
                f"A stable solve takes {steps.max():.3g} steps, and the limit is {MAX_STEPS:,}; "
                "lower the resolution, the time, the viscosity or the speed."
            )
        order = np.argsort(steps)  # lanes with like step counts wait least for each other
        self._groups = [order[places] for places in lane_groups(count)]
        stages = [4 * int(steps[group[-1]]) for group in self._groups]
        require_room((5 + keep * sum(stages) / 2) * n, initial.size)
        # Rounding the tape to float32 halves its cost, and moves a derivative by about 1e-8.
        self._tapes = [lane_empty(length, n, dtype=np.float32) if keep else None for length in stages]
        u, work, self.final = lane_zeros(n), lane_zeros(3, n + 4), np.empty(initial.shape)
        for group, tape in zip(self._groups, self._tapes, strict=True):
            pack(initial, group, u)
            for dt, first, last in self._stretches(group):
                _march(u, dt, first, last, *self._coefficients, work, tape, None, False)
            unpack(u, group, self.final)
        # The true solution never exceeds its first maximum.
        if not (np.abs(self.final).max(axis=1) <= speed).all():
            raise ConvergenceError(
                "The fronts are too steep for the grid; raise the resolution or the viscosity."
            )

    def replay(self, vectors: Array, backward: bool) -> Array:
        """Carry changes (batch, columns, n) forward through the kept stages, or cotangents `backward`."""
        _, columns, n = vectors.shape
        given, result = vectors.reshape(-1, n), np.empty(vectors.shape)
        v, work = lane_zeros(n), lane_zeros(3, n + 4)
        for group, tape in zip(self._groups, self._tapes, strict=True):
            stretches = self._stretches(group)[:: -1 if backward else 1]
            for rows in column_groups(group, columns):
                pack(given, rows, v)
                for dt, first, last in stretches:
                    _march(v, dt, first, last, *self._coefficients, work, None, tape, backward)
                unpack(v, rows, result.reshape(-1, n))
        return result

    def _stretches(self, group: Array) -> list[tuple[Array, int, int]]:
        """Each lane's time step, and the stages over which that holds. A lane that has arrived takes steps of zero."""
        steps = self._steps[in_all_lanes(group)]
        ends = itertools.pairwise([0, *sorted(set(steps.tolist()))])
        return [
            (np.where(steps >= stop, self._time / steps, 0), 4 * int(start), 4 * int(stop))
            for start, stop in ends
        ]


@inlined
def _difference(far_left: Any, left: Any, right: Any, far_right: Any) -> Any:
    return 8.0 * (right - left) - (far_right - far_left)


@kernel
def _march(
    values: Array,
    dts: Array,
    first: int,
    last: int,
    advection: float,
    diffusion: float,
    scratch: Array,
    record: Array | None,
    replay: Array | None,
    backward: bool,
) -> None:
    """Advance `values` in place through the Runge–Kutta stages from `first` to `last`, each lane by its own `dts`.

    u u_x is written as (u u_x + (u²)_x)/3, which conserves both mass and energy on the grid. The stages are written
    to `record`, from point 2 on. With such a tape to `replay`, the equation is linearized about it. The transpose of
    this scheme is the same scheme, with the stages' matrices transposed and taken `backward`.
    """
    u, dt, work = lanes(values), lanes(dts)[()], lanes(scratch)
    # Rows 0 and 1 of `work` hold the stages in turn, from index 2 and with two periodic copies after the end.
    n, change = len(values), 2  # the row that sums the stages' slopes
    # About w, the flow of u is u w_x + w u_x + 2(wu)_x, and its transpose is u w_x − 2w u_x − (wu)_x.
    of_slope, of_product = (-2.0, -1.0) if backward else (1.0, 2.0)
    for i in range(n):
        work[0, i + 2] = u[i]
    for step in range(first, last):
        stage, now = step & 3, step & 1
        reach, weight = (1.0 if stage == 2 else 0.5) * dt, (1 / 3 if 0 < stage < 3 else 1 / 6) * dt
        work[now, n + 2], work[now, n + 3] = work[now, 2], work[now, 3]
        far_left, left, centre, right = work[now, n], work[now, n + 1], work[now, 2], work[now, 3]
        if replay is not None:
            tape, row, double = lanes(replay), first + last - 1 - step if backward else step, zero(u)
            ahead = max(row - 2, first) if backward else min(row + 2, last - 1)
            w0, w1 = tape[row, n - 4] - double, tape[row, n - 3] - double
            w2, w3 = tape[row, n - 2] - double, tape[row, n - 1] - double
            p0, p1, p2, p3 = w0 * far_left, w1 * left, w2 * centre, w3 * right
        for i in range(n):
            far_right = work[now, i + 4]
            near, far = right + left, far_right + far_left
            if record is not None:
                lanes(record)[step, i] = far_right
                prefetch(lanes(record), (min(step + 2, last - 1), i))
            if replay is None:
                flow = 8.0 * (right - left) * (centre + near) - (far_right - far_left) * (centre + far)
            else:
                w4 = tape[row, i] - double
                prefetch(tape, (ahead, i))
                p4 = w4 * far_right
                flow = centre * _difference(w0, w1, w3, w4) + of_product * _difference(p0, p1, p3, p4)
                flow += of_slope * w2 * _difference(far_left, left, right, far_right)
                w0, w1, w2, w3, p0, p1, p2, p3 = w1, w2, w3, w4, p1, p2, p3, p4
            slope = diffusion * (16.0 * near - far - 30.0 * centre) - advection * flow
            total = weight * slope if stage == 0 else work[change, i] + weight * slope
            if stage == 3:
                u[i] = work[0, i + 2] = u[i] + total
            else:
                work[change, i], work[1 - now, i + 2] = total, u[i] + reach * slope
            far_left, left, centre, right = left, centre, right, far_right
