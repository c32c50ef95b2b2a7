import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdebench_c2b import Axis, BenchError, Grid


@pytest.mark.parametrize("make", [Axis.cells, Axis.nodes])
def test_quadrature_is_second_order(make):
    errors = [
        abs(np.exp(axis.points) @ axis.weights - (np.e**2 - 1))
        for axis in (make("x", n, 0, 2) for n in (40, 80))
    ]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.05)
    assert errors[1] < 4e-4


@given(st.permutations([0.0, 0.1, 0.4, 0.5, 1.0]))
def test_weights_follow_their_points_in_any_order(points):
    axis = Axis.at("x", points)
    assert dict(zip(points, axis.weights, strict=True)) == pytest.approx(
        {0: 0.05, 0.1: 0.2, 0.4: 0.2, 0.5: 0.3, 1: 0.25}
    )


@pytest.mark.parametrize("degree", [1, 3])
def test_resampling_is_exact_for_polynomials_of_its_degree(degree):
    coarse, fine = (Grid(Axis.cells("x", m), Axis.nodes("y", m + 2)) for m in (6, 11))

    def field(grid):
        x, y = grid.points.T
        return (x**degree - 2 * y + x * y).reshape(1, *grid.shape)

    np.testing.assert_allclose(coarse.resample(field(coarse), fine, degree), field(fine), atol=1e-12)


def test_nearest_resampling_repeats_cells():
    values = np.arange(6.0).reshape(1, 2, 3)
    coarse, fine = (Grid(Axis.cells("x", 2 * k), Axis.cells("y", 3 * k)) for k in (1, 2))
    assert np.array_equal(coarse.resample(values, fine, 0)[0], np.kron(values[0], np.ones((2, 2))))


def test_scattered_points_resample_onto_a_grid():
    scattered, grid = Grid(Axis.at("point", np.random.default_rng(0).random((200, 2)))), Grid.unit_square(5)
    plane = [1.0, -3.0]
    np.testing.assert_allclose(
        scattered.resample((scattered.points @ plane)[None], grid, 3).ravel(), grid.points @ plane, atol=1e-9
    )


def test_a_crop_keeps_points_and_weights():
    grid = Grid.unit_square(10)
    part, index = grid.crop([(0, 0.5), (0.6, 1)])
    assert part.shape == grid.weights[index].shape == (5, 4)
    assert part.points[[0, -1]] == pytest.approx(np.array([[0.05, 0.65], [0.45, 0.95]]))
    assert np.array_equal(grid.points[:, 1].reshape(10, 10)[index].ravel(), part.points[:, 1])
    assert part.weights.sum() == pytest.approx(0.2)
    with pytest.raises(BenchError, match="no point of axis 'y'"):
        grid.crop([(0, 1), (2, 3)])


def test_a_mask_follows_crop_and_decides_a_match():
    axes = Axis.cells("x", 4), Axis.index("field", 2)
    grid = Grid(*axes, mask=[[0, 0], [1, 0], [1, 1], [1, 1]])
    part, index = grid.crop([(0.25, 0.75)])
    assert part.weights.tolist() == grid.weights[index].tolist() == [[0.25, 0], [0.25, 0.25]]
    assert not grid.matches(Grid(*axes))
    assert Grid(*axes, mask=np.ones((4, 2))).matches(Grid(*axes))
    with pytest.raises(BenchError, match="outside the mask"):
        grid.crop([(0, 0.5)])


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_resampling_mixes_in_neither_masked_values_nor_other_fields(shape):
    def grid(size):
        x = np.linspace(0, 1, size)
        return Grid(Axis.at("x", x.reshape(shape)), Axis.index("field", 2), mask=np.c_[x, x] > 0.3)

    coarse, fine = grid(9), grid(20)
    values = coarse.masked(np.array([[[1e6, 1.0]]]))
    np.testing.assert_allclose(coarse.resample(values, fine, 3), fine.masked(np.array([[[1e6, 1.0]]])))


def test_resampling_does_not_run_away_beyond_the_points():
    grid = Grid(Axis.nodes("x", 5))
    far = grid.resample(grid.points.T**3, Grid(Axis.at("x", [1.25, 50])), degree=3)
    np.testing.assert_allclose(far, 1.25**3)
