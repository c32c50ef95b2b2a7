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
from pdebench_c2b.solvers.kernels.batches import (
    lane_empty,
    lane_groups,
    lane_zeros,
    linearized_in_lanes,
    pack,
    require_room,
)
from pdebench_c2b.solvers.kernels.checks import field_batch, finite_array, positive_number, square_side
from pdebench_c2b.solvers.kernels.dissection import OFFSETS, Dissection, Factors
from pdebench_c2b.solvers.kernels.jit import kernel, lanes_for
from pdebench_c2b.solvers.kernels.reciprocity import ReciprocalSystem
from pdebench_c2b.solvers.kernels.simd import lanes, zero
from pdebench_c2b.solvers.linearization import Linearization
from pdebench_c2b.solvers.sampling import Readout, combine, lagrange_2d, unit_square_points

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
    with lanes_for(len(q)):
        scattered, _ = _Experiment(q, wavenumber, angles, points).solve(keep=False)
    return scattered.reshape(
        *leading, scattered.shape[1], *(q.shape[1:] if points is None else scattered.shape[2:])
    )


def linearize_helmholtz(
    q: ArrayLike, wavenumber: float, angles: ArrayLike, points: ArrayLike
) -> Linearization:
    """`solve_helmholtz` for a batch, with its derivatives in `q`. The factors are kept, and serve every column.

    The value holds the real and imaginary parts: (batch, angles, count, 2).
    """
    experiment = _Experiment(field_batch("q", q, 2)[0].copy(), wavenumber, angles, points)
    return linearized_in_lanes(
        len(experiment.q), lambda: _Derivatives(experiment, *experiment.solve(keep=True)).linearization()
    )


class _Experiment:
    """A batch of scatterers `q` on the padded grid, the waves that meet them, and the nodes that are `wanted`."""

    def __init__(self, q: Array, wavenumber: float, angles: ArrayLike, points: ArrayLike | None) -> None:
        n, angles = square_side("q", q), finite_array("angles", angles)
        if angles.ndim != 1 or not angles.size:
            raise BenchError(f"angles must be a list of at least one number, not of shape {angles.shape}.")
        self.q, self.kh = q, positive_number("wavenumber", wavenumber) / n
        if (phase := self.kh * math.sqrt(np.abs(1 + q).max(initial=1))) > math.pi:
            raise ConvergenceError(
                f"The grid has {2 * math.pi / phase:.2g} cells in the shortest wavelength; raise the resolution "
                "or lower the wavenumber until it has at least 2, and about 12 for accuracy."
            )
        self.pad = pad = padding(n)
        self.side = side = n + 2 * pad
        Dissection.require_room((side, side), complex)
        where = Grid.unit_square(n).points if points is None else unit_square_points(points)
        require_room(4 * n * n * len(angles), 2 * len(q) * len(angles) * len(where))

        x = (np.arange(side) - pad + 0.5) / n
        index, self.weights = lagrange_2d(x, x, where, width=4)
        self.wanted, self.index = np.unique(index, return_inverse=True)
        self.square = np.s_[pad:-pad, pad:-pad]
        self.inside = np.arange(side * side).reshape(side, side)[self.square].ravel()
        along_x, along_y = (np.exp(1j * wavenumber * np.outer(x, f(angles))) for f in (np.cos, np.sin))
        self.incident = (along_x[:, None] * along_y).reshape(side * side, -1, 1)
        self.background = 1 + self.kh**2 / 12  # v/u where q = 0

    def padded(self, fields: Array, group: Array) -> Array:
        """`fields[group]` in the lanes of the padded grid."""
        local = lane_zeros(self.side, self.side)
        pack(fields, group, local[self.square])
        return local

    def numerov(self, local: Array) -> Array:
        """v/u, for the `padded` q."""
        return self.background + self.kh**2 / 12 * local

    def at_wanted(self, values: Array) -> Array:
        """From the padded grid to (len(wanted), 1)."""
        return values.reshape(self.side**2, 1, -1)[self.wanted]

    def solve(self, keep: bool) -> tuple[Array, list[Factors]]:
        """The scattered field at the points, (batch, angles, count), and if `keep` the factors of each lane group."""
        q, square, background, angles = self.q, self.square, self.background, self.incident.shape[1]
        groups, kept = list(lane_groups(len(q))), self.inside if keep else None
        system = Dissection(
            (self.side, self.side), self.inside, self.wanted, angles, complex, kept, len(groups)
        )
        empty = empty_stencil(q.shape[1], self.kh)
        system.stencil[...] = empty[..., None]
        incident_inside, incident_wanted = self.incident[self.inside], self.incident[self.wanted]
        scattered = np.empty((len(q), angles, len(self.index)), complex)
        for group in groups:  # the solve is for the scattered part of v
            local = self.padded(q, group)
            numerov = self.numerov(local)
            excess = self.kh**2 * local[square] / numerov[square]
            system.stencil[0][square] = empty[0][square][..., None] + excess / background
            np.multiply(-excess.reshape(len(self.inside), 1, -1), incident_inside, out=system.loads)
            v = system.solve()
            if not np.abs(system.factors[-1].inverse_pivots.view(float)).max() < 1 / _SMALLEST_PIVOT:
                raise ConvergenceError("The elimination met a resonance; change the resolution by one.")
            scale = 1 / self.at_wanted(numerov)
            u = v * scale + incident_wanted * (background * scale - 1)
            scattered[group] = combine(u, self.index, self.weights, axis=0).T[: len(group)]
        return scattered, system.factors


