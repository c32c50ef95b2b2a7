"""Generate dataset files: streaming, resumable, and the same for any number of workers."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.limits import MAX_SAMPLES, listed, require_disk, require_memory, whole_number
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.file import BLOCK_BYTES, dataset_writer, load, record_error
from pdebench_c2b.data.journal import Journal
from pdebench_c2b.data.layout import DEFAULT_TEST, DEFAULT_TRAIN, UNCHECKED, Layout, Provenance
from pdebench_c2b.data.refinement import grid_text
from pdebench_c2b.data.simulation import Block, ProblemLike, Simulation, problem_list, solve_block
from pdebench_c2b.data.verify import require_reproducible
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.runtime.console import notify, percentage, progress
from pdebench_c2b.runtime.files import PathLike, as_path, exclusive, replacing, writing
from pdebench_c2b.runtime.pool import Pool, WorkerError

_FEWEST_IN_A_BLOCK, _MOST_IN_A_BLOCK, _ENOUGH_BLOCKS = 128, 2048, 256
_POINTS_IN_A_LINE_BLOCK = 2**18
_REPLACE = "move it, or replace it with `c2b-bench generate --force`"


def generate(
    problem: ProblemLike | Iterable[ProblemLike],
    mesh: int | Iterable[int] | None = None,
    *,
    train: int = DEFAULT_TRAIN,
    test: int = DEFAULT_TEST,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
    data_dir: PathLike = "datasets",
    workers: int | None = None,
    scheduler: str | None = None,
) -> list[Path]:
    """Write a dataset file for each problem and mesh in `data_dir`, and return their paths.

    A file that exists is kept, or extended to `train` and `test` samples; `force` writes it anew. `mesh` defaults to
    each problem's own, and `settings` apply to every problem. `workers` and `scheduler` change no value.
    """
    simulations = [Simulation.of(each, settings, seed) for each in problem_list(problem)]
    if not simulations:
        raise BenchError("Name a problem to generate.")
    plans = [planned_files(simulation, listed(mesh), train, test, data_dir) for simulation in simulations]
    for simulation, files in zip(simulations, plans, strict=True):
        write_files(simulation, files, Pool(workers, scheduler), force)
    return [path for files in plans for path in files]


def planned_files(
    simulation: Simulation, mesh: int | Iterable[int] | None, train: int, test: int, data_dir: PathLike
) -> dict[Path, Layout]:
    """The path and layout for each mesh, or for the problem's default one. Nothing is solved or written."""
    counts = whole_number("train", train, 0, MAX_SAMPLES), whole_number("test", test, 0, MAX_SAMPLES)
    layouts = [simulation.layout(size, *counts) for size in listed(mesh) or [simulation.problem.default_mesh]]
    return {as_path(data_dir) / simulation.file_name(layout.provenance.mesh): layout for layout in layouts}


def write_files(simulation: Simulation, files: dict[Path, Layout], pool: Pool, force: bool = False) -> None:
    """Write or extend those of the `planned_files` that need it, on a grid that resolves the simulation.

    A file that holds other data is refused, unless `force` has every file written anew.
    """
    # Looking first needs no lock, so complete files serve from a read-only folder.
    existing = {} if force else _existing(files, simulation.free)
    if simulation.name not in PROBLEMS.built_in:
        for path, dataset in existing.items():
            require_reproducible(dataset, simulation, path)
    is_outdated = bool(_outdated(files, existing))
    if is_outdated or simulation.free:  # a complete file may still be on too coarse a grid
        simulation = _as_recorded(simulation, existing.values()) or _measured(simulation, pool)
        for path, dataset in existing.items():
            _confirm_grid(path, dataset.provenance, simulation)
    if is_outdated:
        _update(simulation, files, pool, force)


def _existing(files: dict[Path, Layout], free: tuple[str, ...] = ()) -> dict[Path, Dataset]:
    """The files that exist, provided that they hold what is wanted in all but the `free` settings."""

    def identity(provenance: Provenance) -> dict[str, Any]:
        settings = {key: value for key, value in provenance.settings.items() if key not in free}
        stated = vars(replace(provenance, settings=settings))
        return {key: value for key, value in stated.items() if key not in UNCHECKED}

    existing = {path: load(path, lazy=True) for path in files if path.exists()}
    for path, dataset in existing.items():
        found, wanted = identity(dataset.provenance), identity(files[path].provenance)
        if keys := [key for key in found if found[key] != wanted[key]]:
            raise BenchError(
                f"{path} holds other data (its {keys[0]} is {found[keys[0]]!r}, not {wanted[keys[0]]!r}); {_REPLACE}."
            )
    return existing


def _outdated(files: dict[Path, Layout], existing: dict[Path, Dataset]) -> dict[Path, Layout]:
    """The files to write. Meshes stay paired, so all get as many samples as the largest has."""
    layouts = [*files.values(), *existing.values()]
    n_train, n_test = max(each.n_train for each in layouts), max(each.n_test for each in layouts)
    return {
        path: replace(layout, n_train=n_train, n_test=n_test)
        for path, layout in files.items()
        if path not in existing or len(existing[path]) < n_train + n_test
    }


def _as_recorded(simulation: Simulation, existing: Iterable[Dataset]) -> Simulation | None:
    """The simulation on the grid that an earlier command chose and measured, if one did."""
    # If the user set no part of the grid, a file over the tolerance cannot be on the grid that we would choose.
    must_resolve = simulation.free and simulation.free == simulation.problem.refinable
    for stated in (dataset.provenance for dataset in existing):
        error = stated.discretization_error
        if error is not None and not (must_resolve and error > simulation.problem.tolerance):
            return simulation.on_grid(stated.settings, error)
    return None


