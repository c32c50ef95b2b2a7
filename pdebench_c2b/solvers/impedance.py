"""∇·(σ∇u) = 0 on the unit square with given boundary currents, by finite volumes and nested dissection."""

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError, ConvergenceError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.elliptic import conductances, flux_change, flux_gradient
from pdebench_c2b.solvers.kernels.batches import (
    in_all_lanes,
    lane_groups,
    lane_zeros,
    linearized_in_lanes,
    pack,
    require_room,
)
from pdebench_c2b.solvers.kernels.checks import field_batch, square_side, wall_values
from pdebench_c2b.solvers.kernels.dissection import Dissection, Factors
from pdebench_c2b.solvers.kernels.jit import lane_count, lanes_for
from pdebench_c2b.solvers.kernels.reciprocity import ReciprocalSystem
from pdebench_c2b.solvers.linearization import Linearization
from pdebench_c2b.solvers.sampling import Readout

MAX_CONTRAST = 1e10
"""Rounding errors grow with the contrast, and reach the leading digits not far above this."""


def solve_impedance(sigma: ArrayLike, currents: ArrayLike) -> Array:
    """Return the voltages on the walls, with zero mean: (batch, sources, 4, n).

    `sigma` is positive, (batch, n, n) or (n, n). `currents` is σ ∂u/∂normal on the left, right, bottom and
    top walls in ascending y or x, (sources, 4, n) or (4, n); each pattern sums to zero. An axis that an
    argument lacks is left out of the result.
    """
    sigma, leading = field_batch("sigma", sigma, 2, positive=True)
    currents, sources = wall_values("currents", currents, square_side("sigma", sigma))
    with lanes_for(len(sigma)):
        return _solve(sigma, currents, keep=False)[0].reshape(*leading, *sources, *currents.shape[1:])


def linearize_impedance(sigma: ArrayLike, currents: ArrayLike, readout: Readout) -> Linearization:
    """`readout(solve_impedance(sigma, currents))`, with its derivatives in the batch `sigma`.

    The value is (batch, sources, detectors). The factors are kept, and serve every column.
    """
    sigma = field_batch("sigma", sigma, 2, positive=True)[0].copy()
    currents = wall_values("currents", currents, square_side("sigma", sigma))[0].copy()

    def linearize() -> Linearization:
        voltages, factors = _solve(sigma, currents, keep=True)
        return _Derivatives(sigma, readout(voltages), factors, currents, readout).linearization()

    return linearized_in_lanes(len(sigma), linearize)


def _solve(sigma: Array, currents: Array, keep: bool) -> tuple[Array, list[Factors]]:
    """The voltages, (batch, sources, 4, n), and if `keep` the factors of each lane group."""
    n = sigma.shape[1]
    if (np.abs(currents.sum(axis=(1, 2))) > 1e-9 * np.abs(currents).sum(axis=(1, 2))).any():
        raise BenchError("Each pattern of currents must sum to zero: what flows in has to flow out.")
    if (sigma.max(axis=(1, 2)) / MAX_CONTRAST > sigma.min(axis=(1, 2))).any():
        raise BenchError(f"sigma varies by more than a factor of {MAX_CONTRAST:g}; lower the contrast.")
    require_room(3 * (n + 2) ** 2, len(sigma) * currents.size)

    walls, currents, groups = _Walls(n), currents.reshape(len(currents), 4 * n), list(lane_groups(len(sigma)))
    kept = np.arange(n * n) if keep else None
    system = Dissection((n, n), walls.rim, walls.rim, len(currents), float, kept, len(groups))
    system.loads[...] = walls.loads(n * currents.T[:, :, None])
    resistivity, west, south = (lane_zeros(n + 2, n + 2) for _ in range(3))
    voltages = np.empty((len(sigma), *currents.shape))
    for group in groups:
        pack(sigma, group, resistivity[1:-1, 1:-1])
        conductances(resistivity, west, south)
        _insulate(west, south, system.stencil)
        half_cell = walls.half_cell(sigma[group])
        voltages[group] = system.solve()[walls.behind].T[: len(group)] + half_cell * currents
    if not np.isfinite(voltages).all():
        raise ConvergenceError("The solve overflowed; rescale sigma and the currents.")
    voltages -= voltages.mean(axis=2, keepdims=True)
    return voltages.reshape(len(sigma), len(currents), 4, n), system.factors


