"""Δu + k²(1 + q)u = 0 for plane waves that meet a scatterer in the unit square, to fourth order.

The nine-point Laplacian is Δ + h²Δ²/12 + O(h⁴). Applied to Numerov's unknown v = (1 + h²k²(1 + q)/12)u, it
gives Δu + O(h⁴), so q enters only the diagonal of a symmetric matrix. A perfectly matched layer around the
square absorbs the scattered wave.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError, ConvergenceError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.solvers.kernels.batches import lane_groups, lane_zeros, pack, require_room
from pdebench_c2b.solvers.kernels.checks import field_batch, finite_array, positive_number, square_side
from pdebench_c2b.solvers.kernels.dissection import OFFSETS, Dissection
from pdebench_c2b.solvers.sampling import combine, lagrange_2d, unit_square_points

_ATTENUATION = 12.0  # e-foldings, for a wave that crosses the layer and comes back
_SMALLEST_PIVOT = 1e-10


def solve_helmholtz(
    q: ArrayLike, wavenumber: float, angles: ArrayLike, points: ArrayLike | None = None
) -> Array:
    """Return the complex scattered field for each incident wave exp(ik(x cos angle + y sin angle)).

    `q` is given at cell centres, (batch, n, n) or (n, n), and is zero outside the square. The result has
    shape (batch, angles, n, n), or (batch, angles, count) at `points` (count, 2), which costs less.
    """
    q, leading = field_batch("q", q, 2)
    n, angles = square_side("q", q), finite_array("angles", angles)
    if angles.ndim != 1 or not angles.size:
        raise BenchError(f"angles must be a list of at least one number, not of shape {angles.shape}.")
    kh = positive_number("wavenumber", wavenumber) / n
    if (phase := kh * math.sqrt(np.abs(1 + q).max(initial=1))) > math.pi:
        raise ConvergenceError(
            f"The grid has {2 * math.pi / phase:.2g} cells in the shortest wavelength; raise the resolution "
            "or lower the wavenumber until it has at least 2, and about 12 for accuracy."
        )
    pad = padding(n)
    side = n + 2 * pad
    Dissection.require_room((side, side), complex)
    where = Grid.unit_square(n).points if points is None else unit_square_points(points)
    shape = (n, n) if points is None else (len(where),)
    require_room(4 * n * n * len(angles), 2 * len(q) * len(angles) * len(where))

    x = (np.arange(side) - pad + 0.5) / n
    index, weights = lagrange_2d(x, x, where, width=4)
    wanted, index = np.unique(index, return_inverse=True)
    square = np.s_[pad:-pad, pad:-pad]
    loaded = np.arange(side * side).reshape(side, side)[square].ravel()
    system = Dissection((side, side), loaded, wanted, len(angles), complex)
    empty = empty_stencil(n, kh)
    system.stencil[...] = empty[..., None]
    along_x, along_y = (np.exp(1j * wavenumber * np.outer(x, f(angles))) for f in (np.cos, np.sin))
    incident = (along_x[:, None] * along_y).reshape(side * side, -1, 1)
    incident_inside, incident_wanted = incident[loaded], incident[wanted]

    # `numerov` is v/u, and `background` its value where q = 0. The solve is for the scattered part of v.
    background, local = 1 + kh**2 / 12, lane_zeros(side, side)
    scattered = np.empty((len(q), len(angles), len(index)), complex)
    for group in lane_groups(len(q)):
        pack(q, group, local[square])
        numerov = background + kh**2 / 12 * local
        excess = kh**2 * local[square] / numerov[square]
        system.stencil[0][square] = empty[0][square][..., None] + excess / background
        np.multiply(-excess.reshape(n * n, 1, -1), incident_inside, out=system.loads)
        v = system.solve()
        if not np.abs(system.inverse_pivots.view(float)).max() < 1 / _SMALLEST_PIVOT:
            raise ConvergenceError("The elimination met a resonance; change the resolution by one.")
        scale = 1 / numerov.reshape(side * side, 1, -1)[wanted]
        u = v * scale + incident_wanted * (background * scale - 1)
        scattered[group] = combine(u, index, weights, axis=0).T[: len(group)]
    return scattered.reshape(*leading, len(angles), *shape)


def padding(n: int) -> int:
    """The cells on each side of the square: one of free space, then the absorbing layer."""
    return 7 + n // 16


def empty_stencil(n: int, kh: float) -> Array:
    """h² times the operator where q = 0: (len(OFFSETS), side, side), with side = n + 2 `padding(n)`."""
    layer = padding(n) - 1
    position = np.arange(2 * (n + 2 * padding(n)) + 1) / 2  # faces and centres in turn
    depth = np.maximum(np.abs(position - position[-1] / 2) - n / 2 - 1, 0) / layer
    stretch = 1 + 1j * (2 * _ATTENUATION / (kh * layer)) * depth**3
    link, none = 1 / stretch[::2], np.zeros(len(position) // 2)
    # The three diagonals of the stretched second difference and of the mass, along either axis.
    second = {-1: link[:-1], 0: -link[:-1] - link[1:], 1: link[1:]}
    mass = {-1: none, 0: stretch[1::2], 1: none}
    shift = kh**2 / (1 + kh**2 / 12)
    return np.stack(
        [
            np.outer(second[i], mass[j] + second[j] / 6) + np.outer(mass[i], second[j] + shift * mass[j])
            for i, j in OFFSETS
        ]
    )
