"""Titles, ticks and legends for plots of errors."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from matplotlib.transforms import ScaledTranslation
from rich.cells import cell_len

from pdebench_c2b.bench.leaderboard import Table
from pdebench_c2b.bench.statistics import FLOATING_POINT_FLOOR
from pdebench_c2b.console import printable
from pdebench_c2b.report import text

LOWEST_SHOWN = FLOATING_POINT_FLOOR / 100
_PANEL_CHARACTERS = 57


def set_title(ax: Axes, table: Table, title: str) -> None:
    """The file is named where the title does not imply it."""
    data = table.trial.data
    file = "" if data.file == f"{data.problem}-mesh{data.mesh}.h5" else f"\n{wrapped(data.file, lines=1)}"
    ax.set_title(wrapped(title, lines=3) + file)


def finish(ax: Axes, table: Table) -> None:
    ax.set_ylabel(text.METRIC_NAMES[table.metric])
    set_title(ax, table, text.title(table))
    if ax.get_yscale() == "log" and ax.dataLim.ymin <= LOWEST_SHOWN:
        label = f"{_percent(LOWEST_SHOWN)} or less"
        ax.axhline(LOWEST_SHOWN, color="#e0e0e0", linewidth=7, zorder=1, label=label)
    if ax.get_yscale() == "log":
        log_ticks(ax.yaxis, most=10)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _percent(value)))
    ax.grid()
    legend_below(ax)


def log_ticks(axis: Any, most: int) -> None:
    """The finest round steps that give at most `most` ticks."""
    axis.axes.autoscale_view()
    low, high = axis.get_view_interval()
    choices = [(1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3)]
    steps = next((each for each in choices if len(each) * np.log10(high / low) <= most), (1,))
    axis.set_major_locator(LogLocator(subs=steps, numticks=most + 2))
    axis.set_minor_locator(NullLocator())


def legend_below(ax: Axes) -> None:
    handles, labels = ax.get_legend_handles_labels()
    if not handles:
        return
    columns = np.array_split([cell_len(label) for label in labels], 2)
    fits_twice = sum(max(each, default=0) for each in columns) <= _PANEL_CHARACTERS
    below = ax.transAxes + ScaledTranslation(0, -0.4, ax.figure.dpi_scale_trans)
    legend = ax.legend(
        loc="upper center", bbox_to_anchor=(0.44, 0), bbox_transform=below, ncols=1 + fits_twice
    )
    for handle, *parts in zip(handles, legend.get_lines(), legend.get_texts(), strict=True):
        for part in parts:
            part.set_gid(handle.get_gid())


def wrapped(name: str, lines: int) -> str:
    name = printable(name)
    wideness = max(1, cell_len(name) / max(1, len(name)))  # East Asian letters are twice as wide
    rows = textwrap.wrap(name, int((_PANEL_CHARACTERS - 15) / wideness))
    return "\n".join(rows[:lines]) + "…" * (len(rows) > lines)


def _percent(fraction: float) -> str:
    return f"{short_number(100 * fraction)}%"


def short_number(value: float) -> str:
    return f"{value:g}".replace("e-0", "e-")
