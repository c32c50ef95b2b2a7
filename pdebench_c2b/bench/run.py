"""Run studies: find or generate their data, list their trials, and compute those that the store lacks."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, get_args

from pdebench_c2b.bench.diagnostics import measure_dataset
from pdebench_c2b.bench.metrics import NORMS
from pdebench_c2b.bench.model_spec import ModelSpec
from pdebench_c2b.bench.plan import Curve, Workplace
from pdebench_c2b.bench.revisions import with_confirmed_versions
from pdebench_c2b.bench.study import Study
from pdebench_c2b.bench.study_data import StudyData, Wanted, require_unseen, training_sizes
from pdebench_c2b.bench.trial import run_job
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.limits import listed, require_memory
from pdebench_c2b.data.simulation import Simulation, problem_list
from pdebench_c2b.problems import PAPER_PROBLEMS
from pdebench_c2b.results.records import Keep, Result, Trial, keepable
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import notify, progress
from pdebench_c2b.runtime.files import as_path, require_writable
from pdebench_c2b.runtime.fingerprint import UNVERSIONED
from pdebench_c2b.runtime.pool import WorkerError

_COPIES_IN_FLIGHT = 4

DEFAULT_MODELS = ("c2bnet", "pcanet", "deeponet", "kernel", "ridge", "mean")


def run_studies(studies: Sequence[Study], workplace: Workplace) -> list[Result]:
    """The result of every trial of `studies`. Missing datasets are generated, and missing trials computed."""
    return complete(curves_of(studies, workplace), workplace)


def curves_of(studies: Sequence[Study], workplace: Workplace) -> list[Curve]:
    """Check the studies, generate their missing datasets, and pair each model with each dataset."""
    plans = [_Plan.of(study, workplace) for study in studies]  # all is checked before anything is generated
    opened: dict[Path, StudyData] = {}
    for plan in plans:
        for wanted in plan.wanted:
            wanted.provide(workplace.pool)
    for plan in plans:
        problems = problem_list(plan.study.problems)
        opened |= {path: StudyData.open(path, problems=problems) for path in plan.sizes if path not in opened}
    return [curve for plan in plans for curve in plan.curves(opened)]


@dataclass(frozen=True)
class _Plan:
    """A study whose names, files and sizes have been checked."""

    study: Study
    wanted: list[Wanted]
    sizes: dict[Path, list[int]]
    models: list[ModelSpec]

    @classmethod
    def of(cls, study: Study, workplace: Workplace) -> Self:
        wanted = _wanted(study, workplace.data_dir)
        layouts = {path: layout for each in wanted for path, layout in each.files.items()}
        sizes = {path: training_sizes(path, layout, listed(study.sizes)) for path, layout in layouts.items()}
        names = listed(study.models) or DEFAULT_MODELS
        return cls(study, wanted, sizes, [workplace.model(name, study) for name in names])

    def curves(self, opened: dict[Path, StudyData]) -> Iterator[Curve]:
        test_dataset = self.study.test_dataset
        other = (
            None
            if test_dataset is None
            else StudyData.open(as_path(test_dataset), (), problem_list(self.study.problems))
        )
        for path, sizes in self.sizes.items():
            own = opened[path]
            scored = None if other is None or other.data.key == own.data.key else other
            (scored or own).require_scorable()
            if scored:
                _require_same_grids(own, scored)
                require_unseen(own, scored)
                if scored.is_imported and own.dataset.n_test:
                    own.require_scorable()
            yield from (Curve(self.study, model, own, sizes, scored) for model in self.models)


def complete(curves: Sequence[Curve], workplace: Workplace) -> list[Result]:
    """The result of every trial of `curves`. A stored one is reused, unless it failed or lacks what is asked for."""
    store = workplace.store
    curves = curves if workplace.debug else with_confirmed_versions(curves, workplace)
    results: dict[str, Result | None] = {}
    missing: list[tuple[Curve, list[Trial]]] = []
    for curve in curves:
        for trials in curve.fits():
            stored = {trial.name: store.result(trial) for trial in trials if trial.name not in results}
            results |= stored
            new = (trial for trial in trials if trial.name in stored)
            if needed := [trial for trial in new if not _is_reusable(stored[trial.name], curve, workplace)]:
                missing.append((curve, needed))
    count = sum(len(trials) for _, trials in missing)
    notify(f"{len(results)} trials: {len(results) - count} stored, {count} to run")
    if missing:
        require_writable(store.folder)
        for curve, (trial, *_) in missing:
            size = _COPIES_IN_FLIGHT * curve.fit_bytes(trial.n)
            require_memory(size, f"Training at n = {trial.n}", "ask for smaller sizes")
    for key, opened in {curve.trained_on.data.key: curve.trained_on for curve in curves}.items():
        fits = (fit for curve in curves if curve.trained_on.data.key == key for fit in curve.fits())
        measure_dataset(
            opened, {each.scored_noise for fit in fits for each in fit if not each.test_data}, store
        )
    jobs = (curve.job(trials, _to_keep(curve, trials, store), workplace.debug) for curve, trials in missing)
    reported: set[tuple[str, str]] = set()
    with (
        progress("Training", count) as advance,
        contextlib.closing(workplace.pool.map(run_job, jobs, len(missing))) as outcomes,
    ):
        for job, outcome in outcomes:
            for record in job.failed(str(outcome)) if isinstance(outcome, WorkerError) else outcome:
                if not isinstance(record, Result):
                    store.save(record)
                    continue
                trial, failure, earlier = record.trial, record.failure, results[record.trial.name]
                # A stored success outlives a failure to compute it again, as under a new time limit.
                if not (failure and earlier and not earlier.failure and trial.version != UNVERSIONED):
                    store.save(record)
                results[trial.name] = record
                if failure and (trial.model, failure) not in reported:
                    reported.add((trial.model, failure))
                    notify(f"{trial.model} failed on {trial.data.problem} at n = {trial.n}: {failure}")
            advance(len(job.trials))
    return [result for result in results.values() if result is not None]


def _is_reusable(result: Result | None, curve: Curve, workplace: Workplace) -> bool:
    code, study = curve.model.code, curve.study
    if result is None or result.failure or workplace.debug or (code and code.version == UNVERSIONED):
        return False
    # Older results hold the norms alone.
    if isinstance(study.metric, str) and study.metric.lower() not in NORMS and "psnr" not in result.errors:
        return False
    return all(workplace.store.has(result.trial, kind) for kind in keepable(result.trial, listed(study.keep)))


def _to_keep(curve: Curve, trials: list[Trial], store: Store) -> set[Keep]:
    """What the study asks for, and what is there already: a kept file must be that of the stored result."""
    present = {kind for kind in get_args(Keep) if any(store.has(trial, kind) for trial in trials)}
    return present | set(listed(curve.study.keep))


def _wanted(study: Study, folder: Path) -> list[Wanted]:
    files = [as_path(path) for path in listed(study.datasets)]
    problems = problem_list(study.problems) or ([] if files else list(PAPER_PROBLEMS))
    if not problems and (
        listed(study.mesh) or study.settings or study.data_seed or study.train or study.test
    ):
        raise BenchError(
            "A dataset file fixes its own mesh, settings, seed and samples; leave those options out."
        )
    simulations = [Simulation.of(problem, study.settings, study.data_seed) for problem in problems]
    generated = [
        Wanted.generated(each, listed(study.mesh), folder, study.train, study.test) for each in simulations
    ]
    return [*generated, Wanted.given(*files)]


def _require_same_grids(opened: StudyData, scored: StudyData) -> None:
    for role in "observation", "target":
        ours, theirs = (getattr(each.dataset, f"{role}_grid") for each in (opened, scored))
        if not ours.matches(theirs):
            raise BenchError(
                f"The {role} of {scored.data.file} ({theirs}) is not on the grid of {opened.data.file} ({ours}); "
                "test on a dataset with the same sensors and mesh, and the same masks on them."
            )
