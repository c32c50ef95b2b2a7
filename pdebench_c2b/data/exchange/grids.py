"""Say what the axes of imported samples are: space, channels or fields, with their points, weights and masks."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Self

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import CHANNEL, FIELD, SENSOR_PREFIX, Array, Axis, Grid
from pdebench_c2b.data.exchange.samples import Samples

NO_KEY = "-"
_MAX_DIMENSIONS = 4  # a wider table is the output of meshgrid, not a list of points
_FEW = 4
_QUANTITY_NAMES = r"(?i)(channel|field|component|variable|var|quantity|feature)s?"

_NEIGHBOURS = 16
_GRADING = 5
"""Random points that are uniform on average differ less than this in density."""


@dataclass(eq=False)
class _Line:
    """One axis of a sample, which takes the positions `pick` of the `stored` ones."""

    pick: range
    stored: int
    dim: str = ""
    """The file's name for it."""
    name: str = ""
    known: dict[int, Any] | None = None
    """The coordinates of stored positions."""

    def __len__(self) -> int:
        return len(self.pick)

    @property
    def points(self) -> Array | None:
        return None if self.known is None else np.array([self.known[at] for at in self.pick])

    @property
    def is_scattered(self) -> bool:
        return self.known is not None and np.ndim(self.known[self.pick[0]]) > 0

    def take(self, *given: Samples) -> dict[int, Any]:
        """A number or a point for each picked position, or else for each stored one, from its components."""
        columns = []
        for each in given:
            fits = [
                n for n in (len(self), self.stored) if n in each.shape and each.size <= _MAX_DIMENSIONS * n
            ]
            if not fits or len(each.shape) > 2:
                raise BenchError(
                    f"{each.label} has shape {each.shape}, and its axis has {len(self)} points; give a vector of that "
                    "length, or scattered points as (points, dimensions). An index such as KEY[:, 0] picks a part."
                )
            if each.is_complex or not np.isfinite(values := each.read()[0]).all():
                raise BenchError(f"{each.label} must hold finite real numbers.")
            columns.append(values if len(values) == fits[0] else values.T)
        values = columns[0] if len(columns) == 1 else np.column_stack(columns)
        return dict(zip(self.pick if len(values) == len(self) else range(self.stored), values, strict=True))


