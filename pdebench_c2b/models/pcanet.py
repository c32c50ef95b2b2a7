"""PCANet (Bhattacharya, Hosseini, Kovachki and Stuart, arXiv:2005.03180)."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State, flat_samples, part, prefixed
from pdebench_c2b.models.networks.basis_network import BasisNetwork, scaled_inputs
from pdebench_c2b.models.networks.budget import Size
from pdebench_c2b.models.networks.descent import Fitting
from pdebench_c2b.models.networks.perceptron import Activation, Perceptron, dense_network
from pdebench_c2b.models.numerics.leave_one_out import fit_ridge
from pdebench_c2b.models.numerics.linalg import principal_components
from pdebench_c2b.models.numerics.target_basis import TargetBasis


@dataclass(eq=False)
class PCANet(BasisNetwork):
    """Principal components of the observation and of the target, and a network between them."""

    input_rank: Size = 256
    activation: Activation = "gelu"

    @property
    def parameters(self) -> int:
        """The network's weights, or after `finetune` those of the refitted basis."""
        return self.state["basis"].size if self.state["is_finetuned"] else self._network.parameters

    def finetune(self, train: Dataset, seed: int = 0) -> Self:
        """A copy for the mesh of `train`, with the network frozen and the output basis refitted."""
        child = self._copy_for(train)
        inputs, targets = flat_samples(train)
        fit = fit_ridge(self._scores(inputs), targets, child._weights)
        child.state |= {"basis": fit.coefficients, "offset": fit.intercept, "is_finetuned": np.array(True)}
        return child

    def _fitting(self, inputs: Array, targets: Array, seed: int) -> Fitting[State]:
        basis = TargetBasis.of(targets, self._weights, self._basis_size)
        scaling = self._scaling(inputs, basis)
        scaled = scaled_inputs(scaling, inputs)
        deviations, modes = principal_components(scaled, self.input_rank)
        encoder = (
            np.ascontiguousarray(modes.T / deviations[0]) if len(modes) else np.zeros((inputs.shape[1], 1))
        )
        components, outputs = scaled @ encoder, basis.scores.shape[1]
        if self.recipe == "tuned":
            network = yield from self._tuned(components, targets, basis, self._hidden, True, seed)
        else:
            build = functools.partial(
                dense_network, [encoder.shape[1], *self._hidden, outputs], self.activation
            )
            module = yield from self._plain(build, components, basis.scores, np.ones(outputs), seed)
            network = Perceptron.of(module, self.activation)
        decoder = {"basis": basis.functions, "offset": basis.mean, "is_finetuned": np.array(False)}
        return scaling | {"encoder": encoder} | prefixed("network", network.state) | decoder

    def _predict(self, inputs: Array) -> Array:
        return self._scores(inputs) @ self.state["basis"] + self.state["offset"]

    @property
    def _network(self) -> Perceptron:
        return Perceptron.from_state(part("network", self.state), self.activation)

    def _scores(self, inputs: Array) -> Array:
        return self._network(scaled_inputs(self.state, inputs) @ self.state["encoder"])
