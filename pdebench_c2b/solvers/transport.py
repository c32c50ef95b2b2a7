"""s·∇I = σ(⟨I⟩ − I) on the unit square, by discrete ordinates and diamond differences."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import whole_number
from pdebench_c2b.solvers.kernels.batches import (
    in_all_lanes,
    lane_groups,
    lane_zeros,
    pack,
    unpack,
    workspace,
)
from pdebench_c2b.solvers.kernels.checks import field_batch, finite_array, square_side, wall_values
from pdebench_c2b.solvers.kernels.jit import inlined, kernel, lane_count, lanes_for
from pdebench_c2b.solvers.kernels.krylov import ConjugateGradients
from pdebench_c2b.solvers.kernels.multigrid import Multigrid
from pdebench_c2b.solvers.kernels.simd import lanes, prefetch, zero
from pdebench_c2b.solvers.linearization import Linearization
from pdebench_c2b.solvers.sampling import Readout, combine, lagrange_2d, unit_square_points

_LEFT, _RIGHT, _BOTTOM, _TOP = range(4)
# For derivatives, a sweep can write the deficit, emit `cells` times it, or add its product with I to `cells`.
_NOTHING, _RECORD, _EMIT, _CORRELATE = range(4)
_PAIRS = 4  # of mirrored directions in a bundle
_SAME_DIGITS = 13  # cosines that agree this far are mirror images
# The preconditioner corrects short waves too little. Lowering its diffusivity by this factor saves an iteration.
_SLOWER = 0.7


@dataclass(frozen=True, eq=False)
class Ordinates:
    """The directions of the first quadrant; the solver adds their images in the other three.

    `x` and `y` are positive cosines, (count,) each. `weights` are rescaled so that all four quadrants sum to 1.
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

    def __len__(self) -> int:
        return len(self.weights)


@dataclass(frozen=True)
class Radiation:
    """The solution. Each array starts with the batch axis of σ and the source axis of the inflow, if they have one."""

    mean: Array
    """⟨I⟩, averaged over each cell: (..., n, n)."""
    outflow: Array
    """The current ⟨(s·normal)₊ I⟩ out of each cell face of the walls: (..., 4, n)."""
    intensity: Array
    """I at the given points, for the watched direction in each quadrant, anticlockwise: (..., 4, points)."""


def solve_transport(
    sigma: ArrayLike,
    inflow: ArrayLike,
    ordinates: Ordinates,
    *,
    watch: int | None = None,
    points: ArrayLike | None = None,
    tolerance: float = 1e-8,
    max_iterations: int = 1000,
) -> Radiation:
    """Solve for each `sigma` > 0, (batch, n, n) or (n, n), and each `inflow`, (sources, 4, n) or (4, n).

    `inflow` is I for all entering directions on the left, right, bottom and top walls, in ascending y or x.
    `watch` is the index in `ordinates` of a direction whose intensity is wanted at `points` (count, 2).
    `tolerance` bounds the residual, relative to its first value.
    """
    experiment = _Experiment(sigma, inflow, ordinates, watch, points, (tolerance, max_iterations))
    return Radiation(*(part.reshape(*experiment.leading, *part.shape[1:]) for part in experiment.solve()))


def linearize_transport(
    sigma: ArrayLike,
    inflow: ArrayLike,
    ordinates: Ordinates,
    *,
    readout: Readout | None = None,
    watch: int | None = None,
    points: ArrayLike | None = None,
    tolerance: float = 1e-8,
    max_iterations: int = 1000,
) -> Linearization:
    """A part of `solve_transport` for a batch, with its derivatives in `sigma`. A column costs a solve for each source.

    With a `readout`, the value is what that reads of the outflow: (batch, sources, detectors). With `watch` and
    `points` it is the intensity: (batch, sources, 4, points).
    """
    if (readout is None) == (watch is None):
        raise BenchError("Give either a readout of the outflow, or watch and points.")
    experiment = _Experiment(sigma, inflow, ordinates, watch, points, (tolerance, max_iterations))
    return _Derivatives(experiment, readout).linearization()


