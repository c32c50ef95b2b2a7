"""The reference leaderboard: our results for the built-in models, shipped with the package."""

import gzip
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from pdebench_c2b.results.records import DatasetRecord, Diagnostics, Result, rounded
from pdebench_c2b.runtime.console import notify

FOLDER = Path(__file__).with_name("shipped")
"""It has a folder for each problem, with a file for each model and one for the dataset's diagnostics."""
DATASET = "dataset"
_SOLVER_TOLERANCE = 1e-6


class ShippedResult(Result, frozen=True):
    """One of ours. It has no times, since several machines share the work and their times cannot be compared.

    To keep the package small, seed 0 holds each test sample's error averaged over all seeds, and the others none.
    """


class Reference(msgspec.Struct):
    """The content of one shipped file, or of several."""

    results: list[ShippedResult] = []
    diagnostics: list[Diagnostics] = []
    package_version: str | None = None
    """Of the code that measured the diagnostics. Each result holds its own."""


def as_shipped(results: Iterable[Result]) -> list[ShippedResult]:
    """`results` without what the package leaves out. They must hold all seeds of each of their cells."""
    cells = defaultdict(list)
    for result in results:
        cells[result.trial.table_key, result.trial.curve_key, result.trial.n].append(result)
    shipped = []
    for cell in cells.values():
        for result in cell:
            result = replace(result, training_curves={}, fit_seconds=None, predict_seconds=None)
            result = replace(result, sample_errors=_averaged([] if result.trial.seed else cell))
            shipped.append(ShippedResult(**asdict(result)))
    return shipped


def _averaged(results: Sequence[Result]) -> msgspec.Raw:
    errors = [result.errors_by_sample() for result in results]
    metrics = [metric for metric in errors[0] if all(metric in each for each in errors)] if errors else []
    means = {
        metric: rounded(np.mean([each[metric] for each in errors], axis=0), digits=3) for metric in metrics
    }
    return msgspec.Raw(msgspec.json.encode(means))


def part_path(problem: str, part: str) -> Path:
    """The file of one model's results on `problem`, or of `DATASET`."""
    return FOLDER / problem / f"{part}.json.gz"


def read_part(path: Path) -> Reference:
    """One shipped file."""
    return msgspec.json.decode(gzip.decompress(path.read_bytes()), type=Reference)


def load_reference(part: str = "*") -> Reference:
    """What this package ships, or one `part` of it for every problem."""
    parts = [read_part(path) for path in sorted(FOLDER.glob(f"*/{part}.json.gz"))]
    diagnostics = [each for part in parts for each in part.diagnostics]
    results = [result for part in parts for result in part.results]
    return Reference(_on_twins(results, [each.data for each in diagnostics]), diagnostics)


def _on_twins(results: Sequence[ShippedResult], datasets: Iterable[DatasetRecord]) -> list[ShippedResult]:
    """Each result once for each of the `datasets` that is the same as its own, so that they share its tables."""
    wanted = {data.key: data for data in datasets}.values()
    theirs = {result.trial.data.key: result.trial.data for result in results}
    twins = {key: [ours for ours in wanted if is_same_data(ours, data)] for key, data in theirs.items()}
    return [
        replace(result, trial=replace(result.trial, data=data))
        for result in results
        for data in twins[result.trial.data.key]
    ]


def beside_reference(own: Sequence[Result], reference: Reference) -> list[Result]:
    """`own` with the reference results on the same data and noise; all of them, if `own` is empty."""
    if not own:
        return list(reference.results)
    tables, names = {result.trial.table_key for result in own}, {result.trial.name for result in own}
    moved = _on_twins(reference.results, (result.trial.data for result in own))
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
