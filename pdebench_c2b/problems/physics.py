"""The equation as a model may use it: on the target's mesh, from another solver than the data's, and counted."""

import contextlib
import copy
import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.problems.base import Problem, checked_values


class Physics:
    """The forward map of `problem` for fields on its `mesh`, with its derivatives: a model's `train.physics`.

    A field is interpolated to the solver's grid. The solver's refinable settings are three quarters of those
    that made the data, unless the problem has none: its grid is then part of its definition.
    """

    def __init__(self, problem: Problem, mesh: int) -> None:
        self.target_grid, self.observation_grid = problem.mesh_grid(mesh), problem.sensor_grid()
        self._original, self._count = problem, [0]
        self._discretize(0.75, 3)

    @property
    def solves(self) -> int:
        """The forward, tangent and adjoint solves so far, one for each field or column, here and in all variants."""
        return self._count[0]

    def variant(self, fineness: float = 0.75, degree: int = 3) -> Self:
        """The same equation and counter, with the refinable settings at `fineness` times the data's.

        Fields reach the solver by splines of `degree`; 0 suits a field that is constant on each cell.
        """
        if not 0 < fineness <= 4 or degree not in range(6):
            raise BenchError("A variant needs a fineness above 0 and at most 4, and a degree from 0 to 5.")
        other = copy.copy(self)
        other._discretize(fineness, degree)
        return other

    def forward(self, fields: Any) -> Any:
        """The observations (batch, *sensors) of `fields` (batch, *mesh). A tensor gives a differentiable tensor."""
        fields = self._checked(fields)
        fine = self._spline.positive(fields)[0]
        self._count[0] += len(fields)
        if not isinstance(fine, np.ndarray):
            if fine.requires_grad:
                fine.register_hook(self._count_gradient)
            return self._problem.forward(fine)
        shape = len(fields), *self.observation_grid.shape
        return checked_values(self._problem.forward(fine), shape, f"{type(self._problem).__name__}.forward")

    def _discretize(self, fineness: float, degree: int) -> None:
        self._problem = _rescaled(self._original, fineness)
        self._spline = _Spline(self.target_grid, self._problem.mesh_grid(self._problem.resolution), degree)

    def _checked(self, fields: Any) -> Any:
        fields = fields if hasattr(fields, "requires_grad") else np.asarray(fields, dtype=float)
        if tuple(fields.shape[1:]) != self.target_grid.shape:
            raise BenchError(
                f"The physics takes fields on the target's mesh, batch × {self.target_grid}, "
                f"not of shape {tuple(fields.shape)}."
            )
        return fields

    def _count_gradient(self, gradient: Any) -> None:
        self._count[0] += len(gradient)

    def __repr__(self) -> str:
        settings = "".join(f", {name}={getattr(self._problem, name)}" for name in self._problem.refinable)
        return f"Physics({self.target_grid}{settings})"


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
    """Interpolation from one grid to another, as a matrix along each axis. It takes arrays or tensors."""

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
        self.inside = goal.masked(np.ones(goal.shape))

    def __call__(self, fields: Any) -> Any:
        if self.nearest is not None:
            fields = fields.reshape(len(fields), -1)[:, self.nearest].reshape(fields.shape)
        for position, matrix in self.matrices.items():
            fields = (fields.swapaxes(position, -1) @ _like(fields, matrix)).swapaxes(position, -1)
        return fields * _like(fields, self.inside)

    def positive(self, fields: Any) -> tuple[Any, Any]:
        """The interpolated fields, and where they were raised: a positive one stays above half its least value.

        A spline overshoots beside a jump, and a solver would refuse a negative conductivity.
        """
        fine, flat = self(fields), fields.reshape(len(fields), math.prod(fields.shape[1:]))
        flat = flat if self.nearest is None else flat[:, self.nearest]
        floor = flat[np.arange(len(flat)), flat.argmin(1)].reshape(-1, *[1] * (fine.ndim - 1)) / 2
        floor = floor * _like(fields, self.inside)
        is_raised = (fine < floor) & (floor > 0)
        return fine + is_raised * (floor - fine), is_raised


def _like(fields: Any, constant: Array) -> Any:
    return constant if isinstance(fields, np.ndarray) else fields.new_tensor(constant)
