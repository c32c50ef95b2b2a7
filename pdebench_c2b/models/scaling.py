"""Ways to scale observations, between which the classical models choose."""

from collections.abc import Iterator

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State
from pdebench_c2b.models.linalg import principal_components

_WHITENED_RANKS = (4, 16, 64)


def sensor_deviations(inputs: Array) -> Array:
    """Each sensor's deviation, or infinity if it varies by rounding error only, which silences it."""
    deviations = inputs.std(axis=0)
    rounding = np.maximum(1e-13 * np.abs(inputs).max(axis=0), 1e-13 * deviations.max())
    return np.where(deviations > rounding, deviations, np.inf)


def scalings(inputs: Array) -> Iterator[State]:
    """One scale for all sensors, a scale for each, and whitenings of the leading principal components."""
    centre, deviations = inputs.mean(axis=0), sensor_deviations(inputs)
    alive = np.isfinite(deviations).astype(float)
    values, modes = principal_components((inputs - centre) * alive, max(_WHITENED_RANKS) + 1)
    ranks = [rank for rank in _WHITENED_RANKS if rank < len(values) and rank <= len(inputs) // 4]
    for gains, rank in [(alive, 0), (1 / deviations, 0), *((alive, rank) for rank in ranks)]:
        damping = 1 - values[rank] / values[:rank] if rank else np.zeros(0)
        scaling = {"centre": centre, "gains": gains, "modes": modes[:rank].copy(), "damping": damping}
        radius = np.linalg.norm(scaled(scaling, inputs)) / np.sqrt(len(inputs))
        yield scaling | {"gains": gains / (radius or 1)}


def scaled(scaling: State, inputs: Array) -> Array:
    """Observations with a mean of 0 and a mean squared norm of 1."""
    values = inputs - scaling["centre"]
    values *= scaling["gains"]
    if len(modes := scaling["modes"]):
        values -= (values @ modes.T * scaling["damping"]) @ modes
    return values
