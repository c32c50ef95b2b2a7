"""The page's tables beside the leaderboard: who wins where, costs, provenance and dimension.

Each is a sheet for readers, and rows with all their digits for its CSV file. Mappings of tables are keyed by title.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pdebench_c2b.report import text
from pdebench_c2b.report.sheets import Entry, Sheet
from pdebench_c2b.report.tables import pretraining_notes, results_of
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.records import Result
from pdebench_c2b.results.reference import ShippedResult

_WINNERS_NOTE = (
    "The model with the lowest error at each n, with those that cannot be told from it or have too few seeds to "
    "say. Unranked and failed models take no part."
)


@dataclass(frozen=True)
class Standing:
    """The top of one table at one n."""

    n: int
    leaders: list[Line]
    """The best, and those not shown to be behind it, by rank."""
    verdict: str


def standings(table: Table) -> list[Standing]:
    """One for each n, rising."""
    return [_standing(table, n) for n in table.sizes]


def _standing(table: Table, n: int) -> Standing:
    ranked = [line for line in table.lines if n in line.cells and line.cells[n].rank]
    ranked.sort(key=lambda line: line.cells[n].error or 0)
    leaders = [
        line for line in ranked if (cell := line.cells[n]).rank == 1 or cell.tied or cell.too_few_seeds
    ]
    if len(ranked) < 2:
        verdict = "only model" if ranked else "no result"
    elif len(leaders) == 1:
        verdict = f"best of {len(ranked)}"
    else:
        verdict = "too few seeds" if any(line.cells[n].too_few_seeds for line in leaders) else "tie"
    return Standing(n, leaders, verdict)


def overview_sheet(tables: Mapping[str, Table]) -> Sheet:
    """The leaders at each table's smallest and largest n only, so that it fits a printed page."""
    rows: list[list[Entry | str]] = [
        [
            title if each.n == table.sizes[0] else "",
            ", ".join(line.label for line in each.leaders),
            each.verdict,
            str(each.n),
            text.error_text(each.leaders[0].cells[each.n]) if each.leaders else "",
        ]
        for title, table in tables.items()
        for each in standings(table)
        if each.n in (table.sizes[0], table.sizes[-1])
    ]
    notes = [
        _WINNERS_NOTE,
        *dict.fromkeys(note for table in tables.values() for note in pretraining_notes(table)),
    ]
    header = ["experiment", "leaders", "verdict", "n", "lowest error"]
    return Sheet("Who wins with the fewest and the most samples", header, rows, notes, text_columns=3)


def overview_records(tables: Mapping[str, Table]) -> list[dict[str, Any]]:
    """A row for each leader at every n."""
    return [
        {
            "experiment": title,
            "metric": table.metric.name,
            "n": each.n,
            "model": line.label,
            "error": line.cells[each.n].error,
            "verdict": each.verdict,
        }
        for title, table in tables.items()
        for each in standings(table)
        for line in each.leaders
    ]


def cost_sheet(title: str, table: Table) -> Sheet:
    """Error, times and parameters at each model's largest n."""
    rows: list[list[Entry | str]] = []
    for line in table.lines:
        cell = line.cells[n := max(line.cells)]
        times = cell.fit_seconds, cell.average(lambda result: result.predict_seconds)
        name = Entry(line.label, "unranked" * line.knows_the_pde)
        rows.append(
            [name, str(n), text.error_text(cell), *map(text.seconds, times), text.parameters_text(cell)]
        )
    header = ["model", "n", "error", "training", "one prediction", "parameters"]
    notes = ["Wall-clock times, the mean over seeds.", *timing_notes(table)]
    return Sheet(f"{title}: cost at each model's largest n", header, rows, notes)


def timing_notes(table: Table) -> list[str]:
    """The reasons, if any, why a table's training times cannot be compared."""
    notes = []
    if len(set(map(_origin, results_of(table.lines)))) > 1:
        notes.append(
            "Times of shipped reference results come from another machine; do not compare them with your own."
        )
    if any(line.trial.transfer for line in table.lines):
        notes.append("A transferred model's time leaves out its pretraining.")
    return notes


def provenance_sheet(title: str, table: Table) -> Sheet:
    """What each line rests on: its version, settings and seeds, and what validation chose at its largest n."""
    rows: list[list[Entry | str]] = []
    for line in table.lines:
        results, trial = results_of([line]), line.trial
        last, source = line.cells[max(line.cells)].results[0], trial.transfer and trial.transfer.source
        rows.append(
            [
                Entry(line.label, f"from {source.file} ({source.checksum[:8]})" if source else ""),
                trial.version,
                _settings(line),
                _distinct(result.trial.seed for result in results),
                _distinct(result.test_samples for result in results if result.failure is None),
                _distinct(result.package_version for result in results),
                _distinct(_origin(result) for result in results),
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
    """A row for each trial, so that every mean in the report can be recomputed."""
    return [
        {
            "model": line.label,
            "n": (trial := result.trial).n,
            "seed": trial.seed,
            "noise": trial.noise,
            "label_noise": trial.label_noise,
            "augment": trial.is_augmented,
            "metric": table.metric.name,
            "error": result.errors.get(table.metric.name),
            "failure": result.failure,
            "fit_seconds": None if result.failure else result.fit_seconds,
            "test_samples": None if result.failure else result.test_samples,
            "choice": result.choice,
            "settings": _settings(line),
            "version": trial.version,
            "package_version": result.package_version,
            "origin": _origin(result),
            "dataset": trial.data.file,
            "data": trial.data.checksum,
            "trial": trial.name,
        }
        for line in table.lines
        for result in results_of([line])
    ]


def dimension_sheet(datasets: Mapping[str, Table]) -> Sheet:
    """Each measured dataset's dimension, the slope that theory gives for it, and its projection floor."""
    rows = [
        [
            title,
            table.metric.name,
            str(table.trial.data.latents or ""),
            f"{measured.intrinsic_dimension:.1f}" if measured.intrinsic_dimension else "",
            "" if table.theory_slope is None else f"{table.theory_slope:.3f}",
            str(measured.d_low),
            text.percent(measured.projection_floor(table.metric.name)),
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


def dimension_records(datasets: Mapping[str, Table]) -> list[dict[str, Any]]:
    """A row of projection errors for each measured dataset and basis size."""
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


def _origin(result: Result) -> str:
    return "shipped reference" if isinstance(result, ShippedResult) else "this folder"


def _settings(line: Line) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(line.trial.settings.items())) or "defaults"


def _distinct(values: Iterable[Any]) -> str:
    return ", ".join(map(str, sorted(set(values))))
