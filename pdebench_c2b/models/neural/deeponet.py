"""DeepONet (Lu, Jin, Pang, Zhang and Karniadakis, arXiv:1910.03193)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.models.base import Rows, State, part, prefixed
from pdebench_c2b.models.neural.base import Schedule, tuned_steps
from pdebench_c2b.models.neural.basis_network import BasisNetwork, scaled_inputs, standardization
from pdebench_c2b.models.neural.perceptron import Activation, Perceptron, dense_network
from pdebench_c2b.models.neural.trainer import array, seeded, tensor, train, weights_of, with_weights
from pdebench_c2b.models.numerics.linalg import TargetBasis
from pdebench_c2b.models.numerics.scaling import standardized_targets

_FREQUENCIES, _FEATURES = 128, 256
_BANDWIDTHS = (1, 2, 4, 8, 16, 32, 64)
"""Of the trunk's first layer. They are tried in turn, since a rougher target needs a wider one."""
_FITTED_POINTS = 8192
_COMPARED_POINTS = 1024
_WEIGHT_BETWEEN = 1e-3
"""Of the points between a coarse mesh's own: they calm the trunk there, and must not spoil its fit on the mesh."""
_CLOSE_ENOUGH = 1e-3
"""Below this misfit by least squares alone, the trunk needs no gradient descent."""


class Trunk(nn.Module):
    """coordinates in [−1, 1] → 128 sines → 256 tanh units → the functions."""

    def __init__(self, dimensions: int, functions: int, bandwidth: float = 4) -> None:
        super().__init__()
        self.waves = nn.Linear(dimensions, _FREQUENCIES)
        self.mix = nn.Linear(_FREQUENCIES, _FEATURES)
        self.out = nn.Linear(_FEATURES, functions)
        nn.init.normal_(self.waves.weight, std=bandwidth)
        nn.init.uniform_(self.waves.bias, -torch.pi, torch.pi)

    def features(self, points: Tensor) -> Tensor:
        """(point, dimension) to (point, 256)."""
        return self.mix(self.waves(points).sin()).tanh()

    def forward(self, points: Tensor) -> Tensor:
        """(point, dimension) to (point, function)."""
        return self.out(self.features(points))


