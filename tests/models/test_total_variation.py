"""Total variation, and the L-BFGS under it."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear
from test_gauss_newton import error, sampled

from pdebench_c2b.core.grid import Axis, Grid
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.layout import Provenance
from pdebench_c2b.models.classical.linear import Mean
from pdebench_c2b.models.physics.lbfgs import minimized
from pdebench_c2b.models.physics.total_variation import TotalVariation, total_variation
from pdebench_c2b.problems.burgers import Burgers
from pdebench_c2b.problems.physics import Physics


class Identity(Burgers):
    refinable, uses_torch = (), True

    def forward(self, field):
        return field


def test_a_step_shrinks_by_the_known_amount():
    # For y = ±1 on two halves, (1 − a)² + weight · 2a is least at a = 1 − weight.
    problem, step = Identity(resolution=16, sensors=16), np.repeat([[-1.0, 1.0]], 8, axis=1)
    grids = problem.sensor_grid(), problem.mesh_grid(16)
    train = Dataset(
        Provenance("step", "generated", 16), *grids, (), 1, 0, step, step, physics=Physics(problem, 16)
    )
    model = TotalVariation(weight=0.1, smoothing=1e-3, iterations=1000).fit(train)
    np.testing.assert_allclose(model.predict(step), 0.9 * step, atol=2e-3)


def test_it_chooses_its_weight_and_beats_the_mean():
    data = sampled("darcy", 8, 8, noise=0.01, resolution=16, sensors=6, modes=8)
    chosen = error(TotalVariation(iterations=30), data)
    assert chosen < 0.3 * error(Mean(), data)
    assert chosen < error(TotalVariation(iterations=30, weight=1e-8, smoothing=1), data)


def test_the_variation_of_a_ramp_is_its_slope_and_its_gradient_is_exact():
    square = Grid.unit_square(40)
    assert total_variation((square.points @ [3, 4])[None], square, 1e-9)[0] == pytest.approx(5, rel=0.03)
    rng = np.random.default_rng(0)
    grid = Grid(*Grid.unit_square(5).axes, Axis.index("field", 2), mask=rng.random((5, 5, 2)) < 0.8)
    field, direction = rng.standard_normal((2, 1, 50))
    (ahead,), (behind,) = (total_variation(field + h * direction, grid, 0.5)[0] for h in (1e-6, -1e-6))
    gradient = total_variation(field, grid, 0.5)[1]
    assert np.vdot(gradient, direction) == pytest.approx((ahead - behind) / 2e-6)
    assert not gradient[0, ~grid.mask.ravel()].any()


def test_lbfgs_solves_bounded_least_squares_for_each_problem_alone():
    rng = np.random.default_rng(0)
    matrix, goals = rng.standard_normal((20, 8)), 3 * rng.standard_normal((5, 20))

    def objective(points, rows):
        residuals = points @ matrix.T - goals[rows]
        return np.sum(residuals**2, axis=1), 2 * residuals @ matrix

    found = minimized(objective, np.zeros((5, 8)), np.outer([-1, 1], np.ones(8)), lambda rows, _: rows, 200)
    exact = np.array([lsq_linear(matrix, goal, (-1, 1), "bvls").x for goal in goals])
    assert (np.abs(exact) == 1).any()
    np.testing.assert_allclose(found, exact, atol=5e-3)
