"""SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbasis of each weight matrix's gradient statistics."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.95, 0.95
_REFRESH_STEPS = 20
_LARGEST_SIDE = 512


class Soap:
    """Vectors, and sides too long to decompose, keep their own basis, where this is plain Adam."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._matrices = [_Matrix(parameter) for parameter in parameters if parameter.requires_grad]
        self._steps = 0

    @torch.no_grad()
    def step(self, rate: float, decay: float) -> None:
        self._steps += 1
        is_refresh = self._steps % _REFRESH_STEPS == 0 or self._steps in (1, 4, 10)
        correction = (1 - _MEMORY**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        for matrix in self._matrices:
            matrix.step(rate * correction, rate * decay, is_refresh)


class _Matrix:
    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self.values = self._as_matrix(parameter.detach())
        self.is_weight = parameter.ndim > 1
        # Row statistics, then column statistics.
        self.statistics = [
            self.values.new_zeros(side, side) if self.is_weight and 1 < side <= _LARGEST_SIDE else None
            for side in self.values.shape
        ]
        self.bases: list[Tensor | None] = [None, None]
        self.momentum, self.variance = torch.zeros_like(self.values), torch.zeros_like(self.values)

    def step(self, rate: float, shrinkage: float, is_refresh: bool) -> None:
        if self.parameter.grad is None:
            return
        gradient = self._as_matrix(self.parameter.grad.contiguous())
        for statistic, side in zip(self.statistics, (gradient, gradient.T), strict=True):
            if statistic is not None:
                statistic.addmm_(side, side.T, beta=0.95, alpha=0.05)
        if is_refresh:
            self._refresh()
        gradient = self._rotate(gradient)
        self.momentum.lerp_(gradient, 1 - _MOMENTUM)
        self.variance.mul_(_MEMORY).addcmul_(gradient, gradient, value=1 - _MEMORY)
        if shrinkage and self.is_weight:
            self.values.mul_(1 - shrinkage)
        self.values.sub_(self._rotate_back(self.momentum / self.variance.sqrt().add_(1e-12)), alpha=rate)
        self.parameter.grad = None

    def _refresh(self) -> None:
        momentum = self._rotate_back(self.momentum)
        for side, (statistic, old) in enumerate(zip(self.statistics, self.bases, strict=True)):
            if statistic is None:
                continue
            scaled = statistic / statistic.trace().clamp_min(1e-30)
            scaled.diagonal().add_(1e-7)
            new = self.bases[side] = (
                torch.linalg.eigh(scaled)[1] if old is None else torch.linalg.qr(scaled @ old)[0]
            )
            if old is None:
                self.bases[side] = new.flip(1)
            else:
                # Variances of independent directions mix by the squared overlaps.
                overlap = (new.T @ old).square_()
                self.variance = overlap @ self.variance if side == 0 else self.variance @ overlap.T
        self.momentum = self._rotate(momentum)

    def _rotate(self, matrix: Tensor) -> Tensor:
        rows, columns = self.bases
        matrix = matrix if rows is None else rows.T @ matrix
        return matrix if columns is None else matrix @ columns

    def _rotate_back(self, matrix: Tensor) -> Tensor:
        rows, columns = self.bases
        matrix = matrix if rows is None else rows @ matrix
        return matrix if columns is None else matrix @ columns.T

    @staticmethod
    def _as_matrix(tensor: Tensor) -> Tensor:
        real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        return real.view(len(real) if real.ndim else 1, -1)