@dataclass(eq=False)
class DeepONet(BasisNetwork):
    """A branch network of the observation, times a trunk network of the target's coordinates.

    x(p) = Σₖ branchₖ(y)·trunkₖ(p) + trunk₀(p), at each point p of the target.
    """

    activation: Activation = "gelu"
    """Of the branch."""

    def _parameters(self) -> int:
        """The weights that the last fit trained: none, after `finetune`."""
        trunk = sum(values.size for values in part("trunk", self.state).values())
        return 0 if self.state["is_finetuned"] else trunk + self._branch.parameters

    def _new_basis(self, rows: Rows, seed: int) -> State:
        """The trunk on the new mesh. It reads none of the samples."""
        if self.layout.target_grid.points.shape[1] != len(self.state["middle"]):
            raise BenchError(
                "The new mesh has another number of dimensions than the one that was trained on."
            )
        return {"functions": self._query(self.state)}

    def _fit(self, rows: Rows, seed: int) -> State:
        points = self.layout.target_grid.points
        spans = np.ptp(points, axis=0)
        state = {"middle": points.min(axis=0) + spans / 2, "radius": np.where(spans > 0, spans / 2, 1)}
        fit = self._fit_in_two_steps if self.recipe == "tuned" else self._fit_jointly
        scaling, branch, trunk = fit(rows, functools.partial(_unit, state), seed)
        state |= scaling | prefixed("branch", branch.state) | prefixed("trunk", weights_of(trunk))
        return state | {"functions": self._query(state), "is_finetuned": np.array(False)}

    def _predict(self, inputs: Array) -> Array:
        functions = self.state["functions"]
        return functions[0] + self._branch(scaled_inputs(self.state, inputs)) @ functions[1:]

    @property
    def _branch(self) -> Perceptron:
        return Perceptron.from_state(part("branch", self.state), self.activation)

    @torch.no_grad()
    def _query(self, state: State) -> Array:
        """The trunk on the mesh, kept because it is the same for every prediction."""
        points = _unit(state, self.layout.target_grid.points)
        with seeded(0):
            trunk = Trunk(points.shape[1], len(state["trunk.out.bias"])).double()
        with_weights(trunk, part("trunk", state))
        return np.hstack([array(trunk(block)).T for block in torch.tensor(points).split(4096)]).copy(
            order="C"
        )

    def _fit_in_two_steps(
        self, rows: Rows, unit: Callable[[Array], Array], seed: int
    ) -> tuple[State, Perceptron, Trunk]:
        """The trunk learns the targets' principal components, and the branch their coefficients."""
        basis = TargetBasis.of(rows.targets, self._weights, self._basis_size)
        encoder, branch = self._tuned(rows, basis, self._hidden, seed)
        functions, importance = (
            np.vstack([basis.mean, basis.functions]),
            np.append(1, basis.scores.std(axis=0)),
        )
        steps = max(1, (self.steps or tuned_steps(1)) // 4)
        with seeded(seed):
            trunk = fitted_trunk(
                self.layout.target_grid, functions, importance, unit, steps, self._training_device()
            )
        return encoder.scaling, branch.after(encoder.matrix), trunk

    def _fit_jointly(
        self, rows: Rows, unit: Callable[[Array], Array], seed: int
    ) -> tuple[State, Perceptron, Trunk]:
        inputs, targets = rows.inputs, rows.targets
        scaling, points = standardization(inputs), unit(self.layout.target_grid.points)
        # A mean field exists only on the mesh, so the trunk must learn it: only a constant is taken out.
        wanted, level, scale = standardized_targets(targets.reshape(-1, 1))

        def build() -> _Product:
            branch = dense_network([inputs.shape[1], *self._hidden, self._basis_size], self.activation)
            return _Product(branch, Trunk(points.shape[1], self._basis_size + 1), tensor(points))

        scaled, wanted = scaled_inputs(scaling, inputs), wanted.reshape(targets.shape)
        product = self._plain(build, scaled, wanted, self._weights, seed)
        last = product.trunk.double().out.requires_grad_(False)
        last.weight.mul_(scale)
        last.bias.mul_(scale)[0] += level.item()
        return scaling, Perceptron.of(product.branch, self.activation), product.trunk


def _unit(state: State, points: Array) -> Array:
    """Coordinates in which the training mesh spans [−1, 1]."""
    return (points - state["middle"]) / state["radius"]


class _Product(nn.Module):
    def __init__(self, branch: nn.Module, trunk: Trunk, points: Tensor) -> None:
        super().__init__()
        self.branch, self.trunk, self.points = branch, trunk, nn.Buffer(points, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        functions = self.trunk(self.points).T
        return functions[0] + self.branch(inputs) @ functions[1:]


def fitted_trunk(
    grid: Grid,
    functions: Array,
    importance: Array,
    unit: Callable[[Array], Array],
    steps: int,
    device: str,
) -> Trunk:
    """A float64 trunk of `unit(points)` that matches the rows of `functions`, weighted by their `importance`."""
    inside = np.flatnonzero(grid.weights)
    chosen = inside[torch.randperm(len(inside))[:_FITTED_POINTS].numpy()]
    points, values, weights = grid.points[chosen], functions.T[chosen], np.ones(len(chosen))
    if grid.size <= 2 * _FEATURES and not grid.scattered:
        # On a coarse mesh the trunk could fit every point and swing wildly between them.
        finer = Grid(*(Axis.at(axis.name, _quarter_points(axis)) for axis in grid.axes))
        between = grid.resample(functions.reshape(-1, *grid.shape), finer, degree=3).reshape(
            len(functions), -1
        )
        points, values = np.vstack([points, finer.points]), np.vstack([values, between.T])
        weights = np.append(weights, np.full(finer.size, _WEIGHT_BETWEEN))
    points = unit(points)
    wanted = values * importance / (np.sqrt(np.mean((values * importance) ** 2)) or 1)
    compared = slice(_COMPARED_POINTS)
    trunks, misfits = [], []
    for bandwidth in _BANDWIDTHS:
        trunks.append(Trunk(points.shape[1], wanted.shape[1], bandwidth))
        misfits.append(_solve_last_layer(trunks[-1], points[compared], wanted[compared], weights[compared]))
        if misfits[-1] < _CLOSE_ENOUGH * _WEIGHT_BETWEEN or misfits[-1] > 2 * min(misfits):
            break
    trunk = trunks[np.argmin(misfits)]
    if min(misfits) > _CLOSE_ENOUGH:
        inputs, outputs = tensor(points, device), tensor(wanted, device)
        trunk.float().to(device).out.reset_parameters()

        def loss(batch: Tensor | slice) -> Tensor:
            return nn.functional.mse_loss(trunk(inputs[batch]), outputs[batch])

        train(trunk, loss, len(points), Schedule(steps, batch=512, rate=3e-3), "trunk loss")
    _solve_last_layer(trunk.cpu(), points, values, weights)
    return trunk


def _quarter_points(axis: Axis) -> Array:
    return np.unique([axis.points - axis.weights / 4, axis.points + axis.weights / 4])


@torch.no_grad()
def _solve_last_layer(trunk: Trunk, points: Array, values: Array, weights: Array) -> float:
    """Weighted least squares; returns the RMS misfit."""
    features = np.column_stack([array(trunk.double().features(torch.tensor(points))), np.ones(len(points))])
    solution = np.linalg.lstsq(features * weights[:, None], values * weights[:, None], rcond=1e-10)[0]
    trunk.out.weight.copy_(torch.tensor(solution[:-1].T))
    trunk.out.bias.copy_(torch.tensor(solution[-1]))
    return float(np.sqrt(np.mean(((features @ solution - values) * weights[:, None]) ** 2)))
