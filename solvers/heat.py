"""The heat solver, on `heat`."""

import numpy as np
from scipy.linalg.lapack import dpttrf, dpttrs
from study import Peer, Solve, convergence, cost_table, race

from pdebench_c2b.core.grid import Array
from pdebench_c2b.problems.heat import LENGTH, Heat
from pdebench_c2b.solvers.heat import GAMMA, solve_heat
from pdebench_c2b.solvers.sampling import combine, lagrange


def at_sensors(problem: Heat, u: Array) -> Array:
    """Read `u` (batch, resolution) as the problem does: (batch, sensors)."""
    return combine(u, *lagrange(np.linspace(0, 1, problem.resolution), np.linspace(0, 1, problem.sensors), 4))


def tridiagonal(problem: Heat) -> Solve:
    """The same scheme, with one factorization for all samples and steps."""
    n = problem.resolution
    ratio = GAMMA * problem.time / problem.steps * ((n - 1) / LENGTH) ** 2
    diagonal, lower, _ = dpttrf(np.full(n - 2, 1 + 2 * ratio), np.full(n - 3, -ratio))

    def solve(initial: Array) -> Array:
        u = np.asfortranarray(initial[:, 1:-1].T)
        for _ in range(problem.steps):
            stage = u + (1 - GAMMA) / GAMMA * (dpttrs(diagonal, lower, u)[0] - u)
            u = dpttrs(diagonal, lower, stage, overwrite_b=True)[0]
        return at_sensors(problem, np.pad(u.T, ((0, 0), (1, 1))))

    return solve


def accuracy() -> None:
    ladder = ((127, 6), (253, 12), (505, 24), (1009, 48), (4033, 384))
    convergence(Heat(), [{"resolution": n, "steps": steps} for n, steps in ladder])


def speed() -> None:
    problem = Heat()
    stepping = tridiagonal(problem)
    # The problem is linear, and all its samples share one diffusivity.
    propagator = stepping(np.eye(problem.resolution))
    peers = [
        Peer("LAPACK tridiagonal steps", stepping, 128),
        Peer("Shortcut: one precomputed matrix for the whole map", lambda fields: fields @ propagator, 128),
    ]

    def ours(fields: Array) -> Array:
        return at_sensors(problem, solve_heat(fields, problem.time, length=LENGTH, steps=problem.steps))

    race(problem, 8192, ours, peers)
    cost_table(
        "The heat solver on other settings", [Heat(resolution=n) for n in (97, 505, 4096)], samples=128
    )
