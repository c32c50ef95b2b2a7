"""A stack of dense layers as plain arrays, so that fixed affine maps fold into it exactly."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import nn

from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State
from pdebench_c2b.models.networks.neural import array


@dataclass(frozen=True)
class Perceptron:
    """Each layer is `values @ weight + bias`, and all but the last end in a ReLU. It computes in float64."""

    layers: Sequence[tuple[Array, Array]]

    @classmethod
    def of(cls, network: nn.Module) -> Self:
        dense = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
        biases = [torch.zeros(each.out_features) if each.bias is None else each.bias for each in dense]
        return cls([(array(layer.weight).T, array(bias)) for layer, bias in zip(dense, biases, strict=True)])

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls([(state[f"{depth}.weight"], state[f"{depth}.bias"]) for depth in range(len(state) // 2)])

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
            values = np.maximum(values @ weight + bias, 0)
        weight, bias = self.layers[-1]
        return values @ weight + bias

    def after(self, matrix: Array) -> Self:
        """This network applied to `values @ matrix`."""
        (weight, bias), *rest = self.layers
        return type(self)([(matrix @ weight, bias), *rest])

    def before(self, matrix: Array, offset: Array | float = 0.0) -> Self:
        """This network's output, times `matrix`, plus `offset`."""
        *rest, (weight, bias) = self.layers
        return type(self)([*rest, (weight @ matrix, bias @ matrix + offset)])


def relu_network(widths: Sequence[int], last_bias: bool = True) -> nn.Sequential:
    """A freshly initialized torch network with a ReLU after every layer but the last."""
    *hidden, last = itertools.pairwise(widths)
    layers = [layer for sizes in hidden for layer in (nn.Linear(*sizes), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers, nn.Linear(*last, bias=last_bias))
