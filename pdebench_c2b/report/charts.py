"""What each plot of curves holds. `curves.py` draws a chart for a paper, and the page draws the same one to explore."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pdebench_c2b.report import text
from pdebench_c2b.report.style import Dash, Look, Palette
from pdebench_c2b.results.leaderboard import Cell, Line, Robustness, Table
from pdebench_c2b.results.metrics import Metric
from pdebench_c2b.results.published import ERROR_CLAIMS, ErrorClaim
from pdebench_c2b.results.statistics import FLOATING_POINT_FLOOR
from pdebench_c2b.runtime.console import printable

_PAPER_SETUPS = {"rte": (10, "l1"), "elliptic": (10, "l2"), "heat": (64, "l2")}  # mesh and metric
_LOWEST_SHOWN = (
    FLOATING_POINT_FLOOR / 100
)  # smaller errors are drawn here, or they would flatten all other curves
_COINCIDENT = 0.02  # curves within this share of each other look like one
_GREY = "#555555"
_FLOOR, _FLOOR_LOOK = "floor (estimate)", Look(_GREY, dash="dash")
_TRAINING_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000"
_TRAINING_DASHES: tuple[Dash, ...] = "solid", "dash", "dot", "dashdot"


@dataclass
class Scale:
    """One axis of a chart."""

    label: str
    is_log: bool = True
    unit: str = ""
    ticks: Sequence[float] = ()
    """Where the curves have points, rising, if ticks should mark those places."""

    def __post_init__(self) -> None:
        places, kept = np.log(self.ticks) if self.is_log else np.array(self.ticks), [0] * bool(self.ticks)
        for at, place in enumerate(places):
            if place - places[kept[-1]] > np.ptp(places) / 11:  # closer labels would overlap
                kept.append(at)
        self.ticks = [self.ticks[at] for at in kept]


@dataclass
class Series:
    """A curve, in the units of its axes. None in `y` is a gap, and one `y` without `x` is a level across the chart."""

    label: str
    look: Look
    x: Sequence[float]
    y: Sequence[float | None]
    intervals: Sequence[tuple[float | None, float | None]] = ()
    readings: Sequence[str] = ()
    """What pointing at each point shows."""
    remark: str = ""
    """Follows the label in a legend."""
    is_model: bool = False
    span: tuple[float, float] | None = field(init=False)
    """What the y axis must cover. An interval that nears zero runs off the plot, and does not stretch the axis."""

    def __post_init__(self) -> None:
        self.label, values = printable(self.label), [y for y in self.y if y is not None]
        for y, (low, high) in zip(self.y, self.intervals, strict=False):
            if y is not None and low is not None and high is not None:
                values += [high, y if 0 < low < y / 3 else low]
        self.span = (min(values), max(values)) if values else None


@dataclass(frozen=True)
class Chart:
    """Curves on two axes. Earlier series are drawn over later ones."""

    title: str
    x: Scale
    y: Scale
    series: Sequence[Series]
    caption: str = ""


def error_chart(table: Table, lines: Sequence[Line], palette: Palette, yardsticks: bool = True) -> Chart:
    """Some of a table's lines against n, with the paper's points. `yardsticks` adds the training mean and the floor."""
    series = [_series(line, line.cells, palette, _size_remark(line)) for line in lines]
    sizes, guides = sorted({n for line in lines for n in line.cells}), []
    caption = "The mean over seeds, with 95% intervals."
    if yardsticks:
        baseline = {n: error for n, error in table.mean_predictor_errors().items() if n in sizes}
        if baseline and not any(line.label == "mean" for line in lines):
            guides.append(guide("training mean", Look("#999999", "circle", size=3), table.metric, baseline))
        guides += _floor(table)
    if ours := [line for line in lines if line.trial.model == "c2bnet"]:
        guides += _theory(table, ours) + _paper_points(table)
        if claims := paper_claims(table):
            reported = " and ".join(f"{claim.wording} at n = {claim.n}" for claim in claims)
            caption += f" The C2BNet paper reports {reported}, on its own data."
    return _chart(table, Scale("training samples n", ticks=sizes), series, guides, caption)


def cost_chart(table: Table, palette: Palette) -> Chart:
    """The data-only track against training time. The physics track does much of its work as it predicts."""
    series = []
    for line in table.track("data"):
        if timed := {n: cell for n, cell in line.cells.items() if cell.fit_seconds}:
            curve = _series(line, timed, palette, ", after pretraining" * bool(line.trial.transfer))
            readings = [f"{reading} at n = {n}" for reading, n in zip(curve.readings, timed, strict=True)]
            series.append(
                replace(curve, x=[cell.fit_seconds or 0 for cell in timed.values()], readings=readings)
            )
    caption = "The data-only models, with one point for each n."
    return _chart(table, Scale("training time in seconds"), series, [], caption)


def charted_size(curve: Robustness) -> int:
    """The n at which the most models were scored on corrupted observations; of several, the largest."""
    counts = Counter(n for line in _corrupted_lines(curve) for n in line.cells)
    return max(counts, key=lambda n: (counts[n], n))


def robustness_chart(curve: Robustness, palette: Palette) -> Chart:
    """The error against the level of a corruption, at the `charted_size`."""
    n = charted_size(curve)
    lines = {line.trial.curve_key: line for line in _corrupted_lines(curve) if n in line.cells}
    cells: dict[bytes, dict[float, Cell]] = {key: {} for key in lines}
    for level, table in curve.tables.items():
        for line in table.lines:
            if line.trial.curve_key in cells and n in line.cells:
                cells[line.trial.curve_key][round(100 * level, 9)] = line.cells[n]
    series = [_series(line, cells[key], palette) for key, line in lines.items()]
    floors = {100 * level: table.floor for level, table in curve.tables.items() if table.floor}
    guides = [guide(_FLOOR, _FLOOR_LOOK, table.metric, floors)] if len(floors) > 1 else []
    levels = sorted({level for each in series for level in each.x})
    x = Scale(text.CORRUPTION_NAMES[curve.kind], is_log=False, unit="%", ticks=levels)
    caption = f"Each model was fitted once, to n = {n} samples, and only its test observations change."
    chart = _chart(table, x, series, guides, caption)
    return replace(chart, title=f"{text.fit_title(table)}, n = {n}")


def training_chart(line: Line) -> Chart:
    """The training curves of a line's first seed, at the largest n that has any."""
    results = [cell.results[0] for cell in line.cells.values()]
    result = next((each for each in reversed(results) if each.training_curves), results[-1])
    series = []
    for at, (name, points) in enumerate(result.training_curves.items()):
        colour, dash = (
            _TRAINING_COLOURS[at % len(_TRAINING_COLOURS)],
            _TRAINING_DASHES[at % len(_TRAINING_DASHES)],
        )
        finite = {step: value for step, value in points if np.isfinite(value)}
        look, readings = (
            Look(colour, "circle" * (len(finite) == 1), dash),
            [f"{y:.3g}" for y in finite.values()],
        )
        series.append(Series(name, look, list(finite), list(finite.values()), readings=readings))
    is_positive = all(each.span[0] > 0 for each in series if each.span)
    title = printable(f"{line.label}, n = {result.trial.n}, seed {result.trial.seed}")
    return Chart(
        title, Scale("step", is_log=False), Scale("recorded value", is_positive), series, f"{title}."
    )


