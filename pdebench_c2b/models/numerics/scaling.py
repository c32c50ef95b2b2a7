"""Ways to scale observations and targets."""

from collections.abc import Iterator

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.models.base import State
from pdebench_c2b.models.numerics.linalg import principal_components

_WHITENED_RANKS = (4, 16, 64)
_KNEES = (0.2, 0.02)
"""Where a logarithmic scale turns linear, relative to the root mean square."""


def sensor_deviations(inputs: Array) -> Array:
    """Each sensor's deviation, or infinity if it varies by rounding error only, which silences it."""
    deviations = inputs.std(axis=0)
    rounding = np.maximum(1e-13 * np.abs(inputs).max(axis=0), 1e-13 * deviations.max())
    return np.where(deviations > rounding, deviations, np.inf)


def scalings(inputs: Array) -> Iterator[State]:
    """One scale for all sensors, one for each, whitened leading components, and signed logarithms."""
    deviations = sensor_deviations(inputs)
    alive = np.isfinite(deviations).astype(float)
    values, modes = principal_components((inputs - inputs.mean(axis=0)) * alive, max(_WHITENED_RANKS) + 1)

    def scaling(gains: Array, rank: int = 0, knee: float = 0.0) -> State:
        state = {
            "knee": np.array([knee]),
            "centre": compressed(inputs, knee).mean(axis=0),
            "gains": gains,
            "modes": modes[:rank].copy(),
            "damping": 1 - values[rank : rank + 1] / values[:rank] if rank else np.zeros(0),
        }
        radius = np.linalg.norm(scaled(state, inputs)) / np.sqrt(len(inputs))
        return state | {"gains": gains / (radius or 1)}

    yield scaling(alive)
    yield scaling(1 / deviations)
    for rank in _WHITENED_RANKS:
        if rank < len(values) and rank <= len(inputs) // 4:
            yield scaling(alive, rank)
    for knee in _KNEES:
        yield scaling(alive, knee=knee * float(np.linalg.norm(inputs)) / np.sqrt(inputs.size))


def compressed(inputs: Array, knee: float) -> Array:
    """A signed logarithm that is linear below `knee`; 0 leaves the values as they are."""
    return np.arcsinh(inputs / knee) if knee else inputs


def scaled(scaling: State, inputs: Array) -> Array:
    """Observations with a mean of 0 and a mean squared norm of 1."""
    values = compressed(inputs, scaling["knee"][0]) - scaling["centre"]
    values *= scaling["gains"]
    if len(modes := scaling["modes"]):
        values -= (values @ modes.T * scaling["damping"]) @ modes
    return values


def standardized_targets(targets: Array) -> tuple[Array, Array, float]:
    """Targets less their mean field, over one deviation for all points, which keeps the loss as it is."""
    mean = targets.mean(axis=0)
    scale = float((targets - mean).std())
    return (targets - mean) / (scale or 1), mean, scale
