"""Inversion with the usual prior of imaging, which needs no training."""

import functools
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import fft

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.core.settings import Range
from pdebench_c2b.models.base import Rows, State
from pdebench_c2b.models.numerics.linalg import blocks, principal_components
from pdebench_c2b.models.numerics.norms import mean_error
from pdebench_c2b.models.numerics.validation import representatives
from pdebench_c2b.models.physics.base import Informed, bounds_of
from pdebench_c2b.models.physics.lbfgs import minimized
from pdebench_c2b.models.physics.misfit import sizes_of

_JUDGES = 8
_BATCH = 16
_FIRST_WEIGHT, _WEIGHT_STEP = 3e-5, 3.0
_MOST_SMOOTHING, _SMOOTHING_STEP = 2.0, 4.0
"""More would help on smooth fields, but the penalty would then be quadratic, and no longer total variation."""
_MOST_STEPS = 8
_COSINES, _MODES = 1024, 256
"""L-BFGS starts from the Hessian at the constant field, known in so many directions. Without it, it crawls."""
_CAUTION = 3e3, 10
"""That Hessian is wrong far from its field, so the penalty's part is multiplied by this, at first and at last."""


@dataclass(eq=False)
class TotalVariation(Informed):
    """The unknown that fits the observation and varies least, found by L-BFGS from a constant field.

    x minimizes mean((y − F(x))²) / mean(y²) + weight · mean(√(|∇x|² + smoothing²)), with x in units of the
    targets' deviation, on a domain of length 1. Eight training samples choose the settings that are left out.
    """

    weight: Annotated[float, Range(ge=0, le=1e6)] | None = None
    smoothing: Annotated[float, Range(ge=1e-6, le=1e6)] | None = None
    """Slopes below this one are penalized by their square."""
    iterations: Annotated[int, Range(ge=1, le=100_000)] = 150
    """The most evaluations of the cost and its gradient for one sample."""
    coarsening: Annotated[float, Range(ge=0.01, le=0.9)] = 0.67
    """The solver's refinable settings, as a fraction of those that made the data."""

    def _fit(self, rows: Rows, seed: int) -> State:
        grid = self.layout.target_grid
        if grid.scattered:
            raise BenchError(
                "total-variation needs a target on regular axes, not scattered; use gauss-newton."
            )
        judges = rows[representatives(rows.groups)[:_JUDGES]]
        by_field, weights = (
            rows.targets.reshape(len(rows), -1, grid.quantities),
            self._weights.reshape(-1, grid.quantities),
        )
        level = np.sum(by_field.mean(axis=0) * weights, axis=0) / weights.sum(axis=0)
        unit = np.sqrt(
            np.sum(np.mean((by_field - level) ** 2, axis=0) * weights, axis=0) / weights.sum(axis=0)
        )
        state = {
            "level": level,
            "unit": np.where(unit > 0, unit, 1),
            "bounds": bounds_of(rows.targets, self.layout),
        }

        state |= self._curvatures(state, judges.inputs)

        def chosen(steps: tuple[int, int]) -> State:
            weight = _FIRST_WEIGHT * _WEIGHT_STEP ** steps[0] if self.weight is None else self.weight
            smoothing = self.smoothing or _MOST_SMOOTHING * _SMOOTHING_STEP ** steps[1]
            return state | {"penalty": np.array([weight, smoothing])}

        @functools.cache
        def error(steps: tuple[int, int]) -> float:
            return mean_error(self._inverted(chosen(steps), judges.inputs), judges.targets, self.layout)

        moves = [(1, 0), (-1, 0)] * (self.weight is None) + [(0, -1), (0, 1)] * (self.smoothing is None)
        best = 0, 0
        for _ in range(_MOST_STEPS if moves else 0):
            others = [(best[0] + along, min(best[1] + up, 0)) for along, up in moves]
            if error(following := min(others, key=error)) >= 0.995 * error(best):
                break
            best = following
        self.choice = "weight {:.2g}, smoothing {:.2g}".format(*chosen(best)["penalty"])
        return chosen(best)

    def _curvatures(self, state: State, inputs: Array) -> State:
        """The misfit's Gauss–Newton Hessian at the constant field, relative to 1 − Δ, within the slowest cosines."""
        physics, grid = (
            self._physics.variant(self.coarsening),
            self.layout.target_grid,
        )
        eigenvalues, slowest = _slowest_cosines(grid)
        spectra = np.zeros((len(slowest), grid.size))
        spectra[np.arange(len(slowest)), slowest] = eigenvalues[slowest] ** -0.5
        cosines = state["unit"] * fft.idctn(spectra.reshape(-1, *grid.shape), axes=_space(grid), norm="ortho")
        constant = np.clip(np.tile(state["level"], grid.size // grid.quantities), *state["bounds"])
        slopes = (
            physics.linearized(constant.reshape(1, *grid.shape)).push(cosines[None]).reshape(len(slowest), -1)
        )
        sizes = np.median(sizes_of(inputs, self.layout.observation_grid), axis=0)
        deviations, modes = principal_components((slopes / sizes).T, _MODES)
        return {"curvatures": 2 * deviations**2, "modes": modes, "size": np.array(sizes.mean())}

    def _predict(self, inputs: Array) -> Array:
        return np.concatenate(
            [self._inverted(self.state, inputs[block]) for block in blocks(len(inputs), _BATCH)]
        )

    def _inverted(self, state: State, inputs: Array) -> Array:
        physics, grid = (
            self._physics.variant(self.coarsening),
            self.layout.target_grid,
        )
        (weight, smoothing), sizes = state["penalty"], sizes_of(inputs, self.layout.observation_grid)
        level, unit = (np.tile(state[name], grid.size // grid.quantities) for name in ("level", "unit"))

        def objective(points: Array, rows: Array) -> tuple[Array, Array]:
            try:
                linear = physics.linearized((level + unit * points).reshape(-1, *grid.shape))
            except BenchError:  # a wild step that the solver cannot follow is only a bad one
                if len(rows) == 1:
                    return np.array([np.inf]), np.zeros_like(points)
                costs, gradients = zip(*map(objective, points[:, None], rows[:, None]), strict=True)
                return np.concatenate(costs), np.concatenate(gradients)
            misfits = (linear.value.reshape(len(rows), -1) - inputs[rows]) / sizes[rows]
            pulled = linear.pull((2 / misfits.shape[1] * misfits / sizes[rows]).reshape(linear.value.shape))
            variation, slopes = total_variation(points, grid, smoothing)
            return np.mean(misfits**2, axis=1) + weight * variation, unit * pulled.reshape(
                points.shape
            ) + weight * slopes

        bounds = (state["bounds"] - level) / unit
        start = np.clip(np.zeros((len(inputs), grid.size)), *bounds)
        stiffness = weight / (smoothing + 1) / grid.size * (sizes.mean(axis=1) / state["size"]) ** 2

        def precondition(gradients: Array, progress: float) -> Array:
            caution = _CAUTION[0] ** (1 - progress) * _CAUTION[1] ** progress
            return _by_inverse_hessian(gradients, grid, state, caution * stiffness)

        return level + unit * minimized(objective, start, bounds, precondition, self.iterations)


def total_variation(fields: Array, grid: Grid, smoothing: float) -> tuple[Array, Array]:
    """The mean of √(|∇x|² + smoothing²) − smoothing for each flat field, and its gradient. Each axis has length 1."""
    images, inside = fields.reshape(-1, *grid.shape), grid.masked(np.ones((1, *grid.shape)))
    slopes = {}
    for axis in _space(grid):
        is_link = inside * np.roll(inside, -1, axis)
        is_link.swapaxes(0, axis)[-1] = 0
        slopes[axis] = (np.roll(images, -1, axis) - images) * (is_link * images.shape[axis])
    lengths = np.sqrt(sum(each**2 for each in slopes.values()) + np.full_like(images, smoothing**2))
    gradients = np.zeros_like(images)
    for axis, slope in slopes.items():
        flux = slope / lengths * (images.shape[axis] / grid.size)
        gradients += np.roll(flux, 1, axis) - flux
    return lengths.reshape(fields.shape).mean(axis=1) - smoothing, gradients.reshape(fields.shape)


def _space(grid: Grid) -> range:
    """The axes of a batch of fields that run through space."""
    return range(1, 1 + len(grid.axes) - (grid.quantities > 1))


@functools.lru_cache(maxsize=1)
def _slowest_cosines(grid: Grid) -> tuple[Array, Array]:
    """The eigenvalues of 1 − Δ for all cosines on the grid, flat, and the places of the smallest."""
    waves = np.indices((1, *grid.shape))
    eigenvalues = 1 + np.sum((np.pi * waves[_space(grid)]) ** 2, axis=0).ravel()
    return eigenvalues, np.argsort(eigenvalues, kind="stable")[:_COSINES]


def _by_inverse_hessian(gradients: Array, grid: Grid, state: State, stiffness: Array) -> Array:
    """stiffness · (the misfit's Hessian + stiffness · (1 − Δ))⁻¹ times each flat gradient."""
    (eigenvalues, slowest), shape, axes = _slowest_cosines(grid), (-1, *grid.shape), _space(grid)
    spectra = (
        fft.dctn(gradients.reshape(shape), axes=axes, norm="ortho").reshape(gradients.shape)
        / eigenvalues**0.5
    )
    shares = state["curvatures"] / (state["curvatures"] + stiffness[:, None] + 1e-300)
    spectra[:, slowest] -= (spectra[:, slowest] @ state["modes"].T * np.minimum(shares, 1 - 1e-10)) @ state[
        "modes"
    ]
    return fft.idctn((spectra / eigenvalues**0.5).reshape(shape), axes=axes, norm="ortho").reshape(
        gradients.shape
    )
