"""The equation as a model may use it: on the target's mesh, from another solver than the data's, and counted."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.core.limits import require_memory
from pdebench_c2b.problems.base import Problem, checked_values
from pdebench_c2b.problems.derivatives import as_operator, one_field
from pdebench_c2b.solvers.linearization import Linearization

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_FINENESS = 0.75
_DIFFERENCE = 1e-4
"""Of a field's largest value: far above the tolerance of an iterative solver, and far below any curvature."""


class Physics:
    """The forward map of `problem` for fields on its `mesh`, with its derivatives: a model's `train.physics`.

    A field is interpolated to the solver's grid. The solver's refinable settings are three quarters of those
    that made the data, unless the problem has none: its grid is then part of its definition.
    """

    def __init__(self, problem: Problem, mesh: int) -> None:
        self.target_grid, self.observation_grid = problem.mesh_grid(mesh), problem.sensor_grid()
        self._original, self._count = problem, [0]
        self._discretize(_FINENESS, _best_degree(problem, mesh))

    @property
    def solves(self) -> int:
        """The forward, tangent and adjoint solves so far, one for each field or column, here and in all variants."""
        return self._count[0]

    def variant(self, fineness: float = _FINENESS, degree: int | None = None) -> Self:
        """The same equation and counter, with the refinable settings at `fineness` times the data's.

        Fields reach the solver by splines of `degree`, by default the same as here.
        """
        degree = self._degree if degree is None else degree
        if not 0 < fineness <= 4 or degree not in range(6):
            raise BenchError("A variant needs a fineness above 0 and at most 4, and a degree from 0 to 5.")
        other = copy.copy(self)
        other._discretize(fineness, degree)
        return other

    def forward(self, fields: Any) -> Any:
        """The observations (batch, *sensors) of `fields` (batch, *mesh). A tensor gives a differentiable tensor."""
        if hasattr(fields, "requires_grad"):
            from pdebench_c2b.problems.autograd import through

            return through(fields, self.forward, self.linearized)
        fine = self._spline.positive(self._checked(fields))[0]
        self._count[0] += len(fields)
        shape = len(fields), *self.observation_grid.shape
        return checked_values(self._problem.forward(fine), shape, f"{type(self._problem).__name__}.forward")

    def linearized(self, fields: Array) -> Linearization:
        """The `value` at `fields` (batch, *mesh), with `push` and `pull` for their Jacobians and transposes.

        A problem without derivatives gets finite differences, so that a first `pull` costs a solve for each cell.
        """
        fields = self._checked(fields)
        if not self._problem.has_derivatives:
            return self._differenced(fields)
        spline = self._spline
        fine, is_raised, lowest = spline.positive(fields)
        self._count[0] += len(fields)
        inner, samples = self._problem.linearized(fine), np.arange(len(fields))
        is_raised = is_raised[:, None]

        def push(directions: Array) -> Array:
            self._count[0] += math.prod(directions.shape[:2])
            changes = _by_column(spline, directions)
            if is_raised.any():
                floors = directions.reshape(*directions.shape[:2], -1)[samples, :, lowest] / 2
                changes = np.where(is_raised, floors.reshape(*floors.shape, *[1] * (fine.ndim - 1)), changes)
            return inner.push(changes)

        def pull(cotangents: Array) -> Array:
            self._count[0] += math.prod(cotangents.shape[:2])
            gradients, leading = inner.pull(cotangents), cotangents.shape[:2]
            if not is_raised.any():
                return _by_column(spline.transposed, gradients)
            coarse = _by_column(spline.transposed, gradients * ~is_raised).reshape(*leading, -1)
            coarse[samples, :, lowest] += (gradients * is_raised).reshape(*leading, -1).sum(axis=2) / 2
            return coarse.reshape(*leading, *fields.shape[1:])

        return Linearization(fields, inner.value, pull, push)

    def jacobian(self, field: Array) -> "LinearOperator":
        """The derivative at one `field` (*mesh), from the flat field to the flat observation, with its transpose."""
        return as_operator(self.linearized(one_field(field, self.target_grid)))

    def _differenced(self, fields: Array) -> Linearization:
        value = self.forward(fields)

        def push(directions: Array) -> Array:
            changes = np.empty((*directions.shape[:2], *value.shape[1:]))
            for sample, (field, columns) in enumerate(zip(fields, directions, strict=True)):
                sizes = np.abs(columns).reshape(len(columns), -1).max(axis=1)
                steps = _DIFFERENCE * (np.abs(field).max() or 1) / np.where(sizes > 0, sizes, 1)
                moved = self.forward(field + (columns.T * steps).T)
                changes[sample] = ((moved - value[sample]).T / steps).T
            return changes

        @functools.cache
        def transposes() -> Array:
            cells, sensors = self.target_grid.size, self.observation_grid.size
            require_memory(
                16 * cells * (cells + len(fields) * sensors), "Differencing", "give the problem an adjoint"
            )
            units = np.eye(cells).reshape(cells, *fields.shape[1:])
            return push(np.broadcast_to(units, (len(fields), *units.shape))).reshape(-1, cells, sensors)

        def pull(cotangents: Array) -> Array:
            leading = cotangents.shape[:2]
            return (cotangents.reshape(*leading, -1) @ transposes().mT).reshape(*leading, *fields.shape[1:])

        return Linearization(fields, value, pull, push)

    def _discretize(self, fineness: float, degree: int) -> None:
        self._problem, self._degree = _rescaled(self._original, fineness), degree
        self._spline = _Spline(self.target_grid, self._problem.mesh_grid(self._problem.resolution), degree)

    def _checked(self, fields: Array) -> Array:
        fields = np.asarray(fields, dtype=float)
        if fields.shape[1:] != self.target_grid.shape:
            raise BenchError(
                f"The physics takes fields on the target's mesh, batch × {self.target_grid}, "
                f"not of shape {fields.shape}."
            )
        return fields

    def __repr__(self) -> str:
        settings = "".join(f", {name}={getattr(self._problem, name)}" for name in self._problem.refinable)
        return f"Physics({self.target_grid}{settings})"