@dataclass(eq=False)
class Side:
    """The observation or the target, while its axes are being settled."""

    role: str
    samples: Samples
    lines: list[_Line]
    is_named: bool = False
    is_shaped: bool = False

    @classmethod
    def of(cls, role: str, samples: Samples, shape: Any, names: Any, given: Sequence[Any]) -> Self:
        """From the options --ROLE-shape, --ROLE-axes and --ROLE-coordinates, and the file's own labels."""
        lines = [_Line(samples.picks[dim], samples.stored.sizes[dim], dim) for dim in samples.dims]
        for line in lines:
            if (index := samples.stored.indexes.get(line.dim)) is not None and index.dtype.kind in "fiu":
                line.known = dict(enumerate(index.astype(float))) if index.is_unique else None
        if shape is not None:
            sizes = [int(size) if size.isdecimal() else 0 for size in _words(shape, "[x×, ]+")]
            if math.prod(sizes) != samples.size:
                raise BenchError(
                    f"--{role}-shape must be lengths, such as 4,3, with a product of {samples.size}."
                )
            lines = [_Line(range(size), size) for size in sizes if size > 1]
        side = cls(role, samples, lines or [_Line(range(1), 1)], names is not None, shape is not None)
        for line, name in side._per_axis(_words(names, "[, ]+") if side.is_named else [], "axes"):
            line.name = side.quantity if name in (CHANNEL, FIELD) else name.removeprefix(SENSOR_PREFIX)
        if side.is_named and len({line.name for line in side.lines}) < len(side.lines):
            raise BenchError(f"--{role}-axes repeats a name; --{role}-shape can merge two axes into one.")
        if len(given) != len(side.lines):  # then they leave out the axis of channels or fields, if any
            side.find_quantities()
        if len(side.space) == 1 < len(given) != len(side.lines) and None not in given:
            side.space[0].known, given = side.space[0].take(*given), ()  # the components of scattered points
        for line, each in side._per_axis(given, "coordinates"):
            line.known = None if each is None else line.take(each)
            if line.known and not line.is_scattered and len(set(line.known.values())) < len(line.known):
                raise BenchError(
                    f"{each.label} repeats a coordinate; give all components of scattered points."
                )
        side.find_quantities()
        return side

    def find_quantities(self) -> None:
        """The axis that the file calls so, or else the one that is much shorter than the others."""
        unplaced = [line for line in self.lines if line.known is None and line.dim not in ("x", "y", "z")]
        found = [line for line in self.lines if re.fullmatch(_QUANTITY_NAMES, line.dim)]
        found = found or [line for line in unplaced if line.stored <= min(_FEW, max(self.shape) / 2)]
        for line in () if self.is_named else found:
            if len(found) > 1:
                raise self.doubt(f"more than one axis may hold its {self.quantity}s")
            line.name = self.quantity

    @property
    def quantity(self) -> str:
        return FIELD if self.role == "target" else CHANNEL

    @property
    def space(self) -> list[_Line]:
        return [line for line in self.lines if line.name != self.quantity]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.lines))

    @property
    def quantity_axis(self) -> int | None:
        return next((at for at, line in enumerate(self.lines) if line.name == self.quantity), None)

    def doubt(self, cause: str, remedy: str = "") -> BenchError:
        names = ",".join([*map(_space_name, range(len(self.lines) - 1)), self.quantity])
        remedy = (
            remedy or f"name its axes in order, as in --{self.role}-axes {names}, with x, y or z for space"
        )
        return BenchError(f"A sample of {self.samples.label} has shape {self.shape}, and {cause}; {remedy}.")

    def _per_axis(self, given: Sequence[Any], what: str) -> list[tuple[_Line, Any]]:
        lines = self.space if len(given) == len(self.space) else self.lines
        if given and len(given) != len(lines):
            remedy = "give one for each axis, in order" + f", with {NO_KEY} for none" * (what != "axes")
            raise self.doubt(f"--{self.role}-{what} has {len(given)} entries", remedy)
        return list(zip(lines, given, strict=False))

    def grid(self, inside: Array, weights: Sequence[Samples | None]) -> Grid:
        """Space, then channels or fields. `inside` is the mask of one stored sample."""
        axes = {line: _axis(line, is_weighed=self.role == "target" and not weights) for line in self.space}
        for line, each in self._per_axis(weights, "weights"):
            if each is not None:
                values = np.array(itemgetter(*line.pick)(line.take(each)), ndmin=1)
                if values.ndim != 1 or values.min() <= 0 or line not in axes:
                    raise BenchError(f"{each.label} must be positive weights along one axis of space.")
                axes[line] = replace(axes[line], weights=values)
        mask = self.arranged(inside[None] * (1 + 1j if self.samples.is_complex else 1))[0]
        quantities = [Axis.index(self.quantity, mask.shape[-1])] * (mask.ndim > len(axes))
        return Grid(*axes.values(), *quantities, mask=mask)

    def arranged(self, block: Array) -> Array:
        return arranged(block.reshape(-1, *self.shape), self.quantity_axis)

    def require_one_unit(self, largest: Array) -> None:
        """Refuse an axis of space whose slices fall apart in size, given each stored value's largest magnitude."""
        for at, line in enumerate(self.lines):
            sizes = np.moveaxis(largest.reshape(self.shape), at, 0).reshape(len(line), -1).max(axis=1)
            if len(line) > _FEW:  # a boundary value of zero may be off by rounding
                sizes = np.append(sizes[1:-1], sizes.max())
            jumps = np.diff(np.sort(np.log10(sizes[sizes > 0])))
            if not self.is_named and line in self.space and jumps.max(initial=0) > max(2.5, jumps.sum() / 3):
                raise self.doubt(
                    f"its values differ in size by a factor of 1e{jumps.max():.0f} along axis {at}, so that axis "
                    f"may hold {self.quantity}s in different units"
                )


