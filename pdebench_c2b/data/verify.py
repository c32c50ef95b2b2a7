"""Check that a dataset file holds what its problem, settings and seed produce."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.limits import MAX_SAMPLES, whole_number
from pdebench_c2b.core.settings import changed_settings
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.file import load, sample_blocks
from pdebench_c2b.data.simulation import Block, ProblemLike, Simulation, solve_block
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.runtime.console import percentage, progress
from pdebench_c2b.runtime.files import PathLike, existing_file

TOLERANCE = 1e-6
"""Of a sample's largest value. On another machine, an iterative solver may stop one step sooner or later."""


@dataclass(frozen=True)
class Verification:
    """A file that passed. `solved` samples were solved again, and differed by at most the share `difference`."""

    path: Path
    solved: int = 0
    difference: float = 0.0
    why_unsolved: str = ""
    discretization_error: float | None = None

    def __str__(self) -> str:
        if not self.solved:
            return f"{self.path}: the checksum matches. Only the checksum was checked: {self.why_unsolved}."
        return (
            f"{self.path}: the checksum matches, and so do {self.solved} samples that were solved again "
            f"(largest relative difference {self.difference:.1g}). "
            f"The discretization error is {percentage(self.discretization_error)}."
        )


def verify(path: PathLike, samples: int = 8, problem: ProblemLike | None = None) -> Verification:
    """Check the checksum, then draw and solve `samples` samples again, and measure the discretization error.

    A mismatch raises `BenchError`, and so does a large error that the file does not state.
    """
    path, samples = existing_file(path), whole_number("samples", samples, 1, MAX_SAMPLES)
    dataset = load(path, lazy=True)
    name = dataset.provenance.problem
    if dataset.provenance.origin == "imported":
        return Verification(path, why_unsolved="imported data has no solver")
    if problem is None and name not in PROBLEMS.built_in:  # a file must not choose the code that runs
        why = f"{name!r} is not built in; to solve samples again, give it as --problem FILE.py:Class"
        return Verification(path, why_unsolved=why)
    simulation = _simulation(dataset, name if problem is None else problem, path)
    chosen = list(_spread(dataset, samples))
    solved, largest = sum(len(indices) for _, indices in chosen), 0.0
    with progress("Solving again", solved) as advance:
        for split, indices in chosen:
            largest = max(largest, _compare(dataset, simulation, split, indices, path))
            advance(len(indices))
    error = simulation.resolved().error
    _require_stated(error, dataset, simulation, path)
    return Verification(path, solved, largest, discretization_error=error)


def require_reproducible(dataset: Dataset, simulation: Simulation, path: Path) -> None:
    """Refuse the file unless a sample of each split comes out the same again.

    A user's problem may read files or values that its version does not cover.
    """
    simulation = simulation.on_grid(dataset.provenance.settings)
    for split, indices in _spread(dataset, 2):
        _compare(dataset, simulation, split, indices, path)


def _require_stated(error: float | None, dataset: Dataset, simulation: Simulation, path: Path) -> None:
    """A coarse grid is a fault unless the file owns up to it, or its author set the resolution."""
    stated = dataset.provenance.discretization_error
    if error is None or (stated is None and "resolution" in changed_settings(simulation.problem)):
        return
    if error > max(simulation.problem.tolerance, 2 * (stated or 0)):
        raise BenchError(
            f"{path} is intact, but its grid leaves a discretization error of about {percentage(error)}, "
            "which the file does not state; make it again with --force."
        )


def _simulation(dataset: Dataset, problem: ProblemLike, path: Path) -> Simulation:
    """The simulation that the file states, provided that `problem` is the same code with the same grids."""
    stated, ours = dataset.provenance, Simulation.of(problem)
    if ours.name != stated.problem:
        raise BenchError(f"{path} holds the problem {stated.problem!r}, not {ours.name!r}; check --problem.")
    if ours.version != stated.problem_version:
        raise BenchError(
            f"{path} is intact, but was made by version {stated.problem_version} of {ours.name} and this is "
            f"version {ours.version}; verify it with that code, or make it again with --force."
        )
    try:
        simulation = Simulation.of(problem, stated.settings, stated.seed)
        layout = simulation.layout(stated.mesh, dataset.n_train, dataset.n_test)
    except BenchError as error:
        raise BenchError(f"{path} states settings that {ours.name} refuses: {error}") from error
    grids = (layout.observation_grid, dataset.observation_grid), (layout.target_grid, dataset.target_grid)
    if layout.latent_names != dataset.latent_names or not all(
        grid.matches(other) and np.allclose(grid.weights, other.weights, rtol=TOLERANCE, atol=0)
        for grid, other in grids
    ):
        raise BenchError(
            f"{path} has other grids or parameters than {ours.name}; make it again with --force."
        )
    return simulation


def _spread(dataset: Dataset, samples: int) -> Iterator[tuple[int, range]]:
    """Evenly spaced samples of each split. They end with its last, which an extension adds."""
    from_test = min(dataset.n_test, max(samples // 2, samples - dataset.n_train))
    from_train = min(dataset.n_train, samples - from_test)
    for split, (count, wanted) in enumerate([(dataset.n_train, from_train), (dataset.n_test, from_test)]):
        if wanted:
            indices = range(count - 1, -1, -max(1, (count - 1) // max(1, wanted - 1)))[:wanted][::-1]
            yield from ((split, indices[part]) for part in sample_blocks(wanted, dataset.sample_bytes))


def _compare(dataset: Dataset, simulation: Simulation, split: int, indices: range, path: Path) -> float:
    """Solve these samples again, and return the largest relative difference, or refuse it."""
    solved = solve_block(Block(simulation, (dataset.provenance.mesh,), split, indices, None))
    expected = {"latent": solved.latent, "target": solved.targets[0], "observation": solved.observation}
    stored, largest = (dataset.train, dataset.test)[split].arrays, 0.0
    for name in filter(stored.__contains__, expected):
        ours = expected[name].reshape(len(indices), -1)
        theirs = stored[name][np.array(indices)].reshape(ours.shape)
        sizes = np.abs(ours).max(axis=1)
        differences = np.abs(ours - theirs).max(axis=1) / np.where(sizes > 0, sizes, 1)
        if not differences.max() <= TOLERANCE:  # true of NaN as well
            raise BenchError(
                f"{path} does not hold what {simulation.name} produces: the {name} of "
                f"{('training', 'test')[split]} sample {indices[differences.argmax()]} differs by "
                f"{differences.max():.1e} of its size, and {TOLERANCE:g} is allowed; "
                "make it again with --force."
            )
        largest = max(largest, float(differences.max()))
    return largest
