"""Write every table and plot that shows the shipped reference, the manual's among them."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pdebench_c2b import get_problem
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.report import text
from pdebench_c2b.report.curves import plot_leaderboard
from pdebench_c2b.report.tables import formatted, is_leading
from pdebench_c2b.results.leaderboard import Cell, Table, Track
from pdebench_c2b.results.selection import stored_tables

ROOT = Path(__file__).parents[1]
PAGES = "README.md", "baselines/README.md", "docs/physics.md", "docs/uncertainty.md"
DATA_MODELS = "ridge", "kernel", "c2bnet", "pcanet", "deeponet", "unet", "fno", "auto"
PHYSICS_MODELS = "total-variation", "gauss-newton", "auto-physics"

Row = dict[str, str]
_MARKED_TABLE = re.compile(r"(<!-- `make reference` writes the table (\w+)\. -->\n\n)(?:\|.*\n)*")


def shipped(problems: Sequence[str] = (), models: Sequence[str] = ()) -> list[Table]:
    """The reference's tables, in the manual's order of the problems."""
    with tempfile.TemporaryDirectory() as empty:
        tables = stored_tables(empty, problems, models, reference=True)
    return sorted(tables, key=lambda table: list(PROBLEMS.built_in).index(table.data.problem))


def documents(tables: Sequence[Table]) -> dict[Path, str]:
    """What each file should hold. In a page, only the tables under a marker are replaced."""
    makers = {each.__name__: each for each in (data_only, gains, augmentation, physics, coverage, floors)}

    def rewritten(match: re.Match[str]) -> str:
        return match[1] + _markdown(makers[match[2]](tables))

    pages = {ROOT / page: (ROOT / page).read_text(encoding="utf-8") for page in PAGES}
    return {path: _MARKED_TABLE.sub(rewritten, content) for path, content in pages.items()} | {
        ROOT / "baselines" / "leaderboard.md": formatted(tables, "markdown"),
        ROOT / "baselines" / "leaderboard.csv": formatted(tables, "csv"),
    }


def data_only(tables: Sequence[Table]) -> Iterator[Row]:
    for table in _standard(tables):
        noise = f"{table.trial.noise:.0%}" if table.trial.noise else "none"
        yield _start(table) | {"Noise": noise, "n": str(table.sizes[-1])} | _errors(table, DATA_MODELS)


def gains(tables: Sequence[Table]) -> Iterator[Row]:
    for table in _standard(tables):
        yield _start(table) | {
            "Data only": _best(table, "data"),
            "With `--augment`": _best(_augmented(table, tables), "data"),
            "With the equation": _best(table, "physics"),
            "Floor": _floor(table),
        }


def augmentation(tables: Sequence[Table]) -> Iterator[Row]:
    for table in _standard(tables):
        before, after = _last(table), _last(_augmented(table, tables))
        yield _start(table) | {
            f"`{model}`": f"{text.error_text(before[model])} → {text.error_text(after[model])}"
            for model in DATA_MODELS
            if model in before and model in after
        }


def physics(tables: Sequence[Table]) -> Iterator[Row]:
    for table in _standard(tables):
        row, cells = _errors(table, PHYSICS_MODELS), _last(table)
        for model in cells.keys() & set(PHYSICS_MODELS):
            row[f"`{model}`"] += f" ({cells[model].predict_solves:,.0f})"
        yield _start(table) | {"Best data-only": _best(table, "data")} | row | {"Floor": _floor(table)}


def coverage(tables: Sequence[Table]) -> Iterator[Row]:
    for table in (each for each in tables if not each.trial.augment and _is_noisy(each, tables)):
        row = dict.fromkeys((f"`{model}`" for model in (*DATA_MODELS, *PHYSICS_MODELS)), "")
        for line in table.lines:
            if shares := [share for cell in line.cells.values() if (share := cell.mean_of("coverage"))]:
                row[f"`{line.label}`"] = " to ".join(
                    dict.fromkeys(f"{end(shares):.0%}" for end in (min, max))
                )
        yield _start(table) | row


def floors(tables: Sequence[Table]) -> Iterator[Row]:
    known = [table for table in tables if table.floor and not table.trial.augment]
    yield {f"`{table.data.problem}`": _floor(table) for table in known}


def _standard(tables: Iterable[Table]) -> list[Table]:
    """Each problem's table at its own noise level."""
    plain = (table for table in tables if not table.trial.augment)
    return [table for table in plain if table.trial.noise == get_problem(table.data.problem).noise]


def _is_noisy(table: Table, tables: Iterable[Table]) -> bool:
    return all(each.trial.noise <= table.trial.noise for each in tables if each.data.key == table.data.key)


def _augmented(table: Table, tables: Iterable[Table]) -> Table | None:
    twins = (
        each for each in tables if (each.data.key, each.trial.noise) == (table.data.key, table.trial.noise)
    )
    return next((each for each in twins if each.trial.augment), None)


def _last(table: Table | None) -> dict[str, Cell]:
    """By model, the cells at the largest n."""
    n = table.sizes[-1] if table else 0
    return {line.label: line.cells[n] for line in (table.lines if table else []) if n in line.cells}


def _start(table: Table) -> Row:
    return {"Problem": f"`{table.data.problem}`"}


def _errors(table: Table, models: Sequence[str]) -> Row:
    """Bold marks the best, and those that cannot be told from it."""
    row = dict.fromkeys((f"`{model}`" for model in models), "")
    for model, cell in _last(table).items():
        if model in models:
            bold = "**" * is_leading(cell)
            row[f"`{model}`"] = f"{bold}{text.error_text(cell)}{bold}"
    return row


def _best(table: Table | None, track: Track) -> str:
    cells = _last(table)
    lines = (line for line in (table.track(track) if table else []) if line.label in cells)
    best = next((line.label for line in lines if cells[line.label].rank == 1), None)
    return f"{text.error_text(cells[best])}, `{best}`" if best else ""


def _floor(table: Table) -> str:
    return text.percent(table.floor, digits=2)


def _markdown(rows: Iterable[Row]) -> str:
    """A table of the columns that have anything in them."""
    rows = list(rows)
    header = [
        name
        for name in dict.fromkeys(name for row in rows for name in row)
        if any(row.get(name) for row in rows)
    ]
    alignment = ["---" if name in ("Problem", "Noise") else "---:" for name in header]
    lines = [header, alignment, *([row.get(name, "") for name in header] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot(tables: Sequence[Table]) -> None:
    for name, problems, models in [
        ("leaderboard", ["rte", "eit"], [*DATA_MODELS, *PHYSICS_MODELS]),
        ("rte", ["rte"], ["c2bnet", "kernel", "ridge"]),
    ]:
        present = {
            line.trial.model for table in tables if table.data.problem in problems for line in table.lines
        }
        shown = _standard(shipped(problems, sorted(present & set(models))))
        plot_leaderboard(shown, ROOT / "docs" / "images" / f"{name}.png")


if __name__ == "__main__":
    everything = shipped()
    for path, content in documents(everything).items():
        path.write_text(content, encoding="utf-8")
    plot(everything)
