import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.results.ktc import class_score, classes, ktc_score


def disc(x, y, radius, cells=256):
    points = (np.arange(cells) + 0.5) / cells
    return np.clip(0.5 + cells * (radius - np.hypot(points[:, None] - x, points - y)), 0, 1)


def by_the_definition(prediction, truth):
    def blurred(image):
        return gaussian_filter(image, 80, mode="constant", radius=160)

    scores, whole = [], blurred(np.ones((256, 256)))
    for kind in 1, 2:
        x, y = 1.0 * (prediction == kind), 1.0 * (truth == kind)
        mx, my, xx, yy, xy = (blurred(each) / whole for each in (x, y, x * x, y * y, x * y))
        top = (2 * mx * my + 1e-4) * (2 * (xy - mx * my) + 9e-4)
        scores.append(np.mean(top / ((mx**2 + my**2 + 1e-4) * (xx - mx**2 + yy - my**2 + 9e-4))))
    return np.mean(scores)


def test_it_follows_the_definition():
    truth = classes(disc(0.3, 0.4, 0.15) - disc(0.7, 0.6, 0.1))
    guesses = (
        truth,
        0 * truth,
        np.roll(truth, 9, 0),
        truth.T,
        np.random.default_rng(0).integers(3, size=truth.shape),
    )
    scores = [class_score(guess, truth) for guess in guesses]
    assert scores == pytest.approx([by_the_definition(guess, truth) for guess in guesses], abs=1e-12)
    assert scores[0] == pytest.approx(1)


def test_a_class_that_is_rightly_absent_scores_one_and_nan_is_water():
    assert ktc_score(np.full((256, 256), np.nan), disc(0.5, 0.5, 0.3)) == pytest.approx(0.5, abs=1e-3)


def test_negative_is_resistive_and_a_coarse_mesh_scores_almost_the_same():
    assert classes(-disc(0.5, 0.5, 0.3)).max() == 1
    coarse, fine = (ktc_score(disc(0.5, 0.45, 0.17, n), disc(0.5, 0.5, 0.2, n)) for n in (64, 256))
    assert coarse == pytest.approx(fine, abs=2e-3)


@pytest.mark.parametrize("shape", [(64,), (8, 9), (8, 8, 2)])
def test_it_refuses_what_is_no_square_image(shape):
    with pytest.raises(BenchError, match="square images"):
        ktc_score(np.ones(shape), np.ones(shape))