def projection_chart(table: Table) -> Chart:
    """What a basis of each size must lose. It has no series if the table's data was not measured."""
    title, measured, series = text.dataset_title(table), table.diagnostics, []
    sizes = [size for size in measured.basis_sizes if size] if measured else []
    if measured and sizes:
        metric = table.data.metric
        for key, label, look in (
            (metric, "mean relative error", Look("#000000", "circle", size=3)),
            ("zeta", "ζ, largest absolute error", Look("#000000", "square", "dot", size=3, is_open=True)),
        ):
            errors = np.maximum(measured.projection_errors[key][-len(sizes) :], np.finfo(float).eps).tolist()
            series.append(Series(label, look, sizes, errors, readings=[f"{each:.3g}" for each in errors]))
        ends = [pick(y for each in series for y in each.y if y) for pick in (min, max)]
        series.append(Series("d_low", Look(_GREY, dash="dashdot", width=0.9), [measured.d_low] * 2, ends))
        if dimension := measured.intrinsic_dimension:
            series.append(Series("estimated dimension", Look("#bbbbbb"), [dimension] * 2, ends))
    x = Scale("principal components", ticks=[size for size in sizes if size.bit_count() == 1])
    caption = "The error left when test targets are projected on the leading principal components of the training ones."
    return Chart(title, x, Scale("projection error"), series, caption)


def paper_claims(table: Table) -> list[ErrorClaim]:
    """The errors that the paper reports for this very experiment; none if anything about it differs."""
    trial, data = table.trial, table.trial.data
    is_standard = data.latents and re.fullmatch(
        rf"{re.escape(data.problem)}-mesh\d+(-seed\d+)?\.h5", data.file
    )
    changes = (
        trial.noise,
        trial.label_noise,
        trial.test_data,
        trial.corruption,
        trial.is_augmented,
        data.region,
    )
    if any(changes) or not is_standard or _PAPER_SETUPS.get(data.problem) != (data.mesh, table.metric.name):
        return []
    return [claim for claim in ERROR_CLAIMS if claim.problem == data.problem]


