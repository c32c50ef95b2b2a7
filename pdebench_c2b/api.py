"""Where a study meets its report.

Each public function does what the command of its name does, and most return a DataFrame.
The command line calls the `…_outcome` functions beneath them, and prints their tables.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from pdebench_c2b.bench.external import ExportFormat, score_predictions, write_trials
from pdebench_c2b.bench.model_spec import ModelLike
from pdebench_c2b.bench.plan import Workplace
from pdebench_c2b.bench.run import curves_of, run_studies
from pdebench_c2b.bench.study import OneOrMore, Study, read_studies
from pdebench_c2b.bench.transfer import Move, run_transfer
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.limits import listed
from pdebench_c2b.core.settings import choice, flag
from pdebench_c2b.data.simulation import ProblemLike, problem_list
from pdebench_c2b.models.neural.base import Device, Recipe
from pdebench_c2b.paper.claims import run_experiments
from pdebench_c2b.paper.figures import draw_paper_figures
from pdebench_c2b.paper.table import claims_sheet
from pdebench_c2b.report.curves import plot_leaderboard
from pdebench_c2b.report.sheets import Sheet, as_markdown
from pdebench_c2b.report.tables import formatted, records, trial_records
from pdebench_c2b.results.leaderboard import Table, edited_models, tabulate, without_mended_failures
from pdebench_c2b.results.metrics import Metric
from pdebench_c2b.results.predictions import MetricLike, find_metric, scored_by
from pdebench_c2b.results.records import Keep, Result
from pdebench_c2b.results.selection import stored_tables
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import notify
from pdebench_c2b.runtime.files import PathLike, as_path, replacing
from pdebench_c2b.runtime.pool import Pool

if TYPE_CHECKING:
    import pandas


class TrialsFailedError(BenchError):
    """Some trials failed. The others are stored, and `leaderboard` holds them all."""

    def __init__(self, message: str, leaderboard: "pandas.DataFrame") -> None:
        super().__init__(message)
        self.leaderboard = leaderboard


@dataclass(frozen=True)
class Outcome:
    """What a study leaves to show."""

    tables: Sequence[Table]
    """Every stored result that is comparable with the study's."""
    failed: int
    """Of the study's own trials."""
    is_shifted: bool = False
    """Whether it asked for scores on another file. Its rows are then those alone."""

    @property
    def failure(self) -> str:
        count = f"{self.failed} trial" + "s" * (self.failed > 1)
        return f"{count} failed, for the reasons shown above; the rest are stored. Run again to retry."


class WorkOptions(TypedDict, total=False):
    """Where a study keeps its files and does its work, as the command line's options of these names."""

    data_dir: PathLike
    results_dir: PathLike
    workers: int | None
    scheduler: str | None
    device: Device
    debug: bool


class StudyOptions(WorkOptions, total=False):
    """The fields of a `Study` that `run` and `transfer` share."""

    sizes: OneOrMore[int]
    seeds: int
    noise: OneOrMore[float]
    label_noise: float
    recipe: Recipe
    augment: bool
    settings: Mapping[str, Any]
    data_seed: int
    train: int
    test: int
    test_noise: OneOrMore[float]
    missing: OneOrMore[float]
    outliers: OneOrMore[float]
    keep: OneOrMore[Keep]
    time_limit: float
    metric: MetricLike


def run(
    models: OneOrMore[ModelLike] = None,
    problems: OneOrMore[ProblemLike] = None,
    *,
    datasets: OneOrMore[PathLike] = None,
    mesh: OneOrMore[int] = None,
    test_dataset: PathLike | None = None,
    config: PathLike | None = None,
    **options: Unpack[StudyOptions],
) -> "pandas.DataFrame":
    """Run the trials that are not yet stored, and return the leaderboard of the data that they used."""
    given = _given(models=models, problems=problems, datasets=datasets, mesh=mesh, test_dataset=test_dataset)
    return _checked(study_outcome(config, **given, **options))


def transfer(
    problem: ProblemLike | None = None,
    from_mesh: int | None = None,
    to_mesh: int | None = None,
    *,
    from_dataset: PathLike | None = None,
    to_dataset: PathLike | None = None,
    models: OneOrMore[ModelLike] = None,
    region: Iterable[tuple[float, float]] | None = None,
    pretrain: int | None = None,
    **options: Unpack[StudyOptions],
) -> "pandas.DataFrame":
    """Compare fine-tuning, retraining and interpolation on another mesh."""
    ends = _given(from_mesh=from_mesh, to_mesh=to_mesh, from_dataset=from_dataset, to_dataset=to_dataset)
    given = _given(problems=problem, models=models, region=region, pretrain=pretrain)
    return _checked(transfer_outcome(**ends, **given, **options))


