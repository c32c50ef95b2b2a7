"""The two ways to train a network from observations to basis coefficients."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from pdebench_c2b.grid import Array
from pdebench_c2b.models.networks.linear_start import Anchors, LinearStart
from pdebench_c2b.models.networks.neural import seeded, tensor
from pdebench_c2b.models.networks.perceptron import Activation, Perceptron, dense_network
from pdebench_c2b.models.networks.trainer import Schedule, train
from pdebench_c2b.models.numerics.features import CLOSED_FORM_ROWS, Features
from pdebench_c2b.models.numerics.target_basis import TargetBasis

Recipe = Literal["tuned", "plain"]

BATCH = 256
FITS_IN_A_BUDGET = 4
"""`fit_tuned` makes up to three trials and a final fit. A network that is fitted once gets all their steps."""
_PLAIN_STEPS, _TUNED_STEPS = 10_000, 350
_VALIDATION_SHARE, _MOST_VALIDATION = 0.2, 2048
_MOST_REFINEMENTS = 5
_HARDLY_OVERFITTED = 0.03
"""Below this share of the mean predictor's error, more regularization only adds bias."""
_SOLVED = 1e-6
"""Float32 training cannot improve on this relative error."""


@dataclass(frozen=True)
class _Regularization:
    name: str
    decay: float
    jitter: float
    """The deviation of the noise that is added to the inputs at each step."""
    reads_ridge: bool


_LIGHT = _Regularization("light", decay=0.1, jitter=0.0, reads_ridge=False)
_MEDIUM = _Regularization("medium", decay=1.0, jitter=0.005, reads_ridge=False)
_STRONG = _Regularization("strong", decay=1.25, jitter=0.012, reads_ridge=True)


def budget(recipe: Recipe, samples: int, steps: int | None) -> int:
    """The steps of a fit, the same for every network. They grow once a batch no longer holds the samples."""
    usual = _PLAIN_STEPS if recipe == "plain" else _TUNED_STEPS
    return steps or round(usual * max(1, samples / (40 * BATCH if recipe == "plain" else BATCH)) ** 0.5)


def plain_schedule(samples: int, steps: int | None) -> Schedule:
    return Schedule(budget("plain", samples, steps), 2 * BATCH, rate=1e-3, plain=True)


@dataclass(frozen=True)
class Task:
    """Learn `basis.scores` from centred `inputs`, with layers of the `hidden` widths."""

    inputs: Array
    features: Features
    targets: Array
    basis: TargetBasis
    sizes: Array
    """The norm of each target, in units of the scores."""
    hidden: Sequence[int]
    activation: Activation
    last_bias: bool
    steps: int
    seed: int
    device: torch.device


def fit_tuned(task: Task) -> tuple[Perceptron, str]:
    """Compare starts and regularizations on held-out samples, then fit the best to all. Say which it was."""
    count = len(task.inputs)
    order = np.random.default_rng(task.seed).permutation(count)
    held, kept = np.split(order, [min(int(_VALIDATION_SHARE * count), _MOST_VALIDATION)])
    anchors = Anchors.of(task.basis, task.targets, min(task.hidden))

    def error(network: Callable[[Array], Array]) -> float:
        misfit = np.linalg.norm(network(task.inputs[held]) - task.basis.scores[held], axis=1)
        return float(np.mean(misfit / task.sizes[held]))

    def linear(rows: Array) -> Iterator[Perceptron]:
        rows = rows[:CLOSED_FORM_ROWS]
        first = LinearStart(anchors, *task.features.ridge_on(task.inputs[rows], anchors.values[rows]))
        return (start.network(task.hidden, task.activation) for start in first.refinements(task.inputs, rows))

    if not len(held) or not len(task.features.deviations):
        return next(linear(order)), "linear start"
    starts = linear(kept)
    linear_errors = [error(next(starts))]
    if linear_errors[0] < _SOLVED:
        return next(linear(order)), "linear start"

    errors = {_LIGHT: error(_descend(task, kept, _LIGHT))}
    # Each further search gains at most about half, so it is made only where that could change the winner.
    while len(linear_errors) <= _MOST_REFINEMENTS and linear_errors[-1] < 2 * errors[_LIGHT]:
        if (refined := error(next(starts))) >= linear_errors[-1]:
            break
        linear_errors.append(refined)
    if (
        _HARDLY_OVERFITTED * error(lambda _: task.basis.scores[kept].mean(axis=0))
        < errors[_LIGHT]
        < 2 * linear_errors[-1]
    ):
        errors |= {each: error(_descend(task, kept, each)) for each in (_MEDIUM, _STRONG)}
    best = min(errors, key=errors.__getitem__)
    if linear_errors[-1] < errors[best]:
        return next(itertools.islice(linear(order), len(linear_errors) - 1, None)), "linear start"
    return _descend(task, order, best), f"random start, {best.name} regularization"


def _descend(task: Task, rows: Array, regularization: _Regularization) -> Perceptron:
    features = task.features
    scaling = features.whitening
    values = (task.inputs @ scaling)[rows]
    if regularization.reads_ridge:
        # Held-out predictions carry the errors that the ridge will make on new samples.
        scaling, values = np.hstack([scaling, features.ridge]), np.hstack([values, features.held_out[rows]])
    inputs, scores = tensor(values, task.device), tensor(task.basis.scores[rows], task.device)

    def loss(batch: torch.Tensor | slice) -> torch.Tensor:
        seen = inputs[batch]
        if regularization.jitter:
            seen = seen.add(torch.randn_like(seen), alpha=regularization.jitter)
        return torch.nn.functional.mse_loss(network(seen), scores[batch])

    with seeded(task.seed):
        network = dense_network(
            [inputs.shape[1], *task.hidden, scores.shape[1]], task.activation, task.last_bias
        ).to(task.device)
        train(network, loss, len(rows), Schedule(task.steps, BATCH, rate=1e-2, decay=regularization.decay))
    return Perceptron.of(network, task.activation).after(scaling)


def fit_plain(
    inputs: Array,
    targets: Array,
    weights: Array,
    network: torch.nn.Module,
    steps: int | None,
    device: torch.device,
) -> None:
    """Ordinary Adam on the weighted squared error. Call it under `seeded`."""
    seen, wanted, weighting = (tensor(values, device) for values in (inputs, targets, weights))

    def loss(batch: torch.Tensor | slice) -> torch.Tensor:
        return ((network(seen[batch]) - wanted[batch]).square() * weighting).mean()

    train(network.to(device), loss, len(inputs), plain_schedule(len(inputs), steps))
