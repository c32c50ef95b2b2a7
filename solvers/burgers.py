"""The Burgers solver, on `burgers`."""

import numpy as np
from scipy.fft import irfft, rfft
from scipy.linalg import circulant
from study import Peer, Solve, convergence, cost_table, distances, latents, race

from pdebench_c2b.core.grid import Array
from pdebench_c2b.problems.burgers import Burgers
from pdebench_c2b.solvers.burgers import solve_burgers


def pseudo_spectral(problem: Burgers, steps: int) -> Solve:
    """Cox and Matthews's exponential Runge–Kutta scheme, whose steps are not limited by the viscosity."""
    n, dt = problem.resolution, problem.time / steps
    k = 2 * np.pi * np.arange(n // 2 + 1)
    decay = -problem.viscosity * k**2 * dt
    full, half = np.exp(decay), np.exp(decay / 2)
    z = decay + np.exp(1j * np.pi * (np.arange(16)[:, None] + 0.5) / 16)  # a contour avoids cancellation
    reach, first, middle, last = (
        -0.5j * k * dt * weight.mean(axis=0).real
        for weight in (
            (np.exp(z / 2) - 1) / z,
            (np.exp(z) * (4 - 3 * z + z**2) - 4 - z) / z**3,
            2 * (np.exp(z) * (z - 2) + 2 + z) / z**3,
            (np.exp(z) * (4 - z) - 4 - 3 * z - z**2) / z**3,
        )
    )

    def square(v: Array) -> Array:
        return rfft(irfft(v, n) ** 2)

    def solve(initial: Array) -> Array:
        v = rfft(initial)
        for _ in range(steps):
            at_v, decayed = square(v), half * v
            at_a = square(a := decayed + reach * at_v)
            at_b = square(decayed + reach * at_a)
            at_c = square(half * a + reach * (2 * at_b - at_v))
            v = full * v + first * at_v + middle * (at_a + at_b) + last * at_c
        return irfft(v, n)

    return solve


def cole_hopf(problem: Burgers) -> Solve:
    """The exact solution by quadrature. It needs a zero mean, and overflows at small viscosity."""
    n, nu, time = problem.resolution, problem.viscosity, problem.time
    distance = np.arange(n) / n + np.arange(-3, 3)[:, None]
    kernel = np.exp(-(distance**2) / (4 * nu * time))
    above, below = (circulant(terms.sum(axis=0)).T for terms in (distance / time * kernel, kernel))
    integrate = np.append(0, 1 / (2j * np.pi * np.arange(1, n // 2 + 1)))

    def solve(initial: Array) -> Array:
        phi = np.exp(irfft(rfft(initial) * integrate, n) / (-2 * nu))
        return (phi @ above) / (phi @ below)

    return solve


def accuracy() -> None:
    convergence(Burgers(), [{"resolution": n} for n in (64, 128, 192, 256, 1024)], samples=64)


def speed() -> None:
    problem = Burgers()

    def ours(fields: Array) -> Array:
        return solve_burgers(fields, problem.time, problem.viscosity)

    fields = problem.target(latents(problem, 128), problem.resolution)
    exact = cole_hopf(problem)(fields)
    ours_error = distances(ours(fields), exact).mean()
    # The peer takes the fewest steps that make it as accurate as ours.
    with np.errstate(all="ignore"):
        steps = next(
            steps
            for steps in range(8, 400, 2)
            if distances(pseudo_spectral(problem, steps)(fields), exact).mean() <= ours_error
        )
    peers = [
        Peer(f"SciPy FFT, {steps} exponential Runge–Kutta steps", pseudo_spectral(problem, steps), 128, 2e-3),
        Peer("Shortcut: the Cole–Hopf formula", cole_hopf(problem), 128, 2e-3),
    ]
    race(problem, 4096, ours, peers)
    cases = [Burgers(resolution=n) for n in (97, 192, 384, 768)]
    cost_table(
        "The Burgers solver on other settings", [*cases, Burgers(resolution=768, viscosity=0.001)], 128
    )
