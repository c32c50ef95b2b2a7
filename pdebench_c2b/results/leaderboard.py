"""Results gathered into tables. Different data, settings or model versions are never pooled."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, TypeVar

import numpy as np
from msgspec import structs

from pdebench_c2b.data.layout import DEFAULT_TEST, DEFAULT_TRAIN
from pdebench_c2b.results.metrics import METRICS, Metric
from pdebench_c2b.results.records import Corruption, DatasetRecord, Diagnostics, Result, Trial
from pdebench_c2b.results.statistics import (
    ROUNDING_ERROR,
    Estimate,
    compared,
    compared_by_difference,
    power_law_slope,
    theory_slope,
)

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)
Track = Literal["data", "physics"]
TRACKS: tuple[Track, ...] = "data", "physics"


@dataclass
class Cell:
    """One method at one n. If any seed failed, it has no error."""

    results: list[Result]
    metric: Metric
    rank: int | None = None
    """The place by mean error, within its track."""
    tied: bool = False
    """It cannot be told from the best, or it is the best and another cannot be told from it."""
    too_few_seeds: bool = False
    """Likewise, but where more seeds are needed to say."""
    by_seed: dict[int, float] = field(init=False)

    def __post_init__(self) -> None:
        name = self.metric.name
        self.failed = sum(result.failure is not None for result in self.results)
        self.by_seed = {} if self.failed else {each.trial.seed: each.errors[name] for each in self.results}
        self.error = self.mean_of(name)
        by_sample = list(filter(None, (each.errors_by_sample().get(name) for each in self.results)))
        self.estimate = Estimate(self.by_seed, np.mean(by_sample, axis=0) if by_sample else np.zeros(1))
        self.half_width = self.estimate.half_width

    def average(self, figure: Callable[[Result], float | None]) -> float | None:
        """The mean of `figure` over the seeds, or None if one failed or lacks it."""
        values = [value for value in map(figure, self.results) if value is not None]
        return None if self.failed or len(values) < len(self.results) else fmean(values)

    def mean_of(self, score: str) -> float | None:
        """The mean of any stored score, such as "ssim" or "spread"."""
        return self.average(lambda result: result.errors.get(score))

    @property
    def loss(self) -> Estimate:
        """The estimate on a scale where lower is better."""
        mean = self.estimate.mean
        sign = self.metric.sign(mean)
        by_seed = {seed: self.metric.loss(mean) + sign * (each - mean) for seed, each in self.by_seed.items()}
        return Estimate(by_seed, sign * self.estimate.by_sample)

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        if self.error is None or self.half_width is None:
            return None, None
        low = self.error - self.half_width
        return max(0.0, low) if self.metric.is_error else low, self.error + self.half_width

    @property
    def mean_predictor_error(self) -> float | None:
        return self.average(lambda result: result.mean_predictor_errors.get(self.metric.name))

    @property
    def field_errors(self) -> list[float]:
        """Empty unless the target has several fields."""
        by_seed = [result.field_errors.get(self.metric.name, []) for result in self.results]
        return [] if self.failed else [fmean(field) for field in zip(*by_seed, strict=False)]

    @property
    def fit_seconds(self) -> float | None:
        return self.average(lambda result: result.fit_seconds)

    @property
    def predict_seconds(self) -> float | None:
        return self.average(lambda result: result.predict_seconds)

    @property
    def fit_solves(self) -> float | None:
        return self.average(lambda result: result.fit_solves)

    @property
    def predict_solves(self) -> float | None:
        return self.average(lambda result: result.predict_solves)

    @property
    def parameters(self) -> int | None:
        return _whole(self.average(lambda result: result.parameters))

    @property
    def stored_values(self) -> int | None:
        return _whole(self.average(lambda result: result.stored_values))

    @property
    def is_partial(self) -> bool:
        """Whether it was scored on only some of the test samples."""
        result = self.results[0]
        available = (result.trial.test_data or result.trial.data).n_test
        # Format version 1 lacks the count, and let only the models that know the PDE stop early.
        return not self.failed and (result.test_samples < available if available else result.knows_the_pde)

    @property
    def pretrain(self) -> int | None:
        trial = self.results[0].trial
        return None if trial.transfer is None else trial.transfer.pretrain or trial.n


@dataclass
class Line:
    """One method across n."""

    label: str
    trial: Trial
    """Any of its trials."""
    cells: dict[int, Cell]
    slope: float | None = field(init=False)
    slope_low: float | None = field(init=False)
    slope_high: float | None = field(init=False)

    def __post_init__(self) -> None:
        cells = self.cells.values()
        self.knows_the_pde = any(result.knows_the_pde for cell in cells for result in cell.results)
        self.track: Track = "physics" if self.knows_the_pde else "data"
        has_slope = all(cell.metric.is_error and not cell.failed for cell in cells)
        curve = {n: cell.estimate for n, cell in self.cells.items() if has_slope}
        self.slope, self.slope_low, self.slope_high = power_law_slope(curve) or (None, None, None)

    def competes_at(self, n: int) -> bool:
        """Not if it skipped test samples, or was pretrained on more than n samples."""
        return n in self.cells and not self.cells[n].is_partial and (self.cells[n].pretrain or 0) <= n


@dataclass
class Table:
    """The methods that ran on the same data with the same noise and augmentation, best first."""

    trial: Trial
    """Any of its trials."""
    metric: Metric
    lines: list[Line]
    diagnostics: Diagnostics | None

    def track(self, name: Track) -> list[Line]:
        """The lines that are ranked against each other."""
        return [line for line in self.lines if line.track == name]

    @property
    def best_data_line(self) -> Line | None:
        """The data-only line to set beside the physics track: the best at the largest n that both tracks have."""
        firsts = {n: line for line in self.track("data") for n, cell in line.cells.items() if cell.rank == 1}
        shared = [n for n in firsts if any(n in line.cells for line in self.track("physics"))]
        return firsts[max(shared or firsts)] if firsts else None

    @property
    def sizes(self) -> list[int]:
        return sorted({n for line in self.lines for n in line.cells})

    @property
    def data(self) -> DatasetRecord:
        """Its fullest record: results of format version 1 hold less of it."""
        return max(
            (line.trial.data for line in self.lines),
            key=lambda data: (data.n_test or 0, data.discretization_error or 0),
        )

    @property
    def has_unusual_counts(self) -> bool:
        """Whether generated data has other sample counts than the standard dataset, whose file name it shares."""
        data = self.data
        return data.latents > 0 and (data.n_train, data.n_test or DEFAULT_TEST) != (
            DEFAULT_TRAIN,
            DEFAULT_TEST,
        )

    @property
    def theory_slope(self) -> float | None:
        dimension = self.trial.data.latents or (self.diagnostics and self.diagnostics.intrinsic_dimension)
        return theory_slope(dimension) if dimension and self.metric.is_error else None

    @property
    def floor(self) -> float | None:
        """An estimate of the least error that any method could reach. None if it is unknown, or zero."""
        trial = self.trial
        if self.diagnostics is None or trial.test_data or trial.missing or trial.outliers:
            return None
        return self.diagnostics.floors.get(trial.scored_noise, {}).get(self.metric.name) or None

    @property
    def projection_floor(self) -> float | None:
        measured, name = self.diagnostics, self.metric.name
        is_known = measured and self.trial.test_data is None and name in measured.projection_errors
        return measured.projection_floor(name) if measured and is_known else None

    def mean_predictor_errors(self) -> dict[int, float]:
        """For each n, the error of predicting the mean training target."""
        cells = [(n, cell) for line in self.lines for n, cell in line.cells.items() if not cell.is_partial]
        cells.sort(key=lambda item: (item[0], len(item[1].results)))  # the cell with most seeds is kept
        return {n: error for n, cell in cells if (error := cell.mean_predictor_error) is not None}


@dataclass(frozen=True)
class Robustness:
    """The same fits, scored at several levels of one `kind` of corruption."""

    kind: Corruption
    tables: dict[float, Table]
    """By rising level. The table without the corruption is among them, if it was given."""


def robustness(tables: Iterable[Table]) -> list[Robustness]:
    """The curves that the corrupted ones among `tables` make."""
    curves = []
    for group in _grouped(tables, lambda table: table.trial.fit_key).values():
        clean = [table for table in group if table.trial.corruption is None]
        by_kind: dict[Corruption, dict[float, Table]] = defaultdict(dict)
        for table in group:
            if corruption := table.trial.corruption:
                by_kind[corruption[0]][corruption[1]] = table
        for kind, levels in by_kind.items():
            levels |= {table.trial.scored_noise * (kind == "test_noise"): table for table in clean}
            curves.append(Robustness(kind, dict(sorted(levels.items()))))
    return curves


def simulated_twin(measured: Table, tables: Iterable[Table]) -> Table | None:
    """For a table that was scored on an imported file, that of the same fits on their own test samples."""
    trial = measured.trial
    if trial.test_data is None or trial.test_data.latents or trial.corruption:
        return None
    wanted = structs.replace(trial, test_data=None, test_noise=None).table_key
    return next((table for table in tables if table.trial.table_key == wanted), None)


def tabulate(
    results: Iterable[Result],
    diagnostics: Callable[[DatasetRecord], Diagnostics | None],
    metric: Metric | None = None,
    edited: Container[str] = (),
) -> list[Table]:
    """`metric` defaults to each dataset's own. The `edited` models show their version in every table."""
    tables = [
        _table(group, metric or METRICS[group[0].trial.data.metric], diagnostics(group[0].trial.data), edited)
        for group in _grouped(results, lambda result: result.trial.table_key).values()
    ]
    return sorted(tables, key=_reading_order)


