from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import pdebench_c2b as c2b
from pdebench_c2b.bench.metrics import relative_errors
from pdebench_c2b.results.metrics import DRAWS, draw_scores, image_scores

RUN = "run --problem elliptic --sizes 24 --seeds 3 --model ridge --model mean"
METRICS = """
import numpy as np

def worst(prediction, truth):
    return np.abs(prediction - truth).max() / np.abs(truth).max()

def correlation(prediction, truth):
    return np.corrcoef(prediction.ravel(), truth.ravel())[0, 1]

correlation.higher_is_better = True

def field(prediction, truth):
    return prediction - truth
"""
DRAWING = """
import numpy as np

class Narrow:
    width = 0.1

    def fit(self, train, seed):
        self.mean, self.deviation = train.target.mean(axis=0), train.target.std(axis=0)

    def predict(self, observation):
        return np.tile(self.mean, (len(observation), 1, 1))

    def sample(self, observation, count, seed):
        draws = np.random.default_rng(seed).standard_normal((len(observation), count, 10, 10))
        return self.mean + self.width * self.deviation * draws

class Fair(Narrow):
    width = 1

class Wide(Narrow):
    width = 30
"""


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr("pdebench_c2b.api.plot_leaderboard", lambda *_: None)


def grid_of(*shape, **options):
    return c2b.Grid(
        *(c2b.Axis.cells(name, size) for name, size in zip("xyz", shape, strict=False)), **options
    )


@given(shape=st.lists(st.integers(7, 12), min_size=1, max_size=3), seed=st.integers(0, 99))
def test_ssim_and_psnr_are_those_of_scikit_image(shape, seed):
    truth, noise = np.random.default_rng(seed).normal(2, 50, (2, 3, *shape))
    scores = image_scores(truth + 0.3 * noise, truth, grid_of(*shape))
    for name, theirs in ("ssim", structural_similarity), ("psnr", peak_signal_noise_ratio):
        pairs = zip(truth, truth + 0.3 * noise, strict=True)
        np.testing.assert_allclose(
            scores[name], [theirs(*pair, data_range=np.ptp(pair[0])) for pair in pairs]
        )


def test_values_outside_a_mask_do_not_count_and_a_tiny_mesh_has_no_ssim():
    truth, mask = np.random.default_rng(0).random((2, 12, 12)), np.tri(12, dtype=bool)
    scores = image_scores(np.where(mask, truth, 9), truth * mask, grid_of(12, 12, mask=mask))
    np.testing.assert_allclose(scores["ssim"], 1)
    assert list(image_scores(truth[:, :2], truth[:, :2], grid_of(2, 12))) == ["psnr"]


def test_the_scores_of_gaussian_draws_have_their_closed_forms():
    rng, grid = np.random.default_rng(0), grid_of(50)
    draws = 10 + 2 * rng.standard_normal((200, DRAWS, 50))
    z = 0.75
    exact = 2 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi))
    scores = draw_scores(draws, np.full((200, 50), 10 + 2 * z), grid)
    assert scores["crps"].mean() == pytest.approx(exact / 11.5, rel=0.01)
    assert scores["spread"].mean() == pytest.approx(2 / 11.5, rel=0.01)
    truth = 10 + 2 * rng.standard_normal((200, 50))
    assert draw_scores(draws, truth, grid)["coverage"].mean() == pytest.approx(0.9, abs=0.01)
    points = draw_scores(np.repeat(draws[:, :1], DRAWS, axis=1), truth, grid)
    np.testing.assert_allclose(points["crps"], relative_errors(draws[:, 0], truth, grid)["l1"])


def test_each_metric_knows_which_way_is_better(stocked, bench):
    Path("metrics.py").write_text(METRICS)
    bench(f"{RUN} --keep predictions")
    for metric in "ssim", "PSNR", "misfit", "metrics.py:worst", "metrics.py:correlation":
        rows = bench.frame(f"leaderboard --metric {metric}")
        assert list(zip(rows.model, rows["rank"], rows.tied, strict=True)) == [
            ("ridge", 1, False),
            ("mean", 2, False),
        ]
    ours, theirs = (bench.frame(f"leaderboard --metric {name}").error for name in ("max", "metrics.py:worst"))
    np.testing.assert_allclose(ours, theirs)
    assert c2b.leaderboard(metric=lambda prediction, truth: -1.5).error.tolist() == [-1.5, -1.5]
    bench.refuses("leaderboard --metric metrics.py:field", "one finite number", "100 values")


def test_the_misfit_of_a_good_prediction_is_the_noise(stocked, bench):
    rows = bench.frame("run --problem heat --model ridge --sizes 48 --seeds 1 --noise 0.02 --metric misfit")
    assert rows.error.item() == pytest.approx(0.02, rel=0.1)


def test_a_metric_that_needs_predictions_says_so(stocked, bench):
    bench(RUN)
    bench.refuses("leaderboard --metric misfit", "--keep predictions")
    bench.refuses("leaderboard --metric crps", "sample")
    outcome = bench("run --problem elliptic --sizes 24 --seeds 3 --model ridge --metric misfit")
    assert "3 trials of mean have no misfit" in outcome.stderr
    path = c2b.trials().predictions.dropna().iloc[0]
    content = bytearray(path.read_bytes())
    content[len(content) // 2 :] = bytes(len(content) - len(content) // 2)
    path.write_bytes(content)
    with pytest.raises(c2b.BenchError, match="damaged"):
        c2b.leaderboard(metric=lambda prediction, truth: 0)


def test_coverage_is_best_nearest_its_nominal_value(stocked, bench):
    Path("mine.py").write_text(DRAWING)
    models = " ".join(f"--model mine.py:{name}" for name in ("Narrow", "Fair", "Wide"))
    assert "uncertainty" in bench(f"run --problem elliptic --sizes 48 --seeds 1 {models}").stdout
    assert bench.frame("leaderboard --metric coverage").model.tolist() == ["Fair", "Wide", "Narrow"]
    assert bench.frame("leaderboard --metric crps").model.tolist() == ["Fair", "Narrow", "Wide"]
