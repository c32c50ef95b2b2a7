"""The content of the paper's Figures 2 to 11, redrawn from our results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from pdebench_c2b.data.simulation import Simulation
from pdebench_c2b.paper.claims import RECIPES, Reproduction
from pdebench_c2b.report.curves import (
    draw_line,
    draw_paper_points,
    draw_projection_errors,
    draw_table,
    label_axes,
)
from pdebench_c2b.report.fields import draw_field
from pdebench_c2b.report.style import Palette, panels
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.published import TRANSFER_CLAIMS

_FIRST_FIGURE = {"rte": 2, "elliptic": 4, "heat": 8}
_FINE_MESH = 200


def draw_paper_figures(run: Reproduction, folder: Path) -> None:
    palette = Palette(run.tables)
    for problem, number in _FIRST_FIGURE.items():
        _samples(problem, folder / f"figure{number:02}.png")
        table, ours = run.table(problem), [run.line(problem, each) for each in RECIPES]
        with panels(folder / f"figure{number + 1:02}.png", 2) as (left, right):
            _linear(left, table, palette, ours)
            _logarithmic(right, table, palette, table.lines, fitted=ours)
    for claim in TRANSFER_CLAIMS:
        number, table = _FIRST_FIGURE[claim.problem] + 2, run.table(claim.problem, claim.to_mesh)
        tuned, retrained = (
            [run.line(claim.problem, each, claim.to_mesh, how) for each in RECIPES]
            for how in ("finetune", None)
        )
        coarse = [run.line(claim.problem, each) for each in RECIPES]
        coarse = [replace(line, label=f"{line.label} on mesh {line.trial.data.mesh}") for line in coarse]
        with panels(folder / f"figure{number:02}.png", 2) as (left, right):
            _logarithmic(left, table, palette, tuned, fitted=tuned)
            _logarithmic(right, table, palette, tuned + coarse, fitted=[])
        with panels(folder / f"figure{number + 1:02}.png", 2) as (left, right):
            _linear(left, table, palette, tuned + retrained)
            _logarithmic(right, table, palette, table.lines, fitted=tuned)
    tables = [run.table(problem) for problem in _FIRST_FIGURE]
    with panels(folder / "projection.png", len(tables)) as axes:
        for ax, table in zip(axes, tables, strict=True):
            draw_projection_errors(ax, table)


def _samples(problem: str, path: Path) -> None:
    simulation = Simulation.of(problem)
    targets = simulation.problem.target(simulation.latents(0, range(4)), _FINE_MESH)
    with panels(path, len(targets), columns=4, size=(2.7, 2.5)) as axes:
        for position, (ax, target) in enumerate(zip(axes, targets, strict=True)):
            colours = draw_field(
                ax, simulation.problem.mesh_grid(_FINE_MESH), target, (targets.min(), targets.max())
            )
            ax.set_title(f"{problem}, sample {position}")
        if colours is not None:
            ax.figure.colorbar(colours, ax=axes, shrink=0.8)


def _linear(ax: Axes, table: Table, palette: Palette, lines: Sequence[Line]) -> None:
    for line in lines:
        draw_line(ax, line, palette)
    draw_paper_points(ax, table)
    ax.set_ylim(bottom=-0.03 * ax.get_ylim()[1])  # from zero, with room for a marker there
    label_axes(ax, table, table.sizes)


def _logarithmic(
    ax: Axes, table: Table, palette: Palette, lines: Sequence[Line], fitted: Sequence[Line]
) -> None:
    label = "fitted power law"
    for line in fitted:
        if line.slope is not None:
            logs = np.log([(n, cell.error or 0) for n, cell in line.cells.items()])
            fit = np.exp(logs[:, 1].mean() + line.slope * (logs[:, 0] - logs[:, 0].mean()))
            ax.plot(list(line.cells), fit, color=palette[line]["color"], lw=5, alpha=0.15, label=label)
            label = ""
    draw_table(ax, table, lines, palette, yardsticks=lines is table.lines)
