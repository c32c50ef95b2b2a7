"""Error against sample size, training time and basis size."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from pdebench_c2b.report import text
from pdebench_c2b.report.style import (
    GUIDE_COLOUR,
    LOWEST_SHOWN,
    Palette,
    finish,
    legend_below,
    log_ticks,
    panels,
    set_title,
    short_number,
    wrapped,
)
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.published import ERROR_CLAIMS, ErrorClaim
from pdebench_c2b.results.statistics import FLOATING_POINT_FLOOR
from pdebench_c2b.runtime.console import printable

_PAPER_SETUPS = {"rte": (10, "l1"), "elliptic": (10, "l2"), "heat": (64, "l2")}


def plot_leaderboard(tables: Sequence[Table], path: Path) -> None:
    palette = Palette(tables)
    with panels(path, len(tables)) as axes:
        for ax, table in zip(axes, tables, strict=True):
            draw_table(ax, table, table.lines, palette)


def line_id(label: str) -> str:
    """Marks all that is drawn for one line, so that a page can hide it."""
    return f"line-{zlib.crc32(printable(label).encode()):08x}"


def draw_table(
    ax: Axes, table: Table, lines: Sequence[Line], palette: Palette, yardsticks: bool = True
) -> None:
    """Log-log curves with intervals and Theorem 2's slope. `yardsticks` adds the mean predictor and the floor."""
    ax.set(xscale="log", yscale="log")
    if not any(cell.by_seed for line in lines for cell in line.cells.values()):
        # A log axis cannot be empty.
        ax.update_datalim([(n, error) for n in table.sizes for error in (0.01, 1)])
    for line in lines:
        draw_line(ax, line, palette)
    if yardsticks:
        baseline = table.mean_predictor_errors()
        if baseline and not any(line.label == "mean" for line in lines):
            ax.plot(list(baseline), list(baseline.values()), ".-", color="#888888", label="training mean")
        if table.floor is not None and table.floor > FLOATING_POINT_FLOOR:
            ax.axhline(table.floor, color=GUIDE_COLOUR, linestyle="-.", lw=0.9, label="projection floor")
    _draw_theory(ax, table, lines)
    draw_paper_points(ax, table)
    label_axes(ax, table, sorted({n for line in lines for n in line.cells}))


def draw_line(ax: Axes, line: Line, palette: Palette) -> None:
    slope = "" if line.slope is None else f" ({line.slope:z.2f})"
    _draw_errors(ax, list(line.cells), line, palette[line], slope + ", unranked" * line.knows_the_pde)


def draw_costs(ax: Axes, table: Table, palette: Palette) -> None:
    """A point for each n. References are left out, as they do their work when they predict."""
    ax.set(xscale="log", yscale="log", xlabel="training time")
    for line in table.lines:
        if not line.knows_the_pde:
            seconds = [cell.fit_seconds or np.nan for cell in line.cells.values()]
            _draw_errors(ax, seconds, line, palette[line], ", after pretraining" * bool(line.trial.transfer))
    log_ticks(ax.xaxis, most=5)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: text.seconds(value)))
    finish(ax, table)


def _draw_errors(ax: Axes, x: Sequence[float], line: Line, style: dict[str, Any], remark: str) -> None:
    values = [(cell.error, *cell.interval) for cell in line.cells.values()]
    error, low, high = np.array(values, dtype=float).T  # a failed size leaves a gap
    if failed := [str(n) for n, cell in line.cells.items() if cell.failed]:
        remark += ", failed" + f" at n = {', '.join(failed)}" * (len(failed) < len(line.cells))
    name = wrapped(line.label, lines=2)
    # A legend skips a label that starts with an underscore.
    label, gid = " " * name.startswith("_") + name + remark, line_id(line.label)
    error, low, high = (np.maximum(each, LOWEST_SHOWN) for each in (error, low, high))
    first_on_top = 2 + 1 / (1 + len(ax.lines))
    ax.plot(x, error, label=label, gid=gid, zorder=first_on_top, **style)
    bars = np.stack([np.column_stack([x, low]), np.column_stack([x, high])], axis=1)
    # An interval that reaches zero runs off the plot; it must not stretch the axis.
    faint: dict[str, Any] = {"color": style["color"], "alpha": 0.55, "gid": gid, "zorder": 1.8}
    ax.add_collection(LineCollection(list(bars), linewidth=0.8, **faint), autolim=False)
    ends = np.concatenate([bars[:, 1], bars[low > LOWEST_SHOWN, 0]])
    ax.add_artist(Line2D(ends[:, 0], ends[:, 1], linestyle="", marker="_", markeredgewidth=0.8, **faint))
    ax.update_datalim(np.concatenate([bars[:, 1], bars[low > error / 3, 0]]))


