"""The leaderboard as text: sheets with notes for readers, and records for programs."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

from pdebench_c2b.report import text
from pdebench_c2b.report.sheets import Entry, Sheet, as_latex, as_markdown, as_terminal
from pdebench_c2b.results.leaderboard import Cell, Line, Table
from pdebench_c2b.results.records import Result
from pdebench_c2b.runtime.console import percentage, printable

_RENDERERS = {"table": as_terminal, "markdown": as_markdown, "latex": as_latex}
LEGEND = (
    "Mean error, ± a 95% interval over seeds and test samples. #1 is the lowest error at that n. "
    "A rank with = cannot be told from the best, and one with ? has too few seeds to say."
)


def formatted(tables: Sequence[Table], form: str) -> str:
    """The whole leaderboard, in the `form` table, markdown, latex, csv or json."""
    if form == "json":
        return json.dumps(records(tables), indent=1) + "\n"
    if form == "csv":
        return as_csv(records(tables))
    sheets = [sheet for table in tables for sheet in (error_sheet(table), transfer_sheet(table)) if sheet]
    legend = f"% {LEGEND}\n% Needs \\usepackage{{booktabs,graphicx}}." if form == "latex" else LEGEND
    return "\n".join([*map(_RENDERERS[form], sheets), legend, ""])


def error_sheet(table: Table) -> Sheet:
    """A row for each method and a column for each n, with intervals, ranks and slopes."""
    sizes = table.sizes
    rows: list[list[Entry | str]] = [
        [line.label, _seeds(line), *(_error_entry(line.cells.get(n)) for n in sizes), _slope_entry(line)]
        for line in table.lines
    ]
    if not any(line.label == "mean" and len(line.cells) == len(sizes) for line in table.lines):
        baseline = table.mean_predictor_errors()
        rows.append(["(training mean)", "", *(text.percent(baseline.get(n)) for n in sizes), ""])
    header = ["model", "seeds", *(f"n={n}" for n in sizes), "slope"]
    if all(line.slope is None for line in table.lines):
        header, rows = header[:-1], [row[:-1] for row in rows]
    notes = [*_data_notes(table), *_theory_notes(table), *_comparison_notes(table), *_model_notes(table)]
    return Sheet(f"{text.title(table)}: {text.METRIC_NAMES[table.metric]}", header, rows, notes)


def transfer_sheet(table: Table) -> Sheet | None:
    """What each way of reaching the new mesh costs. None if the table holds no transfer."""
    rows = [
        [
            line.label,
            str(n),
            str(cell.pretrain or 0),
            text.error_text(cell),
            text.parameters_text(cell),
            text.seconds(cell.fit_seconds),
        ]
        for n in table.sizes
        for line in transfer_lines(table)
        if (cell := line.cells.get(n))
    ]
    header = ["model", "n", "pretrained on", "error", "parameters trained", "time on this mesh"]
    return Sheet(f"{text.title(table)}: cost of transfer", header, rows) if rows else None


def transfer_lines(table: Table) -> list[Line]:
    """The lines that came from another mesh, and the same models trained on this one alone."""
    moved = {line.trial.model for line in table.lines if line.trial.transfer}
    return [line for line in table.lines if line.trial.model in moved]


def results_of(lines: Iterable[Line]) -> list[Result]:
    """Every size and seed of the lines, failed ones included."""
    return [result for line in lines for cell in line.cells.values() for result in cell.results]


def _seeds(line: Line) -> str:
    counts = {len(cell.results) for cell in line.cells.values()}
    return f"{min(counts)}–{max(counts)}" if len(counts) > 1 else str(*counts)


def _error_entry(cell: Cell | None) -> Entry:
    if cell is None:
        return Entry("")
    interval = "" if cell.half_width is None else f"±{text.percent(cell.half_width, 2)}"
    detail = f"{interval} {text.rank_text(cell)}".strip()
    return Entry(text.error_text(cell), detail, strong=cell.rank == 1 or cell.tied)


def _slope_entry(line: Line) -> Entry:
    interval = "" if line.slope_low is None else f"[{line.slope_low:z.2f}, {line.slope_high:z.2f}]"
    return Entry("" if line.slope is None else f"{line.slope:z.2f}", interval)


def _data_notes(table: Table) -> list[str]:
    data = table.data
    # Results of format version 1 do not record the size of the test set.
    tested = (table.trial.test_data or data).n_test or max(
        each.test_samples for each in results_of(table.lines)
    )
    notes = [f"Data: {text.data_text(table)}, with {data.n_train} training and {tested} test samples."]
    if data.latents:
        notes.append(f"Discretization error of the data: {percentage(data.discretization_error)}.")
    return notes


def _theory_notes(table: Table) -> list[str]:
    notes, latents, measured = [], table.data.latents, table.diagnostics
    if table.theory_slope is not None:
        known = [f"{latents} latents"] if latents else []
        if measured and measured.intrinsic_dimension:
            known.append(f"estimated dimension {measured.intrinsic_dimension:.1f}")
        notes.append(
            f"Slope in Theorem 2 of the C2BNet paper: {table.theory_slope:.3f} ({'; '.join(known)})."
        )
    if measured and table.floor is not None:
        notes.append(f"Projection floor with {measured.d_low} basis functions: {text.percent(table.floor)}.")
    return notes


def _comparison_notes(table: Table) -> list[str]:
    notes = []
    if (n_train := table.data.n_train) in table.sizes:
        notes.append(f"At n = {n_train} all seeds share one training set, so intervals leave out its effect.")
    ranked = [[line.cells[n] for line in table.lines if line.competes_at(n)] for n in table.sizes]
    if any(len({len(cell.results) for cell in cells}) > 1 for cells in ranked):
        notes.append("Each model is compared with the best on the seeds that both have.")
    return notes + pretraining_notes(table)


def pretraining_notes(table: Table) -> list[str]:
    """A sentence for each line that was pretrained on a fixed number of samples, and not on its own n."""
    return [
        f"{line.label} was pretrained on {transfer.pretrain} samples of mesh {transfer.source.mesh}, "
        "so it is not ranked at a smaller n."
        for line in table.lines
        if (transfer := line.trial.transfer) and transfer.pretrain
    ]


def _model_notes(table: Table) -> list[str]:
    by_age = sorted(results_of(table.lines), key=lambda result: result.finished)
    latest = {result.trial.model: result.trial.version for result in by_age}
    edited = {line.trial.model for line in table.lines if line.trial.version != latest[line.trial.model]}
    notes = [f"The newest trials of {model} here are of version {latest[model]}." for model in sorted(edited)]
    for line in table.lines:
        results = results_of([line])
        if errors := line.cells[n := max(line.cells)].field_errors:
            notes.append(f"{line.label} at n = {n}, field by field: {', '.join(map(text.percent, errors))}.")
        if failure := next((result.failure for result in results if result.failure), None):
            notes.append(f"{line.label} failed: {failure}")
        elif line.knows_the_pde:
            cost = text.seconds(sum(result.predict_seconds for result in results) / len(results))
            scope = f"scored on the first {results[0].test_samples} test samples, at {cost} a sample"
            notes.append(f"{line.label} knows the PDE and is not ranked: {scope}.")
    return notes


def records(tables: Sequence[Table]) -> list[dict[str, Any]]:
    """A flat row for each table, method and n. Errors are fractions, and what is unknown is None."""
    return [
        _record(table, line, n, cell)
        for table in tables
        for line in table.lines
        for n, cell in line.cells.items()
    ]


def _record(table: Table, line: Line, n: int, cell: Cell) -> dict[str, Any]:
    trial, data = line.trial, line.trial.data
    return {
        "problem": data.problem,
        "mesh": data.mesh,
        "noise": trial.noise,
        "model": line.label,
        "n": n,
        "seeds": len(cell.results),
        "metric": table.metric,
        "error": cell.error,
        "ci_low": cell.interval[0],
        "ci_high": cell.interval[1],
        "fit_seconds": cell.fit_seconds,
        "parameters": cell.parameters,
        "rank": cell.rank,
        "tied": cell.tied,
        "too_few_seeds": cell.too_few_seeds,
        "failed": cell.failed,
        "mean_error": cell.mean_predictor_error,
        "slope": line.slope,
        "slope_low": line.slope_low,
        "slope_high": line.slope_high,
        "theory_slope": table.theory_slope,
        "label_noise": trial.label_noise,
        "test_noise": trial.noise if trial.test_noise is None else trial.test_noise,
        "augment": trial.is_augmented,
        "region": text.region_text(data.region),
        "pretrain_n": cell.pretrain,
        "test_samples": cell.results[0].test_samples,
        "predict_seconds": cell.average(lambda result: result.predict_seconds),
        "reference": line.knows_the_pde,
        "device": ", ".join(sorted({result.device for result in cell.results} - {""})),
        "version": trial.version,
        "dataset": data.file,
        "train_samples": data.n_train,
        "discretization_error": table.data.discretization_error,
        "field_errors": " ".join(map(str, cell.field_errors)),
        "data": data.checksum,
        "test_data": trial.test_data.checksum if trial.test_data else "",
        "source_data": trial.transfer.source.checksum if trial.transfer else "",
    }


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    """At least one row, all with the same keys. No text in it runs as a spreadsheet formula."""
    stream = io.StringIO()
    writer = csv.DictWriter(stream, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _spreadsheet_value(value) for key, value in row.items()} for row in rows)
    return stream.getvalue()


def _spreadsheet_value(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text that starts like a formula."""
    if not isinstance(value, str):
        return value
    value = printable(value)
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
