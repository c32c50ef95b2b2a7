"""Results gathered into tables. Different data, settings or model versions are never pooled."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import TypeVar

import numpy as np

from pdebench_c2b.data.layout import DEFAULT_TEST, DEFAULT_TRAIN
from pdebench_c2b.results.records import DatasetRecord, Diagnostics, Result, Trial
from pdebench_c2b.results.statistics import ROUNDING_ERROR, Estimate, compared, power_law_slope, theory_slope

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)


@dataclass
class Cell:
    """One method at one n. If any seed failed, it has no error."""

    results: list[Result]
    metric: str
    rank: int | None = None
    """The place by mean error."""
    tied: bool = False
    """It cannot be told from the best, or it is the best and another cannot be told from it."""
    too_few_seeds: bool = False
    """Likewise, but where more seeds are needed to say."""
    by_seed: dict[int, float] = field(init=False)

    def __post_init__(self) -> None:
        self.failed = sum(result.failure is not None for result in self.results)
        self.by_seed = (
            {} if self.failed else {each.trial.seed: each.errors[self.metric] for each in self.results}
        )
        self.error = self.average(lambda result: result.errors[self.metric])
        by_sample = list(filter(None, (each.errors_by_sample().get(self.metric) for each in self.results)))
        self.estimate = Estimate(self.by_seed, np.mean(by_sample, axis=0) if by_sample else np.zeros(1))
        self.half_width = self.estimate.half_width

    def average(self, figure: Callable[[Result], float]) -> float | None:
        """The mean of `figure` over the seeds, or None if one failed."""
        return None if self.failed else fmean(map(figure, self.results))

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        if self.error is None or self.half_width is None:
            return None, None
        return max(0.0, self.error - self.half_width), self.error + self.half_width

    @property
    def mean_predictor_error(self) -> float | None:
        return self.average(lambda result: result.mean_predictor_errors[self.metric])

    @property
    def field_errors(self) -> list[float]:
        """Empty unless the target has several fields."""
        by_seed = [result.field_errors.get(self.metric, []) for result in self.results]
        return [] if self.failed else [fmean(field) for field in zip(*by_seed, strict=False)]

    @property
    def fit_seconds(self) -> float | None:
        return self.average(lambda result: result.fit_seconds)

    @property
    def parameters(self) -> int | None:
        counts = [result.parameters for result in self.results if result.parameters is not None]
        return round(fmean(counts)) if counts else None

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
        self.knows_the_pde = any(
            result.knows_the_pde for cell in self.cells.values() for result in cell.results
        )
        has_failed = any(cell.failed for cell in self.cells.values())
        curve = {} if has_failed else {n: cell.estimate for n, cell in self.cells.items()}
        self.slope, self.slope_low, self.slope_high = power_law_slope(curve) or (None, None, None)

    def competes_at(self, n: int) -> bool:
        """Not if it knows the PDE, or was pretrained on more than n samples."""
        return n in self.cells and not self.knows_the_pde and (self.cells[n].pretrain or 0) <= n


@dataclass
class Table:
    """The methods that ran on the same data with the same noise and augmentation, best first."""

    trial: Trial
    """Any of its trials."""
    metric: str
    lines: list[Line]
    diagnostics: Diagnostics | None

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
        return theory_slope(dimension) if dimension else None

    @property
    def floor(self) -> float | None:
        is_known = self.diagnostics is not None and self.trial.test_data is None
        return self.diagnostics.floor(self.metric) if self.diagnostics and is_known else None

    def mean_predictor_errors(self) -> dict[int, float]:
        """For each n, the error of predicting the mean training target."""
        cells = [(n, cell) for line in self.lines if not line.knows_the_pde for n, cell in line.cells.items()]
        cells.sort(key=lambda item: (item[0], len(item[1].results)))  # the cell with most seeds is kept
        return {n: error for n, cell in cells if (error := cell.mean_predictor_error) is not None}


def tabulate(
    results: Iterable[Result],
    diagnostics: Callable[[DatasetRecord], Diagnostics | None],
    metric: str | None = None,
    edited: Container[str] = (),
) -> list[Table]:
    """`metric` defaults to each dataset's own. The `edited` models show their version in every table."""
    tables = [
        _table(group, metric or group[0].trial.data.metric, diagnostics(group[0].trial.data), edited)
        for group in _grouped(results, lambda result: result.trial.table_key).values()
    ]
    return sorted(tables, key=_reading_order)


def edited_models(results: Iterable[Result]) -> set[str]:
    """Those with several versions, and built-in ones with results from before they declared a version."""
    trials = [result.trial for result in results]
    versions = Counter(each[:2] for each in {(trial.model, trial.augment, trial.version) for trial in trials})
    several = {model for (model, _), count in versions.items() if count > 1}
    return several | {trial.model for trial in trials if trial.is_from_first_release}


def _table(
    results: list[Result], metric: str, diagnostics: Diagnostics | None, edited: Container[str]
) -> Table:
    curves = list(_grouped(results, lambda result: result.trial.curve_key).values())
    lines = []
    for label, curve in zip(_labels([curve[0].trial for curve in curves], edited), curves, strict=True):
        # Keyed by seed, so that a copied file does not count twice.
        distinct = {(result.trial.n, result.trial.seed): result for result in curve}
        by_size = _grouped((distinct[key] for key in sorted(distinct)), lambda result: result.trial.n)
        lines.append(Line(label, curve[0].trial, {n: Cell(seeds, metric) for n, seeds in by_size.items()}))
    table = Table(results[0].trial, metric, lines, diagnostics)
    for n in table.sizes:
        _rank([line.cells[n] for line in lines if line.competes_at(n) and not line.cells[n].failed])
    lines.sort(key=lambda line: (line.knows_the_pde, _final_error(line), line.label))
    return table


def _rank(rivals: list[Cell]) -> None:
    errors = [max(cell.estimate.mean, ROUNDING_ERROR) for cell in rivals]
    for cell, error in zip(rivals, errors, strict=True):
        best = rivals[errors.index(min(errors))]
        cell.rank = 1 + sum(other < error for other in errors)
        comparison = None if cell is best else compared(best.estimate, cell.estimate)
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
    return name + (f"({','.join(f'{key}={value}' for key, value in settings.items())})" if settings else "")


def _final_error(line: Line) -> float:
    error = line.cells[max(line.cells)].error
    return float("inf") if error is None else error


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
    )


def _grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
