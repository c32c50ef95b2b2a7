from dataclasses import replace

import msgspec
import pytest

from pdebench_c2b.report import text
from pdebench_c2b.report.page.needed import samples_needed
from pdebench_c2b.report.page.summaries import answers, standings
from pdebench_c2b.report.sheets import Entry
from pdebench_c2b.report.style import Palette
from pdebench_c2b.report.tables import error_sheet
from pdebench_c2b.results.metrics import METRICS


@pytest.mark.parametrize(
    ("errors", "target", "expected"),
    [
        ({10: 0.4, 1000: 0.04}, 0.2, "40"),  # the error is 0.4 (n / 10)^(-1/2)
        ({10: 0.4, 1000: 0.04}, 0.1, "160"),
        ({10: 0.4, 1000: 0.04}, 0.04, "1000"),
        ({10: 0.4, 1000: 0.04}, 0.5, "≤ 10"),
        ({10: 0.4, 1000: 0.04}, 0.039, "> 1000"),
        ({10: 0.1, 20: 0.4, 80: 0.1}, 0.2, "40"),  # a lucky early size does not count
        ({10: 0.4, 20: None, 80: 0.1}, 0.2, "≤ 80"),
        ({10: 0.4, 20: None}, 0.2, "> 10"),
        ({10: 0.4, 80: 1e-14}, 0.2, "≤ 80"),
        ({10: None}, 0.2, "failed"),
    ],
)
def test_samples_needed(made, errors, target, expected):
    (line,) = made.table(made.curve("ridge", errors, seeds=1, wobble=[1])).lines
    assert str(samples_needed(line, target)) == expected


@pytest.mark.parametrize(
    ("error", "options", "leaders", "verdict"),
    [
        (0.2, {}, ["ridge"], "best of 2"),
        (0.05, {}, ["rival"], "best of 2"),
        (0.1001, {"wobble": (1.01, 1, 0.99)}, ["ridge", "rival"], "tie"),
        (0.05, {"seeds": 1}, ["rival"], "too few seeds to be sure"),
        (0.05, {"knows_the_pde": True}, ["ridge"], "only model"),
        (None, {}, ["ridge"], "only model"),
    ],
)
def test_a_win_needs_evidence(made, error, options, leaders, verdict):
    table = made.table(made.curve("ridge", {10: 0.1}), made.curve("rival", {10: error}, **options))
    (standing,) = standings(table)
    assert ([line.label for line in standing.leaders], standing.verdict) == (leaders, verdict)


def test_a_cell_shows_its_interval_and_rank_and_only_the_best_and_its_equals_are_strong(made):
    table = made.table(
        made.curve("best", {10: 0.1}),
        made.curve("equal", {10: 0.1001}, wobble=(1.01, 1, 0.99)),
        made.curve("unsure", {10: 0.2}, seeds=1),
        made.curve("behind", {10: 0.4}),
    )
    assert {row[0].text: replace(row[2], value=None) for row in error_sheet(table).entries()} == {
        "best": Entry("10.0%", "±0.25%", rank="#1=?", mark="†", strong=True),
        "equal": Entry("10.0%", "±0.25%", rank="#2=", strong=True),
        "unsure": Entry("19.8%", rank="#3?", mark="†"),
        "behind": Entry("40.0%", "±0.99%", rank="#4"),
        "(training mean)": Entry("90.0%"),
    }


def test_an_interval_widens_with_the_spread_of_the_test_samples(made):
    spread = msgspec.Raw(msgspec.json.encode({"l2": [0.09, 0.11]}))
    table = made.table(made.curve("ridge", {10: 0.1}, wobble=(1, 1, 1), sample_errors=spread))
    assert error_sheet(table).entries()[0][2].detail == "±13%"  # Student's 12.7 times 1%


def test_notes_describe_the_dataset_and_not_the_part_that_a_model_was_scored_on(made):
    data = made.data(n_test=512, discretization_error=0.0012)
    curve = made.curve(
        "mine", {10: 0.2}, data=data, knows_the_pde=True, test_samples=2, field_errors={"l2": [0.1, 0.3]}
    )
    sheet = error_sheet(made.table(curve), "physics")
    notes = " ".join([*sheet.background, *sheet.notes])
    assert "with 1024 training and 512 test samples" in notes
    assert "scored on the first 2 test samples" in notes
    assert "Discretization error of the data: 0.12%." in notes
    assert "mine at n = 10, field by field: 10.0%, 30.0%." in notes


def test_the_lead_is_over_the_first_model_that_is_not_tied_and_never_over_rounding(made):
    def lead(*curves):
        table = made.table(*curves)
        entry = answers(table, Palette([table]))["lead over the next"]
        return entry.text, entry.detail

    tied = made.curve("ridge", {10: 0.1}), made.curve("fno", {10: 0.1001}, wobble=(1.01, 1, 0.99))
    assert lead(*tied, made.curve("kernel", {10: 0.25, 99: 0.01})) == ("2.50×", "kernel, at 25.0%")
    assert lead(made.curve("ridge", {10: 1e-15}), made.curve("kernel", {10: 0.25})) == ("", "")


@pytest.mark.parametrize(("score", "shown"), [(0.96, "0.9600"), (-31.256, "-31.26"), (1234.4, "1234")])
def test_a_score_keeps_four_digits(score, shown):
    assert text.value(METRICS["psnr"], score) == shown


@pytest.mark.parametrize(
    ("fraction", "digits", "shown"),
    [
        (0, 3, "0%"),
        (5e-6, 3, "5.0e-4%"),
        (0.0123456, 3, "1.23%"),
        (0.1, 3, "10.0%"),
        (0.99999, 3, "100%"),
        (0.0999, 2, "10%"),
        (12.34, 3, "1234%"),
        (1e4, 3, "1.0e6%"),
    ],
)
def test_percent(fraction, digits, shown):
    assert text.percent(fraction, digits) == shown
