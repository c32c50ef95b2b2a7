"""The transport equation as a symmetric system for the mean intensity φ, preconditioned by diffusion.

A sweep maps φ to Sσφ. S is symmetric, because sweeping backwards is the adjoint of sweeping forwards.
So σ(φ − Sσφ) is symmetric positive definite, and conjugate gradients apply. In thick media it tends to
−∇·(⟨s²⟩/σ)∇φ on the cells' corners, which one multigrid cycle inverts well enough.
"""

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.solvers.batches import lane_zeros
from pdebench_c2b.solvers.jit import kernel
from pdebench_c2b.solvers.multigrid import Multigrid
from pdebench_c2b.solvers.simd import LANES, lanes, zero
from pdebench_c2b.solvers.sweep import Sweeper

# Diffusion and the cycle both fall short on short waves; slower diffusion makes up for it, and saves a sweep.
_SLOWER = 0.7


class AcceleratedTransport:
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
