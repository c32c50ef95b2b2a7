from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdebench_c2b.core.errors import BenchError, ConvergenceError
from pdebench_c2b.solvers.elliptic import solve_elliptic
from pdebench_c2b.solvers.kernels.batches import lane_zeros
from pdebench_c2b.solvers.kernels.multigrid import Multigrid
from pdebench_c2b.solvers.sampling import cells_at


@st.composite
def media(draw):
    """A rough κ on a rectangle, and a generator for whatever else the test needs."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.tuples(st.integers(2, 25), st.integers(2, 25)))
    return draw(st.sampled_from([2.0, 100.0, 1000.0])) ** rng.random(shape), rng


def test_poisson_centre_and_integral():
    u = solve_elliptic(np.ones((256, 256)))
    assert cells_at(u, [[0.5, 0.5]])[0] == pytest.approx(0.0736713532815, abs=1e-6)
    assert u.mean() == pytest.approx(0.0351442537388, abs=3e-6)


def test_second_order_on_an_asymmetric_solution(centres, distance):
    def error(nx, ny):
        x, y = centres(nx, ny)
        kappa, exact = np.exp(2 * x - y), np.sin(np.pi * x) * np.sin(2 * np.pi * y)
        u_x = np.pi * np.cos(np.pi * x) * np.sin(2 * np.pi * y)
        u_y = 2 * np.pi * np.sin(np.pi * x) * np.cos(2 * np.pi * y)
        return distance(solve_elliptic(kappa, kappa * (5 * np.pi**2 * exact - 2 * u_x + u_y)), exact)

    errors = np.array([error(20, 30), error(40, 60), error(80, 120)])
    assert np.log2(errors[:-1] / errors[1:]) == pytest.approx(2, abs=0.05)
    assert errors[-1] < 3e-4


@pytest.mark.parametrize(("n", "bound"), [(64, 1.5e-3), (128, 6e-4)])
def test_aristoff_bangerth(public_data, distance, n, bound):
    blocks = np.ones(64)
    blocks[[9, 10, 17, 18]], blocks[[45, 46, 53, 54]] = 0.1, 10
    kappa = np.kron(blocks.reshape(8, 8).T, np.ones((n // 8, n // 8)))
    points = (np.indices((13, 13)).reshape(2, -1).T + 1) / 14
    expected = np.loadtxt(public_data / "aristoff_bangerth_z_hat.txt").ravel()
    assert distance(cells_at(solve_elliptic(kappa, source=10), points), expected) < bound


@given(media())
def test_matches_a_dense_solve(flux_matrix, distance, medium):
    kappa, rng = medium
    source = rng.standard_normal(kappa.shape)
    expected = np.linalg.solve(flux_matrix(kappa, grounded=True), source.ravel())
    assert distance(solve_elliptic(kappa, source, tolerance=1e-13).ravel(), expected) < 1e-10


@given(media())
def test_maximum_principle_and_conservation(medium):
    kappa, rng = medium
    (nx, ny), source = kappa.shape, rng.random(kappa.shape) * (rng.random(kappa.shape) < 0.3)
    u = solve_elliptic(kappa, source, tolerance=1e-12)
    assert u.min() >= 0
    assert u.max() == u[source > 0].max(initial=0)
    leaving = 2 * nx / ny * (kappa * u)[[0, -1]].sum() + 2 * ny / nx * (kappa * u)[:, [0, -1]].sum()
    assert leaving == pytest.approx(source.mean(), rel=1e-9)


@given(media())
def test_linearity_reciprocity_and_symmetry(distance, medium):
    kappa, rng = medium
    f, g = rng.random((2, *kappa.shape))
    u, v, both = solve_elliptic([kappa] * 3, [f, g, 2 * f - 5 * g], tolerance=1e-12)
    assert distance(2 * u - 5 * v, both) < 1e-9
    assert (g * u).sum() == pytest.approx((f * v).sum(), rel=1e-9)
    assert distance(solve_elliptic(np.rot90(kappa), np.rot90(f), tolerance=1e-12), np.rot90(u)) < 1e-9


def test_a_sample_ignores_harder_and_idle_companions():
    rng = np.random.default_rng(0)
    kappa = np.logspace(0, 4, 11)[:, None, None] ** rng.random((11, 19, 23))
    source = np.arange(11.0)[:, None, None]
    together = solve_elliptic(kappa, source)
    assert not together[0].any()
    np.testing.assert_array_equal(
        together, [solve_elliptic(*pair) for pair in zip(kappa, source, strict=True)]
    )


@pytest.mark.parametrize("n", [33, 80, 97, 256])
@pytest.mark.parametrize(("contrast", "iterations"), [(1, 10), (100, 25), (1000, 35)])
def test_iterations_do_not_grow_with_the_grid(centres, n, contrast, iterations):
    x, y = centres(n)
    kappa = np.where(np.sin(9 * x + 2 * y) * np.cos(7 * y) > 0.3, contrast, 1)
    assert solve_elliptic(kappa, max_iterations=iterations).min() > 0


@pytest.mark.parametrize(("kappa", "source"), [(1e-20, 1), (1e20, 1), (1, 1e-60), (1, 1e60)])
def test_physical_units_do_not_matter(distance, kappa, source):
    field = 1 + np.random.default_rng(0).random((12, 9))
    assert distance(solve_elliptic(kappa * field, source), source / kappa * solve_elliptic(field)) < 1e-7


def test_a_cycle_is_symmetric_and_positive():
    cycle = Multigrid(np.linspace(0, 1, 8), np.linspace(0, 1, 7))
    rng = np.random.default_rng(0)
    cycle.west[1:, 1:-1], cycle.south[1:-1, 1:] = 1 + 9 * rng.random((8, 6, 1)), 1 + 9 * rng.random((7, 7, 1))
    cycle.coarsen()
    columns = []
    for i, j in np.ndindex(7, 6):
        r, z = (lane_zeros(*cycle.shape, dtype=np.float32) for _ in range(2))
        r[i + 1, j + 1] = 1
        assert cycle.precondition(r, z) == pytest.approx(z[i + 1, j + 1])
        columns.append(z[1:-1, 1:-1, 0].ravel())
    np.testing.assert_allclose(columns, np.transpose(columns), rtol=1e-5)
    assert np.linalg.eigvalsh(columns).min() > 0


def test_threads_do_not_share_work_space():
    batches = 100 ** np.random.default_rng(0).random((12, 8, 40, 40))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            list(pool.map(solve_elliptic, batches)), list(map(solve_elliptic, batches))
        )


def test_failures_are_reported_and_leave_no_trace():
    kappa = 1000 ** np.random.default_rng(0).random((30, 30))
    before = solve_elliptic(kappa)
    with pytest.raises(ConvergenceError, match="after 2 iterations"):
        solve_elliptic(kappa, max_iterations=2)
    for extreme in (1e-200, 1e200):
        with pytest.raises(ConvergenceError):
            solve_elliptic(extreme * kappa)
        with pytest.raises(BenchError, match="rescale"):
            solve_elliptic(kappa, extreme)
    np.testing.assert_array_equal(solve_elliptic(kappa), before)
