"""Write other people's arrays as a dataset file."""

import math
import os
from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from pdebench_c2b.console import notify, progress
from pdebench_c2b.data.dataset import Layout, Metric, Provenance
from pdebench_c2b.data.importing.grids import NO_KEY, Side, settle_axes
from pdebench_c2b.data.importing.samples import Samples, Selection, paired
from pdebench_c2b.data.importing.source import Key, Source, SourceLike, split_key
from pdebench_c2b.data.importing.tables import TableOptions
from pdebench_c2b.data.reader import blocks
from pdebench_c2b.data.repeats import repeat_groups, require_no_leak, sketch
from pdebench_c2b.data.writer import dataset_writer
from pdebench_c2b.errors import BenchError
from pdebench_c2b.files import PathLike, as_path, output_file
from pdebench_c2b.grid import Array, Grid
from pdebench_c2b.limits import require_disk, whole_number
from pdebench_c2b.settings import choice

Split: TypeAlias = Literal["last", "random"]
_Pair: TypeAlias = tuple[Samples, Samples]

_MAX_D_LOW = 65536
_MAX_NAME_LENGTH = 100


def import_dataset(
    source: SourceLike,
    *,
    observation: Key | None = None,
    target: Key,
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
    force: bool = False,
) -> Path:
    """Convert a file, a folder of files or a mapping of arrays into the dataset file `out`, and return its path.

    A key names an array and may end in an index, as in `fields/density[:, -1]`; with `*`, each match is a sample.
    `test` samples, the last or random ones by `split`, are the test set, unless `test_from`, `test_observation`
    or `test_target` take it from elsewhere. Shapes, axes, coordinates and weights have one entry for each axis
    of a sample. `header`, `row_labels` and `decimal` settle doubts about CSV tables.
    """
    out = as_path(out)
    if os.path.isdir(out):  # noqa: PTH112
        raise BenchError(f"{out} is a folder; name the file to write, such as {out / 'mine.h5'}.")
    name, metric = _problem_name(out.stem if name is None else name), choice("metric", metric, Metric)
    d_low, split = whole_number("d_low", d_low, 0, _MAX_D_LOW), split and choice("split", split, Split)
    if not isinstance(fill_value, Real | None):
        raise BenchError(f"fill_value must be a number, not {fill_value!r}.")
    has_own_test_set = any(each is not None for each in (test_from, test_observation, test_target))
    if has_own_test_set and (test is not None or split):
        raise BenchError("Take the test set either with --test and --split, or from other arrays; not both.")
    tables = TableOptions(header, row_labels, decimal)
    axes = sample_axis, sample_axis if target_sample_axis is None else target_sample_axis
    fill = math.nan if fill_value is None else float(fill_value)

    def pair(source: Source, keys: tuple[Key | None, Key], prefix: str) -> _Pair:
        options = f"{prefix}observation", f"{prefix}target"
        selections = map(source.select, keys, options)
        return paired(*(Samples.along(*each, fill) for each in zip(selections, axes, strict=True)))

    opened = Source(source, tables)
    tested = opened if test_from is None else Source(test_from, tables)
    pairs = [train := pair(opened, (observation, target), "--")]
    if (
        axes == (None, None)
        and all(each.is_square for each in train)
        and any(each.looks_transposed() for each in train)
    ):
        raise BenchError("The first and last axes are equally long; say --sample-axis 0 or --sample-axis -1.")
    settings: dict[str, Any] = {"source": opened.name, "sample_axis": int(sample_axis or 0)} | _keys(
        train, ""
    )
    if has_own_test_set:
        test_observation = test_observation or _inherited(observation, opened, tested, "--test-observation")
        test_target = test_target or _inherited(target, opened, tested, "--test-target")
        first, second = map(_like, train, pair(tested, (test_observation, test_target), "--test-"))
        pairs.append((first, second))
        settings |= {"test_from": tested.name} | _keys(pairs[1], "test_")
        n_test = len(first)
    else:
        n_test = settings["test"] = whole_number("test", 0 if test is None else test, 0, len(train[0]))

    def per_axis(keys: Any, option: str) -> list[Selection | None]:
        keys = keys if isinstance(keys, list | tuple) else [] if keys is None else [keys]
        selections = [_shared_array(key, opened, tested, "--" + option.replace("_", "-")) for key in keys]
        settings.update({option: [each and each.key for each in selections]} if selections else {})
        return selections

    coordinates = per_axis(observation_coordinates, "observation_coordinates")
    sensors = Side.of("observation", train[0], observation_shape, observation_axes, coordinates)
    mesh = Side.of(
        "target", train[1], target_shape, target_axes, per_axis(target_coordinates, "target_coordinates")
    )
    settle_axes(sensors, mesh)
    weights = per_axis(target_weights, "target_weights")
    stated = vars(tables) | {"split": split, "fill_value": None if math.isnan(fill) else fill}
    stated |= {"target_sample_axis": None if axes[1] in (None, sample_axis or 0) else int(axes[1] or 0)}
    stated |= {"channel_axis": sensors.quantity_axis}
    settings |= {key: value for key, value in stated.items() if value is not None}

    with output_file(out, force) as temporary:
        count = sum(len(each) for each, _ in pairs)
        size = sum(8 * each.size * (1 + each.is_complex) for each in train)
        require_disk(count * size, out.parent, "take less with an index such as KEY[:100]")
        (sensor_grid, observed), (mesh_grid, targeted) = (
            _survey(
                side, [each[at] for each in pairs], () if side is sensors else weights, fill_value is not None
            )
            for at, side in enumerate((sensors, mesh))
        )
        groups, is_test = repeat_groups(observed, targeted), np.arange(count) >= count - n_test
        if split == "random":
            is_test = _drawn(groups, n_test)
        elif split is None and not has_own_test_set and 0 < n_test < count:
            _require_unsorted(np.hstack([observed, targeted]), groups, opened.label)
        remedy = (
            "remove them from one" if has_own_test_set else "say --split random, which keeps repeats together"
        )
        require_no_leak(groups, is_test, opened.label, tested.label, remedy)
        columns = tuple(train[0].columns) or None
        provenance = Provenance(
            name, "imported", mesh_grid.shape[0], settings, metric=metric, d_low=d_low, columns=columns
        )
        layout = Layout(provenance, sensor_grid, mesh_grid, (), int((~is_test).sum()), int(is_test.sum()))
        with dataset_writer(temporary, layout) as append, progress("Importing", count) as advance:
            for block in _in_split_order(pairs, is_test):
                append(
                    {
                        side.role: side.arranged(each)
                        for side, each in zip((sensors, mesh), block, strict=True)
                    }
                )
                advance(len(block[0]))
    notify(
        f"Wrote {out}: {layout.n_train} training and {layout.n_test} test samples; "
        f"observation ({sensor_grid}), target ({mesh_grid})"
    )
    if not layout.n_test:
        notify(
            "These are training samples only; to score models on them, import with --test N or --test-from"
        )
    return out


