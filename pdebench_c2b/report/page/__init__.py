"""The report: one HTML page that works offline, with its figures and tables as files beside it."""

from collections.abc import Iterable
from pathlib import Path

from pdebench_c2b.bench.store import Store
from pdebench_c2b.bench.stored import stored_tables
from pdebench_c2b.files import PathLike, as_path
from pdebench_c2b.report.page.contents import Contents
from pdebench_c2b.report.page.folder import PAGE, publish, require_usable
from pdebench_c2b.report.page.render import rendered


def write_report(
    results_dir: PathLike = "results",
    *,
    out: PathLike | None = None,
    problems: Iterable[str] | None = None,
    models: Iterable[str] | None = None,
    metric: str | None = None,
    reference: bool = False,
) -> Path:
    """Write the report of the stored results into the folder `out`, and return the path of its page."""
    tables = stored_tables(results_dir, problems, models, metric, reference)
    store = Store(as_path(results_dir))
    folder = store.folder / "report" if out is None else as_path(out)
    require_usable(folder)
    contents = Contents(tables, store)
    publish(folder, contents.exhibits.files | {PAGE: rendered(contents).encode()})
    return folder / PAGE
