"""Optical tomography."""

import functools
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.problems.base import Problem, Resolution, Sensors
from pdebench_c2b.problems.geometry import (
    arc_sensors,
    draw_objects,
    gaussian_bumps,
    object_names,
    wall_positions,
)
from pdebench_c2b.solvers.linearization import Linearization

RANGES = {"x": (0.2, 0.8), "y": (0.2, 0.8), "width": (0.06, 0.12), "height": (1.0, 4.0)}


@dataclass(frozen=True)
class Optical(Problem):
    """Find a scattering coefficient from the light that leaves the body.

    s·∇I = (σ/ε)(⟨I⟩ − I) on the unit square, with s on the unit circle. σ is 1 plus Gaussian bumps. Each
    source lights one of `sources` equal arcs of the boundary, with a sin² profile. The observation is the
    mean outgoing current on each of `sensors` equal arcs, less that for σ = 1. The mesh holds cell centres.
    """

    name = "optical"
    default_mesh = 32
    noise = 0.01
    refinable = ("resolution", "directions")

    resolution: Resolution = 48
    sensors: Sensors = 40
    sources: Annotated[int, Range(ge=1, le=256)] = 8
    directions: Annotated[int, Range(ge=4, le=1024, multiple_of=4)] = 64
    epsilon: Annotated[float, Range(ge=1e-3, le=1e3)] = 0.25
    bumps: Annotated[int, Range(ge=1, le=16)] = 4

    @property
    def latent_names(self) -> tuple[str, ...]:
        return object_names(self.bumps, RANGES)

    def draw(self, rng: np.random.Generator) -> Array:
        return draw_objects(rng, self.bumps, RANGES).ravel()

    def sensor_grid(self) -> Grid:
        return Grid(Axis.cells("source", self.sources, 0, 4), Axis.cells("detector", self.sensors, 0, 4))

    def mesh_grid(self, mesh: int) -> Grid:
        return Grid.unit_square(mesh)

    def target(self, latent: Array, mesh: int) -> Array:
        """σ at the cell centres: (batch, mesh, mesh)."""
        return 1 + gaussian_bumps(latent, mesh)

    def forward(self, field: Array) -> Array:
        """From σ to the change in each arc's outgoing current: (batch, sources, sensors)."""
        return self._outflow(self._checked(field)) - self._background

    def linearized(self, fields: Array) -> Linearization:
        from pdebench_c2b.solvers.transport import Ordinates, linearize_transport

        sigma, ordinates = self._checked(fields) / self.epsilon, Ordinates.circle(self.directions)
        arcs = arc_sensors(self.resolution, self.sensors)
        outflow = linearize_transport(sigma, self.inflow(), ordinates, readout=arcs)
        return outflow.less(self._background).scaled(1 / self.epsilon)

    def inflow(self) -> Array:
        """Each source's intensity, averaged over each wall face: (sources, 4, resolution)."""

        def integral(s: Array) -> Array:
            t = np.clip(s * self.sources / 4 - np.arange(self.sources)[:, None, None], 0, 1)
            return (t - np.sin(2 * np.pi * t) / (2 * np.pi)) * 2 / self.sources

        s, h = wall_positions(self.resolution), 1 / self.resolution
        return (integral(s + h / 2) - integral(s - h / 2)) / h

    @functools.cached_property
    def _background(self) -> Array:
        return self._outflow(np.ones((self.resolution, self.resolution)))

    def _outflow(self, sigma: Array) -> Array:
        from pdebench_c2b.solvers.transport import Ordinates, solve_transport

        light = solve_transport(sigma / self.epsilon, self.inflow(), Ordinates.circle(self.directions))
        return arc_sensors(self.resolution, self.sensors)(light.outflow)
