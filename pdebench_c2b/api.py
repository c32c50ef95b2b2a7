"""Studies from Python. Each function does what the command of its name does, and returns a DataFrame."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import pandas

from pdebench_c2b.bench.leaderboard import Table
from pdebench_c2b.bench.spec import Device, ModelLike, TrainingRecipe
from pdebench_c2b.bench.stored import stored_tables
from pdebench_c2b.bench.study import OneOrMore
from pdebench_c2b.data.dataset import Metric
from pdebench_c2b.data.recipe import ProblemLike
from pdebench_c2b.errors import BenchError
from pdebench_c2b.files import PathLike
from pdebench_c2b.report import workflows
from pdebench_c2b.report.tables import records


class TrialsFailedError(BenchError):
    """Some trials failed. The others are stored, and `leaderboard` holds them all."""

    def __init__(self, message: str, leaderboard: pandas.DataFrame) -> None:
        super().__init__(message)
        self.leaderboard = leaderboard


class WorkOptions(TypedDict, total=False):
    data_dir: PathLike
    results_dir: PathLike
    workers: int | None
    scheduler: str | None
    device: Device


class StudyOptions(WorkOptions, total=False):
    sizes: OneOrMore[int]
    seeds: int
    noise: OneOrMore[float]
    label_noise: float
    recipe: TrainingRecipe
    augment: bool
    settings: Mapping[str, Any]
    data_seed: int
    train: int
    test: int


def run(
    models: OneOrMore[ModelLike] = None,
    problems: OneOrMore[ProblemLike] = None,
    *,
    datasets: OneOrMore[PathLike] = None,
    mesh: OneOrMore[int] = None,
    test_dataset: PathLike | None = None,
    config: PathLike | None = None,
    **options: Unpack[StudyOptions],
) -> pandas.DataFrame:
    """Run the trials that are not yet stored, and return the leaderboard of the data that they used."""
    given = _given(models=models, problems=problems, datasets=datasets, mesh=mesh, test_dataset=test_dataset)
    return _checked(workflows.run_study(config, **given, **options))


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
) -> pandas.DataFrame:
    """Compare fine-tuning, retraining and interpolation on another mesh."""
    ends = _given(from_mesh=from_mesh, to_mesh=to_mesh, from_dataset=from_dataset, to_dataset=to_dataset)
    given = _given(problems=problem, models=models, region=region, pretrain=pretrain)
    return _checked(workflows.run_transfer(**ends, **given, **options))


def reproduce(
    quick: bool = False, *, seeds: int | None = None, data_seed: int = 0, **options: Unpack[WorkOptions]
) -> pandas.DataFrame:
    """Run the paper's experiments, save its figures, and return the table of its claims as text."""
    claims, outcome = workflows.run_reproduction(quick, seeds, data_seed, **options)
    _checked(outcome)
    rows = [[f"{entry.text} {entry.detail}".strip() for entry in row] for row in claims.entries()]
    return pandas.DataFrame(rows, columns=claims.header)


def leaderboard(
    results_dir: PathLike = "results",
    *,
    problems: OneOrMore[str] = None,
    models: OneOrMore[str] = None,
    metric: Metric | None = None,
    reference: bool = False,
) -> pandas.DataFrame:
    """One row for each dataset, noise level, model and n. Errors are fractions. `reference` adds our own results."""
    return _frame(stored_tables(results_dir, problems, models, metric, reference))


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _frame(tables: Sequence[Table]) -> pandas.DataFrame:
    rows = [
        {key: float("nan") if value is None else value for key, value in row.items()}
        for row in records(tables)
    ]
    return pandas.DataFrame(rows)


def _checked(outcome: workflows.Outcome) -> pandas.DataFrame:
    if outcome.failed:
        raise TrialsFailedError(outcome.failure, _frame(outcome.tables))
    return _frame(outcome.tables)
