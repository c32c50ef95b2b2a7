"""Make sure that stored results of a user's model are still what that model gives."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from msgspec import structs

from pdebench_c2b.bench.model_spec import ModelSpec
from pdebench_c2b.bench.plan import Curve, Workplace
from pdebench_c2b.bench.trial import run_job
from pdebench_c2b.results.records import Result, Trial
from pdebench_c2b.results.statistics import ROUNDING_ERROR
from pdebench_c2b.runtime.console import notify
from pdebench_c2b.runtime.pool import WorkerError

_SAME_ERROR = 1e-6


def with_confirmed_versions(curves: Sequence[Curve], workplace: Workplace) -> list[Curve]:
    """The curves, with each user's model at a version whose stored results it still gives.

    A version cannot see a data file, a library or a value that is set at run time. So the cheapest stored trial of
    each curve is fitted again. If the error has moved, the model takes the next revision, such as `3f2a91c0-r2`.
    """
    owners = {id(curve.model): curve.model for curve in curves if curve.model.code}
    stored = workplace.store.results() if owners else []
    settled: dict[int, ModelSpec] = {}
    for key, model in owners.items():
        own = [curve for curve in curves if curve.model is model]
        pattern = re.compile(re.escape(model.version) + r"(?:-r(\d+))?")
        taken = {each.version for each in settled.values() if _are_namesakes(each, model)}
        known = {each.trial.version for each in stored if each.trial.model == model.name} | taken
        revisions = {int(match[1] or 1): match[0] for match in map(pattern.fullmatch, known) if match}
        refitted: dict[str, Result] = {}
        for _, version in sorted(revisions.items(), reverse=True):
            if version not in taken and all(
                _confirms(curve, version, stored, refitted, workplace) for curve in own
            ):
                break
        else:
            version = model.version + f"-r{max(revisions, default=0) + 1}" * bool(revisions)
            if refitted:
                notify(f"{model.name} no longer gives its stored errors, so it is run as version {version}")
        settled[key] = replace(model, version=version)
    return [replace(curve, model=settled.get(id(curve.model), curve.model)) for curve in curves]


def _are_namesakes(one: ModelSpec, other: ModelSpec) -> bool:
    """Whether two classes would share their trials, as those that one function makes do."""
    # A file is run anew each time that it is named, and gives another object for the same class.
    is_live = other.code is not None and not other.code.has_file
    is_same = one.cls is other.cls if is_live else one.cls.__qualname__ == other.cls.__qualname__
    return not is_same and (one.name, one.settings, one.code) == (other.name, other.settings, other.code)


def _confirms(
    curve: Curve, version: str, stored: list[Result], refitted: dict[str, Result], workplace: Workplace
) -> bool:
    """Whether the model gives the cheapest error that is stored for `curve` under `version`, if there is any."""

    def refit(trial: Trial) -> Result:
        # A count of 1 would run it here, where it could change the class that the workers are sent.
        [(_, records)] = workplace.pool.map(run_job, [curve.job([trial])], count=2)
        return (
            Result(trial, failure=str(records))
            if isinstance(records, WorkerError)
            else cast(Result, records[-1])
        )

    def agree(ours: Result, theirs: Result) -> bool:
        pairs = ((ours.errors.get(metric, math.nan), error) for metric, error in theirs.errors.items())
        return all(math.isclose(*pair, rel_tol=_SAME_ERROR, abs_tol=ROUNDING_ERROR) for pair in pairs)

    # Trials of any size and seed count, as the tables show them all.
    trials = (structs.replace(trial, version=version) for trials in curve.fits() for trial in trials)
    wanted = {(trial.table_key, trial.curve_key) for trial in trials}
    found = [
        each for each in stored if (each.trial.table_key, each.trial.curve_key) in wanted and not each.failure
    ]
    if not found:
        return True
    cheapest = min(found, key=lambda result: (result.trial.n, result.trial.seed, result.trial.noise))
    trial = structs.replace(cheapest.trial, version="")
    if trial.name not in refitted:
        refitted[trial.name] = refit(trial)
    if agree(fresh := refitted[trial.name], cheapest):
        return True
    # A model that does not repeat itself, as on many GPUs, cannot be checked. Its author's word then counts.
    return bool(curve.model.code and curve.model.code.is_declared) and not agree(refit(trial), fresh)
