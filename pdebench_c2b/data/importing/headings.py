"""Tell the titles, names and labels of a table from its values."""

from pathlib import Path

import numpy as np

from pdebench_c2b.data.importing.cells import Row, as_numbers, is_number, is_word
from pdebench_c2b.errors import BenchError

_LABEL_HEADINGS = {"", "#", "id", "idx", "index", "row", "sample", "sample_id", "sample id", "unnamed: 0"}


def split_heading(rows: list[Row], width: int) -> tuple[list[Row], list[Row]]:
    """Titles and names above the data. A first sample with a bad cell stays in the data, to be refused."""
    start = 0
    for position, (_, cells) in enumerate(rows):
        if any(map(is_word, cells)) and not any(map(is_number, cells)):
            start = position + 1
        elif len(cells) >= width or is_number(cells[0]):
            break
    return rows[:start], rows[start:]


def starts_with_header(rows: list[Row], stated: bool | None, path: Path) -> bool:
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
            f"{path}, line {line}: {preview(cells)} may name the columns or be values; "
            "say --header or --no-header, or give the columns names that start with a letter."
        )
    return False


def starts_with_labels(rows: list[Row], header: list[str], stated: bool | None, path: Path) -> bool:
    if stated is not None:
        return stated
    column = [cells[0] for _, cells in rows]
    is_headed = len(header) == len(rows[0].cells) and header[0].lower() in _LABEL_HEADINGS
    if is_headed or (len(rows) > 1 and all(map(is_word, column))):
        return True
    others = [list(other) for other in zip(*(cells[1:50] for _, cells in rows), strict=False)]
    if (len(rows) > 1 and _counts(column)) or _is_ruler(column, others):
        raise BenchError(
            f"{path}, from line {rows[0].line}: the first column ({preview(column)}) may label the rows or "
            "be values; say --row-labels or --no-row-labels, or head it 'index'."
        )
    return False


def note_columns(rows: list[Row]) -> list[int]:
    """The columns, after the first, that hold words and nothing like a number."""

    def is_note(column: int) -> bool:
        cells = (cells[column] for _, cells in rows if column < len(cells) and cells[column])
        return is_word(next(cells, "")) and all(map(is_word, cells))

    width = max(len(cells) for _, cells in rows)
    return [column for column in range(1, width) if len(rows) > 1 and is_note(column)]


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


def preview(cells: list[str]) -> str:
    return ", ".join(repr(cell[:20]) for cell in cells[:3]) + ", …" * (len(cells) > 3)
