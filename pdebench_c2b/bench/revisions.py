"""Make sure that stored results of a user's model are still what that model gives."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from msgspec import structs

from pdebench_c2b.bench.metrics import NORMS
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

    A version cannot see a data file, a library or a value that is set at run time. So some stored trials are
    fitted again. If an error has moved, the model takes the next revision, such as `3f2a91c0-r2`.
    """
    if not any(curve.model.code for curve in curves):
        return list(curves)
    stored = [result for result in workplace.store.results() if not result.failure]
    settled: dict[int, ModelSpec] = {}  # by the id of the spec as it was given
    for model in (curve.model for curve in curves if curve.model.code and id(curve.model) not in settled):
        check = _Check([curve for curve in curves if curve.model is model], stored, workplace)
        taken = {each.version for each in settled.values() if _are_namesakes(each, model)}
        settled[id(model)] = replace(model, version=_revision(model, taken, check))
    return [replace(curve, model=settled.get(id(curve.model), curve.model)) for curve in curves]


@dataclass(frozen=True)
class _Check:
    """Compares one model, on its `curves`, with the `stored` results. It fits each trial at most once."""

    curves: list[Curve]
    stored: list[Result]
    workplace: Workplace
    refitted: dict[str, Result] = field(default_factory=dict)

    def confirms(self, version: str) -> bool:
        return all(
            self._holds(curve, result) for curve in self.curves for result in self._ends(curve, version)
        )

    def _ends(self, curve: Curve, version: str) -> list[Result]:
        """The stored results at the least n and at the largest, where a cap or a batch size first shows."""

        def method(trial: Trial) -> tuple[object, ...]:  # at any noise, so that one version means one model
            return trial.data.key, trial.test_data and trial.test_data.key, trial.protocol, trial.curve_key

        wanted = {method(structs.replace(trial, version=version)) for trial in next(curve.fits())}
        found = [each for each in self.stored if method(each.trial) in wanted and not each.trial.corruption]
        found.sort(key=lambda result: (result.trial.seed, result.trial.noise))
        return [end(found, key=lambda result: result.trial.n) for end in (min, max)] if found else []

    def _holds(self, curve: Curve, result: Result) -> bool:
        trial = structs.replace(result.trial, version="")
        if trial.name not in self.refitted:
            self.refitted[trial.name] = self._refit(curve, trial)
        if _agree(fresh := self.refitted[trial.name], result):
            return True
        # A model that does not repeat itself, as on many GPUs, cannot be checked. Its author's word then counts.
        is_declared = curve.model.code is not None and curve.model.code.is_declared
        return is_declared and not _agree(self._refit(curve, trial), fresh)

    def _refit(self, curve: Curve, trial: Trial) -> Result:
        [(_, records)] = self.workplace.pool.map(run_job, [curve.job([trial])], count=1)
        if isinstance(records, WorkerError):
            return Result(trial, failure=str(records))
        return cast(Result, records[-1])


def _revision(model: ModelSpec, taken: set[str], check: _Check) -> str:
    """The latest of the model's revisions that is confirmed and not `taken`, or else a new one."""
    pattern = re.compile(re.escape(model.version) + r"(?:-r(\d+))?")
    known = {result.trial.version for result in check.stored if result.trial.model == model.name} | taken
    revisions = {int(match[1] or 1): match[0] for match in map(pattern.fullmatch, known) if match}
    for _, version in sorted(revisions.items(), reverse=True):
        if version not in taken and check.confirms(version):
            return version
    version = f"{model.version}-r{max(revisions) + 1}" if revisions else model.version
    if check.refitted:
        notify(f"{model.name} no longer gives its stored errors, so it is run as version {version}")
    return version


def _agree(ours: Result, theirs: Result) -> bool:
    # Rounding can move a whole cell in or out of an interval, and the misfit is computed only on demand.
    compared = [metric for metric in (*NORMS, "crps") if metric in theirs.errors]
    pairs = ((ours.errors.get(metric, math.nan), theirs.errors[metric]) for metric in compared)
    return all(math.isclose(*pair, rel_tol=_SAME_ERROR, abs_tol=ROUNDING_ERROR) for pair in pairs)


def _are_namesakes(one: ModelSpec, other: ModelSpec) -> bool:
    """Whether two classes would share their trials, as those that one function makes do."""
    # A file is run anew each time that it is named, and gives another object for the same class.
    is_live = other.code is not None and not other.code.has_file
    is_same = one.cls is other.cls if is_live else one.cls.__qualname__ == other.cls.__qualname__
    return not is_same and (one.name, one.settings, one.code) == (other.name, other.settings, other.code)
