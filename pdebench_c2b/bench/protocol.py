"""What a seed decides: the training subset and the noise. Neither depends on the model.

A change here must raise `records.PROTOCOL_VERSION`.
"""

from dataclasses import replace
from enum import IntEnum

import numpy as np

from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.data.dataset import Dataset


class _Stream(IntEnum):
    SUBSET = 10
    TRAINING_NOISE = 11
    TEST_NOISE = 12
    LABEL_NOISE = 13


def training_indices(available: int, n: int, seed: int) -> Array:
    """The first `n` of one shuffle, so that a seed's subsets are nested."""
    return np.random.default_rng([seed, _Stream.SUBSET]).permutation(available)[:n]


def training_set(data: Dataset, n: int, seed: int, noise: float, label_noise: float) -> Dataset:
    """What a model is given: the `n` samples of `seed`, with noise on the observations and the targets."""
    subset = data.training_subset(training_indices(data.n_train, n, seed))
    return replace(
        subset,
        observation=_with_noise(
            subset.observation, data.observation_grid, noise, seed, _Stream.TRAINING_NOISE
        ),
        target=_with_noise(subset.target, data.target_grid, label_noise, seed, _Stream.LABEL_NOISE),
    )


def scored_observations(data: Dataset, seed: int, noise: float) -> Array:
    """The test observations (sample, *sensors), with the noise of `seed`."""
    return _with_noise(
        np.array(data.test.observation), data.observation_grid, noise, seed, _Stream.TEST_NOISE
    )


def _with_noise(values: Array, grid: Grid, level: float, seed: int, stream: _Stream) -> Array:
    """Gaussian, its deviation `level` times the RMS of each sample's channel. A sample's draw is the same for all n."""
    if not level:
        return values
    by_quantity = values.reshape(len(values), -1, grid.quantities)
    inside = grid.masked(np.ones(grid.shape)).reshape(-1, grid.quantities)
    rms = np.sqrt(np.sum(by_quantity**2, axis=1, keepdims=True) / np.maximum(inside.sum(axis=0), 1))
    noise = level * rms * inside * np.random.default_rng([seed, stream]).standard_normal(by_quantity.shape)
    return values + noise.reshape(values.shape)
