"""A user's own model: what is kept of it, how it is tuned, and what it cannot do to other trials."""

import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray

import pdebench_c2b as c2b
from pdebench_c2b.bench.metrics import relative_errors
from pdebench_c2b.results.store import Store

HEAT = "datasets/heat-mesh64.h5"
RUN = "run --problem heat --sizes 16 --seeds 1"
TIKHONOV = """
import os, time
from dataclasses import dataclass
import numpy as np

@dataclass
class Tikhonov:
    penalty: float = 1e-3

    def fit(self, train, seed):
        x, y = train.observation, train.target
        self.map = np.linalg.solve(x.T @ x + self.penalty * np.eye(x.shape[1]), x.T @ y)
        self.training_curves = {"loss": [0.5 ** step for step in range(1000)], "held out": {10: 0.3}}

    def predict(self, observation):
        return observation @ self.map

    def state_dict(self):
        return {"weights": {"map": self.map}, "shape": self.map.shape, "note": "text", "top": float("inf")}

    def load_state_dict(self, state):
        assert (state["shape"], state["note"], state["top"]) == (state["weights"]["map"].shape, "text", np.inf)
        self.map = state["weights"]["map"]

    def finetune(self, train, seed):
        child = type(self)(self.penalty)
        child.fit(train, seed)
        return child
"""
NETWORK = """
import math
from torch import nn
import pdebench_c2b as c2b

def build(observation, target, width=16):
    return nn.Sequential(nn.Linear(observation[0], width), nn.GELU(), nn.Linear(width, math.prod(target)))

Net = c2b.from_torch(build)
"""


@pytest.fixture
def write(stocked, monkeypatch):
    monkeypatch.setattr("pdebench_c2b.api.plot_leaderboard", lambda *_: None)
    return lambda more="": (stocked / "mine.py").write_text(TIKHONOV + more)


def test_kept_predictions_and_models_are_those_that_were_scored(write, bench, small):
    write()
    error = bench.frame(f"{RUN} --model mine.py:Tikhonov --noise 1% --keep predictions,models").error.item()
    trial, data = c2b.trials().iloc[0], small("heat-mesh64")
    with xarray.open_dataset(trial.predictions) as kept:
        assert kept.prediction.dims == ("sample", "x")
        prediction, observation = kept.prediction.values, kept.observation.values
        np.testing.assert_array_equal(kept.target, data.test.target)
    assert relative_errors(prediction, data.test.target, data.target_grid)["l2"].mean() == pytest.approx(
        error
    )
    loaded = c2b.load_checkpoint(trial.checkpoint, "mine.py:Tikhonov")
    np.testing.assert_array_equal(loaded.predict(observation), prediction)
    loss = trial.training_curves["loss"]
    assert (len(loss), loss[0], max(loss), trial.training_curves["held out"]) == (200, 1, 999, {10: 0.3})


def test_keeping_later_trains_again_only_what_lacks_its_files(write, bench):
    bench(f"{RUN} --model ridge")
    assert "0 stored, 1 to run" in bench(f"{RUN} --model ridge --keep models").stderr
    assert "1 stored, 0 to run" in bench(f"{RUN} --model ridge --keep Models").stderr


def test_a_users_checkpoint_loads_only_with_its_class_named(write, bench, small):
    write("\nclass Other(Tikhonov):\n    def predict(self, observation): return 2 * observation @ self.map\n")
    bench(f"train --model 'mine.py:Tikhonov(penalty=1e-5)' --dataset {HEAT} --out a.safetensors")
    assert "penalty=1e-05" in bench("info a.safetensors").stdout
    bench.refuses(f"predict a.safetensors {HEAT} --out p.npy", "name its class")
    bench.refuses(f"predict a.safetensors {HEAT} --out p.npy --model mine.py:Other", "does not repeat")
    bench("finetune a.safetensors --model mine.py:Tikhonov --problem heat --mesh 127 --out b.safetensors")
    bench(f"predict b.safetensors {HEAT} --model mine.py:Tikhonov --out p.npy")
    fine = small("heat-mesh127")
    assert relative_errors(np.load("p.npy"), fine.target, fine.target_grid)["l2"].max() < 0.1


@pytest.mark.parametrize(
    ("members", "phrase"),
    [
        (
            "def state_dict(self): return {}\n    def load_state_dict(self, state): self.map = np.eye(64)",
            "does not repeat",
        ),
        ("def state_dict(self): return {'model': self}", "cannot hold the Flawed in state.model"),
    ],
)
def test_a_state_that_would_not_bring_the_model_back_is_refused(write, bench, members, phrase):
    write(f"\nclass Flawed(Tikhonov):\n    {members}\n")
    bench.refuses(f"train --model mine.py:Flawed --dataset {HEAT} --out a.safetensors", phrase)
    assert not Path("a.safetensors").exists()


