"""Sets of directions for the transport solver."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import whole_number
from pdebench_c2b.solvers.checks import finite_array

_SAME_DIGITS = 13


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
