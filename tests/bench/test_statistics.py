import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from pdebench_c2b.bench.statistics import half_width, is_better, power_law_slope, ranks, theory_slope


@given(st.integers(0, 1000), st.integers(2, 8))
def test_intervals_and_tests_agree_with_scipy(seed, count):
    rng = np.random.default_rng(seed)
    ours, theirs = np.exp(rng.normal([[0], [0.4]], 0.3, (2, count)))
    low, high = scipy.stats.ttest_1samp(ours, 0).confidence_interval()
    assert half_width(list(ours)) == pytest.approx((high - low) / 2)
    paired = scipy.stats.ttest_rel(np.log(theirs), np.log(ours))
    assert is_better(dict(enumerate(ours)), dict(enumerate(theirs))) == (
        paired.pvalue < 0.05 and paired.statistic > 0
    )


def test_pairing_separates_what_the_intervals_cannot_and_ties_stay_ties():
    base = np.array([1.0, 2.0, 4.0, 8.0, 3.0])
    errors = [base * 1.02, base, base * 1.02 * [1.001, 0.999, 1.001, 0.999, 1], base * 9]
    assert ranks([dict(enumerate(each)) for each in errors]) == [(2, True), (1, False), (2, True), (4, False)]


def test_few_or_scattered_seeds_do_not_lift_a_model():
    best, second = {0: 0.30, 1: 0.31, 2: 0.30}, {0: 0.40, 1: 0.41, 2: 0.41}
    scattered = {0: 0.35, 1: 0.55}
    assert not is_better(best, scattered)
    assert ranks([best, second, scattered]) == [(1, True), (2, True), (2, True)]


@given(st.integers(0, 1000))
def test_on_the_same_seeds_ranks_follow_the_mean_errors(seed):
    rng = np.random.default_rng(seed)
    errors = np.exp(rng.normal(rng.normal(0, 0.3, (8, 1)), rng.choice([0.01, 0.5], (8, 1)), (8, 3)))
    errors = errors[errors.mean(axis=1).argsort()]
    places = [place for place, _ in ranks([dict(enumerate(each)) for each in errors])]
    assert places == sorted(places)


def test_rounding_errors_and_trifling_gains_tie():
    assert ranks([{0: 0.1, 1: 0.2}, {0: 0.1001, 1: 0.2002}]) == [(1, True), (1, True)]
    assert ranks([{0: 1e-15, 1: 1.1e-15}, {0: 3e-14, 1: 3.1e-14}]) == [(1, True), (1, True)]


def test_a_slope_is_recovered_within_its_interval():
    rng = np.random.default_rng(0)
    curve = {n: dict(enumerate(n**-0.7 * np.exp(rng.normal(0, 0.05, 5)))) for n in (10, 30, 100, 300)}
    slope, low, high = power_law_slope(curve)
    assert low < -0.7 < high
    assert low < slope < high < low + 0.1
    assert theory_slope(4) == pytest.approx(-1 / 6)


@pytest.mark.parametrize("seeds", [2, 5])
def test_the_slopes_interval_covers_the_truth_95_times_in_100(seeds):
    rng = np.random.default_rng(0)
    curves = [
        {n: dict(enumerate(n**-0.7 * rng.normal(1, 0.1, seeds))) for n in (10, 30, 100)} for _ in range(1000)
    ]
    assert np.mean([low < -0.7 < high for _, low, high in map(power_law_slope, curves)]) == pytest.approx(
        0.95, abs=0.02
    )


@pytest.mark.parametrize("errors", [[1e-13, 3e-14, 1e-14], [0.1, 1e-3, 1e-14], [0.1, 0.01]])
def test_no_slope_on_the_floor_or_from_two_sizes(errors):
    assert power_law_slope({10**k: {0: error, 1: error} for k, error in enumerate(errors)}) is None
