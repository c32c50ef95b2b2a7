"""The FNO of the `neuraloperator` package, with a faster form of its Fourier layer.

That layer keeps the package's weights and computes the same function, but for the package's fault on odd meshes.
"""

import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pdebench_c2b.errors import BenchError

try:
    with contextlib.redirect_stdout(sys.stderr):
        from neuralop.layers.spectral_convolution import SpectralConv
        from neuralop.models import FNO
except ImportError:
    raise BenchError("fno needs the neuraloperator package: pip install '.[fno]' in the checkout.") from None


def fourier_network(modes: Sequence[int], odd_shift: int = 0, **settings: Any) -> nn.Module:
    """A new FNO with the package's `settings`. `modes` counts both signs along each axis, as the package does.

    Version 2.0.0 lowers each output frequency by one along an axis of odd length, other than the last. Weights that
    were trained so need an `odd_shift` of 1.
    """
    network = FNO(tuple(modes), conv_module=_KeptModes, **settings)
    for layer in network.modules():
        if isinstance(layer, _KeptModes):
            layer.odd_shift = odd_shift
    return network


class _KeptModes(SpectralConv):
    """Transforms by matrices that hold only the kept modes, in place of whole FFTs with their shifts and padding."""

    odd_shift = 0

    def forward(self, fields: Tensor, output_shape: None = None) -> Tensor:
        weight = self.weight.to_tensor()
        *leading, (analysis, synthesis) = _transforms(
            fields.shape[2:], weight.shape[2:], self.odd_shift, fields.device
        )
        # Each product moves its axis from the back to the front, or the reverse, so nothing is transposed in memory.
        values = torch.complex(*torch.tensordot(analysis, fields, ([1], [-1])).chunk(2))
        for forward, _ in reversed(leading):
            values = torch.tensordot(forward, values, ([1], [-1]))
        by_mode = (
            weight.flatten(0, 1).flatten(1).T.contiguous()
        )  # one fast transposition, not one for each mode
        values = values @ by_mode.view(*weight.shape[2:], *weight.shape[:2])
        for _, backward in leading:
            values = torch.tensordot(values, backward, ([0], [0]))
        return torch.tensordot(torch.cat([values.real, values.imag]), synthesis, ([0], [0])) + self.bias


@functools.lru_cache(maxsize=8)
def _transforms(
    shape: Sequence[int], modes: Sequence[int], odd_shift: int, device: torch.device
) -> list[tuple[Tensor, Tensor]]:
    """For each axis, the (mode, point) matrices of the transform and of its inverse."""

    def waves(frequencies: Tensor, size: int) -> Tensor:
        return torch.exp(2j * torch.pi / size * torch.outer(frequencies, torch.arange(size)).double())

    pairs = []
    for size, kept in zip(shape[:-1], modes[:-1], strict=True):
        frequencies = torch.arange(kept) - kept // 2
        inverse = waves(frequencies - odd_shift * (size % 2), size)
        pairs.append(((waves(-frequencies, size) / size).to(torch.cfloat), inverse.to(torch.cfloat)))
    # A real field needs only the last axis's non-negative frequencies, and each stands for its mirror image too.
    size, frequencies = shape[-1], torch.arange(modes[-1])
    parts = torch.view_as_real(waves(-frequencies, size)).movedim(-1, 0)
    mirrors = torch.where(2 * frequencies % size == 0, 1, 2)[:, None]
    pairs.append(((parts / size).flatten(0, 1).float(), (parts * mirrors).flatten(0, 1).float()))
    return [(forward.to(device), inverse.to(device)) for forward, inverse in pairs]
