"""Electrical impedance tomography."""

import functools
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.problems.base import Problem, Resolution, Sensors
from pdebench_c2b.problems.geometry import arc_sensors, draw_objects, object_names, wall_positions
from pdebench_c2b.solvers.linearization import Linearization

RANGES = {
    "x": (0.25, 0.75),
    "y": (0.25, 0.75),
    "a": (0.1, 0.2),
    "b": (0.1, 0.2),
    "tilt": (0.0, np.pi),
    "strength": (0.5, 1.0),
}


@dataclass(frozen=True)
class Eit(Problem):
    """Find inclusions from the voltages on the boundary.

    ∇·(σ∇u) = 0 on the unit square, with the boundary currents cos(kπs/2) and sin(kπs/2), k = 1, 2, …, along
    the arc length s. The unknown is the logarithm of the conductivity σ. It is zero, except in a few ellipses
    with soft edges, where σ is up to `contrast` times higher or lower. The observation is the mean voltage on each of
    `sensors` equal arcs, less that of the empty body. The mesh holds cell centres.
    """

    name = "eit"
    default_mesh = 32
    smallest_mesh = 8  # every inclusion then covers a cell centre
    noise = 0.01

    resolution: Resolution = 96
    sensors: Sensors = 64
    sources: Annotated[int, Range(ge=1, le=256)] = 16
    inclusions: Annotated[int, Range(ge=1, le=16)] = 3
    contrast: Annotated[float, Range(ge=1.01, le=1e3)] = 5.0
    edge: Annotated[float, Range(ge=1e-4, le=0.1)] = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sources > 4 * self.resolution - 2:
            raise BenchError(f"Resolution {self.resolution} cannot carry {self.sources} sources; raise it.")

    @property
    def latent_names(self) -> tuple[str, ...]:
        return object_names(self.inclusions, RANGES)

    def draw(self, rng: np.random.Generator) -> Array:
        inclusions = draw_objects(rng, self.inclusions, RANGES)
        inclusions[:, -1] *= np.where(rng.random(self.inclusions) < 0.5, -1, 1)
        return inclusions.ravel()

    def sensor_grid(self) -> Grid:
        return Grid(Axis.index("source", self.sources), Axis.cells("detector", self.sensors, 0, 4))

    def mesh_grid(self, mesh: int) -> Grid:
        return Grid.unit_square(mesh)

    def target(self, latent: Array, mesh: int) -> Array:
        """log σ at the cell centres: (batch, mesh, mesh)."""
        centres, log_sigma = Axis.cells("x", mesh).points, np.zeros((len(latent), mesh, mesh))
        for field, inclusions in zip(log_sigma, latent, strict=True):
            for x, y, a, b, tilt, strength in inclusions.reshape(-1, len(RANGES)):
                if strength:
                    dx, dy, cos, sin = centres[:, None] - x, centres - y, np.cos(tilt), np.sin(tilt)
                    radius = np.sqrt((cos / a * dx + sin / a * dy) ** 2 + (cos / b * dy - sin / b * dx) ** 2)
                    inside = 0.5 + 0.5 * np.tanh((1 - radius) * (np.sqrt(a * b) / self.edge))
                    field += inside * (strength * np.log(self.contrast) - field)  # it covers earlier ones
        return log_sigma

    def forward(self, field: Array) -> Array:
        """From log σ to the change in each arc's voltage: (batch, sources, sensors)."""
        return self._voltages(np.exp(self._checked(field))) - self._empty_body

    def linearized(self, fields: Array) -> Linearization:
        from pdebench_c2b.solvers.impedance import linearize_impedance

        sigma, arcs = np.exp(self._checked(fields)), arc_sensors(self.resolution, self.sensors)
        return linearize_impedance(sigma, self.currents(), arcs).less(self._empty_body).scaled(sigma)

    def currents(self) -> Array:
        """Each source's current through each wall face: (sources, 4, resolution)."""
        k, is_sine = np.divmod(np.arange(self.sources)[:, None, None], 2)
        return np.cos(np.pi / 2 * ((k + 1) * wall_positions(self.resolution) - is_sine))

    @functools.cached_property
    def _empty_body(self) -> Array:
        return self._voltages(np.ones((self.resolution, self.resolution)))

    def _voltages(self, sigma: Array) -> Array:
        from pdebench_c2b.solvers.impedance import solve_impedance

        return arc_sensors(self.resolution, self.sensors)(solve_impedance(sigma, self.currents()))
