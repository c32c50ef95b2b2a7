"""Our own model: one rule for all data, which blends its ingredients by their held-out errors."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.grid import Array
from pdebench_c2b.models.base import State, part, prefixed
from pdebench_c2b.models.blending import local_net, refiner
from pdebench_c2b.models.blending.coarse import coarsened, moved
from pdebench_c2b.models.blending.evidence import Evidence
from pdebench_c2b.models.blending.orbit_kernel import fit_orbit_kernel
from pdebench_c2b.models.blending.stacking import blend_shares, mean_error
from pdebench_c2b.models.blending.symmetry import Symmetry, pack, unpack, with_images
from pdebench_c2b.models.blending.symmetry_search import find_symmetries
from pdebench_c2b.models.kernel import Kernel, fit_kernel, predict_kernel
from pdebench_c2b.models.networks.neural import Neural
from pdebench_c2b.models.networks.tensors import seeded
from pdebench_c2b.models.numerics.alignment import aligned_axes
from pdebench_c2b.models.numerics.leave_one_out import fit_ridge
from pdebench_c2b.models.numerics.linalg import blocks

_NETWORKS = {"local-net": local_net, "refiner": refiner}
_FEWEST_FOR_NETWORKS = 16
_MOST_JUDGES = 64
_MOST_VALUES = 2**26
_MOST_VIEWS = 8
_ROWS_PER_CELL = 24
_PILOT_STEPS, _PILOT_SLACK = 300, 1.1
_SOLVED = 1e-4
"""Below this leave-one-out error, a network in single precision has nothing to add."""


@dataclass(eq=False)
class Auto(Neural):
    """A blend of ridge, kernel ridge and two networks, on the samples and their images under symmetries."""

    symmetries: bool = True
    effort: Annotated[float, Meta(gt=0, le=1000)] = 1.0
    """Multiplies the networks' training steps."""
    rows: Annotated[int, Meta(ge=2, le=32768)] = 6144
    """The most samples and images in the symmetric kernel."""
    cells: Annotated[int, Meta(ge=8, le=2**20)] = 1024
    """The most cells that the symmetric kernel and the networks work on."""

    def _fit(self, inputs: Array, targets: Array, seed: int) -> State:
        order = np.random.default_rng(seed).permutation(len(inputs))
        state, unseen = self._fit_classical(inputs, targets, order[:_MOST_JUDGES])
        truth = targets[order[:_MOST_JUDGES]]
        if min(mean_error(each, truth, self.layout) for each in unseen.values()) > _SOLVED:
            evidence, goals, copies = self._fit_symmetric(state, inputs, targets, order)
            samples = len(goals) // copies
            has_networks = samples >= _FEWEST_FOR_NETWORKS
            # The networks have no leave-one-out formula, so they must do without the samples that judge them.
            judges = min(len(truth), max(4, samples // 10) if has_networks else samples)
            judged, trained = slice(0, judges * copies, copies), slice(judges * copies, None)
            coarse = {"symmetric-kernel": evidence.first[judged]}
            for name in self._promising(evidence, goals, judged, trained, seed) if has_networks else ():
                state |= self._trained(name, evidence[trained], goals[trained], seed)
                coarse[name] = _apply(name, state, evidence[judged])
            truth, unseen = truth[:judges], {name: each[:judges] for name, each in unseen.items()}
            unseen |= {name: self._on_mesh(each, unseen["kernel"]) for name, each in coarse.items()}
        return self._blend(state, blend_shares(unseen, truth, self.layout))

    def _predict(self, inputs: Array) -> Array:
        state = self.state
        shares = {name: share[0] for name, share in part("share", state).items()}
        prediction = np.zeros((len(inputs), self.layout.target_grid.size))
        if "ridge" in shares:
            prediction += shares.pop("ridge") * (
                inputs @ state["ridge.coefficients"] + state["ridge.intercept"]
            )
        if not shares:
            return prediction
        plain = predict_kernel(part("kernel", state), inputs)
        prediction += shares.pop("kernel", 0) * plain
        if not shares:
            return prediction
        # The average over the symmetries is an ensemble that costs no training.
        symmetries, work, total = unpack(part("symmetries", state)), self._work, sum(shares.values())
        views = symmetries[:: math.ceil(len(symmetries) / _MOST_VIEWS)]
        blend = np.zeros((len(inputs), work.target_grid.size))
        for view in views:
            images = view.observations(inputs)
            evidence = _evidence(state, work, images, predict_kernel(part("symmetric-kernel", state), images))
            for name, share in shares.items():
                blend += share / total / len(views) * view.undone(_apply(name, state, evidence))
        return prediction + total * self._on_mesh(blend, plain)

    @property
    def _work(self) -> Layout:
        return coarsened(self.layout, self.cells)

    def _promising(
        self, evidence: Evidence, goals: Array, judged: slice, trained: slice, seed: int
    ) -> list[str]:
        """The networks worth their training time."""
        if not refiner.applies_to(self.layout):
            return ["local-net"]
        if not aligned_axes(self.layout):
            return ["refiner"]
        if self._steps("local-net") > 3 * _PILOT_STEPS:
            # Where the unknown is not a local function of the sensors, a short run already shows it.
            pilot = self._trained("local-net", evidence[trained], goals[trained], seed, _PILOT_STEPS)
            guesses = _apply("local-net", pilot, evidence[judged]), evidence.first[judged]
            local, kernel = (mean_error(each, goals[judged], evidence.layout) for each in guesses)
            if local > _PILOT_SLACK * kernel:
                return ["refiner"]
        return ["local-net", "refiner"]

    def _steps(self, name: str) -> int:
        return math.ceil(
            self.effort * _NETWORKS[name].steps_for(self.layout.n_train, self._work.target_grid.size)
        )

    def _trained(self, name: str, evidence: Evidence, goals: Array, seed: int, steps: int = 0) -> State:
        with seeded(seed):
            return prefixed(
                name, _NETWORKS[name].fit(evidence, goals, steps or self._steps(name), self._device)
            )

    def _fit_classical(self, inputs: Array, targets: Array, judges: Array) -> tuple[State, dict[str, Array]]:
        """Ridge and kernel ridge, with their leave-one-out predictions for the `judges`."""
        ridge = fit_ridge(inputs, targets, self._weights)
        state = {"ridge.coefficients": ridge.coefficients, "ridge.intercept": ridge.intercept}
        unseen = {"ridge": ridge.unseen(judges)}
        del ridge  # it holds a decomposition as large as the samples
        kernel, kernel_unseen = fit_kernel(inputs, targets, self._weights, Kernel.centres)
        return state | prefixed("kernel", kernel), unseen | {"kernel": kernel_unseen(judges)}

    def _fit_symmetric(
        self, state: State, inputs: Array, targets: Array, order: Array
    ) -> tuple[Evidence, Array, int]:
        """Add the symmetries and their kernel to `state`. Return the networks' rows, and a sample's count."""
        work, cells = self._work, self._work.target_grid.size
        most_rows = max(2, _MOST_VALUES // (inputs.shape[1] + cells))
        order = order[: min(most_rows, 4 * self.rows)]
        inputs, targets = inputs[order], moved(targets[order], self.layout.target_grid, work.target_grid, 1)
        symmetries = [Symmetry.identity(inputs.shape[1], cells)]
        if self.symmetries:
            symmetries = find_symmetries(inputs, targets, work)
        # The kernel's cost is cubic in its rows, and should not outweigh the networks' on a small mesh.
        copies = min(
            len(symmetries), max(1, min(most_rows, self.rows, _ROWS_PER_CELL * cells) // len(inputs))
        )
        inputs, targets = with_images(symmetries, inputs, targets, copies)
        exact, others = slice(self.rows), inputs[self.rows :]
        kernel, first = fit_orbit_kernel(part("kernel", state), inputs[exact], targets[exact], copies)
        first = np.vstack([first, *(predict_kernel(kernel, others[block]) for block in blocks(len(others)))])
        state |= prefixed("symmetries", pack(symmetries)) | prefixed("symmetric-kernel", kernel)
        return _evidence(state, work, inputs, first), targets, copies

    def _on_mesh(self, coarse: Array, plain: Array) -> Array:
        """A prediction on the working mesh, with the finer detail of the plain kernel's."""
        mesh, work = self.layout.target_grid, self._work.target_grid
        return coarse if work is mesh else plain + moved(coarse - moved(plain, mesh, work, 1), work, mesh, 3)

    def _blend(self, state: State, shares: dict[str, float]) -> State:
        """The shares, with as much of `state` as they need."""
        self.choice = " + ".join(f"{share:.2f} {name}" for name, share in shares.items())
        needed = set(shares)
        if needed - {"ridge", "kernel"}:
            needed |= {"kernel", "symmetries", "symmetric-kernel"}
        kept = {name: values for name, values in state.items() if name.partition(".")[0] in needed}
        return kept | {f"share.{name}": np.array([share]) for name, share in shares.items()}


def _evidence(state: State, layout: Layout, inputs: Array, first: Array) -> Evidence:
    return Evidence(layout, inputs, first, state["kernel.scaling.knee"][0])


def _apply(name: str, state: State, evidence: Evidence) -> Array:
    return _NETWORKS[name].predict(part(name, state), evidence) if name in _NETWORKS else evidence.first
