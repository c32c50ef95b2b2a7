"""The leaderboard in each of its formats."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from pdebench_c2b.report import text
from pdebench_c2b.report.sheets import Entry, Sheet, as_latex, as_markdown, as_terminal
from pdebench_c2b.results.leaderboard import Cell, Line, Table
from pdebench_c2b.runtime.console import printable

RENDERERS = {"table": as_terminal, "markdown": as_markdown, "latex": as_latex}
LEGEND = (
    "Mean error, ± a 95% interval over seeds and test samples. #1 is the lowest error at that n. "
    "= cannot be told from the best. ? has too few seeds to say."
)


def records(tables: Sequence[Table]) -> list[dict[str, Any]]:
    """One for each method and n."""
    return [
        _record(table, line, n, cell)
        for table in tables
        for line in table.lines
        for n, cell in line.cells.items()
    ]


def formatted(tables: Sequence[Table], form: str) -> str:
    if form == "json":
        return json.dumps(records(tables), indent=1) + "\n"
    if form == "csv":
        return as_csv(records(tables))
    sheets = [sheet for table in tables for sheet in (error_sheet(table), transfer_sheet(table)) if sheet]
    legend = {"latex": f"% {LEGEND}\n% Needs \\usepackage{{booktabs,graphicx}}."}.get(form, LEGEND)
    return "\n".join([*map(RENDERERS[form], sheets), legend, ""])


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    stream = io.StringIO()
    writer = csv.DictWriter(stream, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _spreadsheet_value(value) for key, value in row.items()} for row in rows)
    return stream.getvalue()


def error_sheet(table: Table) -> Sheet:
    sizes = table.sizes
    rows: list[list[Entry | str]] = [
        [
            line.label,
            text.seeds_text(line),
            *(_entry(line.cells.get(n)) for n in sizes),
            Entry(*text.slope_text(line)),
        ]
        for line in table.lines
    ]
    if not any(line.label == "mean" and len(line.cells) == len(sizes) for line in table.lines):
        baseline = table.mean_predictor_errors()
        rows.append(["(training mean)", "", *(text.percent(baseline.get(n)) for n in sizes), ""])
    header = ["model", "seeds", *(f"n={n}" for n in sizes), "slope"]
    if all(line.slope is None for line in table.lines):
        header, rows = header[:-1], [row[:-1] for row in rows]
    return Sheet(f"{text.title(table)}: {text.METRIC_NAMES[table.metric]}", header, rows, text.notes(table))


def transfer_sheet(table: Table) -> Sheet | None:
    """What each way of reaching the new mesh costs, where a table holds transfers."""
    moved = {line.trial.model for line in table.lines if line.trial.transfer}
    rows = [
        [
            line.label,
            str(n),
            str(cell.pretrain or 0),
            text.error_text(cell),
            _count(cell),
            text.seconds(cell.fit_seconds),
        ]
        for n in table.sizes
        for line in table.lines
        if line.trial.model in moved and (cell := line.cells.get(n))
    ]
    header = ["model", "n", "pretrained on", "error", "parameters trained", "time on this mesh"]
    return Sheet(f"{text.title(table)}: cost of transfer", header, rows) if rows else None


def _count(cell: Cell) -> str:
    return "" if cell.parameters is None else f"{cell.parameters:,}"


def _entry(cell: Cell | None) -> Entry:
    if cell is None:
        return Entry("")
    detail = f"{text.interval_text(cell)} {text.rank_text(cell)}".strip()
    return Entry(text.error_text(cell), detail, strong=cell.rank == 1 or cell.tied)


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


def _spreadsheet_value(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    value = printable(value)
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
