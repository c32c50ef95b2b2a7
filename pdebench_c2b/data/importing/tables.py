"""CSV tables as people save them. What is skipped is reported, and what is in doubt is refused."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import require_memory
from pdebench_c2b.settings import choice

_BYTES_PER_CHARACTER = 24  # each cell becomes a Python string
_KINDS = re.compile(
    r"(?P<empty>)|(?P<number>[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|true|false)"
    r"|(?P<missing>nan|n/?a|<na>|null|none|missing|[-?.]|#.*[!?a]|##+)"
    r"|(?P<date>(\d{1,4}([-/.])\d{1,2}(?:[-/.])\d{1,4}|\d{1,2}:\d\d|\d{4}-\d\d|\d{1,2}\.?[- ][a-z]{3,9}[- ]\d\d).*)"
    r"|(?P<bad>[+-]?inf(inity)?|\W*\d[^/]*)|(?P<word>.*)",
    re.IGNORECASE | re.DOTALL,
)
_LABEL_NAMES = r"|#|id|idx|index|unnamed: 0|(row|sample)([ _-]?(id|name))?"
_NUMBERING_NAMES = (
    r".*([ _.-](?i:id|idx|index)|[a-z]I[dD])|(?i:(sample|run|case|trial|sim\w*)?[ _-]?(id|no\.?|nr|number)?)"
)
_SUMMARIES = r"(grand |sub-?)?totals?|sum|mean|average|avg|median|std|min|max"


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


def read_table(path: Path, options: TableOptions) -> xr.DataArray:
    """The numbers as (dim_0, dim_1), with the labels of rows and columns as coordinates such as `dim_0_label`."""
    mark = {"point": ".", "comma": ","}.get(options.decimal or "")
    cells, delimiter = _cells(path, mark)  # labelled by line and column, both from 1
    kinds = cells.map(lambda cell: _KINDS.fullmatch(cell).lastgroup)  # type: ignore[union-attr]
    is_empty = (kinds == "empty").all(axis=1)
    blank, cells, kinds = cells.index[is_empty], cells[~is_empty], kinds[~is_empty]
    if not (kinds == "number").any(axis=None):
        raise BenchError(f"{path} holds no numbers; save plain numbers, one sample a row.")
    lines, header = _body(cells, kinds, delimiter, options.header, path)
    end_of_heading = max(cells.index[cells.index < lines[0]], default=0)
    is_text = kinds.loc[lines].isin(["word", "date"])
    text_cells = cells.loc[lines].where(is_text).stack().dropna()
    summaries = text_cells[text_cells.astype(str).str.fullmatch(rf"\W*({_SUMMARIES})\W*", case=False)]
    lines = (
        lines.difference(summaries.index.get_level_values(0)) if len(summaries) < len(lines) / 2 else lines
    )
    skipped = [f"line {line}" for line in cells.index[cells.index > end_of_heading].difference(lines)]
    cells, kinds = cells.loc[lines], kinds.loc[lines]

    is_text = kinds.isin(["word", "date"])
    texts = cells.columns[
        (is_text | (kinds == "empty")).all() & is_text.any() & (len(lines) > 1 or header.any())
    ]
    numeric = cells.columns[(kinds != "empty").any() | (header != "")].difference(texts)
    labels = _label_columns(cells[numeric], header, options.row_labels, bool(len(texts)), path)
    numeric = numeric.difference(labels)
    values = _values(
        cells[numeric], kinds[numeric], mark or _decimal_mark(cells[numeric], delimiter, path), path
    )
    if (
        len(values) > 3
        and values[-1].any()
        and np.allclose(values[-1], values[:-1].sum(0), 1e-4, 0, equal_nan=True)
    ):
        skipped.append(f"the sums in line {lines[-1]}")
        values, cells, lines = values[:-1], cells[:-1], lines[:-1]

    gaps = blank[blank > end_of_heading]
    coordinates: dict[str, Any] = {"dim_0_row": np.arange(len(lines)) + gaps.searchsorted(lines)}
    # Later columns win: an id says more than a name, and a name more than an unnamed index.
    named = [at for at in cells.columns if at in labels or (at in texts and at == cells.columns[0])]
    named += [at for at in texts if _is_label_name(header[at]) or (kinds[at] == "date").all()]
    for at in sorted(
        named, key=lambda at: header[at].lower() not in ("", "unnamed: 0") and _is_label_name(header[at])
    ):
        kind = "date" if (kinds[at] == "date").all() else "label"
        coordinates[f"dim_0_{kind}"] = (
            cells[at].str.replace(r"^0*(\d+)([.,]0*)?$", r"\1", regex=True).tolist()
        )
    table = xr.DataArray(
        values, {name: ("dim_0", each) for name, each in coordinates.items()}, ("dim_0", "dim_1")
    )
    if header[numeric].any() and not _counts(header[numeric], 0):
        table.coords["dim_1_label"] = "dim_1", header[numeric].tolist()
    skipped = [f"the heading, up to line {end_of_heading}"] * bool(end_of_heading) + skipped
    skipped += [f"the labels or text in column {at}" for at in texts.union(labels)]
    skipped += [f"{len(gaps)} empty rows"] * bool(len(gaps))
    table.encoding = {"gaps": gaps.tolist(), "remark": skipped and f"{path}: skipped {', '.join(skipped)}"}
    return table


def _cells(path: Path, mark: str | None) -> tuple[pd.DataFrame, str]:
    require_memory(_BYTES_PER_CHARACTER * path.stat().st_size, f"Reading {path}", "save it as .npy")
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("−", "-")
    if "\0" in text:
        raise BenchError(f"{path} is not UTF-8 text; save it as CSV UTF-8.")
    lines = {
        at: line for at, line in enumerate(text.rstrip("\n").split("\n"), 1) if not line.startswith("# ")
    }
    delimiter = _delimiter(lines, mark, path)
    # Titles make rows ragged, which pandas' own parser refuses.
    stripped = (line.strip() if delimiter == " " else line for line in lines.values())
    reader, numbers = csv.reader(stripped, delimiter=delimiter, skipinitialspace=True), list(lines)
    rows = {numbers[reader.line_num - 1]: [cell.strip() for cell in row] for row in reader}
    cells = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object).fillna("")
    return cells.rename(columns=lambda at: at + 1), delimiter


def _delimiter(lines: dict[int, str], mark: str | None, path: Path) -> str:
    # Titles and headers hold any punctuation, so only lines with numbers count.
    numbered = [line.strip() for line in lines.values() if re.search(r"\d|(?i:true|false)", line)]
    data = [line for line in numbered if not re.search(r"[^\W\d_]{2}", line)] or numbered[
        len(numbered) // 2 :
    ]
    for delimiter in "\t;|":
        if 2 * sum(delimiter in line for line in data) > len(data):
            return delimiter
    commas = [line for line in data if "," in line]
    if not commas or (mark == "," and not any('"' in line for line in data)):
        return " "
    is_one_column = all(re.fullmatch(r"[+-]?\d+(,\d+([eE][+-]?\d+)?)?", line) for line in data)
    if is_one_column and mark is None and not re.search(r"[^\W\d].*,", next(iter(lines.values()))):
        line = next(at for at, line in lines.items() if line.strip() == commas[0])
        raise BenchError(
            f"{path}, line {line}: {commas[0]!r} may be one number or two; "
            "say --decimal comma for one, or --decimal point for two."
        )
    return ","


def _body(
    cells: pd.DataFrame, kinds: pd.DataFrame, delimiter: str, stated: bool | None, path: Path
) -> tuple[pd.Index, pd.Series]:
    """The lines of the samples, and each column's name. A sample with a bad cell stays, to be refused."""
    numbers, words, filled = (
        (kinds == "number").sum(axis=1),
        (kinds == "word").sum(axis=1),
        kinds != "empty",
    )
    lengths = (filled * cells.columns).max(axis=1)
    width = lengths[numbers > 0].mode().max()
    is_prose = (words > 0) & (numbers == 0)
    is_note = (lengths < width) & (kinds.iloc[:, 0] == "word") & (2 * numbers < width)
    body = cells.index[~(is_prose | is_note)]
    lines = cells.index[(cells.index >= min(body, default=0)) & (cells.index <= max(body, default=np.inf))]
    # Units or a second line of names may follow the header, and titles precede it.
    header = pd.Series("", cells.columns)
    for line in cells.index[is_prose & (cells.index < lines[0])][::-1]:
        row = cells.loc[line]
        is_whole = filled.loc[line].sum() >= filled.loc[lines[0]].sum() - 1 and lengths[line] >= width
        if (
            is_whole
            and (lengths[line] == width or delimiter != " ")
            and (row[row != ""].is_unique or not header.any())
        ):
            header = row
        if header.any() and line - 1 not in cells.index:
            break
    if (
        not header.any()
        and len(lines) > 1
        and (_is_header(cells.loc[lines], path) if stated is None else stated)
    ):
        header, lines = cells.loc[lines[0]], lines[1:]
    return lines, header


