"""From a torch module to the tables and figures of a paper: python examples/experiments.py [--quick]."""

import math
import sys

import numpy as np
from torch import Tensor, nn

import pdebench_c2b as c2b


class GatedNet(nn.Module):
    """The method to present. `width` has a default, so it becomes a setting that can be tuned."""

    def __init__(self, observation: tuple[int, ...], target: tuple[int, ...], width: int = 64) -> None:
        super().__init__()
        self.encode = nn.Linear(math.prod(observation), 2 * width)
        self.decode = nn.Linear(width, math.prod(target))

    def forward(self, observation: Tensor) -> Tensor:
        return self.decode(nn.functional.glu(self.encode(observation.flatten(1))))


Gated = c2b.from_torch(GatedNet, name="gated")


def correlation(prediction: np.ndarray, truth: np.ndarray) -> float:
    """A metric of our own, for one test sample."""
    return np.corrcoef(prediction.ravel(), truth.ravel())[0, 1]


correlation.higher_is_better = True

if __name__ == "__main__":
    quick = "--quick" in sys.argv
    ours = c2b.tuned(Gated(steps=30 if quick else None), width=[16, 64])
    c2b.run(
        [ours, "ridge", "kernel"],
        "burgers",
        sizes=[16, 32] if quick else [64, 256, 1024],
        seeds=1 if quick else 3,
        test_noise=[0.02, 0.05, 0.1],
        missing=[0.05, 0.2],
        keep=["predictions", "models"],
        time_limit=600,
        **({"train": 32, "test": 8} if quick else {}),
    )

    # Further metrics come from the kept predictions, so nothing is trained again.
    for metric in "l2", "ssim", "misfit", correlation:
        table = c2b.leaderboard(metric=metric).query("test_noise == noise and missing == 0")
        print(table.pivot(index="model", columns=["metric", "n"], values="error").round(3), end="\n\n")

    # Beside the page are its tables as LaTeX and its figures as PDF.
    print(c2b.write_report())
