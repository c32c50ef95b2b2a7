"""The tuned recipe's scaling of the inputs. It is linear, so it folds into a network's first layer."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.models.numerics.leave_one_out import Smoother
from pdebench_c2b.models.numerics.linalg import principal_components

CLOSED_FORM_ROWS = 8192
"""Least-squares steps use no more samples than this, which bounds their memory."""
_MOST_COMPONENTS = 1024
_NETWORK_COMPONENTS = 96


@dataclass(frozen=True)
class Features:
    """The principal components of centred inputs, and the ridge regression from them to the scores."""

    deviations: Array
    modes: Array
    penalty: float
    ridge: Array
    held_out: Array
    """The ridge prediction of each training sample from the others."""
    error: float

    @classmethod
    def of(cls, inputs: Array, scores: Array, sizes: Array) -> Self:
        fitted, count = inputs[:CLOSED_FORM_ROWS], min(len(inputs), CLOSED_FORM_ROWS)
        centred, targets = fitted - fitted.mean(axis=0), scores[:count] - scores[:count].mean(axis=0)
        deviations, modes = principal_components(centred, _MOST_COMPONENTS)
        is_real = deviations > 1e-12 * np.abs(fitted).max()
        deviations, modes = deviations[is_real], modes[is_real]
        values = deviations * np.sqrt(count)
        smoother = Smoother(centred @ modes.T / values, values**2, targets, 1 / count)
        penalty, error = smoother.best_penalty(sizes[:count], decades=26)
        ridge = (modes.T * (values / (values**2 + penalty))) @ smoother.projected
        held_out = np.concatenate([scores[:count] - smoother.residuals(penalty), inputs[count:] @ ridge])
        return cls(deviations, modes, penalty, ridge, held_out, error)

    @property
    def whitening(self) -> Array:
        """Inputs to components of unit total variance, with the largest one only slightly damped."""
        deviations = self.deviations[:_NETWORK_COMPONENTS]
        gains = 1 / np.hypot(deviations, deviations[0])
        return self.modes[:_NETWORK_COMPONENTS].T * (gains / np.linalg.norm(gains * deviations))

    def ridge_on(self, inputs: Array, targets: Array) -> tuple[Array, Array]:
        """The weight and bias of ridge regression with this penalty, on some of the samples."""
        centre, mean = inputs.mean(axis=0), targets.mean(axis=0)
        whitened = (inputs - centre) @ self.modes.T / self.deviations
        gram = whitened.T @ whitened + np.diag(self.penalty / self.deviations**2 + 1e-13 * len(inputs))
        weight = (self.modes.T / self.deviations) @ np.linalg.solve(gram, whitened.T @ (targets - mean))
        return weight, mean - centre @ weight