def _problem_name(name: object) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) <= _MAX_NAME_LENGTH):
        raise BenchError(f"--name must be 1 to {_MAX_NAME_LENGTH} printable characters, not {name!r}.")
    return name.strip()


def _keys(pair: _Pair, prefix: str) -> dict[str, str]:
    return {f"{prefix}observation": pair[0].selection.key, f"{prefix}target": pair[1].selection.key}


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
    ours, theirs = train.selection, test.selection
    test = test.with_columns(train.columns, ours.label)
    if (train.shape, train.is_complex) != (test.shape, test.is_complex):
        raise BenchError(
            f"A sample has shape {train.shape} in {ours.label} and {test.shape} in {theirs.label}, or only one is "
            "complex; thin one with an index such as KEY[:, ::2, ::2] in --test-observation or --test-target, "
            "or import each mesh as a file of its own."
        )
    for dim, other in zip(train.dims, test.dims, strict=True):
        is_placed = dim in ours.stored.indexes and other in theirs.stored.indexes
        if (dim != other and dim in test.dims and not dim.startswith("dim_")) or (
            is_placed
            and not _agree(
                ours.stored[dim].to_numpy()[ours.picks[dim]],
                theirs.stored[other].to_numpy()[theirs.picks[other]],
            )
        ):
            raise BenchError(
                f"{ours.label} and {theirs.label} differ along {dim}; import each as a file of its own."
            )
    return test


