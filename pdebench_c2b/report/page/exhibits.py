"""Charts, tables and pictures, each made once for the page and for its files."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

from pdebench_c2b.report.charts import Chart
from pdebench_c2b.report.curves import charts_figure
from pdebench_c2b.report.pictures import Gallery, gallery_figure, tile_figure
from pdebench_c2b.report.sheets import Latex, Sheet, as_latex
from pdebench_c2b.report.style import encoded
from pdebench_c2b.report.tables import as_csv
from pdebench_c2b.runtime.files import file_stem

Exhibit = dict[str, Any]
"""The arguments of the macro in parts.html that `kind` names. `stem` is the path of its files, without the suffix."""


@dataclass
class Exhibits:
    """Collects the files of a report. Each `name` must be safe in a path, and gets a number if it is taken."""

    files: dict[str, bytes] = field(default_factory=dict)
    """By their path in the report's folder."""
    _stems: set[str] = field(default_factory=set)

    def table(self, name: str, sheet: Sheet, rows: Sequence[dict[str, Any]]) -> Exhibit:
        """Add the sheet as LaTeX, for readers, and the rows as CSV with all their digits, for programs."""
        stem = self.unused(f"tables/{name}")
        label = stem.replace("tables/", "tab:")
        self.files[f"{stem}.csv"] = as_csv(rows).encode() if rows else b""
        self.files[f"{stem}.tex"] = as_latex(sheet, label).encode()
        return {"kind": "table", "stem": stem, "sheet": sheet, "latex": Latex.of(sheet, label)}

    def chart(self, name: str, chart: Chart) -> Exhibit | None:
        """Add a chart, unless it has no point to show."""
        if not any(series.span for series in chart.series if series.readings):
            return None
        return {"kind": "chart", "stem": self._figure(name, charts_figure([chart])), "chart": chart}

    def gallery(self, name: str, gallery: Gallery, printed: Gallery) -> Exhibit:
        """Add a figure of the `printed` part. The page gets each picture by itself, to hide and to wrap them."""
        tiles = [
            {row: embedded(tile_figure(gallery, row, column)) for row in column.fields}
            for column in gallery.columns
        ]
        stem = self._figure(name, gallery_figure(printed))
        return {"kind": "gallery", "stem": stem, "gallery": gallery, "tiles": tiles}

    def unused(self, name: str) -> str:
        """`name`, with a number if it was asked for before."""
        numbered = (f"{name}-{count}" for count in range(2, len(self._stems) + 2))
        self._stems.add(found := next(each for each in (name, *numbered) if each not in self._stems))
        return found

    def _figure(self, name: str, figure: Figure) -> str:
        stem = self.unused(f"figures/{name}")
        self.files |= {f"{stem}.{form}": encoded(figure, form) for form in ("pdf", "png")}
        return stem


def embedded(figure: Figure) -> str:
    """The figure as the address of an image that needs no file."""
    return "data:image/png;base64," + base64.b64encode(encoded(figure, "png", dpi=130)).decode()


def slug(name: str) -> str:
    """Part of a file name that is safe in LaTeX and in links, and on file systems that ignore case."""
    return file_stem(name.encode("ascii", "replace").decode().lower())[:48]
