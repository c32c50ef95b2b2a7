"""Fit a model and score it. This is what a worker runs."""

import contextlib
import random
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from pdebench_c2b.bench.metrics import field_errors, relative_errors
from pdebench_c2b.bench.model_spec import ModelSpec
from pdebench_c2b.core.errors import BenchError, describe
from pdebench_c2b.core.grid import FIELD, Array, Grid
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.models.base import checked_prediction, finetuned
from pdebench_c2b.models.interpolated import Interpolated
from pdebench_c2b.results.records import Examples, Result, Trial, rounded
from pdebench_c2b.runtime.pool import one_thread

_MOST_POINTS = 6400
_MOST_BASIS_FUNCTIONS = 8


@dataclass(frozen=True)
class Job:
    """One fit and the trials that are scored from it. It carries its samples, so a worker needs no file."""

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
                records += list(_records(job, trial, model, seconds, mean_target))
            except (Exception, SystemExit) as error:
                records.append(Result(trial, failure=describe(error)))
    return records


def seed_everything(seed: int) -> None:
    """Make a model repeatable even if it draws from the global generators."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


@dataclass(frozen=True)
class Score:
    """A model's `prediction` for the first test samples, beside their `truth`. Both are (sample, *mesh)."""

    prediction: Array
    truth: Array
    errors: dict[str, Array]
    """By metric: (sample, field)."""
    seconds: float


def score(model: Any, observation: Array, truth: Array, grid: Grid) -> Score:
    """Predict and compare. Only a model that knows the PDE may stop after its first `test_samples`."""
    limit = getattr(model, "test_samples", None) if _knows_the_pde(model) else None
    observation, truth = observation[:limit].copy(), truth[:limit]
    prediction, seconds = _timed(lambda: model.predict(observation))
    prediction = checked_prediction(prediction, truth.shape)
    errors = field_errors(prediction, truth, grid)
    if not all(np.isfinite(values.mean()) for values in errors.values()):
        raise BenchError("The model diverged: its error overflows.")
    return Score(prediction, truth, errors, seconds)


def _records(
    job: Job, trial: Trial, parent: Any, fit_seconds: float, mean_target: Array
) -> Iterator[Result | Examples]:
    model = parent
    if job.pretrain is not None and trial.transfer is not None:
        if trial.transfer.method == "interpolate":
            parent = Interpolated(parent, job.pretrain.target_grid)
        model, fit_seconds = _timed(lambda: finetuned(parent, job.train, trial.seed))
    scored = score(model, job.test_observation, job.test_target, job.test_grid)
    truth, errors = scored.truth, {metric: values.mean(axis=1) for metric, values in scored.errors.items()}
    baseline = relative_errors(np.broadcast_to(mean_target, truth.shape), truth, job.test_grid)
    parameters = getattr(model, "parameters", None)
    if trial.seed == 0:
        yield examples_of(trial, model, job.test_grid, truth, scored.prediction, errors[trial.data.metric])
    by_sample = {metric: rounded(values, digits=6) for metric, values in errors.items()}
    by_field = {metric: values.mean(axis=0).tolist() for metric, values in scored.errors.items()}
    yield Result(
        trial,
        errors={metric: float(values.mean()) for metric, values in errors.items()},
        mean_predictor_errors={metric: float(values.mean()) for metric, values in baseline.items()},
        field_errors=by_field if job.test_grid.quantities > 1 else {},
        test_samples=len(truth),
        knows_the_pde=_knows_the_pde(model),
        fit_seconds=fit_seconds,
        predict_seconds=scored.seconds / len(truth),
        parameters=int(parameters) if isinstance(parameters, int | np.integer) else None,
        choice=str(getattr(model, "choice", "")),
        device=str(getattr(model, "device", "")),
        sample_errors=msgspec.Raw(msgspec.json.encode(by_sample)),
    )


def _knows_the_pde(model: object) -> bool:
    return getattr(model, "knows_the_pde", False) is True


def _timed(action: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return action(), time.perf_counter() - started


def examples_of(
    trial: Trial, model: object, grid: Grid, truth: Array, prediction: Array, errors: Array
) -> Examples:
    """The median and the worst of the samples (sample, *grid.shape) by `errors`, and the model's basis."""
    space = grid.quantity(0)[0]
    stride = int(np.ceil((space.size / _MOST_POINTS) ** (1 / len(space.axes))))
    kept = tuple(slice(None, None, 1 if name == FIELD else stride) for name in grid.names)

    def thinned(field: Array) -> list[float]:
        return rounded(grid.masked(field)[kept], digits=8)

    order = np.argsort(errors, kind="stable")
    samples = {"median": int(order[len(order) // 2]), "worst": int(order[-1])}
    basis = getattr(model, "basis", None)
    functions = list(basis) if isinstance(basis, np.ndarray) and basis.shape[1:] == grid.shape else []
    functions.sort(key=lambda function: -np.linalg.norm(function))
    return Examples(
        trial,
        {axis.name: axis.points[part].tolist() for axis, part in zip(grid.axes, kept, strict=True)},
        samples,
        {name: thinned(truth[index]) for name, index in samples.items()},
        {name: thinned(prediction[index]) for name, index in samples.items()},
        [thinned(function) for function in functions[:_MOST_BASIS_FUNCTIONS] if any(thinned(function))],
        None if grid.mask is None else grid.mask[kept].ravel().tolist(),
    )
