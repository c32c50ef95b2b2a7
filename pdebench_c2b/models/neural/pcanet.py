"""PCANet (Bhattacharya, Hosseini, Kovachki and Stuart, arXiv:2005.03180)."""

import functools
from dataclasses import dataclass

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.models.base import Rows, State, part, prefixed
from pdebench_c2b.models.neural.base import Size
from pdebench_c2b.models.neural.basis_network import INPUT_RANK, BasisNetwork, scaled_inputs
from pdebench_c2b.models.neural.perceptron import Activation, Encoder, Perceptron, dense_network
from pdebench_c2b.models.numerics.linalg import TargetBasis
from pdebench_c2b.models.numerics.validation import fit_ridge


@dataclass(eq=False)
class PCANet(BasisNetwork):
    """Principal components of the observation and of the target, and a network between them.

    x = x̄ + V·network(Uᵀ(y − ȳ)), where U and V hold the leading components of observations and of targets.
    """

    input_rank: Size = INPUT_RANK
    activation: Activation = "gelu"

    def _parameters(self) -> int:
        """The network's weights, or after `finetune` those of the refitted basis."""
        return self.state["basis"].size if self.state["is_finetuned"] else self._network.parameters

    def _new_basis(self, rows: Rows, seed: int) -> State:
        fit = fit_ridge(self._scores(rows.inputs), rows.targets, rows.groups, self._weights)
        return {"basis": fit.coefficients, "offset": fit.intercept}

    def _fit(self, rows: Rows, seed: int) -> State:
        basis = TargetBasis.of(rows.targets, self._weights, self._basis_size)
        if self.recipe == "tuned":
            encoder, network = self._tuned(rows, basis, self._hidden, seed)
        else:
            encoder, outputs = (
                Encoder.of(rows.inputs, self.input_rank, standardized=True),
                len(basis.functions),
            )
            widths = [encoder.matrix.shape[1], *self._hidden, outputs]
            build = functools.partial(dense_network, widths, self.activation)
            module = self._plain(build, encoder(rows.inputs), basis.scores, np.ones(outputs), seed)
            network = Perceptron.of(module, self.activation)
        decoder = {"basis": basis.functions, "offset": basis.mean, "is_finetuned": np.array(False)}
        return encoder.scaling | {"encoder": encoder.matrix} | prefixed("network", network.state) | decoder

    def _predict(self, inputs: Array) -> Array:
        return self._scores(inputs) @ self.state["basis"] + self.state["offset"]

    @property
    def _network(self) -> Perceptron:
        return Perceptron.from_state(part("network", self.state), self.activation)

    def _scores(self, inputs: Array) -> Array:
        return self._network(scaled_inputs(self.state, inputs) @ self.state["encoder"])
