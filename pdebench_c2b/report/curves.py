"""Plots of error against sample size, training time and basis size."""

import re
import textwrap
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from matplotlib.transforms import ScaledTranslation
from rich.cells import cell_len

from pdebench_c2b.report import text
from pdebench_c2b.report.style import Palette, panels
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.published import ERROR_CLAIMS, ErrorClaim
from pdebench_c2b.results.statistics import FLOATING_POINT_FLOOR
from pdebench_c2b.runtime.console import printable

_PAPER_SETUPS = {"rte": (10, "l1"), "elliptic": (10, "l2"), "heat": (64, "l2")}  # mesh and metric
_GUIDE_COLOUR = "#555555"
_LOWEST_SHOWN = (
    FLOATING_POINT_FLOOR / 100
)  # smaller errors are drawn here, or they would flatten all other curves
_LEGEND_CHARACTERS, _LINE_CHARACTERS = (
    57,
    42,
)  # across a panel: of two legend columns, and of one name or title


def plot_leaderboard(tables: Sequence[Table], path: Path) -> None:
    """Save error against n, with a panel for each table, in the format that the suffix of `path` names."""
    palette = Palette(tables)
    with panels(path, len(tables)) as axes:
        for ax, table in zip(axes, tables, strict=True):
            draw_table(ax, table, table.lines, palette)


def draw_table(
    ax: Axes, table: Table, lines: Sequence[Line], palette: Palette, yardsticks: bool = True
) -> None:
    """Some of a table's lines on log-log axes, with Theorem 2's slope and the paper's points.

    `yardsticks` adds the training mean and the projection floor.
    """
    ax.set(xscale="log", yscale="log")
    if not has_errors(lines):
        # A log axis cannot be empty.
        ax.update_datalim([(n, error) for n in table.sizes for error in (0.01, 1)])
    for line in lines:
        draw_line(ax, line, palette)
    if yardsticks:
        baseline = table.mean_predictor_errors()
        if baseline and not any(line.label == "mean" for line in lines):
            ax.plot(list(baseline), list(baseline.values()), ".-", color="#888888", label="training mean")
        if table.projection_floor is not None and table.projection_floor > FLOATING_POINT_FLOOR:
            ax.axhline(
                table.projection_floor, color=_GUIDE_COLOUR, linestyle="-.", lw=0.9, label="projection floor"
            )
    _draw_theory(ax, table, lines)
    draw_paper_points(ax, table)
    label_axes(ax, table, sorted({n for line in lines for n in line.cells}))


def draw_line(ax: Axes, line: Line, palette: Palette) -> None:
    """One curve of error against n, with its intervals. Its legend entry gives its slope."""
    slope = "" if line.slope is None else f" ({line.slope:z.2f})"
    _draw_errors(ax, list(line.cells), line, palette[line], slope + ", unranked" * line.knows_the_pde)


def draw_costs(ax: Axes, table: Table, palette: Palette) -> None:
    """Error against training time, a point for each n. Models that know the PDE work as they predict: left out."""
    ax.set(xscale="log", yscale="log", xlabel="training time")
    for line in table.lines:
        if not line.knows_the_pde:
            seconds = [cell.fit_seconds or np.nan for cell in line.cells.values()]
            _draw_errors(ax, seconds, line, palette[line], ", after pretraining" * bool(line.trial.transfer))
    _log_ticks(ax.xaxis, most=5)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: text.seconds(value)))
    _finish(ax, table)


def draw_projection_errors(ax: Axes, table: Table) -> None:
    """What a basis of each size must lose: the floor under every model that predicts in one.

    Nothing is drawn if the table's data was not measured.
    """
    measured = table.diagnostics
    if measured is None or not measured.basis_sizes:
        return
    ax.set(xlabel="principal components", ylabel="projection error", yscale="log")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    for key, label, style in (
        (table.metric.name, f"mean {text.METRIC_NAMES[table.metric.name]}", "k.-"),
        ("zeta", "ζ, largest absolute error", "kx:"),
    ):
        errors = np.maximum(measured.projection_errors[key], np.finfo(float).eps)
        ax.plot(measured.basis_sizes, errors, style, label=label)
    ax.axvline(measured.d_low, color=_GUIDE_COLOUR, linestyle="-.", lw=0.9, label=f"d_low = {measured.d_low}")
    if dimension := measured.intrinsic_dimension:
        ax.axvline(dimension, color="#bbbbbb", zorder=1, label=f"estimated dimension {dimension:.1f}")
    ticks = [size for size in measured.basis_sizes if size.bit_count() <= 1]  # zero and the powers of two
    ax.set_xticks(ticks, map(str, ticks))
    ax.set_xlim(left=-0.15)
    _log_ticks(ax.yaxis, most=9)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _short_number(value)))
    ax.grid()
    _set_title(ax, table, text.dataset_title(table))
    _legend_below(ax)


