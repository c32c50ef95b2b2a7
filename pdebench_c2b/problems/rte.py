"""The paper's radiative transfer problem."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.problems.base import Problem, Resolution, Sensors

CHANNELS = 5
CHANNEL_START = 0.1
CHANNEL_CENTRES = 0.1 + 0.2 * np.arange(CHANNELS)
# The bounds of the latents: every channel's length, then every width.
LOWEST, HIGHEST = np.repeat([0.3, 0.05], CHANNELS), np.repeat([0.8, 0.15], CHANNELS)


@dataclass(frozen=True)
class Rte(Problem):
    """Find five scattering channels from the light inside them.

    s·∇I = (σ/ε)(⟨I⟩ − I) on the unit square, with s on the unit circle and ⟨I⟩ the angular mean. I = sin πy
    enters through the left wall, and nothing through the others. σ is `channel_sigma` in the channels and 1
    elsewhere. The mesh holds cell averages; the sensors are nodes that include the walls.
    """

    name = "rte"
    default_mesh = 10
    metric = "l1"
    d_low = 50
    sizes = (18, 36, 72, 144, 288)
    refinable = ("resolution", "directions")

    resolution: Resolution = 80
    sensors: Sensors = 11
    directions: Annotated[int, Range(ge=4, le=1020)] = 28
    epsilon: Annotated[float, Range(ge=1e-3, le=1e3)] = 1.0
    channel_sigma: Annotated[float, Range(ge=1e-2, le=1e4)] = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.directions % 8 != 4:
            raise BenchError(
                "directions must be an odd multiple of 4, such as 12, 20 or 28, "
                f"to contain the four observed angles; {self.directions} is not."
            )

    @property
    def latent_names(self) -> tuple[str, ...]:
        return tuple(f"{kind}_{k}" for kind in ("length", "width") for k in range(CHANNELS))

    def draw(self, rng: np.random.Generator) -> Array:
        return LOWEST + (HIGHEST - LOWEST) * rng.random(2 * CHANNELS)

    def sensor_grid(self) -> Grid:
        angles = Axis.cells("angle", 4, 0, 2 * np.pi)
        return Grid(Axis.nodes("sensor_x", self.sensors), Axis.nodes("sensor_y", self.sensors), angles)

    def mesh_grid(self, mesh: int) -> Grid:
        return Grid.unit_square(mesh)

    def target(self, latent: Array, mesh: int) -> Array:
        """The mean of σ over each cell: (batch, mesh, mesh)."""
        length, width = latent[:, :CHANNELS], latent[:, CHANNELS:]
        along = _covered(np.asarray(CHANNEL_START), CHANNEL_START + length, mesh)
        across = _covered(CHANNEL_CENTRES - width / 2, CHANNEL_CENTRES + width / 2, mesh)
        return 1 + (self.channel_sigma - 1) * (along.transpose(0, 2, 1) @ across)

    def forward(self, field: Array) -> Array:
        """From σ to I at the sensors, in the four diagonal directions: (batch, sensors, sensors, 4)."""
        from pdebench_c2b.solvers.transport import Ordinates, solve_transport

        sigma, ordinates = self._checked(field) / self.epsilon, Ordinates.circle(self.directions)
        x, y, _ = self.sensor_grid().axes
        diagonal = len(ordinates) // 2  # the direction at π/4
        light = solve_transport(sigma, self.inflow(), ordinates, watch=diagonal, points=Grid(x, y).points)
        seen = light.intensity.reshape(-1, 4, len(x), len(y))
        # On a wall, the entering light is known exactly.
        seen[:, [0, 3], 0, :] = np.sin(np.pi * y.points)
        seen[:, [1, 2], -1, :] = seen[:, [0, 1], :, 0] = seen[:, [2, 3], :, -1] = 0
        return np.ascontiguousarray(np.moveaxis(seen, 1, -1))

    def inflow(self) -> Array:
        """The entering intensity on each wall face: (4, resolution)."""
        return np.outer([1, 0, 0, 0], np.sin(np.pi * Axis.cells("y", self.resolution).points))


def _covered(low: Array, high: Array, cells: int) -> Array:
    """The fraction of each of `cells` equal cells of [0, 1] that lies in [low, high]: (..., cells)."""
    left = np.arange(cells)
    return np.clip(high[..., None] * cells - left, 0, 1) - np.clip(low[..., None] * cells - left, 0, 1)
