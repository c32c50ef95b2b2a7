"""One transport sweep: s·∇I + σI = σφ for every direction, by diamond differences.

A direction and its mirror image in the diagonal share a division. Four such pairs cross the grid together:
that is enough independent work to hide the latency, and all that travels along a column fits in registers.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import whole_number
from pdebench_c2b.solvers.kernels.batches import lane_zeros
from pdebench_c2b.solvers.kernels.checks import finite_array
from pdebench_c2b.solvers.kernels.jit import inlined, kernel
from pdebench_c2b.solvers.kernels.simd import lanes, zero

_SAME_DIGITS = 13

LEFT, RIGHT, BOTTOM, TOP = range(4)
_PAIRS = 4


@dataclass(frozen=True, eq=False)
class Ordinates:
    """The directions of the first quadrant; the solver adds their three mirror images.

    `x` and `y` are positive cosines. `weights` are rescaled so that all four quadrants sum to 1.
    """

    x: Array
    y: Array
    weights: Array

    def __post_init__(self) -> None:
        x, y, weights = (
            finite_array(key, getattr(self, key), positive=True) for key in ("x", "y", "weights")
        )
        if x.ndim != 1 or not x.size or not x.shape == y.shape == weights.shape:
            raise BenchError("The cosines and weights must be three lists of one length.")
        for key, values in {"x": x.copy(), "y": y.copy(), "weights": weights / (4 * weights.sum())}.items():
            object.__setattr__(self, key, values)

    @classmethod
    def circle(cls, directions: int) -> Self:
        """Equal weights at the angles (d + ½) · 2π / `directions`."""
        if whole_number("directions", directions, 4, 2**16) % 4:
            raise BenchError(f"directions must be a multiple of 4, not {directions}.")
        angles = (np.arange(directions // 4) + 0.5) * 2 * np.pi / directions
        return cls(np.cos(angles), np.sin(angles), np.ones(len(angles)))

    @classmethod
    def sphere(cls, directions: int, levels: int) -> Self:
        """For a body that is uniform along z: `circle(directions)` at Gauss's `levels` in each hemisphere."""
        ring = cls.circle(directions)
        z, weights = np.polynomial.legendre.leggauss(2 * whole_number("levels", levels, 1, 64))
        radii, weights = np.sqrt(1 - z[levels:] ** 2), weights[levels:]
        return cls(np.kron(radii, ring.x), np.kron(radii, ring.y), np.kron(weights, ring.weights))

    def mirror_pairs(self) -> tuple[Array, Array]:
        """Rows of (x, y, the weight of (x, y), the weight of (y, x)), and each direction's place in them.

        The place is twice the row, plus 1 for a mirror image. An image that the set lacks has no weight.
        """
        pairs: list[list[float]] = []
        unpaired: dict[tuple[float, float], int] = {}
        places = []
        for x, y, weight in zip(self.x.tolist(), self.y.tolist(), self.weights.tolist(), strict=True):
            key = round(x, _SAME_DIGITS), round(y, _SAME_DIGITS)
            if (row := unpaired.pop(key[::-1], None)) is None:
                unpaired[key] = len(pairs)
                places.append(2 * len(pairs))
                pairs.append([x, y, weight, 0.0])
            else:
                places.append(2 * row + 1)
                pairs[row][3] = weight
        return np.array(pairs), np.array(places)

    def __len__(self) -> int:
        return len(self.weights)


class Sweeper:
    """Sweeps on n × n cells. Call `aim` and set `sigma` first; calls update `outflow` and `faces`."""

    ordinates: Ordinates

    def __init__(self, n: int, watched: bool) -> None:
        self.sigma, self.outflow = lane_zeros(n, n), lane_zeros(4, n)
        self.faces = lane_zeros(4 if watched else 0, n + 1, n)
        self._front = lane_zeros(2 * _PAIRS, n)

    def aim(self, ordinates: Ordinates) -> None:
        pairs, self._places = ordinates.mirror_pairs()
        # Pairs without weight fill the last bundle.
        pairs = np.vstack([pairs, np.tile([1.0, 1.0, 0.0, 0.0], (-len(pairs) % _PAIRS, 1))])
        self.ordinates, self._bundles = ordinates, pairs.reshape(-1, _PAIRS, 4)

    def __call__(self, phi: Array, inflow: Array, mean: Array, watch: int | None = None) -> None:
        """Write ⟨I⟩ to `mean`, for scattering from the mean intensity `phi` and the given `inflow`."""
        self.outflow.fill(0)
        place = -1 if watch is None else int(self._places[watch])
        _sweep(self.sigma, phi, inflow, self._bundles, place, self._front, mean, self.outflow, self.faces)


