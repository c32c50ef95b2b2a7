"""Inverse medium scattering."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.problems.base import Problem, Resolution, Sensors
from pdebench_c2b.problems.geometry import draw_objects, gaussian_bumps, object_names
from pdebench_c2b.solvers.linearization import Linearization

RANGES = {"x": (0.3, 0.7), "y": (0.3, 0.7), "width": (0.04, 0.07), "height": (0.5, 1.5)}


@dataclass(frozen=True)
class Scattering(Problem):
    """Find a refractive index from the waves that it scatters.

    Δu + k²(1 + q)u = 0 in the plane, where u is a plane wave plus a radiating field. q is `strength` times a
    sum of Gaussian bumps in the unit square, and zero outside. The observation is the real and imaginary
    part of the scattered field, on the circle inscribed in the square. The mesh holds cell centres.
    """

    name = "scattering"
    default_mesh = 32
    smallest_mesh = 8  # coarser meshes can miss a bump
    noise = 0.01

    resolution: Resolution = 64
    sensors: Sensors = 32
    sources: Annotated[int, Range(ge=1, le=256)] = 16
    wavenumber: Annotated[float, Range(ge=1, le=1e3)] = 20.0
    strength: Annotated[float, Range(ge=1e-3, le=100)] = 1.0
    bumps: Annotated[int, Range(ge=1, le=16)] = 4

    @property
    def latent_names(self) -> tuple[str, ...]:
        return object_names(self.bumps, RANGES)

    def draw(self, rng: np.random.Generator) -> Array:
        return draw_objects(rng, self.bumps, RANGES).ravel()

    def sensor_grid(self) -> Grid:
        sources = Axis.periodic("source", self.sources, 0, 2 * np.pi)
        return Grid(sources, Axis.periodic("detector", self.sensors, 0, 2 * np.pi), Axis.index("part", 2))

    def mesh_grid(self, mesh: int) -> Grid:
        return Grid.unit_square(mesh)

    def target(self, latent: Array, mesh: int) -> Array:
        """q at the cell centres: (batch, mesh, mesh)."""
        return self.strength * gaussian_bumps(latent, mesh)

    def forward(self, field: Array) -> Array:
        """From q to the scattered field's real and imaginary parts: (batch, sources, sensors, 2)."""
        from pdebench_c2b.solvers.helmholtz import solve_helmholtz

        headings = self.sensor_grid().axes[0].points
        u = solve_helmholtz(self._checked(field), self.wavenumber, headings, self.receivers())
        return np.stack([u.real, u.imag], axis=-1)

    def linearized(self, fields: Array) -> Linearization:
        from pdebench_c2b.solvers.helmholtz import linearize_helmholtz

        headings = self.sensor_grid().axes[0].points
        return linearize_helmholtz(self._checked(fields), self.wavenumber, headings, self.receivers())

    def receivers(self) -> Array:
        """The position of each detector: (sensors, 2)."""
        bearings = self.sensor_grid().axes[1].points
        return 0.5 + 0.5 * np.column_stack([np.cos(bearings), np.sin(bearings)])
