"""Write other people's arrays as a dataset file."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.core.limits import require_disk, whole_number
from pdebench_c2b.core.settings import choice
from pdebench_c2b.data.exchange.grids import NO_KEY, Side, settle_axes
from pdebench_c2b.data.exchange.ktc import import_challenge, measurement_folders
from pdebench_c2b.data.exchange.openfwi import RECORDS, SPEED, openfwi_arrays, openfwi_files
from pdebench_c2b.data.exchange.samples import POINTS, Samples, paired, require_samples_first
from pdebench_c2b.data.exchange.source import Key, Source, SourceLike, split_key
from pdebench_c2b.data.exchange.tables import TableOptions
from pdebench_c2b.data.file import dataset_writer, sample_blocks
from pdebench_c2b.data.layout import MAX_D_LOW, Layout, Metric, Provenance
from pdebench_c2b.data.repeats import sketch
from pdebench_c2b.data.splits import held_out
from pdebench_c2b.runtime.console import notify, progress
from pdebench_c2b.runtime.files import PathLike, as_path, output_file

Split: TypeAlias = Literal["last", "random"]
_Pair: TypeAlias = tuple[Samples, Samples]  # observations and targets

_MAX_NAME_LENGTH = 100


def import_dataset(
    source: SourceLike,
    *,
    observation: Key | None = None,
    target: Key | None = None,
    out: PathLike,
    sample_axis: int | None = None,
    target_sample_axis: int | None = None,
    test: int | None = None,
    split: Split | None = None,
    test_from: SourceLike | None = None,
    test_observation: Key | None = None,
    test_target: Key | None = None,
    observation_shape: str | Sequence[int] | None = None,
    target_shape: str | Sequence[int] | None = None,
    observation_axes: str | Sequence[str] | None = None,
    target_axes: str | Sequence[str] | None = None,
    observation_coordinates: Key | Sequence[Key] = (),
    target_coordinates: Key | Sequence[Key] = (),
    target_weights: Key | Sequence[Key] = (),
    fill_value: float | None = None,
    name: str | None = None,
    metric: Metric = "l2",
    d_low: int = 0,
    header: bool | None = None,
    row_labels: bool | None = None,
    decimal: str | None = None,
    level: int | None = None,
    mesh: int | None = None,
    every: int | None = None,
    force: bool = False,
) -> Path:
    """Convert a file, a folder of files or a mapping of arrays into the dataset file `out`, and return its path.

    A key names an array and may end in an index, as in `fields/density[:, -1]`; with `*`, each match is a sample.
    `test` samples, the last or random ones by `split`, are the test set, unless `test_from`, `test_observation`
    or `test_target` take it from elsewhere. Shapes, axes, coordinates and weights have one entry for each axis
    of a sample. `header`, `row_labels` and `decimal` settle doubts about CSV tables. docs/import.md has the rest.
    Without a `target`, `source` is a folder of OpenFWI, whose records are kept at `every` so many steps, or of the
    Kuopio Tomography Challenge, with `level` and `mesh`.
    """
    arguments = dict(locals())
    out = as_path(out)
    if os.path.isdir(out):  # noqa: PTH112
        raise BenchError(f"{out} is a folder; name the file to write, such as {out / 'mine.h5'}.")
    name, metric = out.stem if name is None else name, choice("metric", metric, Metric)
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) <= _MAX_NAME_LENGTH):
        raise BenchError(f"--name must be 1 to {_MAX_NAME_LENGTH} printable characters, not {name!r}.")
    is_openfwi = (
        (observation, target) == (None, None)
        and not isinstance(source, Mapping)
        and bool(openfwi_files(as_path(source)))
    )
    if is_openfwi:
        observation, target = RECORDS, SPEED
        observation_axes, target_axes = observation_axes or "source,time,x", target_axes or "x,depth"
    elif every is not None:
        raise BenchError(
            "--every is for OpenFWI's folders, which need no keys; thin other arrays with an index."
        )
    if target is None:
        return import_challenge(_challenge_folder(source, arguments), out, name.strip(), level, mesh, force)
    if level is not None or mesh is not None:
        raise BenchError(
            "--level and --mesh are for the folders of the Kuopio Tomography Challenge; leave them out."
        )
    d_low, split = whole_number("d_low", d_low, 0, MAX_D_LOW), split and choice("split", split, Split)
    if not isinstance(fill_value, Real | None):
        raise BenchError(f"fill_value must be a number, not {fill_value!r}.")
    has_own_test_set = any(each is not None for each in (test_from, test_observation, test_target))
    if has_own_test_set and (test is not None or split):
        raise BenchError("Take the test set either with --test and --split, or from other arrays; not both.")
    tables, fill = TableOptions(header, row_labels, decimal), math.nan if fill_value is None else fill_value
    target_axis = sample_axis if target_sample_axis is None else target_sample_axis

    def open_source(given: Any) -> Source:
        return Source(given, tables, openfwi_arrays(as_path(given), every) if is_openfwi else None)

    opened = open_source(source)
    tested = opened if test_from is None else open_source(test_from)
    settings: dict[str, Any] = {"source": opened.name, "split": split, "every": every, **vars(tables)}

    def pair(source: Source, observation: Key | None, target: Key, prefix: str = "") -> _Pair:
        first = source.select(observation, f"--{prefix}observation").along(sample_axis, fill)
        second = source.select(target, f"--{prefix}target").along(target_axis, fill)
        settings.update({f"{prefix}observation": first.key, f"{prefix}target": second.key})
        return paired(first, second)

    def per_axis(keys: Any, option: str) -> list[Samples | None]:
        keys = keys if isinstance(keys, list | tuple) else [] if keys is None else [keys]
        arrays = [_shared_array(key, opened, tested, f"--{option}") for key in keys]
        settings[option] = [each and each.key for each in arrays] or None
        return arrays

    # Find the samples.
    train = pair(opened, observation, target)
    if target_axis is None:
        require_samples_first(*train)
    if has_own_test_set:
        test_observation = test_observation or _inherited(observation, opened, tested, "--test-observation")
        test_target = test_target or _inherited(target, opened, tested, "--test-target")
        first, second = map(_like, train, pair(tested, test_observation, test_target, "test-"))
        pairs, n_test, settings["test_from"] = [train, (first, second)], len(first), tested.name
    else:
        pairs = [train]
        n_test = settings["test"] = whole_number("test", 0 if test is None else test, 0, len(train[0]))

    # Say what their axes are.
    places = per_axis(observation_coordinates, "observation-coordinates")
    sensors = Side.of("observation", train[0], observation_shape, observation_axes, places)
    places = per_axis(target_coordinates, "target-coordinates")
    unknown = Side.of("target", train[1], target_shape, target_axes, places)
    settle_axes(sensors, unknown)
    weights = per_axis(target_weights, "target-weights")
    settings |= {"sample_axis": int(sample_axis or 0), "channel_axis": sensors.quantity_axis}
    if (target_axis or 0) != (sample_axis or 0):
        settings["target_sample_axis"] = int(target_axis or 0)
    if not math.isnan(fill):
        settings["fill_value"] = float(fill)
    settings = {key.replace("-", "_"): value for key, value in settings.items() if value is not None}

    # Read every value twice: to check it and choose the test set, and then to write it.
    with output_file(out, force) as temporary:
        size = sum(8 * len(each) * each.size * (1 + each.is_complex) for both in pairs for each in both)
        require_disk(size, out.parent, "take less with an index such as KEY[:100]")
        sensor_grid, observed = _survey(sensors, [both[0] for both in pairs], (), fill_value)
        grid, targeted = _survey(unknown, [both[1] for both in pairs], weights, fill_value)
        labels = opened.label, tested.label
        is_test = held_out(observed, targeted, n_test, "given" if has_own_test_set else split, *labels)
        columns, n_test = tuple(train[0].labels(train[0].column_dim)) or None, int(is_test.sum())
        provenance = Provenance(
            name.strip(), "imported", grid.shape[0], settings, metric=metric, d_low=d_low, columns=columns
        )
        layout = Layout(provenance, sensor_grid, grid, (), len(is_test) - n_test, n_test)
        with dataset_writer(temporary, layout) as append, progress("Importing", len(layout)) as advance:
            for observations, targets in _in_split_order(pairs, is_test):
                append({"observation": sensors.arranged(observations), "target": unknown.arranged(targets)})
                advance(len(targets))
    counts = f"{layout.n_train} training and {n_test} test samples"
    notify(f"Wrote {out}: {counts}; observation ({sensor_grid}), target ({grid})")
    if not n_test:
        notify("These are training samples only; to score models, import with --test N or --test-from")
    return out


def _challenge_folder(source: SourceLike, arguments: Mapping[str, Any]) -> Path:
    """The challenge's layout is known, so the options that describe one would be ignored, and are refused."""
    if isinstance(source, Mapping) or not measurement_folders(as_path(source)):
        raise BenchError("Name the array that a model recovers with --target.")
    for key, default in (import_dataset.__kwdefaults__ or {}).items():
        if key not in ("name", "level", "mesh", "force") and arguments[key] != default:
            raise BenchError(
                f"--{key.replace('_', '-')} needs --target; the challenge's folders need neither."
            )
    return as_path(source)