def _is_header(cells: pd.DataFrame, path: Path) -> bool:
    """Whether the first row names the columns although it holds numbers."""
    numbers = _floats(cells[:50])
    is_numeric = ~np.isnan(numbers[0])
    names, first, others = cells.iloc[0, is_numeric], numbers[0, is_numeric], numbers[1:, is_numeric]
    has_corner, has_fractions = not is_numeric[0] and not np.isnan(numbers[1, 0]), (others % 1 > 0).any()
    if _counts(names, 0) and (has_corner or (len(names) > 2 and has_fractions)):
        return True  # as pandas writes it
    is_odd = (
        len(others) > 4
        and len(first) > 1
        and np.mean(abs(first - others[0]) > 30 * np.ptp(others, axis=0)) > 0.5
    )
    is_odd |= (
        len(first) > 2
        and len(set(first)) == len(first)
        and not (first % 1).any()
        and np.mean(others % 1 > 0) > 0.95
    )
    if _counts(names, 0) or _is_ruler(first, others) or (is_odd and len(others) > 4):
        raise BenchError(
            f"{path}, line {cells.index[0]}: {_preview(names)} may name the columns or be values; "
            "say --header or --no-header, or give the columns names that start with a letter."
        )
    return False


def _label_columns(
    cells: pd.DataFrame, header: pd.Series, stated: bool | None, has_text: bool, path: Path
) -> list[int]:
    """The columns of numbers that label the rows."""
    if stated is False or cells.shape[1] < 2:
        return []
    numbers = pd.DataFrame(_floats(cells), columns=cells.columns)
    is_whole = (numbers % 1 == 0).all()
    labels = [
        at
        for at in cells.columns
        if header.any()
        and (
            re.fullmatch(_LABEL_NAMES, header[at], re.IGNORECASE)
            or (is_whole[at] and _is_label_name(header[at]))
        )
        and (header[at] or at == cells.columns[0])
    ]
    others = numbers.drop(columns=labels)
    doubtful = [
        at for at in others if is_whole[at] and len(cells) > 7 and _is_numbering(others[at].to_numpy())
    ]
    first = cells.columns[0]
    if first in others and first not in doubtful and not labels:
        is_ruler = _is_ruler(others[first].to_numpy(), others.to_numpy()[:, 1:50].T)
        doubtful += [first] * bool(is_ruler or (len(cells) > 1 and _counts(cells[first], 0)))
    if doubtful and stated is None:
        raise BenchError(
            f"{path}, from line {cells.index[0]}: column {doubtful[0]} ({_preview(cells[doubtful[0]])}) may label "
            "the rows or be values; say --row-labels or --no-row-labels, or head it 'id'."
        )
    return labels + doubtful or [first] * bool(stated and not (has_text and first > 1))


