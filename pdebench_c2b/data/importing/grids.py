"""Say what the axes of imported samples are: space, channels or fields, with their points, weights and masks."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pdebench_c2b.data.importing.samples import Samples, Selection
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import CHANNEL, FIELD, SENSOR_PREFIX, Array, Axis, Grid

NO_KEY = "-"
_MAX_DIMENSIONS = 4  # a wider table is the output of meshgrid, not a list of points
_FEW = 4
_QUANTITY_NAMES = r"(?i)(channel|field|component|variable|var|quantity|feature)s?"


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

    def take(self, selection: Selection) -> Array:
        """Values for the picked positions, or else for all stored ones: (size,) or (size, dimensions)."""
        shape = tuple(length for length in selection.shape if length > 1) or (1,)
        for size, order in itertools.product((len(self), self.stored), (1, -1)):
            if len(shape) <= 2 and shape[::order][0] == size and math.prod(shape) <= _MAX_DIMENSIONS * size:
                values = np.array(
                    selection.read().reshape(shape).T if order < 0 else selection.read().reshape(shape)
                )
                if np.iscomplexobj(values) or not np.isfinite(values).all():
                    raise BenchError(f"{selection.label} must hold finite real numbers.")
                return values
        raise BenchError(
            f"{selection.label} has shape {selection.shape}, and its axis has {len(self)} points; give a vector of "
            f"that length, or scattered points as ({len(self)}, dimensions). An index such as KEY[:, 0] picks a part."
        )

    def locate(self, values: Array) -> None:
        self.known = dict(
            zip(self.pick if len(values) == len(self) else range(self.stored), values, strict=True)
        )


@dataclass(eq=False)
class Side:
    """The observation or the target, while its axes are being settled."""

    role: str
    samples: Samples
    lines: list[_Line]
    is_named: bool = False
    is_shaped: bool = False

    @classmethod
    def of(
        cls, role: str, samples: Samples, shape: Any, names: Any, given: Sequence[Selection | None]
    ) -> Self:
        """From the options --ROLE-shape, --ROLE-axes and --ROLE-coordinates, and the file's own labels."""
        stored, lines = samples.selection.stored, []
        for dim in samples.dims:
            lines.append(line := _Line(samples.selection.picks[dim], stored.sizes[dim], dim))
            if dim in stored.indexes and stored[dim].dtype.kind in "fiu" and stored.indexes[dim].is_unique:
                line.known = dict(enumerate(stored[dim].to_numpy().astype(float)))
        if shape is not None:
            sizes = [int(size) if size.isdecimal() else 0 for size in _words(shape, "[x×, ]+")]
            if math.prod(sizes) != samples.size:
                raise BenchError(
                    f"--{role}-shape must be lengths, such as 12,12, whose product is {samples.size}."
                )
            lines = [_Line(range(size), size) for size in sizes if size > 1]
        side = cls(role, samples, lines or [_Line(range(1), 1)], names is not None, shape is not None)
        if len(side.lines) == 1 < len(given) and None not in given:  # the components of scattered points
            side.lines[0].locate(np.column_stack([side.lines[0].take(each) for each in given if each]))
        else:
            for line, selection in side._per_axis(given, "coordinates"):
                line.known = None
                if selection is not None:
                    line.locate(points := line.take(selection))
                    if points.ndim == 1 and len(np.unique(points)) < len(points):
                        raise BenchError(
                            f"{selection.label} repeats a coordinate; for scattered points, give all their components."
                        )
        for line, name in side._per_axis([] if names is None else _words(names, "[, ]+"), "axes"):
            line.name = side.quantity if name in (CHANNEL, FIELD) else name.removeprefix(SENSOR_PREFIX)
        if len({line.name for line in side.lines}) < len(side.lines) and side.is_named:
            raise BenchError(
                f"--{role}-axes repeats a name; merge axes of channels or fields with --{role}-shape."
            )
        return side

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

    def doubt(self, cause: str, option: str = "axes") -> BenchError:
        names = [*(_space_name(at) for at in range(len(self.lines) - 1)), self.quantity]
        remedy = f"name its axes in order, as in --{self.role}-axes {','.join(names)}"
        remedy = (
            remedy if option == "axes" else f"give its lengths with --{self.role}-shape, such as 12,12 or 144"
        )
        return BenchError(
            f"A sample of {self.samples.selection.label} has shape {self.shape}, and {cause}; {remedy}."
        )

    def _per_axis(self, given: Sequence[Any], what: str) -> list[tuple[_Line, Any]]:
        lines = self.space if len(given) == len(self.space) else self.lines
        if given and len(given) != len(lines):
            raise BenchError(
                f"A sample has shape {self.shape}, so --{self.role}-{what} needs {len(lines)} values, one for each "
                f"axis in order{f', with {NO_KEY} for an axis that has none' * (what != 'axes')}."
            )
        return list(zip(lines, given, strict=False))

    def grid(self, inside: Array, weights: Sequence[Selection | None] = ()) -> Grid:
        """Space, then channels or fields. `inside` is the mask of one stored sample."""
        axes = {line: _axis(line, is_weighed=self.role == "target" and not weights) for line in self.space}
        for line, selection in self._per_axis(weights, "weights"):
            if selection is not None:
                values = line.take(selection)
                if values.ndim != 1 or values.min() <= 0 or line not in axes:
                    raise BenchError(
                        f"{selection.label} must be a vector of positive weights for an axis of space."
                    )
                axes[line] = replace(
                    axes[line], weights=values if len(values) == len(line) else values[line.pick]
                )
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
    for side in sensors, mesh:
        _find_quantities(side)
    for side, other in (sensors, mesh), (mesh, sensors):
        is_flat = (
            len(side.lines) == 1 and side.lines[0].known is None and not (side.is_named or side.is_shaped)
        )
        if is_flat and len(other.space) > 1 and side.samples.size == math.prod(map(len, other.space)):
            raise side.doubt(f"may be a flattened grid like the {other.role}'s", "shape")
    if sensors.samples.selection.key.partition("[")[0] == mesh.samples.selection.key.partition("[")[0]:
        for ours, theirs in itertools.product(sensors.lines, mesh.lines):
            if ours.dim == theirs.dim and ours.known is None and not set(ours.pick) & set(theirs.pick):
                for line in (
                    line for line in (ours, theirs) if line.pick.step == 1
                ):  # two tables side by side
                    line.pick, line.stored = range(len(line)), len(line)
    scattered = itertools.count()
    straight = itertools.count()
    pairs = _parallel(sensors, mesh)
    for ours, theirs in pairs.items():
        _share_coordinates(*sorted((ours, theirs), key=lambda line: line.known is None))
    for line in mesh.space:
        name = f"point{next(scattered) or ''}" if line.is_scattered else _space_name(next(straight))
        line.name = line.name or name
    others = [line for line in sensors.space if line not in pairs and line.known is None]
    if pairs and others and sensors.quantity_axis is None and not sensors.is_named:
        min(others, key=len).name = CHANNEL
    for at, line in enumerate(sensors.space):
        if line in pairs:
            line.name = SENSOR_PREFIX + pairs[line].name
        elif not line.name:
            is_first_cloud = line.is_scattered and not next(scattered)
            line.name = f"{SENSOR_PREFIX}point" if is_first_cloud else f"sensor{at + 1}"