def reproduce(
    quick: bool = False, *, seeds: int | None = None, data_seed: int = 0, **options: Unpack[WorkOptions]
) -> "pandas.DataFrame":
    """Run the paper's experiments, save its figures, and return the table of its claims as text."""
    claims, outcome = reproduction_outcome(quick, seeds, data_seed, **options)
    _checked(outcome)
    rows = [[f"{entry.text} {entry.detail}".strip() for entry in row] for row in claims.entries()]
    return _frame([dict(zip(claims.header, row, strict=True)) for row in rows])


def leaderboard(
    results_dir: PathLike = "results",
    *,
    problems: OneOrMore[str] = None,
    models: OneOrMore[str] = None,
    metric: MetricLike | None = None,
    reference: bool = False,
) -> "pandas.DataFrame":
    """One row for each dataset, noise level, model and n. Errors are fractions. `reference` adds our own results."""
    return _frame(records(stored_tables(results_dir, problems, models, metric, reference)))


def trials(
    results_dir: PathLike = "results", *, problems: OneOrMore[str] = None, models: OneOrMore[str] = None
) -> "pandas.DataFrame":
    """One row for each stored trial, with its scores, its training curves and the paths of the files that it kept."""
    return _frame(trial_records(stored_tables(results_dir, problems, models), Store(as_path(results_dir))))


def export_trials(
    problems: OneOrMore[ProblemLike] = None,
    *,
    out: PathLike = "trials",
    format: ExportFormat = "npz",
    force: bool = False,
    config: PathLike | None = None,
    **options: Any,
) -> list[Path]:
    """Write the samples of each trial of a study into the folder `out`, for a method that runs elsewhere.

    The options are those of `run` that choose the data and the trials.
    """
    form, described = (
        choice("format", format, ExportFormat),
        _taken(options, Study) | _given(problems=problems),
    )
    place = _remaining_workplace(options)
    studies = _studies(config, described)
    if any(study.augment for study in studies):
        raise BenchError("Trials are exported without augmentation; leave it out.")
    # The samples do not depend on the model.
    curves = curves_of([dataclasses.replace(study, models="mean", keep=None) for study in studies], place)
    return write_trials(curves, as_path(out), form, force)


def score(trials: PathLike, predictions: PathLike, name: str, **options: Any) -> "pandas.DataFrame":
    """Put the `predictions` for exported `trials` on the leaderboard, as an external row called `name`."""
    return _checked(score_outcome(trials, predictions, name, **options))


def workplace(
    data_dir: PathLike = "datasets",
    results_dir: PathLike = "results",
    workers: int | None = None,
    scheduler: str | None = None,
    device: Device = "auto",
    debug: bool = False,
) -> Workplace:
    """The `WorkOptions` with their defaults, checked."""
    folder, pool = as_path(results_dir), Pool(workers, scheduler)
    if flag("debug", debug):  # trials then share a process, so their numbers stay off the leaderboard
        folder, pool = folder / "debug", Pool(1)
    return Workplace(as_path(data_dir), Store(folder), pool, choice("device", device, Device), debug)


def study_outcome(config: PathLike | None = None, **options: Any) -> Outcome:
    """Run a study. The options are the fields of `Study` and `WorkOptions`, and override the study file `config`."""
    described = _taken(options, Study)
    place = _remaining_workplace(options)
    studies, metric = _with_metric(_studies(config, described))
    return _outcome(run_studies(studies, place), place.store, "leaderboard.png", metric, studies)


def transfer_outcome(**options: Any) -> Outcome:
    """Run a transfer. The options are the fields of `Study`, of `Move` and of `WorkOptions`."""
    study, move = Study(**_taken(options, Study)), Move(**_taken(options, Move))
    place = _remaining_workplace(options)
    studies, metric = _with_metric([study])
    return _outcome(run_transfer(studies[0], move, place), place.store, "transfer.png", metric, studies)