def draw_paper_points(ax: Axes, table: Table) -> None:
    """Mark the errors of `paper_claims`, if there are any."""
    claims = paper_claims(table)
    for is_bound, marker, label in (False, "+", "C2BNet paper"), (True, "1", "C2BNet paper, upper bound"):
        if points := [
            (each.n, each.error) for each in claims if each.wording.startswith("below") == is_bound
        ]:
            ax.plot(*zip(*points, strict=True), f"k{marker}", markersize=11, mew=1.4, label=label, zorder=5)


def paper_claims(table: Table) -> list[ErrorClaim]:
    """The errors that the paper reports for this very experiment; none if anything about it differs."""
    trial, data = table.trial, table.trial.data
    is_standard = data.latents and re.fullmatch(
        rf"{re.escape(data.problem)}-mesh\d+(-seed\d+)?\.h5", data.file
    )
    is_changed = trial.noise or trial.label_noise or trial.test_data or data.region or trial.is_augmented
    if is_changed or not is_standard or _PAPER_SETUPS.get(data.problem) != (data.mesh, table.metric.name):
        return []
    return [claim for claim in ERROR_CLAIMS if claim.problem == data.problem]


def has_errors(lines: Sequence[Line]) -> bool:
    """Whether there is any point to draw, or every size of every line failed."""
    return any(cell.by_seed for line in lines for cell in line.cells.values())


def line_id(label: str) -> str:
    """An SVG and HTML id for all that shows the line with this label, so that a page can hide it."""
    return f"line-{zlib.crc32(printable(label).encode()):08x}"


def label_axes(ax: Axes, table: Table, sizes: Sequence[int]) -> None:
    """Finish a plot of error against n once its lines are drawn: title, legend, and ticks at the rising `sizes`."""
    ax.set_xlabel("training samples n")
    claimed = [claim.n for claim in paper_claims(table)]
    position = np.log if ax.get_xscale() == "log" else np.asarray
    least_gap, shown = (
        np.ptp(position([*sizes, *claimed])) / 12,
        list(sizes[:1]),
    )  # closer labels would overlap
    for n in [*sizes, *(n for n in claimed if n > sizes[-1])]:
        if position(n) - position(shown[-1]) > least_gap:
            shown.append(n)
    ax.set_xticks(shown, map(str, shown))
    ax.xaxis.set_minor_locator(NullLocator())
    _finish(ax, table)
    if (legend := ax.get_legend()) and any(line.slope is not None for line in table.lines):
        legend.set_title("log-log slopes in brackets", prop=FontProperties(size=7.5, style="italic"))


def _draw_errors(ax: Axes, x: Sequence[float], line: Line, style: dict[str, Any], remark: str) -> None:
    """`x` has a value for each of the line's cells. `remark` follows its name in the legend."""
    values = [(cell.error, *cell.interval) for cell in line.cells.values()]
    error, low, high = np.array(values, dtype=float).T  # a failed size leaves a gap
    if failed := [str(n) for n, cell in line.cells.items() if cell.failed]:
        remark += ", failed" + f" at n = {', '.join(failed)}" * (len(failed) < len(line.cells))
    name = _wrapped(line.label, lines=2)
    # A legend skips a label that starts with an underscore.
    label, gid = " " * name.startswith("_") + name + remark, line_id(line.label)
    error, low, high = (np.maximum(each, _LOWEST_SHOWN) for each in (error, low, high))
    first_on_top = 2 + 1 / (1 + len(ax.lines))  # the best model is drawn first
    ax.plot(x, error, label=label, gid=gid, zorder=first_on_top, **style)
    bars = np.stack([np.column_stack([x, low]), np.column_stack([x, high])], axis=1)
    # An interval that reaches zero runs off the plot; it must not stretch the axis.
    faint: dict[str, Any] = {"color": style["color"], "alpha": 0.55, "gid": gid, "zorder": 1.8}
    ax.add_collection(LineCollection(list(bars), linewidth=0.8, **faint), autolim=False)
    ends = np.concatenate([bars[:, 1], bars[low > _LOWEST_SHOWN, 0]])
    ax.add_artist(Line2D(ends[:, 0], ends[:, 1], linestyle="", marker="_", markeredgewidth=0.8, **faint))
    ax.update_datalim(np.concatenate([bars[:, 1], bars[low > error / 3, 0]]))


