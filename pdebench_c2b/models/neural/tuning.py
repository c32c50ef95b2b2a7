"""The tuned recipe: try a few ways to train a dense network by gradient descent, and keep the best.

Gradient descent alone links observations to targets. Beforehand, each side is only scaled and rotated to its own
principal components. The constants here were chosen on data seed 1, for ReLU and GELU networks together.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.layout import Layout
from pdebench_c2b.models.base import Rows
from pdebench_c2b.models.neural.base import Schedule
from pdebench_c2b.models.neural.perceptron import Activation, Encoder, Perceptron
from pdebench_c2b.models.neural.trainer import seeded, tensor, train
from pdebench_c2b.models.numerics.linalg import TargetBasis
from pdebench_c2b.models.numerics.norms import cell_weights, is_l1, mean_error, norms, target_sizes
from pdebench_c2b.models.numerics.validation import shuffled_ranks

_BATCH = 128
_RATE, _FASTEST_RATE, _SHORT_RUN = 0.01, 0.04, 200
"""A run of fewer steps takes larger ones, or it would not get past the linear part."""
_HIDDEN_GAIN = 0.6
_FOLDS, _FEWEST_JUDGES, _MOST_JUDGES = 5, 12, 1024
"""A fifth of the samples judges an attempt. Where those are too few to tell, further fifths are held out in turn."""
_OUT_OF_THE_RACE = 1.5
"""A way whose error is this many times the best gets no further fold."""


@dataclass(frozen=True)
class Way:
    """How a network starts and is regularized. Its inputs and its targets have a total variance of 1."""

    name: str
    bias: float
    """Of the hidden units. A large one starts them far from their kinks, so the linear part is learned first."""
    decay: float
    jitter: float = 0.0
    """The deviation of the noise that is added to each input at each step."""
    dropout: float = 0.0
    """The relative deviation of the noise that multiplies each hidden unit at each step."""
    gain: float = 0.2
    """Multiplies the output. A small one makes the hidden units grow, and so bend, sooner."""
    standardized: bool = False
    """Scale each sensor by its own deviation. It amplifies the noise of weak sensors, but heals mixed units."""
    share: float = 0.25
    """Of the task's steps. Attempts are short, and with few noisy samples stopping there is the best regularizer."""

    def __str__(self) -> str:
        details = {
            "no jitter": not self.jitter,
            "standardized": self.standardized,
            "stopped early": self.share < 1,
        }
        return ", ".join([self.name, *(detail for detail, holds in details.items() if holds)])


WAYS = (
    Way("nearly linear", bias=4, decay=0.3, jitter=0.0025, gain=0.6),
    Way("curved", bias=0, decay=0.1),
    Way("smoothed", bias=0, decay=0.25, jitter=0.006),
    Way("strongly regularized", bias=0.5, decay=0.3, jitter=0.004, dropout=0.15, gain=0.3),
)


@dataclass(frozen=True)
class Task:
    """Learn the scores of `basis` from at most `rank` principal components of the observation."""

    rows: Rows
    layout: Layout
    basis: TargetBasis
    rank: int
    hidden: Sequence[int]
    activation: Activation
    last_bias: bool
    steps: int
    seed: int
    device: str


