"""Say what the axes of imported samples are: space, channels or fields, with their points, weights and masks."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import CHANNEL, FIELD, SENSOR_PREFIX, Array, Axis, Grid
from pdebench_c2b.data.exchange.samples import Samples

NO_KEY = "-"
"""In a list with one key for each axis, this leaves an axis out."""
_MAX_DIMENSIONS = 4  # a wider table is the output of meshgrid, not a list of points
_FEW = 4  # an axis this short may hold channels or fields
_QUANTITY_NAMES = r"(?i)(channel|field|component|variable|var|quantity|feature)s?"

_NEIGHBOURS = 16
_GRADING = 5  # random points that are uniform on average differ less than this in density


@dataclass(eq=False)
class _Line:
    """One axis of a sample. The file calls it `dim` and holds `stored` positions, of which an index took `pick`."""

    pick: range
    stored: int
    dim: str = ""
    name: str = ""
    """Its name in the dataset, once that is settled."""
    coordinates: Array | None = None
    """(stored,) or, if scattered, (stored, dimensions); NaN where only the picked positions have some."""

    def __len__(self) -> int:
        return len(self.pick)

    @property
    def points(self) -> Array | None:
        return None if self.coordinates is None else self.coordinates[self.pick]

    @property
    def is_scattered(self) -> bool:
        return self.coordinates is not None and self.coordinates.ndim > 1

    def spread(self, values: Array) -> Array:
        """One row for each stored position, from one for each picked position or else each stored one."""
        if len(values) != len(self):
            return values
        rows = np.full((self.stored, *values.shape[1:]), np.nan)
        rows[self.pick] = values
        return rows

    def read(self, *components: Samples) -> Array:
        """Coordinates or weights for the stored positions, from vectors or from a table either way round."""
        columns = []
        for each in components:
            lengths = len(self), self.stored
            fits = [n for n in lengths if n in each.shape and each.size <= _MAX_DIMENSIONS * n]
            if not fits or len(each.shape) > 2:
                raise BenchError(
                    f"{each.label} has shape {each.shape}, and its axis has {len(self)} points; give a vector of that "
                    "length, or scattered points as (points, dimensions). An index such as KEY[:, 0] picks a part."
                )
            if each.is_complex or not np.isfinite(values := each.read()[0]).all():
                raise BenchError(f"{each.label} must hold finite real numbers.")
            columns.append(self.spread(values if len(values) == fits[0] else values.T))
        return columns[0] if len(columns) == 1 else np.column_stack(columns)


@dataclass(eq=False)
class Side:
    """The observation or the target, by `role`, while its axes are being settled.

    `lines` are the axes of one sample in the file's order. `is_named` and `is_shaped` say that the user gave
    their names or their lengths, which then are not guessed.
    """

    role: str
    samples: Samples
    lines: list[_Line]
    is_named: bool = False
    is_shaped: bool = False

    @classmethod
    def of(cls, role: str, samples: Samples, shape: Any, names: Any, coordinates: Sequence[Any]) -> Self:
        """From the options --ROLE-shape, --ROLE-axes and --ROLE-coordinates, and the file's own labels."""
        lines = [_Line(samples.picks[dim], samples.stored.sizes[dim], dim) for dim in samples.dims]
        for line in lines:
            index = samples.stored.indexes.get(line.dim)
            if index is not None and index.dtype.kind in "fiu" and index.is_unique:
                line.coordinates = index.to_numpy(float)
        if shape is not None:
            sizes = [int(size) if size.isdecimal() else 0 for size in _words(shape, "[x×, ]+")]
            if math.prod(sizes) != samples.size:
                raise BenchError(
                    f"--{role}-shape must be lengths, such as 4,3, with a product of {samples.size}."
                )
            lines = [_Line(range(size), size) for size in sizes if size > 1]
        side = cls(role, samples, lines or [_Line(range(1), 1)], names is not None, shape is not None)
        if side.is_named:
            side._name(_words(names, "[, ]+"))
        side._place(coordinates)
        side._find_quantities()
        return side

    def _name(self, names: list[str]) -> None:
        for line, name in self._per_axis(names, "axes"):
            line.name = self.quantity if name in (CHANNEL, FIELD) else name.removeprefix(SENSOR_PREFIX)
        if len({line.name for line in self.lines}) < len(self.lines):
            raise BenchError(
                f"--{self.role}-axes repeats a name; --{self.role}-shape can merge two axes into one."
            )

    def _place(self, coordinates: Sequence[Any]) -> None:
        if len(coordinates) != len(self.lines):
            self._find_quantities()  # the list may leave out their axis
            if len(self.space) == 1 < len(coordinates) and None not in coordinates:
                self.space[0].coordinates = self.space[0].read(*coordinates)  # components of scattered points
                return
        for line, each in self._per_axis(coordinates, "coordinates"):
            line.coordinates = values = None if each is None else line.read(each)
            if values is not None and values.ndim == 1 and not np.diff(np.sort(values)).all():
                raise BenchError(
                    f"{each.label} repeats a coordinate; give all components of scattered points."
                )

    def _find_quantities(self) -> None:
        """Name the axis of channels or fields: the one that the file calls so, or one much shorter than the rest."""
        if self.is_named:
            return
        unplaced = [
            line for line in self.lines if line.coordinates is None and line.dim not in ("x", "y", "z")
        ]
        found = [line for line in self.lines if re.fullmatch(_QUANTITY_NAMES, line.dim)]
        found = found or [line for line in unplaced if line.stored <= min(_FEW, max(self.shape) / 2)]
        if len(found) > 1:
            raise self.doubt(f"more than one axis may hold its {self.quantity}s")
        if found:
            found[0].name = self.quantity

    @property
    def quantity(self) -> str:
        """The name of the axis that holds several quantities."""
        return FIELD if self.role == "target" else CHANNEL

    @property
    def space(self) -> list[_Line]:
        """All axes but that of channels or fields."""
        return [line for line in self.lines if line.name != self.quantity]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one sample, in the file's order."""
        return tuple(map(len, self.lines))

    @property
    def quantity_axis(self) -> int | None:
        """Where channels or fields lie in `shape`, if anywhere."""
        return next((at for at, line in enumerate(self.lines) if line.name == self.quantity), None)

    def doubt(self, cause: str, remedy: str = "") -> BenchError:
        """The error for axes that could mean two things. The default remedy is to name them."""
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
        """The axes of space, then channels or fields. Call it after `settle_axes`.

        `inside` (*samples.shape) is the mask, and `weights` is the option --target-weights.
        """
        axes = {line: _axis(line, is_weighed=self.role == "target" and not weights) for line in self.space}
        for line, each in self._per_axis(weights, "weights"):
            if each is not None:
                values = line.read(each)[line.pick]
                if values.ndim != 1 or values.min() <= 0 or line not in axes:
                    raise BenchError(f"{each.label} must be positive weights along one axis of space.")
                axes[line] = replace(axes[line], weights=values)
        mask = self.arranged(inside[None] * (1 + 1j if self.samples.is_complex else 1))[0]
        quantities = [Axis.index(self.quantity, mask.shape[-1])] * (mask.ndim > len(axes))
        return Grid(*axes.values(), *quantities, mask=mask)

    def arranged(self, block: Array) -> Array:
        """A block (rows, *samples.shape) as the dataset holds it: real, and (rows, *grid.shape)."""
        return arranged(block.reshape(-1, *self.shape), self.quantity_axis)

    def require_one_unit(self, largest: Array) -> None:
        """Refuse an axis of space whose slices differ in size as quantities in different units do.

        `largest` (*samples.shape) is each value's largest magnitude in any sample.
        """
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
    """A block (rows, *shape) with `quantity_axis` of `shape` last, and real and imaginary parts paired on it."""
    if quantity_axis is not None:
        block = np.moveaxis(block, 1 + quantity_axis, -1)
    if np.iscomplexobj(block):
        block = np.ascontiguousarray(block[..., None] if quantity_axis is None else block).view(float)
    return block


