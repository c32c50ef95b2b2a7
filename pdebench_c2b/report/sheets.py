"""A table of text, and its rendering for a terminal, Markdown and LaTeX. Every cell stays text."""

import re
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from pdebench_c2b.runtime.console import printable

_LONG_CELL = 30  # characters, above which LaTeX wraps a cell
_NARROW_COLUMNS = 4  # as many as fit one column of a two-column page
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


@dataclass(frozen=True)
class Sheet:
    """A titled table, with notes below it. Each row is as long as the header."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Entry | str]]
    notes: Sequence[str] = ()
    text_columns: int = 1
    """So many columns are aligned left; the rest hold numbers."""

    def entries(self) -> list[list[Entry]]:
        """The rows with every cell as an `Entry`, free of control characters."""
        rows = [[each if isinstance(each, Entry) else Entry(each) for each in row] for row in self.rows]
        return [
            [Entry(printable(each.text), printable(each.detail), each.strong) for each in row] for row in rows
        ]


def as_terminal(sheet: Sheet) -> str:
    """Aligned columns that are never cut or wrapped, since half a number is a wrong number."""
    from rich.cells import cell_len

    lines = [[Entry(printable(name), strong=True) for name in sheet.header]]
    for row in sheet.entries():
        lines.append(row)
        if any(entry.detail for entry in row):
            lines.append([Entry(entry.detail) for entry in row])
    widths = [max(cell_len(entry.text) for entry in column) for column in zip(*lines, strict=True)]

    def padded(column: int, entry: Entry) -> str:
        text = f"\033[1m{entry.text}\033[0m" if entry.strong and sys.stdout.isatty() else entry.text
        gap = " " * (widths[column] - cell_len(entry.text))
        return text + gap if column < sheet.text_columns else gap + text

    header, *body = ("  ".join(padded(*each) for each in enumerate(line)).rstrip() for line in lines)
    rule = "─" * min(sum(widths) + 2 * len(widths) - 2, max(shutil.get_terminal_size().columns, 120))
    return "\n".join(
        [printable(sheet.title), rule, header, rule, *body, rule, *map(printable, sheet.notes), ""]
    )


def as_markdown(sheet: Sheet) -> str:
    """A heading, a pipe table and a paragraph of notes."""

    def cell(entry: Entry) -> str:
        text = _markdown_text(entry.text)
        return f"{f'**{text}**' if entry.strong else text} {_markdown_text(entry.detail)}".strip()

    alignment = ["---" if column < sheet.text_columns else "---:" for column in range(len(sheet.header))]
    rows = [map(_markdown_text, sheet.header), alignment, *(map(cell, row) for row in sheet.entries())]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    parts = [f"### {_markdown_text(sheet.title)}", table, " ".join(map(_markdown_text, sheet.notes))]
    return "\n\n".join(filter(None, parts)) + "\n"


def as_latex(sheet: Sheet, label: str = "") -> str:
    """A float that needs booktabs and graphicx. A wide one spans both columns of a page, and shrinks to fit.

    `label` is not escaped.
    """

    def cell(entry: Entry) -> str:
        text = _latex_text(entry.text)
        text = rf"\textbf{{{text}}}" if entry.strong else text
        if entry.detail:
            detail = rf"{{\scriptsize {_latex_text(entry.detail)}}}"
            return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}\\{detail}\end{{tabular}}"
        if len(entry.text) > _LONG_CELL:
            ems = 0.55 * max(_LONG_CELL, *map(len, entry.text.split(" ")))
            return rf"\parbox[t]{{{ems:.0f}em}}{{\raggedright {text}\strut}}"
        return text

    columns = "l" * sheet.text_columns + "r" * (len(sheet.header) - sheet.text_columns)
    floating = "table*" if len(columns) > _NARROW_COLUMNS else "table"
    return "\n".join(
        [
            rf"\begin{{{floating}}}[htbp]\centering",
            rf"\caption{{{_latex_text(sheet.title)}.}}" + rf"\label{{{label}}}" * bool(label) + r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}\toprule",
            " & ".join(map(_latex_text, sheet.header)) + r" \\ \midrule",
            *(" & ".join(map(cell, row)) + r" \\[2pt]" for row in sheet.entries()),
            r"\bottomrule\end{tabular}}",
            rf"\par\smallskip{{\footnotesize\raggedright {_latex_text(' '.join(sheet.notes))}\par}}",
            rf"\end{{{floating}}}",
            "",
        ]
    )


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
