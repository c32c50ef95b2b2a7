"""The transport solver, on `rte` and `optical`."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, gmres, splu
from study import TOLERANCE, Peer, convergence, cost_table, one_by_one, race

from pdebench_c2b.core.grid import Array
from pdebench_c2b.problems.optical import Optical
from pdebench_c2b.problems.rte import Rte
from pdebench_c2b.solvers.transport import Ordinates, solve_transport

Sweep = Callable[[Array, Array], Array]
"""From the emission (n, n, sources) and the inflow (4, n, sources) to the mean intensity."""

SIGNS = ((1, 1), (-1, 1), (-1, -1), (1, -1))


def mirrored(values: Array) -> list[Array]:
    """One view for each quadrant, in which its directions run towards higher indices."""
    return [values[::x, ::y] for x, y in SIGNS]


def entering(inflow: Array) -> tuple[list[Array], list[Array]]:
    """In those views, what enters through the first x face and the first y face."""
    return [inflow[int(x < 0), ::y] for x, y in SIGNS], [inflow[2 + (y < 0), ::x] for x, y in SIGNS]


def sparse_lu(n: int, ordinates: Ordinates) -> Callable[[Array], Sweep]:
    """Written for the cells' corners, diamond differences give a triangular matrix for each direction."""
    mean, slope = (
        sparse.diags_array(row, offsets=[-1, 0], shape=(n, n)) for row in ([0.5, 0.5], [-1.0, 1.0])
    )
    average, d_x, d_y = (sparse.kron(*pair, "csc") for pair in ((mean, mean), (slope, mean), (mean, slope)))
    streaming = [n * (x * d_x + y * d_y) for x, y in zip(ordinates.x, ordinates.y, strict=True)]
    ripple = 2 * n * (-1.0) ** np.arange(n)  # how the inflow reaches the cell averages

    def factor(sigma: Array) -> Sweep:
        collisions = [average.multiply(view.reshape(-1, 1)).tocsc() for view in mirrored(sigma)]
        factors = [
            [
                splu(matrix + collision, "NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1)
                for matrix in streaming
            ]
            for collision in collisions
        ]

        def sweep(emission: Array, inflow: Array) -> Array:
            total = np.zeros(emission.shape)
            for lus, source, out, across, along in zip(
                factors, mirrored(emission), mirrored(total), *entering(inflow), strict=True
            ):
                corners, source = 0, np.asfortranarray(source.reshape(n * n, -1))
                for lu, x, y, weight in zip(lus, ordinates.x, ordinates.y, ordinates.weights, strict=True):
                    load = source
                    if inflow.any():
                        walls = x * ripple[:, None, None] * across + y * ripple[:, None] * along[:, None]
                        load = source + walls.reshape(n * n, -1)
                    corners = corners + weight * lu.solve(load)
                out += (average @ corners).reshape(out.shape)
            return total

        return sweep

    return factor


def wavefronts(n: int, ordinates: Ordinates) -> Callable[[Array], Sweep]:
    """NumPy sweeps one diagonal of cells at a time, for all quadrants, sources and directions at once."""
    x, y = 2 * n * ordinates.x, 2 * n * ordinates.y
    diagonals = []
    for k in range(2 * n - 1):
        low, high = max(0, k - n + 1), min(k, n - 1)
        cells = slice(k + low * (n - 1), k + high * (n - 1) + 1, n - 1)
        diagonals.append((cells, slice(low, high + 1), slice(n - 1 - k + low, n - k + high)))

    def factor(sigma: Array) -> Sweep:
        inverse = 1 / (np.stack(mirrored(sigma), axis=2).reshape(n * n, 4, 1, 1) + x + y)

        def sweep(emission: Array, inflow: Array) -> Array:
            source = np.stack(mirrored(emission), axis=2).reshape(n * n, 4, -1, 1)
            across, along = (
                np.repeat(np.stack(w, axis=1)[..., None], len(x), axis=3) for w in entering(inflow)
            )
            across, means = across[::-1].copy(), np.empty(source.shape[:-1])
            mu, eta = (np.broadcast_to(cosine, across.shape[1:]).copy() for cosine in (x, y))
            for cells, i, j in diagonals:
                centre = (source[cells] + mu * across[j] + eta * along[i]) * inverse[cells]
                means[cells] = (centre.reshape(-1, len(x)) @ ordinates.weights).reshape(centre.shape[:-1])
                centre *= 2
                np.subtract(centre, across[j], out=across[j])
                np.subtract(centre, along[i], out=along[i])
            return sum(mirrored(means[:, q].reshape(emission.shape))[q] for q in range(4))

        return sweep

    return factor


def under_gmres(sweep: Sweep, sigma: Array, inflow: Array) -> Array:
    """The mean intensity (sources, n, n), for one `sigma` (n, n) and `inflow` (sources, 4, n).

    All sources form one block-diagonal system, so each sweep serves them together.
    """
    inflow, shape = np.moveaxis(inflow, 0, -1), (*sigma.shape, len(inflow))
    uncollided, darkness = sweep(np.zeros(shape), inflow).ravel(), np.zeros(inflow.shape)

    def apply(phi: Array) -> Array:
        return phi - sweep(sigma[..., None] * phi.reshape(shape), darkness).ravel()

    system = LinearOperator((uncollided.size,) * 2, apply, dtype=float)
    return np.moveaxis(gmres(system, uncollided, rtol=TOLERANCE, restart=100)[0].reshape(shape), -1, 0)


def race_transport(problem: Rte | Optical, samples: int) -> None:
    """Race both peers on the mean intensity of `problem`."""
    ordinates, epsilon = Ordinates.circle(problem.directions), problem.epsilon
    inflow = problem.inflow().reshape(-1, 4, problem.resolution)

    def peer(name: str, factor: Callable[[Array], Sweep]) -> Peer:
        solve = one_by_one(lambda sigma: under_gmres(factor(sigma), sigma, inflow))
        return Peer(name, lambda fields: solve(fields / epsilon))

    peers = [
        peer("Sparse LU for each direction, under GMRES", sparse_lu(problem.resolution, ordinates)),
        peer("NumPy wavefront sweeps, under GMRES", wavefronts(problem.resolution, ordinates)),
    ]
    race(problem, samples, lambda sigma: solve_transport(sigma / epsilon, inflow, ordinates).mean, peers)


def accuracy() -> None:
    rte = ((20, 28), (40, 28), (80, 28), (160, 60), (640, 124))
    convergence(Rte(), [{"resolution": n, "directions": d} for n, d in rte], samples=8)
    optical = ((12, 16), (24, 32), (48, 64), (96, 128), (192, 256))
    convergence(Optical(), [{"resolution": n, "directions": d} for n, d in optical], samples=8)


def speed() -> None:
    race_transport(Rte(), 512)
    race_transport(Optical(), 128)
    cases = [Rte(resolution=n) for n in (40, 80, 97, 160, 320)]
    thick = [Rte(epsilon=0.1), Rte(epsilon=0.01), Rte(channel_sigma=1000), Optical(epsilon=0.01)]
    cost_table("The transport solver on other settings", [*cases, *thick])
