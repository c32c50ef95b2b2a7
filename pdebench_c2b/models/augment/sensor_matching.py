"""How sources, angles and detectors follow when the unknown is mirrored or turned."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment

from pdebench_c2b.grid import Array

_MOST_MEMBERS, _MOST_PARTS = 128, 4
_MOST_RING_SENSORS = 4096
_COMPARED_ROWS = 32


def match_sensors(
    expected: Array, seen: Array, moved: Array, aligned: list[int]
) -> tuple[Array, Array] | None:
    """The `sensors` and `factors` of a `Symmetry` that best turn `seen` into `expected`, if affordable.

    `moved` holds the flat sensor numbers in the observation's shape, with the `aligned` axes already moved.
    Without such axes, the longest is taken for a ring of detectors, which may turn or reverse. The longest
    other axis holds members, which may change places, and the rest hold each member's parts.
    """
    free = sorted(set(range(moved.ndim)) - set(aligned), key=lambda axis: (-moved.shape[axis], axis))
    positions, channels = (aligned, free) if aligned else (free[:1], free[1:])
    shape = (
        math.prod(moved.shape[axis] for axis in positions),
        moved.shape[channels[0]] if channels else 1,
        -1,
    )
    numbers = np.arange(moved.size).reshape(moved.shape)
    goals, sources = (each.transpose(*positions, *channels).reshape(shape) for each in (numbers, moved))
    places, members, parts = goals.shape
    if members > _MOST_MEMBERS or parts > _MOST_PARTS or (not aligned and moved.size > _MOST_RING_SENSORS):
        return None
    strongest = np.linalg.eigh(expected @ expected.T)[1][:, -_COMPARED_ROWS:].T
    expected, seen = (strongest @ expected)[:, goals], strongest @ seen
    turned = (np.roll(sources[::step], shift, axis=0) for step in (1, -1) for shift in range(places))
    matches = ((*_pair(expected, seen[:, order]), order) for order in ([sources] if aligned else turned))
    _, partners, rotations, order = max(matches, key=lambda match: match[0])
    sensors, factors = np.empty((parts, moved.size), dtype=int), np.empty((parts, moved.size))
    sensors[:, goals] = order[:, partners].transpose(2, 0, 1)[..., None]
    factors[:, goals] = rotations.transpose(2, 0, 1)[:, None]
    return sensors, factors


def _pair(expected: Array, seen: Array) -> tuple[float, Array, Array]:
    """Pair the members of (row, place, member, part) arrays, and rotate their parts, to overlap most.

    With one part the rotation is a sign; with a real and an imaginary part, a phase or a conjugation.
    """
    overlaps = np.tensordot(expected, seen, ((0, 1), (0, 1))).transpose(0, 2, 1, 3)
    ours, theirs = linear_sum_assignment(np.linalg.norm(overlaps, axis=(2, 3)), maximize=True)
    left, values, right = np.linalg.svd(overlaps[ours, theirs])
    return values.sum(), theirs, left @ right
