"""Pictures of what the models reconstructed, side by side on shared scales."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.report import text
from pdebench_c2b.report.curves import wrapped
from pdebench_c2b.report.fields import draw_field, shown_quantities, value_range
from pdebench_c2b.report.style import Palette
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.metrics import METRICS
from pdebench_c2b.results.records import Examples, Picture
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import printable

_SHARED_SAMPLES, _OWN_SAMPLES = ("first", "second", "third"), ("median", "worst")
_RESOLUTION = (
    1e-6  # examples are stored to eight digits, so a smaller relative error would show their rounding
)
_ERROR_COLOURS = "inferno"
_MOST_PRINTED = 6
_PANEL_INCHES, _GAP_INCHES = 1.05, 0.05
_LEFT_INCHES, _RIGHT_INCHES, _TOP_INCHES = 0.25, 0.8, 0.5


@dataclass(frozen=True)
class Row:
    """The scale that one row of pictures shares."""

    grid: Grid
    limits: tuple[float, float]
    colour_map: str = "viridis"

    @property
    def ends(self) -> list[str]:
        """The limits as text. One that is tiny beside the other reads as 0."""
        span = self.limits[1] - self.limits[0]
        return [f"{end:.3g}" if abs(end) > 1e-3 * span else "0" for end in self.limits]

    @property
    def is_curve(self) -> bool:
        return sum(size > 1 for size in self.grid.shape) < 2 and not self.grid.scattered


@dataclass(frozen=True)
class Column:
    """The pictures of one model, or of the truth."""

    title: str
    fields: dict[str, Array]
    """By the name of their row."""
    remark: str = ""
    line: Line | None = None
    colour: str = "black"
    behind: dict[str, Array] = field(default_factory=dict)
    """Where the fields are curves, the truth is drawn behind them."""


@dataclass(frozen=True)
class Gallery:
    """A grid of pictures."""

    name: str
    rows: dict[str, Row]
    columns: list[Column]
    caption: str

    def printed(self, palette: Palette) -> "Gallery":
        """Cut to the width of a paper. The best of each track stays first, then the user's own, then by rank."""
        lines = [column.line for column in self.columns if column.line]
        leaders = {line.track: line for line in reversed(lines)}
        wanted = sorted(lines, key=lambda line: (line is not leaders[line.track], not palette.is_own(line)))
        dropped = {line.label for line in wanted[_MOST_PRINTED:]}
        return replace(
            self, columns=[each for each in self.columns if not each.line or each.line.label not in dropped]
        )


def stored_examples(table: Table, store: Store) -> list[tuple[Line, Examples]]:
    """Each line that has examples, with those of the largest n that the most lines have, or else its own largest."""
    stored = [
        {n: found for n, cell in line.cells.items() if (found := store.examples(cell.results[0].trial))}
        for line in table.lines
    ]
    counts = Counter(n for by_size in stored for n in by_size)
    shared = max(counts, key=lambda n: (counts[n], n), default=0)
    return [
        (line, by_size.get(shared) or by_size[max(by_size)])
        for line, by_size in zip(table.lines, stored, strict=True)
        if by_size
    ]


def reconstructions(found: Sequence[tuple[Line, Examples]], palette: Palette) -> list[Gallery]:
    """A gallery for each of the test samples that all models keep, and for each model's median and worst."""
    return [
        _compared(sample, having, palette)
        for sample in (*_SHARED_SAMPLES, *_OWN_SAMPLES)
        if (having := [(line, examples) for line, examples in found if sample in examples.samples])
    ]


def _compared(sample: str, found: Sequence[tuple[Line, Examples]], palette: Palette) -> Gallery:
    is_shared, first = sample in _SHARED_SAMPLES, found[0][1]
    metric, has_one_size = METRICS[first.trial.data.metric], len({each.trial.n for _, each in found}) == 1
    columns = []
    for line, examples in found:
        remarks = [text.percent(examples.errors.get(sample)), f"n={examples.trial.n}" * (not has_one_size)]
        remarks.append("physics" * line.knows_the_pde)
        columns.append(
            Column(printable(line.label), {}, ", ".join(filter(None, remarks)), line, palette[line].colour)
        )
    rows, truth_column, grid = {}, Column("truth", {}), first.grid
    for suffix, space, part in shown_quantities(grid):
        truths = np.reshape([each.truths[sample] for _, each in found], (-1, *grid.shape))[part]
        predictions = np.reshape([each.predictions[sample] for _, each in found], (-1, *grid.shape))[part]
        errors = np.abs(predictions - truths)
        spreads = {
            at: np.reshape(each.spreads[sample], grid.shape)[part]
            for at, (_, each) in enumerate(found)
            if sample in each.spreads
        }
        # The truth and the middling model set the scales: one wild prediction would wash out all the others.
        typical = max(_typical_peak(space, each) for each in (errors, list(spreads.values())) if len(each))
        values = Row(space, value_range(space, truths))
        deviations = Row(space, (0, max(typical, _RESOLUTION * np.abs(truths).max())), _ERROR_COLOURS)
        truth_column.fields[f"reconstruction{suffix}"] = truths[0]
        for at, column in enumerate(columns):
            shown = [] if is_shared else [("truth", values, truths[at])]
            shown += [("reconstruction", values, predictions[at]), ("absolute error", deviations, errors[at])]
            shown += [("spread", deviations, spreads[at])] if at in spreads else []
            for kind, row, picture in shown:
                rows[kind + suffix], column.fields[kind + suffix] = row, picture
            column.behind[f"reconstruction{suffix}"] = truths[at]
    which = f"The {sample} test sample" if is_shared else f"Each model's {sample} test sample"
    caption = f"{which}, with its {metric.title}" + f", at n = {first.trial.n}" * has_one_size
    caption += (
        ". The truth and the middling model's error set the scales, and values beyond them are cut off."
    )
    if any(examples.spreads for _, examples in found):
        caption += " The spread is the standard deviation of a model's draws."
    return Gallery(sample, rows, [truth_column] * is_shared + columns, caption)


