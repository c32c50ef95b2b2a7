import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.special import ive

from pdebench_c2b.core.errors import BenchError, ConvergenceError
from pdebench_c2b.solvers.burgers import solve_burgers


@st.composite
def waves(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    phase = 2 * np.pi * np.outer([0, 1, 2, 3], np.arange(n := draw(st.integers(90, 130))) / n)
    return rng.uniform(-0.5, 0.5, 4) @ np.cos(phase + 7 * rng.random((4, 1)))


def decaying_sine(n):
    x = 2 * np.arange(n) / n
    return x, solve_burgers(np.sin(np.pi * x), 0.4, 0.1, length=2)


def test_tabulated_values():
    assert decaying_sine(256)[1][[32, 64, 96]] == pytest.approx([0.308894, 0.569632, 0.625438], abs=1.5e-6)


def test_fourth_order_against_coles_series(distance):
    def error(n):
        (x, u), m = decaying_sine(n), np.arange(-40, 41)[:, None]
        terms = ive(m, 1 / (0.2 * np.pi)) * np.exp(-0.1 * 0.4 * (m * np.pi) ** 2)
        below = (terms * np.cos(m * np.pi * x)).sum(axis=0)
        return distance(u, 0.2 * np.pi * (m * terms * np.sin(m * np.pi * x)).sum(axis=0) / below)

    errors = np.array([error(n) for n in (32, 64, 128)])
    assert np.log2(errors[:-1] / errors[1:]) == pytest.approx(4, abs=0.2)
    assert errors[-1] < 1e-5


@given(waves())
def test_matches_the_same_differences_in_numpy(distance, initial):
    n = len(initial)

    def stencil(u, weights):
        return sum(weight * np.roll(u, 2 - k) for k, weight in enumerate(weights)) / 12

    def slope(_, u):
        first = [1, -8, 0, 8, -1]
        advection = n * (u * stencil(u, first) + stencil(u * u, first)) / 3
        return 0.02 * n * n * stencil(u, [-1, 16, -30, 16, -1]) - advection

    expected = solve_ivp(slope, (0, 0.05), initial, rtol=1e-9, atol=1e-11).y[:, -1]
    assert distance(solve_burgers(initial, 0.05, 0.02), expected) < 1e-5


@given(waves())
def test_maximum_principle_conservation_and_symmetry(initial):
    u, shifted, mirrored = solve_burgers([initial, np.roll(initial, 7), -initial[::-1]], 0.2, 0.02)
    assert initial.min() - 1e-12 <= u.min() <= u.max() <= initial.max() + 1e-12
    assert u.mean() == pytest.approx(initial.mean(), abs=1e-13)
    np.testing.assert_array_equal(shifted, np.roll(u, 7))
    np.testing.assert_allclose(mirrored, -u[::-1], atol=1e-13)


def test_a_slow_sample_ignores_fast_companions():
    initial = np.outer(np.random.default_rng(0).permutation(11), np.sin(2 * np.pi * np.arange(64) / 64))
    together = solve_burgers(initial, 0.1, 0.05)
    np.testing.assert_array_equal(together, [solve_burgers(sample, 0.1, 0.05) for sample in initial])


def test_hopeless_settings_are_refused():
    x = 2 * np.pi * np.arange(512) / 512
    wave = np.sin(x) + 0.3 * np.cos(2 * x + 1)
    with pytest.raises(BenchError, match="steps"):
        solve_burgers(1e9 * wave, 1, 0.01)
    with pytest.raises(ConvergenceError, match="too steep"):
        solve_burgers(wave, 1, 1e-8)
