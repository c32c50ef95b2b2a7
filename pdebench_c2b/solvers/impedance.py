"""∇·(σ∇u) = 0 on the unit square with given boundary currents, by finite volumes and nested dissection."""

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError, ConvergenceError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.elliptic import conductances
from pdebench_c2b.solvers.kernels.batches import lane_groups, lane_zeros, pack, require_room
from pdebench_c2b.solvers.kernels.checks import field_batch, square_side, wall_values
from pdebench_c2b.solvers.kernels.dissection import Dissection

MAX_CONTRAST = 1e10
"""Rounding errors grow with the contrast, and reach the leading digits not far above this."""


def solve_impedance(sigma: ArrayLike, currents: ArrayLike) -> Array:
    """Return the voltages on the walls, with zero mean: (batch, sources, 4, n).

    `sigma` is positive, (batch, n, n) or (n, n). `currents` is σ ∂u/∂normal on the left, right, bottom and
    top walls in ascending y or x, (sources, 4, n) or (4, n); each pattern sums to zero. An axis that an
    argument lacks is left out of the result.
    """
    sigma, leading = field_batch("sigma", sigma, 2, positive=True)
    n = square_side("sigma", sigma)
    currents, sources = wall_values("currents", currents, n)
    if (np.abs(currents.sum(axis=(1, 2))) > 1e-9 * np.abs(currents).sum(axis=(1, 2))).any():
        raise BenchError("Each pattern of currents must sum to zero: what flows in has to flow out.")
    if (sigma.max(axis=(1, 2)) / MAX_CONTRAST > sigma.min(axis=(1, 2))).any():
        raise BenchError(f"sigma varies by more than a factor of {MAX_CONTRAST:g}; lower the contrast.")
    require_room(3 * (n + 2) ** 2, len(sigma) * currents.size)

    cells = np.arange(n * n).reshape(n, n)
    walls = np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    rim, behind = np.unique(walls, return_inverse=True)  # a corner cell lies behind two faces
    currents = currents.reshape(len(currents), 4 * n)
    system = Dissection((n, n), rim, rim, len(currents), float)
    np.add.at(system.loads, behind, n * currents.T[:, :, None])
    resistivity, west, south = (lane_zeros(n + 2, n + 2) for _ in range(3))
    voltages = np.empty((len(sigma), *currents.shape))
    for group in lane_groups(len(sigma)):
        pack(sigma, group, resistivity[1:-1, 1:-1])
        conductances(resistivity, west, south)
        _insulate(west, south, system.stencil)
        # The resistance between a wall and the centre behind it.
        half_cell = 0.5 / n / sigma[group].reshape(-1, 1, n * n)[:, :, walls]
        voltages[group] = system.solve()[behind].T[: len(group)] + half_cell * currents
    if not np.isfinite(voltages).all():
        raise ConvergenceError("The solve overflowed; rescale sigma and the currents.")
    voltages -= voltages.mean(axis=2, keepdims=True)
    return voltages.reshape(*leading, *sources, 4, n)


def _insulate(west: Array, south: Array, stencil: Array) -> None:
    """Fill `stencil` with every wall face closed but one, which fixes the free constant and carries no current."""
    west[1, 2:] = west[-1] = south[:, 1] = south[:, -1] = 0
    diagonal, east, north = stencil[:3]
    np.negative(west[2:, 1:-1], out=east)
    np.negative(south[1:-1, 2:], out=north)
    np.add(west[1:-1, 1:-1], south[1:-1, 1:-1], out=diagonal)
    diagonal -= east
    diagonal -= north
