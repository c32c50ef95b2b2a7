"""The predictions that a trial keeps: their file, and scoring them by further metrics."""

import contextlib
import io
import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import msgspec
import numpy as np

from pdebench_c2b.core.errors import BenchError, blamed_on, check_format_version
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.settings import choice
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.layout import Provenance
from pdebench_c2b.data.simulation import ProblemLike, problem_of
from pdebench_c2b.problems import Problem
from pdebench_c2b.results.leaderboard import plain_label
from pdebench_c2b.results.metrics import METRICS, Metric
from pdebench_c2b.results.records import Result, Trial
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import notify, progress
from pdebench_c2b.runtime.plugins import load_member
from pdebench_c2b.runtime.pool import one_thread

FORMAT_VERSION = 1
MetricLike: TypeAlias = str | Callable[[Array, Array], Any]

_ARRAYS = "prediction", "target", "observation"
_SOLVED_AT_ONCE = 32


def predictions_file(trial: Trial, test: Dataset, observation: Array, prediction: Array) -> bytes:
    """A netCDF file of the `prediction` for each corrupted `observation`, beside the targets of `test`."""
    count = len(prediction)
    scored = replace(test, observation=observation, target=test.target[:count], n_test=count).to_xarray()
    scored["prediction"] = scored["target"].dims, test.target_grid.masked(prediction, np.nan)
    scored = scored.drop_vars("split")
    scored.attrs = {
        "predictions_format_version": FORMAT_VERSION,
        **{key: getattr(trial, key) for key in ("model", "version", "n", "seed")},
        "trial": msgspec.json.encode(trial).decode(),
        "provenance": msgspec.json.encode(test.provenance).decode(),
    }
    content = io.BytesIO()
    scored.to_netcdf(content, engine="h5netcdf", encoding={name: {"fletcher32": True} for name in _ARRAYS})
    return content.getvalue()


@dataclass(frozen=True)
class _Predictions:
    prediction: Array
    target: Array
    observation: Array
    provenance: Provenance

    @classmethod
    def read(cls, path: Path) -> Self:
        import h5py

        try:
            with h5py.File(path, "r") as file:
                check_format_version(path, file.attrs["predictions_format_version"], FORMAT_VERSION)
                provenance = msgspec.convert(json.loads(file.attrs["provenance"]), Provenance)
                return cls(file["prediction"][:], file["target"][:], file["observation"][:], provenance)
        except BenchError:
            raise
        except (OSError, KeyError, ValueError) as error:
            raise BenchError(
                f"{path} is damaged ({error}); delete it, and run again with --keep predictions."
            ) from error


def find_metric(asked: MetricLike) -> Metric:
    """One of ours by name, or a user's function of one prediction and its truth, itself or as `FILE.py:function`."""
    if isinstance(asked, str) and ":" not in asked:
        try:
            return METRICS[choice("metric", asked, Literal[tuple(METRICS)])]
        except BenchError as error:
            raise BenchError(f"{error} Give your own as FILE.py:function.") from None
    function = load_member(asked, "function", callable)[0] if isinstance(asked, str) else asked
    if not callable(function):
        raise BenchError(f"A metric is a name or a function, not {asked!r}.")
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    name = "user-" * (name in (*METRICS, "spread")) + name
    better: Any = "higher" if getattr(function, "higher_is_better", False) else "lower"
    return Metric(name, f"{name} ({better} is better)", better, is_error=False, function=function)


def scored_by(
    metric: Metric, results: Sequence[Result], store: Store, problems: Iterable[ProblemLike] = ()
) -> list[Result]:
    """The results that have `metric`, or whose kept predictions give it. `problems` may name users' solvers."""
    lacking = [each for each in results if not each.failure and metric.name not in each.errors]
    kept = [each for each in lacking if metric.needs_predictions and store.has(each.trial, "predictions")]
    rescored = {}
    if kept:
        with progress(f"Scoring by {metric.name}", len(kept)) as advance, one_thread():
            for result in kept:
                rescored[id(result)] = _rescored(result, metric, store, problems)
                advance(1)
    results = [rescored.get(id(each), each) for each in results]
    scored = [each for each in results if each.failure or metric.name in each.errors]
    if left_out := [each for each in lacking if id(each) not in rescored]:
        models = ", ".join(sorted({plain_label(each.trial) for each in left_out}))
        message = f"{len(left_out)} trials of {models} have no {metric.name}"
        if all(each.failure for each in scored):
            raise BenchError(f"{message}: {metric.needs}.")
        notify(f"{message}, and are left out: {metric.needs}.")
    return scored


def _rescored(result: Result, metric: Metric, store: Store, problems: Iterable[ProblemLike]) -> Result:
    kept = _Predictions.read(store.kept_path(result.trial, "predictions"))
    if metric.function is not None:
        return result.with_scores({metric.name: _applied(metric.function, metric.name, kept)})
    problem = problem_of(kept.provenance, problems)
    if problem is None or problem.mesh_grid(kept.provenance.mesh).shape != kept.target.shape[1:]:
        raise BenchError(
            f"The misfit needs the solver of {kept.provenance.problem} and its whole mesh. Imported data has none; "
            "name a problem of your own as --problem FILE.py:Class."
        )
    with blamed_on(f"Solving for the predictions of {result.trial.model}"):
        scores = {metric.name: _misfits(kept, problem)}
    with contextlib.suppress(BenchError):  # it only saves time, and the folder may be read-only
        if whole := store.result(result.trial):
            store.save(whole.with_scores(scores))
    return result.with_scores(scores)


def _applied(function: Callable[[Array, Array], Any], name: str, kept: _Predictions) -> Array:
    values = np.empty(len(kept.target))
    with blamed_on(f"The metric {name}"):
        for index, pair in enumerate(zip(kept.prediction, kept.target, strict=True)):
            value = function(*pair)
            if np.size(value) != 1 or not math.isfinite(number := float(np.ravel(value)[0])):
                raise BenchError(
                    f"The metric {name} must return one finite number for one prediction and its truth, "
                    f"but gave {value if np.size(value) == 1 else f'{np.size(value)} values'} for test sample {index}."
                )
            values[index] = number
    return values


def _misfits(kept: _Predictions, problem: Problem) -> Array:
    """‖forward(prediction) − observation‖ / ‖observation‖ on the solver that made the data, over the live sensors."""
    mesh, fine = problem.mesh_grid(kept.provenance.mesh), problem.mesh_grid(problem.resolution)
    bounds = np.nanmin(kept.target), np.nanmax(kept.target)

    def solved(fields: Array) -> Array:
        try:
            return problem.forward(fields)
        except BenchError:  # such as a negative coefficient
            if len(fields) == 1:
                return problem.forward(fields.clip(*bounds))
            return np.concatenate([solved(field[None]) for field in fields])

    def misfits(fields: Array, rows: slice, degree: int) -> Array:
        observed = kept.observation[rows]
        differences = solved(mesh.resample(np.nan_to_num(fields[rows]), fine, degree)) - observed
        axes = tuple(range(1, observed.ndim))
        return np.sqrt(np.nansum(differences**2, axis=axes) / np.nansum(observed**2, axis=axes))

    # The true targets say whether this unknown is made of blocks or is smooth.
    degree = min((3, 1, 0), key=lambda degree: misfits(kept.target, slice(8), degree).sum())
    starts = range(0, len(kept.target), _SOLVED_AT_ONCE)
    return np.concatenate(
        [misfits(kept.prediction, slice(at, at + _SOLVED_AT_ONCE), degree) for at in starts]
    )
