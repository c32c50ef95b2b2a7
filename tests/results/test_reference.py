"""The shipped results must still be those of today's data and protocol."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import pdebench_c2b as c2b
from pdebench_c2b.bench.floor import estimate_floor
from pdebench_c2b.bench.model_spec import ModelSpec
from pdebench_c2b.bench.study_data import StudyData
from pdebench_c2b.results.records import PROTOCOL_VERSION
from pdebench_c2b.results.reference import load_reference

STUDY = tomllib.loads((Path(__file__).parents[2] / "baselines" / "reference.toml").read_text())
PROBLEMS = sorted({problem for sweep in STUDY["sweep"] for problem in sweep["problems"]})


@pytest.fixture(scope="module")
def shipped():
    return load_reference().results


def test_it_covers_every_problem_and_model_of_its_study_without_a_failure(shipped):
    covered = {(result.trial.data.problem, result.trial.model) for result in shipped}
    assert covered == {(problem, model) for problem in PROBLEMS for model in STUDY["models"]}
    assert not any(result.failure for result in shipped)


def test_it_carries_todays_versions(shipped):
    for model, augment, version, protocol in {
        (each.trial.model, each.trial.augment, each.trial.version, each.trial.protocol) for each in shipped
    }:
        assert (version, protocol) == (ModelSpec.of(model, augment=augment).version, PROTOCOL_VERSION), model


@pytest.mark.parametrize("problem", PROBLEMS)
def test_its_samples_are_those_that_are_generated_now(shipped, empty, problem):
    theirs = next((result.trial.data for result in shipped if result.trial.data.problem == problem), None)
    assert theirs, "a new problem: run `make reference`"
    ours = StudyData.open(c2b.generate(problem, train=16, test=16, workers=1)[0]).data
    np.testing.assert_allclose(ours.sketch, theirs.sketch, rtol=1e-6)


def test_a_users_model_is_ranked_among_it_on_the_same_subsets_and_noise(empty, bench):
    (empty / "mine.py").write_text(
        "from pdebench_c2b.models.classical.linear import Ridge\nclass Mine(Ridge): ..."
    )
    bench("run --problem elliptic --model mine.py:Mine --noise 0.01 --sizes 360")
    rows = bench.frame("leaderboard --reference").query("n == 360").set_index("model")
    assert rows.error["Mine"] == pytest.approx(rows.error["ridge"], rel=1e-5)
    assert rows.ci_high["Mine"] == pytest.approx(rows.ci_high["ridge"], rel=1e-3)
    assert abs(rows["rank"]["Mine"] - rows["rank"]["ridge"]) <= 1
    assert {"c2bnet", "deeponet", "kernel"} < set(rows.index)


def test_a_missing_reference_is_announced_only_where_it_is_missing(empty, bench):
    run = "run --problem heat --model mean --sizes 15 --seeds 1"
    for options in "", "--label-noise 0.1", "--missing 0.1", "--problem elliptic --noise 0.5":
        bench(f"{run} {options}".replace("--problem heat", "" if "elliptic" in options else "--problem heat"))
    assert "No reference" not in (notices := bench("leaderboard --reference --problem heat").stderr)
    assert "leaves out the runs with --label-noise" in notices
    assert "No reference for elliptic-mesh10.h5 at noise 0.5" in bench("leaderboard --reference").stderr


def test_its_floors_are_those_that_are_estimated_now(empty):
    opened = StudyData.open(c2b.generate("elliptic", workers=1)[0])
    (theirs,) = (each for each in load_reference().diagnostics if each.data.problem == "elliptic")
    assert estimate_floor(opened.problem, opened.dataset, 0.01) == pytest.approx(
        theirs.floors[0.01], rel=0.01
    )
