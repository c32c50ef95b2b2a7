"""−∇·(κ∇u) = f on the unit square with u = 0 on its boundary, by finite volumes and multigrid."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.kernels.batches import (
    in_all_lanes,
    lane_groups,
    lane_zeros,
    pack,
    unpack,
    workspace,
)
from pdebench_c2b.solvers.kernels.checks import broadcast, field_batch
from pdebench_c2b.solvers.kernels.jit import inlined, kernel, lane_count, lanes_for
from pdebench_c2b.solvers.kernels.krylov import ConjugateGradients
from pdebench_c2b.solvers.kernels.multigrid import Multigrid
from pdebench_c2b.solvers.kernels.simd import lanes, zero
from pdebench_c2b.solvers.linearization import Linearization


def solve_elliptic(
    kappa: ArrayLike, source: ArrayLike = 1.0, *, tolerance: float = 1e-8, max_iterations: int = 1000
) -> Array:
    """Return u at the cell centres, in the shape of `kappa`: (batch, nx, ny) or (nx, ny).

    `kappa` is positive and constant on each cell. `source` is f at the centres, in any shape that broadcasts
    to that of `kappa`. `tolerance` bounds the residual, relative to the source. `cells_at` reads u at points.
    """
    kappa, leading = field_batch("kappa", kappa, 2, positive=True)
    source = broadcast("source", source, kappa.shape)
    with lanes_for(len(kappa)), _workspace(kappa, kappa.size) as (system, solver):
        u = np.empty(kappa.shape)
        for group in lane_groups(len(kappa)):
            system.prepare(kappa, group)
            pack(source, group, solver.residual[1:-1, 1:-1])
            unpack(solver.solve(system, tolerance, max_iterations)[1:-1, 1:-1], group, u)
    return u.reshape(*leading, *kappa.shape[1:])


def linearize_elliptic(
    kappa: ArrayLike, source: ArrayLike = 1.0, *, tolerance: float = 1e-8, max_iterations: int = 1000
) -> Linearization:
    """`solve_elliptic` for a batch, with its derivatives in `kappa`. Each column costs one more solve."""
    kappa = field_batch("kappa", kappa, 2, positive=True)[0].copy()
    u = solve_elliptic(kappa, source, tolerance=tolerance, max_iterations=max_iterations)

    def differentiate(vectors: Array, transposed: bool) -> Array:
        rows = vectors.reshape(-1, *kappa.shape[1:])
        with lanes_for(len(rows)), _workspace(kappa, rows.size) as (system, solver):
            result, held = np.empty(rows.shape), np.empty(0)
            for group in lane_groups(len(rows)):
                samples = in_all_lanes(group // vectors.shape[1])
                if not np.array_equal(samples, held):
                    system.prepare(kappa, held := samples)
                    pack(u, samples, system.state[1:-1, 1:-1, 0])
                pack(rows, group, (solver.residual if transposed else system.change)[1:-1, 1:-1])
                if transposed:  # the matrix is symmetric, so the adjoint problem is the same problem
                    adjoint = solver.solve(system, tolerance, max_iterations)
                    flux_gradient(*system.medium, system.state, adjoint[:, :, None], system.change)
                    unpack(system.change[1:-1, 1:-1], group, result)
                else:
                    flux_change(*system.medium, system.state, system.change, solver.residual[:, :, None])
                    unpack(solver.solve(system, tolerance, max_iterations)[1:-1, 1:-1], group, result)
        return result.reshape(vectors.shape)

    return Linearization(kappa, u.copy(), lambda c: differentiate(c, True), lambda v: differentiate(v, False))


def _workspace(kappa: Array, results: int) -> AbstractContextManager[tuple["_Diffusion", ConjugateGradients]]:
    _, nx, ny = kappa.shape
    vectors = (_Diffusion.VECTORS + ConjugateGradients.VECTORS) * (nx + 2) * (ny + 2)
    return workspace(_allocate, nx, ny, vectors=vectors, results=results)


class _Diffusion:
    """−∇·κ∇ as a `krylov.System`, on cells with a border of one."""

    VECTORS = Multigrid.VECTORS + 5

    def __init__(self, nx: int, ny: int) -> None:
        self._cycle = Multigrid(np.linspace(0, 1, nx + 1), np.linspace(0, 1, ny + 1))
        self._cells, self._west, self._south = (lane_zeros(*self._cycle.shape) for _ in range(3))
        self.medium = self._cells, self._west, self._south
        # For derivatives: the solution u, and a change of κ or a gradient.
        self.state, self.change = lane_zeros(*self._cycle.shape, 1), lane_zeros(*self._cycle.shape)

    def prepare(self, kappa: Array, group: Array) -> None:
        """Take `kappa[group]` as the coefficient of the lanes."""
        pack(kappa, group, self._cells[1:-1, 1:-1])
        conductances(self._cells, self._west, self._south)
        with np.errstate(over="ignore"):  # the solve reports it
            self._cycle.west[...], self._cycle.south[...] = self._west, self._south
        self._cycle.coarsen()

    def apply(self, p: Array, out: Array) -> Array:
        product = np.empty(lane_count())
        _net_outflow(self._west, self._south, p, out, product)
        return product

    def precondition(self, r: Array, out: Array) -> Array:
        return self._cycle.precondition(r, out)


def _allocate(nx: int, ny: int) -> tuple[_Diffusion, ConjugateGradients]:
    return _Diffusion(nx, ny), ConjugateGradients((nx + 2, ny + 2))


@kernel
def conductances(cells: Array, west: Array, south: Array) -> None:
    """Turn κ in `cells` into 1/κ, and give each face its two half cells in series, divided by a cell's area.

    All three arrays are (nx + 2, ny + 2, lanes), laid out as in `kernels.multigrid`. The border of `cells` is zero,
    which puts the wall half a cell from the nearest centre.
    """
    rho, w, s = lanes(cells), lanes(west), lanes(south)
    nx, ny = cells.shape[0] - 2, cells.shape[1] - 2
    for i in range(1, nx + 2):
        if i <= nx:
            for j in range(1, ny + 1):
                rho[i, j] = 1.0 / rho[i, j]
            for j in range(1, ny + 2):
                s[i, j] = 2.0 * ny * ny / (rho[i, j - 1] + rho[i, j])
        for j in range(1, ny + 1):
            w[i, j] = 2.0 * nx * nx / (rho[i - 1, j] + rho[i, j])


@kernel
def _net_outflow(west: Array, south: Array, values: Array, out: Array, product: Array) -> None:
    """Write −∇·κ∇u to `out`, and its product with u to `product`."""
    w, s, u, net = lanes(west), lanes(south), lanes(values), lanes(out)
    total = zero(u)
    for i in range(1, west.shape[0] - 1):
        for j in range(1, west.shape[1] - 1):
            here = u[i, j]
            along_x = w[i, j] * (here - u[i - 1, j]) + w[i + 1, j] * (here - u[i + 1, j])
            net[i, j] = along_x + s[i, j] * (here - u[i, j - 1]) + s[i, j + 1] * (here - u[i, j + 1])
            total += here * net[i, j]
    lanes(product)[()] = total


# A face's conductance is w = 2n²/(ρ + ρ′) with ρ = 1/κ, so ∂w/∂κ = (wρ)²/(2n²). The next two kernels take the arrays
# of `conductances`, and `states` of shape (nx + 2, ny + 2, sources).


@kernel
def flux_change(cells: Array, west: Array, south: Array, states: Array, change: Array, out: Array) -> None:
    """Write ∇·δκ∇u to `out` for each of the `states` u, where δκ is `change`: the load that moves u."""
    rho, w, s, u, delta, load = (
        lanes(cells),
        lanes(west),
        lanes(south),
        lanes(states),
        lanes(change),
        lanes(out),
    )
    nx, ny = cells.shape[0] - 2, cells.shape[1] - 2
    x_scale, y_scale = 0.5 / nx**2, 0.5 / ny**2
    for i in range(1, nx + 1):
        for j in range(1, ny + 1):
            own = _drop(rho, delta, i, j)
            left = x_scale * w[i, j] * w[i, j] * (own + _drop(rho, delta, i - 1, j))
            right = x_scale * w[i + 1, j] * w[i + 1, j] * (own + _drop(rho, delta, i + 1, j))
            below = y_scale * s[i, j] * s[i, j] * (own + _drop(rho, delta, i, j - 1))
            above = y_scale * s[i, j + 1] * s[i, j + 1] * (own + _drop(rho, delta, i, j + 1))
            for r in range(states.shape[2]):
                here = u[i, j, r]
                along_x = left * (u[i - 1, j, r] - here) + right * (u[i + 1, j, r] - here)
                load[i, j, r] = along_x + below * (u[i, j - 1, r] - here) + above * (u[i, j + 1, r] - here)


@inlined
def _drop(rho: Any, delta: Any, i: int, j: int) -> Any:
    """How far a cell's resistivity falls when its κ rises by `delta`."""
    return rho[i, j] * rho[i, j] * delta[i, j]


