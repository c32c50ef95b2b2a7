"""The report's own tables: who wins where, the samples needed, costs and provenance."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import median_low
from typing import Any, Literal

from pdebench_c2b.report import text
from pdebench_c2b.report.sheets import Entry, Sheet
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.records import Result
from pdebench_c2b.results.reference import ShippedResult
from pdebench_c2b.results.statistics import FLOATING_POINT_FLOOR, ROUNDING_ERROR

_WINNERS_NOTE = (
    "The model with the lowest error at each n, and those that cannot be told from it. "
    "References and failed models take no part."
)

_NEEDED_NOTE = (
    "The n from which the mean error stays at or below the target, interpolated on log-log axes between measured "
    "sizes and never extrapolated: ≤ means already there, and > means not there at the largest size measured."
)
_STEPS = 1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9
_TARGETS = [float(f"{step}e{power}") for power in range(-6, 1) for step in _STEPS][::-1]
_PRINTED = 5

OWN, SHIPPED = "this folder", "shipped reference"
MIXED_TIMES = (
    "Times of shipped reference results come from another machine; do not compare them with your own."
)


@dataclass(frozen=True)
class Standing:
    """The top of one table at one n."""

    n: int
    leaders: list[Line]
    """By rising error."""
    rivals: int
    """How many models have an error at this n."""

    @classmethod
    def at(cls, table: Table, n: int) -> "Standing":
        scored = [line for line in table.lines if line.competes_at(n) and line.cells[n].by_seed]
        scored.sort(key=lambda line: line.cells[n].error or 0)
        leaders = [
            line for line in scored if (cell := line.cells[n]).rank == 1 or cell.tied or cell.too_few_seeds
        ]
        return cls(n, leaders, len(scored))

    @property
    def verdict(self) -> str:
        if self.rivals < 2:
            return "only model" if self.rivals else "no result"
        if len(self.leaders) == 1:
            return f"best of {self.rivals}"
        return "too few seeds" if any(line.cells[self.n].too_few_seeds for line in self.leaders) else "tie"


def standings(table: Table) -> list[Standing]:
    return [Standing.at(table, n) for n in table.sizes]


def overview_sheet(tables: Mapping[str, Table]) -> Sheet:
    rows: list[list[Entry | str]] = [
        [
            title if position == 0 else "",
            ", ".join(line.label for line in each.leaders),
            each.verdict,
            str(each.n),
            text.error_text(each.leaders[0].cells[each.n]) if each.leaders else "",
        ]
        for title, table in tables.items()
        for position, each in enumerate(_ends(standings(table)))
    ]
    notes = [
        _WINNERS_NOTE,
        *dict.fromkeys(note for table in tables.values() for note in text.pretraining_notes(table)),
    ]
    header = ["experiment", "leaders", "verdict", "n", "lowest error"]
    return Sheet("Who wins with the fewest and the most samples", header, rows, notes, text_columns=3)


def overview_records(tables: Mapping[str, Table]) -> list[dict[str, Any]]:
    return [
        {
            "experiment": title,
            "metric": table.metric,
            "n": each.n,
            "model": line.label,
            "error": line.cells[each.n].error,
            "verdict": each.verdict,
        }
        for title, table in tables.items()
        for each in standings(table)
        for line in each.leaders
    ]


def _ends(items: list[Standing]) -> list[Standing]:
    """So that the table fits a printed page."""
    return items[:1] + items[1:][-1:]


@dataclass(frozen=True)
class Needed:
    relation: Literal["about", "at most", "more than", "failed"]
    samples: int | None = None

    def __str__(self) -> str:
        sign = {"about": "", "at most": "≤ ", "more than": "> "}.get(self.relation)
        return self.relation if sign is None else f"{sign}{self.samples}"


def samples_needed(line: Line, target: float) -> Needed:
    """Walk down from the largest size until the error rises above the target."""
    reached: tuple[int, float] | None = None
    for n, cell in sorted(line.cells.items(), reverse=True):
        if cell.error is None:
            if reached:  # nothing is known between here and there
                break
        elif cell.error <= target:
            reached = n, max(cell.error, ROUNDING_ERROR)
        elif reached is None:
            return Needed("more than", n)
        elif reached[1] < FLOATING_POINT_FLOOR:  # a drop to rounding error is a step, not a power law
            break
        else:
            share = math.log(cell.error / target) / math.log(cell.error / reached[1])
            return Needed("about", math.ceil(n * (reached[0] / n) ** share - 1e-9))
    return Needed("at most", reached[0]) if reached else Needed("failed")


@dataclass(frozen=True)
class Ladder:
    """The samples needed for round errors across a table's range. The page only chooses among them."""

    table: Table
    targets: list[float]
    rows: list[tuple[Line, list[Needed]]]

    @classmethod
    def of(cls, table: Table) -> "Ladder":
        lines = [line for line in table.lines if not line.knows_the_pde]
        errors = [cell.error for line in lines for cell in line.cells.values() if cell.error is not None]
        low, high = min(errors, default=1), max(errors, default=1)
        targets = [each for each in _TARGETS if low / 1.3 <= each <= 1.3 * high]
        targets = targets or [min(_TARGETS, key=lambda each: abs(each - high))]
        return cls(
            table, targets, [(line, [samples_needed(line, each) for each in targets]) for line in lines]
        )

    @property
    def labels(self) -> list[str]:
        return [f"{100 * target:g}%" for target in self.targets]

    @property
    def start(self) -> int:
        """The target that falls within the most curves."""
        counts = [sum(row[at].relation == "about" for _, row in self.rows) for at in range(len(self.targets))]
        return median_low(at for at, count in enumerate(counts) if count == max(counts))

    def sheet(self, title: str) -> Sheet:
        last = len(self.targets) - 1
        shown = sorted({self.start, *(round(last * step / _PRINTED) for step in range(1, _PRINTED + 1))})
        rows = [[line.label, *(str(row[at]) for at in shown)] for line, row in self.rows]
        title = f"{title}: samples needed to reach a {text.METRIC_NAMES[self.table.metric]}"
        return Sheet(
            title,
            ["model", *(self.labels[at] for at in shown)],
            rows,
            [_NEEDED_NOTE, *text.pretraining_notes(self.table)],
        )

    def records(self) -> list[dict[str, Any]]:
        return [
            {"model": line.label, "metric": self.table.metric, "error": target, **vars(needed)}
            for line, row in self.rows
            for target, needed in zip(self.targets, row, strict=True)
        ]


