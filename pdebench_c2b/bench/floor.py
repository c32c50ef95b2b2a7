"""Estimate the least error that any method could reach: that of the best guess under the true posterior.

The posterior of a test sample's latents is taken to be Gaussian, from the forward map linearized about the truth.
It is told what a linearization cannot weigh, such as how many objects there are. Being told can only help, so
that lowers the estimate.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from pdebench_c2b.bench.metrics import NORMS, has_relative_error, relative_errors
from pdebench_c2b.core.errors import BenchError, blamed_on
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.problems.base import Problem
from pdebench_c2b.results.statistics import ROUNDING_ERROR
from pdebench_c2b.runtime.pool import one_thread

_PRIOR_DRAWS = 2048
_SCORES = np.linspace(-3, 3, 13)
"""The normal scores at which each latent's quantiles are tabulated."""
_STEP = 1e-4
"""Of a finite difference, in prior deviations. Ten times more or less changes no floor by 0.2%."""

# These bound the work by counts, since a clock would not give the same answer twice.
_MOST_LATENTS = 384
"""Later ones are told to the posterior. A series lists its smallest terms last."""
_CANDIDATES, _SAMPLES = 512, (4, 32)
"""The test samples to choose from, and the fewest and the most that are linearized in one round."""
_MOST_ROUNDS, _PRECISION = 6, 0.03
"""Rounds are added until the standard error is this share of the floor. A few hard samples can make up most of it."""
_WORK = 2**32
"""Solves × the solver's cells × sensors in one round: about two seconds on the standard `darcy` or `eit`."""
_DRAWS, _DRAWN_VALUES = (16, 128), 2**22
_MOST_CELLS, _FINEST_MESH = 2**12, 256
"""On finer meshes the errors have settled, or rise slowly."""


def estimate_floor(problem: Problem, data: Dataset, noise: float) -> dict[str, float] | None:
    """The least mean relative error in each norm, on the test samples of `data` with this observation `noise`.

    It is 0 where exact observations fix the latents. It is None for a cropped target, a target that jumps as its
    latents move, and latents that are all discrete, too many or bound to each other. It is also None where an
    instrument adds errors of its own, which the posterior does not know.
    """
    mesh = data.provenance.mesh
    if problem.has_instrument:
        return None
    if data.latent is None or not data.n_test or not data.target_grid.matches(problem.mesh_grid(mesh)):
        return None
    while (mesh > _FINEST_MESH or problem.mesh_grid(mesh).size > _MOST_CELLS) and mesh // 2 >= max(
        2, problem.smallest_mesh
    ):
        mesh //= 2
    try:
        with one_thread(), blamed_on("The floor"), np.errstate(all="ignore"):
            return _floor(problem, data.test, mesh, noise)
    except BenchError:  # a problem may refuse latents that its own `draw` never gives
        return None