def fit_tuned(task: Task) -> tuple[Encoder, Perceptron, Way]:
    """Choose a way on held-out samples and train on all. The network maps the encoded inputs to the scores."""
    encoders = {each: Encoder.of(task.rows.inputs, task.rank, standardized=each) for each in (False, True)}
    ranks, samples = shuffled_ranks(task.rows.groups, task.seed), task.rows.samples
    judges = min(math.ceil(samples / _FOLDS), _MOST_JUDGES)
    fold_count = min(samples // judges, math.ceil(_FEWEST_JUDGES / judges))
    folds = [ranks // judges == fold for fold in range(fold_count)]
    errors: dict[tuple[Way, int], float] = {}

    def error(way: Way, fold: int) -> float:
        if (way, fold) not in errors:
            held, encoder = folds[fold], encoders[way.standardized]
            network = _descend(task, encoder, way, ~held)
            guess = network(encoder(task.rows.inputs[held])) @ task.basis.functions + task.basis.mean
            errors[way, fold] = mean_error(guess, task.rows.targets[held], task.layout)
        return errors[way, fold]

    def winner(ways: Sequence[Way]) -> Way:
        for count in range(1, len(folds) + 1):
            totals = {way: sum(error(way, fold) for fold in range(count)) for way in ways}
            ways = sorted(
                (way for way in ways if totals[way] <= _OUT_OF_THE_RACE * min(totals.values())),
                key=totals.__getitem__,
            )
            if len(ways) == 1:
                break
        return ways[0]

    best = WAYS[0]
    if samples > 1:
        best = winner(WAYS)
        best = winner([best, replace(best, standardized=True)])
        if best.name == WAYS[0].name:  # without jitter, the next ways would only repeat the curved one
            best = winner([best, replace(best, jitter=0)])
        if winner([replace(best, share=0.5), best]) != best:  # in a short run the two tie, and the first wins
            best = replace(best, share=1)
    encoder = encoders[best.standardized]
    return encoder, _descend(task, encoder, best, slice(None)), best


def _descend(task: Task, encoder: Encoder, way: Way, chosen: Array | slice) -> Perceptron:
    """Minimize the benchmark's own error, the mean relative norm, on the `chosen` rows."""
    basis, rows, l1 = task.basis, task.rows[chosen], is_l1(task.layout)
    weights, scores = cell_weights(task.layout), basis.scores[chosen]
    unit = np.sqrt(basis.functions[0] ** 2 @ weights) or 1.0  # the norm of a target with scores of norm 1
    sizes, centred = target_sizes(rows.targets, task.layout), (rows.targets - basis.mean) / unit
    inputs, importance = tensor(encoder(rows.inputs), task.device), tensor(sizes.mean() / sizes, task.device)
    if l1:
        functions, goals, quadrature = (
            tensor(each, task.device) for each in (basis.functions / unit, centred, weights)
        )
    else:  # in the scores an L2 norm costs nothing, however fine the mesh
        outside = np.maximum(centred**2 @ weights - np.sum(scores**2, axis=1), 1e-14)
        goals, unreachable = tensor(scores, task.device), tensor(outside, task.device)

    def loss(batch: Tensor | slice) -> Tensor:
        outputs = network(inputs[batch])
        if l1:
            errors = norms(outputs @ functions - goals[batch], quadrature, l1)
        else:
            errors = ((outputs - goals[batch]).square().sum(dim=1) + unreachable[batch]).sqrt()
        return errors @ importance[batch] / len(errors)

    steps = max(math.ceil(way.share * task.steps), min(task.steps, _SHORT_RUN // 2))
    rate = min(_FASTEST_RATE, _RATE * math.sqrt(max(1, _SHORT_RUN / steps)))
    with seeded(task.seed):
        network = _Network([inputs.shape[1], *task.hidden, scores.shape[1]], task, way).to(task.device)
        train(network, loss, len(rows), Schedule(steps, _BATCH, rate, way.decay))
    return network.folded()


class _Network(nn.Module):
    """A perceptron that starts at zero, with each unit measured from its resting value.

    Those offsets only change the coordinates in which it descends: `folded` moves them into the biases.
    """

    def __init__(self, widths: Sequence[int], task: Task, way: Way) -> None:
        super().__init__()
        self.way, self.kind, self.last_bias = way, task.activation, task.last_bias
        self.activation = nn.ReLU() if task.activation == "relu" else nn.GELU()
        self.rest = float(self.activation(torch.tensor(float(way.bias))))
        *hidden, last = itertools.pairwise(widths)
        layers = [nn.Linear(*sizes) for sizes in hidden]
        self.hidden = nn.ModuleList(layers)
        self.last = nn.Linear(*last, bias=task.last_bias)
        for depth, layer in enumerate(layers):
            nn.init.orthogonal_(layer.weight, _HIDDEN_GAIN if depth else 1)
            nn.init.constant_(layer.bias, way.bias)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, values: Tensor) -> Tensor:
        way = self.way
        if way.jitter:
            values = values.add(torch.randn_like(values), alpha=way.jitter)
        for layer in self.hidden:
            values = self.activation(layer(values))
            if self.rest:
                # A last layer without a bias could not take the resting value back, but it can cancel a mean.
                is_bare = layer is self.hidden[-1] and not self.last_bias
                values = values - (values.mean(dim=1, keepdim=True) if is_bare else self.rest)
            if way.dropout:
                values = values.addcmul(values, torch.randn_like(values), value=way.dropout)
        return way.gain * self.last(values)

    def folded(self) -> Perceptron:
        """The same function without its noise, as plain layers."""
        (first, *layers) = Perceptron.of(self.cpu(), self.kind).layers
        if self.rest and not self.last_bias:
            layers[-1] = layers[-1][0] - layers[-1][0].mean(axis=0), layers[-1][1]
        layers = [(weight, bias - self.rest * weight.sum(axis=0)) for weight, bias in layers]
        layers[-1] = self.way.gain * layers[-1][0], self.way.gain * layers[-1][1]
        return Perceptron([first, *layers], self.kind)