def _inherited(key: Key | None, source: Source, test_source: Source, option: str) -> str:
    """The training set's key, as it applies to the test file."""
    name, index = split_key(key)
    if test_source is source:
        raise BenchError(f"Name the test set's other array too, with {option}.")
    if source.is_itself(name):
        return index
    if test_source.is_bare:  # the key would lead back to the training set's file
        raise BenchError(f"{test_source.label} is one bare array; name the other test file with {option}.")
    return name + index


def _like(train: Samples, test: Samples) -> Samples:
    """The test samples, with their columns in the training set's order."""
    test = test.in_order(test.column_dim, train.labels(train.column_dim), train.label)
    if (train.shape, train.is_complex) != (test.shape, test.is_complex):
        raise BenchError(
            f"A sample has shape {train.shape} in {train.label} and {test.shape} in {test.label}, or only one is "
            "complex; thin one with an index such as KEY[:, ::2, ::2] in --test-observation or --test-target, "
            "or import each mesh as a file of its own."
        )
    for ours, theirs in zip(train.dims, test.dims, strict=True):
        is_moved = ours != theirs and ours in test.dims and not ours.startswith("dim_")
        if is_moved or _differ(np.array(train.labels(ours, POINTS)), np.array(test.labels(theirs, POINTS))):
            raise BenchError(f"{train.label} and {test.label} differ along {ours}; import them separately.")
    return test


