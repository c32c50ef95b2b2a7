"""The trials that a study asks for, and the place where they are computed."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import structs

from pdebench_c2b.bench.model_spec import ModelLike, ModelSpec
from pdebench_c2b.bench.protocol import scored_observations, training_set
from pdebench_c2b.bench.study import Study
from pdebench_c2b.bench.study_data import StudyData
from pdebench_c2b.bench.trial import Job
from pdebench_c2b.core.limits import listed
from pdebench_c2b.core.settings import as_json
from pdebench_c2b.models.neural.base import Device
from pdebench_c2b.results.records import Transfer, Trial
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.pool import Pool


@dataclass(frozen=True)
class Workplace:
    """Where a study keeps its files and does its work. None of it changes a result."""

    data_dir: Path
    store: Store
    pool: Pool
    device: Device = "auto"

    def model(self, model: ModelLike, study: Study) -> ModelSpec:
        """`model` as `study` trains it here."""
        spec = ModelSpec.of(model, study.recipe, self.device, study.augment)
        if self.pool.scheduler is None:
            spec.build()  # refuses a device that this machine lacks
        return spec


@dataclass(frozen=True)
class Curve:
    """One model on one dataset, over a study's sizes, noise levels and seeds."""

    study: Study
    model: ModelSpec
    trained_on: StudyData
    sizes: Sequence[int]
    scored: StudyData | None = None
    """Another dataset to test on."""
    pretrained_on: StudyData | None = None
    pretrain: int | None = None
    methods: Sequence[Literal["finetune", "interpolate"]] = ()

    def fits(self) -> Iterator[list[Trial]]:
        """The trials, grouped by the fit that they share. Long fits go first, to keep all workers busy."""
        old, model, study = self.pretrained_on, self.model, self.study
        transfers = [Transfer(method, old.data, self.pretrain) for method in self.methods] if old else [None]
        # Simulations are stored without noise, but imported samples may be measurements that have their own.
        is_measured = self.scored is not None and self.scored.dataset.provenance.origin == "imported"
        levels = listed(study.noise) or [self.trained_on.dataset.provenance.noise]
        for n, noise, seed in itertools.product(sorted(self.sizes, reverse=True), levels, range(study.seeds)):
            trial = Trial(
                data=self.trained_on.data,
                model=model.name,
                settings=as_json(model.settings),
                version=model.version,
                n=n,
                seed=seed,
                noise=noise,
                label_noise=study.label_noise,
                test_data=self.scored.data if self.scored else None,
                augment=model.augment,
                test_noise=0.0 if is_measured and noise else None,
            )
            yield [structs.replace(trial, transfer=each) for each in transfers]

    def fit_bytes(self, n: int) -> int:
        """The size of the samples that one job at `n` carries."""
        dataset = self.trained_on.dataset
        return (n + dataset.n_test) * dataset.sample_bytes

    def job(self, trials: list[Trial]) -> Job:
        """One group of `fits`, with its own noisy copies of the samples."""
        trial, scored = trials[0], (self.scored or self.trained_on).dataset
        draw = trial.seed, trial.noise, trial.label_noise
        old = self.pretrained_on
        return Job(
            trials,
            self.model,
            training_set(self.trained_on.dataset, trial.n, *draw),
            scored_observations(
                scored, trial.seed, trial.noise if trial.test_noise is None else trial.test_noise
            ),
            scored.test.target[:],
            scored.target_grid,
            training_set(old.dataset, self.pretrain or trial.n, *draw) if old else None,
        )
