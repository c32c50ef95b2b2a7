"""Training examples: a few thousand solved tanks, each used many times."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pdebench_c2b.problems.instrument import ELECTRODES, Instrument
from pdebench_c2b.problems.tank import WATER_DRIFT, Tank

TANK = Tank(resolution=192)
SIDE = 64
"""The cells across an example's image."""

_DOUBT = 0.3  # the share of an instrument's usual faults that the calibration may have missed
_SOLVED_AT_ONCE = 16


class Examples(NamedTuple):
    """A batch of tanks."""

    measured: Tensor
    """The change of the readings from the empty tank: (batch, 2356)."""
    exact: Tensor
    """The water's drift, and the change of the flat transfer matrix: (batch, 1 + 32²)."""
    images: Tensor
    """The contrast: (batch, 1, SIDE, SIDE)."""


def simulate(count: int, rng: np.random.Generator) -> dict[str, Tensor]:
    """Random objects: how they change the transfer matrix, and their contrast at half the solver's resolution."""
    changes, images = [], []
    for _ in range(count // _SOLVED_AT_ONCE):
        fields = TANK.target(np.array([TANK.draw(rng) for _ in range(_SOLVED_AT_ONCE)]), TANK.resolution)
        changes.append(torch.tensor(TANK.transfer(fields) - TANK.empty_transfer).float())
        images.append(functional.avg_pool2d(torch.tensor(fields), 2).half())
    return {"changes": torch.cat(changes), "images": torch.cat(images)}


def draw_examples(
    simulated: dict[str, Tensor], instrument: Instrument, count: int, rng: np.random.Generator
) -> Examples:
    """Some of the `simulated` tanks, turned and mirrored, and measured anew by instruments like this one."""
    rows, turns = rng.integers(len(simulated["images"]), size=count), rng.integers(ELECTRODES, size=count)
    mirror, water = rng.choice([-1, 1], count), np.exp(rng.normal(0, WATER_DRIFT, (count, 1, 1)))
    order = (mirror[:, None] * np.arange(ELECTRODES) + turns[:, None]) % ELECTRODES
    changes = water * simulated["changes"].numpy()[rows[:, None, None], order[:, :, None], order[:, None]]
    cos, sin = np.cos(2 * np.pi * turns / ELECTRODES), np.sin(2 * np.pi * turns / ELECTRODES)
    moves = torch.tensor(np.array([[cos, mirror * sin, 0 * cos], [-sin, mirror * cos, 0 * cos]]))
    places = functional.affine_grid(
        moves.permute(2, 0, 1).float(), [count, 1, SIDE, SIDE], align_corners=False
    )
    images = functional.grid_sample(simulated["images"][rows, None].float(), places, align_corners=False)
    empty = TANK.empty_transfer
    measured = instrument.scattered(rng, count, _DOUBT).measure(changes + water * empty, empty, rng)
    exact = np.c_[water[:, 0] - 1, changes.reshape(count, -1)]
    return Examples(torch.tensor(measured).flatten(1).float(), torch.tensor(exact).float(), images)
