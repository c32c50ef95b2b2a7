import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdebench_c2b.core.errors import ConvergenceError
from pdebench_c2b.solvers.sampling import cells_at
from pdebench_c2b.solvers.transport import Ordinates, solve_transport

CIRCLE = Ordinates.circle(12)
POINTS = [[0, 0], [0.2, 0.7], [1, 0.4]]


@st.composite
def media(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(st.integers(2, 20))
    return draw(st.sampled_from([2.0, 100.0, 1000.0])) ** rng.random((n, n)), rng


def lit_from_the_left(n):
    return np.outer([1, 0, 0, 0], np.ones(n))


def plain_sweep(sigma, phi, inflow, ordinates):
    """Cell by cell and direction by direction: the mean, the outflow, and I on the x faces."""
    n = len(sigma)
    mean, outflow, faces = np.zeros((n, n)), np.zeros((4, n)), np.zeros((len(ordinates), 4, n + 1, n))
    for d, (mu, eta, weight) in enumerate(zip(ordinates.x, ordinates.y, ordinates.weights, strict=True)):
        for quadrant, (sx, sy) in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)]):
            on_x, on_y = faces[d, quadrant, ::sx], np.zeros((n, n + 1))
            on_x[0], on_y[:, 0] = inflow[0 if sx > 0 else 1], inflow[2 if sy > 0 else 3]
            for a, i in enumerate(range(n)[::sx]):
                for b, j in enumerate(range(n)[::sy]):
                    streaming = 2 * n * (mu * on_x[a, j] + eta * on_y[i, b])
                    centre = (sigma[i, j] * phi[i, j] + streaming) / (sigma[i, j] + 2 * n * (mu + eta))
                    on_x[a + 1, j], on_y[i, b + 1] = 2 * centre - on_x[a, j], 2 * centre - on_y[i, b]
                    mean[i, j] += weight * centre
            outflow[1 if sx > 0 else 0] += weight * mu * on_x[-1]
            outflow[3 if sy > 0 else 2] += weight * eta * on_y[:, -1]
    return mean, outflow, faces


@pytest.mark.parametrize(
    "ordinates",
    [
        Ordinates([0.9, 0.3, 0.5], [0.2, 0.6, 0.7], [1, 2, 4]),
        Ordinates([0.9, 0.2, 0.9, 0.5, 0.5, 0.2, 0.2], [0.2, 0.9, 0.2, 0.5, 0.5, 0.9, 0.9], range(1, 8)),
        Ordinates.circle(44),
        Ordinates.sphere(12, 3),
    ],
    ids=["no mirror images", "repeats with unequal weights", "two bundles", "sphere"],
)
def test_is_the_fixed_point_of_a_plain_sweep(ordinates):
    rng = np.random.default_rng(0)
    sigma, inflow = 30 ** rng.random((7, 7)), rng.random((4, 7))
    x_faces = (np.indices((8, 7)).reshape(2, -1).T + np.array([0, 0.5])) / 7
    light = solve_transport(sigma, inflow, ordinates, tolerance=1e-13)
    mean, outflow, faces = plain_sweep(sigma, light.mean, inflow, ordinates)
    np.testing.assert_allclose(light.mean, mean, atol=1e-11)
    np.testing.assert_allclose(light.outflow, outflow, atol=1e-11)
    for watch, expected in enumerate(faces):
        light = solve_transport(sigma, inflow, ordinates, watch=watch, points=x_faces, tolerance=1e-13)
        np.testing.assert_allclose(light.intensity, expected.reshape(4, -1), atol=1e-11)


@pytest.mark.parametrize("sigma", [0.1, 5, 300])
def test_one_lit_wall_gives_a_quarter_at_the_centre(sigma):
    light = solve_transport(np.full((31, 31), sigma), lit_from_the_left(31), Ordinates.circle(28))
    assert light.mean[15, 15] == pytest.approx(0.25, abs=1e-7)


