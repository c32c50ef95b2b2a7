"""A mixture of Gaussians, as a prior that Gauss–Newton steps can use."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from pdebench_c2b.core.grid import Array

_ROUNDS = 40
_SHRINKAGE = 8
"""Each component is drawn toward the components' pooled covariance as if by so many points."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """The components' shares (component,), means (component, size) and covariances (component, size, size)."""

    shares: Array
    means: Array
    covariances: Array

    @classmethod
    def of(cls, points: Array, components: int, floor: Array, rng: np.random.Generator) -> Self:
        """Fitted to `points` (point, size) by expectation–maximization, with `floor` added to the variances."""
        scaled = points / np.sqrt(points.var(axis=0) + floor)
        seeds = scaled[rng.choice(len(points), components, replace=False)]
        membership = np.eye(components)[np.linalg.norm(scaled[:, None] - seeds, axis=-1).argmin(axis=1)]
        for _ in range(_ROUNDS):
            counts = membership.sum(axis=0) + 1e-9
            means = membership.T @ points / counts[:, None]
            centred = points - means[:, None]
            scatter = (centred * membership.T[..., None]).mT @ centred
            pooled = scatter.sum(axis=0) / len(points)
            covariances = (scatter + _SHRINKAGE * pooled) / (counts[:, None, None] + _SHRINKAGE)
            mixture = cls(counts / counts.sum(), means, covariances + np.diag(floor))
            membership = mixture._posterior(points)[1]
        return mixture

    def surprise(self, points: Array) -> tuple[Array, Array, Array]:
        """−2 log density at `points` (..., size), with half its gradient and a positive bound on half its Hessian."""
        surprise, membership, pulls = self._posterior(points)
        curvature = np.tensordot(membership, self._precisions, 1)
        return surprise, (membership[..., None, :] @ pulls)[..., 0, :], curvature

    @functools.cached_property
    def _precisions(self) -> Array:
        return np.linalg.inv(self.covariances)

    @functools.cached_property
    def _constants(self) -> Array:
        return np.linalg.slogdet(2 * np.pi * self.covariances)[1] - 2 * np.log(self.shares)

    def _posterior(self, points: Array) -> tuple[Array, Array, Array]:
        centred = points[..., None, :] - self.means
        pulls = np.einsum("kij,...kj->...ki", self._precisions, centred)
        surprises = np.sum(centred * pulls, axis=-1) + self._constants
        least = surprises.min(axis=-1, keepdims=True)
        densities = np.exp((least - surprises) / 2)
        total = densities.sum(axis=-1, keepdims=True)
        return (least - 2 * np.log(total))[..., 0], densities / total, pulls
