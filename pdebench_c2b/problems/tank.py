"""The water tank of the Kuopio Tomography Challenge 2023."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np

from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.problems.base import Problem, Resolution
from pdebench_c2b.problems.instrument import (
    CURRENT,
    LEVELS,
    METERS,
    PATTERNS,
    SHAPE,
    Instrument,
    recorded,
)
from pdebench_c2b.problems.outlines import CORNERS, draw_outlines, paint
from pdebench_c2b.solvers.linearization import Linearization

if TYPE_CHECKING:
    from pdebench_c2b.solvers.electrodes import PixelDisc

RADIUS, WATER, CONTACT = 0.115, 0.75, 1e-6
PIXELS = 256
"""The side of the challenge's images."""
WATER_DRIFT = 0.06
"""The deviation of the water's log resistivity from that at the empty tank's measurement."""

_DECADES = 1.3, 3.0  # by which an object conducts better or worse than water
_SOLVED_AT_ONCE = 32


@dataclass(frozen=True)
class Tank(Problem):
    """Find plastic and metal objects in a water tank, from the voltages on 32 electrodes.

    ∇·(σ∇u) = 0 in a disc, with the complete electrode model. The unknown is the contrast (σ − σ₀) / max(σ, σ₀) to
    the water's σ₀, averaged over each cell: −1 in an insulator and 1 in a perfect conductor. The observation is the
    change from the empty tank in 31 voltage differences for each of 76 current patterns. Each `level` after the
    first loses two more electrodes. `forward` is that of an ideal instrument; `observe` draws an imperfect one.
    """

    name = "tank"
    default_mesh = 64
    smallest_mesh = 4
    has_instrument = True
    tolerance = 0.05  # thin objects converge slowly, and the instrument's faults are larger than this

    resolution: Resolution = PIXELS
    level: Annotated[int, Range(ge=1, le=LEVELS)] = 1
    objects: Annotated[int, Range(ge=1, le=16)] = 4

    @property
    def latent_names(self) -> tuple[str, ...]:
        parts = "contrast", *(f"{axis}{corner}" for corner in range(CORNERS) for axis in "xy")
        return "water", "instrument", *(f"{part}_{k}" for k in range(self.objects) for part in parts)

    def draw(self, rng: np.random.Generator) -> Array:
        objects = np.zeros((self.objects, 1 + 2 * CORNERS))
        water, seed = np.exp(rng.normal(0, WATER_DRIFT)), rng.integers(2**52)
        for row, outline in zip(
            objects, draw_outlines(rng, int(rng.integers(self.objects)) + 1), strict=False
        ):
            row[0], row[1:] = rng.choice([-1, 1]) * (1 - 10 ** -rng.uniform(*_DECADES)), outline.view(float)
        return np.append([water, seed], objects)

    def sensor_grid(self) -> Grid:
        return Grid(Axis.index("pattern", SHAPE[0]), Axis.index("pair", SHAPE[1]), mask=recorded(self.level))

    def mesh_grid(self, mesh: int) -> Grid:
        x, y = (Axis.cells(name, mesh, -RADIUS, RADIUS) for name in "xy")
        return Grid(x, y, mask=np.hypot(x.points[:, None], y.points) < RADIUS)

    def target(self, latent: Array, mesh: int) -> Array:
        """The mean contrast in each cell: (batch, mesh, mesh)."""
        fields = np.zeros((len(latent), mesh, mesh))
        for field, objects in zip(fields, latent[:, 2:], strict=True):
            for row in objects.reshape(-1, 1 + 2 * CORNERS):
                if row[0]:
                    paint(field, row[1::2] + 1j * row[2::2], row[0])
        return self.mesh_grid(mesh).masked(fields)

    def transfer(self, field: Array) -> Array:
        """For each contrast `field`, the matrix from the electrodes' currents to their voltages: (batch, 32, 32)."""
        return self.disc.transfer(self._checked(field)) / WATER

    @functools.cached_property
    def empty_transfer(self) -> Array:
        """That of the tank with water alone: (32, 32)."""
        return self.transfer(np.zeros((1, self.resolution, self.resolution)))[0]

    def forward(self, field: Array) -> Array:
        """From the contrast to the change in the voltage differences: (batch, 76, 31)."""
        return self._ideal(self.transfer(field))

    def linearized(self, fields: Array) -> Linearization:
        fields, drive = self._checked(fields), CURRENT / WATER * PATTERNS
        return self.disc.linearize(
            fields, drive, METERS, recorded(self.level), lambda R: self._ideal(R / WATER)
        )

    def observe(self, latent: Array) -> Array:
        """What an instrument of each sample's own records, in water that has drifted: (batch, 76, 31)."""
        changes = np.empty((len(latent), *SHAPE))
        for start in range(0, len(latent), _SOLVED_AT_ONCE):
            part, empty = latent[start : start + _SOLVED_AT_ONCE], self.empty_transfer
            for at, transfer in enumerate(self.transfer(self.target(part, self.resolution))):
                rng = np.random.default_rng(int(part[at, 1]))
                instrument = Instrument.typical().scattered(rng, 1)
                changes[start + at] = instrument.measure(part[at, 0] * transfer[None], empty, rng)[0]
        return self.sensor_grid().masked(changes)

    def _ideal(self, transfer: Array) -> Array:
        return self.sensor_grid().masked(CURRENT * PATTERNS @ (transfer - self.empty_transfer) @ METERS)

    @property
    def disc(self) -> "PixelDisc":
        """The solver, for a disc of radius 1 and water of conductivity 1."""
        from pdebench_c2b.solvers.electrodes import pixel_disc

        return pixel_disc(self.resolution, CONTACT * WATER / RADIUS)


def as_picture(field: Array) -> Array:
    """A field (..., x, y) as the challenge's files hold it, with row 0 at the top and column 0 at the left."""
    return field.swapaxes(-1, -2)[..., ::-1, :]


def from_picture(picture: Array) -> Array:
    """The reverse of `as_picture`."""
    return picture[..., ::-1, :].swapaxes(-1, -2)
