"""Darcy flow through a random medium."""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.problems.base import Problem, Resolution, Sensors
from pdebench_c2b.problems.geometry import centre_sensors
from pdebench_c2b.solvers.linearization import Linearization

PHASES = (3.0, 12.0)


@dataclass(frozen=True)
class Darcy(Problem):
    """Find a random log permeability from the pressure inside.

    −∇·(κ∇u) = 1 on the unit square, with u = 0 on its boundary. log κ is Gaussian with covariance
    ∝ (−Δ + 9)⁻², cut to its lowest `modes` non-constant cosine modes and scaled to the mean square
    `amplitude`². With `field="two-phase"`, κ is 12 where that field is positive and 3 elsewhere.
    The mesh and the sensors are cell centres.
    """

    name = "darcy"
    default_mesh = 32
    smallest_mesh = 2
    noise = 0.01

    resolution: Resolution = 64
    sensors: Sensors = 16
    modes: Annotated[int, Range(ge=1, le=16384)] = 256
    amplitude: Annotated[float, Range(ge=1e-3, le=4)] = 1.0
    field: Literal["gaussian", "two-phase"] = "gaussian"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.field == "two-phase" and self.amplitude != Darcy.amplitude:
            raise BenchError("amplitude has no effect on a two-phase field; leave it out.")

    @property
    def latent_names(self) -> tuple[str, ...]:
        return tuple(f"mode_{i}_{j}" for i, j in _lowest_modes(self.modes).T)

    def draw(self, rng: np.random.Generator) -> Array:
        return rng.standard_normal(self.modes)

    def sensor_grid(self) -> Grid:
        return Grid.unit_square(self.sensors, "sensor_")

    def mesh_grid(self, mesh: int) -> Grid:
        return Grid.unit_square(mesh)

    def target(self, latent: Array, mesh: int) -> Array:
        """log κ at the cell centres: (batch, mesh, mesh)."""
        i, j = modes = _lowest_modes(self.modes)
        deviations = 1 / (np.pi**2 * (i**2 + j**2) + 9)
        waves = np.arange(modes.max() + 1)
        coefficients = np.zeros((len(latent), len(waves), len(waves)))
        coefficients[:, i, j] = latent * (self.amplitude * deviations / math.hypot(*deviations))
        cosines = np.sqrt(2) * np.cos(np.pi * np.outer(waves, Axis.cells("x", mesh).points))
        cosines[0] = 1
        gaussian = cosines.T @ coefficients @ cosines
        return gaussian if self.field == "gaussian" else np.log(PHASES)[(gaussian > 0).astype(int)]

    def forward(self, field: Array) -> Array:
        """From log κ to u at the sensors: (batch, sensors, sensors)."""
        from pdebench_c2b.solvers.elliptic import solve_elliptic

        return centre_sensors(self.resolution, self.sensors)(solve_elliptic(np.exp(self._checked(field))))

    def linearized(self, fields: Array) -> Linearization:
        from pdebench_c2b.solvers.elliptic import linearize_elliptic

        kappa = np.exp(self._checked(fields))
        return linearize_elliptic(kappa).read_by(centre_sensors(self.resolution, self.sensors)).scaled(kappa)


@functools.lru_cache(maxsize=8)
def _lowest_modes(count: int) -> Array:
    """The wave numbers along x and y, (2, count), by rising eigenvalue."""
    side = 2 * math.isqrt(count) + 2
    modes = np.indices((side, side)).reshape(2, -1)
    return modes[:, np.argsort((modes**2).sum(axis=0), kind="stable")[1 : count + 1]]
