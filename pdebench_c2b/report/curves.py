"""Charts as figures for a paper."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from rich.cells import cell_len

from pdebench_c2b.report.charts import Chart, Scale, Series, error_chart, robustness_chart
from pdebench_c2b.report.style import MARKERS, Look, Palette, save
from pdebench_c2b.results.leaderboard import Table, robustness

_PANEL_INCHES = 4.2, 3.1  # with one line of title
_TITLE_LINE_INCHES = 0.16
_TITLE_CHARACTERS, _NAME_CHARACTERS = 44, 46
_LEGEND_KEY_INCHES, _LEGEND_CHARACTER_INCHES = 0.4, 0.061
_DASHES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-."}


def plot_leaderboard(tables: Sequence[Table], path: Path) -> None:
    """Save a panel for each experiment and each robustness curve, in the format that the suffix of `path` names."""
    palette = Palette(tables)
    charts = [error_chart(table, table.lines, palette) for table in tables if not table.trial.corruption]
    save(path, charts_figure, charts + [robustness_chart(curve, palette) for curve in robustness(tables)])


def charts_figure(charts: Sequence[Chart]) -> Figure:
    """A panel for each chart, over one legend. The figure grows by the legend and by long titles."""
    columns = 2 if len(charts) == 4 else min(3, len(charts))
    rows = math.ceil(len(charts) / columns)
    figure = Figure(figsize=(_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows), layout="constrained")
    for position, chart in enumerate(charts, start=1):
        _draw(figure.add_subplot(rows, columns, position), chart)
    titles = [ax.get_title().count("\n") for ax in figure.axes]
    title_lines = sum(max(titles[start : start + columns]) for start in range(0, len(titles), columns))
    legend = _add_legend(figure, [series for chart in charts for series in chart.series])
    figure.set_figheight(figure.get_figheight() + legend + title_lines * _TITLE_LINE_INCHES)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)  # so that every format has the same layout, computed once
    return figure


def wrapped(name: str, width: int, lines: int) -> str:
    """Broken into lines of `width` letters, and cut short after so many."""
    wideness = max(1, cell_len(name) / max(1, len(name)))  # East Asian letters are twice as wide
    rows = textwrap.wrap(name, int(width / wideness), break_on_hyphens=False)
    return "\n".join(rows[:lines]) + "…" * (len(rows) > lines)


def _draw(ax: Axes, chart: Chart) -> None:
    ax.set(xscale="log" if chart.x.is_log else "linear", yscale="log" if chart.y.is_log else "linear")
    for position, series in enumerate(chart.series):
        style: dict[str, Any] = _keywords(series.look) | {
            "label": series.label,
            "zorder": 2 + 1 / (1 + position) + (not series.look.width),  # lone points lie on top
        }
        heights = np.array(series.y, dtype=float)
        if series.x:
            ax.plot(series.x, heights, **style)
        else:
            ax.axhline(heights[0], **style)
        if series.intervals:
            ends = np.array(series.intervals, dtype=float)
            bars = np.stack(np.broadcast_arrays(np.array(series.x)[:, None], ends), axis=-1)
            faint = LineCollection(list(bars), linewidth=0.9, color=series.look.colour, alpha=0.6, zorder=1.8)
            ax.add_collection(faint, autolim=False)
        ax.update_datalim([(1, y) for y in series.span or ()], updatex=False)
    if not any(series.span for series in chart.series):  # a log axis cannot be empty
        ax.update_datalim([(x, y) for x in chart.x.ticks or [1] for y in (1, 100)])
    if chart.y.unit and not chart.y.is_log:  # percentages start from zero
        ax.update_datalim([(1, 0)], updatex=False)
    ax.autoscale_view()
    _finish_axis(ax.xaxis, chart.x, most_ticks=6)
    _finish_axis(ax.yaxis, chart.y, most_ticks=9)
    ax.set_title(wrapped(chart.title, _TITLE_CHARACTERS, lines=6))
    ax.grid()


def _keywords(look: Look) -> dict[str, Any]:
    return {
        "color": look.colour,
        "linestyle": _DASHES[look.dash] if look.width else "",
        "linewidth": look.width,
        "marker": MARKERS.get(look.marker, ""),
        "markersize": look.size * (1.4 if look.marker == "star" else 1),  # a star looks smaller than it is
        "markerfacecolor": "white" if look.is_open else look.colour,
    }


def _finish_axis(axis: Any, scale: Scale, most_ticks: int) -> None:
    low, high = axis.get_view_interval()
    if scale.ticks:
        axis.set_ticks(scale.ticks)
    elif scale.is_log:
        choices = [(1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3)]
        steps = next((each for each in choices if len(each) * np.log10(high / low) <= most_ticks), (1,))
        axis.set_major_locator(LogLocator(subs=steps, numticks=most_ticks + 2))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{scale.unit}".replace("e-0", "e-")))
    axis.set_label_text(scale.label)


def _add_legend(figure: Figure, series: Sequence[Series]) -> float:
    """One entry for each curve, however many panels it is in, and as many columns as fit. Returns its inches."""
    keys = dict.fromkeys(
        (wrapped(each.label, _NAME_CHARACTERS, lines=2) + each.remark, replace(each.look, size=5))
        for each in sorted(series, key=lambda each: not each.is_model)
    )
    if not keys:
        return 0
    letters = [max(map(cell_len, label.split("\n"))) for label, _ in keys]
    widths = _LEGEND_KEY_INCHES + _LEGEND_CHARACTER_INCHES * np.array(letters)
    fitting = [
        count
        for count in range(1, len(keys) + 1)
        if sum(map(max, np.array_split(widths, count))) <= figure.get_figwidth()
    ]
    legend = figure.legend(
        [Line2D([], [], **_keywords(look)) for _, look in keys],
        [
            " " * label.startswith("_") + label for label, _ in keys
        ],  # matplotlib may skip a leading underscore
        loc="outside lower center",
        ncols=max(fitting, default=1),
        borderpad=0,
    )
    return legend.get_window_extent().height / figure.dpi