def settle_axes(sensors: Side, mesh: Side) -> None:
    """Name every axis, in place. Of two axes that run along each other, one without coordinates gets the other's."""
    _require_unflattened(sensors, mesh)
    _require_unflattened(mesh, sensors)
    _separate_tables(sensors, mesh)
    pairs = _parallel(sensors, mesh)
    for sensor, line in pairs.items():
        _share_coordinates(sensor, line)
        _share_coordinates(line, sensor)
    others = [line for line in sensors.space if line not in pairs and line.coordinates is None]
    if pairs and others and sensors.quantity_axis is None and not sensors.is_named:
        min(others, key=len).name = CHANNEL
    for line, name in _default_names(mesh).items():
        line.name = line.name or name
    for at, line in enumerate(sensors.space, 1):
        unpaired = f"{SENSOR_PREFIX}point" if line.is_scattered and not pairs and at == 1 else f"sensor{at}"
        line.name = SENSOR_PREFIX + pairs[line].name if line in pairs else line.name or unpaired


def _require_unflattened(side: Side, other: Side) -> None:
    """Refuse a bare vector with just as many values as the other side's grid has points."""
    is_bare = (
        len(side.lines) == 1 and side.lines[0].coordinates is None and not (side.is_named or side.is_shaped)
    )
    lengths, size = [len(line) for line in other.space], side.samples.size
    if is_bare and len(lengths) > 1 and size == math.prod(lengths):
        option = f"--{side.role}-shape"
        remedy = f"say {option} {','.join(map(str, lengths))} if it is, or {option} {size}"
        raise side.doubt("may be a flattened grid", remedy)


