"""Read observations that have no targets."""

from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from pdebench_c2b.data.hdf5 import open_hdf5
from pdebench_c2b.data.importing.keys import split_key
from pdebench_c2b.data.importing.samples import Samples
from pdebench_c2b.data.importing.source import Source, SourceLike
from pdebench_c2b.data.importing.tables import TableOptions
from pdebench_c2b.data.reader import blocks, load
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array, Grid
from pdebench_c2b.limits import require_memory


def read_observations(
    source: SourceLike,
    key: str | None = None,
    sample_axis: int = 0,
    *,
    header: bool | None = None,
    row_labels: bool | None = None,
    decimal: str | None = None,
) -> tuple[Array, Grid | None]:
    """One array as finite float64 samples, with its grid if it is the observation of a dataset file."""
    with ExitStack() as stack:
        opened, grid = Source(source, TableOptions(header, row_labels, decimal), stack), None
        if opened.path is not None and _is_dataset(opened.path):
            grid = load(opened.path, lazy=True).observation_grid
            name, index = split_key(str(key or ""))
            if name not in ("", "observation") or "," in index or sample_axis != 0:
                raise BenchError(
                    f"{opened.label} is a dataset file, so it needs no key or sample axis; "
                    "a key such as observation[-10:] may pick samples."
                )
            key = f"observation{index}"
        selection = opened.select(key, "--observation")
        if grid is not None and selection.shape[1:] != grid.shape:
            raise BenchError(
                f"{selection.label} has no sample axis; pick samples with a slice, such as [3:4]."
            )
        samples = Samples.along(selection, sample_axis)
        require_memory(8 * len(samples) * samples.size, f"Reading {selection.label}", "pick fewer samples")
        values = np.empty((len(samples), *samples.shape))
        parts = list(blocks(len(samples), 8 * samples.size))
        for part, block in zip(parts, samples.stream(parts), strict=True):
            values[part] = block
    return (values if grid is None else values.reshape(-1, *grid.shape)), grid


def _is_dataset(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with open_hdf5(path) as file:
        return "format_version" in file.attrs and "observation_axes" in file.attrs