@inlined
def _pair(bundles: Array, bundle: int, k: int, n: int) -> Any:
    """Its number, its cosines over half a cell's width, and half its weights."""
    row = bundles[bundle, k]
    return k, 2 * n * row[0], 2 * n * row[1], 0.5 * row[2], 0.5 * row[3]


@inlined
def _cross(pair: Any, along: Any, front: Any, j: int, sigma: Any, emitted: Any, mean: Any) -> Any:
    """Carry a pair through cell j: `front` enters by the x face, and `along` by the y face."""
    k, mu, eta, weight, mirror_weight = pair
    across, mirror_across, gain = front[2 * k, j], front[2 * k + 1, j], 2.0 / (sigma + (mu + eta))
    twice = (emitted + mu * across + eta * along[0]) * gain
    mirror_twice = (emitted + eta * mirror_across + mu * along[1]) * gain
    front[2 * k, j], front[2 * k + 1, j] = twice - across, mirror_twice - mirror_across
    return (twice - along[0], mirror_twice - along[1]), mean + weight * twice + mirror_weight * mirror_twice


@inlined
def _upward(pair: Any, along: Any) -> Any:
    """The pair's current through a y face, times n."""
    _, mu, eta, weight, mirror_weight = pair
    return weight * eta * along[0] + mirror_weight * mu * along[1]


@kernel
def _sweep(
    scattering: Array,
    source: Array,
    incoming: Array,
    bundles: Array,
    watch: int,
    scratch: Array,
    result: Array,
    outgoing: Array,
    watched: Array,
) -> None:
    sigma, phi, inflow, front = lanes(scattering), lanes(source), lanes(incoming), lanes(scratch)
    mean, outflow, faces, n = lanes(result), lanes(outgoing), lanes(watched), len(scattering)
    for turn in range(4 * len(bundles)):
        bundle, quadrant = divmod(turn, 4)
        leftward, downward = int(0 < quadrant < 3), quadrant >> 1
        a, b = _pair(bundles, bundle, 0, n), _pair(bundles, bundle, 1, n)
        c, d = _pair(bundles, bundle, 2, n), _pair(bundles, bundle, 3, n)
        place = watch - 2 * _PAIRS * bundle
        is_watched = 0 <= place < 2 * _PAIRS
        for j in range(n):
            for direction in range(2 * _PAIRS):
                front[direction, j] = inflow[LEFT + leftward, j]
            if is_watched:
                faces[quadrant, n * leftward, j] = front[place, j]
        for column in range(n):
            i = n - 1 - column if leftward else column
            along_a = along_b = along_c = along_d = inflow[BOTTOM + downward, i], inflow[BOTTOM + downward, i]
            for row in range(n):
                j = n - 1 - row if downward else row
                here, total = sigma[i, j], mean[i, j] if turn else zero(mean)
                emitted = here * phi[i, j]
                along_a, total = _cross(a, along_a, front, j, here, emitted, total)
                along_b, total = _cross(b, along_b, front, j, here, emitted, total)
                along_c, total = _cross(c, along_c, front, j, here, emitted, total)
                along_d, mean[i, j] = _cross(d, along_d, front, j, here, emitted, total)
            current = _upward(a, along_a) + _upward(b, along_b) + _upward(c, along_c) + _upward(d, along_d)
            outflow[TOP - downward, i] += current * (1 / n)
            if is_watched:
                for j in range(n):
                    faces[quadrant, i + 1 - leftward, j] = front[place, j]
        for k in range(_PAIRS):
            x, y, weight, mirror_weight = bundles[bundle, k]
            for j in range(n):
                leaving = weight * x * front[2 * k, j] + mirror_weight * y * front[2 * k + 1, j]
                outflow[RIGHT - leftward, j] += leaving