def arranged(block: Array, quantity_axis: int | None) -> Array:
    """Samples with this axis of theirs moved last, and with real and imaginary parts side by side on it."""
    if quantity_axis is not None:
        block = np.moveaxis(block, 1 + quantity_axis, -1)
    if np.iscomplexobj(block):
        block = np.ascontiguousarray(block[..., None] if quantity_axis is None else block).view(float)
    return block


def settle_axes(sensors: Side, mesh: Side) -> None:
    """Name every axis. Sensors that run along the target share its coordinates, where one of the two has none."""
    for side, other in (sensors, mesh), (mesh, sensors):
        is_flat = len(side.lines) == 1 and not (side.lines[0].known or side.is_named or side.is_shaped)
        if is_flat and len(other.space) > 1 and side.samples.size == math.prod(map(len, other.space)):
            lengths = ",".join(str(len(line)) for line in other.space)
            remedy = f"say --{side.role}-shape {lengths} if it is, or --{side.role}-shape {side.samples.size}"
            raise side.doubt("may be a flattened grid", remedy)
    if sensors.samples.key.partition("[")[0] == mesh.samples.key.partition("[")[0]:
        for ours, theirs in itertools.product(sensors.lines, mesh.lines):
            if ours.dim == theirs.dim and not ours.known and not set(ours.pick) & set(theirs.pick):
                for line in (line for line in (ours, theirs) if line.pick.step == 1):  # tables side by side
                    line.pick, line.stored = range(len(line)), len(line)
    pairs = _parallel(sensors, mesh)
    for pair in pairs.items():
        _share_coordinates(*sorted(pair, key=lambda line: line.known is None))
    others = [line for line in sensors.space if line not in pairs and line.known is None]
    if pairs and others and sensors.quantity_axis is None and not sensors.is_named:
        min(others, key=len).name = CHANNEL
    for line, name in _default_names(mesh).items():
        line.name = line.name or name
    for at, line in enumerate(sensors.space, 1):
        unpaired = f"{SENSOR_PREFIX}point" if line.is_scattered and not pairs and at == 1 else f"sensor{at}"
        line.name = SENSOR_PREFIX + pairs[line].name if line in pairs else line.name or unpaired


def _default_names(mesh: Side) -> dict[_Line, str]:
    clouds = [line for line in mesh.space if line.is_scattered]
    names = {
        line: _space_name(at) for at, line in enumerate(each for each in mesh.space if each not in clouds)
    }
    return names | {line: f"point{at or ''}" for at, line in enumerate(clouds)}


def _parallel(sensors: Side, mesh: Side) -> dict[_Line, _Line]:
    """The target's axis along each axis of the sensors: by their names, or else by their lengths."""
    pairs, names = list(itertools.product(sensors.space, mesh.space)), _default_names(mesh)
    if sensors.is_named:
        return {ours: theirs for ours, theirs in pairs if ours.name == (theirs.name or names[theirs])}
    if named := {a: b for a, b in pairs if a.dim == b.dim and not re.fullmatch(r"(dim_\d+)?", a.dim)}:
        return named
    fits: dict[tuple[bool, bool], list[dict[_Line, _Line]]] = {(False, False): []}
    for chosen in itertools.permutations(sensors.space[:6], len(mesh.space)):
        fit = dict(zip(chosen, mesh.space, strict=True))
        ratios = [ours.stored / theirs.stored for ours, theirs in fit.items()]
        is_exact = set(ratios) <= {1} or all(len(ours) == len(theirs) for ours, theirs in fit.items())
        is_ordered = list(chosen) == [line for line in sensors.space if line in fit]
        is_alike = is_exact or (is_ordered and max(ratios) < 1.5 * min(ratios))
        if is_alike and all(map(_may_be_parallel, chosen, mesh.space)):
            fits.setdefault((is_exact, is_ordered), []).append(fit)
    if len(best := fits[max(fits)]) > 1 and max(fits)[0]:
        raise sensors.doubt("more than one of its axes may run along the same axis of the target")
    return best[0] if len(best) == 1 else {}


def _may_be_parallel(sensor: _Line, line: _Line) -> bool:
    ours, theirs = sensor.points, line.points
    if ours is None or theirs is None:
        return not (sensor.is_scattered or line.is_scattered) or len(sensor) == len(line)
    if ours.ndim > 1 or theirs.ndim > 1:
        return ours.shape[1:] == theirs.shape[1:]
    overlap = min(ours.max(), theirs.max()) - max(ours.min(), theirs.min())
    return overlap >= 0.5 * min(np.ptp(ours), 4 * np.ptp(theirs))


