"""Fits, and the scoring of the trials that rest on them. This is what a worker runs."""

import contextlib
import random
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from pdebench_c2b.bench.examples import examples_of, rounded
from pdebench_c2b.bench.interpolated import Interpolated
from pdebench_c2b.bench.metrics import field_errors, relative_errors
from pdebench_c2b.bench.records import Examples, Result, Trial
from pdebench_c2b.bench.spec import ModelSpec
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.errors import BenchError, describe
from pdebench_c2b.grid import Array, Grid
from pdebench_c2b.models.base import checked_prediction, finetuned
from pdebench_c2b.threads import one_thread


@dataclass(frozen=True)
class Job:
    trials: list[Trial]
    model: ModelSpec
    train: Dataset
    test_observation: Array
    test_target: Array
    test_grid: Grid
    pretrain: Dataset | None = None
    """Samples on another mesh, for trials that transfer from it."""


def run_job(job: Job) -> list[Result | Examples]:
    """Fit once, and score each trial. A failure is a result too, and stops no other."""
    records: list[Result | Examples] = []
    mean_target = job.train.target.mean(axis=0)  # taken first, as a model may change its training arrays
    seed = job.trials[0].seed
    with contextlib.ExitStack() as stack:
        # Keeps what a model prints out of the tables.
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        try:
            job.model.import_torch_if_used()
            stack.enter_context(one_thread())
            seed_everything(seed)
            model = job.model.build()
            seconds = _timed(lambda: model.fit(job.train if job.pretrain is None else job.pretrain, seed))[1]
        except (Exception, SystemExit) as error:
            return [Result(trial, failure=describe(error)) for trial in job.trials]
        for trial in job.trials:
            try:
                records += list(_scored(job, trial, model, seconds, mean_target))
            except (Exception, SystemExit) as error:
                records.append(Result(trial, failure=describe(error)))
    return records


def seed_everything(seed: int) -> None:
    """Make a model repeatable even if it draws from the global generators."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def scored_samples(model: object) -> int | None:
    """Only an unranked reference may be scored on fewer than all test samples."""
    return getattr(model, "test_samples", None) if getattr(model, "knows_the_pde", False) is True else None


def _scored(
    job: Job, trial: Trial, parent: Any, fit_seconds: float, mean_target: Array
) -> Iterator[Result | Examples]:
    model = parent
    if job.pretrain is not None and trial.transfer is not None:
        if trial.transfer.method == "interpolate":
            parent = Interpolated(parent, job.pretrain.target_grid)
        model, fit_seconds = _timed(lambda: finetuned(parent, job.train, trial.seed))
    limit = scored_samples(model)
    observation, truth = job.test_observation[:limit].copy(), job.test_target[:limit]
    prediction, predict_seconds = _timed(lambda: model.predict(observation))
    prediction = checked_prediction(prediction, truth.shape)
    by_field = field_errors(prediction, truth, job.test_grid)
    errors = {metric: values.mean(axis=1) for metric, values in by_field.items()}
    if not all(np.isfinite(values.mean()) for values in errors.values()):
        raise BenchError("The model diverged: its error overflows.")
    baseline = relative_errors(np.broadcast_to(mean_target, truth.shape), truth, job.test_grid)
    parameters = getattr(model, "parameters", None)
    if trial.seed == 0:
        yield examples_of(trial, model, job.test_grid, truth, prediction, errors[trial.data.metric])
    by_sample = {metric: rounded(values, digits=6) for metric, values in errors.items()}
    yield Result(
        trial,
        errors={metric: float(values.mean()) for metric, values in errors.items()},
        mean_predictor_errors={metric: float(values.mean()) for metric, values in baseline.items()},
        field_errors={
            metric: values.mean(axis=0).tolist() for metric, values in by_field.items() if values.shape[1] > 1
        },
        test_samples=len(truth),
        reference=getattr(model, "knows_the_pde", False) is True,
        fit_seconds=fit_seconds,
        predict_seconds=predict_seconds / len(truth),
        parameters=int(parameters) if isinstance(parameters, int | np.integer) else None,
        choice=str(getattr(model, "choice", "")),
        sample_errors=msgspec.Raw(msgspec.json.encode(by_sample)),
    )


def _timed(action: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return action(), time.perf_counter() - started
