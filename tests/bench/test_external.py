from pathlib import Path

import numpy as np
import pandas
import pytest
from scipy.io import loadmat, savemat

import pdebench_c2b as c2b

STUDY = "--problem elliptic --sizes 8,16 --seeds 2 --noise 0.02 --label-noise 0.01 --missing 0.2"
NEAREST = """
import numpy as np

def nearest(observation, target, asked):
    distances = ((asked[:, None] - observation) ** 2).sum(axis=(2, 3))
    return target[distances.argmin(axis=1)] + asked

class Here:
    def fit(self, train, seed): self.train = train
    def predict(self, asked): return nearest(self.train.observation, self.train.target, asked)
"""
SAVERS = {
    ".npy": np.save,
    ".npz": lambda path, values: np.savez(path, prediction=values, seconds=1.0),
    ".mat": lambda path, values: savemat(path, {"guess": values}),
    ".csv": lambda path, values: np.savetxt(path, values.reshape(len(values), -1), delimiter=","),
}


@pytest.fixture
def exported(stocked, bench, monkeypatch):
    monkeypatch.setattr("pdebench_c2b.api.plot_leaderboard", lambda *_: None)
    Path("ours").mkdir()
    return lambda options=STUDY: [Path(line) for line in bench(f"export-trials {options}").stdout.split()]


def predict(path, suffix=".npy", shift=0.0):
    arrays, names = (loadmat if path.suffix == ".mat" else np.load)(path), {}
    exec(NEAREST, names)
    asked = arrays["test_observation" + "_filled" * ("test_observation_filled" in arrays)]
    prediction = names["nearest"](arrays["train_observation"], arrays["train_target"], asked)
    SAVERS[suffix](Path("ours", path.stem + suffix), prediction + shift)


@pytest.mark.parametrize("form", ["npz", "mat"])
def test_a_method_scores_elsewhere_exactly_as_it_does_here(exported, bench, form):
    paths = exported(f"{STUDY} --format {form}")
    for path, suffix in zip(paths, 2 * [*SAVERS], strict=True):
        predict(path, suffix)
    bench("score trials ours --name There")
    Path("mine.py").write_text(NEAREST)
    frame = bench.frame(f"run {STUDY} --model mine.py:Here").sort_values(["missing", "n"])
    here, there = frame[~frame.external], frame[frame.external]
    assert set(there.model) == {"There [external]"}
    for column in "error", "ci_high", "mean_error", "seeds":
        np.testing.assert_allclose(there[column], here[column], rtol=1e-12)
    assert there.fit_seconds.isna().all()


def test_an_exported_trial_holds_no_test_target(exported, small):
    arrays = np.load(exported()[0])
    assert {name for name in arrays if name.startswith("test")} == {"test_observation"}
    assert not np.isin(small("elliptic-mesh10").test.target, arrays["train_target"]).any()


def test_other_predictions_under_the_same_name_are_another_version(exported):
    paths = exported("--problem elliptic --sizes 8 --seeds 2")
    predict(paths[0])
    assert c2b.score("trials", "ours", "ridge").model.tolist() == ["user-ridge [external]"]
    predict(paths[1])
    assert c2b.score("trials", "ours", "ridge")[["version", "seeds"]].to_numpy().tolist() == [["1", 2]]
    predict(paths[1], shift=0.5)
    assert sorted(c2b.score("trials", "ours", "ridge").version) == ["1", "2"]
    assert len(c2b.leaderboard(metric="misfit")) == 2


@pytest.mark.parametrize(
    ("values", "phrase"),
    [(np.ones((11, 10, 10)), "must hold (12, 10, 10)"), (np.full((12, 100), np.nan), "finite")],
)
def test_one_bad_file_stores_nothing(exported, bench, values, phrase):
    first, second = exported("--problem elliptic --sizes 8 --seeds 2")
    predict(first)
    np.save(f"ours/{second.stem}.npy", values)
    bench.refuses("score trials ours --name There", second.stem, phrase)
    bench.refuses("leaderboard", "no results")


def test_predictions_are_never_scored_on_other_data(exported, bench):
    predict(*exported("--problem elliptic --sizes 8 --seeds 1"))
    Path("datasets").rename("moved")
    bench("generate elliptic --train 50 --test 12")
    bench.refuses("score trials ours --name There", "moved or changed")
    assert len(bench.frame("score trials ours --name There --data-dir moved")) == 1


def test_numbered_columns_may_come_in_any_order(exported):
    (path,) = exported("--problem elliptic --sizes 8 --seeds 1")
    table = pandas.DataFrame(np.random.default_rng(0).random((12, 100))).add_prefix("cell")
    for columns in table.columns, sorted(table.columns):
        table[columns].to_csv(f"ours/{path.stem}.csv", index=False)
        assert c2b.score("trials", "ours", "There").version.tolist() == ["1"]
