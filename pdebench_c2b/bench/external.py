"""Take the protocol to another framework: export each trial's samples, and score the predictions that come back."""

import functools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import structs

from pdebench_c2b.bench.diagnostics import measure_dataset
from pdebench_c2b.bench.plan import Curve, Workplace
from pdebench_c2b.bench.protocol import filled, scored_observations, training_set
from pdebench_c2b.bench.scoring import Score
from pdebench_c2b.bench.study_data import StudyData
from pdebench_c2b.core.errors import BenchError, check_format_version
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.core.limits import require_memory
from pdebench_c2b.data.exchange.export import save_arrays
from pdebench_c2b.data.layout import static_variables
from pdebench_c2b.models import MODELS
from pdebench_c2b.results.predictions import predictions_file
from pdebench_c2b.results.records import PROTOCOL_VERSION, DatasetRecord, Examples, Kept, Result, Trial
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import notify, progress
from pdebench_c2b.runtime.files import output_file

FORMAT_VERSION = 1
ExportFormat = Literal["npz", "mat"]


class _Ticket(msgspec.Struct):
    """The JSON file beside a trial's samples. It says what their predictions will be scored against."""

    format_version: int
    trial: Trial
    datasets: list[str]
    """Relative to this file."""


def write_trials(curves: Sequence[Curve], folder: Path, form: ExportFormat, force: bool) -> list[Path]:
    """One file for each trial, with exactly what a model here would be given. It holds no test target."""
    paths = []
    for curve in curves:
        for trials in curve.fits():
            job = curve.job(trials)
            train, sources = job.train, [each.path for each in (curve.trained_on, curve.scored) if each]
            grids = {name: values for name, (_, values) in static_variables(train).items()}
            arrays = {name: values for name, values in grids.items() if name not in ("sample", "split")}
            arrays |= {f"train_{role}": values for role, values in train.arrays.items()}
            arrays |= {"train_groups": np.asarray(train.groups), "noise": np.array(train.noise)}
            for trial in trials:
                tested = {"test_observation": (measured := _test_observations(trial, curve.tested_on(trial)))}
                if trial.missing:
                    tested["test_observation_filled"] = filled(measured, train.observation.mean(axis=0))
                places = [os.path.relpath(source, folder) for source in sources]
                ticket = _Ticket(FORMAT_VERSION, structs.replace(trial, model="", version=""), places)
                paths.append(folder / f"{_stem(trial)}.{form}")
                with output_file(paths[-1], force) as temporary:
                    save_arrays(temporary, arrays | tested, f".{form}")
                with output_file(folder / f"{_stem(trial)}.json", force) as temporary:
                    temporary.write_bytes(msgspec.json.encode(ticket))
    notify(f"Wrote {len(paths)} trials to {folder}")
    return paths


def score_predictions(
    trials: Path, predictions: Path, name: str, place: Workplace, knows_the_pde: bool, reading: dict[str, Any]
) -> list[Result]:
    """Score and store each file in `predictions` that is named as a trial in `trials`. Any fault stores none.

    `reading` says how to read a table, as for an import.
    """
    store, data_dir = place.store, place.data_dir
    if not isinstance(name, str) or not name.strip():
        raise BenchError("Give the method a name, for its row in the leaderboard.")
    name = "user-" * (name.strip().lower() in MODELS.built_in) + name.strip()
    pairs, opened = list(_paired(trials, predictions)), functools.cache(StudyData.open)

    def scored(
        ticket: _Ticket, file: Path, version: str
    ) -> tuple[list[Result | Examples], Callable[[], Kept]]:
        trial = structs.replace(ticket.trial, model=name, version=version, external=True)
        places = [trials / each for each in ticket.datasets]
        own, tested = (
            _dataset(each, places, data_dir, opened) for each in (trial.data, trial.test_data or trial.data)
        )
        test, train = (
            tested.test,
            training_set(own.dataset, trial.n, trial.seed, trial.noise, trial.label_noise),
        )
        score = Score.of(_read(file, len(test), test.target_grid, reading), test.target, test.target_grid)
        unknown = dict.fromkeys(["fit_seconds", "predict_seconds", "fit_solves", "predict_solves"])
        measure_dataset(own, {trial.scored_noise}, store)
        return (
            score.records(trial, train.target.mean(axis=0), knows_the_pde=knows_the_pde, **unknown),
            lambda: Kept(
                trial,
                "predictions",
                predictions_file(trial, test, _test_observations(trial, tested), score.prediction),
            ),
        )

    # Two passes keep one file in memory at a time: the first checks them all, and settles the version.
    with progress("Scoring", 2 * len(pairs)) as advance:
        results = []
        for pair in pairs:
            results += [each for each in scored(*pair, "")[0] if isinstance(each, Result)]
            advance(1)
        version = _version(results, store)
        results.clear()
        for pair in pairs:
            records, kept = scored(*pair, version)
            for record in kept(), *records:
                store.save(record)
            results += [each for each in records if isinstance(each, Result)]
            advance(1)
    return results


