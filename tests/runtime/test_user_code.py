"""Models and problems written in the ways that people write them get their own, right numbers."""

import importlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import pdebench_c2b as c2b
from pdebench_c2b.bench.model_spec import ModelSpec
from pdebench_c2b.bench.study import read_studies
from pdebench_c2b.models.classical.linear import Mean
from pdebench_c2b.problems.heat import Heat

RUN = "run --problem elliptic --sizes 8 --seeds 2"
SCALED = """
from pdebench_c2b.models.classical.linear import Mean
{}
class Scaled(Mean):
    def predict(self, observation):
        return FACTOR * super().predict(observation)
"""


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def errors(frame):
    return frame.set_index("model").error.to_dict()


def scaled_by(factor):
    class Scaled(Mean):
        def predict(self, observation):
            return factor * super().predict(observation)

    return Scaled


def test_a_class_without_a_file_is_run_again_and_kept_apart_from_its_namesakes(stocked, capsys):
    options = {"problems": "elliptic", "seeds": 1, "workers": 1}
    c2b.run(scaled_by(0), sizes=[4, 8], **options)
    assert errors(c2b.run(scaled_by(0), sizes=8, **options)) == {"Scaled": 1}
    assert capsys.readouterr().err.count(" 0 stored") == 2
    frame = c2b.run([scaled_by(1), scaled_by(0), scaled_by(5)], sizes=8, **options).query("n == 8")
    assert list(frame.model) == ["Scaled@live-r2", "Scaled@live", "Scaled@live-r3"]
    assert list(frame.error) == pytest.approx([frame.mean_error.iloc[0], 1, 4], rel=0.1)


def test_a_file_that_two_studies_name_is_one_model(stocked, bench):
    Path("mine.py").write_text(SCALED.format("FACTOR = 1"))
    Path("study.toml").write_text('models = "mine.py:Scaled"\n[[sweep]]\nsizes = 4\n[[sweep]]\nsizes = 8')
    assert list(bench.frame("run --config study.toml --problem heat --seeds 1").model) == ["Scaled"] * 2


def test_a_changed_file_beside_a_model_never_gives_its_old_error(stocked, bench):
    Path("mine.py").write_text(SCALED.format("FACTOR = float(open('factor.txt').read())"))
    run = f"{RUN} --model mine.py:Scaled"
    Path("factor.txt").write_text("1")
    ((_, first),) = errors(bench.frame(run)).items()
    assert "2 stored" in bench(run).stderr
    Path("factor.txt").write_text("0")
    assert "no longer gives its stored errors" in bench(f"{run} --sizes 16").stderr
    frame = bench.frame(run)
    assert frame.error.tolist() == [first, 1, 1]
    assert frame.version.str.endswith("-r2").tolist() == [False, True, True]
    Path("factor.txt").unlink()
    bench(run, code=1)
    Path("factor.txt").write_text("1")
    assert "2 stored" in bench(run).stderr
    Path("factor.txt").write_text("3")
    assert bench.frame(f"{run} --noise 1%").version.item().endswith("-r3")


def test_a_change_that_shows_only_at_a_larger_size_is_seen(stocked, bench):
    fit = "    def fit(self, train, seed):\n        super().fit(train.training_subset(list(range(len(train)))[:CAP]))"
    Path("mine.py").write_text(SCALED.format("FACTOR, CAP = 1, int(open('cap.txt').read())") + fit)
    for cap in "8", "24":
        Path("cap.txt").write_text(cap)
        assert " 0 stored" in bench("run --problem heat --model mine.py:Scaled --sizes 8,24 --seeds 1").stderr


@pytest.mark.parametrize(("declared", "stored"), [("", 0), ("    version = 'v1.2'", 2)])
def test_a_model_that_does_not_repeat_itself_is_reused_only_on_its_authors_word(
    stocked, bench, declared, stored
):
    Path("mine.py").write_text(
        SCALED.format("import secrets").replace("FACTOR", "secrets.randbits(40)") + declared
    )
    assert (bench.frame(f"{RUN} --model mine.py:Scaled").version.item() == "v1.2") == bool(declared)
    assert f"{stored} stored" in bench(f"{RUN} --model mine.py:Scaled").stderr


def test_a_version_is_the_same_on_every_python_and_ignores_libraries_on_the_path(empty):
    (empty / "elsewhere").mkdir()
    (empty / "elsewhere" / "a_library.py").write_text("FACTOR = 1")
    sys.path.append(str(empty / "elsewhere"))
    Path("mine.py").write_text(SCALED.format("from a_library import FACTOR"))
    version = ModelSpec.of("mine.py:Scaled").version
    (empty / "elsewhere" / "a_library.py").write_text("FACTOR = 2")
    assert ModelSpec.of("mine.py:Scaled").version == version == "1497b80c"


def test_a_scripts_version_follows_its_definitions_and_not_the_code_that_runs_them(empty):
    def version(constants):
        script = SCALED.format(f"from pdebench_c2b.bench.model_spec import ModelSpec\n{constants}")
        Path("script.py").write_text(script + "print(ModelSpec.of(Scaled).version)")
        return subprocess.check_output([sys.executable, "script.py"])

    assert version("FACTOR = 1") == version("FACTOR = 1\nsizes = [8]") != version("FACTOR = 2")


def test_a_class_from_before_a_reload_is_not_taken_for_the_new_one(empty):
    sys.path.append(str(empty))
    (empty / "reloaded.py").write_text(SCALED.format("FACTOR = 1"))
    module = importlib.import_module("reloaded")
    old = module.Scaled
    (empty / "reloaded.py").write_text(SCALED.format("FACTOR = 1").replace("FACTOR *", "FACTOR + 2 *"))
    assert ModelSpec.of(importlib.reload(module).Scaled).version != ModelSpec.of(old).version == "live"


