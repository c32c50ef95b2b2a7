import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdebench_c2b.solvers.impedance import solve_impedance


def centred(values):
    return values - values.mean(axis=(-2, -1), keepdims=True)


@st.composite
def bodies(draw):
    """A rough σ and two patterns of currents."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, contrast = draw(st.integers(2, 20)), draw(st.sampled_from([2.0, 100.0, 1000.0]))
    return contrast ** rng.random((n, n)), centred(rng.random((2, 4, n)))


def test_checkerboard_has_the_geometric_mean_as_its_conductivity():
    n = 128
    sigma = np.kron([[1, 4], [4, 1]], np.ones((n // 2, n // 2)))
    faces = np.eye(2 * n, 4 * n)  # of the left and right walls
    dipoles = faces[1:] - faces[0]
    voltages = solve_impedance(sigma, dipoles.reshape(-1, 4, n)).reshape(-1, 4 * n)
    # Mix the dipoles so that the left wall is at 1 and the right one at 0.
    mix = np.linalg.solve(dipoles @ voltages.T, dipoles[:, :n].sum(axis=1))
    assert (mix @ dipoles)[:n].mean() == pytest.approx(2, abs=0.003)


def test_second_order_on_an_asymmetric_solution(centres, distance):
    def error(n):
        """With σ = exp(3x), u = exp(x) cos 2y solves the equation."""
        x, t = centres(n)
        voltages = [np.cos(2 * t), np.e * np.cos(2 * t), np.exp(t), np.exp(t) * np.cos(2)]
        across = np.diff(np.sin(2 * np.linspace(0, 1, n + 1))) * n / 2
        along = np.diff(np.exp(4 * np.linspace(0, 1, n + 1))) * n / 4
        currents = [-across, np.e**4 * across, 0 * t, -2 * np.sin(2) * along]
        return distance(solve_impedance(np.exp(3 * x + 0 * t), currents), centred(np.array(voltages)))

    errors = np.array([error(n) for n in (24, 48, 96)])
    assert np.log2(errors[:-1] / errors[1:]) == pytest.approx(2, abs=0.1)
    assert errors[-1] < 2e-4


@given(bodies())
def test_matches_a_dense_solve(flux_matrix, distance, body):
    sigma, (currents, _) = body
    n, walls = len(sigma), [np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]]
    load = np.zeros((n, n))
    for wall, current in zip(walls, currents, strict=True):
        load[wall] += n * current
    u = np.linalg.solve(flux_matrix(sigma, grounded=False) + 1, load.ravel()).reshape(n, n)
    expected = [
        u[wall] + current / (2 * n * sigma[wall]) for wall, current in zip(walls, currents, strict=True)
    ]
    assert distance(solve_impedance(sigma, currents), centred(np.array(expected))) < 1e-9


@given(bodies())
def test_reciprocity_linearity_symmetry_and_monotonicity(distance, body):
    sigma, (f, g) = body
    (u, v, both), (better, _, _) = solve_impedance([sigma, sigma + np.eye(len(sigma))], [f, g, f - 2 * g])
    assert (g * u).sum() == pytest.approx((f * v).sum(), abs=1e-10 * (f * u).sum())
    assert distance(u - 2 * v, both) < 1e-10
    assert distance(solve_impedance(sigma.T, f[[2, 3, 0, 1]]), u[[2, 3, 0, 1]]) < 1e-9
    assert 0 < (f * better).sum() < (f * u).sum()


@given(bodies())
def test_extreme_voltages_lie_at_the_electrodes(body):
    sigma, _ = body
    currents = np.zeros((4, len(sigma)))
    currents[0, 1], currents[3, -1] = 1, -1
    voltages = solve_impedance(sigma, currents)
    assert (voltages.argmax(), voltages.argmin()) == (currents.argmax(), currents.argmin())
