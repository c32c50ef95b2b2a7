"""Tables of what the errors rest on: costs, provenance, and the measured properties of the data."""

from collections.abc import Iterable, Mapping
from typing import Any

from pdebench_c2b.bench.leaderboard import Line, Table
from pdebench_c2b.bench.records import Result
from pdebench_c2b.bench.reference import ShippedResult
from pdebench_c2b.report import text
from pdebench_c2b.report.sheets import Entry, Sheet

OWN, SHIPPED = "this folder", "shipped reference"
MIXED_TIMES = (
    "Times of shipped reference results come from another machine; do not compare them with your own."
)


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
        name = Entry(line.label, "reference" * line.is_reference)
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
