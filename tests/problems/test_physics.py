"""The equation as a model sees it."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Axis, Grid
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.problems.elliptic import Elliptic
from pdebench_c2b.problems.physics import Physics


class Discrete(Elliptic):
    refinable = ()


class WithoutAdjoint(Elliptic):
    def forward(self, field):
        return super().forward(field)


@dataclass(frozen=True)
class OnADisc(Elliptic):
    """Two fields inside a mask."""

    uses_torch = True

    def mesh_grid(self, mesh):
        square = Grid.unit_square(mesh)
        disc = np.linalg.norm(square.points - 0.5, axis=1).reshape(mesh, mesh, 1) < 0.5
        return Grid(*square.axes, Axis.index("field", 2), mask=disc.repeat(2, axis=2))

    def target(self, latent, mesh):
        return self.mesh_grid(mesh).masked(super().target(latent, mesh)[..., None])

    def sensor_grid(self):
        return Grid(Axis.index("moment", 4))

    def forward(self, field):
        return torch.cat([field.mean((1, 2)), (field**2).mean((1, 2))], dim=1)


@pytest.mark.parametrize("name", [name for name in PROBLEMS.built_in if PROBLEMS.find(name).cls.refinable])
def test_it_is_near_the_data_but_is_another_solver(name):
    problem, rng = PROBLEMS.find(name).cls(), np.random.default_rng(1)
    latent, mesh = np.array([problem.draw(rng)]), problem.resolution
    observation = problem.forward(problem.target(latent, mesh))
    distance = np.linalg.norm(Physics(problem, mesh).forward(problem.target(latent, mesh)) - observation)
    assert 1e-7 < distance / np.linalg.norm(observation) < 0.02


@pytest.mark.parametrize(("name", "degree"), [("rte", 0), ("eit", 3), ("darcy", 3)])
def test_blocks_stay_blocks_and_smooth_fields_stay_smooth(name, degree):
    problem = PROBLEMS.find(name).cls()
    physics, latent = Physics(problem, problem.default_mesh), problem.draw(np.random.default_rng(1))[None]
    field = problem.target(latent, problem.default_mesh)
    assert np.array_equal(physics.forward(field), physics.variant(degree=degree).forward(field))


def test_no_variant_reaches_the_datas_own_solver():
    physics, field = Physics(Elliptic(resolution=4), 4), np.ones((1, 4, 4))
    for fineness in 0.01, 1:
        assert not np.allclose(
            physics.variant(fineness).forward(field), Elliptic(resolution=4).forward(field)
        )


def test_a_discrete_model_keeps_its_grid():
    problem, field = Discrete(resolution=8), np.random.default_rng(0).uniform(1, 2, (2, 8, 8))
    assert np.array_equal(Physics(problem, 8).variant(0.5).forward(field), problem.forward(field))


@pytest.mark.parametrize("cls", [Elliptic, OnADisc, WithoutAdjoint])
def test_derivatives_match_differences_where_the_spline_would_overshoot(cls):
    physics, rng = Physics(cls(resolution=24), 6).variant(degree=3), np.random.default_rng(0)
    shape = physics.target_grid.shape
    field, direction = rng.choice([1, 20], shape) * rng.uniform(1, 1.1, shape), rng.standard_normal(shape)
    jacobian = physics.jacobian(field)
    ahead, behind = physics.forward([field + 1e-4 * direction, field - 1e-4 * direction])
    change, cotangent = jacobian @ direction.ravel(), rng.standard_normal(jacobian.shape[0])
    tolerance = 1e-2 if cls is WithoutAdjoint else 1e-4
    assert np.linalg.norm(change - (ahead - behind).ravel() / 2e-4) < tolerance * np.linalg.norm(change)
    assert cotangent @ change == pytest.approx(jacobian.T @ cotangent @ direction.ravel(), rel=tolerance)


def test_every_solve_is_counted_once_for_all_variants():
    physics, fields = Physics(Elliptic(resolution=16), 4), np.full((3, 4, 4), 2.0)
    physics.forward(fields)
    assert physics.solves == 3
    jacobian = physics.variant(0.5).jacobian(fields[0])
    jacobian @ np.ones((16, 5))
    jacobian.T @ np.ones(100)
    assert physics.solves == 3 + 1 + 5 + 1
    tensor = torch.tensor(fields, requires_grad=True)
    physics.variant(0.5).forward(tensor).sum().backward()
    assert physics.solves == 10 + 3 + 3
    np.testing.assert_allclose(tensor.grad[0].ravel(), jacobian.T @ np.ones(100))


def test_it_pickles_and_offers_no_prior():
    physics, field = Physics(Elliptic(resolution=16), 4), np.ones((1, 4, 4))
    assert np.array_equal(pickle.loads(pickle.dumps(physics)).forward(field), physics.forward(field))
    public = {name for name in dir(physics) if not name.startswith("_")}
    assert public == {
        "forward",
        "jacobian",
        "linearized",
        "variant",
        "solves",
        "target_grid",
        "observation_grid",
    }


def test_bad_arguments_are_named():
    physics = Physics(Elliptic(), 4)
    with pytest.raises(BenchError, match="target's mesh"):
        physics.forward(np.ones((4, 4)))
    with pytest.raises(BenchError, match="fineness"):
        physics.variant(0)
