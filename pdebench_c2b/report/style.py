"""One look for every plot: each model's colour and marker, and the settings under which figures are drawn."""

import contextlib
import io
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle

from pdebench_c2b.models import MODELS
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.reference import ShippedResult
from pdebench_c2b.runtime.files import replacing

Dash = Literal["solid", "dash", "dot", "dashdot"]

MARKERS = {
    "circle": "o",
    "square": "s",
    "triangle-up": "^",
    "diamond": "D",
    "triangle-down": "v",
    "triangle-left": "<",
    "triangle-right": ">",
    "pentagon": "p",
    "cross": "P",
    "x": "X",
    "star": "*",
    "hexagon": "h",
    "diamond-tall": "d",
}
"""Plotly's name for each marker, and matplotlib's."""

# Okabe and Ito's colours, then Paul Tol's. Markers differ too, so colour is never the only cue.
_BUILT_IN = {
    "c2bnet": ("#D55E00", "circle"),
    "pcanet": ("#0072B2", "square"),
    "deeponet": ("#009E73", "triangle-up"),
    "kernel": ("#CC79A7", "diamond"),
    "ridge": ("#E69F00", "triangle-down"),
    "nearest": ("#56B4E9", "triangle-left"),
    "auto": ("#000000", "star"),
    "fno": ("#332288", "cross"),
    "local-net": ("#999933", "triangle-right"),
    "unet": ("#117733", "pentagon"),
    "gauss-newton": ("#882255", "x"),
    "total-variation": ("#997700", "diamond-tall"),
    "auto-physics": ("#225555", "hexagon"),
    "mean": ("#888888", "circle"),
}
_SPARE = (
    ("#EE1166", "hexagon"),
    ("#7A28CC", "diamond-tall"),
    ("#00A5B8", "star"),
    ("#663333", "x"),
    ("#2255EE", "cross"),
)
_SHADES = 0, -0.5, 0.35, -0.25
_DASHES: dict[str, Dash] = {"data": "solid", "finetune": "dash", "interpolate": "dot", "physics": "dashdot"}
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
    "legend.columnspacing": 1.0,
    "legend.labelspacing": 0.25,
    "legend.handlelength": 2.2,
    "legend.handletextpad": 0.5,
    "text.parse_math": False,  # names come from users' files
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.fonttype": "none",
    "savefig.dpi": 200,
}


@dataclass(frozen=True)
class Look:
    """How a curve is drawn, on the page and in a figure. Sizes are in points."""

    colour: str
    marker: str = ""
    """One of `MARKERS`, or none."""
    dash: Dash = "solid"
    width: float = 1.3
    size: float = 4.5
    is_open: bool = False


class Palette:
    """The `Look` of each line of some tables, as `palette[line]`.

    A model has one colour. Each of its other settings and ways of transfer has a shade of it, and an open marker.
    """

    def __init__(self, tables: Sequence[Table]) -> None:
        lines = [line for table in tables for line in table.lines]
        beside_shipped = [
            line for table in tables if any(map(_is_shipped, table.lines)) for line in table.lines
        ]
        own = [line for line in lines if not _is_built_in(line)] + beside_shipped
        self._own = {line.trial.curve_key for line in own} - {
            line.trial.curve_key for line in lines if _is_shipped(line)
        }
        looks = _BUILT_IN | _spare_looks({line.trial.model for line in lines} - _BUILT_IN.keys())
        variants: dict[str, dict[bytes, Line]] = {}
        for line in sorted(
            lines, key=lambda line: (bool(line.trial.transfer), self.is_own(line), line.label)
        ):
            variants.setdefault(line.trial.model, {})[line.trial.curve_key] = line
        self._looks: dict[bytes, Look] = {}
        for model, (colour, marker) in looks.items():
            markers = list(dict.fromkeys([marker, *MARKERS]))
            for position, (key, line) in enumerate(variants.get(model, {}).items()):
                dash = _DASHES[line.trial.transfer.method if line.trial.transfer else line.track]
                width, size = (2.5, 6.5) if self.is_own(line) else (1.3, 4.5)
                shade, shape = (
                    _shaded(colour, _SHADES[position % len(_SHADES)]),
                    markers[position % len(markers)],
                )
                self._looks[key] = Look(shade, shape, dash, width, size, is_open=position > 0)

    def __getitem__(self, line: Line) -> Look:
        return self._looks[line.trial.curve_key]

    def is_own(self, line: Line) -> bool:
        """Whether it is the user's own model, or anything that the user has set beside the shipped results."""
        return line.trial.curve_key in self._own


def _shaded(colour: str, amount: float) -> str:
    """Mixed with this share of white, or of black if `amount` is negative."""
    red, green, blue = ((1 - abs(amount)) * each + max(amount, 0) for each in to_rgb(colour))
    return to_hex((red, green, blue))


def _is_built_in(line: Line) -> bool:
    return line.trial.model in MODELS.built_in or line.trial.is_from_first_release


def _is_shipped(line: Line) -> bool:
    return any(isinstance(result, ShippedResult) for cell in line.cells.values() for result in cell.results)


def _spare_looks(models: set[str]) -> dict[str, tuple[str, str]]:
    """By a hash of the name, so that a model keeps its colour between reports unless another has taken it."""
    looks: dict[str, tuple[str, str]] = {}
    free: list[tuple[str, str]] = []
    for position, model in enumerate(sorted(models)):
        free = free or list(_SPARE)
        wanted = _SPARE[zlib.crc32(model.encode()) % len(_SPARE)]
        colour, marker = free.pop(free.index(wanted) if wanted in free else 0)
        reuses = position // len(_SPARE)
        looks[model] = colour, list(MARKERS)[(reuses - 1) % len(MARKERS)] if reuses else marker
    return looks


def outline(marker: str) -> str:
    """The corners of one of `MARKERS`, as the points of an SVG polygon about one unit wide."""
    style = MarkerStyle(MARKERS[marker]).scaled(10)  # matplotlib flattens a circle to the nearest pixel
    corners = np.asarray(
        style.get_path().transformed(style.get_transform()).to_polygons(closed_only=False)[0]
    )
    return " ".join(f"{x / 10:.2f},{-y / 10:.2f}" for x, y in corners)


def ramp(colour_map: str) -> str:
    """One of matplotlib's colour maps, as the stops of a CSS gradient."""
    return ",".join(to_hex(matplotlib.colormaps[colour_map](stop / 8)) for stop in range(9))


@contextlib.contextmanager
def house_style() -> Iterator[None]:
    """Figures are drawn and saved under this, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(_SETTINGS, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def encoded(figure: Figure, form: str, dpi: int | None = None) -> bytes:
    """The content of the figure's file, in a format such as "pdf" or "png"."""
    stream = io.BytesIO()
    figure.savefig(stream, format=form, dpi=dpi, metadata={"CreationDate": None} if form == "pdf" else None)
    return stream.getvalue()


def save(path: Path, draw: Callable[..., Figure], *arguments: Any) -> None:
    """Save `draw(*arguments)` in the house style, in the format that the suffix of `path` names."""
    with house_style(), replacing(path) as temporary:
        temporary.write_bytes(encoded(draw(*arguments), path.suffix[1:], dpi=150))
