import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from pdebench_c2b.results.statistics import Estimate, compared, power_law_slope, theory_slope


def estimate(errors):
    """From errors as (seed, test sample), or one for each seed."""
    errors = np.reshape(errors, (len(errors), -1))
    return Estimate(dict(enumerate(errors.mean(axis=1))), errors.mean(axis=0))


def simulated(rng, seeds, samples, deviations):
    """Skewed errors with a true mean of 1, that vary with the seed, with the test sample and with both."""
    shapes = (seeds, 1), (1, samples), (seeds, samples)
    logs = (rng.normal(-(each**2) / 2, each, shape) for each, shape in zip(deviations, shapes, strict=True))
    return np.exp(sum(logs))


@given(st.integers(0, 1000), st.integers(2, 8))
def test_on_one_margin_intervals_and_tests_agree_with_scipy(seed, count):
    rng = np.random.default_rng(seed)
    ours, theirs = np.exp(rng.normal([[0], [0.4]], 0.3, (2, count)))
    low, high = scipy.stats.ttest_1samp(ours, 0).confidence_interval()
    assert estimate(ours).half_width == pytest.approx((high - low) / 2)
    assert estimate([ours, ours]).half_width == pytest.approx((high - low) / 2)
    paired = scipy.stats.ttest_rel(np.log(theirs), np.log(ours))
    is_behind = compared(estimate(ours), estimate(theirs)) == "behind"
    assert is_behind == (paired.pvalue < 0.05 and paired.statistic > 0)


SPREADS = {"seeds": (0.2, 0.1, 0.1), "test samples": (0.002, 0.5, 0.1), "both": (0.05, 0.5, 0.3)}


@pytest.mark.parametrize("varying", SPREADS)
@pytest.mark.parametrize(("seeds", "samples"), [(2, 512), (3, 32), (5, 512)])
def test_intervals_cover_the_true_error(seeds, samples, varying):
    rng = np.random.default_rng(0)
    runs = [estimate(simulated(rng, seeds, samples, SPREADS[varying])) for _ in range(2000)]
    coverage = np.mean([abs(each.mean - 1) < each.half_width for each in runs])
    assert 0.93 <= coverage <= (0.98 if seeds == 5 else 1)
    if varying == "test samples" and seeds == 5:
        assert np.mean([abs(each.mean - 1) < each.seed_width for each in runs]) < 0.3


@pytest.mark.parametrize("varying", SPREADS)
def test_equal_models_are_seldom_told_apart(varying):
    rng = np.random.default_rng(0)
    pairs = ([estimate(simulated(rng, 5, 128, SPREADS[varying])) for _ in range(2)] for _ in range(1000))
    assert np.mean([compared(*sorted(pair, key=lambda each: each.mean)) == "behind" for pair in pairs]) < 0.06


@pytest.mark.parametrize(
    ("best", "other", "expected"),
    [
        ([1, 2, 4], [1.02, 2.04, 4.08], "behind"),  # pairing separates what the intervals cannot
        ([1, 2, 4], [1.02, 1.98, 4.01], "tied"),
        ([1, 2, 4], [1.001, 2.002, 4.004], "tied"),
        ([1e-15, 2e-15, 1e-15], [3e-14, 3e-14, 4e-14], "tied"),
        ([0.39, 0.40], [0.50, 0.60], "too few seeds"),
        ([0.39, 0.40], [0.39, 0.40], "too few seeds"),
        ([0.39, 0.40, 0.39], [0.40, 0.60, 0.9], "too few seeds"),
        ([0.39, 0.40, 0.39], [0.9], "too few seeds"),
        ([0.39, 0.40], [0.78, 0.81], "behind"),
        ([[1, 1, 1]] * 5, [[0.9, 0.9, 1.5]] * 5, "tied"),  # one test sample makes the whole gap
    ],
)
def test_too_few_seeds_are_never_a_tie(best, other, expected):
    assert compared(estimate(best), estimate(other)) == expected


def test_a_slope_is_recovered_within_its_interval():
    rng = np.random.default_rng(0)
    curve = {n: estimate(n**-0.7 * np.exp(rng.normal(0, 0.05, 5))) for n in (10, 30, 100, 300)}
    slope, low, high = power_law_slope(curve)
    assert low < -0.7 < high
    assert low < slope < high < low + 0.1
    assert theory_slope(4) == pytest.approx(-1 / 6)


@pytest.mark.parametrize("varying", ["seeds", "test samples"])
@pytest.mark.parametrize("seeds", [2, 5])
def test_the_slopes_interval_covers_the_truth(seeds, varying):
    rng = np.random.default_rng(0)
    curves = (
        {n: estimate(n**-0.7 * simulated(rng, seeds, 64, SPREADS[varying])) for n in (10, 30, 100)}
        for _ in range(1000)
    )
    coverage = np.mean([low < -0.7 < high for _, low, high in map(power_law_slope, curves)])
    assert 0.93 <= coverage <= (0.98 if seeds == 5 else 1)


@pytest.mark.parametrize("errors", [[1e-13, 3e-14, 1e-14], [0.1, 1e-3, 1e-14], [0.1, 0.01]])
def test_no_slope_on_the_floor_or_from_two_sizes(errors):
    assert power_law_slope({10**k: estimate([error, error]) for k, error in enumerate(errors)}) is None
