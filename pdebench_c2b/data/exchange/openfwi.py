"""OpenFWI's folders of .npy files, as two long arrays on the axes of the problem `seismic`."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.core.settings import configure
from pdebench_c2b.data.exchange.formats import lazy_array, reading
from pdebench_c2b.data.exchange.source import natural
from pdebench_c2b.problems.seismic import NODES, STEPS, Seismic

RECORDS, SPEED = "records", "speed"

_NAME = re.compile(r"(?i)(?:(?P<records>data|seis)|model|vel)_?(?P<number>\d[\d_]*)\.npy")
_SHAPES = {RECORDS: (Seismic.sources, STEPS, NODES), SPEED: (1, NODES, NODES)}
_DEPTH = 2  # as in OpenFWI/FlatVel_A/data


def openfwi_files(folder: Path) -> list[Path]:
    """Those in or below `folder` that are named as OpenFWI's, such as `data1.npy` or `vel2_1_0.npy`."""
    found = (path for depth in range(_DEPTH + 1) for path in folder.glob("[!._]*/" * depth + "*"))
    return [path for path in found if _NAME.fullmatch(path.name)]


def openfwi_arrays(folder: Path, every: int | None) -> dict[str, xr.DataArray]:
    """The `RECORDS` of all files at `every` so many steps, and their `SPEED`, unread and in natural order."""
    problem = configure(Seismic, {} if every is None else {"every": every}, "import")
    pairs: dict[tuple[Path, str], dict[str, Path]] = {}
    for path in sorted(openfwi_files(folder), key=lambda path: natural(path.as_posix())):
        name = _NAME.fullmatch(path.name)
        assert name
        family = path.parent.parent if path.parent.name.lower() in ("data", "model") else path.parent
        pair, role = pairs.setdefault((family, name["number"]), {}), RECORDS if name["records"] else SPEED
        if pair.setdefault(role, path) != path:
            raise BenchError(f"{pair[role]} and {path} have the same number; move one away.")
    if not pairs:
        raise BenchError(f"{folder} holds none of OpenFWI's files, such as data1.npy with model1.npy.")
    records, speeds = zip(*map(_opened, pairs.values()), strict=True)
    return {
        RECORDS: _joined([each[:, :, :: problem.every] for each in records], problem.sensor_grid()),
        SPEED: _joined([each[:, 0].swapaxes(1, 2) for each in speeds], problem.mesh_grid(NODES)),
    }


def _opened(pair: dict[str, Path]) -> tuple[Array, Array]:
    if len(pair) < len(_SHAPES):
        (path,) = pair.values()
        raise BenchError(f"{path} has no partner with the same number; add that file, or move this one away.")
    arrays = {}
    for role, path in pair.items():
        with reading(path):
            arrays[role] = array = np.load(path, mmap_mode="r", allow_pickle=False)
            if array.shape[1:] != _SHAPES[role] or array.dtype.kind not in "fiu":
                raise BenchError(
                    f"{path} holds {array.dtype} of shape {array.shape}, and OpenFWI's files hold real samples of "
                    f"shape {_SHAPES[role]}; import other arrays with --observation and --target."
                )
    if len(arrays[RECORDS]) != len(arrays[SPEED]):
        raise BenchError(
            f"{pair[RECORDS]} and {pair[SPEED]} hold different numbers of samples; download them again."
        )
    return arrays[RECORDS], arrays[SPEED]


def _joined(parts: list[Array], grid: Grid) -> xr.DataArray:
    samples = [sample for part in parts for sample in part]

    def read(index: Any) -> Array:
        return np.array([sample[index[1:]] for sample in samples[index[0]]], float)

    joined = lazy_array((len(samples), *grid.shape), np.dtype(float), read, ["sample", *grid.names])
    return joined.assign_coords({axis.name: axis.points for axis in grid.axes})
