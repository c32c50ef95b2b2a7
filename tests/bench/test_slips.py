"""What a new user gets wrong must not end as a wrong number."""

import pytest
import torch
from torch import nn

import pdebench_c2b as c2b
from pdebench_c2b.bench.metrics import relative_errors

SCALED = """
class Scaled:
    def fit(self, train, seed):
        self.mean = {factor} * train.target.mean(axis=0)

    def predict(self, observation):
        return self.mean[None].repeat(len(observation), axis=0)
"""
RUN = "run --problem elliptic --model mine.py:Scaled --sizes 8 --seeds 2"


def test_an_edited_model_shows_its_version_in_every_table(stocked, bench):
    (stocked / "mine.py").write_text(SCALED.format(factor=1))
    first = bench.frame(f"{RUN} --noise 5%")
    assert first.model.tolist() == ["Scaled"]
    (stocked / "mine.py").write_text(SCALED.format(factor=2))
    second = bench.frame(RUN)
    old, new = (f"Scaled@{each.version.item()}" for each in (first, second))
    assert bench.frame("leaderboard --model mine.py:Scaled").model.tolist() == [new, old]

    (stocked / "mine.py").write_text(SCALED.format(factor=1))
    assert f"The present code of Scaled is {old}" in bench(f"{RUN} --noise 5%").stderr


@pytest.mark.parametrize("option", ["--noise 5", "--noise 0.01,1", "--label-noise 2"])
def test_a_percentage_without_its_sign_is_refused(empty, bench, option):
    bench.refuses(f"run {option}", "may mean", "00%", code=2)


def test_the_reference_alone_says_that_it_found_no_results(empty, bench):
    assert "no results in typo" in bench("leaderboard --reference --model mean --results-dir typo").stderr


class Bare(nn.Module):
    def __init__(self, draw=torch.randn):
        super().__init__()
        self.layer, self.gains = nn.Linear(100, 100), nn.Parameter(draw(100))

    def forward(self, observation):
        return self.layer(observation.flatten(1)) * self.gains


def test_weights_that_no_seed_would_draw_are_refused():
    with pytest.raises(c2b.BenchError, match=r"draws gains of Bare.*from_torch\(lambda"):
        c2b.from_torch(Bare())


@pytest.mark.parametrize("module", [Bare(torch.ones), lambda *shapes: Bare()], ids=["constant", "function"])
def test_constant_weights_or_a_function_serve_instead(module):
    c2b.check_model(c2b.from_torch(module)(steps=3))


def test_a_wrapped_model_takes_the_name_of_its_variable(stocked, bench):
    (stocked / "net.py").write_text(
        "import pdebench_c2b as c2b\nfrom torch import nn\n"
        "Raw = nn.Flatten\nMine = c2b.from_torch(nn.Sequential(nn.Flatten(), nn.Linear(100, 100)))\n"
    )
    frame = bench.frame("run --problem elliptic --model net.py:Mine(steps=2) --sizes 8 --seeds 1")
    assert frame.model.tolist() == ["Mine(steps=2)"]
    bench.refuses("check --model net.py:Raw", "from_torch")


@pytest.mark.parametrize(("returned", "failures"), [("self", 0), ("None", 1)])
def test_a_finetuning_in_place_spoils_no_other_row(stocked, bench, returned, failures):
    finetune = (
        f"\n    def finetune(self, train, seed):\n        self.fit(train, seed)\n        return {returned}\n"
    )
    (stocked / "mine.py").write_text(SCALED.format(factor=1) + finetune)
    line = "transfer --problem elliptic --to-mesh 20 --model mine.py:Scaled --sizes 8 --seeds 1"
    failed = bench.frame(line, code=failures).set_index("model").failed.to_dict()
    assert failed == {"Scaled": 0, "Scaled+interpolate": 0, "Scaled+finetune": failures}
    assert ("finetune must return a new model" in bench("leaderboard").stdout) == bool(failures)


def test_a_small_dataset_under_the_standard_name_is_shown_as_such(stocked, bench):
    run = "run --problem heat --model mean --sizes 8 --seeds 1"
    assert "non-standard data (48 training and 12 test samples)" in bench(run).stdout
    assert bench.frame(run)[["train_samples", "test_samples"]].to_numpy().tolist() == [[48, 12]]
    standard = bench(f"{run} --data-dir standard").stdout
    assert "non-standard" not in standard
    assert "Discretization error of the data: 0.0024%" in standard


def test_no_noise_is_added_to_an_imported_test_set(stocked, bench, small):
    data = small("heat-mesh64")
    arrays = {"u": data.test.observation, "a": data.test.target, "x": data.target_grid.axes[0].points}
    grids = {"observation_coordinates": "x", "target_coordinates": "x"}
    measured = c2b.import_dataset(arrays, observation="u", target="a", test=12, out="measured.h5", **grids)
    frame = c2b.run("ridge", "heat", test_dataset=measured, noise=0.3, sizes=48, seeds=1, workers=1)
    assert list(c2b.leaderboard().test_noise) == [0.3, 0]  # the simulated test samples keep theirs
    prediction = c2b.train("ridge", "datasets/heat-mesh64.h5", noise=0.3).predict(arrays["u"])
    assert frame.error.item() == pytest.approx(
        relative_errors(prediction, arrays["a"], data.target_grid)["l2"].mean()
    )
    assert (frame.noise.item(), frame.test_noise.item()) == (0.3, 0)
    assert "with no noise added" in bench("leaderboard").stdout


@pytest.mark.parametrize("text", ["", "# later", "[[sweep]]"])
def test_an_empty_study_file_starts_nothing(empty, bench, text):
    (empty / "study.toml").write_text(text)
    bench.refuses("run --config study.toml", "nothing is set")


def test_a_checkpoint_is_not_called_a_damaged_dataset(stocked, bench):
    bench("train --model mean --problem heat --out mean.safetensors")
    assert "delete" not in bench.refuses("plot mean.safetensors", "is a checkpoint")
