"""CSV tables as people save them. What is skipped is reported, and what is in doubt is refused."""

import csv
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import require_memory
from pdebench_c2b.core.settings import choice

_BYTES_PER_CHARACTER = 24  # each cell becomes a Python string
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_MISSING = r"(?i)|nan|n/?a|<na>|null|none|missing|[?.]|#.*[!?a]|##+"
_DATE = r"\d{1,4}([-/]\d\d?[-/]|\.\d\d?\.)\d.*|\d\d?:\d\d.*|\d{4}-\d\d|\d\d?\.?[- ][^\W\d]{3,9}[- ]\d\d.*"
_MISTYPED = r"(?i)[+-]?inf(inity)?|\W*\d[^/]*"  # starts as a number, and is no unit such as 1/s
# Headings of columns that label the rows: always, or only if they hold whole numbers.
_ID = r"(?i:#|id|idx|index|(row|sample)([ _-]?(id|name))?)"
_NUMBERING = (
    r".*[a-z]I[dD]|(?i:.*[ _.-](id|idx|index)|(sample|run|case|trial)?[ _-]?(id|no\.?|nr|number)|run|case)"
)
_SUMMARY = r"(?i)\W*((grand |sub-?)?totals?|sum|mean|average|avg|median|std|min|max)\W*"


@dataclass(frozen=True)
class TableOptions:
    """Whether tables have a header and a column of row labels, and their decimal mark. None leaves it to each."""

    header: bool | None = None
    row_labels: bool | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        for key in "header", "row_labels":
            if not isinstance(getattr(self, key), bool | None):
                raise BenchError(f"{key} must be True, False or None, not {getattr(self, key)!r}.")
        if self.decimal is not None:
            object.__setattr__(self, "decimal", choice("decimal", self.decimal, Literal["point", "comma"]))


def read_table(path: Path, options: TableOptions) -> xr.DataArray:
    """The numbers of a table as (dim_0, dim_1): rows, then columns.

    The coordinates `dim_1_label`, `dim_0_label`, `dim_0_note` and `dim_0_row` hold the column names, the rows' ids,
    their other text, and their places among empty rows. `encoding` lists the empty lines as `gaps`, and says what
    was skipped as `remark`.
    """
    cells, delimiter = _cells(path, options.decimal)
    is_blank = (cells == "").all(axis=1)
    blank, cells = cells.index[is_blank], cells[~is_blank]
    numbers = cells.map(_number).astype(float)
    if numbers.isna().all(axis=None):
        raise BenchError(f"{path} holds no numbers; save plain numbers, one sample a row.")
    is_word = numbers.isna() & ~_are(cells, _MISSING) & (_are(cells, _DATE) | ~_are(cells, _MISTYPED))

    # Find the lines of the samples.
    lines, header = _body(cells, numbers.notna(), is_word, delimiter)
    if not any(header) and len(lines) > 1 and _has_header(numbers.loc[lines], options.header, path):
        header, lines = cells.loc[lines[0]], lines[1:]
    gaps = blank[blank > max(cells.index[cells.index < lines[0]], default=0)]
    skipped = [f"line {line}" for line in cells.index.difference(lines)]
    cells, numbers, is_word = cells.loc[lines], numbers.loc[lines], is_word.loc[lines]

    # Find the columns of their values.
    is_text = is_word.any() & (is_word | (cells == "")).all() & (len(lines) > 1 or any(header))
    texts = cells.columns[is_text | header.astype(str).str.fullmatch("date|datetime|timestamp", case=False)]
    columns = cells.columns[(cells != "").any() | (header != "")].difference(texts)
    labels = _label_columns(numbers[columns], header, options.row_labels, path)
    columns = columns.difference(labels)
    values = _checked(numbers[columns], cells[columns], delimiter, options.decimal, path)

    # Keep the other columns and the header as labels.
    table = xr.DataArray(values, {"dim_0_row": ("dim_0", np.arange(len(lines)) + gaps.searchsorted(lines))})
    if any(header[columns]) and not _counts(header[columns].map(_number)):
        table.coords["dim_1_label"] = "dim_1", list(header[columns])
    ids = [at for at in texts.union(labels) if re.fullmatch(f"{_ID}|{_NUMBERING}", header[at])]
    for at in [*labels, *texts[:1], *ids]:  # the last one wins, as an id says more than an unnamed index
        is_name = at == 1 and cells[at].is_unique and not _are(cells[[at]], _DATE).all(axis=None)
        names = cells[at].str.replace(r"^0*(\d+)([.,]0*)?$", r"\1", regex=True)  # 007 and 7.0 are 7
        table.coords["dim_0_label" if is_name or at in labels + ids else "dim_0_note"] = "dim_0", list(names)
    is_sum = np.allclose(values[-1], values[:-1].sum(axis=0), rtol=1e-4, atol=0, equal_nan=True)
    if is_sum and len(values) > 3 and values[-1].any():
        table, skipped = table[:-1], [*skipped, f"the sums in line {lines[-1]}"]
    skipped += [f"column {at}" for at in texts.union(labels)] + ["empty rows"] * (len(gaps) > 0)
    table.encoding = {"gaps": list(gaps), "remark": skipped and f"{path}: skipped {', '.join(skipped)}"}
    return table


