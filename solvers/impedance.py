"""The impedance solver, on `eit`."""

from collections.abc import Callable

import numpy as np
from matrices import DIRECT, five_points
from study import Peer, Solve, convergence, cost_table, one_by_one, race

from pdebench_c2b.core.grid import Array
from pdebench_c2b.problems.eit import Eit
from pdebench_c2b.solvers.impedance import solve_impedance


def direct(method: Callable[..., Array], currents: Array) -> Solve:
    """From log σ to the wall voltages, by one of the `DIRECT` methods. One factorization serves all `currents`."""
    n = currents.shape[-1]
    cells = np.arange(n * n).reshape(n, n)
    walls = np.stack([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    loads = np.zeros((n * n, len(currents)), order="F")
    np.add.at(loads, walls, n * np.moveaxis(currents, 0, -1))

    def solve(log_sigma: Array) -> Array:
        sigma = np.exp(log_sigma)
        u = method(five_points(sigma, insulated=True), loads).T[:, walls]
        u += currents / (2 * n * sigma.ravel()[walls])
        return u - u.mean(axis=(1, 2), keepdims=True)

    return one_by_one(solve)


def accuracy() -> None:
    convergence(Eit(), [{"resolution": n} for n in (24, 48, 96, 384)])


def speed() -> None:
    currents = Eit().currents()
    peers = [Peer(name, direct(method, currents), 4) for name, method in DIRECT.items()]
    race(Eit(), 256, lambda fields: solve_impedance(np.exp(fields), currents), peers)
    cases = [Eit(resolution=n) for n in (48, 96, 97, 192)]
    cost_table("The impedance solver on other settings", [*cases, Eit(contrast=1000), Eit(sources=64)])
