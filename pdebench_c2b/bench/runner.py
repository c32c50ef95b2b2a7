"""Compute the trials that the store lacks."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pdebench_c2b.bench.diagnostics import diagnose
from pdebench_c2b.bench.jobs import Job, run_job
from pdebench_c2b.bench.protocol import scored_observations, training_set
from pdebench_c2b.bench.records import Result, Transfer, Trial
from pdebench_c2b.bench.sources import Source
from pdebench_c2b.bench.spec import Device, ModelLike, ModelSpec
from pdebench_c2b.bench.store import Store
from pdebench_c2b.bench.study import Study
from pdebench_c2b.console import notify, progress
from pdebench_c2b.files import require_writable
from pdebench_c2b.limits import listed, require_memory
from pdebench_c2b.pool import Pool, WorkerError
from pdebench_c2b.settings import as_json

_COPIES_IN_FLIGHT = 4


@dataclass(frozen=True)
class Workplace:
    """Where a study keeps its files and does its work. None of it changes a result."""

    data_dir: Path
    store: Store
    pool: Pool
    device: Device = "auto"

    def model(self, model: ModelLike, study: Study) -> ModelSpec:
        spec = ModelSpec.of(model, study.recipe, self.device, study.augment)
        if self.pool.scheduler is None:
            spec.build()  # refuses a device that this machine lacks
        return spec


@dataclass(frozen=True)
class Curve:
    """One model on one dataset, over a study's sizes, noise levels and seeds."""

    study: Study
    model: ModelSpec
    source: Source
    sizes: Sequence[int]
    scored: Source | None = None
    """Another dataset to test on."""
    pretrained_on: Source | None = None
    pretrain: int | None = None
    methods: Sequence[Literal["finetune", "interpolate"]] = ()

    def fits(self) -> Iterator[list[Trial]]:
        """The trials, grouped by the fit that they share. Long fits go first, to keep all workers busy."""
        old, model, study = self.pretrained_on, self.model, self.study
        transfers = [Transfer(method, old.data, self.pretrain) for method in self.methods] if old else [None]
        method = self.source.data, model.name, as_json(model.settings), model.version
        test_data = self.scored.data if self.scored else None
        # Simulations are stored without noise, but imported samples may be measurements that have their own.
        is_measured = self.scored is not None and self.scored.dataset.provenance.origin == "imported"
        for n in sorted(self.sizes, reverse=True):
            for noise in listed(study.noise) or [self.source.dataset.provenance.noise]:
                rest: dict[str, Any] = {
                    "augment": model.augment,
                    "test_noise": 0.0 if is_measured and noise else None,
                }
                for seed in range(study.seeds):
                    yield [
                        Trial(*method, n, seed, noise, study.label_noise, test_data, each, **rest)
                        for each in transfers
                    ]

    def fit_bytes(self, n: int) -> int:
        dataset = self.source.dataset
        return (n + dataset.n_test) * dataset.sample_bytes

    def job(self, trials: list[Trial]) -> Job:
        trial, scored = trials[0], (self.scored or self.source).dataset
        draw = trial.seed, trial.noise, trial.label_noise
        old = self.pretrained_on
        return Job(
            trials,
            self.model,
            training_set(self.source.dataset, trial.n, *draw),
            scored_observations(
                scored, trial.seed, trial.noise if trial.test_noise is None else trial.test_noise
            ),
            scored.test.target[:],
            scored.target_grid,
            training_set(old.dataset, self.pretrain or trial.n, *draw) if old else None,
        )


def complete(curves: Sequence[Curve], workplace: Workplace) -> list[Result]:
    """The result of every trial of `curves`. A stored one is reused, unless it failed."""
    store = workplace.store
    results: dict[str, Result | None] = {}
    missing: list[tuple[Curve, list[Trial]]] = []
    for curve in curves:
        for trials in curve.fits():
            stored = {trial.name: store.result(trial) for trial in trials if trial.name not in results}
            results |= stored
            needed = {name for name, result in stored.items() if result is None or result.failure}
            if needed:
                missing.append((curve, [trial for trial in trials if trial.name in needed]))
    count = sum(len(trials) for _, trials in missing)
    notify(f"{len(results)} trials: {len(results) - count} stored, {count} to run")
    if missing:
        require_writable(store.folder)
        for curve, (trial, *_) in missing:
            size = _COPIES_IN_FLIGHT * curve.fit_bytes(trial.n)
            require_memory(size, f"Training at n = {trial.n}", "ask for smaller sizes")
    for source in {curve.source.data.key: curve.source for curve in curves}.values():
        if store.diagnostics(source.data) is None and source.dataset.n_test:
            store.save(diagnose(source))
    tasks = (curve.job(trials) for curve, trials in missing)
    reported: set[tuple[str, str]] = set()
    with (
        progress("Training", count) as advance,
        contextlib.closing(workplace.pool.map(run_job, tasks, len(missing))) as outcomes,
    ):
        for job, outcome in outcomes:
            if isinstance(outcome, WorkerError):
                outcome = [Result(trial, failure=str(outcome)) for trial in job.trials]
            for result in outcome:
                store.save(result)
                if not isinstance(result, Result):
                    continue
                trial = result.trial
                results[trial.name] = result
                if result.failure and (trial.model, result.failure) not in reported:
                    reported.add((trial.model, result.failure))
                    notify(f"{trial.model} failed on {trial.data.problem} at n = {trial.n}: {result.failure}")
            advance(len(job.trials))
    return [result for result in results.values() if result is not None]
