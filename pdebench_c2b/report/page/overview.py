"""Who wins where."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pdebench_c2b.bench.leaderboard import Line, Table
from pdebench_c2b.report import text
from pdebench_c2b.report.sheets import Entry, Sheet

NOTE = (
    "The model with the lowest error at each n, and those that cannot be told from it. "
    "References and failed models take no part."
)


@dataclass(frozen=True)
class Standing:
    """The top of one table at one n."""

    n: int
    leaders: list[Line]
    """By rising error."""
    rivals: int
    """How many models have an error at this n."""

    @classmethod
    def at(cls, table: Table, n: int) -> "Standing":
        scored = [line for line in table.lines if line.competes_at(n) and line.cells[n].by_seed]
        scored.sort(key=lambda line: line.cells[n].error or 0)
        leaders = [
            line for line in scored if (cell := line.cells[n]).rank == 1 or cell.tied or cell.too_few_seeds
        ]
        return cls(n, leaders, len(scored))

    @property
    def verdict(self) -> str:
        if self.rivals < 2:
            return "only model" if self.rivals else "no result"
        if len(self.leaders) == 1:
            return f"best of {self.rivals}"
        return "too few seeds" if any(line.cells[self.n].too_few_seeds for line in self.leaders) else "tie"


def standings(table: Table) -> list[Standing]:
    return [Standing.at(table, n) for n in table.sizes]


def overview_sheet(tables: Mapping[str, Table]) -> Sheet:
    rows: list[list[Entry | str]] = [
        [
            title if position == 0 else "",
            ", ".join(line.label for line in each.leaders),
            each.verdict,
            str(each.n),
            text.error_text(each.leaders[0].cells[each.n]) if each.leaders else "",
        ]
        for title, table in tables.items()
        for position, each in enumerate(_ends(standings(table)))
    ]
    notes = [
        NOTE,
        *dict.fromkeys(note for table in tables.values() for note in text.pretraining_notes(table)),
    ]
    header = ["experiment", "leaders", "verdict", "n", "lowest error"]
    return Sheet("Who wins with the fewest and the most samples", header, rows, notes, text_columns=3)


def overview_records(tables: Mapping[str, Table]) -> list[dict[str, Any]]:
    return [
        {
            "experiment": title,
            "metric": table.metric,
            "n": each.n,
            "model": line.label,
            "error": line.cells[each.n].error,
            "verdict": each.verdict,
        }
        for title, table in tables.items()
        for each in standings(table)
        for line in each.leaders
    ]


def _ends(items: list[Standing]) -> list[Standing]:
    """So that the table fits a printed page."""
    return items[:1] + items[1:][-1:]
