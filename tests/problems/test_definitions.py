"""Each problem against its definition, by a route that shares no code with it."""

import numpy as np
import pytest
from scipy.fft import dctn
from scipy.special import hankel1

from pdebench_c2b.problems.burgers import Burgers
from pdebench_c2b.problems.darcy import Darcy
from pdebench_c2b.problems.eit import Eit
from pdebench_c2b.problems.elliptic import Elliptic
from pdebench_c2b.problems.heat import Heat
from pdebench_c2b.problems.optical import Optical
from pdebench_c2b.problems.rte import Rte
from pdebench_c2b.problems.scattering import Scattering


def draws(problem, count):
    rng = np.random.default_rng(1)
    return np.array([problem.draw(rng) for _ in range(count)])


def coordinates(grid):
    return grid.points.T.reshape(-1, *grid.shape)


def distance(values, reference):
    return np.linalg.norm(values - reference) / np.linalg.norm(reference)


@pytest.mark.parametrize(
    ("problem", "low", "high"),
    [
        (Rte(), [0.3] * 5 + [0.05] * 5, [0.8] * 5 + [0.15] * 5),
        (Elliptic(), [-1] * 4, [1] * 4),
        (Heat(), [-1] * 6, [1] * 6),
    ],
)
def test_the_papers_priors(problem, low, high):
    quantiles = np.quantile((draws(problem, 4000) - low) / np.subtract(high, low), [0, 0.25, 0.5, 1], axis=0)
    assert np.abs(quantiles.T - [0, 0.25, 0.5, 1]).max() < 0.03


def test_rte_cells_hold_area_averages():
    latent = np.array([0.3, 0.415, 0.5, 0.655, 0.8, 0.05, 0.07, 0.1, 0.13, 0.15])
    x, y = coordinates(Rte().mesh_grid(200))
    inside = sum(
        (x > 0.1) & (x < 0.1 + latent[k]) & (abs(y - 0.1 - 0.2 * k) < latent[5 + k] / 2) for k in range(5)
    )
    expected = (1 + 9 * inside).reshape(10, 20, 10, 20).mean(axis=(1, 3))
    np.testing.assert_allclose(Rte().target(latent[None], 10)[0], expected)


def test_rte_light_streams_through_a_near_vacuum():
    problem = Rte(resolution=160)
    x, y, angle = coordinates(problem.sensor_grid())
    start = y - x * np.tan(angle)
    expected = np.where(np.cos(angle) > 0, np.sin(np.pi * np.clip(start, 0, 1)), 0)
    np.testing.assert_allclose(problem.forward(np.full((1, 160, 160), 1e-6))[0], expected, atol=0.012)


def test_elliptic_coefficient():
    latent, s = draws(Elliptic(), 1), coordinates(Elliptic().mesh_grid(7)).sum(axis=0)
    a, b, c, d = latent[0]
    expected = 4.1 + a * np.sin(s) + b * np.cos(s) + c * np.sin(2 * s) + d * np.cos(2 * s)
    np.testing.assert_allclose(Elliptic().target(latent, 7)[0], expected)


@pytest.mark.parametrize(("problem", "encode"), [(Elliptic(), np.exp), (Darcy(), np.asarray)])
def test_potential_for_an_exponential_coefficient(problem, encode):
    """With κ = exp(2x), each sine along y leaves an ordinary equation with constant coefficients."""
    (x, y), m = coordinates(problem.sensor_grid()), np.pi * np.arange(1, 120, 2)[:, None, None]
    root = np.sqrt(1 + m**2)
    homogeneous = np.exp(-x) * (np.sinh(root * (1 - x)) + np.sinh(root * x) / np.e) / np.sinh(root)
    expected = (4 / m**3 * (np.exp(-2 * x) - homogeneous) * np.sin(m * y)).sum(axis=0)
    field = encode(2 * coordinates(problem.mesh_grid(problem.resolution))[:1])
    assert distance(problem.forward(field)[0], expected) < 7e-4


def test_heat_against_its_fourier_series():
    latent, x = draws(Heat(), 1), np.linspace(0, 2, 64)
    np.testing.assert_allclose(
        Heat().target(latent, 64)[0],
        sum(
            latent[0, i - 1] * np.sin(i * np.pi * x) + latent[0, i + 2] * np.cos(i * np.pi * x)
            for i in (1, 2, 3)
        ),
    )
    expected, k = 0, np.pi * np.arange(1, 200, 2)[:, None] / 2
    for wave, w, p in zip(np.pi * np.arange(1, 4), latent[0, :3], latent[0, 3:], strict=True):
        expected += w * np.exp(-0.01 * wave**2) * np.sin(wave * x)
        expected += p * (2 * k / (k**2 - wave**2) * np.exp(-0.01 * k**2) * np.sin(k * x)).sum(axis=0)
    assert distance(Heat().observe(latent)[0], expected) < 1e-4