def _draw_theory(ax: Axes, table: Table, lines: Sequence[Line]) -> None:
    """Only its slope has meaning, so it starts at a curve's first point: C2BNet's, if there is one."""
    sloped = [line for line in lines if line.slope is not None]
    if sloped and table.theory_slope is not None:
        anchor = min(sloped, key=lambda line: line.trial.model != "c2bnet")
        sizes = np.array(list(anchor.cells))
        bound = (anchor.cells[sizes[0]].error or 0) * (sizes / sizes[0]) ** table.theory_slope
        label = f"Theorem 2's slope ({table.theory_slope:.2f})"
        ax.plot(sizes, bound, color=_GUIDE_COLOUR, linestyle=(0, (1, 2.5)), label=label)


def _finish(ax: Axes, table: Table) -> None:
    ax.set_ylabel(text.METRIC_NAMES[table.metric.name])
    _set_title(ax, table, text.title(table))
    if ax.get_yscale() == "log":
        if ax.dataLim.ymin <= _LOWEST_SHOWN:
            label = f"{_percent(_LOWEST_SHOWN)} or less"
            ax.axhline(_LOWEST_SHOWN, color="#e0e0e0", linewidth=7, zorder=1, label=label)
        _log_ticks(ax.yaxis, most=10)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _percent(value)))
    ax.grid()
    _legend_below(ax)


def _set_title(ax: Axes, table: Table, title: str) -> None:
    """The file is named where the title does not imply it."""
    data = table.trial.data
    file = "" if data.file == f"{data.problem}-mesh{data.mesh}.h5" else f"\n{_wrapped(data.file, lines=1)}"
    ax.set_title(_wrapped(title, lines=6) + file)


def _log_ticks(axis: Any, most: int) -> None:
    """The finest round steps that give at most `most` ticks."""
    axis.axes.autoscale_view()
    low, high = axis.get_view_interval()
    choices = [(1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3)]
    steps = next((each for each in choices if len(each) * np.log10(high / low) <= most), (1,))
    axis.set_major_locator(LogLocator(subs=steps, numticks=most + 2))
    axis.set_minor_locator(NullLocator())


def _legend_below(ax: Axes) -> None:
    """In two columns where they fit."""
    handles, labels = ax.get_legend_handles_labels()
    if not handles:
        return
    columns = np.array_split([cell_len(label) for label in labels], 2)
    fits_twice = sum(max(each, default=0) for each in columns) <= _LEGEND_CHARACTERS
    below = ax.transAxes + ScaledTranslation(0, -0.4, ax.figure.dpi_scale_trans)
    legend = ax.legend(
        loc="upper center", bbox_to_anchor=(0.44, 0), bbox_transform=below, ncols=1 + fits_twice
    )
    for handle, *parts in zip(handles, legend.get_lines(), legend.get_texts(), strict=True):
        for part in parts:
            part.set_gid(handle.get_gid())  # so that the page hides it with its curve


def _wrapped(name: str, lines: int) -> str:
    """Broken to a panel's width, and cut short after so many lines."""
    name = printable(name)
    wideness = max(1, cell_len(name) / max(1, len(name)))  # East Asian letters are twice as wide
    rows = textwrap.wrap(name, int(_LINE_CHARACTERS / wideness), break_on_hyphens=False)
    return "\n".join(rows[:lines]) + "…" * (len(rows) > lines)


def _percent(fraction: float) -> str:
    return f"{_short_number(100 * fraction)}%"


def _short_number(value: float) -> str:
    return f"{value:g}".replace("e-0", "e-")