def _measured(simulation: Simulation, pool: Pool) -> Simulation:
    """`simulation.resolved()`, with its solves done by a worker."""
    if simulation.error is not None or not simulation.problem.refinable:
        return simulation.resolved()
    notify(f"Measuring the discretization error of {simulation.name}")
    [(_, outcome)] = pool.map(_chosen_grid, [simulation], 1)
    if isinstance(outcome, WorkerError):
        raise outcome
    simulation = simulation.on_grid(*outcome)
    notify(f"With {grid_text(simulation.problem)}, it is {percentage(simulation.error)}")
    return simulation


def _chosen_grid(simulation: Simulation) -> tuple[dict[str, int], float | None]:
    """Plain values, as a user's class would come back from a cluster as another class."""
    resolved = simulation.resolved()
    return {key: getattr(resolved.problem, key) for key in simulation.free}, resolved.error


def _confirm_grid(path: Path, stated: Provenance, simulation: Simulation) -> None:
    """Refuse a file that was solved on another grid. One that lacks its discretization error gets it."""
    for key in simulation.problem.refinable:
        if (found := stated.settings.get(key)) != (needed := getattr(simulation.problem, key)):
            raise BenchError(
                f"{path} was solved with {key}={found}, and these settings need {needed}; {_REPLACE}."
            )
    if stated.discretization_error is None and simulation.error is not None:
        with contextlib.suppress(BenchError):  # in a read-only folder, it is measured each time
            record_error(path, simulation.error)


def _update(simulation: Simulation, planned: dict[Path, Layout], pool: Pool, force: bool) -> None:
    """Lock the files, and write those that another command has not written meanwhile."""
    files = {  # the plan was made before the grid was chosen
        path: simulation.layout(each.provenance.mesh, each.n_train, each.n_test)
        for path, each in planned.items()
    }
    with contextlib.ExitStack() as locks:
        for path in sorted(files):
            locks.enter_context(exclusive(path))
        existing = {} if force else _existing(files)
        if outdated := _outdated(files, existing):
            first = min(outdated)
            _check_resources(outdated, first.parent)
            journal_path = first.with_name(f".{first.name}.journal")
            identity = repr(replace(outdated[first].provenance, package_version=""))
            with writing(first), contextlib.closing(Journal(journal_path, identity)) as journal:
                _write(simulation, outdated, list(existing.values()), journal, pool)
            journal_path.unlink()


def _write(
    simulation: Simulation, files: dict[Path, Layout], existing: list[Dataset], journal: Journal, pool: Pool
) -> None:
    """Solve once for all meshes. Observations in the `journal` or in an `existing` file are not solved again."""
    layout = next(iter(files.values()))
    meshes = tuple(each.provenance.mesh for each in files.values())
    step = _block_samples(simulation, len(layout), sum(each.sample_bytes for each in files.values()))
    counts = layout.n_train, layout.n_test

    def all_blocks() -> Iterator[Block]:
        for split, count in enumerate(counts):
            parts = [(each.train, each.test)[split] for each in existing]
            earlier = max(parts, key=len).observation if parts else np.empty(0)
            for start in range(0, count, step):
                indices = range(start, min(start + step, count))
                known = journal.get(split, indices)
                if known is None and start < len(earlier):
                    known = earlier[start : indices.stop]
                yield Block(simulation, meshes, split, indices, known)

    if len(journal):
        notify(f"Resuming {simulation.name}: {len(journal)} samples are already solved")
    with contextlib.ExitStack() as stack:
        temporaries = [stack.enter_context(replacing(path)) for path in files]
        appenders = [
            stack.enter_context(dataset_writer(temporary, each))
            for temporary, each in zip(temporaries, files.values(), strict=True)
        ]
        advance = stack.enter_context(progress(f"Generating {simulation.name}", len(layout)))
        count = sum(math.ceil(each / step) for each in counts)
        solved = pool.map(solve_block, all_blocks(), count, ordered=True)
        for block, samples in stack.enter_context(contextlib.closing(solved)):
            if isinstance(samples, WorkerError):
                raise samples
            if block.known is None or len(block.known) < len(block.indices):
                journal.add(block.split, block.indices, samples.observation)
            for append, target in zip(appenders, samples.targets, strict=True):
                append({"latent": samples.latent, "observation": samples.observation, "target": target})
            advance(len(block.indices))
    for path in files:
        notify(f"Wrote {path}: {layout.n_train} training and {layout.n_test} test samples")


def _check_resources(files: dict[Path, Layout], folder: Path) -> None:
    layout = next(iter(files.values()))
    sample_bytes = sum(each.sample_bytes for each in files.values())
    journal_bytes = 8 * layout.observation_grid.size
    require_disk(
        len(layout) * (sample_bytes + journal_bytes), folder, "ask for fewer samples or a coarser mesh"
    )
    require_memory(8 * sample_bytes, "Generating one sample", "ask for a coarser mesh")


def _block_samples(simulation: Simulation, samples: int, sample_bytes: int) -> int:
    """Larger for long generations and our one-dimensional solvers, where a task's fixed cost would dominate."""
    problem, fewest = simulation.problem, _FEWEST_IN_A_BLOCK
    if simulation.name in PROBLEMS.built_in and len(problem.mesh_grid(problem.resolution).axes) == 1:
        fewest = max(fewest, _POINTS_IN_A_LINE_BLOCK // problem.resolution)
    wanted = min(max(samples // _ENOUGH_BLOCKS, fewest), _MOST_IN_A_BLOCK)
    fitting = max(1, min(wanted, BLOCK_BYTES // sample_bytes))
    return 2 ** int(math.log2(fitting))  # a power of two fills a solver's lanes
