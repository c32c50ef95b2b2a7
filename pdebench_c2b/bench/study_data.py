"""The datasets of a study: found or generated, checked, and described for the records."""

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pdebench_c2b.bench.metrics import require_nonzero
from pdebench_c2b.bench.protocol import training_set
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import listed
from pdebench_c2b.core.settings import as_json, changed_settings
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.file import load, read_layout, sample_blocks
from pdebench_c2b.data.generate import planned_files, write_files
from pdebench_c2b.data.layout import DEFAULT_TEST, DEFAULT_TRAIN, Layout
from pdebench_c2b.data.repeats import sketch
from pdebench_c2b.data.simulation import ProblemLike, Simulation, problem_of
from pdebench_c2b.data.splits import held_out
from pdebench_c2b.problems import Problem
from pdebench_c2b.problems.physics import Physics
from pdebench_c2b.results.records import DatasetRecord, Region
from pdebench_c2b.runtime.console import notify
from pdebench_c2b.runtime.files import PathLike, as_path, existing_file
from pdebench_c2b.runtime.pool import Pool

_IN_MEMORY_BYTES = 2**27
_DEFAULT_SIZE_COUNT = 5
_SKETCHED_SAMPLES = 16


@dataclass(frozen=True)
class StudyData:
    """An open dataset, with the record of it that each trial stores."""

    path: Path
    dataset: Dataset
    data: DatasetRecord
    problem: Problem | None
    """The one that made it, where that is known and the targets are whole."""

    @classmethod
    def open(cls, path: Path, region: Region = (), problems: Iterable[ProblemLike] = ()) -> Self:
        """Read and check a file. With a `region`, its targets are cropped to that box.

        `problems` are those that the user named, one of which may have made it.
        """
        dataset = load(path, lazy=existing_file(path).stat().st_size > _IN_MEMORY_BYTES)
        if region:
            grid, index = dataset.target_grid.crop(region)
            dataset = replace(dataset, target=dataset.target[:][index], target_grid=grid)
        provenance = dataset.provenance
        problem = problem_of(provenance, problems)
        changed = as_json(changed_settings(problem)) if problem else {}
        record = DatasetRecord(
            checksum=dataset.checksum,
            file=path.name,
            problem=provenance.problem,
            mesh=provenance.mesh,
            metric=provenance.metric,
            latents=len(dataset.latent_names),
            n_train=dataset.n_train,
            simulation=_simulation(dataset),
            sketch=_sketch(dataset),
            region=region,
            n_test=dataset.n_test,
            discretization_error=provenance.discretization_error,
            settings=changed | ({"seed": provenance.seed} if provenance.seed else {}),
        )
        return cls(path, dataset, record, None if region else problem)

    def training_set(self, draw: tuple[int, int, float, float], with_physics: bool) -> Dataset:
        """The protocol's samples for (n, seed, noise, label noise), and the equation for a model that knows it."""
        samples, mesh = training_set(self.dataset, *draw), self.dataset.provenance.mesh
        return (
            replace(samples, physics=Physics(self.problem, mesh))
            if with_physics and self.problem
            else samples
        )

    @property
    def is_imported(self) -> bool:
        return self.dataset.provenance.origin == "imported"

    @functools.cached_property
    def test(self) -> Dataset:
        """The test samples in memory, without their latents."""
        test = self.dataset.test
        return replace(
            test, observation=test.observation[:], target=test.target[:], latent=None, latent_names=()
        )

    def require_scorable(self) -> None:
        """Refuse a test split that is empty, has a vanishing target or repeats training samples."""
        if not self.dataset.n_test:
            raise BenchError(f"{self.data.file} has no test samples; generate or import it with --test.")
        require_nonzero(self.dataset.test.target[:], self.dataset.target_grid)
        require_unseen(self, self)


