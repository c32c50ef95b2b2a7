"""Section 5 of the C2BNet paper: its experiments, and a computed verdict on each of its claims."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pdebench_c2b.bench.plan import Workplace
from pdebench_c2b.bench.run import run_studies
from pdebench_c2b.bench.study import Study
from pdebench_c2b.bench.transfer import Move, run_transfer
from pdebench_c2b.data.simulation import get_problem
from pdebench_c2b.problems import PAPER_PROBLEMS
from pdebench_c2b.results.leaderboard import Cell, Line, Table, tabulate
from pdebench_c2b.results.published import ERROR_CLAIMS, TRANSFER_CLAIMS
from pdebench_c2b.results.statistics import Estimate

RECIPES = ("plain", "tuned")
CLASSICAL_MODELS = ("kernel", "ridge", "nearest", "mean")
SIMILAR_RATIO, NEGLIGIBLE_ERROR = 1.1, 5e-4
"""Fine-tuning matches retraining within this ratio, or where its own error is negligible."""
STRAIGHT_ENOUGH = 0.9
"""The R² of a log-log line from which a curve counts as a power law."""

_QUICK_STEPS = {"plain": 300, "tuned": 100}


@dataclass(frozen=True)
class Finding:
    """One recipe's figure for a claim."""

    value: float | None
    low: float | None
    high: float | None
    verdict: str


@dataclass(frozen=True)
class Reproduction:
    tables: Sequence[Table]
    quick: bool

    def table(self, problem: str, mesh: int | None = None) -> Table:
        wanted = problem, mesh or get_problem(problem).default_mesh
        return next(each for each in self.tables if (each.trial.data.problem, each.trial.data.mesh) == wanted)

    def line(self, problem: str, recipe: str, mesh: int | None = None, method: str | None = None) -> Line:
        """C2BNet's curve."""
        return next(
            line
            for line in self.table(problem, mesh).lines
            if line.trial.model == "c2bnet"
            and line.trial.settings.get("recipe", "tuned") == recipe
            and (line.trial.transfer and line.trial.transfer.method) == method
        )


def run_experiments(
    workplace: Workplace, quick: bool = False, seeds: int | None = None, data_seed: int = 0
) -> Reproduction:
    """`quick` takes two seeds, three sizes and a fraction of the training steps."""
    networks = [
        {"name": "c2bnet", "recipe": each, "steps": _QUICK_STEPS[each] if quick else None} for each in RECIPES
    ]
    studies = {
        problem: Study(
            models=networks,
            problems=problem,
            sizes=_quick_sizes(problem) if quick else get_problem(problem).sizes,
            seeds=(2 if quick else 5) if seeds is None else seeds,
            data_seed=data_seed,
        )
        for problem in PAPER_PROBLEMS
    }
    results = run_studies(
        [replace(each, models=[*networks, *CLASSICAL_MODELS]) for each in studies.values()], workplace
    )
    for claim in TRANSFER_CLAIMS:
        results += run_transfer(studies[claim.problem], Move(to_mesh=claim.to_mesh), workplace)
    return Reproduction(tabulate(results, workplace.store.diagnostics), quick)


def _quick_sizes(problem: str) -> list[int]:
    claimed = [claim.n for claim in ERROR_CLAIMS if claim.problem == problem]
    return [*get_problem(problem).sizes[: 3 - len(claimed)], *claimed]


def judge_error(cell: Cell, claimed: float) -> Finding:
    low, high = cell.interval
    return _at_most(cell.error, low, high, claimed)


def judge_transfer(finetuned: Line, retrained: Line) -> Finding:
    """The ratio of the two errors: each seed's geometric mean over the sizes, and its interval."""
    pairs = [(cell, retrained.cells[n]) for n, cell in finetuned.cells.items()]
    if any(cell.failed for pair in pairs for cell in pair):
        return Finding(None, None, None, "failed")
    ratio = Estimate.of_logarithms(
        [
            (sign / len(pairs), cell.estimate)
            for pair in pairs
            for sign, cell in zip((1, -1), pair, strict=True)
        ]
    )
    mean, spread = ratio.mean, ratio.half_width
    low, high = (None, None) if spread is None else (math.exp(mean - spread), math.exp(mean + spread))
    finding = _at_most(math.exp(mean), low, high, SIMILAR_RATIO)
    is_negligible = all(max(ours.by_seed.values()) < NEGLIGIBLE_ERROR for ours, _ in pairs)
    return replace(finding, verdict="reproduced (negligible error)") if is_negligible else finding


def judge_power_law(line: Line) -> Finding:
    if any(cell.failed for cell in line.cells.values()):
        return Finding(None, None, None, "failed")
    if line.slope is None:
        return Finding(None, None, None, "no slope (at rounding error)")
    finding = _at_most(line.slope, line.slope_low, line.slope_high, 0)
    logs = np.log([(n, cell.error or 0) for n, cell in line.cells.items()])
    is_straight = np.corrcoef(logs.T)[0, 1] ** 2 >= STRAIGHT_ENOUGH
    return finding if is_straight else replace(finding, verdict="not reproduced (not straight)")


def _at_most(value: float | None, low: float | None, high: float | None, bound: float) -> Finding:
    """The whole interval must lie on one side of `bound`."""
    if value is None:
        verdict = "failed"
    elif high is not None and high <= bound:
        verdict = "reproduced"
    elif low is not None and low > bound:
        verdict = "not reproduced"
    else:
        verdict = "inconclusive"
    return Finding(value, low, high, verdict)