@pytest.mark.parametrize("modes", [1, 5, 256, 1000])
def test_darcy_covariance(modes):
    problem = Darcy(modes=modes, amplitude=0.7)
    spectrum = dctn(problem.target(np.ones((1, modes)), 48)[0], norm="ortho") / 48
    eigenvalues = np.pi**2 * (np.indices((48, 48)) ** 2).sum(axis=0)
    used = spectrum > 1e-12
    np.testing.assert_array_equal(np.sort(eigenvalues[used]), np.sort(eigenvalues, axis=None)[1 : modes + 1])
    assert np.ptp((spectrum * (eigenvalues + 9))[used]) < 1e-9
    assert np.linalg.norm(spectrum) == pytest.approx(0.7)


def test_darcy_phases_follow_the_sign():
    latent = draws(Darcy(), 2)
    expected = np.where(Darcy().target(latent, 32) > 0, 12, 3)
    np.testing.assert_allclose(np.exp(Darcy(field="two-phase").target(latent, 32)), expected)


@pytest.mark.parametrize(("problem", "most"), [(Eit(), 3), (Optical(), 4), (Scattering(), 4)])
def test_every_count_of_objects_occurs(problem, most):
    strengths = draws(problem, 100).reshape(100, most, -1)[:, :, -1]
    assert set(np.count_nonzero(strengths, axis=1)) == set(range(1, most + 1))


def test_eit_inclusions():
    problem = Eit(inclusions=1, edge=1e-4)
    field = problem.target(np.array([[0.4, 0.65, 0.2, 0.1, np.pi / 4, -1]]), 200)[0]
    points = problem.mesh_grid(200).points[field.ravel() < -np.log(5) / 2]
    assert points.mean(axis=0) == pytest.approx([0.4, 0.65], abs=1e-3)
    np.testing.assert_allclose(np.cov(points.T), np.array([[0.025, 0.015], [0.015, 0.025]]) / 4, rtol=0.02)
    sigma = np.exp(Eit().target(draws(Eit(), 200), 32))
    assert 0.2 <= sigma.min() < 0.21
    assert 4.8 < sigma.max() <= 5


def test_eit_is_reciprocal_and_sees_the_nearest_wall():
    problem = Eit(resolution=32, sensors=128, inclusions=1)
    voltages = problem.observe(np.array([[0.75, 0.4, 0.1, 0.1, 0, 1]]))[0]
    s = problem.sensor_grid().axes[1].points
    currents = np.array([wave(k * np.pi * s / 2) for k in range(1, 9) for wave in (np.cos, np.sin)])
    power = currents @ voltages.T
    assert distance(power.T, power) < 1e-9
    assert (power.diagonal() < 0).all()
    assert s[np.linalg.norm(voltages, axis=0).argmax()] == pytest.approx(1.4, abs=0.2)
    assert not problem.forward(np.zeros((1, 32, 32))).any()


def test_optical_conserves_light_and_reflects_it_near_a_bump():
    problem = Optical(bumps=1)
    change = problem.observe(np.array([[0.8, 0.25, 0.08, 3]]))[0]
    assert np.abs(change.sum(axis=1)).max() < 1e-6 * np.abs(change).max()
    source, detector = problem.sensor_grid().points[change.argmax()]
    assert abs(source - 1) < 0.5
    assert abs(detector - source) < 0.15
    assert problem.inflow().mean(axis=(1, 2)) == pytest.approx(1 / 16)
    assert not problem.forward(np.ones((1, 48, 48))).any()


def test_scattering_is_born_when_weak_and_far_from_it_by_default():
    latent, k = draws(Scattering(), 8), 20
    (x, y), (headings, bearings, _) = coordinates(Scattering().mesh_grid(40)), Scattering().sensor_grid().axes
    waves = [np.exp(1j * k * (x * np.cos(a) + y * np.sin(a))) for a in headings.points]
    green = [
        hankel1(0, k * np.hypot(x - (1 + np.cos(a)) / 2, y - (1 + np.sin(a)) / 2)) for a in bearings.points
    ]
    q = Scattering().target(latent, 40)
    born = 0.25j * k**2 * np.einsum("bxy,sxy,dxy->bsd", q, waves, green, optimize=True) / 1600
    assert distance(Scattering(strength=1e-3).observe(latent) @ [1, 1j], 1e-3 * born) < 3e-3
    assert distance(Scattering().observe(latent) @ [1, 1j], born) > 0.5


def test_burgers_covariance():
    fields = Burgers().target(np.eye(96), 128)
    k = 2 * np.pi * np.arange(1, 49)[:, None, None]
    lag = np.subtract.outer(np.arange(128), np.arange(128)) / 128
    np.testing.assert_allclose(
        fields.T @ fields, (2 * 625 / (k**2 + 25) ** 2 * np.cos(k * lag)).sum(axis=0), atol=1e-12
    )


def test_burgers_against_cole_hopf():
    problem, n = Burgers(sensors=50), 1024
    latent = draws(problem, 1)
    spectrum = np.fft.rfft(problem.target(latent, n)[0])
    potential = np.fft.irfft(spectrum / (2j * np.pi * np.arange(n // 2 + 1).clip(1)))
    offset = np.arange(50)[:, None] / 50 - np.arange(-n, 2 * n) / n
    weights = np.exp(-(np.tile(potential, 3) + offset**2 / 0.5) / 0.02)
    assert (
        distance(problem.observe(latent)[0], (offset / 0.25 * weights).sum(axis=1) / weights.sum(axis=1))
        < 2e-4
    )
