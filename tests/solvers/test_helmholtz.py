import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import h1vp, hankel1, jv, jvp

from pdebench_c2b.core.errors import ConvergenceError
from pdebench_c2b.solvers import helmholtz
from pdebench_c2b.solvers.helmholtz import solve_helmholtz

BEARINGS = np.linspace(0, 2 * np.pi, 12, endpoint=False)
RECEIVERS = 0.5 + 0.48 * np.column_stack([np.cos(BEARINGS), np.sin(BEARINGS)])


@pytest.fixture
def bumps(centres):
    def at(n):
        x, y = centres(n)
        first = np.exp(-((x - 0.42) ** 2 + (y - 0.6) ** 2) / 0.006)
        return 1.5 * first + np.exp(-((x - 0.6) ** 2 + 2 * (y - 0.45) ** 2) / 0.008)

    return at


@pytest.fixture
def far_field(centres):
    """A[incident, outgoing] = k² ∫ q u exp(−ik outgoing·x), for the same list of angles."""

    def amplitudes(q, k, angles):
        x, y = centres(len(q))
        waves = np.array([np.exp(1j * k * (x * np.cos(angle) + y * np.sin(angle))) for angle in angles])
        total = waves + solve_helmholtz(q, k, angles)
        return k**2 * np.einsum("ixy,oxy->io", q * total, waves.conj()) / q.size

    return amplitudes


def test_disc_against_the_exact_series(centres, far_field, distance):
    n, radius, index, size = 128, 0.3, 1.55, 5.21281967
    k, (x, y) = size / radius, centres(8 * n)
    inside = (np.hypot(x - 0.5, y - 0.5) < radius).reshape(n, 8, n, 8).mean(axis=(1, 3))
    q = (index**2 - 1) * inside
    efficiency = far_field(q, k, [0.0])[0, 0].imag / k / (2 * radius)  # the optical theorem
    assert efficiency == pytest.approx(2.0971644756, rel=3e-3)

    m = np.arange(-25, 26)[:, None]
    inner, slope = jv(m, index * size), index * jvp(m, index * size)
    mie = (slope * jv(m, size) - inner * jvp(m, size)) / (inner * h1vp(m, size) - slope * hankel1(m, size))
    exact = np.exp(0.5j * k) * (1j**m * mie * hankel1(m, 0.48 * k) * np.exp(1j * m * BEARINGS)).sum(axis=0)
    assert distance(solve_helmholtz(q, k, [0.0], RECEIVERS)[0], exact) < 5e-3


def test_fourth_order(bumps, distance):
    *coarse, reference = (solve_helmholtz(bumps(n), 20, [0.3, 2.0], RECEIVERS) for n in (24, 48, 96, 192))
    errors = np.array([distance(field, reference) for field in coarse])
    assert np.log2(errors[:-1] / errors[1:]) == pytest.approx(4, abs=0.5)
    assert errors[-1] < 1e-4


def test_solves_the_lippmann_schwinger_equation(bumps, centres, distance):
    n, k, angle = 64, 15, 0.7
    q, (x, y) = bumps(n), centres(n)
    total = np.exp(1j * k * (x * np.cos(angle) + y * np.sin(angle))) + solve_helmholtz(q, k, [angle])[0]
    radiated = [
        (0.25j * k**2 * hankel1(0, k * np.hypot(x - a, y - b)) * q * total).mean() for a, b in RECEIVERS
    ]
    assert distance(solve_helmholtz(q, k, [angle], RECEIVERS)[0], np.array(radiated)) < 5e-4


def test_reciprocity_and_conservation_of_energy(bumps, far_field, distance):
    k, angles = 12, np.linspace(0, 2 * np.pi, 24, endpoint=False)
    amplitude = far_field(bumps(48), k, angles)
    assert distance(np.roll(amplitude, (12, 12), axis=(0, 1)).T, amplitude) < 1e-10
    assert distance(amplitude.T, amplitude) > 0.1
    np.testing.assert_allclose(
        (np.abs(amplitude) ** 2).mean(axis=1) / 4, amplitude.diagonal().imag, rtol=1e-3
    )


def test_empty_space_scatters_nothing():
    assert np.abs(solve_helmholtz(np.zeros((16, 16)), 10, [1.0])).max() < 1e-15


def test_a_resonant_pivot_raises(monkeypatch):
    systems = []

    class Recorded(helmholtz.Dissection):
        def solve(self):
            systems.append(self)
            return super().solve()

    def pivots(q):
        solve_helmholtz(np.full((8, 8), q), 8, [0.0], RECEIVERS[:1])
        return 1 / systems.pop().factors[-1].inverse_pivots[:, 0]

    monkeypatch.setattr(helmholtz, "Dissection", Recorded)
    before, after = pivots(0), pivots(2)
    crossing = np.flatnonzero((after.imag == 0) & (before.real * after.real < 0))[0]
    with pytest.raises(ConvergenceError, match="resonance"):
        brentq(lambda q: pivots(q)[crossing].real, 0, 2, xtol=1e-15)
