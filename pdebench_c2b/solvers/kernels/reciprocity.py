"""Derivatives of a symmetric system that is factored once, driven by several sources and read by several detectors.

The adjoint of such a system is the system itself, driven at the detectors. So one solve for each source and one
for each detector give the whole Jacobian: each entry is a product of two of those solutions.
"""

import functools
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import DTypeLike

from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.kernels.batches import (
    column_groups,
    in_all_lanes,
    lane_groups,
    lane_zeros,
    workspace,
)
from pdebench_c2b.solvers.kernels.dissection import Factors
from pdebench_c2b.solvers.kernels.jit import lane_count
from pdebench_c2b.solvers.linearization import Linearization

# Forming one sample's Jacobian costs about as much as this many solves with the factors of a group of lanes.
_SOLVES_FOR_A_JACOBIAN = 3


class ReciprocalSystem(ABC):
    """The derivatives of `readings` (batch, sources, detectors) in `fields`, from the `factors` of each lane group.

    In the methods to define, `samples` names the field in each lane, and arguments have the lanes first.
    """

    def __init__(self, fields: Array, readings: Array, factors: list[Factors]) -> None:
        self.fields, self._readings = fields, readings
        self._groups = list(zip(lane_groups(len(fields)), factors, strict=True))

    @abstractmethod
    def adjoint_states(self, factors: Factors, samples: Array, weights: Array, out: Array) -> None:
        """Write to `out`, laid out as `factors.states`, the solutions for `weights` (sources, detectors)."""

    @abstractmethod
    def gradient(self, factors: Factors, samples: Array, adjoints: Array) -> Array:
        """The gradient of the readings that the `adjoints` weigh, with the lanes first."""

    @abstractmethod
    def change(self, factors: Factors, samples: Array, directions: Array, scratch: Array) -> Array:
        """The change of the readings along `directions`, with the lanes first. `scratch` is like `factors.states`."""

    @abstractmethod
    def jacobian(self, sample: int, states: Array, adjoints: Array) -> Array:
        """One sample's Jacobian, from its `states` (..., sources) and its `adjoints` (..., detectors)."""

    def linearization(self) -> Linearization:
        """The readings with their derivatives. Complex ones get a last axis for their two parts."""
        value = self._readings[..., None].view(float) if np.iscomplexobj(self._readings) else self._readings
        detected = functools.lru_cache(maxsize=1)(self._detector_states)

        def jacobian(sample: int) -> Array:
            place, lane = divmod(sample, lane_count())
            states = self._groups[place][1].states[:, :, : self._readings.shape[1], lane]
            return self.jacobian(sample, states, detected(place)[lane])

        # A lone sample has the lanes to itself, and fills them with columns.
        columns_at_once = lane_count() if len(self.fields) == 1 else 1
        break_even = _SOLVES_FOR_A_JACOBIAN * min(len(self.fields), lane_count()) * columns_at_once
        return Linearization(self.fields, value, self._pull, self._push, jacobian, max(break_even, 2))

    def _pull(self, cotangents: Array) -> Array:
        count, columns = cotangents.shape[:2]
        weights = cotangents.reshape(count * columns, -1).view(self._readings.dtype).conj()
        weights = weights.reshape(-1, *self._readings.shape[1:])
        gradients = np.empty((count * columns, *self.fields.shape[1:]))
        with self._scratch() as adjoints:
            for group, factors in self._groups:
                for rows in column_groups(group, columns):
                    filled = in_all_lanes(rows)
                    self.adjoint_states(factors, filled // columns, weights[filled], adjoints)
                    gradients[rows] = self.gradient(factors, filled // columns, adjoints)[: len(rows)]
        return gradients.reshape(count, columns, *self.fields.shape[1:])

    def _push(self, directions: Array) -> Array:
        count, columns = directions.shape[:2]
        directions = directions.reshape(-1, *self.fields.shape[1:])
        changes = np.empty((count * columns, *self._readings.shape[1:]), self._readings.dtype)
        with self._scratch() as loads:
            for group, factors in self._groups:
                for rows in column_groups(group, columns):
                    filled = in_all_lanes(rows)
                    changes[rows] = self.change(factors, filled // columns, directions[filled], loads)[
                        : len(rows)
                    ]
        return changes.view(float).reshape(count, columns, -1)

    def _detector_states(self, place: int) -> Array:
        """The solution for each detector, for the samples of one lane group: (samples, nx + 2, ny + 2, detectors)."""
        group, factors = self._groups[place]
        _, sources, detectors = self._readings.shape
        columns = -(-detectors // sources)  # a solve takes as many detectors as there are sources
        units = np.eye(columns * sources, detectors).reshape(columns, sources, detectors)
        states = np.empty((len(group), *factors.states.shape[:2], columns, sources), self._readings.dtype)
        with self._scratch() as adjoints:
            for rows in column_groups(group, columns):
                samples, column = np.divmod(in_all_lanes(rows), columns)
                self.adjoint_states(factors, samples, units[column], adjoints)
                for lane in range(len(rows)):
                    states[samples[lane] - group[0], :, :, column[lane]] = adjoints[:, :, :sources, lane]
        return states.reshape(*states.shape[:3], -1)[..., :detectors]

    def _scratch(self) -> AbstractContextManager[Array]:
        like = self._groups[0][1].states
        return workspace(
            _allocate, like.shape[:-1], like.dtype, vectors=like.nbytes / (8 * lane_count()), results=0
        )


def _allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return lane_zeros(*shape, dtype=dtype)
