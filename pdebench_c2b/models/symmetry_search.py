"""Find a problem's symmetries from its samples alone.

The grids suggest ways to mirror, turn or shift the unknown, and a linear forward model suggests how the
sensors follow. A candidate counts only if a kernel model predicts the samples' images as well as it predicts
samples that it has not seen.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.grid import Array, Axis
from pdebench_c2b.models.alignment import aligned_axes
from pdebench_c2b.models.kernel import fit_kernel, predict_kernel
from pdebench_c2b.models.leave_one_out import fit_ridge
from pdebench_c2b.models.linalg import principal_components, spread_rows
from pdebench_c2b.models.symmetry import Symmetry

_FEWEST_SAMPLES, _MOST_SAMPLES = 16, 384
_MOST_SYMMETRIES = 64
_LONGEST_RING, _MOST_MEMBERS, _MOST_PARTS = 256, 128, 4
_STANDARD_ERRORS = 3


def find_symmetries(inputs: Array, targets: Array, layout: Layout) -> list[Symmetry]:
    """The identity, and then the symmetries that the samples support."""
    found = []
    if len(inputs) >= _FEWEST_SAMPLES and not layout.target_grid.scattered:
        rows = spread_rows(len(inputs), _MOST_SAMPLES)
        found = _Search(inputs[rows], targets[rows], layout).run()
    terms = max((len(each.factors) for each in found), default=1)
    return [_padded(each, terms) for each in [Symmetry.identity(inputs.shape[1], targets.shape[1]), *found]]


class _Search:
    def __init__(self, inputs: Array, targets: Array, layout: Layout) -> None:
        self.inputs, self.targets = inputs, targets
        self.axes, self.aligned = layout.target_grid.axes, aligned_axes(layout)
        self.sensor_axes = [layout.observation_grid.axes[axis] for axis in self.aligned]
        self.cells = np.arange(targets.shape[1]).reshape(layout.target_grid.shape)
        self.sensors = np.arange(inputs.shape[1]).reshape(layout.observation_grid.shape)
        self.identity = Symmetry.identity(self.sensors.size, self.cells.size)
        self.free = [axis for axis in range(self.sensors.ndim) if axis not in self.aligned]
        self.free.sort(key=lambda axis: -self.sensors.shape[axis])
        self.kernel, unseen = fit_kernel(inputs, targets, np.ones(targets.shape[1]), len(inputs))
        self.unseen_errors = np.linalg.norm(unseen(np.arange(len(inputs))) - targets, axis=1)
        if self.free:
            self.modes = principal_components(targets - targets.mean(axis=0), 128)[1]
            self.forward = fit_ridge(targets @ self.modes.T, inputs)

    def run(self) -> list[Symmetry]:
        turns = [self.identity]
        for turn in self._turns():
            if all(self._differ(turn, other) for other in turns) and self._holds(turn):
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

    def _differ(self, one: Symmetry, other: Symmetry) -> bool:
        """Targets that are themselves symmetric only repeat."""
        distance = np.linalg.norm(one.targets(self.targets) - other.targets(self.targets))
        return bool(distance > 0.05 * np.linalg.norm(self.targets - self.targets.mean(axis=0)))

    def _holds(self, symmetry: Symmetry) -> bool:
        images = symmetry.targets(self.targets)
        prediction = predict_kernel(self.kernel, symmetry.observations(self.inputs))
        errors = np.linalg.norm(prediction - images, axis=1)
        excess = (errors - self.unseen_errors) / np.maximum(errors + self.unseen_errors, 1e-300)
        return bool(excess.mean() <= _STANDARD_ERRORS * excess.std() / np.sqrt(len(excess)))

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
            cells = np.flip(self.cells.transpose(order), tuple(np.flatnonzero(flips))).ravel()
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
        return steps if self._differ(trials[0], self.identity) and all(map(self._holds, trials)) else 1

    def _shifted(self, symmetry: Symmetry, axis: int, shift: int, steps: int) -> Symmetry:
        cells = np.roll(self.cells, shift * len(self.axes[axis]) // steps, axis).ravel()
        sensors = np.roll(
            self.sensors, shift * len(self.sensor_axes[axis]) // steps, self.aligned[axis]
        ).ravel()
        return Symmetry(symmetry.cells[cells], symmetry.sensors[:, sensors], symmetry.factors[:, sensors])

    def _completed(self, cells: Array, sensors: Array) -> Symmetry | None:
        """Let the axes that lie along none of the target's follow the move too."""
        if not self.free:
            return Symmetry(cells, sensors.reshape(1, -1), np.ones((1, sensors.size)))
        # Without aligned axes, the longest is taken for a ring of detectors, which may turn or reverse.
        positions = self.aligned or self.free[:1]
        channels = [axis for axis in self.free if axis not in positions]
        places = math.prod(sensors.shape[axis] for axis in positions)
        shape = places, sensors.shape[channels[0]] if channels else 1, -1
        goals, sources = (
            each.transpose(*positions, *channels).reshape(shape) for each in (self.sensors, sensors)
        )
        if goals.shape[1] > _MOST_MEMBERS or goals.shape[2] > _MOST_PARTS:
            return None
        if not self.aligned and places > _LONGEST_RING:
            return None
        expected = self.targets[:, cells] @ self.modes.T @ self.forward.coefficients + self.forward.intercept
        strongest = np.linalg.eigh(expected @ expected.T)[1][:, -32:].T
        expected, seen = (strongest @ expected)[:, goals], strongest @ self.inputs
        orders = [sources] if self.aligned else _ring_moves(sources)
        _, members, blocks, order = max(
            ((*_match(expected, seen[:, order]), order) for order in orders), key=lambda match: match[0]
        )
        terms = np.empty((goals.shape[2], sensors.size), dtype=int)
        factors = np.empty(terms.shape)
        terms[:, goals] = order[:, members].transpose(2, 0, 1)[..., None]
        factors[:, goals] = blocks.transpose(2, 0, 1)[:, None]
        return Symmetry(cells, terms, factors)


def _ring_moves(ring: Array) -> list[Array]:
    return [np.roll(ring[::step], shift, axis=0) for step in (1, -1) for shift in range(len(ring))]


def _match(expected: Array, seen: Array) -> tuple[float, Array, Array]:
    """Pair the members of (row, place, member, part) arrays, and rotate their parts, to overlap most.

    With one part the rotation is a sign; with a real and an imaginary part, a phase or a conjugation.
    """
    overlaps = np.tensordot(expected, seen, ((0, 1), (0, 1))).transpose(0, 2, 1, 3)
    ours, theirs = linear_sum_assignment(np.linalg.norm(overlaps, axis=(2, 3)), maximize=True)
    left, values, right = np.linalg.svd(overlaps[ours, theirs])
    return values.sum(), theirs, left @ right


def _padded(symmetry: Symmetry, terms: int) -> Symmetry:
    padding = (0, terms - len(symmetry.factors)), (0, 0)
    return Symmetry(symmetry.cells, np.pad(symmetry.sensors, padding), np.pad(symmetry.factors, padding))
