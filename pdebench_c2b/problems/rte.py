"""The paper's radiative transfer problem."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.problems.base import Problem, Resolution, Sensors
from pdebench_c2b.solvers.linearization import Linearization
from pdebench_c2b.solvers.sampling import Readout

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
        from pdebench_c2b.solvers.transport import solve_transport

        light = solve_transport(self._checked(field) / self.epsilon, **self._experiment())
        return _unknown_light(self.sensors)(light.intensity) + self._entering_light()

    def linearized(self, fields: Array) -> Linearization:
        from pdebench_c2b.solvers.transport import linearize_transport

        light = linearize_transport(self._checked(fields) / self.epsilon, **self._experiment())
        return (
            light.read_by(_unknown_light(self.sensors)).less(-self._entering_light()).scaled(1 / self.epsilon)
        )

    def inflow(self) -> Array:
        """The entering intensity on each wall face: (4, resolution)."""
        return np.outer([1, 0, 0, 0], np.sin(np.pi * Axis.cells("y", self.resolution).points))

    def _experiment(self) -> dict[str, Any]:
        from pdebench_c2b.solvers.transport import Ordinates

        ordinates, points = Ordinates.circle(self.directions), Grid(*self.sensor_grid().axes[:2]).points
        diagonal = len(ordinates) // 2  # the direction at π/4
        return {"inflow": self.inflow()[None], "ordinates": ordinates, "watch": diagonal, "points": points}

    def _entering_light(self) -> Array:
        """On a wall, the entering light is known exactly. This is an observation of it alone."""
        light = np.zeros((self.sensors, self.sensors, 4))
        light[0, :, [0, 3]] = np.sin(np.pi * Axis.nodes("y", self.sensors).points)
        light[:, 0, [0, 1]] = light[:, -1, [2, 3]] = 0
        return light


@functools.lru_cache(maxsize=8)
def _unknown_light(sensors: int) -> Readout:
    """From the solver's intensity, (1, 4, points), to an observation that is zero for the entering light."""
    index = np.moveaxis(np.arange(4 * sensors**2).reshape(4, sensors, sensors), 0, -1)
    unknown = np.ones(index.shape)
    unknown[0, :, [0, 3]] = unknown[-1, :, [1, 2]] = unknown[:, 0, [0, 1]] = unknown[:, -1, [2, 3]] = 0
    return Readout.of_stencil(index.reshape(-1, 1), unknown.reshape(-1, 1), (1, 4, sensors**2), index.shape)


def _covered(low: Array, high: Array, cells: int) -> Array:
    """The fraction of each of `cells` equal cells of [0, 1] that lies in [low, high]: (..., cells)."""
    left = np.arange(cells)
    return np.clip(high[..., None] * cells - left, 0, 1) - np.clip(low[..., None] * cells - left, 0, 1)
