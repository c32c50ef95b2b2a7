"""s·∇I = σ(⟨I⟩ − I) on the unit square, by discrete ordinates and diamond differences."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import whole_number
from pdebench_c2b.solvers.kernels.batches import lane_groups, lane_zeros, pack, unpack, workspace
from pdebench_c2b.solvers.kernels.checks import field_batch, square_side, wall_values
from pdebench_c2b.solvers.kernels.jit import kernel
from pdebench_c2b.solvers.kernels.krylov import ConjugateGradients
from pdebench_c2b.solvers.kernels.multigrid import Multigrid
from pdebench_c2b.solvers.kernels.simd import LANES, lanes, zero
from pdebench_c2b.solvers.kernels.sweep import Ordinates, Sweeper
from pdebench_c2b.solvers.sampling import combine, lagrange_2d, unit_square_points

__all__ = ["Ordinates", "Radiation", "solve_transport"]

# Diffusion and the cycle both fall short on short waves; slower diffusion makes up for it, and saves a sweep.
_SLOWER = 0.7


@dataclass(frozen=True)
class Radiation:
    """Each array starts with the batch axis of σ and the source axis of the inflow, where those have one."""

    mean: Array
    """⟨I⟩, averaged over each cell: (..., n, n)."""
    outflow: Array
    """The current ⟨(s·normal)₊ I⟩ out of each cell face of the walls: (..., 4, n)."""
    intensity: Array
    """I at the given points, for the watched direction in each quadrant, anticlockwise: (..., 4, points)."""


def solve_transport(
    sigma: ArrayLike,
    inflow: ArrayLike,
    ordinates: Ordinates,
    *,
    watch: int | None = None,
    points: ArrayLike | None = None,
    tolerance: float = 1e-8,
    max_iterations: int = 1000,
) -> Radiation:
    """Solve for each `sigma` > 0, (batch, n, n) or (n, n), and each `inflow`, (sources, 4, n) or (4, n).

    `inflow` is I for all entering directions on the left, right, bottom and top walls, in ascending y or x.
    `watch` is the index in `ordinates` of a direction whose intensity is wanted at `points` (count, 2).
    """
    sigma, leading = field_batch("sigma", sigma, 2, positive=True)
    n = square_side("sigma", sigma)
    inflow, sources = wall_values("inflow", inflow, n)
    if not isinstance(ordinates, Ordinates):
        raise BenchError(f"ordinates must be such as Ordinates.circle(28), not {ordinates!r}.")
    if (watch is None) != (points is None):
        raise BenchError("Give both watch and points, or neither.")
    where, watched = np.empty((0, 2)), points is not None
    if points is not None:
        where, watch = unit_square_points(points), whole_number("watch", watch, 0, len(ordinates) - 1)
    count = len(sigma) * len(inflow)
    vectors = (AcceleratedTransport.VECTORS + ConjugateGradients.VECTORS + 3 + 4 * watched) * (n + 3) ** 2
    results = count * ((n + 4) * n + 4 * len(where))
    with workspace(_allocate, n, watched, vectors=vectors, results=results) as space:
        sweeper, system, solver, (lit, unscattered, swept) = space
        sweeper.aim(ordinates)
        mean, outflow, intensity = (np.empty((count, *shape)) for shape in ((n, n), (4, n), (4, len(where))))
        # I has kinks, and diamond differences ripple behind them, so a higher degree would gain nothing.
        stencil = lagrange_2d(np.linspace(0, 1, n + 1), (np.arange(n) + 0.5) / n, where, width=2)
        for group in lane_groups(count):
            pack(sigma, group // len(inflow), sweeper.sigma)
            pack(inflow, group % len(inflow), lit)
            system.prepare()
            sweeper(unscattered, lit, swept)
            np.multiply(sweeper.sigma, swept, out=solver.residual)
            sweeper(solver.solve(system, tolerance, max_iterations), lit, swept, watch)
            unpack(swept, group, mean)
            unpack(sweeper.outflow, group, outflow)
            if watched:
                unpack(combine(sweeper.faces.reshape(4, -1, LANES), *stencil, axis=1), group, intensity)
    return Radiation(
        *(part.reshape(*leading, *sources, *part.shape[1:]) for part in (mean, outflow, intensity))
    )


def _allocate(
    n: int, watched: bool
) -> tuple[Sweeper, "AcceleratedTransport", ConjugateGradients, list[Array]]:
    sweeper, fields = Sweeper(n, watched), [lane_zeros(rows, n) for rows in (4, n, n)]
    return sweeper, AcceleratedTransport(sweeper), ConjugateGradients((n, n)), fields


class AcceleratedTransport:
    """The equation as a symmetric system for the mean intensity φ, preconditioned by diffusion.

    A sweep maps φ to Sσφ. S is symmetric, because sweeping backwards is the adjoint of sweeping forwards.
    So σ(φ − Sσφ) is symmetric positive definite, and conjugate gradients apply. In thick media it tends to
    −∇·(⟨s²⟩/σ)∇φ on the cells' corners, which one multigrid cycle inverts well enough.
    """

    """Call `prepare` whenever the sweeper's σ has changed."""

    VECTORS = Multigrid.VECTORS + 1

    def __init__(self, sweeper: Sweeper) -> None:
        n = len(sweeper.sigma)
        self._sweeper, self._darkness = sweeper, lane_zeros(4, n)
        faces = np.linspace(0, 1, n + 2)
        self._diffusion = Multigrid(faces, faces, margin=0.3)
        self._load, self._correction = (
            lane_zeros(*self._diffusion.shape, dtype=np.float32) for _ in range(2)
        )

    def prepare(self) -> None:
        ordinates, diffusion = self._sweeper.ordinates, self._diffusion
        cosines = np.stack([ordinates.x, ordinates.y])
        first, second = (4 * (cosines**power * ordinates.weights).sum(axis=1) for power in (1, 2))
        _corner_conductances(self._sweeper.sigma, first, _SLOWER * second, diffusion.west, diffusion.south)
        diffusion.coarsen()

    def apply(self, p: Array, out: Array) -> Array:
        product = np.empty(LANES)
        self._sweeper(p, self._darkness, out)
        _collisions(self._sweeper.sigma, p, out, product)
        return product

    def precondition(self, r: Array, out: Array) -> Array:
        product = np.empty(LANES)
        _spread_to_corners(r, self._load)
        self._diffusion.precondition(self._load, self._correction)
        _gather_from_corners(self._sweeper.sigma, r, self._correction, out, product)
        return product


