"""The reference leaderboard: our results for the built-in models, shipped with the package."""

import gzip
import math
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from pdebench_c2b.results.records import DatasetRecord, Diagnostics, Result, rounded
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import notify

FILE_NAME = "reference.json.gz"
_SOLVER_TOLERANCE = 1e-6


class ShippedResult(Result, frozen=True):
    """One of ours, which was timed on another machine.

    To keep the package small, seed 0 holds each test sample's error averaged over all seeds, and the others none.
    """


class Reference(msgspec.Struct):
    """The content of the shipped file."""

    results: list[ShippedResult]
    diagnostics: list[Diagnostics]


def packed(results: Sequence[Result], store: Store) -> bytes:
    """The content of the shipped file."""
    data = {result.trial.data.key: result.trial.data for result in results}
    cells = defaultdict(list)
    for result in results:
        cells[result.trial.table_key, result.trial.curve_key, result.trial.n].append(result)
    compact = [
        ShippedResult(
            **asdict(
                replace(
                    result, sample_errors=_averaged([] if result.trial.seed else cell), training_curves={}
                )
            )
        )
        for cell in cells.values()
        for result in cell
    ]
    compact.sort(
        key=lambda result: (result.trial.data.file, result.trial.curve_key, result.trial.n, result.trial.name)
    )
    measured = [each for key in sorted(data) if (each := store.diagnostics(data[key]))]
    return gzip.compress(msgspec.json.encode(Reference(compact, measured)), mtime=0)


def _averaged(results: Sequence[Result]) -> msgspec.Raw:
    errors = [result.errors_by_sample() for result in results]
    metrics = [metric for metric in errors[0] if all(metric in each for each in errors)] if errors else []
    means = {
        metric: rounded(np.mean([each[metric] for each in errors], axis=0), digits=3) for metric in metrics
    }
    return msgspec.Raw(msgspec.json.encode(means))


def unpacked(content: bytes) -> Reference:
    """The inverse of `packed`."""
    return msgspec.json.decode(gzip.decompress(content), type=Reference)


def load_reference() -> Reference:
    """The results that this package ships."""
    return unpacked(files(__package__).joinpath(FILE_NAME).read_bytes())


def beside_reference(own: Sequence[Result], reference: Reference) -> list[Result]:
    """`own` with the reference results on the same data and noise; all of them, if `own` is empty."""
    if not own:
        return list(reference.results)
    local = {result.trial.data.key: result.trial.data for result in own}.values()
    theirs = {result.trial.data.key: result.trial.data for result in reference.results}
    twins = {key: [ours for ours in local if is_same_data(ours, data)] for key, data in theirs.items()}
    tables, names = {result.trial.table_key for result in own}, {result.trial.name for result in own}
    moved = [
        replace(result, trial=replace(result.trial, data=data))
        for result in reference.results
        for data in twins[result.trial.data.key]
    ]
    return [
        *own,
        *(each for each in moved if each.trial.table_key in tables and each.trial.name not in names),
    ]


def announce_uncovered(own: Sequence[Result], reference: Reference) -> None:
    """Say which of the user's datasets and noise levels the reference lacks, and which variants of those it has."""
    notices = set()
    for trial in {result.trial.fit_key: result.trial for result in own}.values():
        theirs = [each.trial for each in reference.results if is_same_data(trial.data, each.trial.data)]
        theirs = [each for each in theirs if each.noise == trial.noise]
        place = f"{trial.data.file} at noise {trial.noise:g}"
        if not theirs:
            notices.add(f"No reference for {place}: it covers the default datasets and noise levels.")
        elif not any(replace(each, data=trial.data).fit_key == trial.fit_key for each in theirs):
            variant = (
                "--test-dataset" if trial.test_data else "--label-noise" if trial.label_noise else "--augment"
            )
            notices.add(f"The reference for {place} leaves out the runs with {variant}.")
    for notice in sorted(notices):
        notify(f"{notice} Run the built-in models there yourself.")


def is_same_data(ours: DatasetRecord, theirs: DatasetRecord) -> bool:
    """Equal but for the last bits, in which machines differ."""
    return (ours.simulation, ours.region) == (theirs.simulation, theirs.region) and all(
        math.isclose(*sums, rel_tol=_SOLVER_TOLERANCE)
        for sums in zip(ours.sketch, theirs.sketch, strict=True)
    )