def _shared_array(key: Key, source: Source, test_source: Source, option: str) -> Selection | None:
    """Coordinates or weights. Both splits get the same, so a test file must not hold others."""
    if isinstance(key, str) and key == NO_KEY:
        return None
    ours = source.select(key, option)
    if test_source is not source and test_source.holds(split_key(key)[0]):
        theirs = test_source.select(key, option)
        # Another shape means that the test set was thinned with an index of its own.
        if theirs.shape == ours.shape and not _agree(ours.read(), theirs.read()):
            raise BenchError(f"{ours.label} and {theirs.label} differ; import each as a file of its own.")
    return ours


def _agree(ours: Array, theirs: Array) -> bool:
    if ours.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    return np.allclose(ours, theirs, rtol=0, atol=1e-6 * np.abs(ours).max())


def _survey(
    side: Side, sets: list[Samples], weights: Sequence[Selection | None], knows_fill: bool
) -> tuple[Grid, Array]:
    """Check every value before any is written. Return the grid with its mask, and the samples' sketches."""
    label, first = side.samples.selection.label, next(side.samples.stream([slice(0, 1)]))[0]
    inside = ~np.isnan(first) if not np.isnan(first).all() else np.ones(first.shape, bool)
    grid, largest, is_constant = side.grid(inside, weights), np.zeros(first.shape), inside.copy()

    def checked() -> Iterator[Array]:
        for samples in sets:
            parts = list(blocks(len(samples), 8 * samples.size))
            for part, block in zip(parts, samples.stream(parts), strict=True):
                samples.require_finite(block, part.start, inside)
                np.fmax(largest, np.abs(block).max(axis=0), out=largest)
                np.logical_and(is_constant, (block == first).all(axis=0), out=is_constant)
                advance(len(block))
                yield side.arranged(np.where(inside, block, 0))

    with progress(f"Checking the {side.role}", sum(map(len, sets))) as advance:
        sketches = sketch(checked(), grid)
    is_marker = is_constant & (largest >= 99) & (largest > 10 * largest[~is_constant].max(initial=0))
    if is_marker.any() and (inside & ~is_constant).any() and not knows_fill:
        raise BenchError(
            f"{label} holds {first[is_marker][0].real:.9g} at the same {is_marker.sum()} places in every sample, far "
            f"beyond its other values; say --fill-value {first[is_marker][0].real:.9g} if that marks missing values, "
            "or --fill-value nan if it does not."
        )
    side.require_one_unit(largest)
    if not inside.all():
        notify(f"{label} has no values at {(~inside).sum()} of its {inside.size} points, which become a mask")
    return grid, sketches


def _drawn(groups: Array, count: int) -> Array:
    """Whether each sample is in a random test set of whole groups, with `count` samples or a few more."""
    order = np.random.default_rng(0).permutation(groups.max() + 1)
    sizes = np.bincount(groups)[order]
    return np.isin(groups, order[np.cumsum(sizes) - sizes < count])


def _require_unsorted(sketches: Array, groups: Array, label: str) -> None:
    """Refuse samples that drift along the file, or resemble their neighbours: the last ones are no fair draw."""
    from scipy.stats import kendalltau

    distinct = sketches[np.sort(np.unique(groups, return_index=True)[1])]
    for values in (each for each in (*distinct.T, np.abs(distinct).sum(axis=1)) if len(each) > 9):
        trends = (
            kendalltau(np.arange(len(values)), values),
            kendalltau(values[:-1], values[1:], alternative="greater"),
        )
        if any(trend.pvalue < 1e-6 and abs(trend.statistic) > 0.05 for trend in trends):
            raise BenchError(
                f"The samples of {label} are in an order, such as a sweep or a time series, so the last ones differ "
                "from the rest; say --split random for a test set like the training set, or --split last to test "
                "on the last samples."
            )


def _in_split_order(pairs: list[_Pair], is_test: Array) -> Iterator[list[Array]]:
    """Blocks of observations and targets with 0 outside their masks: the training samples, then the test samples."""
    for wanted in ~is_test, is_test:
        for pair, rows in zip(pairs, np.split(wanted, [len(pairs[0][0])]), strict=False):
            parts = [
                part for part in blocks(len(rows), 8 * sum(each.size for each in pair)) if rows[part].any()
            ]
            for part, *block in zip(parts, *(each.stream(parts) for each in pair), strict=True):
                yield [np.where(np.isnan(each), 0, each)[rows[part]] for each in block]
