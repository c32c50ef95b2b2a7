"""Repeated samples, leaks and sorted files."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pdebench_c2b import Axis, BenchError, Grid
from pdebench_c2b.bench.study_data import StudyData, require_unseen
from pdebench_c2b.data.repeats import repeat_groups, sketch


@pytest.fixture
def arrays(rng):
    a = rng.normal(size=(40, 24)).cumsum(axis=1)
    return {"u": np.sin(a / 3), "a": a}


def groups_of(dataset):
    return dataset.training_subset(np.arange(dataset.n_train)).groups


@pytest.mark.parametrize(
    ("copies", "in_u", "in_a"), [(3, 0, 0), (2, 1e-7, 1e-7), (5, 1e-3, 1e-3), (60, 0.02, 0)]
)
def test_copies_share_a_group(imported, arrays, rng, copies, in_u, in_a):
    rows = np.tile(np.arange(40), copies)
    noisy = {
        key: arrays[key][rows] + level * rng.normal(size=(len(rows), 24))
        for key, level in (("u", in_u), ("a", in_a))
    }
    assert_array_equal(groups_of(imported(noisy)), rows)


def test_known_groups_are_kept_and_joined(imported, arrays):
    dataset = imported({key: values[[0, 1, 2, 3, 1]] for key, values in arrays.items()})
    assert groups_of(replace(dataset, groups=np.array([7, 8, 9, 5, 9]))).tolist() == [0, 1, 1, 2, 1]


def test_samples_that_differ_only_in_a_tiny_channel_or_in_their_target_are_distinct(imported, arrays):
    u, a = arrays["u"], arrays["a"]
    twice = np.tile(np.arange(20), 2)
    for case in {"u": np.stack([1e9 * u[twice], 1e-9 * u], -1), "a": a[twice]}, {"u": u[twice], "a": a}:
        assert_array_equal(groups_of(imported(case)), np.arange(40))


@pytest.mark.parametrize(("count", "parameters"), [(20_000, 4), (3000, 2), (300, 1)])
def test_dense_families_hold_no_copies(rng, count, parameters):
    latent = rng.random((count, parameters)) * 0.2 ** np.arange(parameters)
    values = 5 + latent @ rng.normal(size=(parameters, 30))
    assert_array_equal(repeat_groups(sketch([values], Grid(Axis.cells("x", 30)))), np.arange(count))


def test_a_leak_is_refused_by_import_and_a_random_split_avoids_it(imported, arrays):
    leaky = {key: np.vstack([values, values[5:8].astype("f4")]) for key, values in arrays.items()}
    with pytest.raises(BenchError, match=r"test sample 1 repeats training sample 5.*--split random"):
        imported(leaky, test=4)
    with pytest.raises(BenchError, match="3 training samples"):
        imported(arrays, test_from={key: values[40:] for key, values in leaky.items()})
    dataset = imported(leaky, test=20, split="random")
    assert dataset.n_test in (20, 21)
    assert np.abs(dataset.train.target[:, None] - dataset.test.target).max(axis=2).min() > 0.1


def test_a_leak_is_refused_in_a_study(imported, rewritten, arrays):
    clean = imported(arrays, test=4)
    StudyData.open(rewritten(clean)).require_scorable()
    rows = np.r_[:39, 0]
    leaky = replace(
        clean,
        observation=clean.observation[rows] * (1 + 1e-7 * np.arange(40)[:, None]),
        target=clean.target[rows],
    )
    with pytest.raises(BenchError, match="test sample 3 repeats training sample 0"):
        StudyData.open(rewritten(leaky)).require_scorable()
    coarse = imported(
        {key: values[:9].astype("f4") for key, values in arrays.items()}, target="a[:, ::2]", test=2
    )
    with pytest.raises(BenchError, match="2 training samples"):
        require_unseen(StudyData.open(rewritten(clean)), StudyData.open(rewritten(coarse)))


@pytest.mark.parametrize("order", ["by size", "as a walk"])
def test_a_sorted_file_needs_a_choice_of_split(imported, arrays, order):
    a = (
        arrays["a"].cumsum(axis=0)
        if order == "as a walk"
        else arrays["a"][np.argsort(arrays["a"].sum(axis=1))]
    )
    ordered = {"u": np.tanh(a / 50), "a": a}
    with pytest.raises(BenchError, match=r"--split random.*--split last"):
        imported(ordered, test=8)
    assert_array_equal(imported(ordered, test=8, split="last").test.target, a[32:])
    drawn = imported(ordered, test=8, split="random")
    rows = [a[:, 0].tolist().index(value) for value in drawn.target[:, 0]]
    assert sorted(rows) == list(range(40))
    assert min(rows[32:]) < 20
    assert_array_equal(drawn.observation, ordered["u"][rows])
