"""What is stored: a trial, its result, and a dataset's measured properties."""

import hashlib
import time
from collections.abc import Iterable
from typing import Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Raw, Struct, field

from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.version import __version__
from pdebench_c2b.models import MODELS

PROTOCOL_VERSION = 1
"""Raised whenever subsets, noise or metrics change, which outdates every stored trial."""

Region = tuple[tuple[float, float], ...]
Corruption = Literal["test_noise", "missing", "outliers"]
Keep = Literal["predictions", "models"]
TrainingCurves = dict[str, list[tuple[int, float]]]
"""By name, the value at some steps of the training."""

_NO_SAMPLE_ERRORS = Raw(b"{}")
_ONCE_AUGMENTING = "auto", "local-net", "refiner", "symmetric-kernel"


class DatasetRecord(Struct, frozen=True, gc=False):
    """The dataset that a trial used."""

    checksum: str
    file: str
    problem: str
    mesh: int
    metric: str
    latents: int
    n_train: int
    simulation: str = field(name="recipe")
    """A digest of the problem, settings, seed, mesh and sample counts."""
    sketch: tuple[float, ...]
    """Sums over some samples. With `simulation`, they recognize the same data after another machine's rounding."""
    region: Region = ()
    n_test: int | None = None
    """None in results of format version 1."""
    discretization_error: float | None = None
    settings: dict[str, Any] = {}
    """Those of a generated problem that differ from its defaults, with `seed` if that does."""

    @property
    def key(self) -> tuple[str, Region]:
        """A file may be renamed; its content is what counts."""
        return self.checksum, self.region


class Transfer(Struct, frozen=True, gc=False):
    """How a model that was pretrained on the dataset `source` came to the trial's mesh."""

    method: Literal["finetune", "interpolate"]
    source: DatasetRecord
    pretrain: int | None
    """The samples for pretraining; None means the trial's own n."""


class Trial(Struct, frozen=True, gc=False):
    """One model, fitted to `n` samples with one seed and one noise level. Its `name` is a hash of all this."""

    data: DatasetRecord
    model: str
    settings: dict[str, Any]
    version: str
    n: int
    seed: int
    noise: float
    label_noise: float
    test_data: DatasetRecord | None = None
    """Another dataset whose test split is scored instead."""
    transfer: Transfer | None = None
    protocol: int = PROTOCOL_VERSION
    augment: bool = False
    test_noise: float | None = None
    """The noise on the test samples, where it is not `noise`."""
    missing: float = 0.0
    """The share of each test sample's sensors that is lost."""
    outliers: float = 0.0
    """The share of them that gives a wild value."""
    external: bool = False
    """Whether the predictions were made elsewhere, from the exported samples."""

    @property
    def scored_noise(self) -> float:
        return self.noise if self.test_noise is None else self.test_noise

    @property
    def corruption(self) -> tuple[Corruption, float] | None:
        """How the test observations differ from the training ones, and by how much."""
        if self.missing or self.outliers:
            return ("missing", self.missing) if self.missing else ("outliers", self.outliers)
        # Another file that gets no noise is the plain way to score measurements.
        is_plain = self.test_noise is None or (self.test_data is not None and not self.test_noise)
        return None if is_plain else ("test_noise", self.scored_noise)

    @property
    def is_from_first_release(self) -> bool:
        """Whether a built-in model ran before those declared their versions, when each had a hash of 8 digits."""
        return len(self.version) == 8 and self.model in {*MODELS.built_in, *_ONCE_AUGMENTING}

    @property
    def is_augmented(self) -> bool:
        was_built_in = self.is_from_first_release and self.model in _ONCE_AUGMENTING
        return self.augment or (was_built_in and self.settings.get("symmetries", True))

    @property
    def table_key(self) -> tuple[Any, ...]:
        """Trials are comparable when this is equal."""
        return *self.fit_key, self.test_noise, self.missing, self.outliers

    @property
    def fit_key(self) -> tuple[Any, ...]:
        """Equal for tables that differ only in what was done to the test observations."""
        return *self._experiment, self.is_augmented

    @property
    def _experiment(self) -> tuple[Any, ...]:
        return (
            self.data.key,
            self.test_data and self.test_data.key,
            self.noise,
            self.label_noise,
            self.protocol,
        )

    @property
    def curve_key(self) -> bytes:
        """Trials of one table are the same method when this is equal."""
        transfer = self.transfer and (self.transfer.method, self.transfer.source.key, self.transfer.pretrain)
        method = [self.model, self.settings, self.version, transfer, *["external"] * self.external]
        return msgspec.json.encode(method, order="sorted")

    @property
    def name(self) -> str:
        # Later fields count only where they are set, so that stored trials keep their names.
        later: list[Any] = [self.augment, self.test_noise, self.missing, self.outliers]
        if not self.missing and not self.outliers:
            later = later[:2] if self.augment or self.test_noise is not None else []
        identity = msgspec.json.encode([self._experiment, self.n, self.seed, *later]) + self.curve_key
        return hashlib.sha256(identity).hexdigest()[:24]


