"""What separates an observation from the solver's answer at the true field: noise, and the solver's own error."""

import numpy as np

from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.models.base import State
from pdebench_c2b.models.numerics.linalg import principal_components

_FLOORS = 10.0 ** np.arange(2, -8.1, -0.25)
"""Relative to the mean variance."""


def sizes_of(inputs: Array, grid: Grid) -> Array:
    """For each sensor of flat observations, the root mean square of its channel. Noise and error grow with it."""
    sensors = grid.size // grid.quantities
    sizes = np.sqrt(np.mean(inputs.reshape(-1, sensors, grid.quantities) ** 2, axis=1))
    return np.tile(np.where(sizes > 0, sizes, 1), sensors)


def fit_misfit(misfits: Array, least: float = 0.0) -> State:
    """A Gaussian model of noise and model error together: Kaipio and Somersalo's approximation error approach.

    Its covariance is that of the `misfits` (sample, sensor), plus the floor that held-out samples find likeliest.
    No deviation is below `least`.
    """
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
    floor = max(floor, least**2)
    deviations, modes = principal_components(centred)
    damping = 1 - np.sqrt(floor / (share * deviations**2 + floor))
    return {"mean": mean, "modes": modes, "damping": damping, "floor": np.array([floor**0.5])}


def whitened(state: State, differences: Array) -> Array:
    """Differences between observations, in units of the misfit's deviation."""
    damped = (differences @ state["modes"].T * state["damping"]) @ state["modes"]
    return (differences - damped) / state["floor"]
