"""A variant of SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbasis of each matrix's gradient statistics."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_MEMORY = 0.9  # gradients shrink by orders of magnitude here, and a longer memory would stall the steps
_REFRESH_STEPS = 20
_LARGEST_SIDE = 512


class Soap:
    """Vectors, and sides too long to decompose, keep their own basis, where this is plain Adam."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        sizes = [_as_matrix(parameter.detach()).numel() for parameter in trained]
        # One flat buffer for each quantity, because on small networks every call costs more than its work.
        buffers = trained[0].detach().real.new_zeros(3, sum(sizes))
        self._work, self._momentum, self._variance = buffers
        shares = zip(trained, buffers.split(sizes, dim=1), strict=True)
        self._matrices = [_Matrix(parameter, share) for parameter, share in shares]
        self._steps = 0

    @torch.no_grad()
    def step(self, rate: float, decay: float) -> None:
        """Descend along the parameters' gradients and clear them. `decay` shrinks matrices by `rate * decay`."""
        self._steps += 1
        is_refresh = self._steps % _REFRESH_STEPS == 0 or self._steps in (1, 4, 10)
        for matrix in self._matrices:
            matrix.read_gradient(is_refresh, is_recorded=is_refresh or self._steps % 2 == 0)
        work = self._work
        self._momentum.lerp_(work, 1 - _MOMENTUM)
        # The constant keeps a dead unit's moments clear of denormal numbers, which are slow.
        self._variance.lerp_(work.square_().add_(1e-24), 1 - _MEMORY)
        torch.div(self._momentum, torch.sqrt(self._variance, out=work), out=work)
        correction = (1 - _MEMORY**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        for matrix in self._matrices:
            matrix.descend(rate * correction, rate * decay)


class _Matrix:
    """One parameter. `work`, `momentum` and `variance` are in its rotated basis."""

    def __init__(self, parameter: Tensor, buffers: Tensor) -> None:
        self.parameter = parameter
        self.values = _as_matrix(parameter.detach())
        self.work, self.momentum, self.variance = (row.view(self.values.shape) for row in buffers)
        self.is_weight = parameter.ndim > 1
        self.statistics = {
            side: self.values.new_zeros(size, size)
            for side, size in enumerate(self.values.shape)
            if self.is_weight and 1 < size <= _LARGEST_SIDE
        }
        self.bases: dict[int, Tensor] = {}

    def read_gradient(self, is_refresh: bool, is_recorded: bool) -> None:
        stored, self.parameter.grad = self.parameter.grad, None
        gradient = torch.zeros_like(self.values) if stored is None else _as_matrix(stored.contiguous())
        if is_recorded:
            for side, statistic in self.statistics.items():
                along = gradient.mT if side else gradient
                statistic.addmm_(along, along.mT, beta=0.9, alpha=0.1)
        if is_refresh:
            self._refresh()
        self.work.copy_(self._rotated(gradient))

    def descend(self, rate: float, shrinkage: float) -> None:
        if shrinkage and self.is_weight:
            self.values.mul_(1 - shrinkage)
        self.values.sub_(self._restored(self.work), alpha=rate)

    def _refresh(self) -> None:
        momentum = self._restored(self.momentum)
        for side, statistic in self.statistics.items():
            scaled = statistic / statistic.trace().clamp_min(1e-30)
            scaled.diagonal().add_(1e-7)
            if (old := self.bases.get(side)) is None:
                self.bases[side] = torch.linalg.eigh(scaled.double())[1].flip(-1).to(scaled.dtype)
                continue
            new = self.bases[side] = torch.linalg.qr(scaled @ old)[0]  # one step of subspace iteration
            # Variances of independent directions mix by the squared overlaps.
            overlap = (new.mT @ old).square_()
            self.variance.copy_(self.variance @ overlap.mT if side else overlap @ self.variance)
        self.momentum.copy_(self._rotated(momentum))

    def _rotated(self, matrix: Tensor) -> Tensor:
        for side, basis in self.bases.items():
            matrix = matrix @ basis if side else basis.mT @ matrix
        return matrix

    def _restored(self, matrix: Tensor) -> Tensor:
        for side, basis in self.bases.items():
            matrix = matrix @ basis.mT if side else basis @ matrix
        return matrix


def _as_matrix(tensor: Tensor) -> Tensor:
    real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return real.view(*(real.shape[:1] or [1]), -1)