def _stem(trial: Trial) -> str:
    words = [Path(trial.data.file).stem, f"n{trial.n}", f"seed{trial.seed}", f"noise{trial.noise:g}"]
    words += [f"label_noise{trial.label_noise:g}"] * bool(trial.label_noise)
    words += [f"on-{Path(trial.test_data.file).stem}"] if trial.test_data else []
    return "-".join(words + ([f"{trial.corruption[0]}{trial.corruption[1]:g}"] if trial.corruption else []))


def _test_observations(trial: Trial, data: StudyData) -> Array:
    return scored_observations(data.test, trial.seed, trial.scored_noise, trial.missing, trial.outliers)


def _paired(trials: Path, predictions: Path) -> Iterator[tuple[_Ticket, Path]]:
    tickets = {path.stem.lower(): path for path in trials.glob("[!.]*.json")}
    if not tickets:
        raise BenchError(f"There are no trials in {trials}; write them with `c2b-bench export-trials`.")
    if not predictions.is_dir() or predictions.samefile(trials):
        raise BenchError(f"Put the predictions in a folder of their own; {predictions} is not one.")
    files: dict[str, Path] = {}
    for path in sorted(predictions.glob("[!.]*")):
        if path.stem.lower() not in tickets:
            notify(f"Skipped {path}, which is not named as a trial")
        elif files.setdefault(path.stem.lower(), path) != path:
            raise BenchError(f"{files[path.stem.lower()]} and {path.name} are for the same trial; keep one.")
    if not files:
        raise BenchError(
            f"No file in {predictions} is named as a trial, such as {min(tickets.values()).stem}.npy."
        )
    if len(files) < len(tickets):
        notify(f"{len(tickets) - len(files)} of the {len(tickets)} trials have no predictions yet")
    for stem, file in files.items():
        try:
            ticket = msgspec.json.decode(tickets[stem].read_bytes(), type=_Ticket)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BenchError(f"{tickets[stem]} is damaged ({error}); export the trials again.") from None
        check_format_version(tickets[stem], ticket.format_version, FORMAT_VERSION)
        if ticket.trial.protocol != PROTOCOL_VERSION:
            raise BenchError(
                f"{tickets[stem]} follows another version of the protocol; export the trials again."
            )
        yield ticket, file


def _dataset(
    record: DatasetRecord, places: list[Path], data_dir: Path, open_file: Callable[[Path], StudyData]
) -> StudyData:
    for path in *places, data_dir / record.file:
        if path.is_file() and (found := open_file(path)).data.key == record.key:
            return found
    raise BenchError(
        f"The trials came from {record.file} ({record.checksum[:8]}), which has moved or changed; "
        "name its folder with --data-dir."
    )


def _read(file: Path, count: int, grid: Grid, reading: dict[str, Any]) -> Array:
    """Predictions (count, *grid.shape). A file may hold each sample flat, as a table must."""
    # Only here, as they load xarray and pandas.
    from pdebench_c2b.data.exchange.source import Source
    from pdebench_c2b.data.exchange.tables import TableOptions

    source = Source(file, TableOptions(**reading))
    key = "prediction" if not source.is_bare and source.holds("prediction") else None
    samples = source.select(key, "the name `prediction`").along(0)
    # Columns that are numbered, as cell0, cell1, …, say which cell they hold.
    numbered = [re.fullmatch(r"(\D*)(\d+)", str(each).strip()) for each in samples.labels(samples.column_dim)]
    if (matches := [each for each in numbered if each]) == numbered and len(
        {each[1] for each in matches}
    ) == 1:
        names = [each[0] for each in sorted(matches, key=lambda each: int(each[2]))]
        samples = samples.in_order(samples.column_dim, names, "its own numbering")
    if len(samples) != count or samples.shape not in (
        (grid.size,),
        tuple(size for size in grid.shape if size > 1),
    ):
        raise BenchError(
            f"{file} has shape {samples.indexed_shape}; it must hold {(count, *grid.shape)} or {(count, grid.size)}, "
            "a prediction for each test observation."
        )
    require_memory(32 * count * grid.size, f"Reading {file}", "use a machine with more")
    values = grid.masked(samples.read().reshape(count, *grid.shape))
    if np.iscomplexobj(values) or not np.isfinite(values).all():
        raise BenchError(f"{file} holds a value that is not a finite real number; predict every test sample.")
    return values


def _version(results: Sequence[Result], store: Store) -> str:
    """The latest version of this name, unless that has other errors for one of these trials. Then it is the next."""
    name = results[0].trial.model
    stored = [each for each in store.results() if each.trial.external and each.trial.model == name]
    latest = max((int(each.trial.version) for each in stored), default=1)
    for result in results:
        earlier = store.result(structs.replace(result.trial, version=str(latest)))
        if earlier and not math.isclose(earlier.errors["l2"], result.errors["l2"], rel_tol=1e-6):
            notify(
                f"These predictions differ from those that {name} gave before, so they are version {latest + 1}"
            )
            return str(latest + 1)
    return str(latest)
