"""The page's tables beside the leaderboard: who wins where, costs, augmentation, provenance and dimension.

Each is a sheet for readers, and rows with all their digits for its CSV file. Mappings of tables are keyed by title.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pdebench_c2b.report import text
from pdebench_c2b.report.sheets import Entry, Sheet
from pdebench_c2b.report.style import Palette
from pdebench_c2b.report.tables import (
    is_leading,
    number,
    pretraining_notes,
    results_of,
    score_entry,
    trial_record,
)
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.metrics import METRICS
from pdebench_c2b.results.records import Result
from pdebench_c2b.results.reference import ShippedResult
from pdebench_c2b.results.statistics import ROUNDING_ERROR

_SCORES = [METRICS[name] for name in ("l1", "l2", "max", "ssim", "psnr")]
_LEADERS_NOTE = "The best model is named with those that cannot be told from it."


@dataclass(frozen=True)
class Standing:
    """The top of a table's first track at one n."""

    n: int
    leaders: list[Line]
    """The best and those that are tied with it, by rank."""
    behind: list[Line]
    verdict: str

    @property
    def names(self) -> str:
        return ", ".join(line.label for line in self.leaders)


def standings(table: Table) -> list[Standing]:
    """One for each n, rising. They are of the data-only track, unless the table has only the other."""
    lines = table.track(table.lines[0].track)
    return [_standing(lines, n) for n in sorted({n for line in lines for n in line.cells})]


def _standing(lines: list[Line], n: int) -> Standing:
    ranked = [line for line in lines if n in line.cells and line.cells[n].rank]
    ranked.sort(key=lambda line: (not is_leading(line.cells[n]), line.cells[n].rank))
    count = sum(is_leading(line.cells[n]) for line in ranked)
    if len(ranked) < 2:
        verdict = "only model" if ranked else "no result"
    elif any(line.cells[n].too_few_seeds for line in ranked):
        verdict = "too few seeds to be sure"
    else:
        verdict = "tie" if count > 1 else f"best of {len(ranked)}"
    return Standing(n, ranked[:count], ranked[count:], verdict)


def answers(table: Table, palette: Palette) -> dict[str, Entry]:
    """A reader's first questions, answered at the largest n with a contest. An empty entry has no answer."""
    top = max(standings(table), key=lambda each: (min(2, len(each.leaders + each.behind)), each.n))
    best = top.leaders[0].cells[top.n] if top.leaders else None
    score = lead = cost = floor = Entry("")
    if best and best.error is not None:
        score = Entry(text.error_text(best), f"at n={top.n}", value=best.error)
        cost = number(text.seconds, best.fit_seconds)
        if len(top.leaders) > 1 and best.fit_seconds is not None:
            cost = replace(cost, detail=top.leaders[0].label)
        if top.behind and (error := top.behind[0].cells[top.n].error) is not None:
            rival = f"{top.behind[0].label}, at {text.value(table.metric, error)}"
            if not table.metric.is_error:
                lead = replace(
                    number(partial(text.value, table.metric), abs(error - best.error)), detail=rival
                )
            elif best.error > ROUNDING_ERROR:  # a ratio to rounding error would mean nothing
                lead = replace(number(text.times, error / best.error), detail=rival)
        if table.floor:
            distance = f"the best has {text.times(best.error / table.floor, 2)} that"
            floor = Entry(f"≈{text.percent(table.floor, 2)}", distance, value=table.floor)
    return {
        "best model": Entry(
            top.names, top.verdict + ", physics track" * table.lines[0].knows_the_pde, strong=True
        ),
        "its score": score,
        "lead over the next": lead,
        "its training": cost,
        "floor (estimate)": floor,
        "with the equation": _best_of(table, table.track("physics") if table.track("data") else []),
        "yours": _best_of(table, list(filter(palette.is_own, table.lines))),
    }


def _best_of(table: Table, lines: list[Line]) -> Entry:
    """The first of `lines` at its largest n, with its place in its track."""
    if not lines:
        return Entry("")
    cell = lines[0].cells[n := max(lines[0].cells)]
    rivals = sum(bool(n in line.cells and line.cells[n].rank) for line in table.track(lines[0].track))
    place = f", rank {cell.rank} of {rivals}" * bool(cell.rank and rivals > 1) + " (tied)" * cell.tied
    return Entry(text.error_text(cell), f"{lines[0].label}{place} at n={n}", value=cell.error)


def summary_sheet(tables: Mapping[str, Table], palette: Palette) -> Sheet:
    """The `answers` for each experiment."""
    rows = [
        {"experiment": Entry(title, table.metric.title)} | answers(table, palette)
        for title, table in tables.items()
    ]
    return _filled("The best model in each experiment", rows, [_LEADERS_NOTE], text_columns=2)


def overview_sheet(tables: Mapping[str, Table]) -> Sheet:
    """The leaders of each experiment at each of its sizes."""
    rows = []
    for title, table in tables.items():
        row = {"experiment": Entry(title)}
        for at, each in enumerate(standings(table), start=1):
            score = f"{text.error_text(each.leaders[0].cells[each.n])}, " if each.leaders else ""
            row[f"size {at}"] = Entry(each.names, f"n={each.n}: {score}{each.verdict}")
        rows.append(row)
    notes = dict.fromkeys(note for table in tables.values() for note in pretraining_notes(table))
    return _filled(
        "The best model at each n", rows, [_LEADERS_NOTE, *notes], text_columns=max(map(len, rows))
    )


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
            "floor": table.floor,
        }
        for title, table in tables.items()
        for each in standings(table)
        for line in each.leaders
    ]


