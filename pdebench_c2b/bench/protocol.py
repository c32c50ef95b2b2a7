"""What a seed decides: the training subset, the noise and the failed sensors. None of them depends on the model.

A change here must raise `records.PROTOCOL_VERSION`.
"""

from dataclasses import replace
from enum import IntEnum

import numpy as np

from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.data.dataset import Dataset

OUTLIER_SIZE = 3
"""In units of the root mean square of the sample's channel."""


class _Stream(IntEnum):
    SUBSET = 10
    TRAINING_NOISE = 11
    TEST_NOISE = 12
    LABEL_NOISE = 13
    MISSING = 14
    OUTLIERS = 15


def training_indices(available: int, n: int, seed: int) -> Array:
    """The first `n` of one shuffle, so that a seed's subsets are nested."""
    return np.random.default_rng([seed, _Stream.SUBSET]).permutation(available)[:n]


def training_set(data: Dataset, n: int, seed: int, noise: float, label_noise: float) -> Dataset:
    """What a model is given: the `n` samples of `seed`, with noise on the observations and the targets."""
    subset = data.training_subset(training_indices(data.n_train, n, seed))
    return replace(
        subset,
        provenance=replace(subset.provenance, noise=noise),
        observation=_with_noise(
            subset.observation, data.observation_grid, noise, seed, _Stream.TRAINING_NOISE
        ),
        target=_with_noise(subset.target, data.target_grid, label_noise, seed, _Stream.LABEL_NOISE),
    )


def scored_observations(
    data: Dataset, seed: int, noise: float, missing: float = 0.0, outliers: float = 0.0
) -> Array:
    """The test observations (sample, *sensors) with the noise of `seed`.

    In each sample, the share `outliers` of the sensors is far off, and the share `missing` is NaN.
    """
    clean, grid = np.array(data.test.observation), data.observation_grid
    values = _with_noise(clean, grid, noise, seed, _Stream.TEST_NOISE)
    if outliers:
        is_struck = _struck(grid, len(clean), outliers, seed, _Stream.OUTLIERS)
        signs = np.random.default_rng([seed, _Stream.OUTLIERS, 1]).choice([-1, 1], is_struck.shape)
        values = values + (OUTLIER_SIZE * _sizes(clean, grid) * signs * is_struck).reshape(values.shape)
    if missing:
        is_struck = _struck(grid, len(clean), missing, seed, _Stream.MISSING)
        values = np.where(is_struck.reshape(values.shape), np.nan, values)
    return values


def filled(observation: Array, training_mean: Array) -> Array:
    """For a model that cannot take NaN: a missing sensor reads as its mean over the model's training samples."""
    return np.where(np.isnan(observation), training_mean, observation)


def _with_noise(values: Array, grid: Grid, level: float, seed: int, stream: _Stream) -> Array:
    """Gaussian, its deviation `level` times the RMS of each sample's channel. A sample's draw is the same for all n."""
    if not level:
        return values
    inside = _inside(grid)
    draws = np.random.default_rng([seed, stream]).standard_normal((len(values), *inside.shape))
    return values + (level * _sizes(values, grid) * inside * draws).reshape(values.shape)


def _struck(grid: Grid, samples: int, share: float, seed: int, stream: _Stream) -> Array:
    """(sample, sensor, channel): a random `share` of the sensors, with all their channels. The shares nest."""
    inside = _inside(grid) > 0
    is_live = inside.any(axis=1)
    count = min(max(round(share * is_live.sum()), 1), is_live.sum() - 1)
    lots = np.random.default_rng([seed, stream]).random((samples, len(inside))) + ~is_live
    return (lots.argsort(axis=1).argsort(axis=1) < count)[..., None] & inside


def _sizes(values: Array, grid: Grid) -> Array:
    """The root mean square of each channel: (sample, 1, channel)."""
    squares = values.reshape(len(values), -1, grid.quantities) ** 2
    return np.sqrt(squares.sum(axis=1, keepdims=True) / np.maximum(_inside(grid).sum(axis=0), 1))


def _inside(grid: Grid) -> Array:
    return grid.masked(np.ones(grid.shape)).reshape(-1, grid.quantities)