def test_a_model_that_cannot_be_kept_is_refused_before_it_trains(write, bench):
    write("\nclass Bare:\n    def fit(*_): raise SystemExit\n    predict = fit\n")
    bench.refuses(f"{RUN} --model mine.py:Bare --keep models", "state_dict")


def test_a_wrapped_module_is_kept_and_fine_tuned_for_free(write, small):
    write(NETWORK)
    first = c2b.train("mine.py:Net(steps=400,width=24)", HEAT, out="a.safetensors")
    curve = list(first.model.training_curves["loss"].values())
    assert curve[-1] < curve[0] / 3
    moved = c2b.finetune(
        "a.safetensors", "datasets/heat-mesh127.h5", model="mine.py:Net", out="b.safetensors"
    )
    test = small("heat-mesh127").test
    prediction = c2b.predict("b.safetensors", test.observation, model="mine.py:Net")
    np.testing.assert_array_equal(prediction, moved.predict(test.observation))
    assert relative_errors(prediction, test.target, test.target_grid)["l2"].mean() < 0.25
    before, after = (each.model.state["module.0.weight"].ravel() for each in (first, moved))
    assert before.size == 24 * 64
    assert np.corrcoef(before, after)[0, 1] > 0.5


def test_a_search_stays_inside_its_samples_and_ends_as_the_winner_would(write, bench):
    write(
        "\nclass Spy(Tikhonov):\n    def fit(self, train, seed):\n        time.sleep(0.1)\n"
        "        print(len(train), self.penalty, train.target.sum(), file=open('fits.txt', 'a'))\n"
        "        assert self.penalty != 7\n        super().fit(train, seed)\n"
    )
    frame = bench.frame(
        f"{RUN} --model 'mine.py:Spy(penalty=100|1e-6|7)' --model 'mine.py:Spy(penalty=1e-6)'"
    )
    rows = frame.set_index("model")
    searched, plain = rows.loc["Spy(penalty=100.0|1e-06|7.0)"], rows.loc["Spy(penalty=1e-06)"]
    assert (searched.error, searched.fit_seconds > 0.4) == (plain.error, True)
    fits = np.loadtxt("fits.txt")
    assert fits[:, :2].tolist() == [[12, 100], [12, 1e-6], [12, 7], [16, 1e-6], [16, 1e-6]]
    assert len(set(fits[:3, 2])) == 1
    assert any(each.startswith("penalty=1e-06; penalty=7.0 failed") for each in c2b.trials().choice)


def test_a_search_is_the_same_from_python_a_study_file_and_its_own_label(write, bench):
    Path("study.toml").write_text('models = [{name = "nearest", neighbours = {tune = [1, 9]}}]')
    tuned = c2b.tuned("nearest", neighbours=[1, 9])
    (label,) = c2b.run(tuned, "heat", sizes=16, seeds=1, workers=1, keep="models").model
    for options in "--config study.toml", f"--model '{label}'":
        assert "1 stored" in bench(f"{RUN} {options}").stderr
    trial = c2b.trials().iloc[0]
    assert trial.choice == f"neighbours={c2b.load_checkpoint(trial.checkpoint).model.neighbours}"


@pytest.mark.parametrize(
    ("model", "phrase"),
    [
        ("nearest(neighbours=1|x)", "cannot be 'x'"),
        ("ridge(alpha=1|2)", "no setting"),
        ("nearest(neighbours=1|)", "''"),
    ],
)
def test_every_candidate_is_checked_first(write, bench, model, phrase):
    bench.refuses(f"{RUN} --model '{model}'", phrase)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_hanging_model_is_stopped_and_named_and_the_others_go_on(write, bench, workers):
    write(
        "\nclass Hang(Tikhonov):\n    def fit(*_):\n"
        "        open('pid', 'w').write(str(os.getpid()))\n        time.sleep(90)\n"
    )
    started = time.monotonic()
    outcome = bench(f"{RUN} --model mine.py:Hang --model mean --time-limit 3 --workers {workers}", code=1)
    assert time.monotonic() - started < 60
    assert "Hang failed on heat at n = 16: It ran past the time limit of 3 s" in outcome.stderr
    assert bench.frame("leaderboard").set_index("model").failed.to_dict() == {"mean": 0, "Hang": 1}
    assert not psutil.pid_exists(int(Path("pid").read_text()))


def test_a_stored_result_outlives_a_failure_to_repeat_it(write, bench):
    error = bench.frame(f"{RUN} --model kernel").error.item()
    bench(f"{RUN} --model kernel --keep models --time-limit 1e-6", code=1)
    assert bench.frame("leaderboard").error.item() == error


