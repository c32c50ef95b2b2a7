"""L-BFGS for many independent problems at once, since the solvers are fastest on a batch."""

from collections import deque
from collections.abc import Callable

import numpy as np

from pdebench_c2b.core.grid import Array

_MEMORY = 20
_ARMIJO = 1e-4
_TOLERANCE = 1e-7
"""A problem is finished when its next step promises less than this share of its cost."""


def minimized(
    objective: Callable[[Array, Array], tuple[Array, Array]],
    start: Array,
    bounds: Array,
    precondition: Callable[[Array, float], Array],
    evaluations: int,
) -> Array:
    """The points (problem, size) that so many evaluations reach within the `bounds` (2, size).

    `objective(points, problems)` gives the costs and gradients of some problems. Costs must be positive.
    `precondition(rows, progress)` multiplies by a guess at each inverse Hessian, up to a factor. The guess may change
    as `progress` runs from 0 to 1.
    """
    points, count = start.copy(), len(start)
    costs, gradients = objective(points, np.arange(count))
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
    scales = 0.1 * _ratio(costs, np.vecdot(gradients, precondition(gradients, 0)))
    lengths, is_open = np.ones(count), np.ones(count, bool)
    for progress in np.linspace(0, 1, evaluations):
        is_free = ~((points <= bounds[0]) & (gradients > 0) | (points >= bounds[1]) & (gradients < 0))
        directions, shares = gradients * is_free, []
        for step, change, inverse in reversed(history):
            shares.append(inverse * np.vecdot(step, directions))
            directions -= shares[-1][:, None] * change
        directions = scales[:, None] * precondition(directions, progress)
        for (step, change, inverse), share in zip(history, reversed(shares), strict=True):
            directions += (share - inverse * np.vecdot(change, directions))[:, None] * step
        directions *= lengths[:, None] * is_free
        is_open &= np.vecdot(gradients, directions) > _TOLERANCE * costs
        if not is_open.any():
            break

        trials, new_costs, new_gradients = (
            np.clip(points - directions, *bounds),
            costs.copy(),
            gradients.copy(),
        )
        new_costs[is_open], new_gradients[is_open] = objective(trials[is_open], np.flatnonzero(is_open))
        is_taken = new_costs < costs + _ARMIJO * np.minimum(np.vecdot(gradients, trials - points), 0)
        step, change = (trials - points) * is_taken[:, None], new_gradients - gradients
        inverse = _ratio(1, np.vecdot(step, change))  # 0 leaves a pair out
        history.append((step, change, inverse))
        scales = np.where(
            inverse > 0, _ratio(1, inverse * np.vecdot(change, precondition(change, progress))), scales
        )
        points[is_taken], costs[is_taken], gradients[is_taken] = (
            trials[is_taken],
            new_costs[is_taken],
            new_gradients[is_taken],
        )
        lengths = np.where(is_taken, 1, lengths / 4)
    return points


def _ratio(top: Array | float, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(bottom), where=bottom > 0)
