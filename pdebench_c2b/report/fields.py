"""Pictures of fields on any kind of grid: one field, or the first samples of a dataset."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import SENSOR_PREFIX, Array, Axis, Grid
from pdebench_c2b.core.limits import require_memory, whole_number
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.file import load
from pdebench_c2b.runtime.console import printable
from pdebench_c2b.runtime.files import PathLike, as_path, existing_file, output_file

_MAX_SLICES = 4
_DOWNWARD = "depth"
_DOTS_PER_PANEL = 12_000  # the area, in square points, that scattered markers share
_MAX_SAMPLES = 16
_PANEL_INCHES = 2.4
_DRAWING_COPIES = 8  # matplotlib keeps corners and colours for each value


def plot_samples(path: PathLike, out: PathLike | None = None, samples: int = 4, force: bool = False) -> Path:
    """Draw the first samples of a dataset file as a PNG, and return its path.

    `out` defaults to the file's name, in the current folder. `force` replaces a picture that differs.
    """
    path, samples = existing_file(path), whole_number("samples", samples, 1, _MAX_SAMPLES)
    out = Path(f"{path.stem}.png") if out is None else as_path(out)
    if out.suffix.lower() != ".png":
        raise BenchError(f"The picture is a PNG; end the name {out} in .png.")
    figure = samples_figure(load(path, lazy=True), samples)
    with output_file(out, force) as temporary:
        figure.savefig(temporary, format="png", dpi=120)
    return out


def samples_figure(dataset: Dataset, samples: int) -> Figure:
    """Targets above their observations. Each field and channel has a row, and each row one scale."""
    count = min(samples, len(dataset))
    require_memory(_DRAWING_COPIES * count * dataset.sample_bytes, "This picture", "draw fewer samples")
    shown = [
        (role, suffix, grid, dataset.arrays[role][:count][part])
        for role in ("target", "observation")
        for suffix, grid, part in shown_quantities(dataset.grids[role])
    ]
    size = _PANEL_INCHES * count + 1, _PANEL_INCHES * len(shown) + 1.4
    figure = Figure(figsize=size, layout="constrained")
    title = f"{dataset.provenance.problem}, mesh {dataset.provenance.mesh}"
    figure.suptitle(printable(title), parse_math=False)
    rows = figure.subplots(len(shown), count, squeeze=False)
    for row, (role, suffix, grid, values) in zip(rows, shown, strict=True):
        low, high = value_range(grid, values)
        is_signed = min(-low, high) > 0.1 * max(-low, high)  # both signs occur, and neither is slight
        for index, ax in enumerate(row):
            mappable = draw_field(ax, grid, values[index], (low, high), diverging=is_signed)
            ax.set_title(f"{role} {index}{suffix}", fontsize="medium")
            if index:
                ax.set_ylabel("")
                ax.tick_params(labelleft=False)
        if mappable is not None:
            figure.colorbar(mappable, ax=row, shrink=0.8, pad=0.02)
    return figure


def draw_field(
    ax: Axes,
    grid: Grid,
    values: Array,
    limits: tuple[float, float] | None = None,
    diverging: bool = False,
    colour_map: str = "viridis",
) -> ScalarMappable | None:
    """Draw `values`, of the grid's shape. Return what a colour bar needs, or None for a curve.

    Further axes, such as angles, are shown as up to four slices. `diverging` centres the colours on zero.
    Points outside the mask are grey, or left out of curves and scattered points.
    """
    values = grid.masked(np.asarray(values).reshape(grid.shape), np.nan)
    low, high = limits or value_range(grid, values)
    if diverging:
        low, high = -max(-low, high), max(-low, high)
    if low == high:
        low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
    colours = colormaps["RdBu_r" if diverging else colour_map].with_extremes(bad="0.75")
    style = {"vmin": low, "vmax": high, "cmap": colours}
    shown = _shown_axes(grid)
    sliced = [position for position in range(len(grid.axes)) if position not in shown]
    axes, others = [grid.axes[at] for at in shown], [grid.axes[at] for at in sliced]
    slices = values.transpose(*sliced, *shown).reshape(-1, *map(len, axes))
    if len(slices) == 1:
        return _draw(ax, axes, slices[0], style)
    chosen = _evenly_chosen(len(slices))
    ax.set_axis_off()
    rows = math.ceil(len(chosen) / 2)
    for place, index in enumerate(chosen):
        row, column = divmod(place, 2)
        panel = ax.inset_axes((column / 2 + 0.02, 1 - (row + 1) / rows, 0.46, 1 / rows - 0.09))
        mappable = _draw(panel, axes, slices[index], style, area=_DOTS_PER_PANEL / 5)
        panel.set(xticks=[], yticks=[], xlabel="", ylabel="", box_aspect=1)
        at = np.unravel_index(index, [len(axis) for axis in others])
        title = ", ".join(
            _position(axis, int(i)) for axis, i in zip(others, at, strict=True) if len(axis) > 1
        )
        panel.set_title(title, fontsize="x-small", pad=2, parse_math=False)
    arrows = "→↓" if axes[-1].name == _DOWNWARD else "→↑"
    caption = printable(", ".join(f"{axis.name} {arrow}" for axis, arrow in zip(axes, arrows, strict=False)))
    ax.text(
        0.5, -0.03, caption, transform=ax.transAxes, ha="center", va="top", size="small", parse_math=False
    )
    return mappable


def value_range(grid: Grid, values: Array) -> tuple[float, float]:
    """The least and the largest of `values` (..., *grid.shape) inside the mask."""
    inside = values if grid.mask is None else values[..., grid.mask]
    return (inside.min(), inside.max()) if inside.size else (0, 0)


def shown_quantities(grid: Grid) -> list[tuple[str, Grid, Any]]:
    """Up to four of a grid's channels or fields, as each needs a scale of its own.

    Each comes as a suffix for its title, its own grid, and the index that takes it from (..., *grid.shape).
    """
    if grid.quantities == 1 or len(grid.axes) == 1:
        return [("", grid, ...)]
    return [
        (f", {grid.names[-1]} {index}", *grid.quantity(index)) for index in _evenly_chosen(grid.quantities)
    ]


def _evenly_chosen(count: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, _MAX_SLICES)).round().astype(int).tolist()


def _shown_axes(grid: Grid) -> list[int]:
    """Scattered points, or else two axes: spatial ones before others, and long ones before short."""
    axes = grid.axes
    if grid.scattered:
        return [next(at for at, axis in enumerate(axes) if axis.scattered)]
    is_spatial = [axis.name.removeprefix(SENSOR_PREFIX) in ("x", "y", "z") for axis in axes]
    long = [at for at, axis in enumerate(axes) if len(axis) > 1] or [0]
    ranked = sorted(long, key=lambda at: (not is_spatial[at], -len(axes[at])))[:2]
    return sorted(ranked, key=lambda at: (axes[at].name.removeprefix(SENSOR_PREFIX) != "x", at))


def _position(axis: Axis, index: int) -> str:
    return printable(f"{axis.name} {index if axis.scattered else format(axis.points[index], '.3g')}")


def _draw(
    ax: Axes, axes: list[Axis], values: Array, style: dict[str, Any], area: float = _DOTS_PER_PANEL
) -> ScalarMappable | None:
    """An image for two axes, markers for scattered points, and otherwise a curve."""
    first = axes[0]
    mappable: ScalarMappable | None = None
    names = [axis.name for axis in axes]
    if len(axes) == 2:
        x, y = (np.argsort(axis.points) for axis in axes)
        mappable = ax.pcolormesh(
            first.points[x], axes[1].points[y], values[np.ix_(x, y)].T, rasterized=True, **style
        )
        ax.yaxis.set_inverted(names[1] == _DOWNWARD)
    elif first.scattered and first.points.shape[1] > 1:
        # Markers, as a triangulation would paint over holes. Points in space are seen from above.
        size = float(np.clip(area / len(first), 1, 40))
        x, y = first.points.T[:2]
        mappable = ax.scatter(x, y, s=size, c=values, linewidths=0, rasterized=True, **style)
        names = ["x", "y"]
    else:
        order, margin = np.argsort(first.points.ravel()), 0.05 * (style["vmax"] - style["vmin"])
        ax.plot(first.points.ravel()[order], values[order], marker="." if len(first) <= 32 else None)
        ax.set_ylim(style["vmin"] - margin, style["vmax"] + margin)
    ax.locator_params(nbins=4)
    for side, name in zip((ax.xaxis, ax.yaxis), names, strict=False):
        side.set_label_text(printable(name), parse_math=False)
    return mappable
