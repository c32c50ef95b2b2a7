"""A small U-Net in one to three dimensions."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

_WIDTH = 24
_FINEST = (64, 512, 512)
"""The most points of the first level, by dimension. Strided ends spare a finer mesh a level of its own."""
_COARSEST = 4
"""The most points along an axis of the last level, so that every cell sees the whole domain."""


class UNet(nn.Module):
    """Maps (sample, channel, *shape) to (sample, *shape), and starts at zero."""

    def __init__(self, channels: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        dimensions = len(shape)
        convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[dimensions - 1]
        transposed = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)[dimensions - 1]

        stride, levels = 1 if math.prod(shape) <= _FINEST[dimensions - 1] else 2, 0
        while max(shape) > _COARSEST * (stride << levels):
            levels += 1
        self.padding = [-size % (stride << levels) for size in shape]
        widths = [_WIDTH] + [_WIDTH if dimensions == 1 else _WIDTH * 3 // 2] * levels
        inner = [(size + extra) // stride for size, extra in zip(shape, self.padding, strict=True)]
        self.read = convolution(channels, widths[0], stride + 2, stride, 1)
        self.position = nn.Parameter(torch.zeros(widths[0] * math.prod(inner)))
        self.encoders = nn.ModuleList(_Block(convolution, width) for width in widths)
        self.decoders = nn.ModuleList(_Block(convolution, width) for width in widths)
        self.downs = nn.ModuleList(convolution(*pair, 2, 2) for pair in pairwise(widths))
        self.ups = nn.ModuleList(
            transposed(widths[level + 1], widths[level], 2, 2) for level in range(levels)
        )
        self.write = transposed(widths[0], 1, stride + 2, stride, 1)
        for parameter in self.write.parameters():
            nn.init.zeros_(parameter)
        # With torch's default scales the first layer is nearly linear and the coarse levels are faint, and
        # training spends much of a short run on a plateau.
        self.read.weight.data *= 4
        for parameter in (*self.downs.parameters(), *self.ups.parameters()):
            parameter.data *= math.sqrt(3)

    def forward(self, fields: Tensor) -> Tensor:
        shape = fields.shape[2:]
        fields = pad(fields, [end for extra in reversed(self.padding) for end in (0, extra)])
        hidden = self.read(
            fields.contiguous(memory_format=torch.channels_last) if len(shape) == 2 else fields
        )
        hidden = self.encoders[0](hidden + self.position.view(hidden.shape[1:]))
        skipped = []
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skipped.append(hidden)
            hidden = encoder(down(hidden))
        hidden = self.decoders[-1](hidden)
        for level in reversed(range(len(skipped))):
            hidden = self.decoders[level](skipped[level] + self.ups[level](hidden))
        return self.write(hidden)[(slice(None), 0, *map(slice, shape))]


class _Block(nn.Module):
    def __init__(self, convolution: type[nn.Conv1d | nn.Conv2d | nn.Conv3d], width: int) -> None:
        super().__init__()
        self.spread, self.mix = convolution(width, width, 3, padding=1), convolution(width, width, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.mix(gelu(self.spread(hidden)))