def _find_quantities(side: Side) -> None:
    """The axis that the file calls so, or else the one that is much shorter than the others."""
    if side.is_named:
        return
    longest = max(side.shape)
    found = [line for line in side.lines if re.fullmatch(_QUANTITY_NAMES, line.dim)] or [
        line
        for line in side.lines
        if line.known is None and line.dim not in ("x", "y", "z") and line.stored <= min(_FEW, longest / 2)
    ]
    if len(found) > 1:
        raise side.doubt(f"more than one axis may hold its {side.quantity}s")
    for line in found:
        line.name = side.quantity


def _parallel(sensors: Side, mesh: Side) -> dict[_Line, _Line]:
    """The target's axis along each axis of the sensors: by their names, or else by their lengths."""
    pairs = list(itertools.product(sensors.space, mesh.space))
    if sensors.is_named:
        names = {line: line.name or _space_name(at) for at, line in enumerate(mesh.space)}
        names |= {line: "point" for line in mesh.space if line.is_scattered and not line.name}
        return {ours: theirs for ours, theirs in pairs if ours.name == names[theirs]}
    if named := {a: b for a, b in pairs if a.dim == b.dim and not re.fullmatch(r"(dim_\d+)?", a.dim)}:
        return named
    fits: dict[tuple[bool, bool], list[dict[_Line, _Line]]] = {}
    for chosen in itertools.permutations(sensors.space, len(mesh.space)) if len(sensors.space) < 7 else ():
        fit = dict(zip(chosen, mesh.space, strict=True))
        ratios = [ours.stored / theirs.stored for ours, theirs in fit.items()]
        is_exact = set(ratios) <= {1} or all(len(ours) == len(theirs) for ours, theirs in fit.items())
        is_ordered = list(chosen) == [line for line in sensors.space if line in fit]
        if (is_exact or (is_ordered and max(ratios) < 1.5 * min(ratios))) and all(
            map(_may_be_parallel, fit, mesh.space)
        ):
            fits.setdefault((is_exact, is_ordered), []).append(fit)
    (is_exact, _), best = max(fits.items(), key=lambda item: item[0], default=((False, False), []))
    if is_exact and len(best) > 1:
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
    half = 0.5 * _is_cells(points)
    at = (np.array(line.pick) + half) * (given.stored - 1 + 2 * half) / max(
        line.stored - 1 + 2 * half, 1
    ) - half
    line.known = dict(
        zip(line.pick, make_interp_spline(known, points, min(1, len(known) - 1))(at), strict=True)
    )


