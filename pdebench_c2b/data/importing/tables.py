"""CSV tables as people save them. What is skipped is reported, and what is in doubt is refused."""

import collections
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from pdebench_c2b.data.importing.cells import Row, as_numbers, decimal_mark, is_number, read_rows
from pdebench_c2b.data.importing.headings import (
    note_columns,
    preview,
    split_heading,
    starts_with_header,
    starts_with_labels,
)
from pdebench_c2b.data.importing.stored import Stored
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.settings import choice

_MARKS = {"point": ".", "comma": ","}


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
    if not (numbered := [row for row in rows if any(map(is_number, row.cells))]):
        found = f" (line {rows[-1].line} starts with {rows[-1].cells[0][:40]!r})" if rows else ""
        raise BenchError(f"{path} holds no numbers{found}; save plain numbers, one sample a row.")
    width = collections.Counter(len(cells) for _, cells in reversed(numbered)).most_common(1)[0][0]
    heading, rows = split_heading(rows, width)
    header = heading[-1].cells if heading else []
    if len(header) < width or (len(header) > width and delimiter == " "):
        header = []  # a title
    # A named column without values is missing, and no margin.
    margin = min(next(at for at, cell in enumerate(cells) if cell) for _, cells in rows)
    margin = 0 if any(header[:margin]) else margin
    notes = note_columns(rows)
    columns = [at for at in range(margin, max(width, len(header))) if at not in notes]
    unwanted = {*range(margin), *notes}
    header, rows = _without(header, unwanted), [Row(line, _without(cells, unwanted)) for line, cells in rows]
    if not header and len(rows) > 1 and starts_with_header(rows, options.header, path):
        heading, header, rows = [*heading, rows[0]], rows[0].cells, rows[1:]
    labels: tuple[str, ...] = ()
    if len(columns) > 1 and starts_with_labels(rows, header, options.row_labels, path):
        labels = tuple(cells[0] for _, cells in rows)
        columns, header, rows = columns[1:], header[1:], [Row(line, cells[1:]) for line, cells in rows]
    mark = mark or decimal_mark(rows, delimiter, path)
    values = np.array([_row_values(row, columns, mark, path) for row in rows])
    skipped = [f"the heading, up to line {heading[-1].line}"] if heading else []
    skipped += ["the row labels in the first column"] * bool(labels)
    skipped += [f"the text in column {at + 1}" for at in notes]
    if gaps := rows[-1].line - rows[0].line + 1 - len(rows):
        skipped.append(f"{gaps} lines without values between the rows")
    remarks = (f"{path}: skipped {' and '.join(skipped)}",) if skipped else ()
    names = tuple(header) if len(header) == len(columns) else ()
    return replace(Stored.of(values), remarks=remarks, labels=(labels, names))


def _without(cells: list[str], columns: set[int]) -> list[str]:
    """A row with nothing else keeps one cell, to be refused."""
    return [cell for at, cell in enumerate(cells) if at not in columns] or cells[:1]


def _row_values(row: Row, columns: list[int], mark: str, path: Path) -> Array:
    values = as_numbers(row.cells[: len(columns)], mark)
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        cell = row.cells[bad[0]]
        problem = f"{cell[:40]!r} is not a finite number" if cell else "the cell is empty"
        raise BenchError(
            f"{path}, line {row.line}, column {columns[bad[0]] + 1}: {problem}; write a plain number such as "
            f"1234{mark}5 or delete the line, or say --header or --row-labels if it is a name."
        )
    if len(row.cells) != len(columns):
        raise BenchError(
            f"{path}, line {row.line}: the row {preview(row.cells)} has {len(row.cells)} values where the "
            f"table has {len(columns)} columns; complete or delete it."
        )
    return values
