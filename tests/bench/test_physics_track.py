from pathlib import Path

import numpy as np
import pytest

import pdebench_c2b as c2b

MODELS = """
import numpy as np

class Blind:
    def fit(self, train, seed):
        assert train.physics is None
        self.mean = train.target.mean(axis=0)

    def predict(self, observation):
        return np.array([self.mean] * len(observation))

class Solving:
    knows_the_pde = True

    def fit(self, train, seed):
        self.physics, self.targets = train.physics, train.target
        self.solved = self.physics.forward(train.target)
        assert train.latent is None and not hasattr(self.physics, "draw")
        assert np.linalg.norm(self.solved - train.observation) < 0.2 * np.linalg.norm(train.observation)

    def predict(self, observation):
        distances = [((self.solved - each) ** 2).reshape(len(self.solved), -1).sum(axis=1) for each in observation]
        guesses = self.targets[np.argmin(distances, axis=1)]
        for _ in range(3):
            self.physics.forward(guesses)
        return guesses

    def state_dict(self):
        return {"targets": self.targets, "solved": self.solved}

    def load_state_dict(self, state):
        vars(self).update(state)
"""


@pytest.fixture
def models(stocked, monkeypatch):
    monkeypatch.setattr("pdebench_c2b.api.plot_leaderboard", lambda *_: None)
    Path("mine.py").write_text(MODELS)


def test_each_track_is_ranked_apart_on_all_test_samples_and_solves_are_counted(models, bench):
    line = "run --problem elliptic --noise 1% --sizes 16 --seeds 1 --model ridge --model mine.py:Blind"
    printed = bench(f"{line} --model mine.py:Solving").stdout
    assert "best data-only: ridge" in printed.partition("physics track")[2]
    rows = bench.frame("leaderboard").set_index("model")
    columns = ["track", "rank", "test_samples", "fit_solves", "predict_solves"]
    assert rows[columns].T.to_dict("list") == {
        "ridge": ["data", 1, 12, 0, 0],
        "Blind": ["data", 2, 12, 0, 0],
        "Solving": ["physics", 1, 12, 16, 3],
    }
    assert 0 < rows.floor["ridge"] < rows.error.min()
    assert "estimated floor" in printed


def test_the_floor_follows_the_test_noise_and_is_unknown_for_lost_sensors(models, bench):
    rows = bench.frame(
        "run --problem heat --noise 1% --test-noise 2% --missing 0.1 --sizes 8 --seeds 1 --model mean"
    )
    floors = rows.query("missing == 0").set_index("test_noise").floor
    assert floors[0.02] == pytest.approx(2 * floors[0.01], rel=0.05)  # the problem is linear
    assert rows.query("missing > 0").floor.isna().all()


def test_a_users_problem_has_a_physics_track_and_is_named_again_on_loading(models, bench, root):
    problem = f"{root}/examples/aristoff_bangerth.py:AristoffBangerth"
    options = f"--problem {problem} --train 8 --test 2 --sizes 8 --seeds 1 --keep models,predictions"
    assert bench.frame(f"run --model mine.py:Solving {options}").fit_solves.item() == 8
    trial, (dataset,) = c2b.trials().iloc[0], Path("datasets").glob("[aA]ristoff*")
    predict = f"predict {trial.checkpoint} {dataset} --model mine.py:Solving --out p.npy --extrapolate"
    bench.refuses(predict, "--problem FILE.py:Class")
    bench(f"{predict} --problem {problem}")
    assert len(np.load("p.npy")) == 10
    bench.refuses("leaderboard --metric misfit", "--problem FILE.py:Class")
    assert bench.frame(f"leaderboard --metric misfit --problem {problem}").error.item() > 0
