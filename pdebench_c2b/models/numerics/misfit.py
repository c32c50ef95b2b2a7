"""A Gaussian model of what separates observations from a coarse solver's: noise and model error together.

This is the approximation error approach of Kaipio and Somersalo.
"""

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State
from pdebench_c2b.models.numerics.linalg import principal_components

_FLOORS = 10.0 ** np.arange(2, -8.1, -0.25)
"""Relative to the mean variance."""


def fit_misfit(misfits: Array) -> State:
    """The mean, and the covariance as the samples' own plus the floor that held-out samples find likeliest."""
    mean = misfits.mean(axis=0) if len(misfits) > 1 else np.zeros(misfits.shape[1])
    centred = misfits - mean
    variance = max(np.mean(centred**2), 1e-24)
    kept, held_out = np.split(centred, [len(centred) - len(centred) // 4])
    deviations, modes = principal_components(kept)
    along = np.sum((held_out @ modes.T) ** 2, axis=0)
    across, others = max(np.sum(held_out**2) - along.sum(), 0), misfits.shape[1] - len(modes)

    def surprise(share: float, floor: float) -> float:
        variances = share * deviations**2 + floor
        volume = np.log(variances).sum() + others * np.log(floor)
        return len(held_out) * volume + np.sum(along / variances) + across / floor

    choices = [(share, floor * variance) for share in (1, 0.3, 0.1, 0.01, 0) for floor in _FLOORS]
    share, floor = min(choices, key=lambda choice: surprise(*choice)) if len(held_out) else (0, variance)
    deviations, modes = principal_components(centred)
    damping = 1 - np.sqrt(floor / (share * deviations**2 + floor))
    return {"mean": mean, "modes": modes, "damping": damping, "floor": np.array([floor**0.5])}


def whitened(state: State, differences: Array) -> Array:
    """Differences between observations, in units of the misfit's deviation."""
    damped = (differences @ state["modes"].T * state["damping"]) @ state["modes"]
    return (differences - damped) / state["floor"]
