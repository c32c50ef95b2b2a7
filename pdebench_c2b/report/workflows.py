"""Whole studies, from options to tables and plots. The command line and the Python API both call these."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pdebench_c2b.bench import paper, transfer
from pdebench_c2b.bench.leaderboard import Table, edited_models, tabulate
from pdebench_c2b.bench.records import Result
from pdebench_c2b.bench.runner import Workplace
from pdebench_c2b.bench.spec import Device
from pdebench_c2b.bench.store import Store
from pdebench_c2b.bench.study import Study, read_studies
from pdebench_c2b.bench.sweep import sweep
from pdebench_c2b.console import notify
from pdebench_c2b.errors import BenchError
from pdebench_c2b.files import PathLike, as_path, replacing
from pdebench_c2b.pool import Pool
from pdebench_c2b.report.claims import claims_sheet
from pdebench_c2b.report.curves import plot_leaderboard
from pdebench_c2b.report.paper_figures import draw_paper_figures
from pdebench_c2b.report.sheets import Sheet, as_markdown
from pdebench_c2b.report.tables import formatted
from pdebench_c2b.settings import choice


@dataclass(frozen=True)
class Outcome:
    tables: Sequence[Table]
    """Every stored result that is comparable with the study's."""
    failed: int
    """Of the study's own trials."""

    @property
    def failure(self) -> str:
        return f"{self.failed} trials failed, for the reasons shown above; the rest are stored. Run again to retry."


def workplace(
    data_dir: PathLike = "datasets",
    results_dir: PathLike = "results",
    workers: int | None = None,
    scheduler: str | None = None,
    device: Device = "auto",
) -> Workplace:
    store = Store(as_path(results_dir))
    return Workplace(as_path(data_dir), store, Pool(workers, scheduler), choice("device", device, Device))


def run_study(config: PathLike | None = None, **options: Any) -> Outcome:
    """Options that are given override those in the study file `config`."""
    described = _taken(options, Study)
    place = _remaining_workplace(options)
    studies = [Study(**described)] if config is None else read_studies(config, described)
    return _outcome(sweep(studies, place), place.store, "leaderboard.png")


def run_transfer(**options: Any) -> Outcome:
    study, move = Study(**_taken(options, Study)), transfer.Move(**_taken(options, transfer.Move))
    place = _remaining_workplace(options)
    return _outcome(transfer.transfer(study, move, place), place.store, "transfer.png")


def run_reproduction(
    quick: bool = False, seeds: int | None = None, data_seed: int = 0, **options: Any
) -> tuple[Sheet, Outcome]:
    place = _remaining_workplace(options)
    run = paper.run_experiments(place, quick, seeds, data_seed)
    folder, claims = place.store.folder / ("reproduce-quick" if quick else "reproduce"), claims_sheet(run)
    draw_paper_figures(run, folder)
    with replacing(folder / "claims.md") as temporary:
        temporary.write_text(as_markdown(claims) + "\n" + formatted(run.tables, "markdown"), encoding="utf-8")
    notify(f"Saved the figures and tables in {folder}")
    failed = sum(cell.failed for table in run.tables for line in table.lines for cell in line.cells.values())
    return claims, Outcome(run.tables, failed)


def _taken(options: dict[str, Any], kind: type) -> dict[str, Any]:
    return {each.name: options.pop(each.name) for each in dataclasses.fields(kind) if each.name in options}


def _remaining_workplace(options: dict[str, Any]) -> Workplace:
    if unknown := options.keys() - workplace.__annotations__.keys():
        raise BenchError(f"There is no option {min(unknown)!r}; see the API's documentation for the options.")
    return workplace(**options)


def _outcome(results: Sequence[Result], store: Store, plot_name: str) -> Outcome:
    touched, stored = {result.trial.table_key for result in results}, store.results()
    edited = edited_models(stored)
    tables = tabulate(
        (each for each in stored if each.trial.table_key in touched), store.diagnostics, edited=edited
    )
    for model, version in sorted({(each.trial.model, each.trial.version) for each in results}):
        if model in edited:
            notify(f"The present code of {model} is {model}@{version}")
    plot_leaderboard(tables, store.folder / plot_name)
    notify(f"Saved {store.folder / plot_name}")
    return Outcome(tables, sum(result.failure is not None for result in results))
