"""The folders of the Kuopio Tomography Challenge 2023, as they are downloaded."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import whole_number
from pdebench_c2b.data.exchange.source import Source
from pdebench_c2b.data.exchange.tables import TableOptions
from pdebench_c2b.data.file import dataset_writer
from pdebench_c2b.data.layout import Layout, Provenance
from pdebench_c2b.problems.instrument import LEVELS, METERS, PATTERNS, SHAPE, recorded
from pdebench_c2b.problems.tank import PIXELS, Tank, from_picture
from pdebench_c2b.runtime.console import notify
from pdebench_c2b.runtime.files import PathLike, as_path, output_file

_REFERENCE = "ref.mat"
_DEPTH = 3  # as in download/EvaluationData/level1


@dataclass(frozen=True)
class Measurements:
    """One folder's readings. `reference` (76, 31) is the empty tank's.

    `changes` holds each target's readings less those, by the number in its file's name, with 0 where they are lost.
    """

    level: int
    reference: Array
    changes: dict[int, Array]


def read_measurements(folder: PathLike, level: int | None = None) -> Measurements:
    """Read `ref.mat` and each `data<k>.mat` in `folder`. `level` defaults to the one that their NaNs show."""
    folder = as_path(folder)
    level = None if level is None else whole_number("level", level, 1, LEVELS)
    matches = (re.fullmatch(r"data(\d+)\.mat", path.name) for path in sorted(folder.glob("data*.mat")))
    paths = sorted((int(match[1]), folder / match[0]) for match in matches if match)
    if not paths or len(dict(paths)) < len(paths):
        raise BenchError(
            f"{folder} must hold ref.mat and one data<k>.mat for each target k, such as data1.mat."
        )
    reference = _readings(folder / _REFERENCE, "ref")
    changes = {number: _readings(path, "") - reference for number, path in paths}
    levels = range(1, LEVELS + 1) if level is None else [level]
    lost = np.isnan(sum(changes.values(), reference))
    level = next((each for each in levels if not lost[recorded(each)].any()), levels[-1])
    if count := lost[recorded(level)].sum():
        raise BenchError(
            f"The files in {folder} lack {count} of the values that level {level} keeps; "
            "give the level that they belong to, or download them again."
        )
    return Measurements(
        level, reference, {k: np.where(recorded(level), each, 0) for k, each in changes.items()}
    )


def measurement_folders(source: Path) -> list[Path]:
    """Those in or below `source` that hold a `ref.mat`."""
    found = (path for depth in range(_DEPTH + 1) for path in source.glob("[!._]*/" * depth + _REFERENCE))
    return sorted(path.parent for path in found)


def import_challenge(
    source: Path, out: Path, name: str, level: int | None, mesh: int | None, force: bool
) -> Path:
    """Write one level's measurements and truths as a test set for the problem `tank`, on its `mesh`."""
    mesh = whole_number("mesh", Tank.default_mesh if mesh is None else mesh, Tank.smallest_mesh, PIXELS)
    folders = measurement_folders(source)
    if len(folders) > 1:
        folders = [each for each in folders if _level_of(each) == level is not None] or folders
    if len(folders) > 1:
        names = ", ".join(each.relative_to(source).as_posix() for each in folders)
        raise BenchError(
            f"{source} holds several sets ({names}); choose one with --level, or name its folder."
        )
    folder = folders[0].resolve()
    measured = read_measurements(folder, _level_of(folder) if level is None else level)
    truths = [_truth_file(folder, number) for number in measured.changes]
    tank, settings = Tank(level=measured.level), {"source": folder.name, "level": measured.level}
    grids = tank.sensor_grid(), tank.mesh_grid(mesh)
    layout = Layout(Provenance(name, "imported", mesh, settings), *grids, (), 0, len(truths))
    targets = grids[1].masked(np.array([_cell_means(_contrast(path), mesh) for path in truths]))
    with output_file(out, force) as temporary, dataset_writer(temporary, layout) as append:
        append({"observation": np.array(list(measured.changes.values())), "target": targets})
    notify(
        f"Wrote {out}: {len(truths)} test samples at level {measured.level}, with truths from {truths[0].parent}"
    )
    return out


def _level_of(folder: Path) -> int | None:
    match = re.fullmatch(r"level_?([1-7])", folder.name)
    return int(match[1]) if match else None


def _readings(path: Path, suffix: str) -> Array:
    """A file's (76, 31) voltages, once its currents and meters prove to be the challenge's wherever it has any."""
    source = Source(path, TableOptions(None, None, None))
    values = _array(source, f"Uel{suffix}")
    if values.shape != (np.prod(SHAPE),) or np.isinf(values).any():
        raise BenchError(
            f"Uel{suffix} in {path} must be a column of {np.prod(SHAPE)} voltages, NaN where lost."
        )
    is_read = ~np.isnan(values := values.reshape(SHAPE))
    for key, expected, used in (f"Inj{suffix}", PATTERNS.T, is_read.any(1)), ("Mpat", METERS, is_read.any(0)):
        if source.holds(key):
            found = _array(source, key)
            if found.shape != expected.shape or (abs(np.sign(found) - expected)[:, used] > 0).any():
                raise BenchError(
                    f"{key} in {path} is not the challenge's; import other patterns with --target."
                )
    return values


def _array(source: Source, key: str | None) -> Array:
    values = source.select(key, "The challenge's key").read()[0]
    if np.iscomplexobj(values):
        raise BenchError(f"{source.label} holds complex numbers; use the challenge's files as they are.")
    return values


def _truth_file(folder: Path, number: int) -> Path:
    """The truths lie beside the measurements, or in a folder of their own beside a parent of those."""
    level = _level_of(folder)
    name = f"level_{level}/{number}_true.mat" if level else f"true{number}.mat"
    for root in folder, *folder.parents[: 2 if level else 1]:
        if found := [*root.glob(name), *sorted(root.glob(f"[!._]*/{name}"))]:
            if len(found) > 1:
                raise BenchError(
                    f"The truth of target {number} could be {found[0]} or {found[1]}; move one away."
                )
            return found[0]
    raise BenchError(f"There is no {name} for {folder}; unpack the challenge's GroundTruths beside it.")


def _contrast(path: Path) -> Array:
    source = Source(path, TableOptions(None, None, None))
    truth = _array(source, "truth" if source.holds("truth") else None)
    if truth.shape != (PIXELS, PIXELS) or not np.isin(truth, (0, 1, 2)).all():
        raise BenchError(f"The truth in {path} must be {PIXELS} × {PIXELS} classes, each 0, 1 or 2.")
    return from_picture(np.array([0.0, -1.0, 1.0])[truth.astype(int)])


def _cell_means(image: Array, mesh: int) -> Array:
    edges = np.arange(mesh + 1) * PIXELS / mesh
    overlaps = np.diff(np.clip(edges[:, None] - np.arange(PIXELS), 0, 1), axis=0) * mesh / PIXELS
    return overlaps @ image @ overlaps.T