def _typical_peak(grid: Grid, fields: Iterable[Array]) -> float:
    return float(np.median([np.quantile(each[grid.weights > 0], 0.99) for each in fields]))


def learned_basis(line: Line, examples: Examples, palette: Palette) -> Gallery:
    """A function's size trades against its coefficient's, so each is scaled to a peak of one."""
    suffix, space, part = shown_quantities(examples.grid)[0]
    functions, row = np.reshape(examples.basis, (-1, *examples.grid.shape))[part], f"basis{suffix}"
    columns = [
        Column(f"function {at}", {row: function / (np.abs(function).max() or 1)}, colour=palette[line].colour)
        for at, function in enumerate(functions, start=1)
    ]
    caption = f"The largest basis functions that {line.label} learned at n = {examples.trial.n}, scaled to a peak of 1."
    return Gallery("basis", {row: Row(space, (-1, 1), "RdBu_r")}, columns, printable(caption))


def gallery_figure(gallery: Gallery) -> Figure:
    """The whole gallery, with the scale of each row at its right."""
    rows = {
        name: row
        for name, row in gallery.rows.items()
        if any(name in each.fields for each in gallery.columns)
    }
    step = _PANEL_INCHES + _GAP_INCHES
    width, height = _LEFT_INCHES + step * len(gallery.columns) + _RIGHT_INCHES, _TOP_INCHES + step * len(rows)
    figure = Figure(figsize=(width, height))

    def box(left: float, bottom: float, wide: float, high: float) -> Axes:
        return figure.add_axes((left / width, bottom / height, wide / width, high / height))

    for across, column in enumerate(gallery.columns):
        title = "\n".join(filter(None, [wrapped(column.title, 17, lines=2), column.remark]))
        middle = _LEFT_INCHES + across * step + _PANEL_INCHES / 2
        figure.text(middle / width, 1 - _TOP_INCHES / height, title, ha="center", va="bottom", size=7.5)
    for down, (name, row) in enumerate(rows.items(), start=1):
        bottom = height - _TOP_INCHES - down * step
        figure.text(
            0.13 / width, (bottom + step / 2) / height, name, rotation=90, ha="center", va="center", size=7.5
        )
        for across, column in enumerate(gallery.columns):
            if name in column.fields:
                ax = box(_LEFT_INCHES + across * step, bottom + 0.02, _PANEL_INCHES, _PANEL_INCHES)
                colours = _draw(ax, name, row, column)
        if colours is None:
            ax.yaxis.set(visible=True, major_locator=MaxNLocator(4, prune="both"), label_text="")
            ax.tick_params(left=False, labelleft=False, right=True, labelright=True, labelsize=7)
        else:
            bar = box(width - _RIGHT_INCHES + 0.02, bottom + 0.1, 0.07, _PANEL_INCHES - 0.16)
            figure.colorbar(colours, bar, ticks=MaxNLocator(3), format="{x:g}").ax.tick_params(labelsize=7)
    return figure


def tile_figure(gallery: Gallery, name: str, column: Column) -> Figure:
    """The one picture of a gallery in the row `name`, with nothing around it."""
    figure = Figure(figsize=(1.3, 1.3))
    _draw(figure.add_axes((0.005, 0.005, 0.99, 0.99)), name, gallery.rows[name], column)
    return figure


def problem_figure(pictures: dict[str, Picture]) -> Figure:
    """An observation beside its target. Of several channels or fields, the first is shown."""
    figure = Figure(figsize=(5.4, 2.4), layout="constrained")
    for ax, role in zip(figure.subplots(1, 2), ("observation", "target"), strict=True):
        picture = pictures[role]
        suffix, space, part = shown_quantities(picture.grid)[0]
        if (
            colours := draw_field(ax, space, np.reshape(picture.values, picture.grid.shape)[part])
        ) is not None:
            figure.colorbar(colours, ax=ax, ticks=MaxNLocator(4), format="{x:g}")
        ax.set_title(role + suffix)
    return figure


def _draw(ax: Axes, name: str, row: Row, column: Column) -> ScalarMappable | None:
    colours = draw_field(ax, row.grid, column.fields[name], row.limits, colour_map=row.colour_map)
    for curve in ax.lines:
        curve.set(color=column.colour, linewidth=1.1)
        if row.colour_map == _ERROR_COLOURS:  # filled, or an error above the scale would look like none
            ax.fill_between(*curve.get_data(), color=column.colour, alpha=0.35, linewidth=0)
    if colours is None and name in column.behind:
        draw_field(ax, row.grid, column.behind[name], row.limits)
        ax.lines[-1].set(color="#c4c4c4", linewidth=2.6, markersize=9, zorder=1)
    # A small picture has no room for captions of slices, or for large scattered markers.
    for caption in [*ax.texts, *(each.title for each in ax.child_axes)]:
        caption.set_visible(False)
    if isinstance(colours, PathCollection):
        colours.set_sizes(colours.get_sizes() / 3)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_visible(False)
    ax.spines[:].set(visible=True, color="#bbbbbb", linewidth=0.6)
    return colours
