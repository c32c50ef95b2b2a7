"""The content of the paper's Figures 2 to 11, redrawn from our results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from pdebench_c2b.data.simulation import Simulation
from pdebench_c2b.paper.claims import Reproduction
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

_FIRST_FIGURE = {
    "rte": 2,
    "elliptic": 4,
    "heat": 8,
}  # its samples; its errors follow, then two figures on transfer
_FINE_MESH = 200


def draw_paper_figures(run: Reproduction, folder: Path) -> None:
    """Save figure02.png to figure11.png, numbered as in the paper, and projection.png in `folder`."""
    palette = Palette(run.tables)
    for problem, number in _FIRST_FIGURE.items():
        _samples(problem, folder / f"figure{number:02}.png")
        table, ours = run.table(problem), run.curves(problem)
        with panels(folder / f"figure{number + 1:02}.png", 2) as (left, right):
            _linear(left, table, palette, ours)
            _logarithmic(right, table, palette, table.lines, fitted=ours)
    for claim in TRANSFER_CLAIMS:
        number, table = _FIRST_FIGURE[claim.problem] + 2, run.table(claim.problem, claim.to_mesh)
        finetuned, retrained = (run.curves(claim.problem, claim.to_mesh, how) for how in ("finetune", None))
        coarse = run.curves(claim.problem)
        coarse = [replace(line, label=f"{line.label} on mesh {line.trial.data.mesh}") for line in coarse]
        with panels(folder / f"figure{number:02}.png", 2) as (left, right):
            _logarithmic(left, table, palette, finetuned, fitted=finetuned)
            _logarithmic(right, table, palette, finetuned + coarse, fitted=[])
        with panels(folder / f"figure{number + 1:02}.png", 2) as (left, right):
            _linear(left, table, palette, finetuned + retrained)
            _logarithmic(right, table, palette, table.lines, fitted=finetuned)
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
    """The `fitted` lines get a faint band along their power law."""
    label = "fitted power law"
    for line in fitted:
        if line.slope is not None:
            logs = np.log([(n, cell.error or 0) for n, cell in line.cells.items()])
            fit = np.exp(logs[:, 1].mean() + line.slope * (logs[:, 0] - logs[:, 0].mean()))
            ax.plot(list(line.cells), fit, color=palette[line]["color"], lw=5, alpha=0.15, label=label)
            label = ""
    draw_table(ax, table, lines, palette, yardsticks=lines is table.lines)
