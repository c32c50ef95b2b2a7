"""The paper's elliptic problem."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.problems.base import Problem, Resolution, Sensors
from pdebench_c2b.problems.geometry import centre_sensors, series
from pdebench_c2b.solvers.linearization import Linearization


@dataclass(frozen=True)
class Elliptic(Problem):
    """Find a smooth conductivity from the potential inside.

    −∇·(κ∇u) = 1 on the unit square, with u = 0 on its boundary, and κ = `offset` + w₁ sin(x + y)
    + w₂ cos(x + y) + w₃ sin 2(x + y) + w₄ cos 2(x + y). The mesh and the sensors are cell centres.
    """

    name = "elliptic"
    default_mesh = 10
    d_low = 12
    sizes = (18, 36, 108, 216, 360)

    resolution: Resolution = 80
    sensors: Sensors = 10
    offset: Annotated[float, Range(ge=2.83, le=1e6)] = 4.1  # the waves reach 2√2 at most

    @property
    def latent_names(self) -> tuple[str, ...]:
        return ("w_1", "w_2", "w_3", "w_4")

    def draw(self, rng: np.random.Generator) -> Array:
        return rng.uniform(-1, 1, 4)

    def sensor_grid(self) -> Grid:
        return Grid.unit_square(self.sensors, "sensor_")

    def mesh_grid(self, mesh: int) -> Grid:
        return Grid.unit_square(mesh)

    def target(self, latent: Array, mesh: int) -> Array:
        """κ at the cell centres: (batch, mesh, mesh)."""
        s = np.arange(1, 2 * mesh) / mesh  # x + y in cell (i, j) is s[i + j]
        kappa = self.offset + series(latent, np.stack([np.sin(s), np.cos(s), np.sin(2 * s), np.cos(2 * s)]))
        return np.lib.stride_tricks.sliding_window_view(kappa, mesh, axis=1).copy()

    def forward(self, field: Array) -> Array:
        """From κ to u at the sensors: (batch, sensors, sensors)."""
        from pdebench_c2b.solvers.elliptic import solve_elliptic

        return centre_sensors(self.resolution, self.sensors)(solve_elliptic(self._checked(field)))

    def linearized(self, fields: Array) -> Linearization:
        from pdebench_c2b.solvers.elliptic import linearize_elliptic

        return linearize_elliptic(self._checked(fields)).read_by(
            centre_sensors(self.resolution, self.sensors)
        )
