import pytest

from pdebench_c2b.report.page.summaries import Standing, samples_needed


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
        (0.05, {"seeds": 1}, ["rival", "ridge"], "too few seeds"),
        (0.05, {"knows_the_pde": True}, ["ridge"], "only model"),
        (None, {}, ["ridge"], "only model"),
    ],
)
def test_a_win_needs_evidence(made, error, options, leaders, verdict):
    table = made.table(made.curve("ridge", {10: 0.1}), made.curve("rival", {10: error}, **options))
    standing = Standing.at(table, 10)
    assert ([line.label for line in standing.leaders], standing.verdict) == (leaders, verdict)