def _share_coordinates(given: _Line, line: _Line) -> None:
    """`line` spans what `given` spans, in the same way: from end to end, or at the centres of cells."""
    if given.known is None or line.known is not None:
        return
    if given.is_scattered or (len(line) == len(given) and line.stored != given.stored):
        if len(line) == len(given):
            line.known = dict(zip(line.pick, (given.known[at] for at in given.pick), strict=True))
        return
    from scipy.interpolate import make_interp_spline

    known, points = map(np.array, zip(*sorted(given.known.items()), strict=True))
    half = 0.5 * are_cell_centres(points)
    scale = (given.stored - 1 + 2 * half) / max(line.stored - 1 + 2 * half, 1)
    spline = make_interp_spline(known, points, k=min(1, len(known) - 1))
    line.known = dict(zip(line.pick, spline((np.array(line.pick) + half) * scale - half), strict=True))


def _axis(line: _Line, is_weighed: bool) -> Axis:
    if (points := line.points) is not None:
        return (
            weighted_axis(line.name, points) if is_weighed or points.ndim == 1 else Axis.at(line.name, points)
        )
    cells, pick = Axis.cells(line.name, line.stored), np.array(line.pick)  # so that an index moves no value
    kept = pick if line.pick.step > 0 else line.stored - 1 - pick
    return Axis(line.name, cells.points[kept], cells.weights[kept] * abs(line.pick.step))


def _space_name(position: int) -> str:
    return "xyz"[position] if position < 3 else f"axis{position + 1}"


def _words(value: Any, separator: str) -> list[str]:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return re.split(separator, text.strip("()[], ").lower())


def weighted_axis(name: str, points: Array) -> Axis:
    """An axis at `points`, (size,) or (size, dimensions), each weighing as much as the space that it stands for."""
    if points.ndim == 2 and (volumes := _graded_volumes(points)) is not None:
        return Axis(name, points, volumes / volumes.sum())
    if points.ndim == 1 and are_cell_centres(
        points
    ):  # trapezoid weights would leave out half of the outer cells
        return replace(Axis.cells(name, len(points), 0, points.min() + points.max()), points=points)
    return Axis.at(name, points)


def are_cell_centres(points: Array) -> bool:
    """Whether points (size,) are the centres of equal cells of an interval from 0."""
    cells = Axis.cells("x", len(points), 0, points.min() + points.max())
    return bool(points.min() > 0 and np.allclose(np.sort(points), cells.points, rtol=1e-5, atol=0))


def _graded_volumes(points: Array) -> Array | None:
    """Each point's share of the simplices around it, if the points are much denser in places; else None."""
    from scipy.spatial import Delaunay, KDTree, QhullError

    points = points[:, np.ptp(points, axis=0) > 0]
    if len(points) < 4 * _NEIGHBOURS or points.shape[1] < 2:
        return None
    reach = KDTree(points).query(points, [_NEIGHBOURS + 1])[0][:, 0]
    fine, coarse = np.quantile(reach, [0.1, 0.9]) ** points.shape[1]
    if coarse < _GRADING * fine:
        return None
    try:
        simplices = Delaunay(points).simplices
    except QhullError:
        simplices = np.empty((0, points.shape[1] + 1), int)
    edges = points[simplices[:, 1:]] - points[simplices[:, :1]]
    is_inside = np.linalg.norm(edges, axis=2).max(axis=1) < 1.5 * reach[simplices].max(
        axis=1
    )  # spans no hole
    shares = np.repeat(np.abs(np.linalg.det(edges)) * is_inside, simplices.shape[1])
    volumes = np.bincount(simplices.ravel(), shares, len(points))
    if not volumes.all() or is_inside.mean() < 0.8:
        raise BenchError(
            "The target's points are graded, but repeat or lie on a curve or surface, so their weights in the "
            "error are unknown; give them with --target-weights KEY, or say --target-weights - for equal ones."
        )
    return volumes
