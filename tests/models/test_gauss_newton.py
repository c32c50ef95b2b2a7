"""Inversion through the forward map."""

from dataclasses import replace

import numpy as np
import pytest

from pdebench_c2b.bench.metrics import relative_errors
from pdebench_c2b.core.errors import BenchError, ConvergenceError
from pdebench_c2b.core.settings import settings_of
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.layout import Provenance
from pdebench_c2b.models.classical.linear import Ridge
from pdebench_c2b.models.physics.gauss_newton import GaussNewton
from pdebench_c2b.models.physics.misfit import fit_misfit, whitened
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.problems.burgers import Burgers
from pdebench_c2b.problems.physics import Physics


def sampled(cls, count, mesh, noise=0.0, tested=4, **settings):
    problem = (PROBLEMS.find(cls).cls if isinstance(cls, str) else cls)(**settings)
    rng = np.random.default_rng(2)
    latent = np.array([problem.draw(rng) for _ in range(count + tested)])
    observation = problem.observe(latent)
    sizes = np.sqrt(np.mean(observation**2, axis=tuple(range(1, observation.ndim)), keepdims=True))
    observation += noise * sizes * rng.standard_normal(observation.shape)
    provenance = Provenance(problem.name, "generated", mesh, settings_of(problem), noise=noise)
    grids, target = (problem.sensor_grid(), problem.mesh_grid(mesh)), problem.target(latent, mesh)
    return Dataset(provenance, *grids, (), count, tested, observation, target, physics=Physics(problem, mesh))


def error(model, data):
    prediction = model.fit(data, 0).predict(data.test.observation)
    return relative_errors(prediction, data.test.target, data.target_grid.weights)["l2"].mean()


@pytest.fixture(scope="module")
def burgers():
    return sampled("burgers", 48, 32, noise=0.01, resolution=96, sensors=32, modes=4, viscosity=0.02)


def test_a_linear_problem_gives_the_gaussian_posterior_mean():
    data = sampled("heat", 64, 33, noise=0.2, resolution=66, sensors=16)
    model, observed = GaussNewton(weight=2).fit(data), data.test.observation[0]
    state, coarse = model.state, PROBLEMS.find("heat").cls(resolution=33, sensors=16, steps=12)
    slopes, modes = coarse.forward(state["basis"]), state["misfit.modes"]
    size = np.sqrt(np.mean(observed**2))
    root = (np.eye(16) - modes.T * state["misfit.damping"] @ modes) / state["misfit.floor"] / size
    surprise = observed - coarse.forward(state["mean"][None])[0] - size * state["misfit.mean"]
    z = np.linalg.solve(
        slopes @ root @ root @ slopes.T + 2 * np.eye(len(slopes)), slopes @ root @ root @ surprise
    )
    np.testing.assert_allclose(
        model.predict(observed[None])[0], state["mean"] + z @ state["basis"], atol=1e-5
    )
    np.testing.assert_allclose(
        state["basis"].T @ state["basis"], np.cov(data.train.target.T, ddof=0), atol=1e-9
    )


def test_iterating_beats_one_step_and_a_linear_map(burgers):
    converged = error(GaussNewton(), burgers)
    assert converged < 0.5 * error(GaussNewton(iterations=1), burgers)
    assert converged < 0.5 * error(Ridge(), burgers)


def test_it_never_solves_on_the_grid_that_made_the_data(burgers, monkeypatch):
    resolutions, forward = set(), Burgers.forward
    monkeypatch.setattr(
        Burgers, "forward", lambda self, u: resolutions.add(self.resolution) or forward(self, u)
    )
    error(GaussNewton(iterations=1), burgers)
    assert resolutions == {48}


