"""A problem of your own: the benchmark of Aristoff and Bangerth (arXiv:2102.07263).

c2b-bench run --problem examples/aristoff_bangerth.py:AristoffBangerth --model kernel
"""

from dataclasses import dataclass

import numpy as np

from pdebench_c2b import Axis, Grid, Problem
from pdebench_c2b.solvers.elliptic import linearize_elliptic, solve_elliptic
from pdebench_c2b.solvers.sampling import Readout, cells_at


@dataclass(frozen=True)
class AristoffBangerth(Problem):
    """−∇·(a∇u) = 10 with u = 0 on the boundary. Find log a, constant on 8 × 8 blocks, from u at 13 × 13 points."""

    name = "aristoff-bangerth"
    default_mesh = 8

    resolution: int = 64
    deviation: float = 1.0

    @property
    def latent_names(self) -> tuple[str, ...]:
        return tuple(f"log_a_{block}" for block in range(64))  # block = ix + 8 iy

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(0, self.deviation, 64)

    def sensor_grid(self) -> Grid:
        return Grid(*(Axis.nodes(name, 13, 1 / 14, 13 / 14) for name in ("sensor_x", "sensor_y")))

    def mesh_grid(self, mesh: int) -> Grid:
        return Grid.unit_square(mesh)

    def target(self, latent: np.ndarray, mesh: int) -> np.ndarray:
        block = (8 * Axis.cells("x", mesh).points).astype(int)
        return latent[:, block[:, None] + 8 * block]

    def forward(self, field: np.ndarray) -> np.ndarray:
        u = solve_elliptic(np.exp(field), source=10)
        return cells_at(u, self.sensor_grid().points).reshape(-1, 13, 13)

    def adjoint(self, field: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        """Optional. The gradient of Σ cotangent · forward(field): the steps of `forward`, transposed and in reverse."""
        a = np.exp(field)
        sensors = Readout.of_cells(a.shape[1:], self.sensor_grid().points, (13, 13))
        return a * linearize_elliptic(a, source=10).pull(sensors.spread(cotangent))