def _best_degree(problem: Problem, mesh: int) -> int:
    """Cubic splines, unless the problem's fields are nearer to being constant on each cell of the mesh."""
    rng = np.random.default_rng(0)
    latent = np.array([problem.draw(rng) for _ in range(4)])
    coarse, fine = (np.asarray(problem.target(latent, each)) for each in (mesh, problem.resolution))
    grids = problem.mesh_grid(mesh), problem.mesh_grid(problem.resolution)
    return min((3, 0), key=lambda degree: np.abs(_Spline(*grids, degree)(coarse) - fine).sum())


def _rescaled(problem: Problem, fineness: float) -> Problem:
    """`problem` with each refinable setting at the valid value nearest to `fineness` times its own, but another."""
    for name in problem.refinable:
        own = getattr(problem, name)
        goal = fineness * own
        for value in sorted(range(1, 2 * math.ceil(max(goal, own)) + 9), key=lambda each: abs(each - goal)):
            if value != own:
                with contextlib.suppress(ValueError):
                    problem = replace(problem, **{name: value})
                    break
        else:
            raise BenchError(f"{type(problem).__name__} accepts no other {name}; leave it out of refinable.")
    return problem


class _Spline:
    """Interpolation from one grid to another, as a matrix along each axis."""

    def __init__(self, source: Grid, goal: Grid, degree: int) -> None:
        lines = [(Grid(ours), Grid(theirs)) for ours, theirs in zip(source.axes, goal.axes, strict=True)]
        self.matrices = {
            position: ours.resample(np.eye(ours.size), theirs, degree)
            for position, (ours, theirs) in enumerate(lines, start=1)
            if not ours.matches(theirs)
        }
        # Splines need whole lines, so a cell outside the mask reads the nearest one inside.
        cells = np.arange(source.size).reshape(1, *source.shape)
        self.nearest = None if source.mask is None else source.resample(cells, Grid(*source.axes), 0).ravel()
        self.inside = goal.mask

    def __call__(self, fields: Array) -> Array:
        if self.nearest is not None:
            fields = fields.reshape(len(fields), len(self.nearest))[:, self.nearest].reshape(fields.shape)
        for position, matrix in self.matrices.items():
            fields = _along(position, fields, matrix)
        return self._masked(fields)

    def transposed(self, gradients: Array) -> Array:
        gradients = self._masked(gradients)
        for position, matrix in self.matrices.items():
            gradients = _along(position, gradients, matrix.T)
        if self.nearest is None:
            return gradients
        totals = np.zeros((len(self.nearest), len(gradients)))
        np.add.at(totals, self.nearest, gradients.reshape(len(gradients), -1).T)
        return totals.T.reshape(gradients.shape)

    def positive(self, fields: Array) -> tuple[Array, Array, Array]:
        """The interpolated fields, where they were raised, and the flat index of each field's least value.

        A spline overshoots beside a jump, and a solver would refuse a negative conductivity. So a positive field
        is raised to half its least value.
        """
        fine, flat = self(fields), fields.reshape(len(fields), math.prod(fields.shape[1:]))
        lowest = flat.argmin(1) if self.nearest is None else self.nearest[flat[:, self.nearest].argmin(1)]
        floor = self._masked(flat[np.arange(len(flat)), lowest].reshape(-1, *[1] * (fine.ndim - 1)) / 2)
        is_raised = (fine < floor) & (floor > 0)
        return fine + is_raised * (floor - fine) if is_raised.any() else fine, is_raised, lowest

    def _masked(self, fields: Array) -> Array:
        return fields if self.inside is None else fields * self.inside


def _along(position: int, fields: Array, matrix: Array) -> Array:
    if position == fields.ndim - 1:
        return fields @ matrix
    return (matrix.T @ fields.swapaxes(position, -2)).swapaxes(position, -2)


def _by_column(apply: Callable[[Array], Array], vectors: Array) -> Array:
    """A map of batches, applied to (batch, columns, ...)."""
    images = apply(vectors.reshape(-1, *vectors.shape[2:]))
    return images.reshape(*vectors.shape[:2], *images.shape[1:])