def _separate_tables(sensors: Side, mesh: Side) -> None:
    """Keys such as `u[:, :5]` and `u[:, 5:]` are two tables side by side, unless coordinates run through both."""
    if sensors.samples.key.partition("[")[0] != mesh.samples.key.partition("[")[0]:
        return
    for ours, theirs in itertools.product(sensors.lines, mesh.lines):
        is_one_axis = any(
            line.coordinates is not None and np.isfinite(line.coordinates).all() for line in (ours, theirs)
        )
        if ours.dim == theirs.dim and not is_one_axis and set(ours.pick).isdisjoint(theirs.pick):
            for line in ours, theirs:
                if line.pick.step == 1:
                    line.coordinates, line.pick, line.stored = line.points, range(len(line)), len(line)


def _default_names(mesh: Side) -> dict[_Line, str]:
    clouds = [line for line in mesh.space if line.is_scattered]
    regular = [line for line in mesh.space if not line.is_scattered]
    names = {line: _space_name(at) for at, line in enumerate(regular)}
    return names | {line: f"point{at or ''}" for at, line in enumerate(clouds)}


def _parallel(sensors: Side, mesh: Side) -> dict[_Line, _Line]:
    """The target's axis along each axis of the sensors: by their names, or else by their lengths."""
    pairs, names = list(itertools.product(sensors.space, mesh.space)), _default_names(mesh)
    if sensors.is_named:
        return {ours: theirs for ours, theirs in pairs if ours.name == (theirs.name or names[theirs])}
    if named := {a: b for a, b in pairs if a.dim == b.dim and not re.fullmatch(r"(dim_\d+)?", a.dim)}:
        return named
    # Equal lengths count most, and then the same order. Unequal lengths must be in about one proportion.
    fits: dict[tuple[bool, bool], list[dict[_Line, _Line]]] = {(False, False): []}
    for chosen in itertools.permutations(sensors.space[:6], len(mesh.space)):
        fit = dict(zip(chosen, mesh.space, strict=True))
        ratios = [ours.stored / theirs.stored for ours, theirs in fit.items()]
        is_exact = set(ratios) <= {1} or all(len(ours) == len(theirs) for ours, theirs in fit.items())
        is_ordered = list(chosen) == [line for line in sensors.space if line in fit]
        is_alike = is_exact or (is_ordered and max(ratios) < 1.5 * min(ratios))
        if is_alike and all(map(_may_be_parallel, chosen, mesh.space)):
            fits.setdefault((is_exact, is_ordered), []).append(fit)
    (is_exact, _), best = max(fits.items())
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
    """If only `given` has coordinates, `line` spans the same in the same way: from end to end, or by cell centres."""
    from scipy.interpolate import make_interp_spline

    if given.coordinates is None or line.coordinates is not None:
        return
    if len(line) == len(given) and (given.is_scattered or line.stored != given.stored):
        line.coordinates = line.spread(given.coordinates[given.pick])
    elif not given.is_scattered:
        known = np.flatnonzero(~np.isnan(given.coordinates))
        half = 0.5 * _are_cell_centres(given.coordinates[known])
        scale = (given.stored - 1 + 2 * half) / max(line.stored - 1 + 2 * half, 1)
        spline = make_interp_spline(known, given.coordinates[known], k=min(1, len(known) - 1))
        line.coordinates = line.spread(spline((np.array(line.pick) + half) * scale - half))


def _axis(line: _Line, is_weighed: bool) -> Axis:
    """Each point weighs as much as the space that it stands for; scattered ones only if `is_weighed`."""
    points = line.points
    if points is None:  # cells of the stored axis, so that an index moves no value
        cells, pick = Axis.cells(line.name, line.stored), np.array(line.pick)
        kept = pick if line.pick.step > 0 else line.stored - 1 - pick
        return Axis(line.name, cells.points[kept], cells.weights[kept] * abs(line.pick.step))
    if line.is_scattered and is_weighed and (volumes := _graded_volumes(points)) is not None:
        return Axis(line.name, points, volumes / volumes.sum())
    if not line.is_scattered and _are_cell_centres(points):  # trapezoids would miss half of each outer cell
        return replace(Axis.cells(line.name, len(points), 0, points.min() + points.max()), points=points)
    return Axis.at(line.name, points)


def _space_name(position: int) -> str:
    return "xyz"[position] if position < 3 else f"axis{position + 1}"


def _words(value: Any, separator: str) -> list[str]:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return re.split(separator, text.strip("()[], ").lower())


def _are_cell_centres(points: Array) -> bool:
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
    # A simplex with a long edge spans a hole.
    is_inside = np.linalg.norm(edges, axis=2).max(axis=1) < 1.5 * reach[simplices].max(axis=1)
    shares = np.repeat(np.abs(np.linalg.det(edges)) * is_inside, simplices.shape[1])
    volumes = np.bincount(simplices.ravel(), shares, len(points))
    if not volumes.all() or is_inside.mean() < 0.8:
        raise BenchError(
            "The target's points are graded, but repeat or lie on a curve or surface, so their weights in the "
            "error are unknown; give them with --target-weights KEY, or say --target-weights - for equal ones."
        )
    return volumes
