"""Shares for a blend of models, from their errors on samples that none of them has seen."""

import numpy as np

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.grid import Array
from pdebench_c2b.models.numerics.norms import mean_error

_ROUNDS = 12


def blend_shares(predictions: dict[str, Array], truth: Array, layout: Layout) -> dict[str, float]:
    """Greedy selection with replacement: add the model that helps the average most, and keep the best round.

    The shares are coarse, positive and sum to 1, so that a few samples can settle them.
    """
    total, picks, rounds = np.zeros_like(truth), [], []
    for count in range(1, _ROUNDS + 1):
        errors = {
            name: mean_error((total + each) / count, truth, layout) for name, each in predictions.items()
        }
        picks.append(min(errors, key=errors.__getitem__))
        rounds.append(errors[picks[-1]])
        total += predictions[picks[-1]]
    picks = picks[: 1 + int(np.argmin(rounds))]
    return {name: picks.count(name) / len(picks) for name in predictions if name in picks}
