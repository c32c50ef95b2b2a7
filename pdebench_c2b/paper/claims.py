"""Section 5 of the C2BNet paper: its experiments, and a computed verdict on each of its claims."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from pdebench_c2b.bench.plan import Workplace
from pdebench_c2b.bench.run import run_studies
from pdebench_c2b.bench.study import Study
from pdebench_c2b.bench.transfer import Move, run_transfer
from pdebench_c2b.data.simulation import get_problem
from pdebench_c2b.problems import PAPER_PROBLEMS
from pdebench_c2b.report.text import percent
from pdebench_c2b.results.leaderboard import Cell, Line, Table, tabulate
from pdebench_c2b.results.published import ERROR_CLAIMS, TRANSFER_CLAIMS
from pdebench_c2b.results.statistics import Estimate

RECIPES = ("plain", "tuned")
CLASSICAL_MODELS = ("kernel", "ridge", "nearest", "mean")

_SIMILAR_RATIO = 1.1  # of fine-tuning's error to retraining's
_NEGLIGIBLE_ERROR = 5e-4
_FLAT_RATIO = 2  # a curve is flat if its largest error is within this factor of its least
_STRAIGHT_ENOUGH = 0.9  # the R² of a log-log line from which a curve counts as a power law
_QUICK_STEPS = {"plain": 300, "tuned": 100}


@dataclass(frozen=True)
class Reproduction:
    """The results of the paper's experiments: a table for each problem and mesh."""

    tables: Sequence[Table]
    quick: bool

    def table(self, problem: str, mesh: int | None = None) -> Table:
        """`mesh` defaults to the problem's own."""
        wanted = problem, mesh or get_problem(problem).default_mesh
        return next(each for each in self.tables if (each.trial.data.problem, each.trial.data.mesh) == wanted)

    def curves(self, problem: str, mesh: int | None = None, method: str | None = None) -> list[Line]:
        """C2BNet's line under each of `RECIPES`: brought to the mesh by `method`, or trained there if that is None."""
        by_recipe = {
            line.trial.settings.get("recipe", "tuned"): line
            for line in self.table(problem, mesh).lines
            if line.trial.model == "c2bnet" and (line.trial.transfer and line.trial.transfer.method) == method
        }
        return [by_recipe[recipe] for recipe in RECIPES]


def run_experiments(
    workplace: Workplace, quick: bool = False, seeds: int | None = None, data_seed: int = 0
) -> Reproduction:
    """Run what is not yet stored: C2BNet under both recipes, the classical models, and the transfers.

    `quick` takes two seeds instead of five, three sizes and a fraction of the training steps.
    """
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
    """Three sizes, among them each at which the paper gives an error."""
    claimed = [claim.n for claim in ERROR_CLAIMS if claim.problem == problem]
    return [*get_problem(problem).sizes[: 3 - len(claimed)], *claimed]


@dataclass(frozen=True)
class Finding:
    """The verdict on a claim, with our figure and its 95% interval where there are any."""

    verdict: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str = ""
    """Given where the verdict does not follow from the interval."""


def judge_error(cell: Cell, claimed: float) -> Finding:
    """Whether the error is at most the `claimed` fraction."""
    low, high = cell.interval
    return _at_most(cell.error, low, high, claimed)


def judge_transfer(finetuned: Line, retrained: Line) -> Finding:
    """Whether fine-tuning is about as good as retraining, or its error negligible. Both need the same sizes.

    The figure is the ratio of their errors, as a geometric mean over sizes and seeds.
    """
    pairs = [(cell, retrained.cells[n]) for n, cell in finetuned.cells.items()]
    if any(cell.failed for pair in pairs for cell in pair):
        return Finding("failed")
    ratio = Estimate.of_logarithms(
        [
            (sign / len(pairs), cell.estimate)
            for pair in pairs
            for sign, cell in zip((1, -1), pair, strict=True)
        ]
    )
    mean, spread = ratio.mean, ratio.half_width
    low, high = (None, None) if spread is None else (math.exp(mean - spread), math.exp(mean + spread))
    finding = _at_most(math.exp(mean), low, high, _SIMILAR_RATIO)
    is_negligible = all(max(ours.by_seed.values()) < _NEGLIGIBLE_ERROR for ours, _ in pairs)
    return replace(finding, verdict="reproduced", reason="negligible error") if is_negligible else finding


def judge_power_law(line: Line) -> Finding:
    """Whether the error falls along a straight line on log-log axes. The figure is that line's slope."""
    errors = [cell.error for cell in line.cells.values() if cell.error is not None]
    if len(errors) < len(line.cells):
        return Finding("failed")
    if line.slope is None:
        return Finding("no slope", reason="at rounding error")
    finding = _at_most(line.slope, line.slope_low, line.slope_high, 0)
    if max(errors) < min(_NEGLIGIBLE_ERROR, _FLAT_RATIO * min(errors)):
        reason = f"flat at {percent(fmean(errors), 1)}: training limits it, not the data"
        return replace(finding, verdict="no power law", reason=reason)
    if np.corrcoef(np.log(list(line.cells)), np.log(errors))[0, 1] ** 2 < _STRAIGHT_ENOUGH:
        return replace(finding, verdict="not reproduced", reason="not straight")
    return finding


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
    return Finding(verdict, value, low, high)
