"""Measure a problem's discretization error on a few samples, and find the grid that resolves it.

Each refinable setting climbs a ladder of 1, 1.5, 2, 3, 4, … times its first value, so two rungs double it.
Three solves, each twice as fine as the last, give the rate of convergence, and Richardson's extrapolation
gives the distance to the limit. Nothing here depends on the machine, so the settings alone fix the choice.
"""

import contextlib
import math
from dataclasses import dataclass, field, replace

import numpy as np

from pdebench_c2b.core.errors import BenchError, ConvergenceError, blamed_on
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import MAX_REFINED_POINTS, MAX_RESOLUTION, MemoryShortageError
from pdebench_c2b.problems.base import Problem, checked_values

_FASTEST, _ASSUMED, _SLOWEST = 1 / 16, 1 / 2, 2 / 3  # the share of the error that one doubling leaves
_CHEAP_POINTS = 2**17  # a larger grid is judged by coarser ones alone
_TOP_RUNG = 16

Rungs = dict[str, int]
"""For each refinable setting, its rung: 0 is the first value, and negative rungs are coarser."""


def refine(problem: Problem, free: tuple[str, ...], latent: Array, name: str) -> tuple[Problem, float | None]:
    """Raise the `free` settings until they leave samples like `latent` (samples, parameters) within its tolerance.

    Return that problem and its mean relative L2 error, which includes that of the settings that are not free.
    The error is None if one of those can be neither halved nor doubled. Past the limits, `name` is refused.
    """
    if not problem.refinable:
        return problem, 0.0
    ladder = _Ladder(problem, free, latent, name)
    rungs, steps = dict.fromkeys(problem.refinable, 0), dict.fromkeys(free, 1)
    # `steps` is the next move, and `needed` the least that could suffice, so a hopeless climb is refused early.
    while True:
        errors = {key: ladder.error(rungs, key) for key in free}
        known = {key: error for key, error in errors.items() if error is not None}
        if unknown := [key for key in free if key not in known]:
            # If the last step broke the solver, the same setting may mend it.
            steps = needed = dict.fromkeys([key for key in unknown if key in steps] or unknown, 1)
            obstacle = f"its error cannot be measured ({ladder.failure.rstrip('.')})"
        elif not free or (largest := _worst(_total(list(known.values())))) < problem.tolerance:
            break
        else:
            worst = {key: _worst(_sizes(error.likely)) for key, error in known.items()}
            steps = {key: 1 for key in free if worst[key] >= max(worst.values()) / 2}
            needed = {
                key: error.fewest_rungs(problem.tolerance) for key, error in known.items() if key in steps
            }
            obstacle = f"a sample is off by about {min(largest, 1):.1%}"
        if not ladder.is_within_limits(_moved(rungs, needed)):
            raise _refusal(name, free, ladder.at(rungs) or problem, obstacle)
        rungs = _moved(rungs, steps)
    every = [ladder.error(rungs, key) for key in rungs]
    measured = [error for error in every if error is not None]
    mean = float(f"{_total(measured).mean():.2g}") if len(measured) == len(every) else None
    return ladder.at(rungs) or problem, mean


def grid_text(problem: Problem) -> str:
    """The refinable settings of `problem`, as they are typed."""
    return " ".join(f"{key}={getattr(problem, key)}" for key in problem.refinable)


@dataclass(frozen=True)
class _Error:
    """The error that one setting contributes, relative to each sample's size: (samples, values)."""

    likely: Array
    least: Array
    """If the solver converges as fast as any of ours."""

    def fewest_rungs(self, tolerance: float) -> int:
        """How far the setting must climb at the fastest rate of convergence."""
        excess = max(1, _sizes(self.least).max() / tolerance)
        return max(1, math.floor(2 * math.log(excess, 1 / _FASTEST)))


