"""The derivatives: how exact they are, what they cost beside a forward solve, and `scattering` beside deepinv."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from study import ROUNDS, distances, figure, latents, seconds, side_by_side, table

from pdebench_c2b import get_problem
from pdebench_c2b.core.grid import Array
from pdebench_c2b.problems import PROBLEMS, Problem
from pdebench_c2b.problems.derivatives import check_derivatives

BATCH, COLUMNS, PEER_BATCH = 32, 64, 8
# deepinv's settings, among which the fastest that is as accurate as we are is chosen. Loosest first.
PEER_TOLERANCES = (3e-3, 2e-3, 1e-3, 5e-4, 2e-4, 1e-4)
PEER_SOLVERS = ("BiCGStab", "lsqr")
PEER_COARSER_GRIDS = (16, 20, 24, 28, 32, 48)

Forward = Callable[[torch.Tensor], torch.Tensor]


def accuracy() -> None:
    """Print the dot-product and Taylor tests of each problem, at its default settings."""
    rows = []
    for name in PROBLEMS.built_in:
        check = check_derivatives(get_problem(name))
        is_linear = check.remainders[0] < 1e-12
        order = "linear" if is_linear else f"{np.log10(check.remainders[1] / check.remainders[2]):.2f}"
        rows.append([name, f"{check.dot_product:.0e}", f"{check.slope_error:.0e}", order])
    table("Exactness", ["Problem", "Dot product", "Central difference", "Order of the remainder"], rows)


def speed() -> None:
    """Print the cost of a gradient and of a Jacobian on each problem, then the race with deepinv."""
    torch.set_num_threads(1)
    header = ["Problem", f"Forward in a batch of {BATCH}", "With its gradient", "Ratio"]
    header += [
        "Forward alone",
        "With its gradient",
        "Ratio",
        "Alone ÷ in a batch",
        f"`jacobian` times {COLUMNS} columns",
    ]
    table(
        "Milliseconds a sample, on tensors", header, [costs(get_problem(name)) for name in PROBLEMS.built_in]
    )
    race_deepinv(get_problem("scattering"))


def costs(problem: Problem) -> list[str]:
    """One row of the table of costs."""
    fields, row = problem.target(latents(problem, BATCH), problem.resolution), [problem.name]
    each, rounds = [], 2 if problem.name == "seismic" else ROUNDS  # one batch of it takes seconds
    for batch in fields, fields[:1]:
        plain = functools.partial(problem.forward, torch.from_numpy(batch))
        forward, both = side_by_side([plain, with_gradient(problem.forward, batch, problem)], rounds)
        each.append(forward / len(batch))
        row += [figure(1e3 * forward / len(batch)), figure(1e3 * both / len(batch)), f"{both / forward:.2f}"]
    columns = np.random.default_rng(0).normal(size=(fields[0].size, COLUMNS))
    row.append(f"{each[1] / each[0]:.1f}")
    return [*row, figure(1e3 * seconds(lambda: problem.jacobian(fields[0]) @ columns))]


def with_gradient(forward: Forward, fields: Array, problem: Problem) -> Callable[[], tuple[Array, Array]]:
    """A function that gives the value at `fields`, and the gradient of a fixed weighted sum of it."""
    weights = torch.from_numpy(np.random.default_rng(0).normal(size=problem.sensor_grid().shape))
    start = torch.from_numpy(fields).requires_grad_()

    def work() -> tuple[Array, Array]:
        value = forward(start)
        (gradient,) = torch.autograd.grad(value, start, weights.to(value.dtype).expand_as(value))
        return value.detach().numpy(), gradient.numpy()

    return work


def deepinv_forward(problem: Any, solver: str, tolerance: float) -> Forward:
    """deepinv's model of the same experiment, in single precision, from our fields to our observations."""
    from deepinv.physics import Scattering

    n = problem.resolution

    class OnCellCentres(Scattering):
        """deepinv spaces its points by 1/(n − 1) and its Green's function by 1/n, which costs it several percent."""

        def get_img_grid(self, device: Any, dtype: Any) -> tuple[torch.Tensor, ...]:
            centres = ((torch.arange(n, dtype=torch.float64) + 0.5) / n - 0.5).to(dtype)
            return tuple(each.flatten() for each in torch.meshgrid(centres, centres, indexing="ij"))

    settings = Scattering.SolverConfig(solver=solver, tol=tolerance)
    # deepinv 0.5 passes these on to its BiCGStab, which refuses them. The class still holds their defaults.
    del settings.min_iter, settings.green_imaginary_part, settings.adjoint_state
    angles = problem.sensor_grid().axes[0].points
    physics = OnCellCentres(
        n,
        receivers=torch.from_numpy(problem.receivers().T - 0.5),
        transmitters=torch.from_numpy(np.stack([np.cos(angles), np.sin(angles)])),
        background_wavenumber=problem.wavenumber,
        solver_config=settings,
        wave_type="plane_wave",
        dtype=torch.complex64,
    )
    # Its waves have no phase at the centre of the square, and ours at a corner.
    shift = np.exp(0.5j * problem.wavenumber * (np.cos(angles) + np.sin(angles))).astype(np.complex64)
    return lambda fields: torch.view_as_real(
        physics.A(fields[:, None].float()) * torch.from_numpy(shift)[:, None]
    )


