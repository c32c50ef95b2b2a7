"""A dataset as torch sees it. It has a module of its own because importing torch is slow."""

import torch

from pdebench_c2b.core.grid import Array


class Pairs(torch.utils.data.Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """(observation, target) tensors for each sample. It holds no open file, so workers may fork or spawn."""

    def __init__(self, observation: Array, target: Array, dtype: torch.dtype | None) -> None:
        self.observation, self.target, self.dtype = observation, target, dtype or torch.float32

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, index: int | list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        return (
            torch.tensor(self.observation[index], dtype=self.dtype),
            torch.tensor(self.target[index], dtype=self.dtype),
        )

    def __getitems__(self, indices: list[int]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return list(zip(*self[indices], strict=True))
