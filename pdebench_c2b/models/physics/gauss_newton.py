"""Classical regularized inversion through the forward map."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np

from pdebench_c2b.core.errors import BenchError, ConvergenceError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import MAX_SAMPLES
from pdebench_c2b.core.settings import Range, configure
from pdebench_c2b.models.base import Regressor, Rows, State, part, prefixed
from pdebench_c2b.models.numerics.linalg import blocks, principal_components, spread_rows
from pdebench_c2b.models.numerics.meshes import moved
from pdebench_c2b.models.numerics.validation import representatives
from pdebench_c2b.problems import PROBLEMS, Problem

_MOST_SAMPLES = 1024
_MOST_SOLVER_POINTS = 2**16
_DIFFERENCE = 1e-2
"""In prior deviations: far above the tolerance of an iterative solver, and far below any curvature."""
_DAMPINGS = 8

_FLOORS = 10.0 ** np.arange(2, -8.1, -0.25)
"""Relative to the mean variance."""


@dataclass(eq=False)
class GaussNewton(Regressor):
    """The most probable unknown under a Gaussian prior, by Levenberg–Marquardt steps on a coarser solver.

    The training samples give the prior, its bounds and the statistics of noise and model error.
    """

    knows_the_pde: ClassVar[bool] = True

    modes: Annotated[int, Range(ge=1, le=1024)] = 128
    """The most principal components of the prior; each costs one solve in every iteration."""
    iterations: Annotated[int, Range(ge=1, le=1000)] = 20
    weight: Annotated[float, Range(ge=1e-6, le=1e6)] = 1.0
    """Of the prior; 1 follows Bayes' rule."""
    coarsening: Annotated[float, Range(ge=0.01, le=0.9)] = 0.5
    """The solver's resolution, as a fraction of the one that made the data."""
    test_samples: Annotated[int, Range(ge=1, le=MAX_SAMPLES)] = 32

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


def fit_misfit(misfits: Array) -> State:
    """A Gaussian model of noise and model error together: Kaipio and Somersalo's approximation error approach.

    Its covariance is that of the `misfits` (sample, sensor), plus the floor that held-out samples find likeliest.
    """
    mean = misfits.mean(axis=0) if len(misfits) > 1 else np.zeros(misfits.shape[1])
    centred = misfits - mean
    variance = max(np.mean(centred**2), 1e-24)
    kept, held_out = np.split(centred, [len(centred) - len(centred) // 4])
    deviations, modes = principal_components(kept)
    along = np.sum((held_out @ modes.T) ** 2, axis=0)
    across, others = max(np.sum(held_out**2) - along.sum(), 0), misfits.shape[1] - len(modes)

    def surprise(share: float, floor: float) -> float:
        variances = share * deviations**2 + floor
        volume = np.log(variances).sum() + others * np.log(floor)
        return len(held_out) * volume + np.sum(along / variances) + across / floor

    choices = [(share, floor * variance) for share in (1, 0.3, 0.1, 0.01, 0) for floor in _FLOORS]
    share, floor = min(choices, key=lambda choice: surprise(*choice)) if len(held_out) else (0, variance)
    deviations, modes = principal_components(centred)
    damping = 1 - np.sqrt(floor / (share * deviations**2 + floor))
    return {"mean": mean, "modes": modes, "damping": damping, "floor": np.array([floor**0.5])}


def whitened(state: State, differences: Array) -> Array:
    """Differences between observations, in units of the misfit's deviation."""
    damped = (differences @ state["modes"].T * state["damping"]) @ state["modes"]
    return (differences - damped) / state["floor"]
