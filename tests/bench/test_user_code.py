"""Models and problems written in the ways that people write them get their own, right numbers."""

import importlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import pdebench_c2b as c2b
from pdebench_c2b.bench.spec import ModelSpec
from pdebench_c2b.bench.study import read_studies
from pdebench_c2b.models.mean import Mean
from pdebench_c2b.problems.heat import Heat

RUN = "run --problem elliptic --sizes 8 --seeds 2"
SCALED = """
from pdebench_c2b.models.mean import Mean
{}
class Scaled(Mean):
    def predict(self, observation):
        return FACTOR * super().predict(observation)
"""


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_values_that_are_set_at_run_time_give_new_versions():
    def make(factor):
        class Scaled(Mean):
            power = 1

            def predict(self, observation):
                return factor * super().predict(observation) ** self.power

        return Scaled

    first, changed = make(1.0), make(1.0)
    changed.power = 2
    versions = [ModelSpec.of(cls).version for cls in (first, make(1.0), make(5.0), changed)]
    assert versions[0] == versions[1]
    assert len(set(versions)) == 3


def test_a_notebook_class_keeps_its_version_across_sessions_and_follows_its_globals():
    script = SCALED.format("from pdebench_c2b.bench.spec import ModelSpec")
    script += "for FACTOR in 1, 2: print(ModelSpec.of(Scaled).version)"
    first, second = (
        subprocess.check_output([sys.executable, "-c", text + script]) for text in ("", "unrelated = 1")
    )
    assert first == second
    assert len(set(first.split())) == 2


def test_a_class_from_before_a_reload_is_not_taken_for_the_new_one(empty):
    sys.path.append(str(empty))
    (empty / "reloaded.py").write_text(SCALED.format("FACTOR = 1"))
    module = importlib.import_module("reloaded")
    old = module.Scaled
    (empty / "reloaded.py").write_text(SCALED.format("FACTOR = 1").replace("FACTOR *", "FACTOR + 2 *"))
    assert ModelSpec.of(importlib.reload(module).Scaled).version != ModelSpec.of(old).version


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
from pdebench_c2b.models.nearest import Nearest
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
    from pdebench_c2b.models.c2bnet import C2BNet

    assert ModelSpec.of(C2BNet(steps=5), "plain").settings == {"recipe": "plain", "steps": 5}


def test_a_setting_on_the_command_line_keeps_the_studys_others(empty):
    Path("study.toml").write_text("[settings]\ntime = 0.02\nsensors = 8")
    assert read_studies("study.toml", {"settings": {"sensors": 4}})[0].settings == {
        "time": 0.02,
        "sensors": 4,
    }


def test_an_interpolated_reference_stays_unranked(stocked):
    models = ["gauss-newton(test_samples=2,iterations=1,modes=4)", "mean"]
    frame = c2b.transfer("heat", to_mesh=127, models=models, sizes=8, seeds=2, workers=1)
    references = frame[frame.model.str.startswith("gauss-newton")]
    assert (list(references.test_samples), references["rank"].isna().all()) == ([2, 2], True)


def test_imported_data_gets_the_floor_of_the_basis_that_models_use(empty, bench):
    values = np.random.default_rng(0).random((80, 70))
    c2b.import_dataset({"u": values, "k": values}, observation="u", target="k", test=4, out="plain.h5")
    assert "floor with 64 basis functions" in bench("run --dataset plain.h5 --model mean --seeds 1").stdout
