"""The backward Burgers problem."""

import functools
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.problems.base import Problem, Resolution, Sensors
from pdebench_c2b.problems.geometry import series
from pdebench_c2b.solvers.linearization import Linearization
from pdebench_c2b.solvers.sampling import Readout, lagrange


@dataclass(frozen=True)
class Burgers(Problem):
    """Find the initial velocity after fronts have steepened.

    u_t + u u_x = ν u_xx on the periodic interval [0, 1), up to `time`. u(x, 0) is Gaussian with covariance
    625(−Δ + 25)⁻², cut to the wave numbers 1 to `modes`. The mesh and the sensors include 0 and leave out 1.
    """

    name = "burgers"
    default_mesh = 128
    noise = 0.01

    resolution: Resolution = 192
    sensors: Sensors = 64
    viscosity: Annotated[float, Range(ge=1e-4, le=1)] = 0.01
    time: Annotated[float, Range(ge=1e-4, le=10)] = 0.25
    modes: Annotated[int, Range(ge=1, le=1024)] = 48

    @property
    def latent_names(self) -> tuple[str, ...]:
        return tuple(f"{kind}_{k}" for k in range(1, self.modes + 1) for kind in ("cos", "sin"))

    def draw(self, rng: np.random.Generator) -> Array:
        return rng.standard_normal(2 * self.modes)

    def sensor_grid(self) -> Grid:
        return Grid(Axis.periodic("sensor_x", self.sensors))

    def mesh_grid(self, mesh: int) -> Grid:
        return Grid(Axis.periodic("x", mesh))

    def target(self, latent: Array, mesh: int) -> Array:
        """u(x, 0): (batch, mesh)."""
        k = 2 * np.pi * np.arange(1, self.modes + 1)[:, None]
        phase, deviation = k * np.arange(mesh) / mesh, np.sqrt(2) * 25 / (k**2 + 25)
        waves = np.stack([deviation * np.cos(phase), deviation * np.sin(phase)], axis=1)
        return series(latent, waves.reshape(-1, mesh))

    def forward(self, field: Array) -> Array:
        """From u(x, 0) to u at the sensors at `time`: (batch, sensors)."""
        from pdebench_c2b.solvers.burgers import solve_burgers

        u = solve_burgers(self._checked(field), self.time, self.viscosity)
        return _sensors(self.resolution, self.sensors)(u)

    def linearized(self, fields: Array) -> Linearization:
        from pdebench_c2b.solvers.burgers import linearize_burgers

        u = linearize_burgers(self._checked(fields), self.time, self.viscosity)
        return u.read_by(_sensors(self.resolution, self.sensors))


@functools.lru_cache(maxsize=8)
def _sensors(n: int, count: int) -> Readout:
    # The nodes run past both ends, and wrap around.
    index, weights = lagrange(np.arange(-1, n + 2) / n, np.arange(count) / count, width=4)
    return Readout.of_stencil((index - 1) % n, weights, (n,))
