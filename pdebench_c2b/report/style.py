"""One look for every plot, and one colour and marker for each model."""

import contextlib
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdebench_c2b.bench.records import Trial
from pdebench_c2b.files import replacing

# Okabe and Ito's colours, then Paul Tol's muted ones. Markers differ too, so colour is never the only cue.
_STYLES = {
    "c2bnet": ("#D55E00", "o"),
    "pcanet": ("#0072B2", "s"),
    "deeponet": ("#009E73", "^"),
    "kernel": ("#CC79A7", "D"),
    "ridge": ("#E69F00", "v"),
    "nearest": ("#56B4E9", "<"),
    "auto": ("#000000", "*"),
    "fno": ("#332288", "P"),
    "gauss-newton": ("#882255", "X"),
    "mean": ("#888888", "."),
}
_OTHER_COLOURS = "#117733", "#999933", "#AA4499", "#44AA99", "#CC6677", "#661100"
_OTHER_MARKERS = "hp>d8"
_SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.markersize": 4.5,
    "lines.linewidth": 1.4,
    "text.parse_math": False,  # names come from users' files
    "axes.formatter.use_mathtext": False,
    "pdf.fonttype": 42,
}


def line_style(trial: Trial) -> dict[str, Any]:
    code = zlib.crc32(trial.model.encode())
    other = _OTHER_COLOURS[code % len(_OTHER_COLOURS)], _OTHER_MARKERS[code % len(_OTHER_MARKERS)]
    colour, marker = _STYLES.get(trial.model, other)
    dashes = {"finetune": "--", "interpolate": ":"}[trial.transfer.method] if trial.transfer else "-"
    return {
        "color": colour,
        "marker": marker,
        "linestyle": dashes,
        "mfc": "white" if trial.settings else colour,
    }


@contextlib.contextmanager
def panels(
    path: Path, count: int, columns: int = 3, size: tuple[float, float] = (4.4, 4.0)
) -> Iterator[list[Axes]]:
    """Yield `count` axes, then save their figure as `path`."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        yield [figure.add_subplot(rows, columns, position + 1) for position in range(count)]
        with replacing(path) as temporary:
            figure.savefig(temporary, format=path.suffix[1:], dpi=120)
