"""The leaderboard as text: sheets with notes for readers, and records for programs."""

import csv
import functools
import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from pdebench_c2b.report import text
from pdebench_c2b.report.sheets import Entry, Sheet, as_latex, as_markdown, as_terminal
from pdebench_c2b.results.leaderboard import (
    TRACKS,
    Cell,
    Line,
    Robustness,
    Table,
    Track,
    robustness,
    simulated_twin,
)
from pdebench_c2b.results.metrics import METRICS
from pdebench_c2b.results.records import Keep, Result
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import percentage, printable

_RENDERERS = {"table": as_terminal, "markdown": as_markdown, "latex": as_latex}
_DRAW_SCORES = {"l2": "L2 error", "spread": "spread", "crps": "CRPS", "coverage": "coverage of 90% intervals"}
_EXPERIMENT_COLUMNS = (
    *("problem", "mesh", "dataset", "noise", "label_noise", "test_noise", "missing", "outliers", "augment"),
    *("track", "model", "version", "n", "metric"),
)
_RESULT_COLUMNS = "fit_seconds", "predict_seconds", "choice", "failure"
_KEPT_COLUMNS: dict[str, Keep] = {"predictions": "predictions", "checkpoint": "models"}
LEGEND = (
    "Mean, ± a 95% interval over seeds and test samples. #1 is the best at that n. "
    "A rank with = cannot be told from the best, and one with ? has too few seeds to say."
)
_RANK_KEY = "Means ± 95% intervals. Bold marks the best in a column, and those that cannot be told from it."
_UNCERTAINTY_KEY = (
    "The spread is the standard deviation of a model's draws, and should be near its error. CRPS scores the whole "
    "distribution, and lower is better. Coverage is how often the truth lies in the interval."
)
_TRANSFER_KEY = (
    "+finetune adapts a model from another mesh, and +interpolate interpolates its predictions. "
    "A plain name is trained on this mesh alone."
)


def formatted(tables: Sequence[Table], form: str, only_shifted: bool = False) -> str:
    """The whole leaderboard, in the `form` table, markdown, latex, csv or json. `only_shifted` is for `records`."""
    if form == "json":
        return json.dumps(records(tables, only_shifted), indent=1) + "\n"
    if form == "csv":
        return as_csv(records(tables, only_shifted))
    legend = r"% Needs \usepackage{booktabs,graphicx}." if form == "latex" else LEGEND
    return "\n".join([*map(_RENDERERS[form], all_sheets(tables)), legend, ""])


def all_sheets(tables: Sequence[Table]) -> list[Sheet]:
    """Each experiment's tracks, uncertainty and transfer costs, and then the robustness curves."""
    sheets: list[Sheet | None] = []
    for table in tables:
        if table.trial.corruption is None:
            sheets += [error_sheet(table, track) for track in TRACKS if table.track(track)]
            sheets += [uncertainty_sheet(table), transfer_sheet(table), measured_sheet(table, tables)]
    return [*filter(None, sheets), *map(robustness_sheet, robustness(tables))]


def error_sheet(table: Table, track: Track = "data") -> Sheet:
    """A row for each method of a track and a column for each n, with intervals, ranks and slopes."""
    lines = table.track(track)
    sizes = sorted({n for line in lines for n in line.cells})
    rows: list[list[Entry | str]] = [
        [line.label, _seeds(line), *(score_entry(line.cells.get(n)) for n in sizes), _slope_entry(line)]
        for line in lines
    ]
    if track == "physics" and (best := table.best_data_line):
        errors = (score_entry(best.cells.get(n), is_ranked=False) for n in sizes)
        rows.append([f"(best data-only: {best.label})", _seeds(best), *errors, _slope_entry(best)])
    baseline, shown = table.mean_predictor_errors(), functools.partial(text.value, table.metric)
    if baseline and not any(line.label == "mean" and len(line.cells) == len(sizes) for line in lines):
        rows.append(["(training mean)", "", *(number(shown, baseline.get(n)) for n in sizes), ""])
    if table.floor:
        floor = Entry(f"≈{text.percent(table.floor, 2)}", value=table.floor)
        rows.append(["(estimated floor)", "", *[floor] * len(sizes), ""])
    header = ["model", "seeds", *(f"n={n}" for n in sizes), "slope"]
    if all(line.slope is None for line in lines):
        header, rows = header[:-1], [row[:-1] for row in rows]
    is_first = lines[0] is table.lines[0]  # what holds for both tracks is said once
    title = f"{text.title(table)}{', physics track' * (track == 'physics')}: {table.metric.title}"
    notes = [*_comparison_notes(table) * is_first, *_model_notes(lines)]
    background = [*_data_notes(table), *_theory_notes(table)] * is_first
    return _ranked(Sheet(title, header, rows, notes, background=background), table)