def paper_claims(table: Table) -> list[ErrorClaim]:
    """The errors that the paper reports for this very experiment; none if anything about it differs."""
    trial, data = table.trial, table.trial.data
    is_standard = data.latents and re.fullmatch(
        rf"{re.escape(data.problem)}-mesh\d+(-seed\d+)?\.h5", data.file
    )
    is_changed = trial.noise or trial.label_noise or trial.test_data or data.region or trial.is_augmented
    if is_changed or not is_standard or _PAPER_SETUPS.get(data.problem) != (data.mesh, table.metric):
        return []
    return [claim for claim in ERROR_CLAIMS if claim.problem == data.problem]


def draw_paper_points(ax: Axes, table: Table) -> None:
    claims = paper_claims(table)
    for is_bound, marker, label in (False, "+", "C2BNet paper"), (True, "1", "C2BNet paper, upper bound"):
        if points := [
            (each.n, each.error) for each in claims if each.wording.startswith("below") == is_bound
        ]:
            ax.plot(*zip(*points, strict=True), f"k{marker}", markersize=11, mew=1.4, label=label, zorder=5)


def _draw_theory(ax: Axes, table: Table, lines: Sequence[Line]) -> None:
    """Only its slope has meaning, so it starts at a curve's first point: C2BNet's, if there is one."""
    sloped = [line for line in lines if line.slope is not None]
    if sloped and table.theory_slope is not None:
        anchor = min(sloped, key=lambda line: line.trial.model != "c2bnet")
        sizes = np.array(list(anchor.cells))
        bound = (anchor.cells[sizes[0]].error or 0) * (sizes / sizes[0]) ** table.theory_slope
        label = f"Theorem 2's slope ({table.theory_slope:.2f})"
        ax.plot(sizes, bound, color=GUIDE_COLOUR, linestyle=(0, (1, 2.5)), label=label)


def draw_projection_errors(ax: Axes, table: Table) -> None:
    """What a basis of each size must lose: the floor under every model that predicts in one."""
    measured = table.diagnostics
    if measured is None or not measured.basis_sizes:
        return
    ax.set(xlabel="principal components", ylabel="projection error", yscale="log")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    for key, label, style in (
        (table.metric, f"mean {text.METRIC_NAMES[table.metric]}", "k.-"),
        ("zeta", "ζ, largest absolute error", "kx:"),
    ):
        errors = np.maximum(measured.projection_errors[key], np.finfo(float).eps)
        ax.plot(measured.basis_sizes, errors, style, label=label)
    ax.axvline(measured.d_low, color=GUIDE_COLOUR, linestyle="-.", lw=0.9, label=f"d_low = {measured.d_low}")
    if dimension := measured.intrinsic_dimension:
        ax.axvline(dimension, color="#bbbbbb", zorder=1, label=f"estimated dimension {dimension:.1f}")
    ticks = [size for size in measured.basis_sizes if size.bit_count() <= 1]
    ax.set_xticks(ticks, map(str, ticks))
    ax.set_xlim(left=-0.15)
    log_ticks(ax.yaxis, most=9)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: short_number(value)))
    ax.grid()
    set_title(ax, table, dataset_title(table))
    legend_below(ax)


def dataset_title(table: Table) -> str:
    data = table.trial.data
    region = f", region {text.region_text(data.region)}" if data.region else ""
    return printable(f"{data.problem}, mesh {data.mesh}{region}")


def label_axes(ax: Axes, table: Table, sizes: Sequence[int]) -> None:
    ax.set_xlabel("training samples n")
    claimed = [claim.n for claim in paper_claims(table)]
    position = np.log if ax.get_xscale() == "log" else np.asarray
    least_gap, shown = np.ptp(position([*sizes, *claimed])) / 12, list(sizes[:1])
    for n in [*sizes, *(n for n in claimed if n > sizes[-1])]:
        shown += [n] if position(n) - position(shown[-1]) > least_gap else []
    ax.set_xticks(shown, map(str, shown))
    ax.xaxis.set_minor_locator(NullLocator())
    finish(ax, table)
    if (legend := ax.get_legend()) and any(line.slope is not None for line in table.lines):
        legend.set_title("log-log slopes in brackets", prop=FontProperties(size=7.5, style="italic"))
