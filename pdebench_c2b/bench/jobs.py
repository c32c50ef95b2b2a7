"""Fits, and the scoring of the trials that rest on them. This is what a worker runs."""

import contextlib
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from pdebench_c2b.bench.examples import examples_of, rounded
from pdebench_c2b.bench.interpolated import Interpolated
from pdebench_c2b.bench.metrics import checked_prediction, relative_errors
from pdebench_c2b.bench.records import Examples, Result, Trial
from pdebench_c2b.bench.spec import ModelSpec
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.errors import BenchError, describe
from pdebench_c2b.grid import Array, Grid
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


def run_jobs(jobs: Sequence[Job]) -> list[Result | Examples]:
    """Several jobs are one model's, and train as a stack. A failure is a result too, and stops no other."""
    records: list[Result | Examples] = []
    # Taken first, as a model may change its training arrays in place.
    mean_targets = [job.train.target.mean(axis=0) for job in jobs]
    with contextlib.ExitStack() as stack:
        # Keeps what a model prints out of the tables.
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        try:
            jobs[0].model.import_torch_if_used()
            stack.enter_context(one_thread())
            models, seconds = _fitted(jobs)
        except (Exception, SystemExit) as error:
            if len(jobs) > 1:  # one seed may have diverged, or the stack may not fit in memory
                return [record for job in jobs for record in run_jobs([job])]
            return [Result(trial, failure=describe(error)) for trial in jobs[0].trials]
        for job, model, mean_target in zip(jobs, models, mean_targets, strict=True):
            for trial in job.trials:
                try:
                    records += list(_scored(job, trial, model, seconds / len(jobs), mean_target))
                except (Exception, SystemExit) as error:
                    records.append(Result(trial, failure=describe(error)))
    return records


def _fitted(jobs: Sequence[Job]) -> tuple[list[Any], float]:
    trains = [job.train if job.pretrain is None else job.pretrain for job in jobs]
    seeds = [job.trials[0].seed for job in jobs]
    seed_everything(seeds[0])
    model = jobs[0].model.build()
    if len(jobs) > 1:
        return _timed(lambda: model.fit_stacked(trains, seeds))
    return [model], _timed(lambda: model.fit(trains[0], seeds[0]))[1]


def seed_everything(seed: int) -> None:
    """Make a model repeatable even if it draws from the global generators."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def finetuned(parent: Any, train: Dataset, seed: int) -> Any:
    model = parent.finetune(train, seed)
    if not hasattr(model, "predict"):
        raise BenchError(f"finetune must return a new model for the new mesh, not {type(model).__name__}.")
    return model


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
    prediction, weights = checked_prediction(prediction, truth.shape), job.test_grid.weights
    errors = relative_errors(prediction, truth, weights)
    if not all(np.isfinite(values.mean()) for values in errors.values()):
        raise BenchError("The model diverged: its error overflows.")
    baseline = relative_errors(np.broadcast_to(mean_target, truth.shape), truth, weights)
    parameters = getattr(model, "parameters", None)
    if trial.seed == 0:
        yield examples_of(trial, model, job.test_grid, truth, prediction, errors[trial.data.metric])
    by_sample = {metric: rounded(values, digits=6) for metric, values in errors.items()}
    yield Result(
        trial,
        errors={metric: float(values.mean()) for metric, values in errors.items()},
        mean_predictor_errors={metric: float(values.mean()) for metric, values in baseline.items()},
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
