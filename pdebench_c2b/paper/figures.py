"""The content of the paper's Figures 2 to 11, redrawn from our results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pdebench_c2b.data.simulation import Simulation
from pdebench_c2b.paper.claims import Reproduction
from pdebench_c2b.report.charts import Chart, error_chart, guide, projection_chart
from pdebench_c2b.report.curves import charts_figure
from pdebench_c2b.report.fields import draw_field
from pdebench_c2b.report.style import Look, Palette, save
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.published import TRANSFER_CLAIMS

# A problem's first figure shows its samples. Its errors follow, and then two figures on transfer.
_FIRST_FIGURE = {"rte": 2, "elliptic": 4, "heat": 8}
_FINE_MESH = 200
_BAND = Look("#f3dccb", width=5)


def draw_paper_figures(run: Reproduction, folder: Path) -> None:
    """Save figure02.png to figure11.png, numbered as in the paper, and projection.png in `folder`."""
    palette = Palette(run.tables)

    def draw(number: int, *charts: Chart) -> None:
        save(folder / f"figure{number:02}.png", charts_figure, charts)

    for problem, number in _FIRST_FIGURE.items():
        save(folder / f"figure{number:02}.png", _samples, problem)
        table, ours = run.table(problem), run.curves(problem)
        draw(
            number + 1, _linear(table, palette, ours), _logarithmic(table, palette, table.lines, fitted=ours)
        )
    for claim in TRANSFER_CLAIMS:
        number, table = _FIRST_FIGURE[claim.problem] + 2, run.table(claim.problem, claim.to_mesh)
        finetuned, retrained = (run.curves(claim.problem, claim.to_mesh, how) for how in ("finetune", None))
        coarse = run.curves(claim.problem)
        coarse = [replace(line, label=f"{line.label} on mesh {line.trial.data.mesh}") for line in coarse]
        draw(
            number,
            _logarithmic(table, palette, finetuned, fitted=finetuned),
            _logarithmic(table, palette, finetuned + coarse, fitted=[]),
        )
        draw(
            number + 1,
            _linear(table, palette, finetuned + retrained),
            _logarithmic(table, palette, table.lines, fitted=finetuned),
        )
    save(
        folder / "projection.png",
        charts_figure,
        [projection_chart(run.table(each)) for each in _FIRST_FIGURE],
    )


def _samples(problem: str) -> Figure:
    simulation = Simulation.of(problem)
    targets = simulation.problem.target(simulation.latents(0, range(4)), _FINE_MESH)
    grid, figure = simulation.problem.mesh_grid(_FINE_MESH), Figure(figsize=(10.8, 2.5), layout="constrained")
    for position, (ax, target) in enumerate(zip(figure.subplots(1, len(targets)), targets, strict=True)):
        colours = draw_field(ax, grid, target, (targets.min(), targets.max()))
        ax.set_title(f"{problem}, sample {position}")
    if colours is not None:
        figure.colorbar(colours, ax=figure.axes, shrink=0.8)
    return figure


def _linear(table: Table, palette: Palette, lines: Sequence[Line]) -> Chart:
    chart = _with_slopes(error_chart(table, lines, palette, yardsticks=False), lines)
    measured = [
        series for series in chart.series if series.readings
    ]  # a slope is no straight line on these axes
    return replace(
        chart,
        x=replace(chart.x, is_log=False, ticks=table.sizes),
        y=replace(chart.y, is_log=False),
        series=measured,
    )


def _logarithmic(table: Table, palette: Palette, lines: Sequence[Line], fitted: Sequence[Line]) -> Chart:
    """The `fitted` lines get a faint band along their power law."""
    chart, bands = (
        _with_slopes(error_chart(table, lines, palette, yardsticks=lines is table.lines), lines),
        [],
    )
    for line in fitted:
        if line.slope is not None:
            logs = np.log([(n, cell.error or 0) for n, cell in line.cells.items()])
            fit = np.exp(logs[:, 1].mean() + line.slope * (logs[:, 0] - logs[:, 0].mean()))
            bands.append(
                guide("fitted power law", _BAND, table.metric, dict(zip(line.cells, fit, strict=True)))
            )
    return replace(chart, series=[*chart.series, *bands])


def _with_slopes(chart: Chart, lines: Sequence[Line]) -> Chart:
    slopes = {line.label: f", slope {line.slope:z.2f}" for line in lines if line.slope is not None}
    series = [replace(each, remark=each.remark + slopes.get(each.label, "")) for each in chart.series]
    return replace(chart, series=series)