def test_crosbie_schrenker():
    light = solve_transport(np.ones((80, 80)), lit_from_the_left(80), Ordinates.sphere(128, 6))
    points = [[depth, 0.5] for depth in (0.10884, 0.25449, 0.5, 0.74551)]
    assert cells_at(light.mean, points) == pytest.approx([0.5108, 0.3919, 0.2500, 0.1584], abs=0.002)


def test_second_order_in_space(centres, distance):
    def block_means(n):
        x, y = centres(n)
        sigma = 1 + 6 * np.exp(-20 * ((x - 0.4) ** 2 + 2 * (y - 0.6) ** 2))
        mean = solve_transport(sigma, lit_from_the_left(n) * np.sin(np.pi * y) ** 2, CIRCLE).mean
        return mean.reshape(10, n // 10, 10, n // 10).mean(axis=(1, 3))

    reference = block_means(320)
    errors = np.array([distance(block_means(n), reference) for n in (20, 40, 80)])
    assert np.log2(errors[:-1] / errors[1:]) == pytest.approx(2, abs=0.15)
    assert errors[-1] < 7e-4


@given(media())
def test_uniform_inflow_fills_the_body(medium):
    sigma, _ = medium
    light = solve_transport(sigma, np.ones((4, len(sigma))), CIRCLE, watch=0, points=POINTS, tolerance=1e-12)
    np.testing.assert_allclose(light.mean, 1, atol=1e-8)
    np.testing.assert_allclose(light.intensity, 1, atol=1e-7)


@given(media())
def test_conservation_reciprocity_linearity_and_symmetry(distance, medium):
    sigma, rng = medium
    f, g = rng.random((2, 4, len(sigma)))
    light = solve_transport(sigma, [f, g, 3 * f - g], CIRCLE, tolerance=1e-12)
    from_f, from_g, from_both = light.outflow
    assert from_f.sum() == pytest.approx(f.sum() * 2 * CIRCLE.weights @ CIRCLE.x, rel=1e-9)
    assert (g * from_f).sum() == pytest.approx((f * from_g).sum(), rel=1e-9)
    assert distance(3 * from_f - from_g, from_both) < 1e-9
    transposed = solve_transport(sigma.T, f[[2, 3, 0, 1]], CIRCLE, tolerance=1e-12)
    assert distance(transposed.mean.T, light.mean[0]) < 1e-9


@given(st.integers(0, 2**32))
def test_maximum_principle_in_thin_cells(seed):
    sigma = 8 ** np.random.default_rng(seed).random((24, 24))
    mean = solve_transport(sigma, lit_from_the_left(24), CIRCLE).mean
    assert 0 < mean.min() < mean.max() < 1


@pytest.mark.parametrize("n", [40, 97])
@pytest.mark.parametrize(
    ("background", "contrast", "iterations"), [(1, 10, 13), (100, 10, 25), (1, 1000, 45)]
)
def test_thick_media_take_few_iterations(centres, n, background, contrast, iterations):
    x, y = centres(n)
    sigma = background * np.where((x < 0.7) & (np.sin(20 * y) > 0), contrast, 1)
    light = solve_transport(sigma, np.ones((4, n)), CIRCLE, max_iterations=iterations)
    np.testing.assert_allclose(light.mean, 1, atol=1e-4)


def test_a_sample_ignores_its_companions():
    rng = np.random.default_rng(0)
    sigma, inflow = np.logspace(0, 3, 5)[:, None, None] ** rng.random((5, 13, 13)), rng.random((3, 4, 13))
    together = solve_transport(sigma, inflow, CIRCLE, watch=2, points=POINTS)
    for sample, source in np.ndindex(5, 3):
        for name, alone in vars(
            solve_transport(sigma[sample], inflow[source], CIRCLE, watch=2, points=POINTS)
        ).items():
            np.testing.assert_array_equal(getattr(together, name)[sample, source], alone)


def test_non_convergence_raises():
    with pytest.raises(ConvergenceError, match="after 2 iterations"):
        solve_transport(np.full((20, 20), 50), lit_from_the_left(20), CIRCLE, max_iterations=2)
