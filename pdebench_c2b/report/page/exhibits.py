"""Figures and tables, each made once for the page and for its files."""

import base64
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from PIL import Image

from pdebench_c2b.report.sheets import Sheet, as_latex
from pdebench_c2b.report.style import lay_out
from pdebench_c2b.report.tables import as_csv
from pdebench_c2b.runtime.files import file_stem

_PREVIEW_PIXELS = 1200


@dataclass(frozen=True)
class ShownFigure:
    """A figure as the page embeds it. `stem` is the path of its PDF and PNG files, without the suffix."""

    stem: str
    markup: Markup
    caption: str


@dataclass(frozen=True)
class ShownTable:
    """A table as the page shows it. `stem` is the path of its CSV and LaTeX files, without the suffix."""

    stem: str
    sheet: Sheet


@dataclass
class Exhibits:
    """Collects the files of a report. Each `name` must be safe in a path, and gets a number if it is taken."""

    files: dict[str, bytes] = field(default_factory=dict)
    """By their path in the report's folder."""

    def table(self, name: str, sheet: Sheet, rows: Sequence[dict[str, Any]]) -> ShownTable:
        """Add the sheet as LaTeX, for readers, and the rows as CSV with all their digits, for programs."""
        stem = self._unused_stem("tables", name, "csv")
        self.files[f"{stem}.csv"] = as_csv(rows).encode() if rows else b""
        self.files[f"{stem}.tex"] = as_latex(sheet, f"tab:{stem.partition('/')[2]}").encode()
        return ShownTable(stem, sheet)

    def plot(self, name: str, figure: Figure, caption: str) -> ShownFigure:
        """Add a figure that the page shows as SVG, so that it can hide its lines."""
        stem = self._save(name, figure)
        with matplotlib.rc_context({"svg.hashsalt": stem}):  # all plots share the page's ids
            svg = _encoded(figure, "svg", dict.fromkeys(["Creator", "Date", "Format", "Type"])).decode()
        return ShownFigure(stem, _inline(svg), caption)

    def picture(self, name: str, figure: Figure, caption: str) -> ShownFigure:
        """Add a figure that the page shows as a small bitmap."""
        stem, preview = self._save(name, figure), io.BytesIO()
        image = Image.open(io.BytesIO(self.files[f"{stem}.png"])).convert("RGB")
        image.thumbnail((_PREVIEW_PIXELS, _PREVIEW_PIXELS))
        image.save(preview, "webp", quality=85, method=2)
        tag = Markup('<img src="data:image/webp;base64,{}" width="{}" height="{}" alt="{}">')
        return ShownFigure(
            stem, tag.format(base64.b64encode(preview.getvalue()).decode(), *image.size, caption), caption
        )

    def _save(self, name: str, figure: Figure) -> str:
        stem = self._unused_stem("figures", name, "pdf")
        lay_out(figure)
        self.files[f"{stem}.pdf"] = _encoded(figure, "pdf", {"CreationDate": None})
        self.files[f"{stem}.png"] = _encoded(figure, "png", {})
        return stem

    def _unused_stem(self, folder: str, name: str, suffix: str) -> str:
        stem = candidate = f"{folder}/{name}"
        count = 1
        while f"{candidate}.{suffix}" in self.files:
            count += 1
            candidate = f"{stem}-{count}"
        return candidate


def slug(name: str) -> str:
    """Part of a file name that is safe in LaTeX and in links, and on file systems that ignore case."""
    return file_stem(name.encode("ascii", "replace").decode().lower())[:48]


def _encoded(figure: Figure, form: str, metadata: dict[str, None]) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=form, metadata=metadata)
    return stream.getvalue()


def _inline(svg: str) -> Markup:
    """Shorten an SVG file for the page, and turn its lines' ids, which repeat, into `data-line`.

    Matplotlib has escaped all text, so only its own tags can match.
    """
    svg = svg[svg.index("<svg") :].replace('<g id="line-', '<g data-line="line-')
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    svg = re.sub(r"<[^>]+>", lambda tag: re.sub(r"(\.\d\d)\d+", r"\1", tag[0]), svg)  # two decimals
    svg = re.sub(r"font-family: [^;\"]*;?", "", svg)  # the style sheet names it once
    return Markup(re.sub(r"\s+", " ", svg))