def race_deepinv(problem: Problem) -> None:
    """Time a value with its gradient, ours and deepinv's: on our grid, and on its coarsest that is as accurate."""
    latent = latents(problem, PEER_BATCH)
    converged = dataclasses.replace(problem, resolution=3 * problem.resolution).observe(latent)

    def error(forward: Forward, grid: Problem) -> float:
        fields = torch.from_numpy(grid.target(latent, grid.resolution))
        values = torch.cat([forward(field[None]) for field in fields]).numpy()
        return float(distances(values, converged).mean())

    def works(forward: Forward, grid: Problem) -> list[Callable[[], Any]]:
        """The samples as one batch, and one at a time."""
        fields = grid.target(latent, grid.resolution)
        alone = [with_gradient(forward, field[None], grid) for field in fields]
        return [with_gradient(forward, fields, grid), lambda: [work() for work in alone]]

    def best_peer(resolution: int) -> tuple[str, Forward, Problem] | None:
        grid, found = dataclasses.replace(problem, resolution=resolution), []
        for solver in PEER_SOLVERS:
            peers = ((each, deepinv_forward(grid, solver, each)) for each in PEER_TOLERANCES)
            exact = ((f"{solver} to {each:g}", peer) for each, peer in peers if error(peer, grid) <= allowed)
            found += itertools.islice(exact, 1)
            if not found:  # the grid is at fault, so no other solver will do
                return None
        settings, peer = min(
            found,
            key=lambda each: seconds(with_gradient(each[1], grid.target(latent[:1], resolution), grid), 2),
        )
        return f"deepinv on {resolution}², {settings}", peer, grid

    allowed = error(problem.forward, problem)
    equal, coarsest = (
        best_peer(problem.resolution),
        next(filter(None, map(best_peer, PEER_COARSER_GRIDS)), None),
    )
    assert equal, "deepinv does not reach our accuracy on our grid"
    routes = [(f"Ours on {problem.resolution}²", problem.forward, problem), *filter(None, [equal, coarsest])]
    # Near a receiver the gradient is singular, so the two are compared where the bumps lie.
    middle = np.s_[:, *[slice(problem.resolution // 4, -problem.resolution // 4)] * 2]
    ours, theirs = (works(forward, grid)[0]()[1][middle] for _, forward, grid in routes[:2])
    assert distances(theirs, ours).max() < 0.01, "deepinv's gradient differs from ours"
    timed = [work for _, forward, grid in routes for work in works(forward, grid)]
    times = np.reshape(side_by_side(timed, ROUNDS // 3), (-1, 2)) / PEER_BATCH
    rows = [
        [name, f"{figure(100 * error(forward, grid))}%", *map(figure, [*1e3 * each, *each / times[0]])]
        for (name, forward, grid), each in zip(routes, times, strict=True)
    ]
    header = [
        "Route",
        "Error",
        f"ms a sample in a batch of {PEER_BATCH}",
        "ms alone",
        "÷ ours in a batch",
        "÷ ours alone",
    ]
    table("A value of `scattering` with its gradient", header, rows)
