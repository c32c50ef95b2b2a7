"""`auto-physics`, on shapes that no built-in problem has."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from test_gauss_newton import error, sampled

import pdebench_c2b as c2b
from pdebench_c2b.core.grid import Grid
from pdebench_c2b.models.auto import Auto
from pdebench_c2b.models.physics.auto_physics import AutoPhysics
from pdebench_c2b.models.physics.gauss_newton import GaussNewton
from pdebench_c2b.models.physics.scenes.mixture import Mixture
from pdebench_c2b.models.physics.scenes.template import Template


@dataclass(frozen=True)
class BlurredTriangles(c2b.Problem):
    name, default_mesh, refinable, uses_torch = "triangles", 18, (), True
    latent_names = tuple(f"{name}_{k}" for k in range(2) for name in ("x", "y", "size", "value"))

    def draw(self, rng):
        latent = rng.uniform([0.3, 0.3, 0.1, 1], [0.7, 0.7, 0.15, 2], (2, 4))
        latent[1, 3] *= rng.integers(2)
        return latent.ravel()

    def sensor_grid(self):
        return Grid.unit_square(self.resolution, "sensor_")

    def mesh_grid(self, mesh):
        return Grid.unit_square(mesh)

    def target(self, latent, mesh):
        triangles, angles = latent.reshape(-1, 2, 1, 4), 2 * np.pi * np.arange(3) / 3
        offsets = (Grid.unit_square(mesh).points - triangles[..., :2]) / triangles[..., 2:3]
        inside = np.prod(0.5 + 0.5 * np.tanh(3 - 3 * offsets @ [np.cos(angles), np.sin(angles)]), axis=-1)
        return np.sum(triangles[..., 3] * inside, axis=1).reshape(-1, mesh, mesh)

    def forward(self, field):
        blur = field.new_tensor(gaussian_filter1d(np.eye(self.resolution), 2))
        return blur @ field @ blur.T


@pytest.fixture(scope="module")
def triangles():
    data = sampled(BlurredTriangles, 32, 18, noise=0.01, resolution=18)
    model = AutoPhysics(effort=0.1, copies=3)
    return data, model, error(model, data)


def test_it_learns_a_shape_that_it_was_never_told(triangles):
    data, model, ours = triangles
    assert model.choice == "1.00 scenes"
    assert ours < 0.4 * min(error(GaussNewton(), data), error(Auto(effort=0.1), data))


def test_a_prediction_depends_on_neither_its_batch_nor_a_reload(triangles):
    data, model, _ = triangles
    again = AutoPhysics(effort=0.1, copies=3)
    again.layout, again.physics, again.state = model.layout, model.physics, model.state_dict()
    observation = data.test.observation
    np.testing.assert_allclose(again.predict(observation[1:2]), model.predict(observation[:2])[1:], atol=1e-6)


@pytest.mark.parametrize("scale", [0, -1e6])
def test_an_absurd_observation_gives_a_finite_field(triangles, scale):
    data, model, _ = triangles
    assert np.isfinite(model.sample(scale * data.test.observation[:1], 2)).all()


def test_it_falls_back_on_auto_when_the_equation_is_wrong():
    data = sampled("burgers", 32, 32, noise=0.01, resolution=48, sensors=16, modes=3, time=0.01)
    wrong = sampled("burgers", 1, 32, resolution=48, sensors=16, viscosity=1, time=1).physics
    model = AutoPhysics(effort=0.05)
    assert error(model, replace(data, physics=wrong)) == pytest.approx(error(Auto(effort=0.05), data))
    assert model.choice == "1.00 auto"


@pytest.mark.parametrize("opacity", [0, 1])
def test_a_scenes_derivatives_match_differences(opacity):
    template, rng = Template.blank(Grid.unit_square(24).points.T, opacity), np.random.default_rng(0)
    copies = np.array([1, 0.5, 0.5, 2, 0, 0, 2]) + 0.1 * rng.standard_normal((1, 4, 7))
    present, direction = np.array([[True, True, True, False]]), rng.standard_normal(copies.shape)
    ahead, behind = (template.draw(copies + h * direction, present) for h in (5e-3, -5e-3))
    change = direction.ravel() @ template.linearized(copies, present)[1][0]
    assert np.linalg.norm((ahead - behind) / 1e-2 - change) < 0.03 * np.linalg.norm(change)


def test_the_mixture_finds_two_clusters_and_is_a_density():
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.normal(-3, 1, (300, 1)), rng.normal(4, 0.5, (900, 1))])
    mixture, line = Mixture.of(points, 2, np.zeros(1), rng), np.linspace(-10, 10, 2001)
    np.testing.assert_allclose(np.sort(mixture.means.ravel()), [-3, 4], atol=0.15)
    surprises, pulls, _ = mixture.surprise(line[:, None])
    assert np.trapezoid(np.exp(-surprises / 2), line) == pytest.approx(1)
    np.testing.assert_allclose(np.gradient(surprises, line)[1:-1], 2 * pulls[1:-1, 0], atol=0.05)


def test_the_unrolled_example_learns_through_the_solver(root, stocked):
    models = [f"{root}/examples/unrolled.py:Unrolled(stages=2,steps=60)", "mean"]
    frame = c2b.run(models, "elliptic", sizes=32, seeds=1, workers=1).set_index("track")
    assert frame.error["physics"] < 0.5 * frame.error["data"]
    assert frame.fit_solves["physics"] == 1 + 60 * 8 * (2 + 1)  # the first stage needs no adjoint
    assert frame.predict_solves["physics"] == 2


def test_gauss_newton_is_not_tried_where_its_tangent_misleads(monkeypatch):
    @dataclass(frozen=True)
    class Rippled(BlurredTriangles):
        uses_torch = True

        def forward(self, field):
            return (40 * super().forward(field)).sin()

    monkeypatch.delattr(GaussNewton, "statistics")
    model = AutoPhysics(effort=0.01, copies=0)
    error(model, sampled(Rippled, 16, 18, noise=0.01, resolution=18))
    assert model.choice == "1.00 auto"
