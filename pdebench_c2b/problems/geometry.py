"""What several problems share: random fields inside the unit square, its boundary, and sensors.

The arc length runs anticlockwise from the origin, from 0 to 4.
"""

import functools

import numpy as np

from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.solvers.sampling import Readout, combine, lagrange

Ranges = dict[str, tuple[float, float]]


def series(coefficients: Array, basis: Array) -> Array:
    """Σₖ coefficients[:, k] · basis[k], from (batch, terms) and (terms, points) to (batch, points).

    Each sample is a product of its own, since BLAS would round a whole batch differently for each size.
    """
    return (np.ascontiguousarray(coefficients, dtype=float)[:, None, :] @ basis)[:, 0]


def gaussian_bumps(parameters: Array, mesh: int) -> Array:
    """Sums of bumps at cell centres, (batch, mesh, mesh), for `parameters` (batch, bumps × (x, y, width, height))."""
    bumps = parameters.reshape(len(parameters), parameters.shape[1] // 4, 4, 1)
    x, y, width, height = np.moveaxis(bumps, 2, 0)
    centres = Axis.cells("x", mesh).points
    along_x, along_y = (np.exp(-0.5 * ((centres - middle) / width) ** 2) for middle in (x, y))
    return (height * along_x).transpose(0, 2, 1) @ along_y


def draw_objects(rng: np.random.Generator, most: int, ranges: Ranges) -> Array:
    """Parameters drawn uniformly from `ranges`, (most, len(ranges)), for objects of which 1 to `most` are present.

    The last parameter is an object's strength, and is zero if it is absent.
    """
    present = rng.integers(1, most + 1)
    low, high = np.transpose(list(ranges.values()))
    objects = low + (high - low) * rng.random((most, len(ranges)))
    objects[present:, -1] = 0
    return objects


def object_names(most: int, ranges: Ranges) -> tuple[str, ...]:
    """The name of each value in the flattened result of `draw_objects`."""
    return tuple(f"{parameter}_{k}" for k in range(most) for parameter in ranges)


def wall_positions(cells: int) -> Array:
    """The arc length at each cell face of the left, right, bottom and top walls, in ascending y or x: (4, cells)."""
    t = (np.arange(cells) + 0.5) / cells
    return np.stack([4 - t, 1 + t, t, 3 - t])


@functools.lru_cache(maxsize=8)
def arc_sensors(cells: int, arcs: int) -> Readout:
    """Averages of the values on the walls, (..., 4, cells), over equal arcs: (..., arcs)."""
    order = np.argsort(wall_positions(cells).ravel())
    ends = lagrange(np.linspace(0, 4, 4 * cells + 1), np.linspace(0, 4, arcs + 1), 4)

    def means(walls: Array) -> Array:
        around = walls.reshape(*walls.shape[:-2], 4 * cells)[..., order]
        integral = np.insert(np.cumsum(around, axis=-1), 0, 0, axis=-1) / cells
        return np.diff(combine(integral, *ends)) * (arcs / 4)

    return Readout(means, (4, cells), (arcs,))


@functools.lru_cache(maxsize=8)
def centre_sensors(cells: int, sensors: int) -> Readout:
    """The values of (..., cells, cells) at the cell centres of another grid: (..., sensors, sensors)."""
    return Readout.of_cells((cells, cells), Grid.unit_square(sensors).points, (sensors, sensors))