def _shared_array(key: Key, source: Source, test_source: Source, option: str) -> Samples | None:
    """Coordinates or weights. Both splits get the same, so a test file must not hold others."""
    if isinstance(key, str) and key == NO_KEY:
        return None
    ours = source.select(key, option)
    if test_source is not source and test_source.holds(split_key(key)[0]):
        theirs = test_source.select(key, option)
        if _differ(ours.read(), theirs.read()):
            raise BenchError(f"{ours.label} and {theirs.label} differ; import each as a file of its own.")
    return ours


def _differ(ours: Array, theirs: Array) -> bool:
    """Another shape is no difference: that side has no coordinates, or was thinned with an index of its own."""
    if ours.shape != theirs.shape:
        return False
    if ours.dtype.kind != "f":
        return not np.array_equal(ours, theirs)
    return not np.allclose(ours, theirs, rtol=0, atol=1e-6 * np.abs(ours).max(initial=0))


def _survey(
    side: Side, sets: list[Samples], weights: Sequence[Any], fill: float | None
) -> tuple[Grid, Array]:
    """Check every value before any is written. Return the grid with its mask, and the samples' sketches."""
    label, first = side.samples.label, side.samples.read(slice(1))[0]
    inside = ~np.isnan(first) | np.isnan(first).all()  # a sample with no values is a fault, not a mask
    grid, largest, is_constant = side.grid(inside, weights), np.zeros(first.shape), inside.copy()

    def checked(samples: Samples) -> Iterator[Array]:
        parts = list(sample_blocks(len(samples), 8 * samples.size))
        for part, block in zip(parts, samples.stream(parts), strict=True):
            samples.require_finite(block, part.start, inside)
            np.fmax(largest, np.abs(block).max(axis=0), out=largest)
            np.logical_and(is_constant, (block == first).all(axis=0), out=is_constant)
            advance(len(block))
            yield side.arranged(np.where(inside, block, 0))

    with progress(f"Checking the {side.role}", sum(map(len, sets))) as advance:
        sketches = sketch((block for samples in sets for block in checked(samples)), grid)
    # A fill value that the file does not declare, such as -999.
    marks = first[is_constant & (largest >= max(99, 10 * largest[~is_constant].max(initial=0)))].real
    if marks.size and largest[~is_constant].any() and fill is None:
        raise BenchError(
            f"{label} holds {marks[0]:.9g} at the same places in every sample, far beyond its other values; "
            f"say --fill-value {marks[0]:.9g} if that marks missing values, or --fill-value nan if it does not."
        )
    side.require_one_unit(largest)
    if not inside.all():
        notify(f"{label} has no values at {(~inside).sum()} of its {inside.size} points, which become a mask")
    return grid, sketches


def _in_split_order(pairs: list[_Pair], is_test: Array) -> Iterator[list[Array]]:
    """Blocks of observations and targets with 0 outside their masks: the training samples, then the test samples."""
    for wanted in ~is_test, is_test:
        for pair, rows in zip(pairs, np.split(wanted, [len(pairs[0][0])]), strict=False):
            blocks = sample_blocks(len(rows), 8 * (pair[0].size + pair[1].size))
            parts = [part for part in blocks if rows[part].any()]
            for part, *block in zip(parts, *(each.stream(parts) for each in pair), strict=True):
                yield [np.where(np.isnan(each), 0, each)[rows[part]] for each in block]
