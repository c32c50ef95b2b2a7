import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

from pdebench_c2b.solvers.heat import solve_heat


@st.composite
def rods(draw):
    """Two initial states, and a rough diffusivity."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, contrast = draw(st.integers(3, 40)), draw(st.sampled_from([2.0, 100.0, 1000.0]))
    return np.pad(rng.random((2, n - 2)), ((0, 0), (1, 1))), contrast ** -rng.random(n - 1)


def test_second_order_despite_the_jump_at_the_ends(distance):
    def error(cells, steps):
        x, m = np.linspace(0, 2, cells + 1), np.arange(1, 200, 2)[:, None] * np.pi
        exact = (4 / m * np.exp(-((m / 2) ** 2) * 0.01) * np.sin(m * x / 2)).sum(axis=0)
        return distance(solve_heat(np.ones(cells + 1), 0.01, length=2, steps=steps), exact)

    errors = np.array([error(100, 6), error(200, 12), error(400, 24)])
    assert np.log2(errors[:-1] / errors[1:]) == pytest.approx(2, abs=0.1)
    assert errors[-1] < 5e-5


def test_large_steps_do_not_ring():
    u = solve_heat(np.ones(2001), 0.01, steps=4)
    assert (np.diff(u[:1000]) > 0).all()


@given(rods())
def test_matches_the_matrix_exponential(distance, rod):
    (initial, _), a = rod
    difference = np.diff(np.eye(len(initial)), axis=0)[:, 1:-1] * len(a) / 3
    expected = expm(-0.05 * difference.T @ (a[:, None] * difference)) @ initial[1:-1]
    assert distance(solve_heat(initial, 0.05, a, length=3, steps=500), np.pad(expected, 1)) < 1e-6


@given(rods())
def test_maximum_principle_linearity_reciprocity_and_symmetry(distance, rod):
    (f, g), a = rod
    u, v, both = solve_heat([f, g, f - 3 * g], 0.01, a)
    assert 0 <= u.min() <= u.max() < f.max()
    assert distance(u - 3 * v, both) < 1e-12
    assert g @ u == pytest.approx(f @ v, rel=1e-12)
    assert distance(solve_heat(f[::-1], 0.01, a[::-1]), u[::-1]) < 1e-12


def test_heat_is_conserved_away_from_the_ends():
    pulse = np.eye(201)[90]
    u = solve_heat(pulse, 1e-3, 0.1 + np.random.default_rng(0).random(200))
    assert u.max() < 0.1
    assert u.sum() == pytest.approx(1, abs=1e-10)