def cost_sheet(title: str, table: Table) -> Sheet:
    """Error, times and sizes at each model's largest n."""
    rows = []
    for line in table.lines:
        cell = line.cells[n := max(line.cells)]
        counts = {
            "parameters": cell.parameters,
            "stored values": cell.stored_values or None,
            "solves to fit": cell.fit_solves or None,
            "solves to predict": cell.predict_solves or None,
        }
        row = {
            "model": Entry(line.label, "physics track" * line.knows_the_pde),
            "n": number(str, n),
            "score": Entry(text.error_text(cell), value=cell.error),
            "training": number(text.seconds, cell.fit_seconds),
            "one prediction": number(text.seconds, cell.predict_seconds),
        }
        rows.append(row | {name: number("{:,.0f}".format, count) for name, count in counts.items()})
    notes = ["Wall-clock times, the mean over seeds.", *timing_notes(table)]
    return _filled(f"{title}: {table.metric.title} and cost at each model's largest n", rows, notes)


def scores_sheet(title: str, table: Table) -> Sheet:
    """The stored scores of each model's predictions, at its largest n."""
    rows = []
    for line in table.lines:
        cell = line.cells[n := max(line.cells)]
        scores = {each.title: number(partial(text.value, each), cell.mean_of(each.name)) for each in _SCORES}
        rows.append({"model": Entry(line.label), "n": number(str, n)} | scores)
    return _filled(f"{title}: scores at each model's largest n", rows, [])


def augmentation_sheet(title: str, plain: Table, augmented: Table) -> Sheet:
    """The models of both tables, each at the largest n that it has in both."""
    rows, before = [], {line.label: line.cells for line in plain.lines}
    for line in augmented.lines:
        if n := max(line.cells.keys() & before.get(line.label, {}).keys(), default=0):
            cells = {"plain": before[line.label][n], "augmented": line.cells[n]}
            scores = {name: score_entry(cell, is_ranked=False) for name, cell in cells.items()}
            rows.append({"model": Entry(line.label), "n": number(str, n)} | scores)
    return _filled(f"{title}: {plain.metric.title} without and with augmentation", rows, [])


def _filled(title: str, rows: list[dict[str, Entry]], notes: list[str], text_columns: int = 1) -> Sheet:
    """A sheet of the columns that have anything in them."""
    names = dict.fromkeys(name for row in rows for name in row)
    header = [name for name in names if any(row.get(name, Entry("")) != Entry("") for row in rows)]
    return Sheet(title, header, [[row.get(name, "") for name in header] for row in rows], notes, text_columns)


def timing_notes(table: Table) -> list[str]:
    """The reasons, if any, why a table's training times cannot be compared."""
    notes = []
    if any(isinstance(result, ShippedResult) for result in results_of(table.lines)):
        notes.append("Shipped reference results have no times. Run a model yourself to time it beside yours.")
    if any(line.trial.transfer for line in table.lines):
        notes.append("A transferred model's time leaves out its pretraining.")
    return notes


def provenance_sheet(title: str, table: Table) -> Sheet:
    """What each line rests on: its version, settings and seeds, and what validation chose at its largest n."""
    rows = []
    for line in table.lines:
        results, trial = results_of([line]), line.trial
        last, source = line.cells[max(line.cells)].results[0], trial.transfer and trial.transfer.source
        rows.append(
            {
                "model": Entry(line.label, f"from {source.file} ({source.checksum[:8]})" if source else ""),
                "version": Entry(trial.version),
                "settings": Entry(_settings(line)),
                "seeds": _distinct(result.trial.seed for result in results),
                "test samples": _distinct(
                    result.test_samples for result in results if result.failure is None
                ),
                "package": _distinct(result.package_version for result in results),
                "results": _distinct(map(_origin, results)),
                "validation chose": Entry(
                    last.choice, f"n = {last.trial.n}, seed {last.trial.seed}" * bool(last.choice)
                ),
            }
        )
    notes = [f"Data: {text.data_text(table)}.", f"Protocol version {table.trial.protocol}."]
    return _filled(f"{title}: provenance", rows, notes, text_columns=len(rows[0]))


def provenance_records(table: Table) -> list[dict[str, Any]]:
    """A row for each trial, so that every mean in the report can be recomputed."""
    return [
        trial_record(table, line, result)
        | {"test_samples": result.test_samples, "settings": _settings(line), "origin": _origin(result)}
        | {"package_version": result.package_version, "data": table.data.checksum, "trial": result.trial.name}
        | dict.fromkeys(["fit_seconds", "predict_seconds", "test_samples"] if result.failure else [])
        for line in table.lines
        for result in results_of([line])
    ]


def dimension_sheet(datasets: Mapping[str, Table]) -> Sheet:
    """Each measured dataset's dimension, the slope that theory gives for it, and its projection floor."""
    rows = [
        {
            "data": Entry(title),
            "metric": Entry(table.data.metric),
            "latents": number(str, table.data.latents or None),
            "estimated dimension": number("{:.1f}".format, measured.intrinsic_dimension),
            "Theorem 2's slope": number("{:.3f}".format, table.theory_slope),
            "d_low": number(str, measured.d_low),
            "projection floor": number(text.percent, measured.projection_floor(table.data.metric)),
        }
        for title, table in datasets.items()
        if (measured := table.diagnostics)
    ]
    note = (
        "The dimension of the noise-free observations is Levina and Bickel's estimate, with MacKay and Ghahramani's "
        "averaging; it runs low in high dimensions. Theorem 2's slope is -1/(2+d), with d the number of latents where "
        "that is known. The projection floor is the error that d_low principal components leave."
    )
    return _filled("Intrinsic dimension and projection floor", rows, [note], text_columns=2)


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


def _distinct(values: Iterable[Any]) -> Entry:
    return Entry(", ".join(map(str, sorted(set(values)))))