def results_of(line: Line) -> list[Result]:
    return [result for cell in line.cells.values() for result in cell.results]


def origin(result: Result) -> str:
    return SHIPPED if isinstance(result, ShippedResult) else OWN


def timing_notes(table: Table) -> list[str]:
    origins = {origin(result) for line in table.lines for result in results_of(line)}
    notes = [MIXED_TIMES] if len(origins) > 1 else []
    if any(line.trial.transfer for line in table.lines):
        notes.append("A transferred model's time leaves out its pretraining.")
    return notes


def cost_sheet(title: str, table: Table) -> Sheet:
    rows: list[list[Entry | str]] = []
    for line in table.lines:
        cell = line.cells[n := max(line.cells)]
        times = cell.fit_seconds, cell.average(lambda result: result.predict_seconds)
        parameters = "" if cell.parameters is None else f"{cell.parameters:,}"
        name = Entry(line.label, "reference" * line.knows_the_pde)
        rows.append([name, str(n), text.error_text(cell), *map(text.seconds, times), parameters])
    header = ["model", "n", "error", "training", "one prediction", "parameters"]
    notes = ["Wall-clock times, the mean over seeds.", *timing_notes(table)]
    return Sheet(f"{title}: cost at each model's largest n", header, rows, notes)


def provenance_sheet(title: str, table: Table) -> Sheet:
    rows: list[list[Entry | str]] = []
    for line in table.lines:
        results, trial = results_of(line), line.trial
        last, source = line.cells[max(line.cells)].results[0], trial.transfer and trial.transfer.source
        rows.append(
            [
                Entry(line.label, f"from {source.file} ({source.checksum[:8]})" if source else ""),
                trial.version,
                _settings(line),
                _distinct(result.trial.seed for result in results),
                _distinct(result.test_samples for result in results if result.failure is None),
                _distinct(result.package_version for result in results),
                _distinct(origin(result) for result in results),
                Entry(last.choice, f"n = {last.trial.n}, seed {last.trial.seed}" * bool(last.choice)),
            ]
        )
    header = [
        "model",
        "version",
        "settings",
        "seeds",
        "test samples",
        "package",
        "results",
        "validation chose",
    ]
    notes = [f"Data: {text.data_text(table)}.", f"Protocol version {table.trial.protocol}."]
    return Sheet(f"{title}: provenance", header, rows, notes, text_columns=len(header))


def trial_records(table: Table) -> list[dict[str, Any]]:
    """One for each trial, so that every mean in the report can be recomputed."""
    return [
        {
            "model": line.label,
            "n": (trial := result.trial).n,
            "seed": trial.seed,
            "noise": trial.noise,
            "label_noise": trial.label_noise,
            "augment": trial.is_augmented,
            "metric": table.metric,
            "error": result.errors.get(table.metric),
            "failure": result.failure,
            "fit_seconds": None if result.failure else result.fit_seconds,
            "test_samples": None if result.failure else result.test_samples,
            "choice": result.choice,
            "settings": _settings(line),
            "version": trial.version,
            "package_version": result.package_version,
            "origin": origin(result),
            "dataset": trial.data.file,
            "data": trial.data.checksum,
            "trial": trial.name,
        }
        for line in table.lines
        for result in results_of(line)
    ]


def dimension_records(datasets: Mapping[str, Table]) -> list[dict[str, Any]]:
    return [
        {
            "dataset": title,
            "data": table.trial.data.checksum,
            "latents": table.trial.data.latents or None,
            "intrinsic_dimension": measured.intrinsic_dimension,
            "d_low": measured.d_low,
            "basis_size": size,
            **{key: errors[at] for key, errors in measured.projection_errors.items()},
        }
        for title, table in datasets.items()
        if (measured := table.diagnostics)
        for at, size in enumerate(measured.basis_sizes)
    ]


def dimension_sheet(datasets: Mapping[str, Table]) -> Sheet:
    rows = [
        [
            title,
            table.metric,
            str(table.trial.data.latents or ""),
            f"{measured.intrinsic_dimension:.1f}" if measured.intrinsic_dimension else "",
            "" if table.theory_slope is None else f"{table.theory_slope:.3f}",
            str(measured.d_low),
            text.percent(measured.floor(table.metric)),
        ]
        for title, table in datasets.items()
        if (measured := table.diagnostics)
    ]
    header = [
        "data",
        "metric",
        "latents",
        "estimated dimension",
        "Theorem 2's slope",
        "d_low",
        "projection floor",
    ]
    note = (
        "The dimension is Levina and Bickel's estimate for the noise-free observations; it runs low in high "
        "dimensions. Theorem 2's slope is -1/(2+d), with d the number of latents where that is known."
    )
    return Sheet("Intrinsic dimension and projection floor", header, rows, [note], text_columns=2)


def _settings(line: Line) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(line.trial.settings.items())) or "defaults"


def _distinct(values: Iterable[Any]) -> str:
    return ", ".join(map(str, sorted(set(values))))
