from pathlib import Path

import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st

import pdebench_c2b as c2b
from pdebench_c2b.bench.protocol import scored_observations

RUN = "run --problem elliptic --sizes 24 --seeds 2 --noise 0.01"
SPIES = """
import numpy as np

class Filled:
    def fit(self, train, seed):
        print("fit", file=open("fits.txt", "a"))
        self.mean = train.observation.mean(axis=0)

    def predict(self, observation):
        return np.ones_like(observation) * (1 + (observation == self.mean).mean())

class Aware(Filled):
    handles_missing = True

    def predict(self, observation):
        return np.ones_like(observation) * (1 + np.isnan(observation).mean())
"""


@given(seed=st.integers(0, 99), shares=st.lists(st.floats(0.01, 0.9), min_size=2, max_size=2).map(sorted))
def test_each_sample_loses_its_share_and_larger_shares_hold_the_smaller(small, seed, shares):
    data = small("elliptic-mesh10")
    plain = scored_observations(data, seed, 0.01)
    few, many = (scored_observations(data, seed, 0.01, missing=share) for share in shares)
    assert (np.isnan(few).sum(axis=(1, 2)) == round(100 * shares[0])).all()
    assert np.isnan(many[np.isnan(few)]).all()
    np.testing.assert_array_equal(few[~np.isnan(few)], plain[~np.isnan(few)])
    assert len(np.unique(np.isnan(few), axis=0)) > 1

    shifts = scored_observations(data, seed, 0.01, outliers=shares[0]) - plain
    sizes = np.sqrt(np.mean(data.test.observation**2, axis=(1, 2), keepdims=True))
    assert ((shifts != 0).sum(axis=(1, 2)) == round(100 * shares[0])).all()
    np.testing.assert_allclose(np.abs(shifts / sizes)[shifts != 0], 3)


def test_one_fit_gives_every_curve_and_only_some_models_see_nan(stocked, bench):
    Path("spies.py").write_text(SPIES)
    options = "--test-noise 0,0.01,0.1 --missing 10%,0.3 --outliers 0.05 --keep predictions"
    frame = bench.frame(f"{RUN} --model spies.py:Filled --model spies.py:Aware {options}")
    assert len(Path("fits.txt").read_text().split()) == 4
    assert sorted(set(zip(frame.test_noise, frame.missing, frame.outliers, strict=True))) == [
        (0, 0, 0), (0.01, 0, 0), (0.01, 0, 0.05), (0.01, 0.1, 0), (0.01, 0.3, 0), (0.1, 0, 0),
    ]  # fmt: skip
    paths = c2b.trials().query("missing == 0.3 and seed == 1").predictions
    one, other = (xarray.load_dataset(path) for path in paths)
    np.testing.assert_allclose([one.prediction, other.prediction], 1.3)
    np.testing.assert_array_equal(one.observation, other.observation)


def test_corruption_hurts_and_leaves_the_plain_trial_as_it_was(stocked, bench):
    plain = bench.frame(f"{RUN} --model ridge").error.item()
    outcome = bench(f"{RUN} --model ridge --test-noise 0.05,0.2 --missing 0.2")
    assert "2 stored, 6 to run" in outcome.stderr
    assert "against test noise" in outcome.stdout
    curve = bench.frame("leaderboard").query("missing == 0").sort_values("test_noise").error
    assert curve.iloc[0] == plain
    assert curve.is_monotonic_increasing


@pytest.mark.parametrize("option", ["--missing 100%", "--outliers -0.1", "--test-noise nan"])
def test_an_impossible_level_is_refused(stocked, bench, option):
    bench.refuses(f"{RUN} --model ridge {option}", option.split()[0][2:].replace("-", "_"))
