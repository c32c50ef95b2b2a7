"""Targets in coordinates where the quadrature-weighted loss is a plain sum of squares."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.models.numerics.linalg import principal_components


@dataclass(frozen=True)
class TargetBasis:
    """A target is about `mean + scores @ functions`. The scores have a mean squared norm of 1."""

    mean: Array
    functions: Array
    scores: Array

    @classmethod
    def of(cls, targets: Array, weights: Array, most: int) -> Self:
        """The leading principal components under the quadrature `weights`."""
        mean, roots = targets.mean(axis=0), np.sqrt(weights)
        weighted = (targets - mean) * roots
        deviations, modes = principal_components(weighted, most)
        modes = modes[deviations > 1e-13 * np.sqrt(np.einsum("ij,ij->", targets, targets) / len(targets))]
        if not len(modes):  # constant targets
            return cls(mean, np.zeros((1, len(mean))), np.zeros((len(targets), 1)))
        scale = np.linalg.norm(deviations)
        return cls(mean, scale * modes / np.where(roots > 0, roots, np.inf), weighted @ modes.T / scale)
