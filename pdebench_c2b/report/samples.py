"""Picture the samples of a dataset."""

from pathlib import Path

from matplotlib.figure import Figure

from pdebench_c2b.console import printable
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.reader import load
from pdebench_c2b.errors import BenchError
from pdebench_c2b.files import PathLike, as_path, existing_file, output_file
from pdebench_c2b.limits import require_memory, whole_number
from pdebench_c2b.report.fields import draw_field, shown_quantities, value_range

MAX_PLOTTED = 16
_PANEL_INCHES = 2.4
_DRAWING_COPIES = 8  # matplotlib keeps corners and colours for each value


def plot_samples(path: PathLike, out: PathLike | None = None, samples: int = 4, force: bool = False) -> Path:
    """Draw the first samples of a dataset file. `out` defaults to its name, in the current folder."""
    path, samples = existing_file(path), whole_number("samples", samples, 1, MAX_PLOTTED)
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
        is_signed = min(-low, high) > 0.1 * max(-low, high)
        for index, ax in enumerate(row):
            mappable = draw_field(ax, grid, values[index], (low, high), diverging=is_signed)
            ax.set_title(f"{role} {index}{suffix}", fontsize="medium")
            if index:
                ax.set_ylabel("")
                ax.tick_params(labelleft=False)
        if mappable is not None:
            figure.colorbar(mappable, ax=row, shrink=0.8, pad=0.02)
    return figure
