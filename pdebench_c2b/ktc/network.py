"""The network that turns a measurement into the chance of each class in each cell."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pdebench_c2b.ktc.examples import SIDE, TANK, Examples
from pdebench_c2b.problems.instrument import FAULTS, LEVELS, SHAPE, Instrument, recorded
from pdebench_c2b.problems.tank import Tank
from pdebench_c2b.results.ktc import similarity, window

_COMPONENTS, _BANDS = (
    256,
    (32, 96),
)  # the principal components that are kept, and where each image's share ends
_BAND_GAINS, _MISFIT_GAIN = torch.tensor([3, 6, 6]), 4  # these bring the images to a size near 1
_FINE, _COARSE = 48, 64  # the channels at 16² and at 8²
_ROUGH_TANK, _CONTRAST = Tank(resolution=SIDE), 0.98


class Network(nn.Module):
    """A regression for each level gives three images of rising detail, and a small U-Net segments them.

    It works in passes. Each also sees the last one's answer, and the images of what that answer fails to explain.
    """

    def __init__(self) -> None:
        super().__init__()
        self.reference, self.faults = nn.Buffer(torch.zeros(SHAPE)), nn.Buffer(torch.zeros(FAULTS))
        self.to_components = nn.Buffer(torch.zeros(LEVELS, math.prod(SHAPE), 1 + _COMPONENTS))
        self.to_image = nn.Buffer(torch.zeros(_COMPONENTS, 32 * 32))
        self.entry, self.recall = nn.Conv2d(8, _FINE, 2, 2), nn.Conv2d(_FINE, _FINE, 1)
        self.places = nn.Parameter(torch.zeros(LEVELS, 16 * 16 * _FINE))
        self.overview = nn.Sequential(
            nn.Linear(2 * (_COMPONENTS + 1) + LEVELS, 64), nn.LayerNorm(64), nn.Linear(64, 512)
        )
        self.first, self.down, self.told = (
            _Block(_FINE),
            nn.Conv2d(_FINE, _COARSE, 2, 2),
            nn.Conv2d(8, _COARSE, 1),
        )
        self.up = nn.Sequential(_Block(_COARSE), _Block(_COARSE), nn.ConvTranspose2d(_COARSE, _FINE, 2, 2))
        self.last, self.exit = nn.Sequential(_Block(_FINE), _Block(_FINE)), nn.Conv2d(_FINE, 8, 3, padding=1)
        nn.init.zeros_(self.recall.weight)
        assert self.exit.bias is not None
        nn.init.constant_(self.exit.bias, -2)  # most cells are water

    @property
    def instrument(self) -> Instrument:
        """The one that `calibrate` found."""
        return Instrument.of(self.faults.double().numpy())

    def calibrate(self, reference: Tensor) -> None:
        """Fit the instrument to the `reference` readings (76, 31) of the empty tank."""
        self.reference[:] = reference
        self.faults[:] = torch.tensor(
            np.concatenate(Instrument.fitted(TANK.empty_transfer, reference.numpy()))
        )

    def regress(self, examples: Examples) -> None:
        """Fit the linear maps, which lead through the principal components of the exact change."""
        weights = 1 / (
            examples.measured.double().norm(dim=1, keepdim=True) + 0.3
        )  # errors grow with the signal
        measured, (water, changes) = (
            weights * examples.measured,
            (weights * examples.exact).tensor_split([1], dim=1),
        )
        variances, axes = torch.linalg.eigh(changes.T @ changes / len(changes))
        components = changes @ (axes / variances.abs().sqrt()).flip(1)[:, :_COMPONENTS]
        gram, cross = measured.T @ measured, measured.T @ torch.cat([water, components], 1)
        gram.diagonal().mul_(1 + 1e-9)
        for level, matrix in enumerate(self.to_components, start=1):
            kept = torch.tensor(recorded(level).ravel())
            matrix[kept] = torch.linalg.solve(gram[kept][:, kept], cross[kept]).float()
        images = weights * functional.avg_pool2d(examples.images, 2).flatten(1)
        self.to_image[:] = components.T @ images / len(images)

    def passes(self, measured: Tensor, levels: slice = slice(None)) -> Iterator[Tensor]:
        """Ever better answers for `measured` (level, batch, 2356), without end. `levels` counts from 0.

        Each is the log chance of resistive, conductive and water: (level × batch, 3, SIDE, SIDE).
        """
        regression, instrument = self.to_components[levels], self.instrument
        drift, components = (measured @ regression).flatten(0, 1).tensor_split([1], dim=1)
        level, water = torch.eye(LEVELS)[levels].repeat_interleave(measured.shape[1], dim=0), 1 + drift
        chances, memory = torch.zeros(len(level), 2, SIDE, SIDE), torch.zeros(len(level), 16, 16, _FINE)
        while True:
            contrast = _CONTRAST * (chances[:, 1] - chances[:, 0]).double().numpy()
            transfer = _ROUGH_TANK.transfer(contrast) - _ROUGH_TANK.empty_transfer + TANK.empty_transfer
            expected = instrument.read(water.numpy()[..., None] * transfer) - instrument.read(
                TANK.empty_transfer
            )
            misfit = (measured - torch.tensor(expected).float().view(measured.shape)) @ regression
            log_chances, features = self(
                components / water, misfit.flatten(0, 1)[:, 1:] / water, level, chances, memory
            )
            yield log_chances
            chances = log_chances.detach()[:, :2].exp()
            memory = functional.layer_norm(features.detach().permute(0, 2, 3, 1), [_FINE])

    def forward(
        self, components: Tensor, misfit: Tensor, level: Tensor, chances: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One pass: its log chances, and the features that they come from."""
        bands, overview = [], [level]
        for each, gains in (components, _BAND_GAINS), (misfit, _MISFIT_GAIN * _BAND_GAINS):
            parts = zip(each.tensor_split(_BANDS, 1), self.to_image.tensor_split(_BANDS), strict=True)
            bands.append(gains * torch.stack([a @ b for a, b in parts], -1))
            size = (each.square().mean(dim=1, keepdim=True) + 1e-12).sqrt()
            overview += [each / size, size.log()]
        images, guess = torch.cat(bands, -1), 2 * functional.avg_pool2d(chances, 2).flatten(2).mT
        images = torch.cat([images / (1 + images**2 / 4).sqrt(), guess], -1)

        def planes(values: Tensor, side: int) -> Tensor:  # with the channels last in memory, which is faster
            return values.reshape(len(level), side, side, -1).permute(0, 3, 1, 2)

        fine = (
            self.entry(planes(images, 32)) + planes(level @ self.places, 16) + self.recall(planes(memory, 16))
        )
        fine, told = self.first(fine), self.told(planes(self.overview(torch.cat(overview, 1)), 8))
        fine = self.last(fine + self.up(self.down(fine) + told))
        logits = functional.pixel_shuffle(self.exit(functional.gelu(fine)), 2).contiguous()
        logits = functional.interpolate(logits, scale_factor=2, mode="bilinear")
        return functional.pad(logits, (0, 0, 0, 0, 0, 1)).log_softmax(1), fine


def loss(log_chances: Tensor, images: Tensor, score_weight: float) -> Tensor:
    """The cross-entropy, less a multiple of the challenge's score for the chances."""
    shares = torch.cat([(-images).relu(), images.relu(), 1 - images.abs()], 1)
    ours, theirs, near = log_chances[:, :2].exp(), shares[:, :2], torch.tensor(window(SIDE // 4)).float()
    means: Any = (near @ functional.avg_pool2d(each, 4) @ near.T for each in (ours, theirs, ours * theirs))
    return -(log_chances * shares).sum(1).mean() - score_weight * similarity(*means).mean()


class _Block(nn.Sequential):
    """A residual pair of convolutions."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv2d(width, width, 3, padding=1), nn.GELU(), nn.Conv2d(width, width, 1))

    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values)
