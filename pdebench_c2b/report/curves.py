"""Error against sample size."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from pdebench_c2b.bench.leaderboard import Line, Table
from pdebench_c2b.bench.statistics import FLOATING_POINT_FLOOR
from pdebench_c2b.console import printable
from pdebench_c2b.report import text
from pdebench_c2b.report.style import line_style, panels

_LOWEST_SHOWN = FLOATING_POINT_FLOOR / 100


def plot_leaderboard(tables: Sequence[Table], path: Path) -> None:
    with panels(path, len(tables)) as axes:
        for ax, table in zip(axes, tables, strict=True):
            draw_table(ax, table, table.lines)


def draw_table(ax: Axes, table: Table, lines: Sequence[Line], yardsticks: bool = True) -> None:
    """Log-log curves with their intervals, Theorem 2's slope, the mean predictor and the projection floor."""
    for line in lines:
        draw_line(ax, line)
    if yardsticks:
        baseline = table.mean_predictor_errors()
        if not any(line.label == "mean" for line in lines):
            ax.plot(list(baseline), list(baseline.values()), color="#888888", label="training mean")
        if table.floor is not None and table.floor > FLOATING_POINT_FLOOR:
            ax.axhline(table.floor, color="#888888", linestyle="-.", linewidth=1, label="projection floor")
    _draw_theory(ax, table, lines)
    ax.set(xscale="log", yscale="log")
    label_axes(ax, table, sorted({n for line in lines for n in line.cells}))


def draw_line(ax: Axes, line: Line) -> None:
    values = [(cell.error, *cell.interval) for cell in line.cells.values()]
    error, low, high = np.array(values, dtype=float).T  # a failed size leaves a gap
    label = printable(line.label).lstrip("_") + ("" if line.slope is None else f" ({line.slope:z.2f})")
    label += f" (at most {text.percent(_LOWEST_SHOWN, 1)})" if (error < _LOWEST_SHOWN).any() else ""
    style, error = line_style(line.trial), np.maximum(error, _LOWEST_SHOWN)
    ax.plot(list(line.cells), error, label=label, **style)
    # An interval that reaches zero has no end on a log axis.
    low, high = np.maximum(low, error / 10), np.maximum(high, error)
    ax.vlines(list(line.cells), np.where(high > error, low, error), high, color=style["color"], linewidth=1)


def label_axes(ax: Axes, table: Table, sizes: Sequence[int]) -> None:
    ax.set(xlabel="training samples n", ylabel=text.METRIC_NAMES[table.metric])
    ax.set_title(f"{text.title(table)}\n{printable(table.trial.data.file)}")
    shown = sizes[:: len(sizes) // 9 + 1]
    ax.set_xticks(shown, [str(n) for n in shown])
    ax.xaxis.set_minor_locator(NullLocator())
    percent_axis(ax)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2)


def percent_axis(ax: Axes) -> None:
    if ax.get_yscale() == "log":
        low, high = ax.get_ylim()
        steps = (1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
        ax.yaxis.set_major_locator(LogLocator(subs=steps))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.grid(color="#e6e6e6", linewidth=0.6)


def _draw_theory(ax: Axes, table: Table, lines: Sequence[Line]) -> None:
    """Only its slope has meaning, so it starts at the first curve's first point."""
    sloped = sorted(
        (line for line in lines if line.slope is not None), key=lambda line: line.trial.model != "c2bnet"
    )
    if sloped and table.theory_slope is not None:
        sizes = np.array(list(sloped[0].cells))
        bound = (sloped[0].cells[sizes[0]].error or 0) * (sizes / sizes[0]) ** table.theory_slope
        ax.plot(
            sizes,
            bound,
            color="#444444",
            linestyle=(0, (1, 2)),
            label=f"Theorem 2 ({table.theory_slope:.2f})",
        )


def draw_projection_errors(ax: Axes, table: Table) -> None:
    """What a basis of each size must lose: the floor under every model that predicts in one."""
    measured = table.diagnostics
    if measured is None or not measured.basis_sizes:
        return
    for key, label, marker in (
        (table.metric, text.METRIC_NAMES[table.metric], "o"),
        ("zeta", "ζ, absolute", "s"),
    ):
        errors = np.maximum(measured.projection_errors[key], np.finfo(float).eps)
        ax.semilogy(measured.basis_sizes, errors, marker=marker, label=label)
    ax.axvline(measured.d_low, color="#888888", linestyle="-.", label=f"d_low = {measured.d_low}")
    ax.set(xlabel="basis functions", ylabel="projection error", title=text.title(table).partition(", no ")[0])
    ax.set_xlim(0, max(2 * measured.d_low, 16))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.0e}"))
    ax.legend()
