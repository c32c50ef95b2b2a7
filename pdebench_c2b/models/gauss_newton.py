"""Classical regularized inversion through the forward map."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from pdebench_c2b.errors import BenchError, ConvergenceError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import MAX_SAMPLES
from pdebench_c2b.models.base import Regressor, Rows, State, part, prefixed
from pdebench_c2b.models.numerics.coarse import moved
from pdebench_c2b.models.numerics.groups import representatives
from pdebench_c2b.models.numerics.linalg import blocks, principal_components, spread_rows
from pdebench_c2b.models.numerics.misfit import fit_misfit, whitened
from pdebench_c2b.problems import PROBLEMS, Problem
from pdebench_c2b.settings import configure

_MOST_SAMPLES = 1024
_MOST_SOLVER_POINTS = 2**16
_DIFFERENCE = 1e-2
"""In prior deviations: far above the tolerance of an iterative solver, and far below any curvature."""
_DAMPINGS = 8


@dataclass(eq=False)
class GaussNewton(Regressor):
    """The most probable unknown under a Gaussian prior, by Levenberg–Marquardt steps on a coarser solver.

    The training samples give the prior, its bounds and the statistics of noise and model error.
    """

    knows_the_pde: ClassVar[bool] = True

    modes: Annotated[int, Meta(ge=1, le=1024)] = 128
    """The most principal components of the prior; each costs one solve in every iteration."""
    iterations: Annotated[int, Meta(ge=1, le=1000)] = 20
    weight: Annotated[float, Meta(ge=1e-6, le=1e6)] = 1.0
    """Of the prior; 1 follows Bayes' rule."""
    coarsening: Annotated[float, Meta(ge=0.01, le=0.9)] = 0.5
    """The solver's resolution, as a fraction of the one that made the data."""
    test_samples: Annotated[int, Meta(ge=1, le=MAX_SAMPLES)] = 32

    def _fit(self, rows: Rows, seed: int) -> State:
        rows = rows[spread_rows(len(rows), _MOST_SAMPLES)]
        targets, roots = rows.targets, np.sqrt(self._weights)
        mean = targets.mean(axis=0)
        # A basis that fitted its own samples exactly would hide the error of truncation.
        deviations, modes = principal_components(
            (targets - mean) * roots, min(self.modes, rows.samples * 3 // 4)
        )
        coefficients = (targets - mean) * roots @ modes.T / deviations
        basis = coefficients.T @ (targets - mean) / len(rows)
        prior = {"mean": mean, "basis": basis, "bounds": _bounds(targets)}
        distinct = representatives(rows.groups)  # the misfit's covariance is validated on some of them
        inputs, coefficients = rows.inputs[distinct], coefficients[distinct]

        def misfits(degree: int, count: int | None = None) -> Array:
            solved = self._forward(prior | {"degree": np.array([degree])})(coefficients[:count])
            return (inputs[:count] - solved) / _sizes(inputs[:count])

        degree = min((3, 0), key=lambda degree: np.sum(misfits(degree, 16) ** 2))
        return prior | {"degree": np.array([degree])} | prefixed("misfit", fit_misfit(misfits(degree)))

    def _predict(self, inputs: Array) -> Array:
        state, forward = self.state, self._forward(self.state)
        start = _linearized(forward, np.zeros(len(state["basis"])))  # the same for every sample
        coefficients = np.array([self._invert(forward, start, each) for each in inputs])
        return np.clip(state["mean"] + coefficients @ state["basis"], *state["bounds"])

    def _invert(
        self, forward: Callable[[Array], Array], start: tuple[Array, Array], observed: Array
    ) -> Array:
        """Minimize ‖whitened misfit‖² + weight · ‖z‖² over the prior's standard normal coefficients z."""
        misfit, size = part("misfit", self.state), _sizes(observed[None])[0]
        z, (solved, slopes) = np.zeros(len(start[1])), start

        def residuals(solved: Array) -> Array:
            return whitened(misfit, (observed - solved) / size - misfit["mean"])

        def cost(z: Array, solved: Array) -> Array:
            return np.sum(residuals(solved) ** 2, axis=-1) + self.weight * np.sum(z**2, axis=-1)

        def trial_costs(trials: Array) -> Array:
            try:
                return cost(trials, forward(trials))
            except ConvergenceError:  # a wild step that the solver cannot follow is only a bad one
                return np.hstack([trial_costs(each[None]) if len(trials) > 1 else np.inf for each in trials])

        for iteration in range(self.iterations):
            if iteration:
                solved, slopes = _linearized(forward, z)
            jacobian = whitened(misfit, slopes / size)
            curvatures, directions = np.linalg.eigh(jacobian @ jacobian.T)
            descent = (jacobian @ residuals(solved) - self.weight * z) @ directions
            # Every damping is tried at once, as the solvers take a batch for the price of one system.
            dampings = np.geomspace(self.weight, self.weight + curvatures.max(initial=0), _DAMPINGS)
            trials = z + (descent / (np.maximum(curvatures, 0) + dampings[:, None])) @ directions.T
            costs, current = trial_costs(trials), cost(z, solved)
            if not costs.min() < current:
                break
            z = trials[costs.argmin()]
            if costs.min() > 0.99 * current:
                break
        return z

    def _forward(self, state: State) -> Callable[[Array], Array]:
        """From the prior's coefficients to flat observations, on the coarse solver."""
        problem, size = self._coarse_problem(), self.layout.observation_grid.size
        grid = problem.mesh_grid(problem.resolution)
        functions = moved(
            np.vstack([state["mean"], state["basis"]]), self.layout.target_grid, grid, state["degree"][0]
        )

        def forward(coefficients: Array) -> Array:
            solved = np.empty((len(coefficients), size))
            for block in blocks(len(coefficients), 256):
                fields = np.clip(functions[0] + coefficients[block] @ functions[1:], *state["bounds"])
                solved[block] = problem.forward(fields.reshape(-1, *grid.shape)).reshape(-1, size)
            return solved

        return forward

    def _coarse_problem(self) -> Problem:
        source = self.layout.provenance
        # Only built-in names are resolved, so that no file can name code to run.
        if source.origin != "generated" or source.problem not in PROBLEMS.built_in:
            raise BenchError(
                f"gauss-newton needs the forward map of a built-in problem, and {source.problem!r} is "
                "imported data or a problem of your own; choose a learned model."
            )
        problem: Problem = configure(PROBLEMS.find(source.problem).cls, source.settings, source.problem)
        is_whole = problem.mesh_grid(source.mesh).matches(self.layout.target_grid)
        if not is_whole or not problem.sensor_grid().matches(self.layout.observation_grid):
            raise BenchError("gauss-newton needs the problem's own sensors and its whole domain.")
        resolution = max(4, int(self.coarsening * problem.resolution))
        if resolution >= problem.resolution:
            raise BenchError("gauss-newton needs a coarser solver than the data's; raise their resolution.")
        if problem.mesh_grid(resolution).size > _MOST_SOLVER_POINTS:
            raise BenchError(f"gauss-newton is too slow at resolution {resolution}; lower its coarsening.")
        return replace(problem, resolution=resolution)


def _linearized(forward: Callable[[Array], Array], z: Array) -> tuple[Array, Array]:
    """The observation at `z`, and its derivative along each coefficient."""
    solved = forward(np.vstack([z, z + _DIFFERENCE * np.eye(len(z))]))
    return solved[0], (solved[1:] - solved[0]) / _DIFFERENCE


def _sizes(inputs: Array) -> Array:
    """Noise and model error both grow with an observation's root mean square."""
    sizes = np.sqrt(np.mean(inputs**2, axis=1, keepdims=True))
    return np.where(sizes > 0, sizes, 1)


def _bounds(targets: Array) -> Array:
    """The range of the samples, widened by as much as their extremes vary. A positive unknown stays so."""
    lowest, highest = targets.min(axis=1), targets.max(axis=1)
    low = lowest.min() - 3 * lowest.std()
    return np.array(
        [max(low, lowest.min() / 4) if lowest.min() > 0 else low, highest.max() + 3 * highest.std()]
    )
