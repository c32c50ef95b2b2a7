"""The paper's backward heat problem."""

import functools
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.problems.base import Problem, Resolution
from pdebench_c2b.problems.geometry import series
from pdebench_c2b.solvers.linearization import Linearization
from pdebench_c2b.solvers.sampling import Readout, lagrange

LENGTH = 2.0
WAVES = (1, 2, 3)


@dataclass(frozen=True)
class Heat(Problem):
    """Find the initial temperature from a later one.

    u_t = u_xx on [0, 2] up to `time`, with u = 0 at both ends for t > 0, and u(x, 0) = Σ wᵢ sin iπx
    + pᵢ cos iπx over i = 1, 2, 3. The mesh and the sensors include both ends.
    """

    name = "heat"
    default_mesh = 64
    smallest_mesh = 2
    d_low = 20
    sizes = (15, 30, 75, 225, 450)
    refinable = ("resolution", "steps")

    resolution: Resolution = 505
    sensors: Annotated[int, Range(ge=3, le=1024)] = 64  # the two at the ends read zero
    time: Annotated[float, Range(ge=1e-6, le=1)] = 0.01
    steps: Annotated[int, Range(ge=1, le=100_000)] = 24

    @property
    def latent_names(self) -> tuple[str, ...]:
        return tuple(f"{kind}_{i}" for kind in "wp" for i in WAVES)

    def draw(self, rng: np.random.Generator) -> Array:
        return rng.uniform(-1, 1, 2 * len(WAVES))

    def sensor_grid(self) -> Grid:
        return Grid(Axis.nodes("sensor_x", self.sensors, 0, LENGTH))

    def mesh_grid(self, mesh: int) -> Grid:
        return Grid(Axis.nodes("x", mesh, 0, LENGTH))

    def target(self, latent: Array, mesh: int) -> Array:
        """u(x, 0) at the nodes: (batch, mesh)."""
        phase = np.pi * np.outer(WAVES, np.linspace(0, LENGTH, mesh))
        return series(latent, np.concatenate([np.sin(phase), np.cos(phase)]))

    def forward(self, field: Array) -> Array:
        """From u(x, 0) to u at the sensors at `time`: (batch, sensors)."""
        from pdebench_c2b.solvers.heat import solve_heat

        u = solve_heat(self._checked(field), self.time, length=LENGTH, steps=self.steps)
        return _sensors(self.resolution, self.sensors)(u)

    def linearized(self, fields: Array) -> Linearization:
        from pdebench_c2b.solvers.heat import linearize_heat

        u = linearize_heat(self._checked(fields), self.time, length=LENGTH, steps=self.steps)
        return u.read_by(_sensors(self.resolution, self.sensors))


@functools.lru_cache(maxsize=8)
def _sensors(nodes: int, count: int) -> Readout:
    return Readout.of_stencil(
        *lagrange(np.linspace(0, 1, nodes), np.linspace(0, 1, count), width=4), (nodes,)
    )
