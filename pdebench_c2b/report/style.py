"""One look for every plot: colours, markers, titles, ticks and legends."""

import contextlib
import math
import textwrap
import warnings
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from matplotlib.transforms import ScaledTranslation
from rich.cells import cell_len

from pdebench_c2b.report import text
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.statistics import FLOATING_POINT_FLOOR
from pdebench_c2b.runtime.console import printable
from pdebench_c2b.runtime.files import replacing

PANEL_INCHES = 4.4, 3.4
"""Without its legend."""
GUIDE_COLOUR = "#555555"

# Okabe and Ito's colours, then Paul Tol's. Markers differ too, so colour is never the only cue.
_BUILT_IN = {
    "c2bnet": ("#D55E00", "o"),
    "pcanet": ("#0072B2", "s"),
    "deeponet": ("#009E73", "^"),
    "kernel": ("#CC79A7", "D"),
    "ridge": ("#E69F00", "v"),
    "nearest": ("#56B4E9", "<"),
    "auto": ("#000000", "*"),
    "fno": ("#332288", "P"),
    "local-net": ("#999933", ">"),
    "unet": ("#117733", "p"),
    "gauss-newton": ("#882255", "X"),
    "mean": ("#888888", "."),
}
_SPARE = ("#EE3377", "h"), ("#44AA99", "H"), ("#663333", "8"), ("#6699CC", "X"), ("#997700", "P")
_VARIANT_MARKERS = "os^Dv<>p"
_TRANSFER_DASHES = {"finetune": "--", "interpolate": ":"}
_SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "axes.axisbelow": True,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.35,
    "legend.handlelength": 2.3,
    "legend.handletextpad": 0.6,
    "lines.markersize": 4.5,
    "lines.linewidth": 1.3,
    "text.parse_math": False,  # names come from users' files
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.fonttype": "none",
    "savefig.dpi": 200,
}

LOWEST_SHOWN = FLOATING_POINT_FLOOR / 100
_PANEL_CHARACTERS = 57


class Palette:
    """How each line of some tables is drawn. A model has one colour; its variants have other, open markers."""

    def __init__(self, tables: Iterable[Table]) -> None:
        lines = sorted((line for table in tables for line in table.lines), key=lambda line: len(line.label))
        looks = _BUILT_IN | _spare_looks({line.trial.model for line in lines} - _BUILT_IN.keys())
        self._styles: dict[bytes, dict[str, Any]] = {}
        for line in lines:  # the longest label comes last, and tells most variants apart
            trial = line.trial
            variants = sorted({_variant(each) for each in lines if each.trial.model == trial.model})
            position, (colour, marker) = variants.index(_variant(line)), looks[trial.model]
            markers = marker + _VARIANT_MARKERS.replace(marker, "")
            self._styles[trial.curve_key] = {
                "color": colour,
                "marker": markers[position % len(markers)],
                "markerfacecolor": "white" if position else colour,
                "linestyle": _TRANSFER_DASHES[trial.transfer.method] if trial.transfer else "-",
            }

    def __getitem__(self, line: Line) -> dict[str, Any]:
        return self._styles[line.trial.curve_key]


def _spare_looks(models: set[str]) -> dict[str, tuple[str, str]]:
    """By a hash of the name, so that a model keeps its colour between reports unless another has taken it."""
    looks: dict[str, tuple[str, str]] = {}
    free: list[tuple[str, str]] = []
    for position, model in enumerate(sorted(models)):
        free = free or list(_SPARE)
        wanted = _SPARE[zlib.crc32(model.encode()) % len(_SPARE)]
        colour, marker = free.pop(free.index(wanted) if wanted in free else 0)
        reuses = position // len(_SPARE)
        looks[model] = colour, _VARIANT_MARKERS[(reuses - 1) % len(_VARIANT_MARKERS)] if reuses else marker
    return looks


def _variant(line: Line) -> str:
    transfer = line.trial.transfer
    return line.label.replace(f"+{transfer.method}", "", 1) if transfer else line.label


@contextlib.contextmanager
def house_style() -> Iterator[None]:
    """Figures are drawn and saved under this, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(_SETTINGS, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def panel_figure(count: int = 1, columns: int = 3, size: tuple[float, float] = PANEL_INCHES) -> Figure:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    for position in range(count):
        figure.add_subplot(rows, columns, position + 1)
    return figure


def lay_out(figure: Figure) -> None:
    """Grow by the legends, so that many models do not squeeze a plot, and fix the layout for every format."""
    heights: dict[int, float] = {}
    for ax in figure.axes:
        if (legend := ax.get_legend()) and (place := ax.get_subplotspec()):
            row = place.rowspan.start
            heights[row] = max(heights.get(row, 0), legend.get_window_extent().height / figure.dpi)
    figure.set_figheight(figure.get_figheight() + sum(heights.values()))
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)


@contextlib.contextmanager
def panels(
    path: Path, count: int, columns: int = 3, size: tuple[float, float] = PANEL_INCHES
) -> Iterator[list[Axes]]:
    """Yield `count` axes, then save their figure as `path`."""
    with house_style():
        figure = panel_figure(count, columns, size)
        yield figure.axes
        lay_out(figure)
        with replacing(path) as temporary:
            figure.savefig(temporary, format=path.suffix[1:], dpi=150)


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
