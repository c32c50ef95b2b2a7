"""What the report shows: an overview, and a view for each experiment."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

from msgspec.structs import replace

from pdebench_c2b.models import MODELS
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.report import charts, pictures, tables, text
from pdebench_c2b.report.page import summaries
from pdebench_c2b.report.page.exhibits import Exhibit, Exhibits, embedded, slug
from pdebench_c2b.report.page.needed import Ladder
from pdebench_c2b.report.sheets import Latex, Sheet
from pdebench_c2b.report.style import Palette, house_style
from pdebench_c2b.results.leaderboard import Table, robustness, simulated_twin
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import printable, progress


class Contents:
    """Everything that the page's template shows. Making it draws every figure, into `exhibits.files`.

    `store` supplies the example predictions of the tables' results.
    """

    def __init__(self, shown: Sequence[Table], store: Store) -> None:
        self.tables, self.store, self.palette, self.exhibits = shown, store, Palette(shown), Exhibits()
        self.lines = {printable(line.label): line for table in shown for line in table.lines}
        models = {line.trial.model for line in self.lines.values()}
        self.models = {
            name: MODELS.docstring(name).split("\n\n") for name in MODELS.built_in if name in models
        }
        # A corrupted table is a point of a robustness curve, which the first table of the same fits shows.
        firsts = {table.trial.fit_key: table for table in reversed(shown)}
        clean = [each for each in shown if not each.trial.corruption or each is firsts[each.trial.fit_key]]
        titled = _titled(clean, text.title)
        records = summaries.overview_records(titled)
        self.summary = self.exhibits.table("summary", summaries.summary_sheet(titled, self.palette), records)
        self.overview = self.exhibits.table("overview", summaries.overview_sheet(titled), records)
        measured = {
            each.data.key: each for each in clean if each.diagnostics and each.diagnostics.basis_sizes
        }
        datasets = _titled(list(measured.values()), text.dataset_title)
        rows = summaries.dimension_records(datasets)
        self.dimension = rows and self.exhibits.table("dimension", summaries.dimension_sheet(datasets), rows)
        self.views: dict[str, View] = {}
        with house_style(), progress("Drawing", len(titled)) as advance:
            self.projections = {
                key: self.exhibits.chart(f"{_data_name(table)}-projection", charts.projection_chart(table))
                for key, table in measured.items()
            }
            for title, table in titled.items():
                self.views[title] = View(title, table, self)
                advance(1)


class View:
    """The part of the page about one experiment. `name` is its link, and starts the names of its files.

    `topics` holds its exhibits, under the names by which the template places them.
    """

    def __init__(self, title: str, table: Table, contents: Contents) -> None:
        self.title, self.table, self._files = title, table, contents.exhibits
        self.name = self._files.unused(_experiment_name(table))
        self.answers = summaries.answers(table, contents.palette)
        data, sample = table.data, table.diagnostics and table.diagnostics.pictures
        is_built_in = data.latents and data.problem in PROBLEMS.built_in  # imported data may take any name
        self.description = PROBLEMS.docstring(data.problem).split("\n\n") if is_built_in else []
        self.picture = sample and embedded(pictures.problem_figure(sample))
        self.topics: dict[str, list[Exhibit]] = {}
        self._add("dimension", contents.projections.get(data.key))
        self._add_scores(contents.palette)
        self._add_variations(contents.tables, contents.palette)
        self._add_pictures(contents.store, contents.palette)
        if table.metric.is_error and table.track("data"):
            self._add_slider(Ladder.of(table))

    def _add_scores(self, palette: Palette) -> None:
        title, table, rows = self.title, self.table, tables.records([self.table])
        if lines := table.track("data"):
            self._add_table(
                "error", tables.error_sheet(table), rows, charts.error_chart(table, lines, palette)
            )
        if lines := table.track("physics"):
            chart = charts.error_chart(table, [*lines, *filter(None, [table.best_data_line])], palette)
            self._add_table("physics", tables.error_sheet(table, "physics"), rows, chart)
        chart = charts.error_chart(table, tables.transfer_lines(table), palette, yardsticks=False)
        self._add_table("transfer", tables.transfer_sheet(table), rows, chart)
        last = list({row["model"]: row for row in rows}.values())
        self._add_table("cost", summaries.cost_sheet(title, table), last, charts.cost_chart(table, palette))
        self._add_table("uncertainty", tables.uncertainty_sheet(table), last)
        trials = summaries.provenance_records(table)
        self._add_table("scores", summaries.scores_sheet(title, table), trials)
        self._add_table("provenance", summaries.provenance_sheet(title, table), trials)

    def _add_variations(self, others: Sequence[Table], palette: Palette) -> None:
        """The same experiment without augmentation, on simulations, and with corrupted observations."""
        trial = self.table.trial
        for plain in others:
            if plain is not self.table and plain.trial.table_key == replace(trial, augment=False).table_key:
                sheet = summaries.augmentation_sheet(self.title, plain, self.table)
                self._add_table("gain", sheet, tables.records([plain, self.table]))
        if twin := simulated_twin(self.table, others):
            self._add_table(
                "measured", tables.measured_sheet(self.table, [twin]), tables.records([twin, self.table])
            )
        for curve in robustness(each for each in others if each.trial.fit_key == trial.fit_key):
            kind, rows = curve.kind.replace("_", "-"), tables.records(list(curve.tables.values()))
            sheet = tables.robustness_sheet(curve, charts.charted_size(curve))
            self._add_table(kind, sheet, rows, charts.robustness_chart(curve, palette))

    def _add_pictures(self, store: Store, palette: Palette) -> None:
        found = pictures.stored_examples(self.table, store)
        for each in pictures.reconstructions(found, palette):
            name = f"{self.name}-samples-{each.name}"
            self._add("samples", self._files.gallery(name, each, each.printed(palette)))
        for line, examples in found:
            if examples.basis and line.trial.model == "c2bnet":
                name, basis = (
                    f"{self.name}-basis-{slug(line.label)}",
                    pictures.learned_basis(line, examples, palette),
                )
                self._add("dimension", self._files.gallery(name, basis, basis))
        for line in self.table.lines:
            exhibit = self._files.chart(
                f"{self.name}-training-{slug(line.label)}", charts.training_chart(line)
            )
            self._add("training", exhibit and exhibit | {"line": line})

    def _add_slider(self, ladder: Ladder) -> None:
        """Its file has a few of the columns. The page has them all, and shows one."""
        name, whole = f"{self.name}-samples-needed", ladder.sheet(self.title, is_whole=True)
        exhibit = self._files.table(name, ladder.sheet(self.title), ladder.records())
        shown = {"sheet": whole, "latex": Latex.of(whole, f"tab:{name}", columns=2), "start": ladder.start}
        self._add("needed", exhibit | shown | {"kind": "slider"})

    def _add_table(
        self, topic: str, sheet: Sheet | None, rows: list[dict[str, Any]], chart: charts.Chart | None = None
    ) -> None:
        if sheet and sheet.rows:
            self._add(topic, self._files.chart(f"{self.name}-{topic}", chart) if chart else None)
            self._add(topic, self._files.table(f"{self.name}-{topic}", sheet, rows))

    def _add(self, topic: str, exhibit: Exhibit | None) -> None:
        if exhibit:
            self.topics.setdefault(topic, []).append(exhibit)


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