def test_a_step_that_the_solver_cannot_follow_is_rejected(burgers, monkeypatch):
    model, forward, calls = GaussNewton().fit(burgers), Burgers.forward, []

    def failing(self, field):
        calls.append(len(field))
        if len(calls) in (1, 2):  # the first batch of trial steps, and then the boldest of them alone
            raise ConvergenceError("too steep")
        return forward(self, field)

    expected = model.predict(burgers.test.observation[:1])
    monkeypatch.setattr(Burgers, "forward", failing)
    np.testing.assert_allclose(model.predict(burgers.test.observation[:1]), expected, atol=0.02)
    assert calls[:2] == [8, 1]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("rte", {"resolution": 20, "directions": 12}),
        ("elliptic", {"resolution": 16}),
        ("darcy", {"resolution": 16, "sensors": 6, "modes": 8}),
        ("eit", {"resolution": 20, "sensors": 16, "sources": 6}),
        ("optical", {"resolution": 20, "sensors": 12, "sources": 4, "directions": 8}),
        ("scattering", {"resolution": 24, "sensors": 8, "sources": 4, "wavenumber": 8}),
    ],
)
def test_every_problem_is_inverted(name, settings):
    data = sampled(name, 40, 10, noise=0.001, **settings)
    mean = np.broadcast_to(data.train.target.mean(axis=0), data.test.target.shape)
    baseline = relative_errors(mean, data.test.target, data.target_grid.weights)["l2"].mean()
    assert error(GaussNewton(), data) < 0.7 * baseline


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_samples_are_enough_to_run(burgers, count):
    data = burgers.training_subset(np.arange(count))
    prediction = GaussNewton().fit(data).predict(data.observation)
    np.testing.assert_allclose(prediction, data.target, atol=0.1)


@pytest.mark.parametrize(
    "change", [{"origin": "imported"}, {"problem": "user-burgers"}, {"problem": "os:getcwd"}]
)
def test_without_physics_only_built_in_problems_are_resolved(burgers, change):
    with pytest.raises(BenchError, match="built-in problem"):
        GaussNewton().fit(replace(burgers, physics=None, provenance=replace(burgers.provenance, **change)))


def test_a_built_in_problem_needs_no_physics(burgers):
    assert error(GaussNewton(), replace(burgers, physics=None)) == error(GaussNewton(), burgers)


def test_a_users_problem_without_an_adjoint_is_inverted_by_differences(burgers):
    class Mine(Burgers):
        def forward(self, field):
            return super().forward(field)

    physics = Physics(Mine(**burgers.provenance.settings), 32)
    mine = replace(burgers, physics=physics, provenance=replace(burgers.provenance, problem="mine"))
    assert error(GaussNewton(), mine) == pytest.approx(error(GaussNewton(), burgers), rel=0.02)


def test_draws_cover_the_truth_and_cost_no_further_solve():
    data = sampled(
        "burgers", 256, 32, noise=0.01, tested=96, resolution=96, sensors=16, modes=8, viscosity=0.02
    )
    model, test = GaussNewton().fit(data), data.test
    model.predict(test.observation)
    solves = data.physics.solves
    draws = np.sort(
        np.concatenate([model.sample(each, 39) for each in np.split(test.observation, 2)]), axis=1
    )
    assert data.physics.solves == solves
    assert 0.85 < np.mean((draws[:, 1] <= test.target) & (test.target <= draws[:, -2])) < 0.95


def test_a_part_of_the_domain_is_refused(burgers):
    grid, index = burgers.target_grid.crop([(0, 0.5)])
    with pytest.raises(BenchError, match="whole domain"):
        GaussNewton().fit(replace(burgers, target_grid=grid, target=burgers.target[index]))


def test_the_misfit_model_whitens_new_samples():
    rng = np.random.default_rng(0)
    misfits = 5 + rng.standard_normal((800, 40)) + rng.standard_normal((800, 2)) @ rng.normal(0, 3, (2, 40))
    state = fit_misfit(misfits[:400])
    variances = np.linalg.eigvalsh(np.cov(whitened(state, misfits[400:] - state["mean"]).T))
    assert 0.2 < variances.min() < variances.max() < 4
