"""C2BNet (Zhang, Liu, Liao and Lin, arXiv:2503.08642)."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State, flat_samples, part, prefixed
from pdebench_c2b.models.networks.basis_network import BasisNetwork, scaled_inputs
from pdebench_c2b.models.networks.descent import Fitting, completed
from pdebench_c2b.models.networks.perceptron import Perceptron, dense_network
from pdebench_c2b.models.numerics.leave_one_out import fit_ridge
from pdebench_c2b.models.numerics.scaling import standardized_targets
from pdebench_c2b.models.numerics.target_basis import TargetBasis

_OLD_DIRECTIONS_SUFFICE = 0.01


@dataclass(eq=False)
class C2BNet(BasisNetwork):
    """The paper's network: ReLU layers give coefficients, and a last linear layer is the basis.

    input → 100 → 100 → 100 → d_low → output, with ReLU and bias on every layer but the last.
    """

    @property
    def parameters(self) -> int:
        """The weights that the last fit trained: after `finetune`, only the basis."""
        frozen = bool(self.state["is_finetuned"])
        return self.state["basis"].size + (0 if frozen else self.coefficient_network.parameters)

    @property
    def coefficient_network(self) -> Perceptron:
        """Up to, and without, the ReLU on the coefficients."""
        return Perceptron.from_state(part("coefficients", self.state), "relu")

    @property
    def basis(self) -> Array:
        """The learned functions: (d_low, *mesh shape)."""
        return self.state["basis"].reshape(-1, *self.layout.target_grid.shape)

    def finetune(self, train: Dataset, seed: int = 0) -> Self:
        """A copy for the mesh of `train`, with the coefficient network frozen and a new basis."""
        child = self._copy_for(train)
        inputs, targets = flat_samples(train)
        coefficients = self._coefficients(inputs)
        if self.recipe == "tuned":
            child.state |= child._solve_basis(coefficients, targets)
        else:
            child.state |= child._descend_basis(coefficients, targets, seed)
        child.state["is_finetuned"] = np.array(True)
        return child

    def _fitting(self, inputs: Array, targets: Array, seed: int) -> Fitting[State]:
        hidden = [*self._hidden, self._basis_size]
        if self.recipe == "tuned":
            # The best basis of d_low functions lies very nearly within twice as many principal components.
            basis = TargetBasis.of(targets, self._weights, 2 * self._basis_size)
            scaling = self._scaling(inputs, basis)
            network = yield from self._tuned(
                scaled_inputs(scaling, inputs), targets, basis, hidden, False, seed
            )
            *layers, (functions, offset) = network.before(basis.functions, basis.mean).layers
        else:
            scaling = self._scaling(inputs)
            wanted, offset, scale = standardized_targets(targets)
            widths = [inputs.shape[1], *hidden, targets.shape[1]]
            build = functools.partial(dense_network, widths, "relu", last_bias=False)
            module = yield from self._plain(
                build, scaled_inputs(scaling, inputs), wanted, self._weights, seed
            )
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

    def _solve_basis(self, coefficients: Array, targets: Array) -> State:
        """Ridge regression, first on the directions that the old basis used: the rest were never trained."""
        usage, directions = np.linalg.eigh(self.state["basis"] @ self.state["basis"].T)
        usage = np.maximum(usage, 0) / (usage[-1] or 1)
        used = directions * np.sqrt(np.where(usage > 1e-12, usage, 0))
        fit = fit_ridge(coefficients @ used, targets, self._weights)
        if fit.error > _OLD_DIRECTIONS_SUFFICE:
            free = fit_ridge(coefficients, targets, self._weights)
            if free.error < 0.8 * fit.error:
                return {"basis": free.coefficients, "offset": free.intercept}
        return {"basis": used @ fit.coefficients, "offset": fit.intercept}

    def _descend_basis(self, coefficients: Array, targets: Array, seed: int) -> State:
        wanted, offset, scale = standardized_targets(targets)
        build = functools.partial(dense_network, [coefficients.shape[1], targets.shape[1]], "relu", False)
        fitting = self._plain(build, coefficients, wanted, self._weights, seed)
        [(functions, _)] = Perceptron.of(completed([fitting], self._training_device())[0], "relu").layers
        return {"basis": np.ascontiguousarray(scale * functions), "offset": offset}