def without_mended_failures(results: Sequence[Result]) -> list[Result]:
    """Less the versions of a model that only ever failed, once another version has been run after them."""
    by_age = sorted(results, key=lambda result: result.finished)
    newest = {(each.trial.model, each.trial.augment): each.trial.version for each in by_age}
    shown = {(model, version) for (model, _), version in newest.items()}
    shown |= {(each.trial.model, each.trial.version) for each in results if not each.failure}
    return [each for each in results if (each.trial.model, each.trial.version) in shown]


def edited_models(results: Iterable[Result]) -> set[str]:
    """Those with several versions, and built-in ones with results from before they declared a version."""
    trials = [result.trial for result in results]
    versions = Counter(each[:2] for each in {(trial.model, trial.augment, trial.version) for trial in trials})
    several = {model for (model, _), count in versions.items() if count > 1}
    return several | {trial.model for trial in trials if trial.is_from_first_release}


def _table(
    results: list[Result], metric: Metric, diagnostics: Diagnostics | None, edited: Container[str]
) -> Table:
    curves = list(_grouped(results, lambda result: result.trial.curve_key).values())
    lines = []
    for label, curve in zip(_labels([curve[0].trial for curve in curves], edited), curves, strict=True):
        # Keyed by seed, so that a copied file does not count twice.
        distinct = {(result.trial.n, result.trial.seed): result for result in curve}
        by_size = _grouped((distinct[key] for key in sorted(distinct)), lambda result: result.trial.n)
        lines.append(Line(label, curve[0].trial, {n: Cell(seeds, metric) for n, seeds in by_size.items()}))
    table = Table(results[0].trial, metric, lines, diagnostics)
    for n, rivals in itertools.product(table.sizes, map(table.track, TRACKS)):
        _rank([line.cells[n] for line in rivals if line.competes_at(n) and not line.cells[n].failed], metric)
    lines.sort(key=lambda line: (line.knows_the_pde, _final_loss(line), line.label))
    return table


