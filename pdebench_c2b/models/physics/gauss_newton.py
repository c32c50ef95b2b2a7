"""Classical regularized inversion through the forward map."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import MAX_SAMPLES
from pdebench_c2b.core.settings import Range
from pdebench_c2b.models.base import Rows, State, part, prefixed, units_of
from pdebench_c2b.models.numerics.linalg import principal_components, spread_rows
from pdebench_c2b.models.numerics.spread import evidence
from pdebench_c2b.models.numerics.validation import representatives
from pdebench_c2b.models.physics.base import Calibrated, attempted, bounds_of, solved, split_judges
from pdebench_c2b.models.physics.misfit import fit_misfit, sizes_of, whitened
from pdebench_c2b.problems.physics import Physics

_MOST_SAMPLES = 1024
_DAMPINGS, _PROBES, _FEWEST_JUDGES = 8, 32, 8


@dataclass(eq=False)
class GaussNewton(Calibrated):
    """The most probable unknown under a Gaussian prior, by Levenberg–Marquardt steps on a coarser solver.

    x = x̄ + Bz, where z minimizes ‖Γ^(−½)(y − F(x) − μ)‖² + weight · ‖z‖². The training samples give the prior's
    mean x̄ and basis B, and the mean μ and covariance Γ of the noise and the solver's error together.
    """

    version: ClassVar[int] = 2

    modes: Annotated[int, Range(ge=1, le=1024)] = 128
    """The most principal components of the prior; each costs one tangent solve in every iteration."""
    iterations: Annotated[int, Range(ge=1, le=1000)] = 20
    weight: Annotated[float, Range(ge=1e-6, le=1e6)] = 1.0
    """Of the prior; 1 follows Bayes' rule."""
    coarsening: Annotated[float, Range(ge=0.01, le=0.9)] = 0.5
    """The solver's refinable settings, as a fraction of those that made the data."""
    test_samples: Annotated[int, Range(ge=1, le=MAX_SAMPLES)] | None = None
    """Score only so many test samples, which leaves the row without a rank."""

    def _fit(self, rows: Rows, seed: int) -> State:
        learners, judges = split_judges(rows, seed)
        if self.test_samples:  # a judge costs as much as a test sample
            judges = judges[: max(self.test_samples, _FEWEST_JUDGES)]
        state = self.statistics(rows)
        # Many cells end at a bound, so the judges' errors only carry over if the bounds are the same.
        guesses, clues = self._inverted(
            self.statistics(rows[learners]) | {"bounds": state["bounds"]}, rows.inputs[judges]
        )
        return state | evidence(guesses, rows.targets[judges], clues)

    def statistics(self, rows: Rows) -> State:
        """The prior, and the misfit that is left at the truth."""
        rows, grid = rows[spread_rows(len(rows), _MOST_SAMPLES)], self.layout.target_grid
        mean, bounds = rows.targets.mean(axis=0), bounds_of(rows.targets, self.layout)
        weighted = (rows.targets - mean) * np.sqrt(self._weights) / units_of(rows.targets, grid)
        # A basis that fitted its own samples exactly would hide the error of truncation.
        deviations, modes = principal_components(weighted, min(self.modes, rows.samples * 3 // 4))
        coefficients = weighted @ modes.T / deviations
        basis = coefficients.T @ (rows.targets - mean) / len(rows)

        distinct = representatives(rows.groups)  # the misfit's covariance is validated on some of them
        inputs, fields = rows.inputs[distinct], np.clip(mean + coefficients[distinct] @ basis, *bounds)
        misfits = inputs - solved(self._physics.variant(self.coarsening), fields)
        misfit = fit_misfit(misfits / sizes_of(inputs, self.layout.observation_grid))
        return {"mean": mean, "basis": basis, "bounds": bounds} | prefixed("misfit", misfit)

    def tangent_misses(self, rows: Rows) -> float:
        """The median share of a sample's change from the mean field's observation that the first tangent misses."""
        physics, mean = self._physics.variant(self.coarsening), rows.targets.mean(axis=0)
        fields, shape = rows.targets[spread_rows(len(rows), _PROBES)], physics.target_grid.shape
        linear = physics.linearized(mean.reshape(1, *shape))
        changes = attempted(physics, fields) - linear.value.ravel()
        foretold = linear.push((fields - mean).reshape(1, -1, *shape)).reshape(changes.shape)
        misses, sizes = (np.linalg.norm(each, axis=1) for each in (changes - foretold, changes))
        return float(np.median(misses / np.maximum(sizes, 1e-300)))

    def _inverted(self, state: State, inputs: Array) -> tuple[Array, Array]:
        (degree,) = state.get("degree", [None])  # release 0.1 chose its own splines
        physics = self._physics.variant(self.coarsening, degree)
        start = _linearized(physics, state, np.zeros(len(state["basis"])))  # the same for every sample
        sizes = sizes_of(inputs, self.layout.observation_grid)
        fields, clues = np.empty((len(inputs), len(state["mean"]))), np.empty((len(inputs), 2))
        for row, (observed, size) in enumerate(zip(inputs, sizes, strict=True)):
            z, cost = self._minimum(physics, state, start, observed, size)
            fields[row], clues[row] = _fields(state, z), (cost, size.mean())
        return fields, clues

    def _minimum(
        self, physics: Physics, state: State, start: tuple[Array, Array], observed: Array, size: Array
    ) -> tuple[Array, float]:
        """The prior's standard normal coefficients z that have the least cost, and that cost."""
        misfit, z, (expected, slopes) = part("misfit", state), np.zeros(len(start[1])), start

        def residuals(expected: Array) -> Array:
            return whitened(misfit, (observed - expected) / size - misfit["mean"])

        def costs(z: Array, expected: Array) -> Array:
            return np.sum(residuals(expected) ** 2, axis=-1) + self.weight * np.sum(z**2, axis=-1)

        cost = float(costs(z, expected))
        for iteration in range(self.iterations):
            if iteration:
                expected, slopes = _linearized(physics, state, z)
            jacobian = whitened(misfit, slopes / size)
            curvatures, directions = np.linalg.eigh(jacobian @ jacobian.T)
            descent = (jacobian @ residuals(expected) - self.weight * z) @ directions
            # Every damping is tried at once, as the solvers take a batch for little more than one system.
            dampings = np.geomspace(self.weight, self.weight + curvatures.max(initial=0), _DAMPINGS)
            trials = z + (descent / (np.maximum(curvatures, 0) + dampings[:, None])) @ directions.T
            tried = np.nan_to_num(costs(trials, attempted(physics, _fields(state, trials))), nan=np.inf)
            if not tried.min() < cost:
                break
            z, cost, before = trials[tried.argmin()], tried.min(), cost
            if cost > 0.99 * before:
                break
        return z, cost


def _fields(state: State, z: Array) -> Array:
    return np.clip(state["mean"] + z @ state["basis"], *state["bounds"])


def _linearized(physics: Physics, state: State, z: Array) -> tuple[Array, Array]:
    """The flat observation at `z`, and its derivative along each coefficient."""
    field, (low, high), shape = _fields(state, z), state["bounds"], physics.target_grid.shape
    linear = physics.linearized(field.reshape(1, *shape))
    directions = state["basis"] * ((low < field) & (field < high))
    return linear.value.ravel(), linear.push(directions.reshape(1, len(z), *shape)).reshape(
        len(z), linear.value.size
    )