def _axis(line: _Line, is_weighed: bool) -> Axis:
    if (points := line.points) is None:  # the stored cells, so that an index moves no value
        cells, pick = Axis.cells(line.name, line.stored), np.array(line.pick)
        kept = pick if line.pick.step > 0 else line.stored - 1 - pick
        return Axis(line.name, cells.points[kept], cells.weights[kept] * abs(line.pick.step))
    if line.is_scattered and is_weighed and (volumes := _graded_volumes(points)) is not None:
        return Axis(line.name, points, volumes / volumes.sum())
    if not line.is_scattered and _is_cells(
        points
    ):  # trapezoid weights would leave out half of the outer cells
        return replace(Axis.cells(line.name, len(points), 0, points.min() + points.max()), points=points)
    return Axis.at(line.name, points)


def _is_cells(points: Array) -> bool:
    cells = Axis.cells("x", len(points), 0, points.min() + points.max())
    return bool(points.min() > 0 and np.allclose(np.sort(points), cells.points, rtol=1e-5, atol=0))


def _graded_volumes(points: Array) -> Array | None:
    """Each point's share of the simplices around it, if the points are much denser in places; else None."""
    from scipy.spatial import Delaunay, KDTree, QhullError

    points = points[:, np.ptp(points, axis=0) > 0]
    if len(points) < 64 or points.shape[1] < 2:
        return None
    reach = KDTree(points).query(points, [17])[0][:, 0]
    fine, coarse = np.quantile(reach, [0.1, 0.9]) ** points.shape[1]
    if coarse < 5 * fine:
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
            "The target's points are graded, but repeat or lie on a curve or surface, so their weights in the error "
            f"are unknown; give them with --target-weights KEY, or say --target-weights {NO_KEY} for equal ones."
        )
    return volumes


def _space_name(position: int) -> str:
    return "xyz"[position] if position < 3 else f"axis{position + 1}"


def _words(value: Any, separator: str) -> list[str]:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return re.split(separator, text.strip("()[], ").lower())
