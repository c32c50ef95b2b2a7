"""The report: one HTML page that works offline, with its figures and tables as files beside it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

import jinja2
from markupsafe import Markup

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.version import __version__
from pdebench_c2b.report.page.contents import Contents
from pdebench_c2b.report.style import outline, ramp
from pdebench_c2b.report.tables import results_of
from pdebench_c2b.results.predictions import MetricLike
from pdebench_c2b.results.reference import ShippedResult
from pdebench_c2b.results.selection import stored_tables
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import printable
from pdebench_c2b.runtime.files import PathLike, as_path, exclusive, replacing, require_writable, writing

_PAGE = "index.html"
_LIST = ".report-files"  # the files that the last report wrote here, and the next may replace or remove
_EXHIBIT = re.compile(r"figures/[\w+=-]+\.(pdf|png)|tables/[\w+=-]+\.(csv|tex)")


def write_report(
    results_dir: PathLike = "results",
    *,
    out: PathLike | None = None,
    problems: Iterable[str] | None = None,
    models: Iterable[str] | None = None,
    metric: MetricLike | None = None,
    reference: bool = False,
) -> Path:
    """Write the report of the stored results into the folder `out`, and return the path of its page.

    `out` defaults to `report` in the results folder. The other options choose results as for `leaderboard`.
    """
    tables = stored_tables(results_dir, problems, models, metric, reference)
    store = Store(as_path(results_dir))
    folder = store.folder / "report" if out is None else as_path(out)
    if folder.exists() and not folder.is_dir():
        raise BenchError(f"{folder} is a file; name a folder for the report.")
    require_writable(folder)
    _require_ours(folder, [_PAGE])  # before the slow drawing, and again when all names are known
    contents = Contents(tables, store)
    _publish(folder, contents.exhibits.files | {_PAGE: _rendered(contents).encode()})
    return folder / _PAGE


def _rendered(contents: Contents) -> str:
    from plotly.offline import get_plotlyjs

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"printable": printable, "fields": asdict, "outline": outline, "ramp": ramp}
    environment.globals["contents"] = contents
    results = results_of(line for table in contents.tables for line in table.lines)
    return environment.get_template("page.html").render(
        trials=len(results),
        failed=sum(result.failure is not None for result in results),
        shipped=sum(isinstance(result, ShippedResult) for result in results),
        version=__version__,
        plotly=Markup(get_plotlyjs()),
    )


def _publish(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` in place of the last report's, and touch no other file."""
    with exclusive(folder / _LIST):
        _require_ours(folder, files)
        earlier = _listed(folder)
        # Listed before they are written, so that the next report clears up after one that was killed.
        _write_list(folder, earlier | files.keys())
        for name, content in files.items():
            with exclusive(folder / name), replacing(folder / name) as temporary:
                temporary.write_bytes(content)
        with writing(folder):
            for name in earlier - files.keys():
                (folder / name).unlink(missing_ok=True)
        _write_list(folder, files)


def _require_ours(folder: Path, names: Iterable[str]) -> None:
    # The list is read last: another report may be writing here, and it lists its files first.
    if foreign := {name for name in names if (folder / name).exists()} - _listed(folder):
        raise BenchError(
            f"{folder / min(foreign)} was not written by a report; move it, or choose another folder with --out."
        )


def _listed(folder: Path) -> set[str]:
    """Only names that a report could have written, so that an edited list cannot remove other files."""
    path = folder / _LIST
    names = path.read_text(encoding="ascii", errors="replace").splitlines() if path.exists() else []
    return {name for name in names if name == _PAGE or _EXHIBIT.fullmatch(name)}


def _write_list(folder: Path, names: Iterable[str]) -> None:
    with replacing(folder / _LIST) as temporary:
        temporary.write_text("".join(f"{name}\n" for name in sorted(names)), encoding="ascii")
