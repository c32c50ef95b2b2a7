"""Invert observations through the solver, over the scenes of a learned prior."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.layout import Layout
from pdebench_c2b.models.base import Rows, State, part, prefixed
from pdebench_c2b.models.numerics.linalg import principal_components
from pdebench_c2b.models.numerics.validation import fit_ridge, representatives
from pdebench_c2b.models.physics.base import attempted, bounds_of, solved
from pdebench_c2b.models.physics.misfit import fit_misfit, sizes_of, whitened
from pdebench_c2b.models.physics.scenes.learning import learn_prior
from pdebench_c2b.models.physics.scenes.mixture import Mixture
from pdebench_c2b.models.physics.scenes.search import Misfit, Scene, ScenePrior
from pdebench_c2b.models.physics.scenes.template import Template
from pdebench_c2b.problems.physics import Physics

_MOST_CELLS = 4096
_FINENESS = 0.5
"""The solver's error there is learned well enough, and finer solvers only cost more."""
_MOST_SAMPLES, _FEWEST_SIMULATIONS = 1024, 512
_MOST_READINGS = 160
_LEAST_NOISE = 1e-3
"""No template is exact, so even clean observations are trusted no further."""
_VARIATIONS, _LINEAR_STEPS = 16, 5
_CANDIDATES, _EXACT_STEPS = 8, 3
"""The solvers take eight fields at once."""
_MOST_ROUNDS, _PATIENCE = 10, 3
"""The search ends when so many rounds in a row find nothing clearly likelier."""
_FIRST_MISS = 0.05
"""The share by which a scene may miss the first guess."""
_STALE = 0.15
"""The Jacobian is computed anew when the field has moved by this share of its size."""
_TWINS = 0.02
"""Scenes whose fields differ by less than this share lie in one peak of the posterior."""


def fit(rows: Rows, layout: Layout, physics: Physics, most_copies: int, most_fields: int, seed: int) -> State:
    """The state of an `Inversion`, which is empty if the targets are not scenes or are too large to draw."""
    rng, grid = np.random.default_rng(seed), layout.target_grid
    if not most_copies or grid.quantities > 1 or grid.points.shape[1] > 2 or grid.size > _MOST_CELLS:
        return {}
    rows = rows[rng.permutation(representatives(rows.groups))[:_MOST_SAMPLES]]
    inside = grid.weights.ravel() > 0
    points, level = grid.points[inside], np.median(rows.targets[:, inside])
    points = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-300)
    unit = np.sqrt(np.mean((rows.targets[:, inside] - level) ** 2))
    if not unit:
        return {}
    prior = learn_prior((rows.targets[:most_fields, inside] - level) / unit, points.T, most_copies, rng)
    if prior is None:
        return {}
    state = {"level": np.array(level), "unit": np.array(unit), "bounds": bounds_of(rows.targets, layout)}
    state |= {"counts": prior.counts, "examples": prior.examples}
    state |= prefixed("template", _arrays(prior.template)) | prefixed("mixture", _arrays(prior.mixture))
    return state | Inversion(state, physics).fit_readings(rows, layout.provenance.noise, rng)