def _floor(problem: Problem, test: Dataset, mesh: int, noise: float) -> dict[str, float] | None:
    rng, grid = np.random.default_rng(0), problem.mesh_grid(mesh)
    if (prior := _Prior.of(problem, rng)) is None:
        return None
    # A solver on a line takes more time steps as its grid is refined.
    cells = max(problem.mesh_grid(problem.resolution).size, problem.resolution**2 // 4)
    cost = len(prior.quantiles) * cells * test.observation_grid.size
    size = _CANDIDATES if cost * _CANDIDATES <= _WORK else int(np.clip(_WORK // cost, *_SAMPLES))
    chosen = _typical(problem, test, mesh, _MOST_ROUNDS * size)
    rounds = max(1, len(chosen) // size)
    latents = chosen[rounds // 2 :: rounds]
    if not _is_smooth(problem, list(map(prior.around, latents)), mesh, rng):
        return None
    count, errors = int(np.clip(_DRAWN_VALUES // (len(latents) * grid.size), *_DRAWS)), []
    for start in np.roll(range(rounds), -(rounds // 2)):
        for sample in map(prior.around, chosen[start::rounds]):
            moves = _posterior_moves(problem, sample, noise, count, rng)
            errors.append(
                np.min([_least_errors(each, grid) for each in _targets(problem, sample, moves, mesh)], 0)
            )
        l2 = np.array(errors)[:, NORMS.index("l2")]
        if l2.std() / np.sqrt(len(l2)) <= _PRECISION * l2.mean() + ROUNDING_ERROR:
            break
    floor = dict(zip(NORMS, np.mean(errors, axis=0).round(14).tolist(), strict=True))
    return floor if _told_error(problem, latents, mesh, rng) <= floor["l2"] else None


@dataclass(frozen=True)
class _Sample:
    """One sample's `latent`. The `free` ones have these normal `scores`, whose prior covariance is `root`²."""

    latent: Array
    free: Array
    quantiles: Array
    scores: Array
    root: Array

    def moved(self, moves: Array) -> Array:
        """The latents (move, latent) whose scores differ from the sample's by `moves` (move, free)."""
        latents = np.tile(self.latent, (len(moves), 1))
        for at, row, score, move in zip(self.free, self.quantiles, self.scores, moves.T, strict=True):
            latents[:, at] += np.interp(score + move, _SCORES, row) - np.interp(score, _SCORES, row)
        return latents


@dataclass(frozen=True)
class _Prior:
    """The latents as functions of correlated normal scores (a Gaussian copula), which keeps each within its bounds."""

    quantiles: Array
    """(latent, score)"""
    correlations: Array
    discrete: list[Array]
    """For each latent, the values that recur exactly, such as the zero strength of an absent object."""

    @classmethod
    def of(cls, problem: Problem, rng: np.random.Generator) -> Self | None:
        """None if the latents depend on each other in a way that correlations miss."""
        drawn = np.array([np.array(problem.draw(rng)[:_MOST_LATENTS]) for _ in range(_PRIOR_DRAWS)], float).T
        quantiles, scores, discrete = np.zeros((len(drawn), len(_SCORES))), np.zeros(drawn.shape), []
        for at, values in enumerate(drawn):
            distinct, counts = np.unique(values, return_counts=True)
            discrete.append(distinct[counts > 1])
            is_free = ~np.isin(values, discrete[-1])
            if is_free.mean() > 0.05:
                quantiles[at] = np.quantile(values[is_free], special.ndtr(_SCORES))
                scores[at, is_free] = np.interp(values[is_free], quantiles[at], _SCORES)
        correlations = _correlations(scores)
        # The squares of normal scores correlate as ρ². Points on a circle, for one, are far from that.
        whole = np.array([not len(each) for each in discrete])
        excess = _correlations(scores[whole] ** 2) - correlations[np.ix_(whole, whole)] ** 2
        return cls(quantiles, correlations, discrete) if np.abs(excess).max(initial=0) < 0.3 else None

    def around(self, latent: Array) -> _Sample:
        """Those of its latents are free that do not take a discrete value."""
        is_discrete = [value in told for value, told in zip(latent, self.discrete, strict=False)]
        free = np.flatnonzero((np.ptp(self.quantiles, axis=1) > 0) & ~np.array(is_discrete))
        scores = np.array([np.interp(latent[at], self.quantiles[at], _SCORES) for at in free])
        squares, vectors = np.linalg.eigh(self.correlations[np.ix_(free, free)])
        root = (vectors * np.sqrt(np.maximum(squares, 1e-6))) @ vectors.T
        return _Sample(latent, free, self.quantiles[free], 0.999 * scores, root)  # off the table's ends


def _correlations(rows: Array) -> Array:
    """Between the rows, without those that chance would explain."""
    rows = rows - rows.mean(axis=1, keepdims=True)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    products = rows @ rows.T
    return np.where(np.abs(products) > 5 / np.sqrt(rows.shape[1]), products, 0)


def _typical(problem: Problem, test: Dataset, mesh: int, count: int) -> Array:
    """The latents of `count` samples, spread evenly over the ratio of noise to target, which sets much of the error."""
    latents = np.array(test.arrays["latent"][:_CANDIDATES])
    targets = problem.target(latents.copy(), mesh)
    usable = np.flatnonzero(has_relative_error(targets, problem.mesh_grid(mesh)))
    seen, sought = (
        np.linalg.norm(each.reshape(len(latents), -1), axis=1)[usable]
        for each in (test.observation[:_CANDIDATES], targets)
    )
    parts = np.array_split(usable[np.argsort(seen / sought)], count)
    return latents[[each[len(each) // 2] for each in parts if len(each)]]


def _is_smooth(problem: Problem, samples: list[_Sample], mesh: int, rng: np.random.Generator) -> bool:
    """Whether the targets move with their latents, and their tangents foretell a step a hundred times as long."""
    missed, change = 0.0, 0.0
    for sample in samples:
        moves = _STEP * np.outer([0, 1, 100], rng.standard_normal(len(sample.free)))
        start, near, far = problem.target(sample.moved(moves), mesh)
        missed += np.abs(far - start - 100 * (near - start)).sum()
        change += np.abs(far - start).sum()
    return missed < change / 4


def _posterior_moves(
    problem: Problem, sample: _Sample, noise: float, count: int, rng: np.random.Generator
) -> Array:
    """Draws (count, free) of the scores less the true ones, from the posterior for one draw of the noise."""
    grid, size = problem.sensor_grid(), len(sample.free)
    seen = problem.observe(sample.moved(_STEP * np.eye(size + 1, size, -1)))
    seen = grid.masked(seen).reshape(size + 1, -1, grid.quantities)
    # As in the protocol, the noise is relative to the root mean square of each channel.
    sensors = np.maximum(grid.masked(np.ones(grid.shape)).reshape(seen[0].shape).sum(axis=0), 1)
    seen /= np.maximum(np.sqrt(np.sum(seen[0] ** 2, axis=0) / sensors), 1e-100)
    slopes = (seen[1:] - seen[0]) / _STEP
    # So the size of the noise says something too, and that adds a row for each channel.
    growth = noise * np.sum(slopes * seen[0], axis=1) * np.sqrt(2 / sensors)
    design = np.hstack([slopes.reshape(size, grid.size), growth]).T @ sample.root

    _, values, directions = np.linalg.svd(design, full_matrices=len(design) < size)
    values = np.pad(values, (0, size - len(values)))
    is_seen = values > 1e-14 * values.max(initial=0)
    left = np.where(is_seen, noise**2 / (noise**2 + values**2), 1)  # of the prior's variance, by direction
    truth = directions @ np.linalg.solve(sample.root, sample.scores)
    mean = np.sqrt(left * (1 - left)) * rng.standard_normal(size) - left * truth
    return (mean + np.sqrt(left) * rng.standard_normal((count, size))) @ directions @ sample.root


def _targets(problem: Problem, sample: _Sample, moves: Array, mesh: int) -> Iterator[Array]:
    """The posterior's targets in two ways. Each can overstate their spread, so the narrower one counts."""
    # This one does where objects overlap: the latents that fit lie on a curve, and a straight move leaves it.
    yield problem.target(sample.moved(moves), mesh)
    # The tangent does where an edge moves by more than its width.
    near = problem.target(sample.moved(_STEP * np.vstack([0 * moves[0], moves])), mesh)
    yield near[0] + (near[1:] - near[0]) / _STEP


def _least_errors(targets: Array, grid: Grid) -> Array:
    """For each norm, the mean error of the best single guess for these equally likely `targets`."""
    targets = targets[has_relative_error(targets, grid)]
    # The first three suit the L1, L2 and maximum norms. Zero wins where even the sign is unknown.
    middle = (targets.min(axis=0) + targets.max(axis=0)) / 2
    guesses = np.median(targets, axis=0), targets.mean(axis=0), middle, 0 * middle
    errors = [relative_errors(np.broadcast_to(guess, targets.shape), targets, grid) for guess in guesses]
    return np.array([min(each[norm].mean() for each in errors) for norm in NORMS])


def _told_error(problem: Problem, latents: Array, mesh: int, rng: np.random.Generator) -> float:
    """The L2 error that the latents past `_MOST_LATENTS` would leave, if they were neither told nor seen."""
    others = latents.copy()
    others[:, _MOST_LATENTS:] = [problem.draw(rng)[_MOST_LATENTS:] for _ in latents]
    ours, theirs = problem.target(latents, mesh), problem.target(others, mesh)
    return float(relative_errors(theirs, ours, problem.mesh_grid(mesh))["l2"].mean() / np.sqrt(2))
