"""Write other people's arrays as a dataset file."""

import itertools
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from pdebench_c2b.console import notify, progress
from pdebench_c2b.data.dataset import Layout, Metric, Provenance
from pdebench_c2b.data.importing.coordinates import NO_COORDINATES, imported_grid, with_weights
from pdebench_c2b.data.importing.keys import split_key
from pdebench_c2b.data.importing.samples import Samples
from pdebench_c2b.data.importing.selection import Selection
from pdebench_c2b.data.importing.source import Key, Source, SourceLike
from pdebench_c2b.data.importing.splits import (
    Split,
    fingerprints,
    inherited_key,
    report_overlap,
    require_alike,
)
from pdebench_c2b.data.importing.tables import TableOptions
from pdebench_c2b.data.writer import dataset_writer
from pdebench_c2b.errors import BenchError
from pdebench_c2b.files import PathLike, as_path, output_file
from pdebench_c2b.limits import require_disk, whole_number
from pdebench_c2b.settings import choice

_MAX_D_LOW = 65536
_MAX_NAME_LENGTH = 100


def import_dataset(
    source: SourceLike,
    *,
    observation: Key | None = None,
    target: Key,
    out: PathLike,
    sample_axis: int = 0,
    target_sample_axis: int | None = None,
    test: int | None = None,
    test_from: SourceLike | None = None,
    test_observation: Key | None = None,
    test_target: Key | None = None,
    observation_coordinates: Key | Sequence[Key] = (),
    target_coordinates: Key | Sequence[Key] = (),
    target_weights: Key | Sequence[Key] = (),
    name: str | None = None,
    metric: Metric = "l2",
    d_low: int = 0,
    header: bool | None = None,
    row_labels: bool | None = None,
    decimal: str | None = None,
    force: bool = False,
) -> Path:
    """Convert a file, a folder of files or a mapping of arrays into the dataset file `out`.

    A key names an array and may end in an index, as in `fields/density[:, -1]`. `test` takes the last samples
    as the test set; `test_from`, `test_observation` and `test_target` take it from elsewhere. Coordinates and
    weights are one key for each axis. `header`, `row_labels` and `decimal` settle doubts about CSV tables.
    """
    out = as_path(out)
    if os.path.isdir(out):  # noqa: PTH112
        raise BenchError(f"{out} is a folder; name the file to write, such as {out / 'mine.h5'}.")
    name, metric = _problem_name(out.stem if name is None else name), choice("metric", metric, Metric)
    d_low = whole_number("d_low", d_low, 0, _MAX_D_LOW)
    has_own_test_set = any(each is not None for each in (test_from, test_observation, test_target))
    if has_own_test_set and test is not None:
        raise BenchError(
            "Take the test set either from the end, with --test, or from other arrays; not both."
        )
    tables = TableOptions(header, row_labels, decimal)
    target_axis = sample_axis if target_sample_axis is None else target_sample_axis

    def paired(source: Source, observation: Key | None, target: Key, prefix: str) -> Split:
        return Split(
            Samples.along(source.select(observation, f"{prefix}observation"), sample_axis),
            Samples.along(source.select(target, f"{prefix}target"), target_axis),
        )

    with ExitStack() as stack:
        opened = Source(source, tables, stack)
        tested = opened if test_from is None else Source(test_from, tables, stack)
        train = paired(opened, observation, target, "--")
        splits = [train]
        settings = {"source": opened.name, "sample_axis": int(sample_axis)} | _keys(train, "")
        if has_own_test_set:
            test_observation = test_observation or inherited_key(
                observation, opened, tested, "--test-observation"
            )
            test_target = test_target or inherited_key(target, opened, tested, "--test-target")
            splits.append(paired(tested, test_observation, test_target, "--test-"))
            require_alike(*splits)
            n_test = len(splits[1])
            settings |= {"test_from": tested.name} | _keys(splits[1], "test_")
        else:
            n_test = settings["test"] = whole_number("test", 0 if test is None else test, 0, len(train))

        def per_axis(keys: Key | Sequence[Key], option: str) -> tuple[list[Selection | None], str]:
            selections = [_shared_array(key, opened, tested, option) for key in _key_list(keys)]
            if selections:
                settings[option[2:].replace("-", "_")] = [each and each.key for each in selections]
            return selections, option

        sensors = imported_grid(
            train.observation.shape,
            *per_axis(observation_coordinates, "--observation-coordinates"),
            "sensor_",
        )
        mesh = imported_grid(train.target.shape, *per_axis(target_coordinates, "--target-coordinates"), "")
        mesh = with_weights(mesh, *per_axis(target_weights, "--target-weights"))
        settings |= {key: value for key, value in vars(tables).items() if value is not None}
        if target_axis != sample_axis:
            settings["target_sample_axis"] = int(target_axis)
        provenance = Provenance(name, "imported", mesh.shape[0], settings, metric=metric, d_low=d_low)
        _write(
            out, Layout(provenance, sensors, mesh, (), sum(map(len, splits)) - n_test, n_test), splits, force
        )
    return out


def _problem_name(name: object) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) <= _MAX_NAME_LENGTH):
        raise BenchError(f"--name must be 1 to {_MAX_NAME_LENGTH} printable characters, not {name!r}.")
    return name.strip()


def _keys(split: Split, prefix: str) -> dict[str, Any]:
    return {prefix + role: samples.selection.key for role, samples in vars(split).items()}


def _key_list(keys: Any) -> list[Key]:
    return list(keys) if isinstance(keys, list | tuple) else [] if keys is None else [keys]


def _shared_array(key: Key, source: Source, test_source: Source, option: str) -> Selection | None:
    """Coordinates or weights. Both splits get the same, so a test file must not hold others."""
    if isinstance(key, str) and key == NO_COORDINATES:
        return None
    ours = source.select(key, option)
    if test_source is not source and test_source.holds(split_key(str(key))[0]):
        theirs = test_source.select(key, option)
        # Another shape means that the test set was thinned with an index of its own.
        if theirs.shape == ours.shape and not _agree(ours, theirs):
            raise BenchError(f"{ours.label} and {theirs.label} differ; import each as a file of its own.")
    return ours


def _agree(ours: Selection, theirs: Selection) -> bool:
    values = ours.read()
    return np.allclose(values, theirs.read(), rtol=0, atol=1e-6 * np.abs(values).max())


def _write(out: Path, layout: Layout, splits: list[Split], force: bool) -> None:
    seen = []
    with output_file(out, force) as temporary:
        require_disk(
            len(layout) * layout.sample_bytes, out.parent, "take less with an index such as KEY[:100]"
        )
        with dataset_writer(temporary, layout) as append, progress("Importing", len(layout)) as advance:
            for block in itertools.chain.from_iterable(split.stream() for split in splits):
                append(block)
                seen.append(fingerprints(block["observation"]))
                advance(len(seen[-1]))
    notify(
        f"Wrote {out}: {layout.n_train} training and {layout.n_test} test samples; "
        f"observation ({layout.observation_grid}), target ({layout.target_grid})"
    )
    report_overlap(*np.split(np.concatenate(seen), [layout.n_train]))
    if not layout.n_test:
        notify(
            "These are training samples only; to score models on them, import with --test N or --test-from"
        )