def _cells(path: Path, decimal: str | None) -> tuple[pd.DataFrame, str]:
    """The text of each cell, by line and column from 1, and the delimiter."""
    require_memory(_BYTES_PER_CHARACTER * path.stat().st_size, f"Reading {path}", "save it as .npy")
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("−", "-").rstrip("\n")
    if "\0" in text:
        raise BenchError(f"{path} is not UTF-8 text; save it as CSV UTF-8.")
    lines = pd.Series(["", *text.split("\n")], dtype=object)[1:]
    lines = lines[~lines.str.startswith("# ")]
    delimiter = _delimiter(lines.str.strip(), decimal, path)
    # Titles make rows ragged, which pandas' own parser refuses.
    lines = lines.str.strip() if delimiter == " " else lines
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = {lines.index[reader.line_num - 1]: [cell.strip() for cell in row] for row in reader}  # noqa: B035
    columns = dict(enumerate(itertools.zip_longest(*rows.values(), fillvalue=""), 1))
    return pd.DataFrame(columns, index=list(rows), dtype=object), delimiter


def _delimiter(lines: pd.Series, decimal: str | None, path: Path) -> str:
    # Titles and headers hold any punctuation, so only lines with numbers count.
    numbered = lines[lines.str.contains(r"\d|(?i:true|false)")]
    data = numbered[~numbered.str.contains(r"[^\W\d_]{2}")]
    data = data if 2 * len(data) >= len(numbered) else numbered.iloc[len(numbered) // 2 :]
    for delimiter in "\t;|":
        if data.str.contains(delimiter, regex=False).mean() > 0.5:
            return delimiter
    commas = data[data.str.contains(",")]
    if commas.empty or (decimal == "comma" and not data.str.contains('"').any()):
        return " "
    is_one_column = data.str.fullmatch(r"[+-]?\d+(,\d+([eE][+-]?\d+)?)?").all()
    if is_one_column and not decimal and not re.search(r"[^\W\d].*,", lines.iloc[0]):
        raise BenchError(
            f"{path}, line {commas.index[0]}: {commas.iloc[0]!r} may be one number or two; "
            "say --decimal comma for one, or --decimal point for two."
        )
    return ","


def _number(cell: str) -> float:
    """With either decimal mark; NaN for any other cell."""
    if _NUMBER.fullmatch(cell):
        return float(cell.replace(",", "."))
    return {"true": 1.0, "false": 0.0}.get(cell.lower(), np.nan)


def _are(cells: pd.DataFrame, pattern: str) -> pd.DataFrame:
    return cells.map(re.compile(pattern).fullmatch).notna()


def _body(
    cells: pd.DataFrame, is_number: pd.DataFrame, is_word: pd.DataFrame, delimiter: str
) -> tuple[Any, Any]:
    """The lines of the samples, and each column's name. A sample with a bad cell stays, to be refused."""
    numbers, filled = is_number.sum(axis=1), (cells != "").sum(axis=1)
    lengths = ((cells != "") * cells.columns).max(axis=1)
    width = lengths[numbers > 0].mode().max()
    is_prose = is_word.any(axis=1) & (numbers == 0)
    is_note = is_word[1] & (lengths < width) & (2 * numbers < width)  # such as "Samples, 20"
    is_summary = _are(cells.where(is_word, ""), _SUMMARY).any(axis=1)
    is_summary &= is_summary.mean() < 0.5
    body = cells.index[~(is_prose | is_note | is_summary)]
    lines = cells.index[~is_summary].intersection(cells.loc[body.min() : body.max()].index)
    header = pd.Series("", cells.columns)
    for line in cells.index[is_prose & (cells.index < lines[0])][::-1]:  # units may follow the names
        fits = lengths[line] == width or (lengths[line] > width and delimiter != " ")
        names = cells.loc[line][cells.loc[line] != ""]
        if fits and len(names) >= filled[lines[0]] - 1 and (names.is_unique or not any(header)):
            header = cells.loc[line]
        if any(header) and line - 1 not in cells.index:
            break
    return lines, header


def _has_header(numbers: pd.DataFrame, stated: bool | None, path: Path) -> bool:
    """Whether the first row names the columns although it holds numbers."""
    if stated is not None:
        return stated
    has_corner = numbers.iloc[:2, 0].isna().tolist() == [True, False]
    values = numbers.loc[:, numbers.iloc[0].notna()].to_numpy()
    first, others = values[0], values[1:50]
    if _counts(first) and (has_corner or (len(first) > 2 and (others % 1 > 0).any())):
        return True  # as pandas writes it
    is_far = False  # from the other rows, in most columns
    if len(others) > 4 and len(first) > 1:
        is_far = np.mean(abs(first - others[0]) > 30 * np.ptp(others, axis=0)) > 0.5
    if is_far or _may_be_labels(first, others):
        raise BenchError(
            f"{path}, line {numbers.index[0]}: {_preview(first)} may name the columns or be values; "
            "say --header or --no-header, or give the columns names that start with a letter."
        )
    return False


def _label_columns(numbers: pd.DataFrame, header: pd.Series, stated: bool | None, path: Path) -> list[int]:
    """The columns of numbers that label the rows."""
    if stated is False or numbers.shape[1] < 2:
        return []
    first, is_whole = numbers.columns[0], (numbers % 1 == 0).all()
    labels = [first] if any(header) and header[first].lower() in ("", "unnamed: 0") else []
    labels += [at for at in numbers if re.fullmatch(_ID, header[at])]
    labels += [at for at in numbers if re.fullmatch(_NUMBERING, header[at]) and is_whole[at]]
    values = numbers.drop(columns=labels).to_numpy().T
    is_count = (np.diff(np.sort(values)) == 1).all(axis=1) & (len(numbers) > 7)
    is_count[:1] |= not labels and len(numbers) > 1 and _may_be_labels(values[0], values[1:50])
    doubtful = list(numbers.columns.difference(labels)[is_count])
    if doubtful and stated is None:
        raise BenchError(
            f"{path}, from line {numbers.index[0]}: column {doubtful[0]} ({_preview(numbers[doubtful[0]])}) may "
            "label the rows or be values; say --row-labels or --no-row-labels, or head it 'id'."
        )
    return (labels + doubtful) or ([first] if stated else [])


def _counts(values: Any) -> bool:
    """Whether these are 0, 1, 2, …."""
    return len(values) > 0 and np.array_equal(values, np.arange(len(values)))


def _may_be_labels(values: Array, others: Array) -> bool:
    """Whether these values count, or unlike the rows of `others` are monotone or are distinct whole numbers."""

    def is_ruler(values: Array) -> bool:
        steps = np.diff(values) * np.sign(values[-1] - values[0])
        return (
            len(steps) > 1
            and all(steps > 0)
            and (len(steps) > 6 or np.allclose(steps, steps[0], rtol=1e-3, atol=0))
        )

    if _counts(values) or (len(values) > 2 and _counts(values - 1)):
        return True
    is_odd = len(set(values)) == len(values) > 2 and not any(values % 1) and others.size > 9 * len(values) / 2
    is_odd = is_odd and bool(np.mean(others % 1 > 0) > 0.95)
    return is_odd or (len(values) > 2 and is_ruler(values) and not any(map(is_ruler, others)))


def _checked(
    numbers: pd.DataFrame, cells: pd.DataFrame, delimiter: str, decimal: str | None, path: Path
) -> Array:
    """A column that is missing in every row stays NaN, and becomes a mask. Any other fault is refused."""

    def refuse(is_wrong: pd.DataFrame, fault: str) -> None:
        for row, column in np.argwhere(is_wrong)[:1]:
            cell = repr(cells.iat[row, column][:40]) if cells.iat[row, column] else "the empty cell"
            raise BenchError(
                f"{path}, line {cells.index[row]}, column {cells.columns[column]}: {cell} {fault}."
            )

    refuse((cells != "") & ((cells == "").mean() > 0.5), "lies beyond the other rows; correct or delete it")
    is_masked = _are(cells, _MISSING).all() & (len(cells) > 1)
    remedy = "write a plain number or delete the line, or say --header or --row-labels if it is a name"
    refuse(~np.isfinite(numbers) & ~is_masked, f"is not a finite number; {remedy}")
    has = {"point": _are(cells, r".+\..*|\..+"), "comma": _are(cells, ".*,.*")}
    if not decimal:  # the mark of a cell in which it cannot separate thousands
        separator = "," if delimiter in ", " else "[.,]"
        is_grouped = _are(cells, r"[+-]?[1-9]\d{0,2}" + separator + r"\d{3}")
        decimal = next((mark for mark in has if (has[mark] & ~is_grouped).any(axis=None)), None)
    remedy = "say --decimal point or --decimal comma, or save it without thousands separators"
    for mark in (mark for mark in has if mark != decimal):
        refuse(has[mark], f"may have decimals or a thousands separator; {remedy}")
    return numbers.to_numpy()


def _preview(values: Iterable[float]) -> str:
    return ", ".join(f"{value:g}" for value in list(values)[:3]) + ", …"
