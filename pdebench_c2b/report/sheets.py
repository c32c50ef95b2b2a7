"""A table of text, and its rendering for a terminal, Markdown and LaTeX. Every cell stays text."""

import re
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pdebench_c2b.runtime.console import printable

_LONG_CELL, _WRAPPED_LETTERS = 30, 24  # LaTeX wraps a cell of more letters than the first, to the second
_LONG_TITLE = 110  # letters, above which a terminal gets it in two lines
_NARROW_COLUMNS = 4  # as many as fit one column of a two-column page
_NUMBERS = re.compile(r"[-+±≈×%\d.,e\[\] ]*")
_LATEX_LETTERS = (
    "".join(case("àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿœłčšžřğ") for case in (str.lower, str.upper)) + "ß"
)
_LATEX_ESCAPES = str.maketrans(
    {
        **{char: f"\\{char}" for char in "#$%&_{}"},
        **{char: f"{{{char}}}" for char in "[]*"},  # after \\ they would read as its options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "≤": r"$\le$",
        "→": r"$\to$",
        "×": r"$\times$",
        "≈": r"$\approx$",
        "†": r"$^\dagger$",
        "−": "$-$",
        "–": "--",
    }
)


@dataclass(frozen=True)
class Entry:
    """One cell of a sheet. A `strong` one is printed in bold."""

    text: str
    detail: str = ""
    """Shown under the text, or after it."""
    strong: bool = False
    value: float | None = None
    """The number behind the text, with all its digits, by which the page sorts."""
    rank: str = ""
    """Follows the detail in a terminal and in Markdown. A paper and the page show bold type and the `mark` instead."""
    mark: str = ""


@dataclass(frozen=True)
class Sheet:
    """A titled table, with notes below it. Each row is as long as the header."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Entry | str]]
    notes: Sequence[str] = ()
    text_columns: int = 1
    """So many columns are aligned left; the rest hold numbers."""
    background: Sequence[str] = ()
    """Notes on the data and the theory, which a paper leaves out."""
    key: str = ""
    """What the intervals, bold type and marks mean, for a paper's caption and for the page."""
    is_percent: bool = False
    """Whether a paper says "in %" once, and not in each cell."""

    def entries(self) -> list[list[Entry]]:
        """The rows with every cell as an `Entry`, free of control characters."""
        rows = [[each if isinstance(each, Entry) else Entry(each) for each in row] for row in self.rows]
        return [
            [replace(each, text=printable(each.text), detail=printable(each.detail)) for each in row]
            for row in rows
        ]


def as_terminal(sheet: Sheet) -> str:
    """Aligned columns that are never cut or wrapped, since half a number is a wrong number."""
    from rich.cells import cell_len

    lines = [[Entry(printable(name), strong=True) for name in sheet.header]]
    for row in sheet.entries():
        lines.append(row)
        if any(details := [f"{entry.detail} {entry.rank}".strip() for entry in row]):
            lines.append(list(map(Entry, details)))
    widths = [max(cell_len(entry.text) for entry in column) for column in zip(*lines, strict=True)]

    def padded(column: int, entry: Entry) -> str:
        text = f"\033[1m{entry.text}\033[0m" if entry.strong and sys.stdout.isatty() else entry.text
        gap = " " * (widths[column] - cell_len(entry.text))
        return text + gap if column < sheet.text_columns else gap + text

    header, *body = ("  ".join(padded(*each) for each in enumerate(line)).rstrip() for line in lines)
    rule = "─" * min(sum(widths) + 2 * len(widths) - 2, max(shutil.get_terminal_size().columns, 120))
    notes = map(printable, [*sheet.background, *sheet.notes])
    title = printable(sheet.title)
    title = ":\n".join(title.rsplit(": ", 1)) if len(title) > _LONG_TITLE else title
    return "\n".join([title, rule, header, rule, *body, rule, *notes, ""])


def as_markdown(sheet: Sheet) -> str:
    """A heading, a pipe table and a paragraph of notes."""

    def cell(entry: Entry) -> str:
        text = _markdown_text(entry.text)
        parts = f"**{text}**" if entry.strong else text, _markdown_text(entry.detail), entry.rank
        return " ".join(filter(None, parts))

    alignment = ["---" if column < sheet.text_columns else "---:" for column in range(len(sheet.header))]
    rows = [map(_markdown_text, sheet.header), alignment, *(map(cell, row) for row in sheet.entries())]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    notes = " ".join(map(_markdown_text, [*sheet.background, *sheet.notes]))
    parts = [f"### {_markdown_text(sheet.title)}", table, notes]
    return "\n\n".join(filter(None, parts)) + "\n"


