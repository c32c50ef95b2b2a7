"""One look for every plot: each model's colour and marker, and the size and layout of figures."""

import contextlib
import math
import warnings
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.runtime.files import replacing

_PANEL_INCHES = 4.4, 3.4  # with one line of title and no legend
_TITLE_INCHES = 0.16  # for each further line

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


class Palette:
    """How each line of some tables is drawn: `palette[line]` gives keywords for `Axes.plot`.

    A model has one colour; its variants have other, open markers.
    """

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
    """The label without its way of transfer, which the dashes show."""
    transfer = line.trial.transfer
    return line.label.replace(f"+{transfer.method}", "", 1) if transfer else line.label


@contextlib.contextmanager
def panels(
    path: Path, count: int, columns: int = 3, size: tuple[float, float] = _PANEL_INCHES
) -> Iterator[list[Axes]]:
    """Yield the axes of a `panel_figure` in the house style, then save it as `path`."""
    with house_style():
        figure = panel_figure(count, columns, size)
        yield figure.axes
        lay_out(figure)
        with replacing(path) as temporary:
            figure.savefig(temporary, format=path.suffix[1:], dpi=150)


@contextlib.contextmanager
def house_style() -> Iterator[None]:
    """Figures are drawn and saved under this, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(_SETTINGS, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def panel_figure(count: int = 1, columns: int = 3, size: tuple[float, float] = _PANEL_INCHES) -> Figure:
    """A figure of `count` empty axes, each `size` inches large. Call `lay_out` before saving it."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    for position in range(count):
        figure.add_subplot(rows, columns, position + 1)
    return figure


def lay_out(figure: Figure) -> None:
    """Grow by the legends and long titles, so that they squeeze no plot, and fix the layout for every format."""
    heights: dict[int, float] = {}
    for ax in figure.axes:
        if (legend := ax.get_legend()) and (place := ax.get_subplotspec()):
            extra = (
                legend.get_window_extent().height / figure.dpi + ax.get_title().count("\n") * _TITLE_INCHES
            )
            heights[place.rowspan.start] = max(heights.get(place.rowspan.start, 0), extra)
    figure.set_figheight(figure.get_figheight() + sum(heights.values()))
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