class Result(Struct, frozen=True, gc=False):
    """Errors are means over the test samples, by metric. A failed trial has none."""

    trial: Trial
    failure: str | None = None
    errors: dict[str, float] = {}
    mean_predictor_errors: dict[str, float] = {}
    test_samples: int = 0
    knows_the_pde: bool = field(default=False, name="reference")
    """Such a model is ranked in the physics track."""
    fit_seconds: float | None = 0.0
    predict_seconds: float | None = 0.0
    """For each test sample. Predictions from elsewhere have no times."""
    fit_solves: int | None = 0
    predict_solves: float | None = 0.0
    """For each test sample."""
    parameters: int | None = None
    stored_values: int | None = None
    """Numbers of the training samples that the model keeps. Where this is None, `parameters` may include them."""
    training_curves: TrainingCurves = {}
    choice: str = ""
    """What the model chose by validation."""
    device: str = ""
    """Where the model trained, if it says."""
    finished: float = field(default_factory=time.time)
    package_version: str = __version__
    field_errors: dict[str, list[float]] = {}
    """For a target of several fields, the error of each."""
    sample_errors: Raw = _NO_SAMPLE_ERRORS
    """Left unparsed until it is needed, as it is most of the file."""

    def errors_by_sample(self) -> dict[str, list[float]]:
        """By metric, the error of each test sample."""
        return msgspec.json.decode(self.sample_errors, type=dict[str, list[float]])

    def with_scores(self, scores: dict[str, Array]) -> Self:
        """With more metrics, each given for every test sample."""
        means = {metric: float(values.mean()) for metric, values in scores.items()}
        by_sample = self.errors_by_sample() | {name: rounded(each, digits=6) for name, each in scores.items()}
        return msgspec.structs.replace(
            self, errors=self.errors | means, sample_errors=Raw(msgspec.json.encode(by_sample))
        )

    def summary(self, metric: str | None = None) -> Self:
        """With the errors for each sample in one metric only: by default, the dataset's own."""
        metric, by_metric = (
            metric or self.trial.data.metric,
            msgspec.json.decode(self.sample_errors, type=dict[str, Raw]),
        )
        kept = {metric: by_metric[metric]} if metric in by_metric else {}
        return msgspec.structs.replace(self, sample_errors=Raw(msgspec.json.encode(kept)))


class Kept(Struct, frozen=True):
    """A file that is stored beside a trial."""

    trial: Trial
    kind: Keep
    content: bytes


def keepable(trial: Trial, kinds: Iterable[Keep]) -> set[Keep]:
    """Those of `kinds` that `trial` has. A corrupted trial shares its model, and an interpolation has none."""
    is_interpolated = trial.transfer is not None and trial.transfer.method == "interpolate"
    return {kind for kind in kinds if kind != "models" or not (trial.corruption or is_interpolated)}


class Examples(Struct, frozen=True):
    """Pictures of one trial, thinned to a few thousand points. Fields are flat, in C order."""

    trial: Trial
    axes: dict[str, list[Any]]
    samples: dict[str, int]
    """The index of the "median" and the "worst" test sample, and of the "first", "second" and "third"."""
    truths: dict[str, list[float]]
    predictions: dict[str, list[float]]
    basis: list[list[float]]
    """The first learned basis functions, where the model has any."""
    mask: list[bool] | None = None
    errors: dict[str, float] = {}
    """In the dataset's own metric."""
    spreads: dict[str, list[float]] = {}
    """The deviation of the model's draws, where it has any."""

    @property
    def grid(self) -> Grid:
        return _grid(self.axes, self.mask)


class Picture(Struct, frozen=True):
    """One observation or target, thinned as `Examples` are."""

    axes: dict[str, list[Any]]
    values: list[float]
    mask: list[bool] | None = None

    @property
    def grid(self) -> Grid:
        return _grid(self.axes, self.mask)


def _grid(points: dict[str, list[Any]], mask: list[bool] | None) -> Grid:
    axes = [Axis.at(name, each) for name, each in points.items()]
    return Grid(*axes, mask=mask and np.reshape(mask, [len(axis) for axis in axes]))


class Diagnostics(Struct, frozen=True):
    """What was measured of one dataset, whatever the model."""

    data: DatasetRecord
    intrinsic_dimension: float | None
    d_low: int
    basis_sizes: list[int]
    projection_errors: dict[str, list[float]]
    """By metric, for each basis size. `zeta` is the largest absolute error, as in the paper."""
    pictures: dict[str, Picture] = {}
    """The "observation" and the "target" of the first test sample."""
    floors: dict[float, dict[str, float]] = {}
    """By noise level and metric, an estimate of the least possible error."""

    @property
    def name(self) -> str:
        return diagnostics_name(self.data)

    def projection_floor(self, metric: str) -> float | None:
        """The error left by the best basis of `d_low` functions."""
        if self.d_low not in self.basis_sizes:
            return None
        return self.projection_errors[metric][self.basis_sizes.index(self.d_low)]


def diagnostics_name(data: DatasetRecord) -> str:
    """The name under which the diagnostics of `data` are stored."""
    return hashlib.sha256(msgspec.json.encode(data.key)).hexdigest()[:24]


def rounded(values: Array, digits: int) -> list[float]:
    """Flat, and short when written as JSON."""
    return [float(f"{value:.{digits}g}") for value in values.ravel().tolist()]
