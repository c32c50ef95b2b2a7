"""Acoustic full-waveform inversion, in the geometry of OpenFWI (Deng et al., arXiv:2111.02926)."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np

from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.problems.base import Problem, Resolution
from pdebench_c2b.problems.geometry import draw_objects, object_names
from pdebench_c2b.solvers.linearization import Linearization

if TYPE_CHECKING:
    from pdebench_c2b.solvers.acoustic import Survey

NODES, SPACING, STEPS, STEP = 70, 10.0, 1000, 1e-3
SIDE = (NODES - 1) * SPACING
FREQUENCY, PEAK = 15.0, 73 * STEP

_SPEEDS = {"top_speed": (1500, 2500), "bottom_speed": (3000, 4500)}
_INTERFACES = {"depth": (0.1 * SIDE, 0.9 * SIDE), "share": (0.3, 1.0)}
_FAULTS = {"position": (0.15 * SIDE, 0.85 * SIDE), "lean": (-0.8, 0.8), "throw": (-0.2 * SIDE, 0.2 * SIDE)}
_FOLDS = np.arange(1, 7)
_FOLD_HEIGHTS = 0.05 * SIDE / _FOLDS


@dataclass(frozen=True)
class Seismic(Problem):
    """Find the speed of sound underground from the echoes at the surface.

    p_tt = v²(Δp + s) in a square of 690 m. v is in m/s, and has curved layers that are faster with depth and are cut
    by faults. The observation is p at 70 receivers for one second after each source's pulse, at `every` so many
    milliseconds. With `sponge=120` and `every=1`, the solver is OpenFWI's. The mesh holds nodes.
    """

    name = "seismic"
    default_mesh = NODES
    smallest_mesh = 2
    noise = 0.01
    refinable = ()  # as in OpenFWI, the discrete model is the definition

    resolution: Resolution = NODES
    sources: Annotated[int, Range(ge=1, le=NODES)] = 5
    every: Annotated[int, Range(ge=1, le=100)] = 8
    sponge: Annotated[int, Range(ge=0, le=1024)] = 0
    precision: Literal["double", "single"] = "double"
    interfaces: Annotated[int, Range(ge=1, le=32)] = 6
    faults: Annotated[int, Range(ge=1, le=16)] = 2

    @property
    def latent_names(self) -> tuple[str, ...]:
        folds = (f"fold_{order}" for order in _FOLDS)
        return (
            *_SPEEDS,
            *folds,
            *object_names(self.interfaces, _INTERFACES),
            *object_names(self.faults, _FAULTS),
        )

    def draw(self, rng: np.random.Generator) -> Array:
        speeds, folds = rng.uniform(*np.transpose(list(_SPEEDS.values()))), rng.normal(0, _FOLD_HEIGHTS)
        interfaces, faults = (
            draw_objects(rng, self.interfaces, _INTERFACES),
            draw_objects(rng, self.faults, _FAULTS),
        )
        return np.concatenate([speeds, folds, interfaces.ravel(), faults.ravel()])

    def sensor_grid(self) -> Grid:
        places = SPACING * np.linspace(0, NODES - 1, self.sources).round()
        times = STEP * (1 + np.arange(0, STEPS, self.every))  # a record is read when its step has ended
        return Grid(
            Axis("source", places, np.ones(self.sources)),
            Axis.at("time", times),
            Axis.nodes("sensor_x", NODES, 0, SIDE),
        )

    def mesh_grid(self, mesh: int) -> Grid:
        return Grid(*(Axis.nodes(name, mesh, 0, SIDE) for name in ("x", "depth")))

    def target(self, latent: Array, mesh: int) -> Array:
        """v at the nodes, where each jump is spread over one spacing: (batch, mesh, mesh)."""
        return np.reshape([self._speed(each, mesh) for each in latent], (-1, mesh, mesh))

    def forward(self, field: Array) -> Array:
        """From v to the records: (batch, sources, times, receivers)."""
        from pdebench_c2b.solvers.acoustic import solve_acoustic

        return solve_acoustic(self._checked(field), self.survey)

    def linearized(self, fields: Array) -> Linearization:
        from pdebench_c2b.solvers.acoustic import linearize_acoustic

        return linearize_acoustic(self._checked(fields), self.survey)

    @functools.cached_property
    def survey(self) -> "Survey":
        """The same experiment at any resolution. A finer grid divides each step, and thickens the matched layer."""
        from pdebench_c2b.solvers.acoustic import Survey

        parts, (side, top, bottom) = math.ceil((self.resolution - 1) / (NODES - 1)), Survey.layer
        phase = (
            np.pi * FREQUENCY * (np.arange(round(2 * PEAK / STEP) * parts + 1) * STEP / parts - PEAK)
        ) ** 2
        sources, _, receivers = (
            np.column_stack([axis.points, np.full(len(axis), SPACING)]) for axis in self.sensor_grid().axes
        )
        return Survey(
            SIDE / (self.resolution - 1),
            STEP / parts,
            SPACING**2 * (1 - 2 * phase) * np.exp(-phase),
            range(parts - 1, STEPS * parts, self.every * parts),
            sources,
            receivers,
            self.sponge,
            (parts * side, parts * top, parts * bottom),
            is_single=self.precision == "single",
        )

    def _speed(self, latent: Array, mesh: int) -> Array:
        (top, bottom), folds, interfaces, faults = np.split(
            latent, np.cumsum([len(_SPEEDS), len(_FOLDS), len(_INTERFACES) * self.interfaces])
        )
        depths, shares = interfaces.reshape(-1, len(_INTERFACES)).T
        z, spacing = np.linspace(0, SIDE, mesh, retstep=True)
        folded = z - np.cos(np.pi / SIDE * np.outer(z, _FOLDS)) @ folds[:, None]

        def past(distance: Array) -> Array:
            return np.clip(distance / spacing + 0.5, 0, 1)

        # Each fault splits every block in two, and lowers one of them. A block is its share of each node and its drop.
        blocks = [(np.ones((mesh, mesh)), 0.0)]
        for position, lean, throw in faults.reshape(-1, len(_FAULTS)):
            if throw:
                right = past((z[:, None] - position) * np.cos(lean) - (z - SIDE / 2) * np.sin(lean))
                halves = (right, throw / 2), (1 - right, -throw / 2)
                blocks = [(a * b, drop + more) for a, drop in blocks for b, more in halves if (a * b).any()]
        rise = sum(part * (past((folded - drop)[..., None] - depths) @ shares) for part, drop in blocks)
        return top + (bottom - top) * rise / shares.sum()
