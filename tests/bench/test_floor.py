"""The floor and the scores of draws, against exact posteriors."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest

from pdebench_c2b.bench.floor import estimate_floor
from pdebench_c2b.bench.metrics import relative_errors
from pdebench_c2b.bench.protocol import scored_observations
from pdebench_c2b.core.grid import Axis, Grid
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.layout import Provenance
from pdebench_c2b.problems import PROBLEMS, Problem
from pdebench_c2b.results.metrics import DRAWS, draw_scores

EXACT = {"elliptic": {"resolution": 6, "sensors": 6}, "heat": {"resolution": 24, "sensors": 24, "steps": 4}}


def generated(problem, count, mesh=None):
    mesh, rng = mesh or problem.default_mesh, np.random.default_rng(1)
    latent = np.array([problem.draw(rng) for _ in range(count)], dtype=float)
    grids = problem.sensor_grid(), problem.mesh_grid(mesh)
    arrays = problem.observe(latent), problem.target(latent, mesh), latent
    return Dataset(Provenance("toy", "generated", mesh), *grids, problem.latent_names, 0, count, *arrays)


@cache
def posterior(name, noise, count=256, thinning=30):
    """The problem, its test samples, and targets (sample, DRAWS, *mesh) from Metropolis chains.

    The prior is uniform on [−1, 1], and the likelihood is the protocol's. Each chain starts at its truth, which
    is itself a draw from the posterior.
    """
    problem, rng = PROBLEMS.find(name).cls(**EXACT[name]), np.random.default_rng(2)
    data = generated(problem, count)
    seen = scored_observations(data, 0, noise).reshape(len(data), -1)

    def solved(latent):
        clean = problem.observe(np.clip(latent, -1, 1)).reshape(seen.shape)
        return clean, noise * np.sqrt(np.mean(clean**2, axis=1, keepdims=True))

    def log_density(latent):
        clean, deviation = solved(latent)
        density = -np.sum(((seen - clean) / deviation) ** 2 / 2 + np.log(deviation), axis=1)
        return np.where(np.abs(latent).max(axis=1) <= 1, density, -np.inf)

    # Any fixed proposal leaves the chain exact, and one of about the posterior's shape makes it quick.
    latent, unit = data.latent.copy(), np.eye(data.latent.shape[1])
    clean, deviation = solved(0.99 * latent)
    slopes = np.stack([solved(0.99 * latent + 1e-3 * each)[0] - clean for each in unit], axis=1)
    slopes /= 1e-3 * deviation[:, None]
    proposal = np.linalg.cholesky(np.linalg.inv(slopes @ slopes.mT + 3 * unit))
    density, kept = log_density(latent), []
    for _ in range(DRAWS + 1):
        for _ in range(thinning):
            tried = latent + (proposal @ rng.standard_normal((*latent.shape, 1)))[..., 0]
            new = log_density(tried)
            is_taken = np.log(rng.random(len(new))) < new - density
            latent[is_taken], density[is_taken] = tried[is_taken], new[is_taken]
        kept.append(problem.target(latent, problem.default_mesh))
    return problem, data, np.stack(kept[1:], axis=1)


@pytest.mark.parametrize(("name", "noise"), [("elliptic", 0.01), ("heat", 0.01), ("heat", 0.3)])
def test_the_floor_is_the_error_of_the_exact_posterior(name, noise):
    problem, data, draws = posterior(name, noise)
    # Two draws of a nearly Gaussian posterior lie √2 times as far from each other as from its centre.
    pairs = [relative_errors(draws[:, at], data.target, data.target_grid) for at in range(DRAWS)]
    reached = relative_errors(draws.mean(axis=1), data.target, data.target_grid)
    for norm, floor in estimate_floor(problem, data, noise).items():
        assert floor == pytest.approx(np.mean([each[norm] for each in pairs]) / np.sqrt(2), rel=0.08)
        assert 0.88 < floor / reached[norm].mean() < 1.03


@pytest.mark.parametrize("name", EXACT)
def test_the_scores_favour_the_exact_posterior(name):
    _, data, draws = posterior(name, 0.01)
    centre, deviation = draws.mean(axis=1, keepdims=True), draws.std(axis=1, keepdims=True)

    def scores(values):
        return {key: each.mean() for key, each in draw_scores(values, data.target, data.target_grid).items()}

    exact, narrow, wide = (scores(centre + factor * (draws - centre)) for factor in (1, 0.6, 1.6))
    shifted = scores(draws + 0.6 * deviation)
    assert exact["coverage"] == pytest.approx(0.9, abs=0.035)  # 2.5 standard errors
    assert narrow["coverage"] < 0.8 < 0.96 < wide["coverage"]
    assert shifted["coverage"] < exact["coverage"] - 0.03
    assert min(narrow["crps"], wide["crps"], shifted["crps"]) > 1.02 * exact["crps"]


@dataclass(frozen=True)
class Direct(Problem):
    """The target is 1000 plus two normal latents, and the sensors read 1000 plus the first."""

    default_mesh = 2
    latent_names = ("a", "b")
    correlation: float = 0.0

    def draw(self, rng):
        a, b = rng.standard_normal(2)
        return np.array([a, self.correlation * a + np.sqrt(1 - self.correlation**2) * b])

    def sensor_grid(self):
        return Grid(Axis.index("detector", 1))

    def mesh_grid(self, mesh):
        return Grid(Axis.cells("x", 2))

    def target(self, latent, mesh):
        return 1000 + latent

    def forward(self, field):
        return field[:, :1]


def floor_of(problem, noise, count=64, mesh=None):
    return estimate_floor(problem, generated(problem, count, mesh), noise)


@pytest.mark.parametrize("correlation", [0, 0.9])
@pytest.mark.parametrize("noise", [0, 0.001, 0.1])
def test_a_users_gaussian_problem_gets_its_known_floor(noise, correlation):
    seen = 1 / (1 + (1000 * noise) ** 2)
    deviations = np.sqrt([1 - seen, 1 - correlation**2 * seen])
    exact = np.sqrt(2 / np.pi) * deviations.mean() / 1000
    assert floor_of(Direct(correlation=correlation), noise)["l1"] == pytest.approx(exact, rel=0.07)


def test_each_channel_has_noise_of_its_own_size():
    class Channels(Direct):
        def sensor_grid(self):
            return Grid(Axis.index("detector", 2), Axis.index("channel", 2), mask=[[1, 1], [0, 0]])

        def forward(self, field):
            return np.stack([field * [1, 1e-9]] * 2, axis=1)

    assert floor_of(Channels(), 0.001)["l1"] == pytest.approx(np.sqrt(1 / np.pi) / 1000, rel=0.05)


def test_a_discrete_value_is_told():
    class Absent(Direct):
        def draw(self, rng):
            return rng.standard_normal(2) * [1, rng.random() < 0.5]

    data = generated(Absent(), 32)
    exact = np.mean(data.latent[:, 1] != 0) * np.sqrt(2 / np.pi) / 2000
    assert estimate_floor(Absent(), data, 0)["l1"] == pytest.approx(exact, rel=0.07)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.integers(0, 5, 2),
        lambda rng: np.cos(2 * np.pi * (rng.random() + np.array([0, 0.25]))),
    ],
    ids=["discrete", "on a circle"],
)
def test_no_floor_is_claimed_for_other_priors(draw):
    class Other(Direct):
        def draw(self, rng):
            return draw(rng)

    assert floor_of(Other(), 0.01) is None


def test_a_problem_that_refuses_a_latent_gets_no_floor():
    class Ordered(Direct):
        def draw(self, rng):
            return np.sort(rng.standard_normal(2))

        def target(self, latent, mesh):
            if (latent[:, 0] > latent[:, 1]).any():
                raise ValueError("out of order")
            return 1000 + latent

    assert floor_of(Ordered(), 0.1) is None


def test_no_floor_is_claimed_for_a_jump_a_crop_or_imported_data():
    assert floor_of(PROBLEMS.find("darcy").cls(resolution=8, modes=12, field="two-phase"), 0.01) is None
    problem, data, _ = posterior("heat", 0.01)
    grid, index = data.target_grid.crop([(0, 1)])
    assert estimate_floor(problem, replace(data, target_grid=grid, target=data.target[index]), 0.01) is None
    assert estimate_floor(problem, replace(data, latent=None), 0.01) is None


SMALL = {
    "burgers": {"modes": 8, "resolution": 64},
    "darcy": {"modes": 12, "resolution": 16},
    "eit": {"resolution": 16, "sources": 4},
    "optical": {"resolution": 8, "directions": 8},
    "rte": {"resolution": 10, "directions": 12},
    "scattering": {"resolution": 16, "wavenumber": 5, "sources": 4},
}


@pytest.mark.parametrize(("name", "settings"), (SMALL | EXACT).items(), ids=[*SMALL, *EXACT])
def test_the_floor_repeats_and_rises_with_the_noise_from_zero(name, settings):
    problem = PROBLEMS.find(name).cls(**settings)
    data = generated(problem, 4)
    exact, low, again, high = (estimate_floor(problem, data, noise) for noise in (0, 0.01, 0.01, 0.1))
    assert low == again
    assert all(0 == exact[norm] < low[norm] < high[norm] < 1 for norm in low)
