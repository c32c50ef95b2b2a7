"""What the report shows, in its order, with the captions of its figures."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from pdebench_c2b.report import curves, text
from pdebench_c2b.report.page import pictures, summaries
from pdebench_c2b.report.page.exhibits import Exhibits, ShownFigure, ShownTable, slug
from pdebench_c2b.report.page.needed import Ladder
from pdebench_c2b.report.sheets import Sheet
from pdebench_c2b.report.style import Palette, house_style, panel_figure
from pdebench_c2b.report.tables import LEGEND, error_sheet, records, transfer_lines, transfer_sheet
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.records import Examples, Result
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import printable, progress


@dataclass(frozen=True)
class Experiment:
    """The part of the page about one table."""

    title: str
    table: Table
    plots: list[ShownFigure]
    errors: ShownTable
    ladder: Ladder
    needed: ShownTable | None
    costs: ShownTable
    transfer: tuple[ShownFigure, ShownTable] | None
    pictures: list[tuple[Line, list[ShownFigure]]]
    provenance: ShownTable


class Contents:
    """Everything that the page's template shows. Making it draws every figure, into `exhibits.files`.

    `store` supplies the example predictions of the tables' results.
    """

    def __init__(self, tables: Sequence[Table], store: Store) -> None:
        self.store, self.palette, self.exhibits = store, Palette(tables), Exhibits()
        titled = _titled(tables, text.title)
        self.overview = self.exhibits.table(
            "overview", summaries.overview_sheet(titled), summaries.overview_records(titled)
        )
        measured = {
            table.trial.data.key: table
            for table in tables
            if table.diagnostics and table.diagnostics.basis_sizes
        }
        datasets = _titled(list(measured.values()), text.dataset_title)
        self.experiments: list[Experiment] = []
        with house_style(), progress("Drawing", len(titled)) as advance:
            for title, table in titled.items():
                self.experiments.append(self._experiment(title, table))
                advance(1)
            self.projections = [self._projection(table) for table in datasets.values()]
        rows = summaries.dimension_records(datasets)
        self.dimensions = (
            self.exhibits.table("dimension", summaries.dimension_sheet(datasets), rows) if rows else None
        )

    def _experiment(self, title: str, table: Table) -> Experiment:
        name, rows, ladder = _experiment_name(table), records([table]), Ladder.of(table)

        def shown(kind: str, sheet: Sheet, rows: Sequence[dict[str, object]]) -> ShownTable:
            return self.exhibits.table(f"{name}-{kind}", sheet, rows)

        errors, transfer = error_sheet(table), transfer_sheet(table)
        errors = replace(errors, notes=[LEGEND, *errors.notes])
        at_largest_n = list({row["model"]: row for row in rows}.values())
        return Experiment(
            title=title,
            table=table,
            plots=self._plots(name, table),
            errors=shown("error", errors, rows),
            ladder=ladder,
            needed=shown("samples-needed", ladder.sheet(title), ladder.records()) if ladder.rows else None,
            costs=shown("cost", summaries.cost_sheet(title, table), at_largest_n),
            transfer=(self._transfer_plot(name, table), shown("transfer", transfer, rows))
            if transfer
            else None,
            pictures=self._pictures(name, table),
            provenance=shown(
                "provenance", summaries.provenance_sheet(title, table), summaries.trial_records(table)
            ),
        )

    def _plots(self, name: str, table: Table) -> list[ShownFigure]:
        if not curves.has_errors(table.lines):
            return []
        figure = panel_figure()
        curves.draw_table(figure.axes[0], table, table.lines, self.palette)
        plots = [self.exhibits.plot(f"{name}-error", figure, _errors_caption(table))]
        if curves.has_errors([line for line in table.lines if not line.knows_the_pde]):
            figure = panel_figure()
            curves.draw_costs(figure.axes[0], table, self.palette)
            plots.append(self.exhibits.plot(f"{name}-cost", figure, _costs_caption(table)))
        return plots

    def _transfer_plot(self, name: str, table: Table) -> ShownFigure:
        figure = panel_figure()
        curves.draw_table(figure.axes[0], table, transfer_lines(table), self.palette, yardsticks=False)
        return self.exhibits.plot(f"{name}-transfer", figure, _transfer_caption(table))

    def _pictures(self, name: str, table: Table) -> list[tuple[Line, list[ShownFigure]]]:
        shown = []
        for line, result, examples in pictures.pictured(table, self.store):
            colour, model = self.palette[line]["color"], slug(line.label)
            figure = pictures.examples_figure(examples, colour)
            caption = _samples_caption(line, result, examples)
            figures = [self.exhibits.picture(f"{name}-samples-{model}", figure, caption)]
            if examples.basis and line.trial.model == "c2bnet":
                figure, caption = pictures.basis_figure(examples, colour), _basis_caption(line, examples)
                figures.append(self.exhibits.picture(f"{name}-basis-{model}", figure, caption))
            shown.append((line, figures))
        return shown

    def _projection(self, table: Table) -> ShownFigure:
        figure = panel_figure(size=(4.4, 3.0))
        curves.draw_projection_errors(figure.axes[0], table)
        return self.exhibits.plot(f"{_data_name(table)}-projection", figure, "")


def _titled(tables: Sequence[Table], title: Callable[[Table], str]) -> dict[str, Table]:
    """The tables by title. Equal titles are lengthened by what differs."""
    titles = [title(table) for table in tables]
    for detail in (
        text.data_text,
        lambda table: f"protocol {table.trial.protocol}",
        lambda table: table.trial.name,
    ):
        counts = Counter(titles)
        titles = [
            printable(f"{each}, {detail(table)}") if counts[each] > 1 else each
            for each, table in zip(titles, tables, strict=True)
        ]
    return dict(zip(titles, tables, strict=True))


def _data_name(table: Table) -> str:
    data = table.trial.data
    region = f"-region{slug(text.region_text(data.region))}" if data.region else ""
    return slug(PurePath(data.file).stem) + region


def _experiment_name(table: Table) -> str:
    """The start of the names of an experiment's files."""
    trial = table.trial
    parts = [_data_name(table)]
    parts += [slug(f"noise{100 * trial.noise:g}pct")] if trial.noise else []
    parts += [slug(f"labelnoise{100 * trial.label_noise:g}pct")] if trial.label_noise else []
    parts += ["augmented"] if trial.is_augmented else []
    parts += [slug(f"on-{PurePath(trial.test_data.file).stem}")[:24]] if trial.test_data else []
    return "-".join(parts)


