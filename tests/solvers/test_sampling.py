import numpy as np
import pytest

from pdebench_c2b.solvers.sampling import cells_at, combine, lagrange


@pytest.mark.parametrize("width", [2, 4])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_polynomials_are_exact_up_to_the_ends(width, axis):
    rng = np.random.default_rng(0)
    nodes, points = np.linspace(0.05, 0.95, 10), np.array([0, 0.05, 0.31, 0.9, 1])
    coefficients = rng.random((width, 2, 3))
    values, expected = (
        np.moveaxis(np.polynomial.polynomial.polyval(x, coefficients), -1, axis) for x in (nodes, points)
    )
    np.testing.assert_allclose(combine(values, *lagrange(nodes, points, width), axis), expected, rtol=1e-12)


def test_cells_are_read_with_x_first(centres):
    x, y = centres(5, 8)
    points = np.array([[0, 0], [0.3, 0.9], [1, 0.2]])
    a, b = points.T
    np.testing.assert_allclose(cells_at(1 + 2 * x - y + x * y, points), 1 + 2 * a - b + a * b)
