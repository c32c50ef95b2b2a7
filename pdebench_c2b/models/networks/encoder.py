"""The linear scaling of a dense network's inputs. It is found from the observations alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State
from pdebench_c2b.models.numerics.linalg import principal_components, spread_rows
from pdebench_c2b.models.numerics.scaling import sensor_deviations

_MOST_ROWS = 4096


@dataclass(frozen=True)
class Encoder:
    """Flat observations to their leading principal components: `(inputs - centre) * gains @ matrix`."""

    centre: Array
    gains: Array
    matrix: Array

    @classmethod
    def of(cls, inputs: Array, rank: int, standardized: bool) -> Self:
        """The components have a total variance of 1. Unless `standardized`, all sensors share one scale."""
        inputs = inputs[spread_rows(len(inputs), _MOST_ROWS)]
        centre, gains = inputs.mean(axis=0), 1 / sensor_deviations(inputs)
        if not gains.any():
            return cls(centre, gains, np.zeros((len(centre), 1)))
        gains = gains if standardized else (gains > 0) * gains[gains > 0].min()
        deviations, modes = principal_components((inputs - centre) * gains, rank)
        # Only the largest are damped. Whitening all would raise the noise to the level of the signal.
        damping = 1 / np.hypot(deviations, deviations[0])
        return cls(
            centre, gains, np.ascontiguousarray(modes.T * (damping / np.linalg.norm(damping * deviations)))
        )

    @property
    def scaling(self) -> State:
        return {"centre": self.centre, "gains": self.gains}

    def __call__(self, inputs: Array) -> Array:
        return (inputs - self.centre) * self.gains @ self.matrix
