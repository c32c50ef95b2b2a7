"""The draws of `kernel` and `auto`, on data whose posterior is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from toys import TESTED, dataset, pointwise

from pdebench_c2b.bench.checkpoint import load_checkpoint
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Axis, Grid
from pdebench_c2b.models.auto import Auto
from pdebench_c2b.models.classical.kernel import Kernel
from pdebench_c2b.models.numerics.spread import draws, evidence
from pdebench_c2b.results.metrics import DRAWS, draw_scores

LINE = Grid(Axis.cells("x", 48))
X = LINE.points[:, 0]


def smooth_noise(rng, *shape):
    """Fields on the line with a variance of 1, whose correlation at a distance d is the mean of cos 2πkd."""
    phase = 2 * np.pi * np.outer(np.arange(1, 7), X)
    return rng.standard_normal((*shape, 12)) @ np.vstack([np.cos(phase), np.sin(phase)]) / np.sqrt(6)


def drawn(guesses, truths, known, clues=None):
    before, after = (None, None) if clues is None else (clues[:known], clues[known:])
    state = evidence(guesses[:known], truths[:known], before)
    return draws(state, guesses[known:], LINE, DRAWS, np.random.default_rng(0), after)


def scores(model, data):
    sampled = model.fit(data).sample(data.test.observation, DRAWS)
    return {k: v.mean() for k, v in draw_scores(sampled, data.test.target, data.target_grid).items()}


@pytest.mark.parametrize("cause", ["place", "value", "clue"])
def test_the_spread_follows_its_cause_and_nearly_matches_the_true_posterior(cause):
    rng = np.random.default_rng(0)
    guesses, clues = 5 + smooth_noise(rng, 600), np.exp(rng.standard_normal((600, 1)))
    deviations = 0.05 * {"place": np.exp(3 * X), "value": np.exp(guesses - 5), "clue": clues}[cause]
    deviations = np.broadcast_to(deviations, guesses.shape)
    truths = guesses + deviations * smooth_noise(rng, 600)
    ours = drawn(guesses, truths, 200, clues)
    exact = guesses[200:, None] + deviations[200:, None] * smooth_noise(rng, 400, DRAWS)
    got, best = (draw_scores(each, truths[200:], LINE) for each in (ours, exact))
    assert got["coverage"].mean() == pytest.approx(0.9, abs=0.025)
    assert got["crps"].mean() < 1.04 * best["crps"].mean()
    assert stats.spearmanr(ours.std(axis=1).ravel(), deviations[200:].ravel())[0] > 0.9


def test_a_draw_has_the_correlations_of_the_errors():
    rng = np.random.default_rng(0)
    guesses = 5 + smooth_noise(rng, 300)
    moves = drawn(guesses, guesses + 0.1 * smooth_noise(rng, 300), 256) - guesses[256:, None]
    exact = np.cos(2 * np.pi * np.outer(np.arange(1, 7), X - X[0])).mean(axis=0)
    np.testing.assert_allclose(np.corrcoef(moves.reshape(-1, len(X)).T)[0], exact, atol=0.2)


def test_draws_keep_a_hard_bound_and_a_flat_background():
    rng = np.random.default_rng(0)
    signal = smooth_noise(rng, 200)
    sampled = drawn(signal + 0.1 * smooth_noise(rng, 200), np.maximum(signal, 0), 128)
    assert sampled.min() == 0
    assert np.quantile(sampled.transpose(0, 2, 1)[signal[128:] < -0.5], 0.9) < 0.01


def test_a_few_errors_give_honest_intervals_on_average():
    rng, covered = np.random.default_rng(0), []
    for _ in range(30):
        guesses = 5 + smooth_noise(rng, 40)
        truths = guesses + 0.1 * smooth_noise(rng, 40)
        covered.append(draw_scores(drawn(guesses, truths, 12), truths[12:], LINE)["coverage"])
    assert 0.87 < np.mean(covered) < 0.95


def noisy_line(count):
    rng = np.random.default_rng(0)
    target = 3 + smooth_noise(rng, count + 8 * TESTED)
    observation = target + 0.3 * rng.standard_normal(target.shape)
    data = dataset(observation, target, Grid(Axis.index("detector", len(X))), LINE)
    return replace(data, n_train=count, n_test=8 * TESTED)


@pytest.mark.parametrize("model", [Kernel(), Kernel(centres=24), Auto(effort=0.05)], ids=str)
def test_copies_of_a_sample_do_not_make_a_model_overconfident(model):
    data = noisy_line(40)
    rows = np.r_[np.repeat(np.arange(40), 3), 40 : len(data)]
    copied = replace(data, observation=data.observation[rows], target=data.target[rows], n_train=120)
    assert 0.85 < scores(model, data)["coverage"] < 0.95
    assert 0.85 < scores(model, copied)["coverage"] < 0.95


def test_auto_is_as_sure_as_its_networks_allow():
    data = pointwise(Grid(Axis.nodes("x", 37)), 40)
    data = replace(data, observation=data.observation + np.random.default_rng(1).normal(0, 0.2, (56, 37)))
    auto, kernel = scores(Auto(), data), scores(Kernel(), data)
    assert auto["spread"] < 0.5 * kernel["spread"]
    assert 0.83 < auto["coverage"] < 0.97


GRIDS = {
    "masked": Grid(*Grid.unit_square(5).axes, mask=np.tri(5)),
    "scattered": Grid(Axis.at("point", np.random.default_rng(0).random((9, 2)))),
    "fields": Grid(Axis.cells("x", 6), Axis.index("field", 2)),
    "number": Grid(Axis.index("x", 1)),
}


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_draws_follow_the_units_on_any_grid(grid):
    rng = np.random.default_rng(0)
    target = grid.masked(rng.uniform(1, 2, (24 + TESTED, *grid.shape)))
    seen = target.reshape(len(target), -1) + 0.1 * rng.standard_normal((len(target), grid.size))
    ours, theirs = (
        Kernel()
        .fit(dataset(seen / unit, target * unit, Grid(Axis.index("detector", grid.size)), grid))
        .sample(seen[24:] / unit, 5)
        for unit in (1, 2.0**200)
    )
    np.testing.assert_allclose(theirs / 2.0**200, ours, rtol=1e-5)
    assert ((ours.std(axis=1).mean(axis=0) > 0) == (grid.weights > 0)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [Kernel(), Auto(effort=0.02)], ids=str)
@pytest.mark.parametrize("count", [1, 2, 3, 17])
@pytest.mark.parametrize("constant", [None, "observation", "target"])
def test_degenerate_samples_give_finite_draws(model, count, constant):
    data = pointwise(Grid(Axis.cells("x", 5)), count)
    data = replace(data, **{constant: np.zeros_like(data.target)}) if constant else data
    assert np.abs(model.fit(data).sample(data.test.observation, 3)).max() < 10


@pytest.mark.parametrize("name", ["kernel", "auto"])
def test_a_released_checkpoint_says_why_it_cannot_sample(root, name):
    model = load_checkpoint(root / f"tests/fixtures/v1/models/{name}.safetensors").model
    with pytest.raises(BenchError, match="train it again"):
        model.sample(np.ones((1, *model.layout.observation_grid.shape)), 2)
