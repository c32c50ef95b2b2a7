"""Find a problem's symmetries from its samples alone.

The grids suggest ways to mirror, turn or shift the unknown, and a linear forward model suggests how the
sensors follow. A candidate counts only if a kernel model predicts the samples' images as well as it predicts
samples that it has not seen.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from pdebench_c2b.core.grid import Array, Axis
from pdebench_c2b.data.layout import Layout
from pdebench_c2b.models.base import Rows, State, units_of
from pdebench_c2b.models.classical.kernel import fit_kernel, predict_kernel
from pdebench_c2b.models.numerics.linalg import principal_components, spread_rows
from pdebench_c2b.models.numerics.meshes import aligned_axes
from pdebench_c2b.models.numerics.validation import RidgeFit, fit_ridge, representatives

_MOST_VIEWS = 8

_FEWEST_SAMPLES, _MOST_SAMPLES = 16, 384
_MOST_SYMMETRIES = 64
_FORWARD_MODES = 128
_STANDARD_ERRORS = 3

_MOST_MEMBERS, _MOST_PARTS = 128, 4
_MOST_RING_SENSORS = 4096
_COMPARED_ROWS = 32


@dataclass(frozen=True, eq=False)
class Symmetry:
    """The images are `target[cells]` and Σₖ factors[k] · observation[sensors[k]]."""

    cells: Array
    sensors: Array
    factors: Array

    @classmethod
    def identity(cls, sensors: int, cells: int) -> Self:
        """For flat samples of these sizes."""
        return cls(np.arange(cells), np.arange(sensors)[None], np.ones((1, sensors)))

    def observations(self, inputs: Array) -> Array:
        """The images of flat observations (sample, sensor)."""
        return np.einsum("ikj,kj->ij", inputs.take(self.sensors, axis=1), self.factors)

    def targets(self, targets: Array) -> Array:
        """The images of flat targets (sample, cell)."""
        return targets.take(self.cells, axis=1)

    def undone(self, targets: Array) -> Array:
        """The inverse of `targets`."""
        return targets.take(np.argsort(self.cells), axis=1)


def with_images(symmetries: list[Symmetry], rows: Rows, copies: int) -> Rows:
    """Each row followed by `copies` − 1 of its images, picked at random and put in its group."""
    others = np.tile(np.arange(1, len(symmetries)), (len(rows), 1))
    picks = np.random.default_rng(0).permuted(others, axis=1)[:, : copies - 1]
    more = rows[np.repeat(np.arange(len(rows)), copies)]
    for number, symmetry in enumerate(symmetries):
        samples, columns = np.nonzero(picks == number)
        more.inputs[samples * copies + columns + 1] = symmetry.observations(rows.inputs[samples])
        more.targets[samples * copies + columns + 1] = symmetry.targets(rows.targets[samples])
    return more


def views(symmetries: list[Symmetry]) -> list[Symmetry]:
    """Those that a prediction is averaged over, which is an ensemble that costs no training."""
    return symmetries[:: math.ceil(len(symmetries) / _MOST_VIEWS)]


def pack(symmetries: list[Symmetry]) -> State:
    """As named arrays, for a checkpoint."""
    return {name: np.stack([getattr(each, name) for each in symmetries]) for name in vars(symmetries[0])}


def unpack(state: State) -> list[Symmetry]:
    """The inverse of `pack`."""
    return [
        Symmetry(*parts) for parts in zip(state["cells"], state["sensors"], state["factors"], strict=True)
    ]


def find_symmetries(rows: Rows, layout: Layout) -> list[Symmetry]:
    """The identity, and then the symmetries that the samples support."""
    found, distinct = [], representatives(rows.groups)
    if len(distinct) >= _FEWEST_SAMPLES and not layout.target_grid.scattered:
        rows = rows[distinct[spread_rows(len(distinct), _MOST_SAMPLES)]]
        units = units_of(rows.inputs, layout.observation_grid)
        targets = rows.targets / units_of(rows.targets, layout.target_grid)
        judge = _Judge(Rows(rows.inputs / units, targets, rows.groups))
        aligned = aligned_axes(layout)
        found = _Search(judge, layout, aligned).run()
        if aligned and not found:  # imported axes are named as if aligned, even sources and detectors
            found = _Search(judge, layout, []).run()
        found = [replace(each, factors=each.factors * (units / units[each.sensors])) for each in found]
    terms = max((len(each.factors) for each in found), default=1)
    identity = Symmetry.identity(layout.observation_grid.size, layout.target_grid.size)
    return [_padded(each, terms) for each in [identity, *found]]


class _Judge:
    """The samples, with the models that suggest and judge symmetries."""

    def __init__(self, rows: Rows) -> None:
        self.inputs, self.targets, self.groups = rows.inputs, rows.targets, rows.groups
        self.kernel, unseen = fit_kernel(rows, np.ones(rows.targets.shape[1]), len(rows))
        self.unseen_errors = np.linalg.norm(unseen(np.arange(len(rows))) - rows.targets, axis=1)

    @functools.cached_property
    def _forward(self) -> tuple[Array, RidgeFit]:
        modes = principal_components(self.targets - self.targets.mean(axis=0), _FORWARD_MODES)[1]
        return modes, fit_ridge(self.targets @ modes.T, self.inputs, self.groups)

    def expected(self, cells: Array) -> Array:
        """Roughly the observations of the targets' images."""
        modes, fit = self._forward
        return self.targets[:, cells] @ modes.T @ fit.coefficients + fit.intercept

    def differ(self, one: Symmetry, other: Symmetry) -> bool:
        """Targets that are themselves symmetric only repeat."""
        distance = np.linalg.norm(one.targets(self.targets) - other.targets(self.targets))
        return bool(distance > 0.05 * np.linalg.norm(self.targets - self.targets.mean(axis=0)))

    def support(self, symmetry: Symmetry) -> bool:
        images = symmetry.targets(self.targets)
        errors = np.linalg.norm(
            predict_kernel(self.kernel, symmetry.observations(self.inputs)) - images, axis=1
        )
        # A model that is hardly better than the mean would pass any candidate.
        has_skill = _significantly_larger(
            0.95 * np.linalg.norm(images - self.targets.mean(axis=0), axis=1), errors
        )
        return has_skill and not _significantly_larger(errors, self.unseen_errors)


