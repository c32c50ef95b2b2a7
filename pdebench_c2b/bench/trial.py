"""Fit a model and score it. This is what a worker runs."""

import contextlib
import functools
import math
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pdebench_c2b.bench.checkpoint import Checkpoint, Training
from pdebench_c2b.bench.model_spec import ModelSpec, seed_everything
from pdebench_c2b.bench.protocol import filled, scored_observations
from pdebench_c2b.bench.scoring import Score
from pdebench_c2b.core.errors import BenchError, describe
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import MAX_SAMPLES, whole_number
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.models.base import finetuned
from pdebench_c2b.models.interpolated import Interpolated
from pdebench_c2b.results.predictions import predictions_file
from pdebench_c2b.results.records import Examples, Keep, Kept, Result, TrainingCurves, Trial, keepable
from pdebench_c2b.runtime.pool import WorkerError, one_thread

Record = Result | Examples | Kept

_MOST_CURVE_POINTS = 200


@dataclass(frozen=True)
class Job:
    """One fit and the trials that are scored from it. It carries its samples, so a worker needs no file."""

    trials: list[Trial]
    model: ModelSpec
    train: Dataset
    tests: list[Dataset]
    """The test samples of each trial. They are without noise, as each trial adds its own."""
    pretrain: Dataset | None = None
    """Samples on another mesh, for trials that transfer from it."""
    keep: Collection[Keep] = ()
    time_limit: float | None = None
    debug: bool = False

    def failed(self, cause: str, *trials: Trial) -> list[Record]:
        """The results that say so, of the given trials or of all."""
        knows_the_pde = self.model.knows_the_pde
        return [Result(trial, failure=cause, knows_the_pde=knows_the_pde) for trial in trials or self.trials]


def run_job(job: Job) -> list[Record]:
    """Fit once, and score each trial. A failure is a result too, and stops no other.

    A user's model gets a process of its own, so that it meets nothing that another trial left behind.
    """
    if job.debug or (job.model.code is None and job.time_limit is None):
        return _fit_and_score(job)
    from pdebench_c2b.runtime.isolation import run_apart

    trial = job.trials[0]
    label = f"{trial.model} on {trial.data.problem} at n = {trial.n}, seed {trial.seed},"
    try:
        job.model.import_torch_if_used()
        return run_apart(
            functools.partial(_fit_and_score, job), job.model.import_torch_if_used, job.time_limit, label
        )
    except WorkerError as error:
        return job.failed(str(error))


def _fit_and_score(job: Job) -> list[Record]:
    records: list[Record] = []
    # Taken first, as a model may change its training arrays.
    means = {role: values.mean(axis=0) for role, values in job.train.arrays.items()}
    seed, failures = job.trials[0].seed, () if job.debug else (Exception, SystemExit)
    with contextlib.ExitStack() as stack:
        # Keeps what a model prints out of the tables, and the results where they belong if it changes folder.
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        stack.enter_context(contextlib.chdir("."))
        try:
            job.model.import_torch_if_used()
            stack.enter_context(one_thread())
            seed_everything(seed)
            first = _first_fit(job)
        except failures as error:
            return job.failed(describe(error))
        fits = {"": first}
        for trial in job.trials:
            try:
                method = trial.transfer.method if trial.transfer else ""
                if method not in fits:
                    fits[method] = _transferred(job, first, method)
                records += list(_records(job, trial, fits[method], means))
            except failures as error:
                records += job.failed(describe(error), trial)
    return records


@dataclass(frozen=True)
class _Cost:
    seconds: float
    solves: int


@dataclass(frozen=True)
class _Fit:
    checkpoint: Checkpoint
    cost: _Cost


def _measured(job: Job, action: Callable[[], Any]) -> tuple[Any, _Cost]:
    counters = [each.physics for each in (job.train, job.pretrain) if each is not None and each.physics]
    solves, started = sum(each.solves for each in counters), time.perf_counter()
    outcome = action()
    return outcome, _Cost(time.perf_counter() - started, sum(each.solves for each in counters) - solves)


def _first_fit(job: Job) -> _Fit:
    trial, samples = job.trials[0], job.train if job.pretrain is None else job.pretrain
    training = _training(trial)
    if trial.transfer:
        training = Training(trial.version, trial.transfer.source, len(samples), *training.draw[1:])
    planned = Checkpoint.planned(job.model, samples, training)
    return _Fit(planned, _measured(job, lambda: planned.model.fit(samples, trial.seed))[1])


