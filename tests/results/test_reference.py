"""The shipped results must still be those of today's data and protocol."""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import pdebench_c2b as c2b
from pdebench_c2b.bench.floor import estimate_floor
from pdebench_c2b.bench.model_spec import ModelSpec
from pdebench_c2b.bench.study import read_studies
from pdebench_c2b.bench.study_data import StudyData
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.results.records import PROTOCOL_VERSION
from pdebench_c2b.results.reference import load_reference

BASELINES = Path(__file__).parents[2] / "baselines"
STUDIES = read_studies(BASELINES / "reference.toml", {})
NOT_YET_RUN = {
    "unet": PROBLEMS.built_in,
    "fno": PROBLEMS.built_in,
    **{model: ["tank", "seismic"] for model in ("c2bnet", "pcanet", "deeponet", "auto")},
    "gauss-newton": ["eit", "optical", "scattering", "tank"],
    "total-variation": ["darcy", "eit", "optical", "scattering", "tank"],
    "auto-physics": ["darcy", "eit", "optical", "tank", "seismic"],
}
"""As "What is missing" in baselines/README.md says."""


@pytest.fixture(scope="module")
def shipped():
    return load_reference().results


def test_it_covers_its_study_but_for_the_stated_gaps_and_has_no_failure(shipped):
    planned = {
        (problem, model, study.augment)
        for study in STUDIES
        for problem in study.problems
        for model in study.models
        if problem not in NOT_YET_RUN.get(model, [])
    }
    assert {(each.trial.data.problem, each.trial.model, each.trial.augment) for each in shipped} == planned
    assert not any(result.failure for result in shipped)


def test_every_cell_has_three_seeds_or_more_on_all_test_samples(shipped):
    cells = Counter((each.trial.table_key, each.trial.curve_key, each.trial.n) for each in shipped)
    assert min(cells.values()) >= 3
    assert {result.test_samples for result in shipped} == {512}


def test_no_error_lies_clearly_below_its_floor_and_the_manual_shows_these_results():
    script = runpy.run_path(BASELINES / "publish_reference.py")
    tables = script["shipped"]()
    for table in tables:
        least = min(cell.error for line in table.lines for cell in line.cells.values())
        assert least >= 0.97 * (table.floor or 0), table.data.problem  # ridge is at the floor on heat
    for path, content in script["documents"](tables).items():
        if path.suffix == ".md":  # the CSV has last digits in which machines differ
            assert path.read_text(encoding="utf-8") == content, "run baselines/publish_reference.py"


def test_the_citation_file_names_this_version(root):
    assert f"\nversion: {c2b.__version__}\n" in (root / "CITATION.cff").read_text(encoding="utf-8")


def test_it_carries_todays_versions(shipped):
    for model, augment, version, protocol in {
        (each.trial.model, each.trial.augment, each.trial.version, each.trial.protocol) for each in shipped
    }:
        assert (version, protocol) == (ModelSpec.of(model, augment=augment).version, PROTOCOL_VERSION), model


@pytest.mark.parametrize("problem", PROBLEMS.built_in)
def test_its_samples_are_those_that_are_generated_now(shipped, empty, problem):
    theirs = next((result.trial.data for result in shipped if result.trial.data.problem == problem), None)
    assert theirs, "a new problem: run `make reference`"
    ours = StudyData.open(c2b.generate(problem, train=16, test=16, workers=1)[0]).data
    np.testing.assert_allclose(ours.sketch, theirs.sketch, rtol=1e-6)


def test_a_users_model_is_ranked_among_it_on_the_same_subsets_and_noise(empty, bench):
    (empty / "mine.py").write_text(
        "from pdebench_c2b.models.classical.linear import Ridge\nclass Mine(Ridge): ..."
    )
    bench("run --problem elliptic --model mine.py:Mine --noise 0.01 --sizes 360 --seeds 3")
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