@dataclass(frozen=True)
class Latex:
    """A float in pieces, so that the page can join the rows and columns that it shows, in their order."""

    opening: str
    """Up to the table's column types."""
    header: list[str]
    rows: list[list[str]]
    closing: str

    @classmethod
    def of(cls, sheet: Sheet, label: str = "", columns: int | None = None) -> Self:
        """`label` is not escaped. With more than four `columns`, by default all, it spans a two-column page."""
        floating = "table*" if (columns or len(sheet.header)) > _NARROW_COLUMNS else "table"
        caption = f"{sheet.title}{', in %' * sheet.is_percent}. {sheet.key}".strip()
        opening = [
            rf"\begin{{{floating}}}[htbp]\centering\small",
            rf"\caption{{{_latex_text(caption)}}}" + rf"\label{{{label}}}" * bool(label) + r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            r"\begin{tabular}",
        ]
        notes = rf"\par\smallskip{{\footnotesize\raggedright {_latex_text(' '.join(sheet.notes))}\par}}"
        closing = [r"\bottomrule\end{tabular}}", *[notes] * bool(sheet.notes), rf"\end{{{floating}}}"]
        closing += [
            *(f"% {_latex_text(note)}" for note in sheet.background),
            "",
        ]  # the source keeps the checksum
        header = [re.sub(r"^n(=\d+)?$", r"$\g<0>$", _latex_text(name)) for name in sheet.header]
        rows = [
            [_latex_cell(entry, at < sheet.text_columns, sheet.is_percent) for at, entry in enumerate(row)]
            for row in sheet.entries()
        ]
        return cls("\n".join(opening), header, rows, "\n".join(closing))


def as_latex(sheet: Sheet, label: str = "") -> str:
    """A float that needs booktabs and graphicx, and shrinks if it is wider than the page. `label` is not escaped."""
    latex, types = Latex.of(sheet, label), ("l" * sheet.text_columns).ljust(len(sheet.header), "r")
    header, *rows = (" & ".join(cells) + " \\\\\n" for cells in (latex.header, *latex.rows))
    return f"{latex.opening}{{{types}}}\\toprule\n{header}\\midrule\n{''.join(rows)}{latex.closing}"


def _latex_cell(entry: Entry, is_text: bool, drops_percent: bool) -> str:
    def typeset(part: str) -> str:
        if is_text or not _NUMBERS.fullmatch(part):
            return _latex_text(part)
        part = _latex_text(part.replace("%", "") if drops_percent else part)
        part = re.sub(r"e\+?(-?)0*(\d+)", r"$\\times10^{\1\2}$", part)
        return re.sub(r"(?<!\{)-(?=\d)(?<!--)", "$-$", part)

    text = rf"\textbf{{{typeset(entry.text)}}}" if entry.strong else typeset(entry.text)
    text, detail = (
        text + _latex_text(entry.mark),
        rf"{{\scriptsize {typeset(entry.detail)}}}" * bool(entry.detail),
    )
    if len(entry.text) <= _LONG_CELL and _NUMBERS.fullmatch(entry.detail):
        return f"{text} {detail}".strip()
    # Words go below the text, and wrap. Small type is about a fifth narrower, and a power of ten grows.
    widths = [len(word) + 3 * ("e-" in word) for word in entry.text.split()] + [
        0.8 * len(word) for word in entry.detail.split()
    ]
    letters = max(
        *widths, min(len(entry.text), _WRAPPED_LETTERS), min(0.8 * len(entry.detail), _WRAPPED_LETTERS / 2)
    )
    lines = r"\\ ".join(filter(None, [text, detail]))
    return rf"\parbox[t]{{{0.55 * letters:.1f}em}}{{\ragged{'right' if is_text else 'left'} {lines}\strut}}"


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~$&!])", r"\\\1", printable(text))


def _latex_text(text: str) -> str:
    return "".join(map(_latex_character, printable(text).translate(_LATEX_ESCAPES)))


def _latex_character(char: str) -> str:
    """pdflatex stops at a character that its default fonts lack."""
    if char.isascii() or char in _LATEX_LETTERS:
        return char
    if "α" <= char <= "ω" and char not in "ος":
        return f"$\\{unicodedata.name(char).split()[-1].lower().replace('lamda', 'lambda')}$"
    return f"(U+{ord(char):04X})"