def test_a_problem_that_reads_a_changed_file_does_not_reuse_its_data(empty, bench):
    Path("mine.py").write_text(
        "from pdebench_c2b.problems.heat import Heat\nclass Rod(Heat):\n  refinable = ()\n"
        "  def forward(self, field): return float(open('gain.txt').read()) * super().forward(field)"
    )
    Path("gain.txt").write_text("1")
    for _ in range(2):
        bench("generate mine.py:Rod --train 4 --test 2")
    Path("gain.txt").write_text("2")
    bench.refuses("generate mine.py:Rod --train 4 --test 2", "does not hold what Rod produces", "--force")


def test_two_folders_do_not_share_a_sibling_of_one_name(stocked, bench):
    for factor in 1, 2:
        (folder := stocked / f"v{factor}").mkdir()
        (folder / "model.py").write_text(SCALED.format("from twin_constants import FACTOR"))
        (folder / "twin_constants.py").write_text(f"FACTOR = {factor}")
    bench.refuses(f"{RUN} --model v1/model.py:Scaled --model v2/model.py:Scaled", "twin_constants", "rename")


def test_ordinary_classes_travel_to_workers_and_one_that_cannot_fails_alone(stocked, bench):
    (stocked / "ordinary.py").write_text(
        """from __future__ import annotations
import dataclasses, pathlib, threading, typing
from pdebench_c2b.models.classical.nearest import Nearest
from pdebench_c2b.problems.heat import Heat

@dataclasses.dataclass
class Mine(Nearest):
    kind: typing.Literal["a", "b"] = "a"
    hidden: tuple[int, ...] = (1,)
    table: pathlib.Path = pathlib.Path("x")

LOCK = threading.Lock()
class Locked(Nearest):
    def predict(self, observation):
        with LOCK:
            return super().predict(observation)

@dataclasses.dataclass(frozen=True)
class Rod(Heat):
    table: pathlib.Path = pathlib.Path("x")
"""
    )
    models = "--model 'ordinary.py:Mine(hidden=(3, 4), kind=B, table=y)' --model ordinary.py:Locked"
    assert "use --workers 1" in bench(f"{RUN} {models} --workers 2", code=1).stderr
    failed = bench.frame("leaderboard").set_index("model").failed.to_dict()
    assert failed == {"Mine(hidden=[3, 4],kind=b,table=y)": 0, "Locked": 2}
    assert "2 stored" in bench(f"{RUN} --model 'ordinary.py:{max(failed)}'").stderr
    assert len(bench.frame(f"leaderboard --model '{max(failed)}'")) == 1
    assert len(c2b.load(bench("generate ordinary.py:Rod --train 4 --test 2 --workers 2").stdout.strip())) == 6


def test_torch_is_seeded_even_if_fit_imports_it(stocked, bench):
    source = "def fit(self, *_):\n        global FACTOR\n        import torch\n        FACTOR = torch.initial_seed()"
    Path("lazy.py").write_text(SCALED.format("") + f"    {source}\n        super().fit(*_)\n")
    bench.finish("run --problem elliptic --sizes 8 --seeds 1 --model lazy.py:Scaled")
    assert c2b.leaderboard().error.item() == 1  # seed 0 makes the prediction zero


def test_a_setting_that_a_dataclass_would_ignore_is_refused():
    @dataclass(frozen=True)
    class Finer(Heat):
        resolution = 1009

    with pytest.raises(c2b.BenchError, match="resolution: int = 1009"):
        c2b.get_problem(Finer)


@pytest.mark.parametrize(("spoil", "message"), [(lambda u: u[0], "shape"), (lambda u: 1j * u, "complex")])
def test_a_forward_map_is_neither_broadcast_nor_cast(spoil, message):
    class Spoiled(Heat):
        def forward(self, field):
            return spoil(super().forward(field))

    with pytest.raises(c2b.BenchError, match=message):
        Spoiled().observe(np.ones((2, 6)))


def test_the_recipe_reaches_a_model_that_is_given_as_an_object():
    from pdebench_c2b.models.neural.c2bnet import C2BNet

    assert ModelSpec.of(C2BNet(steps=5), "plain").settings == {"recipe": "plain", "steps": 5}


def test_a_setting_on_the_command_line_keeps_the_studys_others(empty):
    Path("study.toml").write_text("[settings]\ntime = 0.02\nsensors = 8")
    assert read_studies("study.toml", {"settings": {"sensors": 4}})[0].settings == {
        "time": 0.02,
        "sensors": 4,
    }


def test_an_interpolated_model_that_knows_the_pde_stays_unranked(stocked):
    models = ["gauss-newton(test_samples=2,iterations=1,modes=4)", "mean"]
    frame = c2b.transfer("heat", to_mesh=127, models=models, sizes=8, seeds=2, workers=1)
    references = frame[frame.model.str.startswith("gauss-newton")]
    assert (list(references.test_samples), references["rank"].isna().all()) == ([2, 2], True)


def test_imported_data_gets_the_floor_of_the_basis_that_models_use(empty, bench):
    values = np.random.default_rng(0).random((80, 70))
    c2b.import_dataset({"u": values, "k": values}, observation="u", target="k", test=4, out="plain.h5")
    assert "floor with 64 basis functions" in bench("run --dataset plain.h5 --model mean --seeds 1").stdout
