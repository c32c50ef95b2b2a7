"""What a network that corrects a first reconstruction learns from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.grid import Array


@dataclass(frozen=True, eq=False)
class Evidence:
    """Flat observations, with a first reconstruction of each by a model that has not seen it."""

    layout: Layout
    inputs: Array
    first: Array
    knee: float
    """Of the logarithmic scale that suited the first model; see `scaling.compressed`."""

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, inputs=self.inputs[rows], first=self.first[rows])


def spread(values: Array) -> Array:
    """The root mean square as an array of one number, or 1 if it vanishes."""
    return np.array([np.linalg.norm(values) / np.sqrt(values.size) or 1.0])
