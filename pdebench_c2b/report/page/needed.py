"""How many training samples each model needs to reach an error."""

import math
from dataclasses import dataclass
from statistics import median_low
from typing import Any, Literal, Self

from pdebench_c2b.report.sheets import Entry, Sheet
from pdebench_c2b.report.tables import pretraining_notes
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.statistics import FLOATING_POINT_FLOOR, ROUNDING_ERROR

_NOTE = (
    "The n from which the mean error stays at or below the target, interpolated on log-log axes between measured "
    "sizes and never extrapolated: ≤ means already there, and > means not there at the largest size measured."
)
_STEPS = 1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9
_TARGETS = [float(f"{step}e{power}") for power in range(-6, 1) for step in _STEPS][::-1]
_PRINTED_TARGETS = 5


@dataclass(frozen=True)
class Needed:
    """A number of samples, or a bound on it. There is none if every size failed."""

    relation: Literal["about", "at most", "more than", "failed"]
    samples: int | None = None

    def __str__(self) -> str:
        sign = {"about": "", "at most": "≤ ", "more than": "> "}.get(self.relation)
        return self.relation if sign is None else f"{sign}{self.samples}"

    def entry(self) -> Entry:
        """A count that was not reached sorts after all that were."""
        shift = {"at most": -0.5, "more than": 1e12}.get(self.relation, 0)
        return Entry(str(self), value=self.samples and self.samples + shift)


def samples_needed(line: Line, target: float) -> Needed:
    """The n from which the line's mean error stays at or below `target`, sought from its largest size down."""
    reached: tuple[int, float] | None = None
    for n, cell in sorted(line.cells.items(), reverse=True):
        if cell.error is None:
            if reached:  # nothing is known between here and there
                break
        elif cell.error <= target:
            reached = n, max(cell.error, ROUNDING_ERROR)
        elif reached is None:
            return Needed("more than", n)
        elif reached[1] < FLOATING_POINT_FLOOR:  # a drop to rounding error is a step, not a power law
            break
        else:
            share = math.log(cell.error / target) / math.log(cell.error / reached[1])
            return Needed("about", math.ceil(n * (reached[0] / n) ** share - 1e-9))
    return Needed("at most", reached[0]) if reached else Needed("failed")


@dataclass(frozen=True)
class Ladder:
    """The samples needed for round errors across a table's range. The page's slider only chooses among them."""

    table: Table
    targets: list[float]
    """Errors, falling."""
    rows: list[tuple[Line, list[Needed]]]
    """For each line, what it needs for each target."""

    @classmethod
    def of(cls, table: Table) -> Self:
        """Of the data-only track."""
        lines = table.track("data")
        errors = [cell.error for line in lines for cell in line.cells.values() if cell.error is not None]
        low, high = min(errors, default=1), max(errors, default=1)
        targets = [each for each in _TARGETS if low / 1.3 <= each <= 1.3 * high]
        targets = targets or [min(_TARGETS, key=lambda each: abs(each - high))]
        return cls(
            table, targets, [(line, [samples_needed(line, each) for each in targets]) for line in lines]
        )

    @property
    def start(self) -> int:
        """Where the slider starts: the index of the target that the most curves cross."""
        counts = [sum(row[at].relation == "about" for _, row in self.rows) for at in range(len(self.targets))]
        return median_low(at for at, count in enumerate(counts) if count == max(counts))

    def sheet(self, title: str, is_whole: bool = False) -> Sheet:
        """A column for every target, or only for the starting one and a few others spread over the range."""
        last = len(self.targets) - 1
        spread = {round(last * step / _PRINTED_TARGETS) for step in range(1, _PRINTED_TARGETS + 1)}
        shown = range(last + 1) if is_whole else sorted({self.start, *spread})
        rows = [[Entry(line.label), *(row[at].entry() for at in shown)] for line, row in self.rows]
        header = ["model", *(f"n for {100 * self.targets[at]:g}%" for at in shown)]
        title = f"{title}: samples needed to reach a {self.table.metric.title}"
        return Sheet(title, header, rows, [_NOTE, *pretraining_notes(self.table)])

    def records(self) -> list[dict[str, Any]]:
        """A row for each line and target."""
        return [
            {"model": line.label, "metric": self.table.metric.name, "error": target, **vars(needed)}
            for line, row in self.rows
            for target, needed in zip(self.targets, row, strict=True)
        ]