@pytest.mark.parametrize("how", ["one worker", "two workers", "no fork"])
def test_no_trial_sees_the_state_of_another(write, bench, how, monkeypatch):
    write(
        "\nclass Hoarder(Tikhonov):\n    seen = []\n    def fit(self, train, seed):\n"
        "        assert not self.seen and not hasattr(np, 'smuggled') and 'SMUGGLED' not in os.environ\n"
        "        self.seen.append(train)\n        np.smuggled = os.environ['SMUGGLED'] = 'yes'\n"
        "        os.chdir('datasets')\n        super().fit(train, seed)\n"
    )
    if how == "no fork":
        monkeypatch.setattr("pdebench_c2b.runtime.isolation._can_fork", lambda: False)
    sizes, workers = ("4,8" if how == "no fork" else "3,4,8"), 1 + (how == "two workers")
    bench(f"run --problem heat --model mine.py:Hoarder --sizes {sizes} --seeds 1 --workers {workers}")
    assert len(Store(Path("results")).results()) == len(sizes.split(","))
    assert not hasattr(np, "smuggled")


def test_debugging_runs_here_and_keeps_its_numbers_off_the_leaderboard(write, bench):
    write("\nclass Here(Tikhonov):\n    def predict(*_): raise ZeroDivisionError(os.getpid())\n")
    with pytest.raises(ZeroDivisionError, match=str(psutil.Process().pid)):
        c2b.run(["ridge", "mine.py:Here"], "heat", sizes=8, seeds=1, debug=True)
    bench.refuses("leaderboard", "no results")
    assert sys.stdout is not sys.stderr


def test_the_model_is_told_the_noise_that_was_added(write, bench):
    write(
        "\nclass Told(Tikhonov):\n    def fit(self, train, seed):\n        super().fit(train, seed)\n"
        "        self.choice = train.noise, train.provenance.noise\n"
    )
    bench(f"{RUN} --model mine.py:Told --noise 0,0.07")
    assert sorted(c2b.trials().choice) == ["(0.0, 0.0)", "(0.07, 0.07)"]


def test_a_model_that_stops_after_some_test_samples_is_not_ranked(write, bench):
    write("\nclass Slow(Tikhonov):\n    test_samples = 5\n")
    rows = bench.frame(f"{RUN} --model mine.py:Slow --model mean").set_index("model")
    assert rows.test_samples.to_dict() == {"Slow": 5, "mean": 12}
    assert (np.isnan(rows["rank"]["Slow"]), rows["rank"]["mean"]) == (True, 1)
    assert "first 5 test samples" in bench("leaderboard").stdout


def test_learned_numbers_are_counted_apart_from_stored_samples(write, bench):
    rows = bench.frame(f"{RUN} --model ridge --model nearest").set_index("model")
    assert (rows.parameters["ridge"], rows.stored_values["ridge"]) == (64 * 64 + 64, 0)
    assert rows.stored_values["nearest"] == 16 * (64 + 64)
    assert rows.parameters["nearest"] < 16 * 64


def test_a_method_sample_that_means_something_else_is_left_alone(write, bench):
    write("\nclass Encoder(Tikhonov):\n    def sample(self, count): raise ValueError\n")
    assert bench.frame(f"{RUN} --model mine.py:Encoder").crps.isna().all()


def test_a_model_with_its_own_torch_loop_takes_new_settings_for_a_fine_tuning(write, bench, root):
    model = f"{root}/examples/own_loop.py:Convolutional"
    c2b.train(f"{model}(steps=5)", "datasets/elliptic-mesh10.h5", out="a.safetensors")
    moved = c2b.finetune(
        "a.safetensors", "datasets/elliptic-mesh20.h5", model=f"{model}(steps=3)", out="b.safetensors"
    )
    assert len(moved.model.training_curves["loss"]) == 3
    predict = "predict b.safetensors datasets/elliptic-mesh20.h5 --out p.npy --model"
    bench.refuses(f"{predict} '{model}(steps=7)'", "trained with steps=3")
    bench(f"{predict} {model}")
    assert np.load("p.npy").shape == (60, 20, 20)


def test_a_forgotten_eval_fails_and_is_forgotten_once_it_is_mended(write, bench):
    normalized = """
import torch
class Normalized:
    def fit(self, train, seed):
        self.network = torch.nn.BatchNorm1d(64)
        self.training_curves = {"loss": [self.network(torch.tensor(train.observation).float()).square().mean()]}
    def predict(self, observation):
        return self.network(torch.tensor(observation).float())
"""
    write(normalized)
    assert "call .eval()" in bench(f"{RUN} --model mine.py:Normalized", code=1).stderr
    write(normalized.replace("return self.network", "return self.network.eval()"))
    assert bench.frame(f"{RUN} --model mine.py:Normalized").model.tolist() == ["Normalized"]