def score_outcome(
    trials: PathLike,
    predictions: PathLike,
    name: str,
    *,
    knows_the_pde: bool = False,
    header: bool | None = None,
    row_labels: bool | None = None,
    decimal: str | None = None,
    **options: Any,
) -> Outcome:
    """Score predictions from elsewhere. `knows_the_pde` puts them in the physics track."""
    place, folders = _remaining_workplace(options), (as_path(trials), as_path(predictions))
    reading = {"header": header, "row_labels": row_labels, "decimal": decimal}
    results = score_predictions(*folders, name, place, flag("knows_the_pde", knows_the_pde), reading)
    return _outcome(results, place.store, "leaderboard.png")


def reproduction_outcome(
    quick: bool = False, seeds: int | None = None, data_seed: int = 0, **options: Any
) -> tuple[Sheet, Outcome]:
    """Run the paper's experiments and save their figures. Return the table of claims too."""
    place = _remaining_workplace(options)
    run = run_experiments(place, quick, seeds, data_seed)
    folder, claims = place.store.folder / ("reproduce-quick" if quick else "reproduce"), claims_sheet(run)
    draw_paper_figures(run, folder)
    with replacing(folder / "claims.md") as temporary:
        temporary.write_text(as_markdown(claims) + "\n" + formatted(run.tables, "markdown"), encoding="utf-8")
    notify(f"Saved the figures and tables in {folder}")
    failed = sum(cell.failed for table in run.tables for line in table.lines for cell in line.cells.values())
    return claims, Outcome(run.tables, failed)


def _studies(config: PathLike | None, described: Mapping[str, Any]) -> list[Study]:
    return [Study(**described)] if config is None else read_studies(config, described)


def _with_metric(studies: Sequence[Study]) -> tuple[Sequence[Study], Metric | None]:
    """The one metric that the studies ask for, and the studies with all that it needs."""
    asked = listed(study.metric for study in studies)
    if len(asked) > 1:
        raise BenchError("A study shows one metric; set it above the first [[sweep]].")
    metric = None if asked[0] is None else find_metric(asked[0])
    if metric and metric.needs_predictions:
        studies = [dataclasses.replace(study, keep=[*listed(study.keep), "predictions"]) for study in studies]
    return studies, metric


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _frame(rows: Sequence[Mapping[str, Any]]) -> "pandas.DataFrame":
    import pandas  # only here, as the command line does without it

    return pandas.DataFrame(
        [{key: math.nan if value is None else value for key, value in row.items()} for row in rows]
    )


def _checked(outcome: Outcome) -> "pandas.DataFrame":
    if outcome.failed:
        raise TrialsFailedError(outcome.failure, _frame(records(outcome.tables, outcome.is_shifted)))
    return _frame(records(outcome.tables, outcome.is_shifted))


def _taken(options: dict[str, Any], kind: type) -> dict[str, Any]:
    return {each.name: options.pop(each.name) for each in dataclasses.fields(kind) if each.name in options}


def _remaining_workplace(options: dict[str, Any]) -> Workplace:
    if unknown := options.keys() - workplace.__annotations__.keys():
        raise BenchError(f"There is no option {min(unknown)!r}; see the API's documentation for the options.")
    return workplace(**options)


def _outcome(
    results: Sequence[Result],
    store: Store,
    plot_name: str,
    metric: Metric | None = None,
    studies: Sequence[Study] = (),
) -> Outcome:
    touched, stored = (
        {result.trial.table_key for result in results},
        store.results(metric.name if metric else None),
    )
    stored = without_mended_failures(stored)
    edited, shown = edited_models(stored), [each for each in stored if each.trial.table_key in touched]
    if metric:
        shown = scored_by(
            metric, shown, store, [each for study in studies for each in problem_list(study.problems)]
        )
    tables = tabulate(shown, store.diagnostics, metric, edited)
    for model, version in sorted({(each.trial.model, each.trial.version) for each in results}):
        if model in edited and not results[0].trial.external:
            notify(f"The present code of {model} is {model}@{version}")
    plot_leaderboard(tables, store.folder / plot_name)
    notify(f"Saved {store.folder / plot_name}")
    for kind in listed(kind for study in studies for kind in listed(study.keep)):
        notify(f"The {kind} are kept in {store.folder / kind}")
    is_shifted = bool(studies) and all(study.test_dataset for study in studies)
    return Outcome(tables, sum(result.failure is not None for result in results), is_shifted)