@kernel
def _corner_conductances(scattering: Array, first: Array, second: Array, west: Array, south: Array) -> None:
    """Each cell conducts along its four edges, and leaks through a wall by Marshak's condition."""
    sigma, w, s = lanes(scattering), lanes(west), lanes(south)
    n = len(scattering)
    for i in range(n + 3):
        for j in range(n + 3):
            w[i, j] = s[i, j] = zero(w)
    for i in range(n):
        for j in range(n):
            half = 0.5 * n * n / sigma[i, j]
            for side in range(1, 3):
                w[i + 2, j + side] += second[0] * half
                s[i + side, j + 2] += second[1] * half
        for wall in (1, n + 2):
            for side in range(1, 3):
                w[wall, i + side] += 0.5 * n * first[0]
                s[i + side, wall] += 0.5 * n * first[1]


@kernel
def _collisions(scattering: Array, values: Array, swept: Array, product: Array) -> None:
    sigma, p, q = lanes(scattering), lanes(values), lanes(swept)
    total = zero(p)
    for i in range(len(values)):
        for j in range(len(values)):
            q[i, j] = sigma[i, j] * (p[i, j] - q[i, j])
            total += p[i, j] * q[i, j]
    lanes(product)[()] = total


@kernel
def _spread_to_corners(residual: Array, corners: Array) -> None:
    r, load = lanes(residual), lanes(corners)
    n = len(residual)
    for i in range(n + 1):
        below = zero(r)
        for j in range(n):
            above = (r[i - 1, j] if i > 0 else zero(r)) + (r[i, j] if i < n else zero(r))
            load[i + 1, j + 1] = 0.25 * (below + above)
            below = above
        load[i + 1, n + 1] = 0.25 * below


@kernel
def _gather_from_corners(
    scattering: Array, residual: Array, corners: Array, out: Array, product: Array
) -> None:
    sigma, r, f, z = lanes(scattering), lanes(residual), lanes(corners), lanes(out)
    total = zero(sigma)
    for i in range(len(residual)):
        for j in range(len(residual)):
            smooth = 0.25 * ((f[i + 1, j + 1] + f[i + 2, j + 1]) + (f[i + 1, j + 2] + f[i + 2, j + 2]))
            value = r[i, j] / sigma[i, j] + smooth
            z[i, j] = value
            total += r[i, j] * value
    lanes(product)[()] = total
