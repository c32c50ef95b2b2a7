"""What determines a generated sample, and how a block of samples is drawn and solved."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np

from pdebench_c2b.core.errors import BenchError, blamed_on
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import MAX_MESH, MAX_SEED, listed, whole_number
from pdebench_c2b.core.settings import as_json, changed_settings, configure, instance_settings, settings_of
from pdebench_c2b.data.layout import Layout, Provenance, check_layout
from pdebench_c2b.data.refinement import refine
from pdebench_c2b.problems import PROBLEMS, STANDARD_ERRORS, Problem
from pdebench_c2b.problems.base import checked_values
from pdebench_c2b.runtime.files import file_stem
from pdebench_c2b.runtime.fingerprint import fingerprint
from pdebench_c2b.runtime.pool import one_thread

ProblemLike = str | type[Problem] | Problem

_MEASURING_SPLIT = 2  # neither training nor test
_MEASURED_SAMPLES, _MEASURED_LINES = 8, 64  # one-dimensional solves are cheap, and their errors vary more


@dataclass(frozen=True)
class Simulation:
    """A problem with its settings, its code's version and a seed: all that determines its samples."""

    problem: Problem
    name: str
    version: str
    seed: int
    free: tuple[str, ...] = ()
    """The refinable settings that are still to be chosen, by `resolved`."""
    error: float | None = None
    """The discretization error, once it is known."""

    @classmethod
    def of(cls, problem: ProblemLike, settings: Mapping[str, Any] | None = None, seed: int = 0) -> Self:
        """From a problem's name, `file.py:Class`, class or instance, with `settings` on top. Nothing is solved."""
        plugin = PROBLEMS.find(type(problem) if isinstance(problem, Problem) else problem)
        if not issubclass(plugin.cls, Problem):
            raise BenchError(f"{plugin.name} is not a problem; derive it from pdebench_c2b.Problem.")
        missing = sorted(plugin.cls.__abstractmethods__)
        if not hasattr(plugin.cls, "default_mesh"):
            missing.append("default_mesh")
        if missing:
            raise BenchError(f"{plugin.name} must define {', '.join(missing)}.")
        # Tuning a built-in solver must not outdate everyone's files, so there the version is raised by hand.
        version = str(plugin.cls.version) if plugin.name in PROBLEMS.built_in else fingerprint(plugin).version
        if not isinstance(settings, Mapping | None):
            raise BenchError(f"settings must be a table of keys and values, not {settings!r}.")
        with blamed_on(f"Building {plugin.name} from its defaults"):
            given = instance_settings(problem) if isinstance(problem, Problem) else {}
            given |= settings or {}
            configured = configure(plugin.cls, given, plugin.name)
            changed = as_json(changed_settings(configured))
        seed = whole_number("seed", seed, 0, MAX_SEED)
        simulation = cls(configured, plugin.name, version, seed)
        if plugin.name in STANDARD_ERRORS and not changed:
            return replace(simulation, error=STANDARD_ERRORS[plugin.name])
        return replace(simulation, free=_left_out(configured, given, plugin.name))

    def resolved(self) -> Self:
        """This simulation on a grid that resolves it, with its error. The seed plays no part."""
        if self.error is not None:
            return self
        problem = self.problem
        with one_thread(), blamed_on(f"The problem {self.name}"):
            is_line = len(problem.mesh_grid(problem.resolution).axes) == 1
            count = _MEASURED_LINES if is_line else _MEASURED_SAMPLES
            latent = replace(self, seed=0).latents(_MEASURING_SPLIT, range(count))
            problem, error = refine(problem, self.free, latent, self.name)
        return replace(self, problem=problem, free=(), error=error)

    def on_grid(self, settings: Mapping[str, Any], error: float | None = None) -> Self:
        """This simulation with its `free` settings taken from `settings`, which leave this `error`."""
        problem = replace(self.problem, **{key: settings[key] for key in self.free})
        return replace(self, problem=problem, free=(), error=error)

    def latents(self, split: int, indices: range | list[int]) -> Array:
        """The random parameters of these samples of split 0 (training) or 1 (test): (samples, parameters).

        Each sample has its own random stream, so it depends only on the seed, the split and its index.
        """
        # Philox is counter-based: moving to a sample's stream costs a tenth of seeding a new generator.
        stream = np.random.Philox(self.seed)
        rng, start = np.random.Generator(stream), stream.state
        latents = []
        for index in indices:
            start["state"]["counter"][2:] = index, split
            stream.state = start
            latents.append(self.problem.draw(rng))
        shape = len(indices), len(self.problem.latent_names)
        return checked_values(np.array(latents, dtype=float), shape, f"{self.name}.draw")

    def layout(self, mesh: int, n_train: int, n_test: int) -> Layout:
        """The layout of this simulation's file, with targets on `mesh` points along each axis."""
        problem = self.problem
        mesh = whole_number(f"The mesh of {self.name}", mesh, problem.smallest_mesh, MAX_MESH)
        described = {
            "problem": self.name,
            "origin": "generated",
            "mesh": mesh,
            "settings": as_json(settings_of(problem)),
            "seed": self.seed,
            "problem_version": self.version,
            "discretization_error": self.error,
            **{key: getattr(problem, key) for key in ("metric", "d_low", "noise", "sizes")},
        }
        try:
            provenance = msgspec.convert(described, Provenance)
        except msgspec.ValidationError as error:
            raise BenchError(f"{self.name} has an invalid attribute: {error}.") from None
        with blamed_on(f"The problem {self.name}"):
            grids = problem.sensor_grid(), problem.mesh_grid(mesh)
            layout = Layout(provenance, *grids, tuple(problem.latent_names), n_train, n_test)
            check_layout(layout)
        return layout

    def file_name(self, mesh: int) -> str:
        """Named for what was asked, so that finding a file needs no solve. Call it before `resolved`."""
        tags = [file_stem(self.name), f"mesh{mesh}", *([f"seed{self.seed}"] if self.seed else [])]
        asked = changed_settings(self.problem)
        if asked or self.name not in STANDARD_ERRORS:  # a grid held at its default is not the refined one
            asked |= {
                key: getattr(self.problem, key) for key in self.problem.refinable if key not in self.free
            }
        if asked:
            tags.append(hashlib.sha256(json.dumps(as_json(asked), sort_keys=True).encode()).hexdigest()[:6])
        return "-".join(tags) + ".h5"


