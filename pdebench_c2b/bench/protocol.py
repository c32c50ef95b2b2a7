"""What a seed decides: the training subset and the noise. Neither depends on the model."""

from dataclasses import replace
from enum import IntEnum

import numpy as np

from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.grid import Array

PROTOCOL_VERSION = 1
"""Raised whenever subsets, noise or metrics change, which outdates every stored trial."""


class _Stream(IntEnum):
    SUBSET = 10
    TRAINING_NOISE = 11
    TEST_NOISE = 12
    LABEL_NOISE = 13


def training_indices(available: int, n: int, seed: int) -> Array:
    """The first `n` of one shuffle, so that a seed's subsets are nested."""
    return np.random.default_rng([seed, _Stream.SUBSET]).permutation(available)[:n]


def training_set(data: Dataset, n: int, seed: int, noise: float, label_noise: float) -> Dataset:
    subset = data.training_subset(training_indices(data.n_train, n, seed))
    return replace(
        subset,
        observation=_with_noise(subset.observation, noise, seed, _Stream.TRAINING_NOISE),
        target=_with_noise(subset.target, label_noise, seed, _Stream.LABEL_NOISE),
    )


def scored_observations(data: Dataset, seed: int, noise: float) -> Array:
    return _with_noise(np.array(data.test.observation), noise, seed, _Stream.TEST_NOISE)


def _with_noise(values: Array, level: float, seed: int, stream: _Stream) -> Array:
    """Gaussian, its deviation `level` times each sample's RMS. A sample's draw is the same for every n."""
    if not level:
        return values
    rms = np.sqrt(np.mean(values**2, axis=tuple(range(1, values.ndim)), keepdims=True))
    return values + level * rms * np.random.default_rng([seed, stream]).standard_normal(values.shape)