def uncertainty_sheet(table: Table) -> Sheet | None:
    """The scores of the models that draw samples, each at its largest n. None if there are none."""
    rows = [
        [
            Entry(line.label),
            number(str, n),
            *(number(text.percent, cell.mean_of(each)) for each in _DRAW_SCORES),
        ]
        for line in table.lines
        if (cell := line.cells[n := max(line.cells)]).mean_of("crps") is not None
    ]
    header, title = ["model", "n", *_DRAW_SCORES.values()], f"{text.title(table)}: uncertainty"
    return Sheet(title, header, rows, key=_UNCERTAINTY_KEY) if rows else None


def robustness_sheet(curve: Robustness, only_n: int | None = None) -> Sheet:
    """A row for each method and n, and a column for each level of the corruption."""
    cells: dict[tuple[int, bool, bytes], dict[float, Cell]] = defaultdict(dict)
    labels = {}
    for level, table in curve.tables.items():
        for line in table.lines:
            labels[line.trial.curve_key] = Entry(line.label, "physics track" * line.knows_the_pde)
            for n, cell in line.cells.items():
                cells[n, line.knows_the_pde, line.trial.curve_key][level] = cell
    rows = [
        [labels[method], number(str, n), *(score_entry(by_level.get(level)) for level in curve.tables)]
        for (n, _, method), by_level in sorted(cells.items(), key=lambda item: item[0][:2])
        if only_n in (n, None) and any(curve.tables[level].trial.corruption for level in by_level)
    ]
    title = f"{text.fit_title(table)}: {table.metric.title} against {text.CORRUPTION_NAMES[curve.kind]}"
    failures = {
        f"{line.label} failed: {result.failure}"
        for table in curve.tables.values()
        for line in table.lines
        for result in results_of([line])
        if result.failure and table.trial.corruption
    }
    header = ["model", "n", *(f"{100 * level:g}%" for level in curve.tables)]
    return _ranked(Sheet(title, header, rows, sorted(failures)), table)


def measured_sheet(table: Table, tables: Iterable[Table]) -> Sheet | None:
    """Each method's score on simulations, beside that on the imported file of `table`. None if it lacks either."""
    if (twin := simulated_twin(table, tables)) is None:
        return None
    simulated = {line.trial.curve_key: line.cells for line in twin.lines}
    rows = [
        [
            Entry(line.label, "physics track" * line.knows_the_pde),
            number(str, n),
            score_entry(simulated.get(line.trial.curve_key, {}).get(n)),
            score_entry(line.cells[n]),
        ]
        for n in table.sizes
        for line in table.lines
        if n in line.cells
    ]
    title = f"{text.title(table)}: {table.metric.title}, simulated and measured"
    return _ranked(Sheet(title, ["model", "n", "simulated", "measured"], rows), table)


def transfer_sheet(table: Table) -> Sheet | None:
    """What each way of reaching the new mesh costs. None if the table holds no transfer."""
    rows = [
        [
            Entry(line.label),
            number(str, n),
            number(str, cell.pretrain or 0),
            Entry(text.error_text(cell), value=cell.error),
            number("{:,}".format, cell.parameters),
            number(text.seconds, cell.fit_seconds),
        ]
        for n in table.sizes
        for line in transfer_lines(table)
        if (cell := line.cells.get(n))
    ]
    header = ["model", "n", "pretrained on", "error", "parameters trained", "time on this mesh"]
    return Sheet(f"{text.title(table)}: cost of transfer", header, rows, key=_TRANSFER_KEY) if rows else None


def number(shown: Callable[[Any], str], value: float | None) -> Entry:
    """A cell that reads `shown(value)`, and is empty if there is no value."""
    return Entry("" if value is None else shown(value), value=value)


def is_leading(cell: Cell) -> bool:
    """Whether it is the best, or cannot be told from the best."""
    return cell.rank == 1 or cell.tied


def score_entry(cell: Cell | None, is_ranked: bool = True) -> Entry:
    """A mean with its interval, and with its rank unless it is shown outside its own contest."""
    if cell is None:
        return Entry("")
    entry = Entry(text.error_text(cell), text.interval_text(cell), value=cell.error)
    strong, mark = is_leading(cell), "†" * cell.too_few_seeds
    return replace(entry, strong=strong, rank=text.rank_text(cell), mark=mark) if is_ranked else entry


def transfer_lines(table: Table) -> list[Line]:
    """The lines that came from another mesh, and the same models trained on this one alone."""
    moved = {line.trial.model for line in table.lines if line.trial.transfer}
    return [line for line in table.lines if line.trial.model in moved]


def results_of(lines: Iterable[Line]) -> list[Result]:
    """Every size and seed of the lines, failed ones included."""
    return [result for line in lines for cell in line.cells.values() for result in cell.results]


def _ranked(sheet: Sheet, table: Table) -> Sheet:
    """With the key to its score entries."""
    has_marks = any(entry.mark for row in sheet.entries() for entry in row)
    key = _RANK_KEY + " † marks those with too few seeds to say." * has_marks
    return replace(sheet, key=key, is_percent=text.is_percent(table.metric))