def _errors_caption(table: Table) -> str:
    caption = "Error against training samples: the mean over seeds, with 95% intervals."
    if claims := curves.paper_claims(table):
        reported = " and ".join(f"{claim.wording} at n = {claim.n}" for claim in claims)
        caption += f" The C2BNet paper reports {reported}, on its own data."
    return caption


def _costs_caption(table: Table) -> str:
    notes = [
        "Error against wall-clock training time, with one point for each n.",
        *summaries.timing_notes(table),
    ]
    if any(line.knows_the_pde for line in table.lines):
        notes.append("Unranked models are left out; the cost table gives their time for one prediction.")
    return " ".join(notes)


def _transfer_caption(table: Table) -> str:
    meshes = sorted({line.trial.transfer.source.mesh for line in table.lines if line.trial.transfer})
    return f"From mesh {' or '.join(map(str, meshes))} to mesh {table.trial.data.mesh}, with 95% intervals."


def _samples_caption(line: Line, result: Result, examples: Examples) -> str:
    """The samples were chosen by the dataset's own metric, whichever the report uses."""
    metric = examples.trial.data.metric
    errors = result.errors_by_sample()[metric]
    shown = " and ".join(
        f"the {kind} ({text.percent(errors[index])}, sample {index})"
        for kind, index in examples.samples.items()
    )
    unresolved = " Errors this small do not show on the scale." * (max(errors) < pictures.RESOLUTION / 10)
    return (
        f"{_trial_text(line, examples)}: {shown} of the test set by {text.METRIC_NAMES[metric]}.{unresolved}"
    )


def _basis_caption(line: Line, examples: Examples) -> str:
    count = len(examples.basis)
    return f"{_trial_text(line, examples)}: its {count} largest learned basis functions, each scaled to a peak of 1."


def _trial_text(line: Line, examples: Examples) -> str:
    return printable(f"{line.label} at n = {examples.trial.n}, seed {examples.trial.seed}")
