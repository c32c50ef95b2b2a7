"""The trials that a study asks for, and the place where they are computed."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import structs

from pdebench_c2b.bench.checkpoint import require_savable
from pdebench_c2b.bench.model_spec import ModelLike, ModelSpec
from pdebench_c2b.bench.study import Study
from pdebench_c2b.bench.study_data import StudyData
from pdebench_c2b.bench.trial import Job
from pdebench_c2b.core.limits import listed
from pdebench_c2b.core.settings import as_json
from pdebench_c2b.models.neural.base import Device
from pdebench_c2b.results.records import Keep, Transfer, Trial
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.pool import Pool


@dataclass(frozen=True)
class Workplace:
    """Where a study keeps its files and does its work. None of it changes a result."""

    data_dir: Path
    store: Store
    pool: Pool
    device: Device = "auto"
    debug: bool = False
    """Run in this process, let errors through, and reuse nothing."""

    def model(self, model: ModelLike, study: Study) -> ModelSpec:
        """`model` as `study` trains it here."""
        spec = ModelSpec.of(model, study.recipe, self.device, study.augment)
        if self.pool.scheduler is None:
            spec.build()  # refuses a device that this machine lacks
        if "models" in listed(study.keep):
            require_savable(spec.cls, spec.name)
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
        is_measured = self.scored is not None and self.scored.is_imported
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
            variants = with_corruptions(trial, study)
            if is_measured and self.trained_on.dataset.n_test:  # the same fit gives the simulated score too
                variants += with_corruptions(structs.replace(trial, test_data=None, test_noise=None), study)
            yield [structs.replace(variant, transfer=each) for each in transfers for variant in variants]

    def tested_on(self, trial: Trial) -> StudyData:
        """The dataset whose test samples score `trial`."""
        return self.scored if self.scored and trial.test_data else self.trained_on

    def fit_bytes(self, n: int) -> int:
        """The size of the samples that one job at `n` carries."""
        dataset = self.trained_on.dataset
        return (n + dataset.n_test) * dataset.sample_bytes

    def job(self, trials: list[Trial], keep: Collection[Keep] = (), debug: bool = False) -> Job:
        """One group of `fits`, with its own noisy copies of the training samples."""
        trial, old, knows = trials[0], self.pretrained_on, self.model.knows_the_pde
        draw = trial.seed, trial.noise, trial.label_noise
        return Job(
            trials,
            self.model,
            self.trained_on.training_set((trial.n, *draw), knows),
            [self.tested_on(each).test for each in trials],
            old.training_set((self.pretrain or trial.n, *draw), knows) if old else None,
            keep,
            self.study.time_limit,
            debug,
        )


def with_corruptions(trial: Trial, study: Study) -> list[Trial]:
    """`trial`, and one more for each level of each corruption. They are not combined, so each gives a curve."""
    noises = [level for level in listed(study.test_noise) if level != trial.scored_noise]
    return [
        trial,
        *(structs.replace(trial, test_noise=None if level == trial.noise else level) for level in noises),
        *(structs.replace(trial, missing=level) for level in listed(study.missing) if level),
        *(structs.replace(trial, outliers=level) for level in listed(study.outliers) if level),
    ]
