"""What a leaderboard says of results with known errors."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdebench_c2b.report import text
from pdebench_c2b.report.tables import records
from pdebench_c2b.results.leaderboard import edited_models, tabulate
from pdebench_c2b.results.records import DatasetRecord, Result, Trial

DATA = DatasetRecord("checksum", "file", "problem", 10, "l2", 4, 1024, "simulation", ())


def results(model, errors, version="1", settings=None):
    trials = (Trial(DATA, model, settings or {}, version, 10, seed, 0, 0) for seed in range(len(errors)))
    return [
        Result(
            trial,
            None,
            {"l2": error},
            {"l2": 1},
            sample_errors=msgspec.Raw(msgspec.json.encode({"l2": [error] * 2})),
        )
        for trial, error in zip(trials, map(float, errors), strict=True)
    ]


def table(*models):
    return tabulate(
        [each for name, errors in enumerate(models) for each in results(str(name), errors)], lambda _: None
    )[0]


@pytest.mark.parametrize(
    ("errors", "marks"),
    [
        ([[1, 2, 4], [1.02, 1.98, 4.03], [9, 18, 36], [9, 18, 36.1]], ["#1=", "#2=", "#3", "#4"]),
        ([[0.39, 0.40], [0.50, 0.60]], ["#1?", "#2?"]),
        ([[0.3, 0.3, 0.3], [0.9]], ["#1?", "#2?"]),
        ([[0.3]], ["#1"]),
    ],
)
def test_only_the_best_and_its_equals_are_marked(errors, marks):
    assert [text.rank_text(line.cells[10]) for line in table(*errors).lines] == marks


@given(st.integers(0, 1000))
def test_ranks_follow_the_mean_errors_and_every_mark_has_the_best_as_partner(seed):
    rng = np.random.default_rng(seed)
    rows = records(
        [
            table(
                *(
                    np.exp(rng.normal(rng.normal(0, 0.05), rng.choice([0.02, 0.5]), rng.integers(1, 6)))
                    for _ in range(6)
                )
            )
        ]
    )
    assert [row["rank"] for row in sorted(rows, key=lambda row: row["error"])] == [1, 2, 3, 4, 5, 6]
    for mark in "tied", "too_few_seeds":
        assert rows[0][mark] == any(row[mark] for row in rows[1:])


def test_rows_of_the_first_release_show_their_version_and_their_augmentation():
    old = [*results("c2bnet", [1], "0a1b2c3d"), *results("auto", [1], "0a1b2c3d")]
    old += results("auto", [2], "0a1b2c3d", {"symmetries": False})
    rows = records(tabulate(old, lambda _: None, edited=edited_models(old)))
    assert [(row["model"], row["augment"]) for row in rows] == [
        ("c2bnet@0a1b2c3d", False),
        ("auto(symmetries=False)@0a1b2c3d", False),
        ("auto@0a1b2c3d", True),
    ]