def get_problem(problem: ProblemLike, **settings: Any) -> Problem:
    """A problem by name, as `file.py:Class` or as `module:Class`, with the given settings.

    Its grid is the one that `generate` uses, which takes a few solves to find unless it is given or standard.
    """
    simulation = Simulation.of(problem, settings)
    return (simulation.resolved() if simulation.free else simulation).problem


def problem_of(provenance: Provenance, named: Iterable[ProblemLike] = ()) -> Problem | None:
    """The problem that made a dataset, if it is built in or among those that the user `named`, at that version."""
    name = provenance.problem
    for found in [Simulation.of(each) for each in (*named, *[name] * (name in PROBLEMS.built_in))]:
        if (provenance.origin, found.name, found.version) == ("generated", name, provenance.problem_version):
            return configure(type(found.problem), provenance.settings, name)
    return None


def problem_list(problems: ProblemLike | Iterable[ProblemLike] | None) -> list[ProblemLike]:
    """The given problems, with "all" standing for every built-in one."""
    groups = [
        PROBLEMS.built_in if str(each).strip().lower() == "all" else [each] for each in listed(problems)
    ]
    return listed(problem for group in groups for problem in group)


def _left_out(problem: Problem, given: Iterable[str], name: str) -> tuple[str, ...]:
    """The refinable settings that are not among the `given` keys, which may be spelled in any way."""
    keys, values = problem.refinable, settings_of(problem)
    if not isinstance(keys, tuple) or not all(isinstance(values.get(key), int) for key in keys):
        raise BenchError(f"{name}.refinable must be a tuple that names whole-number settings, not {keys!r}.")
    typed = {key.strip().lower().replace("-", "_") for key in given}
    return tuple(key for key in keys if key.lower() not in typed)


@dataclass(frozen=True)
class Block:
    """A worker's task: these samples of split 0 (training) or 1 (test), with a target on each mesh."""

    simulation: Simulation
    meshes: tuple[int, ...]
    split: int
    indices: range
    known: Array | None
    """The observations of the first samples, where an earlier run solved them."""


@dataclass(frozen=True)
class Solved:
    """`latent` (samples, parameters), `observation` (samples, *sensors), and a target (samples, *mesh) a mesh."""

    latent: Array
    observation: Array
    targets: list[Array]


def solve_block(block: Block) -> Solved:
    """Draw and solve a block on one thread. A wrong shape or a value that is not finite is blamed on the problem."""
    problem, name = block.simulation.problem, block.simulation.name
    sensors = problem.sensor_grid().shape
    known = np.empty((0, *sensors)) if block.known is None else block.known.reshape(-1, *sensors)
    with one_thread(), blamed_on(f"The problem {name}"):
        latent = block.simulation.latents(block.split, block.indices)
        unsolved = latent[len(known) :]
        solved = problem.observe(unsolved.copy()) if len(unsolved) else known[:0]
        solved = checked_values(solved, (len(unsolved), *sensors), f"{name}.observe")
        targets = [
            checked_values(
                problem.target(latent.copy(), mesh),
                (len(latent), *problem.mesh_grid(mesh).shape),
                f"{name}.target",
            )
            for mesh in block.meshes
        ]
    return Solved(latent, np.concatenate([known, solved]), targets)
