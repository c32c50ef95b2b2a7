"""The tuned recipe: the best of a few ways to train a network from observations to basis coefficients."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pdebench_c2b.grid import Array
from pdebench_c2b.models.networks.budget import BATCH, Schedule
from pdebench_c2b.models.networks.descent import Descent, Fitting
from pdebench_c2b.models.networks.linear_start import Anchors, LinearStart
from pdebench_c2b.models.networks.perceptron import Activation, Perceptron, dense_network
from pdebench_c2b.models.numerics.features import CLOSED_FORM_ROWS, Features
from pdebench_c2b.models.numerics.target_basis import TargetBasis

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
    reads_ridge: bool


_LIGHT = _Regularization("light", decay=0.1, jitter=0.0, reads_ridge=False)
_MEDIUM = _Regularization("medium", decay=1.0, jitter=0.005, reads_ridge=False)
_STRONG = _Regularization("strong", decay=1.25, jitter=0.012, reads_ridge=True)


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


def fit_tuned(task: Task) -> Fitting[tuple[Perceptron, str]]:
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

    errors = {_LIGHT: error((yield from _descend(task, kept, _LIGHT)))}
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
        for each in _MEDIUM, _STRONG:
            errors[each] = error((yield from _descend(task, kept, each)))
    best = min(errors, key=errors.__getitem__)
    if linear_errors[-1] < errors[best]:
        return next(itertools.islice(linear(order), len(linear_errors) - 1, None)), "linear start"
    return (yield from _descend(task, order, best)), f"random start, {best.name} regularization"


def _descend(task: Task, rows: Array, regularization: _Regularization) -> Fitting[Perceptron]:
    features = task.features
    scaling = features.whitening
    values = (task.inputs @ scaling)[rows]
    if regularization.reads_ridge:
        # Held-out predictions carry the errors that the ridge will make on new samples.
        scaling, values = np.hstack([scaling, features.ridge]), np.hstack([values, features.held_out[rows]])
    scores = task.basis.scores[rows]
    widths = [values.shape[1], *task.hidden, scores.shape[1]]
    build = functools.partial(dense_network, widths, task.activation, task.last_bias)
    schedule = Schedule(task.steps, BATCH, rate=1e-2, decay=regularization.decay)
    network = yield Descent(build, values, scores, schedule, task.seed, jitter=regularization.jitter)
    return Perceptron.of(network, task.activation).after(scaling)