def _seeds(line: Line) -> Entry:
    counts = {len(cell.results) for cell in line.cells.values()}
    return Entry(f"{min(counts)}–{max(counts)}" if len(counts) > 1 else str(*counts), value=min(counts))


def _slope_entry(line: Line) -> Entry:
    interval = "" if line.slope_low is None else f"[{line.slope_low:z.2f}, {line.slope_high:z.2f}]"
    return replace(number("{:z.2f}".format, line.slope), detail=interval)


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
    if measured and (lost := table.projection_floor) is not None:
        notes.append(f"Projection floor with {measured.d_low} basis functions: {text.percent(lost)}.")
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


def _model_notes(lines: Sequence[Line]) -> list[str]:
    by_age = sorted(results_of(lines), key=lambda result: result.finished)
    latest = {result.trial.model: result.trial.version for result in by_age}
    edited = {line.trial.model for line in lines if line.trial.version != latest[line.trial.model]}
    notes = [f"The newest trials of {model} here are of version {latest[model]}." for model in sorted(edited)]
    for line in lines:
        label, last = line.label, line.cells[n := max(line.cells)]
        if errors := last.field_errors:
            notes.append(f"{label} at n = {n}, field by field: {', '.join(map(text.percent, errors))}.")
        if failure := next((result.failure for result in results_of([line]) if result.failure), None):
            notes.append(f"{label} failed: {failure}")
        if last.is_partial:
            count = last.results[0].test_samples
            notes.append(f"{label} was scored on the first {count} test samples only, so it is not ranked.")
        if last.fit_solves or last.predict_solves:
            time = f" and {text.seconds(last.predict_seconds)}" if last.predict_seconds else ""
            notes.append(
                f"{label} at n = {n} took {last.fit_solves:,.0f} solves to fit, and "
                f"{last.predict_solves:,.0f} solves{time} to predict a sample."
            )
    if any(line.trial.external for line in lines):
        notes.append("An external row scores predictions that were made elsewhere, from exported samples.")
    return notes


def records(tables: Sequence[Table], only_shifted: bool = False) -> list[dict[str, Any]]:
    """A flat row for each table, method and n. Errors are fractions, and what is unknown is None.

    `only_shifted` leaves out the tables that were scored on their own test samples, if there are others.
    """
    rows = []
    for table in [each for each in tables if only_shifted and each.trial.test_data] or tables:
        twin = simulated_twin(table, tables)
        simulated = {line.trial.curve_key: line.cells for line in twin.lines} if twin else {}
        for line in table.lines:
            errors = {n: cell.error for n, cell in simulated.get(line.trial.curve_key, {}).items()}
            rows += [
                _record(table, line, n, cell) | {"simulated_error": errors.get(n)}
                for n, cell in line.cells.items()
            ]
    return rows


def _record(table: Table, line: Line, n: int, cell: Cell) -> dict[str, Any]:
    trial, data = line.trial, line.trial.data
    return {
        "problem": data.problem,
        "mesh": data.mesh,
        "noise": trial.noise,
        "model": line.label,
        "n": n,
        "seeds": len(cell.results),
        "metric": table.metric.name,
        "error": cell.error,
        "ci_low": cell.interval[0],
        "ci_high": cell.interval[1],
        "fit_seconds": cell.fit_seconds,
        "parameters": cell.parameters,
        "stored_values": cell.stored_values,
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
        "test_noise": trial.scored_noise,
        "missing": trial.missing,
        "outliers": trial.outliers,
        "track": line.track,
        "external": trial.external,
        "floor": table.floor,
        "augment": trial.is_augmented,
        "region": text.region_text(data.region),
        "pretrain_n": cell.pretrain,
        "test_samples": cell.results[0].test_samples,
        "predict_seconds": cell.predict_seconds,
        "fit_solves": cell.fit_solves,
        "predict_solves": cell.predict_solves,
        **{score: cell.mean_of(score) for score in ("crps", "coverage", "spread")},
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


def trial_records(tables: Sequence[Table], store: Store) -> list[dict[str, Any]]:
    """A row for each trial. It has every stored score, and the paths of its kept files."""
    return [
        trial_record(table, line, result)
        | {"training_curves": {name: dict(curve) for name, curve in result.training_curves.items()}}
        | {
            column: store.kept_path(result.trial, kind) if store.has(result.trial, kind) else None
            for column, kind in _KEPT_COLUMNS.items()
        }
        for table in tables
        for line in table.lines
        for result in results_of([line])
    ]


def trial_record(table: Table, line: Line, result: Result) -> dict[str, Any]:
    """The experiment, scores and times of one of the line's results."""
    shared = _record(table, line, result.trial.n, line.cells[result.trial.n])
    return (
        {key: shared[key] for key in _EXPERIMENT_COLUMNS}
        | {"seed": result.trial.seed, "error": result.errors.get(table.metric.name)}
        | {name: result.errors.get(name) for name in (*METRICS, "spread")}
        | {key: getattr(result, key) for key in _RESULT_COLUMNS}
    )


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
