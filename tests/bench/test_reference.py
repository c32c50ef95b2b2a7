"""The shipped results must still be those of today's data and protocol."""

import numpy as np
import pytest

import pdebench_c2b as c2b
from pdebench_c2b.bench.reference import load_reference
from pdebench_c2b.bench.sources import Source
from pdebench_c2b.models import MODELS
from pdebench_c2b.problems import PROBLEMS


@pytest.fixture(scope="module")
def shipped():
    return load_reference().results


def test_it_covers_every_problem_and_model_without_a_failure(shipped):
    covered = {(result.trial.data.problem, result.trial.model) for result in shipped}
    assert covered == {(problem, model) for problem in PROBLEMS.built_in for model in MODELS.built_in}
    assert not any(result.failure for result in shipped)


@pytest.mark.parametrize("problem", PROBLEMS.built_in)
def test_its_samples_are_those_that_are_generated_now(shipped, empty, problem):
    theirs = next(result.trial.data for result in shipped if result.trial.data.problem == problem)
    ours = Source.open(c2b.generate(problem, train=16, test=16, workers=1)[0]).data
    np.testing.assert_allclose(ours.sketch, theirs.sketch, rtol=1e-6)


def test_a_users_model_is_ranked_among_it_on_the_same_subsets_and_noise(empty, bench):
    (empty / "mine.py").write_text("from pdebench_c2b.models.ridge import Ridge\nclass Mine(Ridge): ...")
    bench("run --problem elliptic --model mine.py:Mine --noise 0.01 --sizes 360")
    rows = bench.frame("leaderboard --reference").query("n == 360").set_index("model")
    assert rows.error["Mine"] == pytest.approx(rows.error["ridge"], rel=1e-5)
    assert (rows["rank"]["Mine"], rows.tied["Mine"]) == (rows["rank"]["ridge"], True)
    assert {"c2bnet", "auto", "kernel"} < set(rows.index)