def _transferred(job: Job, first: _Fit, method: str) -> _Fit:
    old, trial = first.checkpoint, job.trials[0]
    parent = Interpolated(old.model, old.layout.target_grid) if method == "interpolate" else old.model
    model, cost = _measured(job, lambda: finetuned(parent, job.train, trial.seed))
    history = *old.history, _training(trial)
    return _Fit(replace(old, model=model, layout=job.train.layout, history=history), cost)


def _training(trial: Trial) -> Training:
    return Training(trial.version, trial.data, trial.n, trial.seed, trial.noise, trial.label_noise)


def _records(job: Job, trial: Trial, fit: _Fit, means: Mapping[str, Array]) -> Iterator[Record]:
    model, test = fit.checkpoint.model, job.tests[job.trials.index(trial)]
    count = _scored_count(model)
    measured = scored_observations(test, trial.seed, trial.scored_noise, trial.missing, trial.outliers)[
        :count
    ]
    given = measured if getattr(model, "handles_missing", False) else filled(measured, means["observation"])
    seed_everything(
        trial.seed
    )  # a model that draws as it predicts must not depend on the other trials of its fit
    batches = _normalized_batches(fit.checkpoint.regressor)
    prediction, cost = _measured(job, functools.partial(model.predict, given.copy()))
    if _normalized_batches(fit.checkpoint.regressor) > batches > 0:
        raise BenchError(
            "Its BatchNorm learned from the test samples; call .eval() on the network in predict."
        )
    score = Score.of(prediction, test.target[:count], test.target_grid)
    records = score.records(
        trial,
        means["target"],
        model,
        given,
        knows_the_pde=job.model.knows_the_pde or getattr(model, "knows_the_pde", False) is True,
        fit_seconds=fit.cost.seconds,
        predict_seconds=cost.seconds / len(given),
        fit_solves=fit.cost.solves,
        predict_solves=cost.solves / len(given),
        parameters=_count(model, "parameters"),
        stored_values=_count(model, "stored_values", 0),
        training_curves={} if trial.corruption else training_curves(model),
        choice=str(getattr(model, "choice", "")),
        device=str(getattr(model, "device", "")),
    )
    # Files go first, so that a stored result is never without them.
    if "predictions" in job.keep:
        yield Kept(trial, "predictions", predictions_file(trial, test, measured, score.prediction))
    if "models" in keepable(trial, job.keep):
        yield Kept(trial, "models", fit.checkpoint.content())
    yield from records


def _normalized_batches(model: object) -> int:
    """How many batches its BatchNorm layers have learned from. A forgotten `eval` would give a wrong error silently."""
    members: list[Any] = [model, *getattr(model, "__dict__", {}).values()]
    networks = (each for each in members if hasattr(type(each), "named_buffers"))
    buffers = (pair for network in networks for pair in network.named_buffers())
    return sum(int(count) for name, count in buffers if name.endswith("num_batches_tracked"))


def _scored_count(model: object) -> int | None:
    count = getattr(model, "test_samples", None)
    return None if count is None else whole_number("test_samples", count, 1, MAX_SAMPLES)


def _count(model: object, name: str, default: int | None = None) -> int | None:
    count = getattr(model, name, None)  # a torch module's `parameters` is a method
    return int(count) if isinstance(count, int | np.integer) else default


def training_curves(model: object) -> TrainingCurves:
    """The model's own, each a list of values or a mapping from steps to values, thinned for storage."""
    curves = {}
    try:
        for name, values in getattr(model, "training_curves", {}).items():
            pairs = list(values.items() if isinstance(values, Mapping) else enumerate(values))
            places = np.linspace(0, len(pairs) - 1, min(len(pairs), _MOST_CURVE_POINTS)).round().astype(int)
            points = ((int(pairs[at][0]), float(f"{pairs[at][1]:.5g}")) for at in places)
            curves[str(name)] = [point for point in points if math.isfinite(point[1])]
    except (AttributeError, TypeError, ValueError):
        raise BenchError(
            'training_curves must map names to lists of numbers, as {"loss": [0.9, 0.4]}.'
        ) from None
    return curves
