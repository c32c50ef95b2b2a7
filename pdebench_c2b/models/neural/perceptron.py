"""A dense network and the scaling of its inputs as plain arrays, so that linear maps fold into it exactly."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from scipy.special import ndtr

from pdebench_c2b.core.grid import Array
from pdebench_c2b.models.base import State
from pdebench_c2b.models.numerics.linalg import principal_components, spread_rows
from pdebench_c2b.models.numerics.scaling import sensor_deviations

if TYPE_CHECKING:
    from torch import nn

Activation = Literal["relu", "gelu"]

_MOST_ROWS = 4096


@dataclass(frozen=True)
class Perceptron:
    """Each layer is `values @ weight + bias`, and all but the last are activated. It computes in float64."""

    layers: Sequence[tuple[Array, Array]]
    activation: Activation

    @classmethod
    def of(cls, network: "nn.Module", activation: Activation) -> Self:
        """The same function as a `dense_network` on the CPU."""
        arrays = {name: values.double().numpy() for name, values in network.state_dict().items()}
        layers = [
            (weight.T, arrays.get(name.replace("weight", "bias"), np.zeros(len(weight))))
            for name, weight in arrays.items()
            if name.endswith("weight")
        ]
        return cls(layers, activation)

    @classmethod
    def from_state(cls, state: State, activation: Activation) -> Self:
        """The inverse of `state`."""
        return cls(
            [(state[f"{depth}.weight"], state[f"{depth}.bias"]) for depth in range(len(state) // 2)],
            activation,
        )

    @property
    def state(self) -> State:
        return {
            f"{depth}.{name}": np.ascontiguousarray(values)
            for depth, layer in enumerate(self.layers)
            for name, values in zip(("weight", "bias"), layer, strict=True)
        }

    @property
    def parameters(self) -> int:
        return sum(weight.size + bias.size for weight, bias in self.layers)

    def __call__(self, values: Array) -> Array:
        for weight, bias in self.layers[:-1]:
            values = values @ weight + bias
            values = np.maximum(values, 0) if self.activation == "relu" else values * ndtr(values)
        weight, bias = self.layers[-1]
        return values @ weight + bias

    def after(self, matrix: Array) -> Self:
        """This network applied to `values @ matrix`."""
        (weight, bias), *rest = self.layers
        return replace(self, layers=[(matrix @ weight, bias), *rest])


def dense_network(widths: Sequence[int], activation: Activation, last_bias: bool = True) -> "nn.Module":
    """A freshly initialized torch network with an activation after every layer but the last."""
    from torch import nn

    *hidden, last = itertools.pairwise(widths)
    layers = [
        layer
        for sizes in hidden
        for layer in (nn.Linear(*sizes), nn.ReLU(inplace=True) if activation == "relu" else nn.GELU())
    ]
    return nn.Sequential(*layers, nn.Linear(*last, bias=last_bias))


@dataclass(frozen=True)
class Encoder:
    """Flat observations to their leading principal components: `(inputs - centre) * gains @ matrix`."""

    centre: Array
    gains: Array
    matrix: Array

    @classmethod
    def of(cls, inputs: Array, rank: int, standardized: bool) -> Self:
        """The components have a total variance of 1. Unless `standardized`, all sensors share one scale."""
        inputs = inputs[spread_rows(len(inputs), _MOST_ROWS)]
        centre, gains = inputs.mean(axis=0), 1 / sensor_deviations(inputs)
        if not gains.any():
            return cls(centre, gains, np.zeros((len(centre), 1)))
        gains = gains if standardized else (gains > 0) * gains[gains > 0].min()
        deviations, modes = principal_components((inputs - centre) * gains, rank)
        # Only the largest are damped. Whitening all would raise the noise to the level of the signal.
        damping = 1 / np.hypot(deviations, deviations[0])
        return cls(
            centre, gains, np.ascontiguousarray(modes.T * (damping / np.linalg.norm(damping * deviations)))
        )

    @property
    def scaling(self) -> State:
        return {"centre": self.centre, "gains": self.gains}

    def __call__(self, inputs: Array) -> Array:
        return (inputs - self.centre) * self.gains @ self.matrix