@dataclass(frozen=True)
class Wanted:
    """Files that a study reads, with the simulation that makes them where they are missing."""

    files: dict[Path, Layout]
    simulation: Simulation | None = None

    @classmethod
    def given(cls, *paths: Path) -> Self:
        """Files that must exist already."""
        return cls({path: read_layout(path)[0] for path in paths})

    @classmethod
    def generated(
        cls, simulation: Simulation, meshes: Sequence[int], folder: Path, train: int | None, test: int | None
    ) -> Self:
        """Files that exist set the number of samples, unless the study asks for more."""
        paths = planned_files(simulation, meshes, DEFAULT_TRAIN, DEFAULT_TEST, folder)
        found = [read_layout(path)[0] for path in paths if path.exists()]
        trains = [each.n_train for each in found] + ([] if train is None else [train])
        tests = [each.n_test for each in found] + ([] if test is None else [test])
        counts = max(trains, default=DEFAULT_TRAIN), max(tests, default=DEFAULT_TEST)
        return cls(planned_files(simulation, meshes, *counts, folder), simulation)

    def provide(self, pool: Pool) -> None:
        """Generate or extend the files that need it."""
        if self.simulation is not None:
            write_files(self.simulation, self.files, pool)


def _simulation(dataset: Dataset) -> str:
    described = asdict(dataset.provenance) | {
        "package_version": "",
        "samples": (dataset.n_train, dataset.n_test),
    }
    del described["discretization_error"], described["columns"]
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]


def _sketch(dataset: Dataset) -> tuple[float, ...]:
    parts = [
        part.arrays[name][:_SKETCHED_SAMPLES]
        for part in (dataset.train, dataset.test)
        for name in ("observation", "target")
    ]
    return tuple(float(np.abs(values).ravel() @ np.linspace(0, 1, values.size)) for values in parts)


def provided_file(
    problem: ProblemLike,
    mesh: int | None = None,
    settings: Mapping[str, Any] | None = None,
    data_seed: int = 0,
    data_dir: PathLike = "datasets",
    **pool: Any,
) -> Path:
    """A problem's dataset as it is, or a default one if there is none."""
    wanted = Wanted.generated(
        Simulation.of(problem, settings, data_seed), listed(mesh), as_path(data_dir), None, None
    )
    wanted.provide(Pool(**pool))
    return next(iter(wanted.files))


def training_sizes(path: Path, layout: Layout, asked: Sequence[int]) -> list[int]:
    """The sizes that were asked for, or the problem's own, or halvings of the whole training set."""
    available = layout.n_train
    if not available or (asked and max(asked) > available):
        n = max(asked, default=1)
        is_ours = layout.provenance.origin == "generated"
        remedy = (
            f", or add samples with `c2b-bench generate {layout.provenance.problem} --train {n}`" * is_ours
        )
        raise BenchError(
            f"n = {n} is beyond the {available} training samples of {path}; ask for fewer{remedy}."
        )
    if asked:
        return sorted(asked)
    usual = layout.provenance.sizes
    sizes = [n for n in usual if n <= available]
    sizes = sizes or sorted({int(np.ceil(available / 2**k)) for k in range(_DEFAULT_SIZE_COUNT)})
    if usual and tuple(sizes) != usual:
        notify(f"{path} has only {available} training samples, so the sizes are {sizes}, not {list(usual)}")
    return sizes


def require_unseen(train: StudyData, test: StudyData) -> None:
    """Refuse test samples that repeat training samples. Both datasets have the same sensors, and may be one."""
    parts = train.dataset.train, test.dataset.test

    def sketched(role: str) -> Array:
        rows = (
            part.arrays[role][rows] for part in parts for rows in sample_blocks(len(part), part.sample_bytes)
        )
        return sketch(rows, train.dataset.grids[role])

    is_one_mesh = train.dataset.target_grid.matches(test.dataset.target_grid)
    observed, targeted = sketched("observation"), sketched("target") if is_one_mesh else None
    # The split is already made, so this only raises if it leaks.
    held_out(
        observed,
        targeted,
        len(parts[1]),
        "last" if train is test else "given",
        train.data.file,
        test.data.file,
    )
