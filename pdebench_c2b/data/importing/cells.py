"""Split a text table into cells, and read cells as numbers."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import require_memory

_BYTES_PER_CHARACTER = 16  # each cell becomes a Python string
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|true|false", re.IGNORECASE)
_MISSING = re.compile(
    r"|[+-]?(nan|inf|infinity)|n/?a|<na>|null|none|missing|[-?.]|#.*[!?a]|#+", re.IGNORECASE
)
_TRUTH_VALUES = {"true": "1", "false": "0"}


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Whether a cell is a name, as opposed to a number that may be missing or mistyped."""
    return not (is_number(cell) or _MISSING.fullmatch(cell) or re.match(r"\W*\d", cell))


def read_rows(path: Path, decimal: str | None) -> tuple[list[Row], str]:
    """The rows that are not blank or comments, without empty cells at their ends, and the delimiter."""
    require_memory(_BYTES_PER_CHARACTER * path.stat().st_size, f"Reading {path}", "save it as .npy")
    text = path.read_text(encoding="utf-8-sig", errors="replace")  # only names can be other than ASCII
    if "\0" in text:
        raise BenchError(f"{path} is not UTF-8 text; save it as CSV UTF-8.")
    lines = ["" if line.startswith("# ") else line for line in text.replace("−", "-").split("\n")]
    delimiter = _delimiter(lines, decimal, path)
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    for _, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
    return [row for row in rows if row.cells], delimiter


def _delimiter(lines: list[str], decimal: str | None, path: Path) -> str:
    # Titles and headers hold any punctuation, so only lines with numbers count.
    numbered = [line.strip() for line in lines if re.search(r"\d|(?i:true|false)", line)]
    data = [line for line in numbered if not re.search(r"[^\W\d_]{2}", line)] or numbered[-1:]
    for delimiter in "\t;|":
        if 2 * sum(delimiter in line for line in data) > len(data):
            return delimiter
    if decimal == "," and not any('"' in line for line in data):
        return " "
    is_one_column = all(re.fullmatch(r"[+-]?\d+(,\d+([eE][+-]?\d+)?)?", line) for line in data)
    commas = [line for line in data if "," in line]
    has_named_columns = any("," in line and any(map(is_word, line.split(","))) for line in lines[:1])
    if commas and is_one_column and decimal is None and not has_named_columns:
        line = 1 + [line.strip() for line in lines].index(commas[0])
        raise BenchError(
            f"{path}, line {line}: {commas[0]!r} may be one number or two; "
            "say --decimal comma for one, or --decimal point for two."
        )
    return "," if commas else " "


def decimal_mark(rows: list[Row], delimiter: str, path: Path) -> str:
    """The mark that the cells use, unless it could as well separate thousands."""
    doubtful = None
    for mark in ".,":
        for line, cell in _numbers_with(mark, rows):
            is_grouped = re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell)
            if not is_grouped or (mark == "." and delimiter in ", "):
                return mark
            doubtful = doubtful or (line, cell)
    if doubtful:
        raise BenchError(
            f"{path}, line {doubtful[0]}: {doubtful[1]!r} may have decimals or a thousands separator; "
            "say --decimal point or --decimal comma, or save it without thousands separators."
        )
    return "."


def _numbers_with(mark: str, rows: list[Row]) -> Iterator[tuple[int, str]]:
    return ((line, cell) for line, cells in rows for cell in cells if mark in cell and is_number(cell))


def as_numbers(cells: list[str], mark: str) -> Array:
    """NaN stands for each cell that is not a number with this decimal mark."""
    return np.array([_as_number(cell, mark) for cell in cells])


def _as_number(cell: str, mark: str) -> float:
    if "_" in cell or (mark == "," and "." in cell):  # Python would accept both
        return np.nan
    try:
        return float(cell.replace(mark, "."))
    except ValueError:
        return float(_TRUTH_VALUES.get(cell.lower(), "nan"))