def _is_label_name(name: str) -> bool:
    return bool(re.fullmatch(f"(?i:{_LABEL_NAMES})|{_NUMBERING_NAMES}", name))


def _counts(cells: pd.Series, start: int) -> bool:
    return len(cells) > 0 and cells.tolist() == [str(at) for at in range(start, start + len(cells))]


def _is_numbering(values: Array) -> bool:
    return bool((np.diff(np.sort(values)) == 1).all())


def _is_ruler(values: Array, others: Array) -> bool:
    """Whether these values, and none of the rows of `others`, rise or fall as numbering or coordinates do."""

    def is_steady(values: Array) -> bool:
        steps = np.diff(values)
        is_monotone = len(steps) > 1 and ((steps > 0).all() or (steps < 0).all())
        return bool(is_monotone and (len(steps) >= 7 or np.allclose(steps, steps[0], rtol=1e-3, atol=0)))

    is_from_one = len(values) > 2 and np.array_equal(values, np.arange(len(values)) + 1)
    return is_from_one or (is_steady(values) and not any(map(is_steady, others)))


def _floats(cells: pd.DataFrame) -> Array:
    """Roughly, whatever the decimal mark; NaN for other cells."""
    numbers = pd.to_numeric(
        pd.Series(cells.to_numpy().ravel(), dtype=str).str.replace(",", "."), errors="coerce"
    )
    return numbers.astype(float).where(np.isfinite).to_numpy().reshape(cells.shape)


def _decimal_mark(cells: pd.DataFrame, delimiter: str, path: Path) -> str:
    """The mark that the cells use, unless it could as well separate thousands."""
    doubt = ""
    for mark in ".,":
        for line, *row in cells.itertuples():
            for cell in (
                cell for cell in row if mark in cell and re.fullmatch(r"[+-]?\d*.\d*([eE].+)?", cell)
            ):
                if not re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell) or (
                    mark == "." and delimiter in ", "
                ):
                    return mark
                doubt = doubt or f"{path}, line {line}: {cell!r} may have decimals or a thousands separator"
    if doubt:
        raise BenchError(
            f"{doubt}; say --decimal point or --decimal comma, or save it without such separators."
        )
    return "."


def _values(cells: pd.DataFrame, kinds: pd.DataFrame, mark: str, path: Path) -> Array:
    """A column that is missing in every row becomes NaN, which is a mask. Any other fault is refused."""
    other_mark = "," if mark == "." else "."
    is_number = (kinds == "number") & cells.map(lambda cell: other_mark not in cell)
    text = cells.where(is_number, "nan").map(lambda cell: cell.lower().replace(mark, "."))
    values = text.replace({"true": "1", "false": "0"}).to_numpy(dtype=float)
    is_masked = kinds.isin(["empty", "missing"]).all().to_numpy() & (len(cells) > 1)
    if (faults := np.argwhere(~np.isfinite(values) & ~is_masked)).size:
        row, column = faults[0]
        cell = cells.iat[row, column]
        raise BenchError(
            f"{path}, line {cells.index[row]}, column {cells.columns[column]}: "
            f"{f'{cell[:40]!r} is not a finite number' if cell else 'the cell is empty'}; write a plain number such "
            f"as 1234{mark}5 or delete the line, or say --header or --row-labels if it is a name."
        )
    return values


def _preview(cells: Iterable[str]) -> str:
    cells = list(cells)
    return ", ".join(repr(cell[:20]) for cell in cells[:3]) + ", …" * (len(cells) > 3)