def _rank(rivals: list[Cell], metric: Metric) -> None:
    least = ROUNDING_ERROR if metric.is_error else -np.inf
    errors = [max(metric.loss(cell.estimate.mean), least) for cell in rivals]
    for cell, error in zip(rivals, errors, strict=True):
        best = rivals[errors.index(min(errors))]
        cell.rank = 1 + sum(other < error for other in errors)
        if cell is best:
            continue
        if metric.is_error:
            comparison = compared(best.estimate, cell.estimate)
        else:
            comparison = compared_by_difference(best.loss, cell.loss)
        if comparison == "tied":
            cell.tied = best.tied = True
        elif comparison == "too few seeds":
            cell.too_few_seeds = best.too_few_seeds = True


def _labels(trials: list[Trial], edited: Container[str]) -> list[str]:
    """As short as they can be while they differ."""
    labels = [plain_label(trial) for trial in trials]

    def lengthen(detail: Callable[[Trial], str], always: Container[str] = ()) -> None:
        longer = [label + detail(trial) for label, trial in zip(labels, trials, strict=True)]
        variants = Counter(label for label, _ in set(zip(labels, longer, strict=True)))
        for at, trial in enumerate(trials):
            if variants[labels[at]] > 1 or trial.model in always:
                labels[at] = longer[at]

    lengthen(lambda trial: f" from {trial.transfer.source.mesh}" if trial.transfer else "")
    lengthen(lambda trial: f"@{trial.version}", always=edited)
    lengthen(lambda trial: f" on {trial.transfer.source.checksum[:8]}" if trial.transfer else "")
    return labels


def plain_label(trial: Trial) -> str:
    """The model with its settings, as `--model` takes it, and how it was transferred."""
    name, settings = trial.model, dict(sorted(trial.settings.items()))
    if trial.transfer:
        name += f"+{trial.transfer.method}"
        settings |= {"pretrain": trial.transfer.pretrain} if trial.transfer.pretrain else {}
    # A setting that was searched is stored as {"tune": its candidates}.
    typed = ",".join(
        f"{key}={'|'.join(map(str, value['tune'])) if isinstance(value, dict) and list(value) == ['tune'] else value}"
        for key, value in settings.items()
    )
    return name + f"({typed})" * bool(typed) + " [external]" * trial.external


def _final_loss(line: Line) -> float:
    cell = line.cells[max(line.cells)]
    return np.inf if cell.error is None else cell.metric.loss(cell.error)


def _whole(count: float | None) -> int | None:
    return None if count is None else round(count)


def _reading_order(table: Table) -> tuple[object, ...]:
    trial, data = table.trial, table.trial.data
    shifted = trial.test_data.checksum if trial.test_data else ""
    return (
        data.problem,
        data.mesh,
        data.file,
        data.key,
        shifted,
        trial.noise,
        trial.label_noise,
        trial.is_augmented,
        trial.corruption or ("", 0),
    )


def _grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