class _Experiment:
    """The checked arguments of a solve. Its systems are numbered sample × sources + source."""

    def __init__(
        self,
        sigma: ArrayLike,
        inflow: ArrayLike,
        ordinates: Ordinates,
        watch: int | None,
        points: ArrayLike | None,
        accuracy: tuple[float, int],
    ) -> None:
        self.sigma, samples = field_batch("sigma", sigma, 2, positive=True)
        self.n = n = square_side("sigma", self.sigma)
        self.inflow, sources = wall_values("inflow", inflow, n)
        if not isinstance(ordinates, Ordinates):
            raise BenchError(f"ordinates must be such as Ordinates.circle(28), not {ordinates!r}.")
        if (watch is None) != (points is None):
            raise BenchError("Give both watch and points, or neither.")
        where = np.empty((0, 2))
        if points is not None:
            where, watch = unit_square_points(points), whole_number("watch", watch, 0, len(ordinates) - 1)
        self.leading, self.ordinates, self.watch, self._accuracy = (
            (*samples, *sources),
            ordinates,
            watch,
            accuracy,
        )
        # I has kinks, and diamond differences ripple behind them, so a higher degree would gain nothing.
        self.stencil = lagrange_2d(np.linspace(0, 1, n + 1), (np.arange(n) + 0.5) / n, where, width=2)

    @contextlib.contextmanager
    def solver(self, systems: int, results: float) -> Iterator["_Solver"]:
        """Lend a solver for so many `systems`, aimed along these ordinates, if there is room for the `results` too."""
        watched = self.watch is not None
        vectors = (_Solver.VECTORS + 4 * watched) * (self.n + 3) ** 2
        with (
            lanes_for(systems),
            workspace(_Solver, self.n, watched, vectors=vectors, results=results) as solver,
        ):
            solver.sweeper.aim(self.ordinates)
            solver.accuracy = self._accuracy
            yield solver

    def solve(self) -> tuple[Array, Array, Array]:
        """The parts of `Radiation`, for each system."""
        n, sources, points = self.n, len(self.inflow), len(self.stencil[0])
        count = len(self.sigma) * sources
        with self.solver(count, count * ((n + 4) * n + 4 * points)) as solver:
            mean, outflow, intensity = (np.empty((count, *shape)) for shape in ((n, n), (4, n), (4, points)))
            for group in lane_groups(count):
                solver.prepare(self.sigma, group // sources)
                pack(self.inflow, group % sources, solver.inflow)
                solver.solve(_Task(), _Task(watch=self.watch))
                unpack(solver.mean, group, mean)
                unpack(solver.sweeper.outflow, group, outflow)
                if points:
                    unpack(self.intensity(solver), group, intensity)
        return mean, outflow, intensity

    def intensity(self, solver: "_Solver") -> Array:
        """The watched intensity of the last sweep at the points: (4, points), in lanes."""
        return combine(solver.sweeper.faces.reshape(4, -1, lane_count()), *self.stencil, axis=1)


class _Derivatives:
    """A change δσ acts as the source δσ(⟨I⟩ − I). We call the second factor the deficit.

    By reciprocity, the adjoint problem is the same problem, lit from the sensors and seen in the opposite directions.
    So a gradient is the angular mean of the deficit times the adjoint intensity. Only ⟨I⟩ is kept for each system,
    and one sweep brings its deficit back.
    """

    def __init__(self, experiment: _Experiment, readout: Readout | None) -> None:
        experiment.sigma = experiment.sigma.copy()
        self._experiment, self._readout = experiment, readout
        self._mean, outflow, intensity = experiment.solve()
        value = readout(outflow) if readout else intensity
        self._value = value.reshape(len(experiment.sigma), len(experiment.inflow), *value.shape[1:])

    def linearization(self) -> Linearization:
        sigma, (sources, detectors) = self._experiment.sigma, self._value.shape[1:3]
        if not self._readout:
            return Linearization(sigma, self._value, self._pull, self._push)
        break_even = (
            2 + detectors / sources
        )  # a solve for each detector, against one for each source and column
        return Linearization(sigma, self._value, self._pull, self._push, self._jacobian, break_even)

    def _pull(self, cotangents: Array) -> Array:
        experiment, n, (count, columns) = self._experiment, self._experiment.n, cotangents.shape[:2]
        weights, sources = cotangents.reshape(-1, *self._value.shape[2:]), len(experiment.inflow)
        points = Readout.of_stencil(*experiment.stencil, (n + 1, n))
        gradients, parts = np.zeros((count * columns, n, n)), np.empty((lane_count(), n, n))
        with (
            experiment.solver(len(weights), gradients.size) as solver,
            self._deficits(1, turns=1) as (deficit,),
        ):
            source = _Task() if self._readout else _Task(watch=experiment.watch, injects=True)
            for rows in self._lane_groups(solver, columns, None):
                if self._readout:
                    pack(self._readout.spread(weights[rows]), np.arange(len(rows)), solver.inflow)
                else:  # the opposite of a quadrant is the next but one
                    for faces, quadrant in zip(solver.sweeper.faces, (2, 3, 0, 1), strict=True):
                        faces[...] = np.moveaxis(points.spread(weights[in_all_lanes(rows), quadrant]), 0, -1)
                    solver.inflow.fill(0)
                adjoint, product = (
                    solver.converge(source),
                    source._replace(kind=_CORRELATE, deficit=deficit, cells=solver.cells),
                )
                solver.cells.fill(0)
                for turn in solver.sweeper.turns:  # one at a time, so that the deficit stays in the cache
                    solver.sweeper(*solver.recalled, solver.mean, _Task(_RECORD, deficit, turn=turn ^ 2))
                    solver.sweeper(adjoint, solver.inflow, solver.mean, product._replace(turn=turn))
                unpack(solver.cells, np.arange(len(rows)), parts)
                for row, part in zip(rows, parts, strict=False):
                    gradients[row // sources] += part
        return gradients.reshape(count, columns, n, n)

    def _push(self, directions: Array) -> Array:
        experiment, n, columns = self._experiment, self._experiment.n, directions.shape[1]
        sources, width = len(experiment.inflow), n if self._readout else self._value.shape[-1]
        changes = np.empty((len(directions) * columns * sources, 4, width))
        with (
            experiment.solver(len(changes), changes.size) as solver,
            self._deficits(1, len(solver.sweeper.turns)) as (deficit,),
        ):
            for rows in self._lane_groups(solver, columns, deficit):
                pack(directions.reshape(-1, n, n), rows // sources, solver.cells)
                solver.inflow.fill(0)
                emitting = _Task(_EMIT, deficit, solver.cells)
                solver.solve(emitting, emitting._replace(watch=experiment.watch))
                unpack(
                    solver.sweeper.outflow if self._readout else experiment.intensity(solver), rows, changes
                )
        return (self._readout(changes) if self._readout else changes).reshape(len(directions), columns, -1)

    def _jacobian(self, sample: int) -> Array:
        """A deficit has no angular mean, so the detector's may stand for minus its intensity."""
        assert self._readout
        experiment, n, (sources, detectors) = self._experiment, self._experiment.n, self._value.shape[1:]
        lights, products = self._readout.spread(np.eye(detectors)), lane_zeros(n, n, lane_count())
        jacobian = np.empty((n, n, sources, detectors))
        with (
            experiment.solver(sources + detectors, jacobian.size) as solver,
            self._deficits(2, len(solver.sweeper.turns)) as (ours, theirs),
        ):
            for lit in lane_groups(sources):
                self._recall(solver, sample * sources + lit, ours)
                for seen in lane_groups(detectors):
                    pack(lights, seen, solver.inflow)
                    solver.solve(_Task(), _Task(_RECORD, theirs))
                    _pair_up(
                        ours,
                        theirs,
                        solver.sweeper.bundles,
                        lane_zeros(2 * _PAIRS),
                        products,
                    )
                    block = np.s_[:, :, lit[0] : lit[-1] + 1, seen[0] : seen[-1] + 1]
                    jacobian[block] = products[:, :, : len(lit), : len(seen)] / n
        return jacobian.reshape(n * n, -1).T

    def _lane_groups(self, solver: "_Solver", columns: int, deficit: Array | None) -> Iterator[Array]:
        """The rows (sample, column, source) in groups, each with `solver` prepared and any `deficit` filled."""
        sources, held = len(self._experiment.inflow), np.empty(0)
        for rows in lane_groups(len(self._mean) * columns):
            systems = in_all_lanes(rows // (columns * sources) * sources + rows % sources)
            if not np.array_equal(systems, held):
                self._recall(solver, held := systems, deficit)
            yield rows

    def _recall(self, solver: "_Solver", systems: Array, deficit: Array | None) -> None:
        samples, sources = np.divmod(systems, len(self._experiment.inflow))
        solver.prepare(self._experiment.sigma, samples)
        pack(self._mean, systems, solver.recalled[0])
        pack(self._experiment.inflow, sources, solver.recalled[1])
        if deficit is not None:
            solver.sweeper(*solver.recalled, solver.mean, _Task(_RECORD, deficit))

    def _deficits(self, count: int, turns: int) -> contextlib.AbstractContextManager[Array]:
        shape = (count, turns, self._experiment.n, self._experiment.n, 2 * _PAIRS)
        return workspace(_allocate_deficits, *shape, vectors=math.prod(shape), results=0)


def _allocate_deficits(*shape: int) -> Array:
    return lane_zeros(*shape)  # in thick cells the terms of a gradient cancel, so float32 would not do


class _Task(NamedTuple):
    """What a sweep does besides its solve. A `deficit` is ⟨I⟩ − I, indexed (turn of the sweep, x, y, direction)."""

    kind: int = _NOTHING
    deficit: Array = lane_zeros(0, 0, 0, 0)
    cells: Array = lane_zeros(0, 0)
    watch: int | None = None
    """The direction whose intensity is written to the sweeper's `faces`."""
    injects: bool = False
    """Whether `faces` is instead read, as the weights of a reading whose adjoint source is wanted."""
    turn: int | None = None
    """The only turn to take, and the only one in `deficit`. The sweep's own results are then incomplete."""


class _Solver:
    """Work space for one group of systems. Call `prepare` and fill `inflow`; `solve` then writes ⟨I⟩ to `mean`."""

    VECTORS = Multigrid.VECTORS + ConjugateGradients.VECTORS + 6
    accuracy: tuple[float, int]

    def __init__(self, n: int, watched: bool) -> None:
        self.sweeper = _Sweeper(n, watched)
        self._system, self._iteration = _AcceleratedTransport(self.sweeper), ConjugateGradients((n, n))
        self.inflow, self.mean, self.cells, self._dark = (lane_zeros(rows, n) for rows in (4, n, n, n))
        self.recalled = lane_zeros(n, n), lane_zeros(4, n)  # the ⟨I⟩ and the inflow of an earlier solve

    def prepare(self, sigma: Array, samples: Array) -> None:
        pack(sigma, samples, self.sweeper.sigma)
        self._system.prepare()

    def solve(self, first: _Task, last: _Task) -> None:
        self.sweeper(self.converge(first), self.inflow, self.mean, last)

    def converge(self, first: _Task) -> Array:
        """Return ⟨I⟩. The `first` sweep finds the light that has not scattered yet, which is the source of the rest."""
        self.sweeper(self._dark, self.inflow, self.mean, first)
        np.multiply(self.sweeper.sigma, self.mean, out=self._iteration.residual)
        return self._iteration.solve(self._system, *self.accuracy)


class _AcceleratedTransport:
    """The equation as a `krylov.System` for the mean intensity φ, preconditioned by diffusion.

    A sweep maps φ to Sσφ. S is symmetric, because sweeping backwards is the adjoint of sweeping forwards.
    So σ(φ − Sσφ) is symmetric positive definite, and conjugate gradients apply. In thick media it tends to
    −∇·(⟨s²⟩/σ)∇φ on the cells' corners, which one multigrid cycle inverts well enough.
    """

    def __init__(self, sweeper: "_Sweeper") -> None:
        n = len(sweeper.sigma)
        self._sweeper, self._darkness = sweeper, lane_zeros(4, n)
        faces = np.linspace(0, 1, n + 2)
        self._diffusion = Multigrid(faces, faces, margin=0.3)
        self._load, self._correction = (
            lane_zeros(*self._diffusion.shape, dtype=np.float32) for _ in range(2)
        )

    def prepare(self) -> None:
        """Set up the preconditioner. Call it whenever the sweeper's σ or ordinates have changed."""
        ordinates, diffusion = self._sweeper.ordinates, self._diffusion
        cosines = np.stack([ordinates.x, ordinates.y])
        first, second = (4 * (cosines**power * ordinates.weights).sum(axis=1) for power in (1, 2))
        _corner_conductances(self._sweeper.sigma, first, _SLOWER * second, diffusion.west, diffusion.south)
        diffusion.coarsen()

    def apply(self, p: Array, out: Array) -> Array:
        product = np.empty(lane_count())
        self._sweeper(p, self._darkness, out, _Task())
        _collisions(self._sweeper.sigma, p, out, product)
        return product

    def precondition(self, r: Array, out: Array) -> Array:
        product = np.empty(lane_count())
        _spread_to_corners(r, self._load)
        self._diffusion.precondition(self._load, self._correction)
        _gather_from_corners(self._sweeper.sigma, r, self._correction, out, product)
        return product


@kernel
def _corner_conductances(scattering: Array, first: Array, second: Array, west: Array, south: Array) -> None:
    """Each cell conducts along its four edges, and leaks through a wall by Marshak's condition."""
    sigma, w, s = lanes(scattering), lanes(west), lanes(south)
    n = len(scattering)
    for i in range(n + 3):
        for j in range(n + 3):
            w[i, j] = s[i, j] = zero(w)
    for i in range(n):
        for j in range(n):
            half = 0.5 * n * n / sigma[i, j]
            for side in range(1, 3):
                w[i + 2, j + side] += second[0] * half
                s[i + side, j + 2] += second[1] * half
        for wall in (1, n + 2):
            for side in range(1, 3):
                w[wall, i + side] += 0.5 * n * first[0]
                s[i + side, wall] += 0.5 * n * first[1]


@kernel
def _collisions(scattering: Array, values: Array, swept: Array, product: Array) -> None:
    """Turn `swept`, which is Sσφ, into σ(φ − Sσφ), and write its product with φ to `product`."""
    sigma, p, q = lanes(scattering), lanes(values), lanes(swept)
    total = zero(p)
    for i in range(len(values)):
        for j in range(len(values)):
            q[i, j] = sigma[i, j] * (p[i, j] - q[i, j])
            total += p[i, j] * q[i, j]
    lanes(product)[()] = total


@kernel
def _spread_to_corners(residual: Array, corners: Array) -> None:
    """Give each corner a quarter of the residual of each cell that touches it."""
    r, load = lanes(residual), lanes(corners)
    n = len(residual)
    for i in range(n + 1):
        below = zero(r)
        for j in range(n):
            above = (r[i - 1, j] if i > 0 else zero(r)) + (r[i, j] if i < n else zero(r))
            load[i + 1, j + 1] = 0.25 * (below + above)
            below = above
        load[i + 1, n + 1] = 0.25 * below


@kernel
def _gather_from_corners(
    scattering: Array, residual: Array, corners: Array, out: Array, product: Array
) -> None:
    """Write r/σ plus the mean of each cell's corners to `out`, and its product with r to `product`."""
    sigma, r, f, z = lanes(scattering), lanes(residual), lanes(corners), lanes(out)
    total = zero(sigma)
    for i in range(len(residual)):
        for j in range(len(residual)):
            smooth = 0.25 * ((f[i + 1, j + 1] + f[i + 2, j + 1]) + (f[i + 1, j + 2] + f[i + 2, j + 2]))
            value = r[i, j] / sigma[i, j] + smooth
            z[i, j] = value
            total += r[i, j] * value
    lanes(product)[()] = total


class _Sweeper:
    """Solves s·∇I + σI = σφ for a given φ on n × n cells, marching each direction from its inflow walls.

    Call `aim` and fill `sigma` first. Each call updates `outflow` (4, n) and, if `watched`, `faces` (4, n + 1, n):
    the intensity of one direction and its images on the x faces.
    """

    ordinates: Ordinates

    def __init__(self, n: int, watched: bool) -> None:
        self.sigma, self.outflow = lane_zeros(n, n), lane_zeros(4, n)
        self.faces = lane_zeros(4 if watched else 0, n + 1, n)
        self._front = lane_zeros(2 * _PAIRS, n)

    def aim(self, ordinates: Ordinates) -> None:
        """Choose the directions, and sort them into bundles of `_PAIRS` mirrored pairs."""
        pairs, self._places = _mirror_pairs(ordinates)
        # Pairs without weight fill the last bundle.
        pairs = np.vstack([pairs, np.tile([1.0, 1.0, 0.0, 0.0], (-len(pairs) % _PAIRS, 1))])
        self.ordinates, self.bundles = ordinates, pairs.reshape(-1, _PAIRS, 4)
        self.turns = range(4 * len(self.bundles))  # a turn carries one bundle through one quadrant

    def __call__(self, phi: Array, inflow: Array, mean: Array, task: _Task) -> None:
        """Write ⟨I⟩ to `mean`, for scattering from the mean intensity `phi` and the given `inflow`."""
        self.outflow.fill(0)
        place = -1 if task.watch is None else int(self._places[task.watch])
        turns = (0, len(self.turns)) if task.turn is None else (task.turn, task.turn + 1)
        extras = turns, place, task.injects, self.faces, task.kind, task.deficit, task.cells
        _sweep(self.sigma, phi, inflow, self.bundles, self._front, mean, self.outflow, *extras)


def _mirror_pairs(ordinates: Ordinates) -> tuple[Array, Array]:
    """Rows of (x, y, the weight of (x, y), the weight of (y, x)), and each direction's place in them.

    The place is twice the row, plus 1 for a mirror image. An image that the set lacks has no weight.
    """
    pairs: list[list[float]] = []
    unpaired: dict[tuple[float, float], int] = {}
    places = []
    for x, y, weight in np.column_stack([ordinates.x, ordinates.y, ordinates.weights]).tolist():
        key = round(x, _SAME_DIGITS), round(y, _SAME_DIGITS)
        if (row := unpaired.pop(key[::-1], None)) is None:
            unpaired[key] = len(pairs)
            places.append(2 * len(pairs))
            pairs.append([x, y, weight, 0.0])
        else:
            places.append(2 * row + 1)
            pairs[row][3] = weight
    return np.array(pairs), np.array(places)


@inlined
def _pair(bundles: Array, bundle: int, k: int, n: int) -> Any:
    """Pair `k` of a bundle: `k`, its cosines over half a cell's width, and half its weights."""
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


@inlined
def _at_face(
    task: int,
    bundle: Array,
    turn: int,
    i: int,
    front: Any,
    phi: Any,
    deficit: Any,
    cells: Any,
    n: int,
    leaving: bool,
) -> None:
    """Do half of the `task` for column i, on entering it and again on `leaving`.

    In diamond differences a cell's intensity is the mean of those on its two x faces, and a source in the cell
    equals a jump at each of them. So the loop over the cells need not know of the task.
    """
    if task == _RECORD:
        for j in range(n):
            for d in range(2 * _PAIRS):
                half = 0.5 * (phi[i, j] - front[d, j])
                deficit[turn, i, j, d] = deficit[turn, i, j, d] + half if leaving else half
    elif task == _EMIT:
        for d in range(2 * _PAIRS):
            path = 0.5 / (n * bundle[d >> 1, d & 1])
            for j in range(n):
                front[d, j] += path * cells[i, j] * deficit[turn, i, j, d]
    else:
        for j in range(n):
            total = zero(cells)
            for d in range(2 * _PAIRS):
                total += bundle[d >> 1, 2 + (d & 1)] * front[d, j] * deficit[turn, i, j, d]
            cells[i, j] += 0.5 / n * total


@kernel
def _pair_up(sources: Array, detectors: Array, bundles: Array, scratch: Array, out: Array) -> None:
    """Write the Jacobian (n, n, source, detector) for the deficits of a lane group of each kind."""
    theirs, weighed, total, n = lanes(detectors), lanes(scratch), lanes(out), len(out)
    for i in range(n):
        for turn in range(len(sources)):
            for j in range(n):
                for d in range(2 * _PAIRS):
                    weighed[d] = bundles[turn >> 2, d >> 1, 2 + (d & 1)] * theirs[turn ^ 2, i, j, d]
                for lane in range(sources.shape[-1]):
                    part = zero(weighed)
                    for d in range(2 * _PAIRS):
                        part += sources[turn, i, j, d, lane] * weighed[d]
                    total[i, j, lane] = (total[i, j, lane] if turn else zero(total)) - part


@kernel
def _sweep(
    scattering: Array,
    source: Array,
    incoming: Array,
    bundles: Array,
    scratch: Array,
    result: Array,
    outgoing: Array,
    turns: tuple[int, int],
    watch: int,
    injects: bool,
    watched: Array,
    task: int,
    deficits: Array,
    cells: Array,
) -> None:
    """Carry each bundle across the grid, once for each quadrant. `watch` is a place from `_mirror_pairs`, or −1.

    A direction and its mirror image in the diagonal share a division. Four such pairs are enough independent work
    to hide its latency, and few enough that all that travels along a column stays in registers.
    The last seven arguments are those of a `_Task`.
    """
    sigma, phi, inflow, front = lanes(scattering), lanes(source), lanes(incoming), lanes(scratch)
    mean, outflow, faces, n = lanes(result), lanes(outgoing), lanes(watched), len(scattering)
    for turn in range(turns[0], turns[1]):
        bundle, quadrant = divmod(turn, 4)
        leftward, downward = int(0 < quadrant < 3), quadrant >> 1
        a, b = _pair(bundles, bundle, 0, n), _pair(bundles, bundle, 1, n)
        c, d = _pair(bundles, bundle, 2, n), _pair(bundles, bundle, 3, n)
        slot = turn if len(deficits) > 1 else 0
        place = watch - 2 * _PAIRS * bundle
        is_watched, is_lit = 0 <= place < 2 * _PAIRS and not injects, 0 <= place < 2 * _PAIRS and injects
        for j in range(n):
            for direction in range(2 * _PAIRS):
                front[direction, j] = inflow[_LEFT + leftward, j]
            if is_watched:
                faces[quadrant, n * leftward, j] = front[place, j]
        for column in range(n):
            i = n - 1 - column if leftward else column
            if is_lit:
                pair = bundles[bundle, place >> 1]
                jump = 1 / (pair[place & 1] * pair[2 + (place & 1)])  # undoes the face's weight in a current
                for j in range(n):
                    front[place, j] += jump * faces[quadrant, i + leftward, j]
            if task:
                _at_face(task, bundles[bundle], slot, i, front, phi, lanes(deficits), lanes(cells), n, False)
            ahead = min(max(i + 1 - 2 * leftward, 0), n - 1)
            entering = inflow[_BOTTOM + downward, i]
            along_a = along_b = along_c = along_d = entering, entering
            for row in range(n):
                j = n - 1 - row if downward else row
                here, total = sigma[i, j], mean[i, j] if turn else zero(mean)
                emitted = here * phi[i, j]
                if task:  # the next column's deficit arrives while this one is solved
                    for direction in range(2 * _PAIRS):
                        prefetch(lanes(deficits), (slot, ahead, row, direction))
                along_a, total = _cross(a, along_a, front, j, here, emitted, total)
                along_b, total = _cross(b, along_b, front, j, here, emitted, total)
                along_c, total = _cross(c, along_c, front, j, here, emitted, total)
                along_d, mean[i, j] = _cross(d, along_d, front, j, here, emitted, total)
            current = _upward(a, along_a) + _upward(b, along_b) + _upward(c, along_c) + _upward(d, along_d)
            outflow[_TOP - downward, i] += current * (1 / n)
            if task:
                _at_face(task, bundles[bundle], slot, i, front, phi, lanes(deficits), lanes(cells), n, True)
            if is_watched:
                for j in range(n):
                    faces[quadrant, i + 1 - leftward, j] = front[place, j]
        for k in range(_PAIRS):
            x, y, weight, mirror_weight = bundles[bundle, k]
            for j in range(n):
                leaving = weight * x * front[2 * k, j] + mirror_weight * y * front[2 * k + 1, j]
                outflow[_RIGHT - leftward, j] += leaving