@dataclass(frozen=True, eq=False)
class Inversion:
    """Scenes are drawn on the cells inside the mask, less the state's `level` and in its `unit`."""

    state: State
    given: Physics

    def fit_readings(self, rows: Rows, noise: float, rng: np.random.Generator) -> State:
        """Linear maps of an observation and of the solver's answer, which at the truth differ by unit white noise.

        They keep the directions in which observations vary by more than noise, and undo the solver's usual error.
        """
        grid, sizes = self._physics.observation_grid, sizes_of(rows.inputs, self._physics.observation_grid)
        observed, expected = rows.inputs / sizes, solved(self._physics, rows.targets) / sizes
        # Few samples would miss some of those directions, so the prior makes up more.
        drawn = self._prior.drawn(max(_FEWEST_SIMULATIONS - len(rows), 1), rng)
        invented = attempted(self._physics, self._on_mesh(drawn))
        invented = invented[np.isfinite(invented).all(axis=1)]
        invented /= sizes_of(invented, grid)
        deviations, modes = principal_components(np.concatenate([expected, invented]), _MOST_READINGS)
        basis = modes[deviations >= min(0.3 * noise, deviations.max(initial=0))].T
        errors = (observed - expected) @ basis
        correction = fit_ridge(expected @ basis, errors, rows.groups)
        misfit = fit_misfit(errors - correction.unseen(np.arange(len(rows))), _LEAST_NOISE)
        return {
            "of_observed": whitened(misfit, basis),
            "of_solved": whitened(misfit, basis + basis @ correction.coefficients),
            "offset": whitened(misfit, correction.intercept + misfit["mean"]),
        }

    def __call__(self, observed: Array, first: Array) -> tuple[Array, Array]:
        """The flat target for one flat observation, from a `first` guess, and two measures of its doubt."""
        state, prior, rng = self.state, self._prior, np.random.default_rng(0)
        sizes = sizes_of(observed[None], self._physics.observation_grid)[0]
        goal = observed / sizes @ state["of_observed"] - state["offset"]
        reading = state["of_solved"] / sizes[:, None]

        def residuals(fields: Array) -> Array:
            return np.nan_to_num(goal - attempted(self._physics, self._on_mesh(fields)) @ reading, nan=1e9)

        # The search is chaotic, so the rounding errors of the first guess, which depend on its batch, must go.
        anchor = np.round((first[self._inside] - state["level"]) / state["unit"] * 16) / 16
        slopes = self._slopes(anchor, reading) or (
            lambda changes: changes[:, :1] * np.zeros(len(goal), np.float32)
        )
        start = prior.decomposed(anchor, _FIRST_MISS * self._size(anchor), _MOST_ROUNDS, rng)
        scenes, failures = prior.refined([start], Misfit(residuals, slopes), _EXACT_STEPS), 0
        for _ in range(_MOST_ROUNDS):
            best = scenes[0]
            if np.linalg.norm(best.field - anchor) > _STALE * self._size(anchor):
                anchor, slopes = best.field, self._slopes(best.field, reading) or slopes
            # Many variations are tried on the linearized equation, and the most promising ones on the solver.
            linear, kept = _linear_misfit(best, slopes), scenes[: _CANDIDATES // 2]
            varied = prior.refined(prior.variations(best, linear, _VARIATIONS, rng), linear, _LINEAR_STEPS)
            starts = self._distinct(kept + varied)[:_CANDIDATES]
            scenes = self._distinct(prior.refined(starts, Misfit(residuals, slopes), _EXACT_STEPS))
            failures = 0 if scenes[0].is_clearly_likelier(best) else failures + 1
            if failures == _PATIENCE:
                break

        chances = np.exp([(scenes[0].surprise - each.surprise) / 2 for each in scenes])
        drawn = np.array([each.field for each in scenes])
        mean = np.average(drawn, axis=0, weights=chances)
        between = np.average(np.mean((drawn - mean) ** 2, axis=1), weights=chances)
        within = prior.uncertainty(scenes[0], _linear_misfit(scenes[0], slopes))
        doubts = np.hypot(between**0.5, within), np.mean(scenes[0].residuals ** 2)
        return self._on_mesh(mean[None])[0], np.array(doubts)

    @cached_property
    def _prior(self) -> ScenePrior:
        template, mixture = Template(**part("template", self.state)), Mixture(**part("mixture", self.state))
        return ScenePrior(template, mixture, self.state["counts"], self.state["examples"])

    @cached_property
    def _physics(self) -> Physics:
        return self.given.variant(_FINENESS)

    @cached_property
    def _inside(self) -> Array:
        return self.given.target_grid.weights.ravel() > 0

    def _on_mesh(self, fields: Array) -> Array:
        targets = np.zeros((len(fields), len(self._inside)))
        targets[:, self._inside] = self.state["level"] + self.state["unit"] * fields.astype(float)
        return np.clip(targets, *self.state["bounds"])

    def _size(self, field: Array) -> float:
        return max(float(np.linalg.norm(field - self._prior.template.background)), 0.05 * len(field) ** 0.5)

    def _slopes(self, field: Array, reading: Array) -> Callable[[Array], Array] | None:
        """The derivative of the readings at `field`, or None if the solver refuses it."""
        physics = self._physics
        try:
            linear = physics.linearized(self._on_mesh(field[None]).reshape(1, *physics.target_grid.shape))
        except BenchError:
            return None
        rows = linear.pull(reading.T.reshape(1, -1, *physics.observation_grid.shape))
        matrix = (self.state["unit"] * rows.reshape(reading.shape[1], -1)[:, self._inside].T).astype(
            np.float32
        )
        return lambda changes: changes @ matrix

    def _distinct(self, scenes: list[Scene]) -> list[Scene]:
        kept: list[Scene] = []
        for scene in scenes:
            distances = [
                np.linalg.norm(scene.field - each.field)
                for each in kept
                if len(each.copies) == len(scene.copies)
            ]
            if min(distances, default=np.inf) > _TWINS * self._size(scene.field):
                kept.append(scene)
        return kept


def _linear_misfit(scene: Scene, slopes: Callable[[Array], Array]) -> Misfit:
    return Misfit(lambda fields: scene.residuals - slopes((fields - scene.field).astype(np.float32)), slopes)


def _arrays(owner: Any) -> State:
    return {each.name: getattr(owner, each.name) for each in fields(owner)}