class _Walls:
    """The 4n wall faces of n × n cells. `cells` lie behind them; `rim[behind]` is the same, without repeats."""

    def __init__(self, n: int) -> None:
        grid = np.arange(n * n).reshape(n, n)
        self.n, self.cells = n, np.concatenate([grid[0], grid[-1], grid[:, 0], grid[:, -1]])
        self.rim, self._first, self.behind = np.unique(self.cells, return_index=True, return_inverse=True)
        self._second = np.setdiff1d(np.arange(4 * n), self._first)  # a corner cell lies behind two faces

    def loads(self, faces: Array) -> Array:
        """Sum what enters through the `faces` (4n, ...) into the cells of the rim."""
        loads = faces[self._first]
        loads[self.behind[self._second]] += faces[self._second]
        return loads

    def half_cell(self, sigma: Array) -> Array:
        """The resistance between each face and the centre behind it: (samples, 1, 4n)."""
        return 0.5 / self.n / sigma.reshape(len(sigma), 1, -1)[:, :, self.cells]

    def fill_border(self, states: Array, drops: Array) -> None:
        """Put the walls' voltages in the border of `states`, given the `drops` (lanes, sources, 4n) to the centres."""
        sources = drops.shape[1]
        inside, (left, right, bottom, top) = states[1:-1, 1:-1, :sources], np.split(drops.T, 4)
        states[0, 1:-1, :sources], states[-1, 1:-1, :sources] = inside[0] + left, inside[-1] + right
        states[1:-1, 0, :sources], states[1:-1, -1, :sources] = inside[:, 0] + bottom, inside[:, -1] + top


class _Derivatives(ReciprocalSystem):
    """A reading falls by δσ ∇u·∇λ, where u is the source's potential and λ the detector's.

    With the walls' voltages in the border of both, the same formula covers the half cells at the walls.
    """

    def __init__(
        self, sigma: Array, readings: Array, factors: list[Factors], currents: Array, readout: Readout
    ) -> None:
        super().__init__(sigma, readings, factors)
        self._walls, self._readout = _Walls(sigma.shape[1]), readout
        self._currents = currents.reshape(len(currents), -1)
        for group, each in zip(lane_groups(len(sigma)), factors, strict=True):
            self._walls.fill_border(
                each.states, self._walls.half_cell(sigma[in_all_lanes(group)]) * self._currents
            )

    def adjoint_states(self, factors: Factors, samples: Array, weights: Array, out: Array) -> None:
        faces = np.ascontiguousarray(self._readout.spread(weights)).reshape(
            lane_count(), *self._currents.shape
        )
        faces -= faces.mean(axis=2, keepdims=True)
        factors.from_wanted(self._walls.loads(faces.T), out)
        self._walls.fill_border(out, self._walls.half_cell(self.fields[samples]) * faces / self._walls.n)

    def gradient(self, factors: Factors, samples: Array, adjoints: Array) -> Array:
        total = lane_zeros(*adjoints.shape[:2])
        flux_gradient(*self._medium(samples), factors.states, adjoints, total)
        return np.moveaxis(total[1:-1, 1:-1], -1, 0)

    def change(self, factors: Factors, samples: Array, directions: Array, scratch: Array) -> Array:
        walls, (resistivity, west, south) = self._walls, self._medium(samples)
        west[1] = west[-1] = south[:, 1] = south[:, -1] = 0  # the currents through the walls are given
        change = lane_zeros(*west.shape[:2])
        pack(directions, np.arange(lane_count()), change[1:-1, 1:-1])
        flux_change(resistivity, west, south, factors.states, change, scratch)
        sigma, centres = self.fields[samples], factors.at_wanted(scratch)[walls.behind, : len(self._currents)]
        relative = (directions / sigma).reshape(lane_count(), 1, -1)[:, :, walls.cells]
        voltages = np.ascontiguousarray(centres.T - relative * walls.half_cell(sigma) * self._currents)
        voltages -= voltages.mean(axis=2, keepdims=True)
        return self._readout(voltages.reshape(lane_count(), -1, 4, walls.n))

    def jacobian(self, sample: int, states: Array, adjoints: Array) -> Array:
        n, (rho, west, south) = self._walls.n, (each[..., 0] for each in self._medium(np.array([sample])))
        own, low, high = slice(1, -1), slice(0, -2), slice(2, None)
        faces = west[own, own], west[high, own], south[own, own], south[own, high]
        beyond = (low, own), (high, own), (own, low), (own, high)
        u, v = (np.empty((n, n, 4, each.shape[-1])) for each in (states, adjoints))
        for side, neighbour in enumerate(beyond):
            np.subtract(states[neighbour], states[own, own], out=u[:, :, side])
            np.subtract(adjoints[neighbour], adjoints[own, own], out=v[:, :, side])
        u *= -0.5 * (np.stack(faces, axis=2) * rho[own, own, None] / n)[..., None] ** 2
        return (u.swapaxes(2, 3) @ v).reshape(n * n, -1).T

    def _medium(self, samples: Array) -> list[Array]:
        medium = [lane_zeros(self._walls.n + 2, self._walls.n + 2) for _ in range(3)]
        pack(self.fields, samples, medium[0][1:-1, 1:-1])
        conductances(*medium)
        return medium


def _insulate(west: Array, south: Array, stencil: Array) -> None:
    """Fill `stencil` with every wall face closed but one, which fixes the free constant and carries no current."""
    west[1, 2:] = west[-1] = south[:, 1] = south[:, -1] = 0
    diagonal, east, north = stencil[:3]
    np.negative(west[2:, 1:-1], out=east)
    np.negative(south[1:-1, 2:], out=north)
    np.add(west[1:-1, 1:-1], south[1:-1, 1:-1], out=diagonal)
    diagonal -= east
    diagonal -= north
