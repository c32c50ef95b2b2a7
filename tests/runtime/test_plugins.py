import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.svm import SVR
from torch import nn

import pdebench_c2b as c2b
from pdebench_c2b.bench.model_spec import ModelSpec

RUN = "run --problem elliptic --sizes 16 --seeds 2"
MODEL = """
import numpy as np
{imports}

class Mine:
    def fit(self, train, seed):
        print("fitting")
        self.seed, self.mean = seed, train.target.mean(axis=0)

    def predict(self, observation):
        mean = np.stack([self.mean] * len(observation))
        {last}
"""


def write_model(path, last="return mean", imports=""):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(MODEL.format(imports=imports, last=last))


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_file_runs_on_workers_and_an_edit_gives_new_trials(stocked, bench):
    write_model("my models/mine.py", "return mean * FACTOR", "from my_constants import FACTOR")
    constants, line = stocked / "my models" / "my_constants.py", f"{RUN} --model 'my models/mine.py:Mine'"
    constants.write_text("FACTOR = 1\n")
    frame = bench.frame(f"{line} --workers 2")
    assert (frame.model.item(), frame.error.item()) == ("Mine", frame.mean_error.item())
    constants.write_text('"""A comment changes nothing."""\nFACTOR = 1  # at all\n')
    assert "2 stored" in bench(line).stderr
    constants.write_text("FACTOR = 2\n")
    bench.refuses(line, "my_constants was edited", "reload")
    importlib.reload(sys.modules["my_constants"])
    frame = bench.frame(line)
    assert list(frame.error > 0.8) == [False, True]
    assert list(frame.model) == [f"Mine@{version}" for version in frame.version]


def test_a_module_and_an_entry_point_are_found_and_followed(stocked, bench):
    write_model("a_lab/models.py")
    (stocked / "a_lab" / "__init__.py").touch()
    info = stocked / "a_lab-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: a_lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[pdebench_c2b.models]\nlab-net = a_lab.models:Mine\n"
        "[pdebench_c2b.problems]\nlab-heat = pdebench_c2b.problems.heat:Heat\n"
    )
    sys.path.append(str(stocked))
    assert set(bench.frame(f"{RUN} --model a_lab.models:Mine --model LAB-NET").model) == {"Mine", "lab-net"}
    assert "lab-net" in bench("list").stdout
    assert bench("generate lab-heat --train 2 --test 1").stdout == "datasets/lab-heat-mesh64.h5\n"
    write_model("a_lab/models.py", "return mean * 0")
    importlib.reload(sys.modules["a_lab.models"])
    assert bench.frame(f"{RUN} --model a_lab.models:Mine").error.max() == 1


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("return self.mean", "shape (10, 10); it must return (12, 10, 10)"),
        ("return mean.reshape(12, 100)", "shape (12, 100)"),
        ("return None", "real numbers"),
        ("return mean * (np.nan if self.seed else 1)", "diverged"),
        ("raise SystemExit(0)", "SystemExit"),
        ("return 1 / 0", "ZeroDivisionError: division by zero (bad.py, line 12)"),
    ],
)
def test_a_failing_model_is_shown_as_failed_and_stops_no_other(stocked, bench, last, cause):
    write_model("bad.py", last)
    assert cause in bench(f"{RUN} --model bad.py:Mine --model ridge", code=1).stderr
    frame = bench.frame("leaderboard").set_index("model")
    assert frame.failed["Mine"] >= 1
    assert frame.error.isna().to_dict() == {"ridge": False, "Mine": True}
    assert cause in bench("leaderboard").stdout
    with pytest.raises(c2b.TrialsFailedError) as raised:
        c2b.run("bad.py:Mine", "elliptic", sizes=16, seeds=2, workers=1)
    assert len(raised.value.leaderboard) == 2


def test_a_model_that_changes_its_arguments_harms_no_other(stocked):
    class Vandal:
        def fit(self, train, seed):
            train.observation[:], train.target[:] = 0, 0
            train.target_grid.axes[0].weights[:5] = 1e-9

        def predict(self, observation):
            observation[:] = 0
            return np.ones((len(observation), 10, 10))

    options = {"sizes": 16, "seeds": 2, "workers": 1}
    together = c2b.run([Vandal, "ridge"], "elliptic", **options).set_index("model")
    alone = c2b.run("ridge", "elliptic", results_dir="alone", **options)
    assert together.error["ridge"] == alone.error.item()
    assert set(together.mean_error) == {alone.mean_error.item()}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Other: ...", "no class 'Mine'; it has Other"),
        ("class Mine: ...", "no method fit"),
        ("class Mine(", "SyntaxError"),
        ("class Mine:\n  def __init__(self, k): ...\n  fit = predict = print", "without arguments"),
    ],
)
def test_a_file_without_a_usable_model_is_refused(empty, bench, source, message):
    (empty / "mine.py").write_text(source)
    bench.refuses("run --model mine.py:Mine", message)
    assert not (empty / "datasets").exists()


def test_a_class_cannot_pass_as_a_built_in_model():
    assert ModelSpec.of(type("Ridge", (), {"fit": print, "predict": print})).name == "user-Ridge"


def test_wrapped_regressors_and_modules_learn(stocked):
    module = nn.Sequential(nn.Flatten(), nn.Linear(100, 100))
    models = [c2b.from_sklearn(Ridge(1e-8), "sk"), c2b.from_sklearn(SVR()), c2b.from_torch(module)(steps=200)]
    frame = c2b.run(models, "elliptic", sizes=48, seeds=1, workers=1)
    assert set(frame.model) == {"sk", "SVR", "Sequential(steps=200)"}
    assert (frame.error < frame.mean_error / 2).all()


def test_the_example_problem_matches_the_published_values(root, public_data):
    problem = c2b.get_problem(f"{root}/examples/aristoff_bangerth.py:AristoffBangerth")
    blocks = np.ones(64)
    blocks[[9, 10, 17, 18]], blocks[[45, 46, 53, 54]] = 0.1, 10
    expected = np.loadtxt(public_data / "aristoff_bangerth_z_hat.txt").ravel()
    assert np.linalg.norm(problem.observe(np.log(blocks)[None]).ravel() - expected) < 1.5e-3 * np.linalg.norm(
        expected
    )


def test_an_edited_problem_does_not_reuse_its_old_data(empty, bench, root):
    path = Path(shutil.copy(root / "examples" / "aristoff_bangerth.py", "mine.py"))
    bench("check --problem mine.py:AristoffBangerth")
    line = "run --problem mine.py:AristoffBangerth --model mean --train 8 --test 4 --sizes 8 --seeds 1"
    assert bench.frame(line).problem.item() == "aristoff-bangerth"
    path.write_text(path.read_text().replace("source=10", "source=20"))
    bench.refuses(line, "problem_version", "--force")