class _Search:
    def __init__(self, judge: _Judge, layout: Layout, aligned: list[int]) -> None:
        mesh = layout.target_grid.quantity(0)[0]
        self.judge, self.axes, self.aligned = judge, mesh.axes, aligned
        self.inside = layout.target_grid.weights.ravel() > 0
        self.sensor_axes = [layout.observation_grid.axes[axis] for axis in aligned]
        self.cells = np.arange(layout.target_grid.size).reshape(
            *mesh.shape, -1
        )  # fields stay last and in place
        self.sensors = np.arange(layout.observation_grid.size).reshape(layout.observation_grid.shape)
        self.identity = Symmetry.identity(self.sensors.size, self.cells.size)

    def run(self) -> list[Symmetry]:
        turns = [self.identity]
        for turn in self._turns():
            if all(self.judge.differ(turn, other) for other in turns) and self._holds(turn):
                turns.append(turn)
        steps = [self._shift_steps(axis) for axis in range(len(self.aligned))]
        choices = np.array([len(turns), *steps])
        picks = 1 + spread_rows(choices.prod() - 1, _MOST_SYMMETRIES - 1)
        found = []
        for turn, *shifts in zip(*np.unravel_index(picks, choices), strict=True):
            symmetry = turns[turn]
            for axis, shift in enumerate(shifts):
                symmetry = self._shifted(symmetry, axis, shift, steps[axis])
            found.append(symmetry)
        return found

    def _holds(self, symmetry: Symmetry) -> bool:
        return np.array_equal(self.inside[symmetry.cells], self.inside) and self.judge.support(symmetry)

    def _turns(self) -> Iterator[Symmetry]:
        """Every way but the identity to mirror and exchange axes that maps the grids onto themselves."""
        dimensions = len(self.axes)
        if dimensions > 3:
            return
        moves = itertools.product(
            itertools.permutations(range(dimensions)), itertools.product((False, True), repeat=dimensions)
        )
        for order, flips in itertools.islice(moves, 1, None):
            if not all(self._maps_onto(order[axis], axis, flips[axis]) for axis in range(dimensions)):
                continue
            cells = np.flip(self.cells.transpose(*order, dimensions), tuple(np.flatnonzero(flips))).ravel()
            sensors = self.sensors
            if self.aligned:
                sensors = np.moveaxis(sensors, [self.aligned[axis] for axis in order], self.aligned)
                sensors = np.flip(sensors, tuple(itertools.compress(self.aligned, flips)))
            if symmetry := self._completed(cells, sensors):
                yield symmetry

    def _maps_onto(self, source: int, goal: int, is_flipped: bool) -> bool:
        def offsets(axes: Sequence[Axis], axis: int) -> Array:
            return axes[axis].points - self.axes[axis].points.mean()

        for axes in filter(None, (self.axes, self.sensor_axes)):
            ours, theirs = offsets(axes, source), offsets(axes, goal)
            ours = -ours[::-1] if is_flipped else ours
            if ours.shape != theirs.shape or np.abs(ours - theirs).max() > 1e-4 * np.abs(ours).max():
                return False
        return True

    def _shift_steps(self, axis: int) -> int:
        """Into how many equal shifts a periodic axis divides, or 1. Small shifts alone could pass by luck."""
        steps = math.gcd(len(self.axes[axis]), len(self.sensor_axes[axis]))
        trials = [
            self._shifted(self.identity, axis, shift, steps) for shift in (1, steps // 3 + 1, steps // 2)
        ]
        return steps if self.judge.differ(trials[0], self.identity) and all(map(self._holds, trials)) else 1

    def _shifted(self, symmetry: Symmetry, axis: int, shift: int, steps: int) -> Symmetry:
        cells = np.roll(self.cells, shift * len(self.axes[axis]) // steps, axis).ravel()
        sensors = np.roll(
            self.sensors, shift * len(self.sensor_axes[axis]) // steps, self.aligned[axis]
        ).ravel()
        return Symmetry(symmetry.cells[cells], symmetry.sensors[:, sensors], symmetry.factors[:, sensors])

    def _completed(self, cells: Array, moved: Array) -> Symmetry | None:
        """Let the axes that lie along none of the target's follow the move too."""
        if len(self.aligned) == moved.ndim:
            return Symmetry(cells, moved.reshape(1, -1), np.ones((1, moved.size)))
        match = match_sensors(self.judge.expected(cells), self.judge.inputs, moved, self.aligned)
        return Symmetry(cells, *match) if match else None


def _significantly_larger(errors: Array, others: Array) -> bool:
    """A paired test on differences that are scaled to ±1, so that no outlier decides it."""
    excess = (errors - others) / np.maximum(errors + others, 1e-300)
    return bool(excess.mean() > _STANDARD_ERRORS * excess.std() / np.sqrt(len(excess)))


def _padded(symmetry: Symmetry, terms: int) -> Symmetry:
    padding = (0, terms - len(symmetry.factors)), (0, 0)
    return Symmetry(symmetry.cells, np.pad(symmetry.sensors, padding), np.pad(symmetry.factors, padding))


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
