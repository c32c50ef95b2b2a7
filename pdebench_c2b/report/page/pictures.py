"""Pictures of what a model predicted, and of the basis that it learned."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.models import MODELS
from pdebench_c2b.report.fields import draw_field, shown_quantities, value_range
from pdebench_c2b.report.style import panel_figure
from pdebench_c2b.results.leaderboard import Line, Table
from pdebench_c2b.results.records import Examples, Result
from pdebench_c2b.results.reference import ShippedResult
from pdebench_c2b.results.store import Store

RESOLUTION = 1e-6
"""Examples are stored to eight digits, so a smaller relative error would show their rounding."""

_MOST_PICTURED = 4
_WIDTH_INCHES = 6.3


def pictured(table: Table, store: Store) -> list[tuple[Line, Result, Examples]]:
    """Up to four lines to draw: the best, C2BNet, and the newest variant of each of the user's own models.

    Each comes with the result and the examples of its largest n that has examples.
    """
    found = [(line, *last) for line in table.lines if (last := _last_pictured(line, store))]
    c2bnet = [each for each in found if each[0].trial.model == "c2bnet"][:1]
    by_age = sorted(found, key=lambda each: each[1].finished)
    own = {each[0].trial.model: each for each in by_age if each[0].trial.model not in MODELS.built_in}
    chosen = {each[0].label: each for each in [*found[:1], *c2bnet, *own.values()]}
    return list(chosen.values())[:_MOST_PICTURED]


def _last_pictured(line: Line, store: Store) -> tuple[Result, Examples] | None:
    for cell in reversed(line.cells.values()):
        first = cell.results[0]
        if cell.failed or isinstance(first, ShippedResult):
            continue
        # The table's copy of a result has the errors by sample in one metric only.
        if (examples := store.examples(first.trial)) and (whole := store.result(first.trial)):
            return whole, examples
    return None


def examples_figure(examples: Examples, colour: str) -> Figure:
    """A row of truth, prediction and error for each example and field; curves are drawn in `colour`.

    A field's truths and predictions share one scale, and its errors another.
    """
    grid, kinds = examples.grid, list(examples.samples)
    truths, predictions = (
        np.reshape([fields[kind] for kind in kinds], (-1, *grid.shape))
        for fields in (examples.truths, examples.predictions)
    )
    shown = shown_quantities(grid)
    figure = panel_figure(3 * len(kinds) * len(shown), size=(_WIDTH_INCHES / 3, 2.25))
    panels = np.reshape(np.array(figure.axes), (len(shown), -1, 3))
    for rows, (suffix, space, part) in zip(panels, shown, strict=True):
        names = [f"{kind}{suffix or ' sample'}" for kind in kinds]
        _compare(figure, rows, names, space, truths[part], predictions[part], colour)
    return figure


def _compare(
    figure: Figure, rows: Array, kinds: list[str], grid: Grid, truths: Array, predictions: Array, colour: str
) -> None:
    """`rows` holds axes (examples, 3); `truths` and `predictions` are (examples, *grid.shape)."""
    errors = predictions - truths
    limits = value_range(grid, np.stack([truths, predictions]))
    largest = max(np.abs(errors).max(), RESOLUTION * np.abs(truths).max())
    for at, (left, middle, right) in enumerate(rows):
        values = draw_field(left, grid, truths[at], limits)
        draw_field(middle, grid, predictions[at], limits)
        signed = draw_field(right, grid, errors[at], (-largest, largest), diverging=True)
        titles = f"{kinds[at]}: truth", "prediction", "prediction − truth"
        for ax, title, ink in zip(rows[at], titles, ("black", colour, colour), strict=True):
            _tidy(ax, title, ink, is_curve=values is None)
    for colours, axes in (values, rows[:, :2]), (signed, rows[:, 2]):
        if colours is not None:
            bar: dict[str, Any] = {"location": "bottom", "aspect": 6 * axes.size, "shrink": 0.85, "pad": 0.03}
            figure.colorbar(
                colours, ax=axes.ravel().tolist(), ticks=MaxNLocator(axes.size + 1), format="{x:g}", **bar
            )


def basis_figure(examples: Examples, colour: str) -> Figure:
    """The learned basis functions, of which there must be some; curves are drawn in `colour`.

    A function's size trades against its coefficient's, so each is scaled to a peak of one.
    """
    grid, count = examples.grid, len(examples.basis)
    suffix, space, part = shown_quantities(grid)[0]
    columns = count if count <= 4 else math.ceil(count / 2)
    figure = panel_figure(count, columns, size=(_WIDTH_INCHES / columns, 1.75))
    axes, functions = figure.axes, np.reshape(examples.basis, (-1, *grid.shape))[part]
    for position, (ax, function) in enumerate(zip(axes, functions, strict=True)):
        colours = draw_field(ax, space, function / (np.abs(function).max() or 1), (-1, 1), diverging=True)
        _tidy(ax, f"function {position + 1}{suffix}", colour, is_curve=colours is None)
    if colours is not None:
        figure.colorbar(
            colours, ax=axes, location="bottom", shrink=0.5, aspect=25, pad=0.03, ticks=[-1, 0, 1]
        )
    return figure


def _tidy(ax: Axes, title: str, ink: str, is_curve: bool) -> None:
    ax.set_title(title)
    if is_curve:
        for curve in ax.lines:
            curve.set_color(ink)
    else:
        ax.set(xticks=[], yticks=[], xlabel="", ylabel="", box_aspect=1)
        ax.spines[:].set(visible=True, color="#bbbbbb")