@kernel
def flux_gradient(
    cells: Array, west: Array, south: Array, states: Array, adjoints: Array, out: Array
) -> None:
    """The transpose of `flux_change`: write −∇u·∇λ to `out`, summed over the `states` u and their `adjoints` λ."""
    rho, w, s, u, v, total = (
        lanes(cells),
        lanes(west),
        lanes(south),
        lanes(states),
        lanes(adjoints),
        lanes(out),
    )
    nx, ny = cells.shape[0] - 2, cells.shape[1] - 2
    x_scale, y_scale = -0.5 / nx**2, -0.5 / ny**2
    for i in range(1, nx + 2):
        for j in range(1, ny + 2):
            along_x = along_y = zero(u)
            for r in range(states.shape[2]):
                along_x += (u[i, j, r] - u[i - 1, j, r]) * (v[i, j, r] - v[i - 1, j, r])
                along_y += (u[i, j, r] - u[i, j - 1, r]) * (v[i, j, r] - v[i, j - 1, r])
            along_x, along_y = x_scale * w[i, j] * w[i, j] * along_x, y_scale * s[i, j] * s[i, j] * along_y
            total[i, j] = rho[i, j] * rho[i, j] * (along_x + along_y)
            total[i - 1, j] += rho[i - 1, j] * rho[i - 1, j] * along_x
            total[i, j - 1] += rho[i, j - 1] * rho[i, j - 1] * along_y
