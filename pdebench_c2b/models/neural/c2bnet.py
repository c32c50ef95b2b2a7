"""C2BNet (Zhang, Liu, Liao and Lin, arXiv:2503.08642)."""

import functools
from dataclasses import dataclass

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.models.base import Rows, State, part, prefixed
from pdebench_c2b.models.neural.basis_network import BasisNetwork, scaled_inputs, standardization
from pdebench_c2b.models.neural.perceptron import Perceptron, dense_network
from pdebench_c2b.models.numerics.linalg import TargetBasis
from pdebench_c2b.models.numerics.scaling import standardized_targets
from pdebench_c2b.models.numerics.validation import fit_ridge

_OLD_DIRECTIONS_SUFFICE = 0.01
"""Below this error, fine-tuning does not try the directions that the old basis left unused."""


@dataclass(eq=False)
class C2BNet(BasisNetwork):
    """The paper's network: ReLU layers give coefficients, and a last linear layer is the basis.

    input → 100 → 100 → 100 → d_low → output, with ReLU and bias on every layer but the last.
    """

    def _parameters(self) -> int:
        """The weights that the last fit trained: after `finetune`, only the basis."""
        frozen = bool(self.state["is_finetuned"])
        return self.state["basis"].size + (0 if frozen else self.coefficient_network.parameters)

    @property
    def coefficient_network(self) -> Perceptron:
        """Up to, and without, the ReLU on the coefficients."""
        return Perceptron.from_state(part("coefficients", self.state), "relu")

    @property
    def basis(self) -> Array:
        """The learned functions: (d_low, *mesh shape). Several fields have a basis each, along the last axis."""
        bases = [model.state["basis"] for model in self._by_field()]
        return np.stack(bases, axis=-1).reshape(-1, *self.layout.target_grid.shape)

    def _new_basis(self, rows: Rows, seed: int) -> State:
        coefficients = self._coefficients(rows.inputs)
        if self.recipe == "tuned":
            return self._solve_basis(coefficients, rows)
        return self._descend_basis(coefficients, rows.targets, seed)

    def _fit(self, rows: Rows, seed: int) -> State:
        hidden = [*self._hidden, self._basis_size]
        if self.recipe == "tuned":
            # The best basis of d_low functions lies very nearly within twice as many principal components.
            basis = TargetBasis.of(rows.targets, self._weights, 2 * self._basis_size)
            encoder, network = self._tuned(rows, basis, hidden, seed, last_bias=False)
            scaling, offset = encoder.scaling, basis.mean
            *layers, (functions, _) = network.after(encoder.matrix).layers
            functions = functions @ basis.functions
        else:
            scaling = standardization(rows.inputs)
            wanted, offset, scale = standardized_targets(rows.targets)
            widths = [rows.inputs.shape[1], *hidden, rows.targets.shape[1]]
            build = functools.partial(dense_network, widths, "relu", last_bias=False)
            module = self._plain(build, scaled_inputs(scaling, rows.inputs), wanted, self._weights, seed)
            *layers, (functions, _) = Perceptron.of(module, "relu").layers
            functions = scale * functions
        learned = {
            "basis": np.ascontiguousarray(functions),
            "offset": offset,
            "is_finetuned": np.array(False),
        }
        return scaling | prefixed("coefficients", Perceptron(layers, "relu").state) | learned

    def _predict(self, inputs: Array) -> Array:
        return self._coefficients(inputs) @ self.state["basis"] + self.state["offset"]

    def _coefficients(self, inputs: Array) -> Array:
        return np.maximum(self.coefficient_network(scaled_inputs(self.state, inputs)), 0)

    def _solve_basis(self, coefficients: Array, rows: Rows) -> State:
        """Ridge regression, first on the directions that the old basis used: the rest were never trained."""
        usage, directions = np.linalg.eigh(self.state["basis"] @ self.state["basis"].T)
        usage = np.maximum(usage, 0) / (usage[-1] or 1)
        used = directions * np.sqrt(np.where(usage > 1e-12, usage, 0))
        fit = fit_ridge(coefficients @ used, rows.targets, rows.groups, self._weights)
        if fit.error > _OLD_DIRECTIONS_SUFFICE:
            free = fit_ridge(coefficients, rows.targets, rows.groups, self._weights)
            if free.error < 0.8 * fit.error:  # they overfit easily, so they must win clearly
                return {"basis": free.coefficients, "offset": free.intercept}
        return {"basis": used @ fit.coefficients, "offset": fit.intercept}

    def _descend_basis(self, coefficients: Array, targets: Array, seed: int) -> State:
        wanted, offset, scale = standardized_targets(targets)
        build = functools.partial(dense_network, [coefficients.shape[1], targets.shape[1]], "relu", False)
        module = self._plain(build, coefficients, wanted, self._weights, seed)
        [(functions, _)] = Perceptron.of(module, "relu").layers
        return {"basis": np.ascontiguousarray(scale * functions), "offset": offset}