@dataclass
class _Ladder:
    """A problem on finer and coarser grids, each solved at most once."""

    problem: Problem
    free: tuple[str, ...]
    latent: Array
    name: str
    failure: str = ""
    """Why the latest grid that failed did so."""
    _units: Array | None = None
    """Each channel's size in the first solve. Dividing by it lets a small channel count as much as a large one."""
    _solved: dict[tuple[int, ...], Array | None] = field(default_factory=dict)

    def at(self, rungs: Rungs) -> Problem | None:
        """The problem on these rungs, or None if it accepts no values near them."""
        problem = self.problem
        for key, rung in rungs.items():
            aim = getattr(self.problem, key) * 2.0 ** (rung // 2) * (1.5 if rung % 2 else 1)
            if (changed := _nearest_accepted(problem, key, aim)) is None:
                self.failure = f"it refuses {key}={aim:.0f}"
                return None
            problem = changed
        ours, theirs = ((each.sensor_grid().shape, each.latent_names) for each in (self.problem, problem))
        if ours != theirs:
            self.failure = "its sensors or latents change with its grid"
            return None
        return problem

    def is_within_limits(self, rungs: Rungs) -> bool:
        """Whether these rungs may be solved. The first resolution always may, however large."""
        problem = self.at(rungs)
        if problem is None or max(rungs.values()) > _TOP_RUNG:
            return False
        is_small = problem.resolution <= MAX_RESOLUTION and _points(problem) <= MAX_REFINED_POINTS
        return is_small or problem.resolution == self.problem.resolution

    def error(self, rungs: Rungs, key: str) -> _Error | None:
        """The error that the setting `key` causes on these rungs, or None if too few solves succeed."""
        here = self._observed(rungs)
        if here is None:
            return None
        coarser, finer = self._observed(_moved(rungs, {key: -2})), None
        above = _moved(rungs, {key: 2})
        is_cheap = _points(self.at(above)) <= max(_CHEAP_POINTS, _points(self.at(rungs)))
        if is_cheap or (coarser is None and key not in self.free):
            finer = self._observed(above)
        if finer is not None:
            change = _relative(finer - here, finer)
            rate = _rate(None if coarser is None else _relative(here - coarser, finer), change)
            return _Error(change / (1 - rate), change)
        if coarser is None:
            return None
        coarsest, change = self._observed(_moved(rungs, {key: -4})), _relative(here - coarser, here)
        rate = _rate(None if coarsest is None else _relative(coarser - coarsest, here), change)
        return _Error(change * rate / (1 - rate), change * _FASTEST)

    def _observed(self, rungs: Rungs) -> Array | None:
        """The observations on these rungs as (samples, values), or None if the problem fails there."""
        place = tuple(rungs.values())
        if place not in self._solved:
            self._solved[place] = None
            try:
                with blamed_on(f"The problem {self.name}"):
                    if (problem := self.at(rungs)) is not None:
                        shape = len(self.latent), *problem.sensor_grid().shape
                        observed = problem.observe(self.latent.copy())
                        observed = checked_values(observed, shape, f"{self.name}.observe")
                        self._solved[place] = self._scaled(observed, problem.sensor_grid().quantities)
            except BenchError as error:
                # A machine with less memory must refuse, and not choose another grid.
                may_pass = any(place) or (self.free and isinstance(error, ConvergenceError))
                if isinstance(error, MemoryShortageError) or not may_pass:
                    raise
                self.failure = str(error)
        return self._solved[place]

    def _scaled(self, observed: Array, channels: int) -> Array:
        by_channel = observed.reshape(-1, channels)
        if self._units is None:
            self._units = np.where(by_channel.any(axis=0), np.linalg.norm(by_channel, axis=0), 1)
        return (by_channel / self._units).reshape(len(observed), -1)


def _nearest_accepted(problem: Problem, key: str, aim: float) -> Problem | None:
    """A problem may take only some values, such as odd multiples of 4."""
    low, high = max(aim - 4, aim / 1.5), min(aim + 4, aim * 1.5)
    for value in sorted(range(math.ceil(low), int(high) + 1), key=lambda n: abs(n - aim)):
        with contextlib.suppress(ValueError, AssertionError):
            return replace(problem, **{key: value})
    return None


def _moved(rungs: Rungs, steps: Rungs) -> Rungs:
    return {key: rung + steps.get(key, 0) for key, rung in rungs.items()}


def _points(problem: Problem | None) -> float:
    return math.inf if problem is None else problem.mesh_grid(problem.resolution).size


def _sizes(rows: Array) -> Array:
    return np.linalg.norm(rows, axis=1)


def _relative(change: Array, reference: Array) -> Array:
    sizes = np.where(reference.any(axis=1), _sizes(reference), _sizes(change))
    return change / np.where(sizes > 0, sizes, 1)[:, None]


def _rate(earlier: Array | None, later: Array) -> float:
    """The share of the error that a doubling leaves, from the changes that two doublings made."""
    if earlier is None or not earlier.any():
        return _ASSUMED
    return float(np.clip(_sizes(later).sum() / _sizes(earlier).sum(), _FASTEST, _SLOWEST))


def _total(errors: list[_Error]) -> Array:
    """Each sample's error from all these settings together."""
    return _sizes(np.sum([error.likely for error in errors], axis=0))


def _worst(errors: Array) -> float:
    """A dataset has far more samples than we measure, so its worst lies beyond ours."""
    return max(errors.max(), errors.mean() + 3 * errors.std())


def _refusal(name: str, free: tuple[str, ...], reached: Problem, obstacle: str) -> BenchError:
    is_ours = type(reached).__module__.startswith(Problem.__module__.rpartition(".")[0])
    declare = "" if is_ours else " If the grid is part of its definition, give the class `refinable = ()`."
    return BenchError(
        f"No grid within the limits solves {name} to {reached.tolerance:.1%}: with {grid_text(reached)}, {obstacle}. "
        f"Choose milder settings, or set {' and '.join(free)} yourself.{declare}"
    )