class _Derivatives(ReciprocalSystem):
    """With N = v/u and the system's matrix A, a change δq moves u by −k²h²(A⁻¹t/N + t/12), where t = v δq/N²."""

    def __init__(self, experiment: _Experiment, scattered: Array, factors: list[Factors]) -> None:
        super().__init__(experiment.q, scattered, factors)
        self._experiment, n, first = experiment, experiment.q.shape[1], experiment.pad + 1
        self._square = np.s_[first : first + n, first : first + n]  # in the bordered grid of the states
        self._readout = Readout.of_stencil(experiment.index, experiment.weights, experiment.wanted.shape)
        self._angles = scattered.shape[1]
        incident = experiment.background * experiment.incident[experiment.inside].reshape(n, n, -1, 1)
        for each in factors:  # from the scattered part of v to all of it
            each.states[self._square][:, :, : self._angles] += incident

    def adjoint_states(self, factors: Factors, samples: Array, weights: Array, out: Array) -> None:
        experiment, loads = self._experiment, self._readout.spread(weights).T
        numerov = experiment.numerov(experiment.padded(self.fields, samples))
        factors.from_wanted(loads / experiment.at_wanted(numerov), out)
        out.reshape(-1, *out.shape[2:])[factors.wanted_place, : self._angles] += loads / 12

    def gradient(self, factors: Factors, samples: Array, adjoints: Array) -> Array:
        total = lane_empty(*self.fields.shape[1:], dtype=complex)
        _products(factors.states, adjoints, self._square[0].start, total)
        return self._slope(self.fields[samples]) * np.moveaxis(total.real, -1, 0)

    def change(self, factors: Factors, samples: Array, directions: Array, scratch: Array) -> Array:
        experiment, strength = self._experiment, self._slope(self.fields[samples]) * directions
        scratch.fill(0)
        np.multiply(
            factors.states[self._square], np.moveaxis(strength, 0, -1)[:, :, None], out=scratch[self._square]
        )
        local = scratch.reshape(-1, *scratch.shape[2:])[factors.wanted_place] / 12
        numerov = experiment.numerov(experiment.padded(self.fields, samples))
        u = factors.at_wanted(scratch) / experiment.at_wanted(numerov) + local
        return self._readout(u[:, : self._angles].T)

    def jacobian(self, sample: int, states: Array, adjoints: Array) -> Array:
        sources = states[self._square] * self._slope(self.fields[sample])[..., None]
        products = np.multiply(sources[..., None], adjoints[self._square][:, :, None], order="C")
        return products.view(float).reshape(self.fields[sample].size, -1).T

    def _slope(self, q: Array) -> Array:
        return -((self._experiment.kh / self._experiment.numerov(q)) ** 2)


@kernel
def _products(states: Array, adjoints: Array, first: int, out: Array) -> None:
    """Sum `states` × `adjoints` over the sources, for the nodes from (`first`, `first`) on."""
    u, v, result = lanes(states), lanes(adjoints), lanes(out)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = zero(u)
            for source in range(states.shape[2]):
                total += u[first + i, first + j, source] * v[first + i, first + j, source]
            result[i, j] = total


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
