"""Start a ReLU network at a least-squares solution.

The first layer predicts the target at a few anchor points, which determine the rest of it. A large bias holds
the later ReLUs in their linear range. The last hidden ReLU is put to use where an anchor has a lower bound,
such as a background value.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.linalg

from pdebench_c2b.grid import Array
from pdebench_c2b.models.networks.perceptron import Activation, Perceptron
from pdebench_c2b.models.numerics.leave_one_out import fit_ridge
from pdebench_c2b.models.numerics.target_basis import TargetBasis

_MARGIN = 100.0
"""In deviations of an anchor: how far a ReLU that should stay linear is held from its kink."""
_SHARPNESS = 2.0**20
"""At this scale a GELU is a ReLU."""
_SENSORS_PER_ANCHOR = 96
_FEWEST_ROWS = 4


@dataclass(frozen=True)
class Anchors:
    """`values` have unit deviation, and `values @ to_scores` are the targets' scores."""

    values: Array
    floors: Array
    from_scores: Array
    to_scores: Array

    @classmethod
    def of(cls, basis: TargetBasis, targets: Array, most: int) -> Self:
        count = min(most, len(basis.functions))
        modes = basis.functions[:count]
        points = scipy.linalg.qr(modes, pivoting=True, mode="r")[1][:count]
        from_scores = np.eye(len(basis.functions), count) @ modes[:, points]
        deviations = (basis.scores @ from_scores).std(axis=0)
        deviations[deviations == 0] = 1
        from_scores /= deviations
        # A minimum that several samples share is a bound. One that is reached once is chance.
        actual = (targets[:, points] - basis.mean[points]) / deviations
        is_bounded = (actual < actual.min(axis=0) + 1e-9).sum(axis=0) > max(1, 0.02 * len(targets))
        floors = np.where(is_bounded, actual.min(axis=0), -_MARGIN)
        return cls(basis.scores @ from_scores, floors, from_scores, np.linalg.pinv(from_scores))


@dataclass(frozen=True)
class LinearStart:
    """The anchors are `max(inputs @ weight + bias, floors)`."""

    anchors: Anchors
    weight: Array
    bias: Array

    def refinements(self, inputs: Array, rows: Array) -> Iterator[Self]:
        """This fit, then ever sparser ones to the samples `rows`."""
        inputs, values, floors = inputs[rows], self.anchors.values[rows], self.anchors.floors
        kinship = (values.T @ values) ** 4  # anchors that vary together need the same sensors
        start, power = self, 0.5
        while True:
            yield start
            relevance = (start.weight**2 @ kinship) ** power
            # Where both target and prediction are at the floor, the ReLU already has it right.
            is_active = (values > floors + 1e-9) | (inputs @ start.weight + start.bias > floors)
            start, power = replace(start, weight=start.weight.copy(), bias=start.bias.copy()), 0.3
            for anchor, active in enumerate(is_active.T):
                if active.sum() >= _FEWEST_ROWS:
                    sensors = np.argsort(-relevance[:, anchor], kind="stable")[:_SENSORS_PER_ANCHOR]
                    gains = relevance[sensors, anchor]
                    fit = fit_ridge(
                        inputs[np.ix_(active, sensors)] * gains, values[active, anchor, None] + _MARGIN
                    )
                    start.weight[:, anchor] = 0
                    start.weight[sensors, anchor] = fit.coefficients[:, 0] * gains
                    start.bias[anchor] = fit.intercept[0] - _MARGIN

    def network(self, hidden: Sequence[int], activation: Activation) -> Perceptron:
        """The same map, as a network of inputs to scores with these hidden widths."""
        count, floors, to_scores = len(self.bias), self.anchors.floors, self.anchors.to_scores
        layers = []
        weight, bias = self.weight, self.bias + _MARGIN
        for depth, width in enumerate(hidden, start=1):
            lanes = np.eye(count, width)
            if depth == len(hidden):
                sharpness = 1 if activation == "relu" else _SHARPNESS
                weight, bias, to_scores = (
                    sharpness * weight,
                    sharpness * (bias - _MARGIN - floors),
                    to_scores / sharpness,
                )
            layers.append((weight @ lanes, bias @ lanes))
            weight, bias = lanes.T, np.zeros(count)
        return Perceptron([*layers, (weight @ to_scores, floors @ self.anchors.to_scores)], activation)
