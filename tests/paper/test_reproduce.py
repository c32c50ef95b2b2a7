import numpy as np
import pytest

from pdebench_c2b.paper import claims
from pdebench_c2b.results.leaderboard import Cell, Line
from pdebench_c2b.results.metrics import METRICS
from pdebench_c2b.results.records import DatasetRecord, Result, Trial

DATA = DatasetRecord("checksum", "file", "problem", 10, "l2", 4, 1024, "simulation", ())
FLAT = "flat at 0.007%: training limits it, not the data"


def line(errors_by_size):
    def cell(n, errors):
        trials = [Trial(DATA, "c2bnet", {}, "v", n, seed, 0, 0) for seed in range(len(errors))]
        return Cell(
            [Result(t, None if e else "diverged", {"l2": e}) for t, e in zip(trials, errors, strict=True)],
            METRICS["l2"],
        )

    cells = {n: cell(n, list(errors)) for n, errors in errors_by_size.items()}
    return Line("c2bnet", next(iter(cells.values())).results[0].trial, cells)


@pytest.mark.parametrize(
    ("errors", "verdict"),
    [
        ([0.020, 0.021, 0.022], "reproduced"),
        ([0.020, 0.029, 0.035], "inconclusive"),
        ([0.090, 0.091, 0.092], "not reproduced"),
        ([0.020, 0.021, None], "failed"),
        ([0.020], "inconclusive"),
    ],
)
def test_an_error_claim_needs_the_whole_interval(errors, verdict):
    assert claims.judge_error(line({144: errors}).cells[144], 0.03).verdict == verdict


@pytest.mark.parametrize(
    ("level", "ratio", "verdict", "reason"),
    [
        (0.01, 1.05, "reproduced", ""),
        (0.01, 1.5, "not reproduced", ""),
        (1e-9, 3, "reproduced", "negligible error"),
    ],
)
def test_transfer_is_judged_by_the_paired_ratio(level, ratio, verdict, reason):
    errors = {10: level * np.array([1, 3, 2]), 20: level * np.array([0.5, 2, 1])}
    finding = claims.judge_transfer(line({n: ratio * each for n, each in errors.items()}), line(errors))
    assert finding.value == pytest.approx(ratio)
    assert (finding.verdict, finding.reason) == (verdict, reason)


@pytest.mark.parametrize(
    ("errors", "verdict", "reason"),
    [
        ([0.4, 0.2, 0.1, 0.05], "reproduced", ""),
        ([4e-4, 2e-4, 1e-4, 5e-5], "reproduced", ""),
        ([0.4, 0.01, 0.01, 0.01], "not reproduced", "not straight"),
        ([0.1, 0.2, 0.4, 0.8], "not reproduced", ""),
        ([7.4e-5, 5.8e-5, 6.2e-5, 8.4e-5], "no power law", FLAT),
        ([7.6e-5, 7.2e-5, 6.8e-5, 6.4e-5], "no power law", FLAT),  # although it is straight and falls
        ([1e-13] * 4, "no slope", "at rounding error"),
    ],
)
def test_a_power_law_must_fall_and_be_straight(errors, verdict, reason):
    curve = line({10 * 2**k: [error, 1.01 * error] for k, error in enumerate(errors)})
    finding = claims.judge_power_law(curve)
    assert (finding.verdict, finding.reason) == (verdict, reason)


def test_the_quick_reproduction_covers_every_claim_and_figure_and_resumes(empty, bench, monkeypatch):
    monkeypatch.setattr(claims, "_QUICK_STEPS", {"plain": 5, "tuned": 5})
    bench("generate rte elliptic heat --train 360 --test 8")
    printed = bench("reproduce --quick --seeds 1").stdout
    for claim in (
        "rte error, n = 144",
        "elliptic error, n = 360",
        "4,800 of 36,312",
        "2,540 of 31,260",
        "heat fine-tuned slope",
    ):
        assert claim in printed
    figures = {path.name for path in (empty / "results" / "reproduce-quick").iterdir()}
    assert {f"figure{number:02}.png" for number in range(2, 12)} <= figures
    min((empty / "results" / "trials").iterdir()).unlink()
    again = bench("reproduce --quick --seeds 1")
    assert again.stdout == printed
    assert again.stderr.count(" 1 to run") == 1
