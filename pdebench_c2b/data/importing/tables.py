"""CSV tables as people save them. What is skipped is reported, and what is in doubt is refused."""

import collections
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from pdebench_c2b.data.importing.cells import Row, as_numbers, decimal_mark, is_number, is_word, read_rows
from pdebench_c2b.data.importing.stored import Stored
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.settings import choice

_MARKS = {"point": ".", "comma": ","}
_LABEL_HEADINGS = {"", "#", "id", "idx", "index", "row", "sample", "sample_id", "sample id", "unnamed: 0"}


@dataclass(frozen=True)
class TableOptions:
    """None leaves a question to the table, where the table settles it."""

    header: bool | None = None
    row_labels: bool | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        for key in "header", "row_labels":
            if not isinstance(getattr(self, key), bool | None):
                raise BenchError(f"{key} must be True, False or None, not {getattr(self, key)!r}.")
        if self.decimal is not None:
            object.__setattr__(self, "decimal", choice("decimal", self.decimal, Literal["point", "comma"]))


def open_table(path: Path, options: TableOptions) -> Stored:
    mark = _MARKS.get(options.decimal or "")
    rows, delimiter = read_rows(path, mark)
    if not (widths := [len(cells) for _, cells in rows if any(map(is_number, cells))]):
        found = f" (line {rows[-1].line} starts with {rows[-1].cells[0][:40]!r})" if rows else ""
        raise BenchError(f"{path} holds no numbers{found}; save plain numbers, one sample a row.")
    width = collections.Counter(reversed(widths)).most_common(1)[0][0]
    heading, rows = _split_heading(rows, width)
    header = heading[-1].cells if heading and len(heading[-1].cells) >= width else []
    margin = min(next(at for at, cell in enumerate(cells) if cell) for _, cells in rows)
    if any(header[:margin]):
        margin = 0  # a named column without values is missing, not a margin
    header, rows = header[margin:], [Row(line, cells[margin:]) for line, cells in rows]
    if not header and len(rows) > 1 and _starts_with_header(rows, options.header, path):
        heading, header, rows = [*heading, rows[0]], rows[0].cells, rows[1:]
    labels: tuple[str, ...] = ()
    if width > margin + 1 and _starts_with_labels(rows, header, options.row_labels, path):
        labels = tuple(cells[0] for _, cells in rows)
        margin, rows = margin + 1, [Row(line, cells[1:]) for line, cells in rows]
    if len(header) > width - margin + bool(labels) and delimiter != " ":
        width = len(header) + margin - bool(labels)  # likewise for the last columns
    mark = mark or decimal_mark(rows, delimiter, path)
    values = np.array([_row_values(row, width - margin, margin, mark, path) for row in rows])
    skipped = [f"the heading, up to line {heading[-1].line}"] if heading else []
    skipped += ["the row labels in the first column"] * bool(labels)
    if gaps := rows[-1].line - rows[0].line + 1 - len(rows):
        skipped.append(f"{gaps} lines without values between the rows")
    remarks = (f"{path}: skipped {' and '.join(skipped)}",) if skipped else ()
    return replace(Stored.of(values), remarks=remarks, row_labels=labels)


def _split_heading(rows: list[Row], width: int) -> tuple[list[Row], list[Row]]:
    """Titles and names above the data. A first sample with a bad cell stays in the data, to be refused."""
    start = 0
    for position, (_, cells) in enumerate(rows):
        if any(map(is_word, cells)) and not any(map(is_number, cells)):
            start = position + 1
        elif len(cells) >= width or is_number(cells[0]):
            break
    return rows[:start], rows[start:]


def _starts_with_header(rows: list[Row], stated: bool | None, path: Path) -> bool:
    """Whether the first row names the columns although it holds numbers."""
    if stated is not None:
        return stated
    line, cells = rows[0]
    has_corner = not is_number(cells[0])
    names, others = cells[has_corner:], [row.cells[has_corner:] for row in rows[1:50]]
    has_fractions = any(not cell.lstrip("+-").isdigit() for row in others for cell in row)
    is_pandas = (has_corner and not is_word(rows[1].cells[0])) or (len(names) > 2 and has_fractions)
    if _counts(names) and is_pandas:
        return True
    if _counts(names) or _is_ruler(names, others):
        raise BenchError(
            f"{path}, line {line}: {_preview(cells)} may name the columns or be values; "
            "say --header or --no-header, or give the columns names that start with a letter."
        )
    return False


def _starts_with_labels(rows: list[Row], header: list[str], stated: bool | None, path: Path) -> bool:
    if stated is not None:
        return stated
    column = [cells[0] for _, cells in rows]
    if (header and header[0].lower() in _LABEL_HEADINGS) or (len(rows) > 1 and all(map(is_word, column))):
        return True
    others = [list(other) for other in zip(*(cells[1:50] for _, cells in rows), strict=False)]
    if (len(rows) > 1 and _counts(column)) or _is_ruler(column, others):
        raise BenchError(
            f"{path}, from line {rows[0].line}: the first column ({_preview(column)}) may label the rows or "
            "be values; say --row-labels or --no-row-labels, or head it 'index'."
        )
    return False


def _counts(cells: list[str]) -> bool:
    return bool(cells) and all(cell == str(at) for at, cell in enumerate(cells))


def _is_ruler(cells: list[str], others: list[list[str]]) -> bool:
    """Whether these cells, and no others, rise as numbering or coordinates do."""

    def rises(cells: list[str]) -> bool:
        with np.errstate(all="ignore"):
            steps = np.diff(as_numbers([cell.replace(",", ".") for cell in cells], "."))
        if len(steps) < 2 or not (steps > 0).all():
            return False
        return len(steps) >= 7 or np.allclose(steps, steps[0], rtol=1e-3, atol=0)

    is_numbering = len(cells) > 2 and _counts(["0", *cells])
    return is_numbering or (rises(cells) and not any(map(rises, others)))


def _preview(cells: list[str]) -> str:
    return ", ".join(repr(cell[:20]) for cell in cells[:3]) + ", …" * (len(cells) > 3)


def _row_values(row: Row, width: int, margin: int, mark: str, path: Path) -> Array:
    values = as_numbers(row.cells, mark)
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        cell = row.cells[bad[0]]
        problem = f"{cell[:40]!r} is not a finite number" if cell else "the cell is empty"
        raise BenchError(
            f"{path}, line {row.line}, column {margin + bad[0] + 1}: {problem}; write a plain number such as "
            f"1234{mark}5 or delete the line, or say --header or --row-labels if it is a name."
        )
    if len(values) != width:
        raise BenchError(
            f"{path}, line {row.line}: the row {_preview(row.cells)} has {len(values)} values where the "
            f"table has {width} columns; complete or delete it."
        )
    return values