def guide(
    label: str, look: Look, metric: Metric, values: Mapping[int, float] | Mapping[float, float]
) -> Series:
    """A curve of `values` in the `metric` that is no model's."""
    heights = [_height(metric, each) for each in values.values()]
    return Series(
        label, look, list(values), heights, readings=[text.value(metric, y) for y in values.values()]
    )


def _chart(table: Table, x: Scale, models: list[Series], guides: list[Series], caption: str) -> Chart:
    metric, data, series = table.metric, table.data, [*_set_apart(models), *guides]
    if metric.is_error and any(y == _height(metric, 0) for each in series for y in each.y):
        label = f"{text.percent(_LOWEST_SHOWN)} or less"
        series.append(Series(label, Look("#e0e0e0", width=7), [], [_height(metric, 0)]))
    is_named = data.settings or data.file == f"{data.problem}-mesh{data.mesh}.h5"
    title = text.title(table) + ("" if is_named else printable(f" ({data.file})"))
    y = Scale(printable(metric.title), is_log=metric.is_error, unit="%" * text.is_percent(metric))
    return Chart(title, x, y, series, caption)


def _series(
    line: Line, cells: Mapping[int, Cell] | Mapping[float, Cell], palette: Palette, remark: str = ""
) -> Series:
    """The line's `cells`, by their place on the x axis."""
    heights, intervals, readings = [], [], []
    for cell in cells.values():
        error, low, high = (_height(cell.metric, each) for each in (cell.error, *cell.interval))
        heights.append(error)
        intervals.append((low, high))
        readings.append(f"{text.error_text(cell)} {text.interval_text(cell)}".strip())
    remark = " (physics)" * line.knows_the_pde + remark
    return Series(line.label, palette[line], list(cells), heights, intervals, readings, remark, is_model=True)


def _corrupted_lines(curve: Robustness) -> list[Line]:
    return [line for table in curve.tables.values() if table.trial.corruption for line in table.lines]


def _height(metric: Metric, value: float | None) -> float | None:
    if value is None:
        return None
    return (max(value, _LOWEST_SHOWN) if metric.is_error else value) * (100 if text.is_percent(metric) else 1)


def _size_remark(line: Line) -> str:
    failed = [str(n) for n, cell in line.cells.items() if cell.failed]
    return ", failed" + f" at n = {', '.join(failed)}" * (len(failed) < len(line.cells)) if failed else ""


def _set_apart(series: list[Series]) -> list[Series]:
    """A curve that lies under others gets larger markers, which show around theirs."""

    def coincide(upper: Series, lower: Series) -> bool:
        above = dict(zip(upper.x, upper.y, strict=True))
        points = [(y, other) for x, y in zip(lower.x, lower.y, strict=True) if y and (other := above.get(x))]
        return 2 * sum(abs(y - other) < _COINCIDENT * abs(y) for y, other in points) > len(lower.x)

    for at, lower in enumerate(series):
        covering = [upper.look.size for upper in series[:at] if coincide(upper, lower)]
        if covering:
            lower.look = replace(lower.look, size=min(max(covering) + 2.2, 9))
    return series


def _floor(table: Table) -> list[Series]:
    return [Series(_FLOOR, _FLOOR_LOOK, [], [_height(table.metric, table.floor)])] if table.floor else []


def _theory(table: Table, lines: Sequence[Line]) -> list[Series]:
    """Only its slope has meaning, so it starts at a curve's first point."""
    anchor = next((line for line in lines if line.slope is not None), None)
    if anchor is None or table.theory_slope is None:
        return []
    start = min(anchor.cells)
    bound = {n: (anchor.cells[start].error or 0) * (n / start) ** table.theory_slope for n in anchor.cells}
    return [
        replace(
            guide("Theorem 2's slope", Look(_GREY, dash="dot", width=1), table.metric, bound), readings=()
        )
    ]


def _paper_points(table: Table) -> list[Series]:
    kinds = (False, "cross", "C2BNet paper"), (True, "triangle-down", "C2BNet paper, bound")
    return [
        guide(label, Look("#000000", marker, width=0, size=8, is_open=True), table.metric, points)
        for is_bound, marker, label in kinds
        if (
            points := {
                each.n: each.error
                for each in paper_claims(table)
                if each.wording.startswith("below") == is_bound
            }
        )
    ]
