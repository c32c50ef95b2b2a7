"""`auto`, our own model, and its ingredients as models in their own right."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from pdebench_c2b.data.dataset import Layout
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.models import local_net, refiner
from pdebench_c2b.models.alignment import aligned_axes
from pdebench_c2b.models.base import State, part, prefixed
from pdebench_c2b.models.coarse import coarsened, moved
from pdebench_c2b.models.evidence import Evidence
from pdebench_c2b.models.kernel import Kernel, fit_kernel, predict_kernel
from pdebench_c2b.models.leave_one_out import fit_ridge
from pdebench_c2b.models.linalg import blocks
from pdebench_c2b.models.neural import Neural, seeded
from pdebench_c2b.models.orbit_kernel import fit_orbit_kernel
from pdebench_c2b.models.stacking import blend_shares, mean_error
from pdebench_c2b.models.symmetry import Symmetry, pack, unpack, with_images
from pdebench_c2b.models.symmetry_search import find_symmetries

_NETWORKS = {"local-net": local_net, "refiner": refiner}
_FEWEST_FOR_NETWORKS = 16
_MOST_JUDGES = 128
_MOST_VALUES = 2**26
_MOST_VIEWS = 8
_SOLVED = 1e-4
"""Below this leave-one-out error, a network in single precision has nothing to add."""


@dataclass(eq=False)
class Auto(Neural):
    """A blend of ridge, kernel ridge and two networks, on the samples and their images under symmetries."""

    ingredients: ClassVar[tuple[str, ...]] = ("ridge", "kernel", "symmetric-kernel", "local-net", "refiner")

    symmetries: bool = True
    effort: Annotated[float, Meta(gt=0, le=1000)] = 1.0
    """Multiplies the networks' training steps."""
    rows: Annotated[int, Meta(ge=2, le=32768)] = 6144
    """The most samples and images in the symmetric kernel."""
    cells: Annotated[int, Meta(ge=8, le=2**20)] = 1024
    """The most cells that the symmetric kernel and the networks work on."""

    def _fit(self, inputs: Array, targets: Array, seed: int) -> State:
        if self.ingredients == ("refiner",) and not refiner.applies_to(self.layout):
            raise BenchError(
                "refiner needs a target on one to three axes, not scattered points; use local-net."
            )
        order = np.random.default_rng(seed).permutation(len(inputs))
        state, unseen = self._fit_classical(inputs, targets, order[:_MOST_JUDGES])
        truth, is_blend = targets[order[:_MOST_JUDGES]], len(self.ingredients) > 1
        if not is_blend or min(mean_error(each, truth, self.layout) for each in unseen.values()) > _SOLVED:
            networks = self._networks(len(inputs))
            # The networks have no leave-one-out formula, so they must do without the samples that judge them.
            judges = min(len(truth), max(4, len(inputs) // 10)) * is_blend if networks else len(truth)
            evidence, goals, copies = self._fit_symmetric(state, inputs, targets, order)
            judged, rest = evidence[: judges * copies : copies], slice(judges * copies, None)
            for name in networks:
                steps = math.ceil(self.effort * _NETWORKS[name].steps_for(len(inputs)))
                with seeded(seed):
                    state |= prefixed(
                        name, _NETWORKS[name].fit(evidence[rest], goals[rest], steps, self._device)
                    )
            if is_blend:
                truth, unseen = (
                    truth[: len(judged.inputs)],
                    {k: v[: len(judged.inputs)] for k, v in unseen.items()},
                )
                for name in ("symmetric-kernel", *networks):
                    unseen[name] = self._on_mesh(_apply(name, state, judged), unseen["kernel"])
        shares = blend_shares(unseen, truth, self.layout) if is_blend else {self.ingredients[0]: 1.0}
        self.choice = " + ".join(f"{share:.2f} {name}" for name, share in shares.items())
        return self._needed(state, shares)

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

    def _networks(self, samples: int) -> list[str]:
        if len(self.ingredients) == 1:
            return [name for name in self.ingredients if name in _NETWORKS]
        if samples < _FEWEST_FOR_NETWORKS:
            return []
        if not refiner.applies_to(self.layout):
            return ["local-net"]
        return ["local-net", "refiner"] if aligned_axes(self.layout) else ["refiner"]

    def _fit_classical(self, inputs: Array, targets: Array, judges: Array) -> tuple[State, dict[str, Array]]:
        """Ridge and kernel ridge, with their leave-one-out predictions for the `judges`."""
        state, unseen = {}, {}
        if "ridge" in self.ingredients:
            ridge = fit_ridge(inputs, targets, self._weights)
            state = {"ridge.coefficients": ridge.coefficients, "ridge.intercept": ridge.intercept}
            unseen["ridge"] = ridge.unseen(judges)
            del ridge
        kernel, kernel_unseen = fit_kernel(inputs, targets, self._weights, Kernel.centres)
        return state | prefixed("kernel", kernel), unseen | {"kernel": kernel_unseen(judges)}

    def _fit_symmetric(
        self, state: State, inputs: Array, targets: Array, order: Array
    ) -> tuple[Evidence, Array, int]:
        """Add the symmetries and their kernel to `state`. Return the rows for the networks, and how many a sample has."""
        work = self._work
        most_rows = max(2, _MOST_VALUES // (inputs.shape[1] + work.target_grid.size))
        order = order[: min(most_rows, 4 * self.rows)]
        inputs, targets = inputs[order], moved(targets[order], self.layout.target_grid, work.target_grid, 1)
        symmetries = [Symmetry.identity(inputs.shape[1], targets.shape[1])]
        if self.symmetries:
            symmetries = find_symmetries(inputs, targets, work)
        copies = min(len(symmetries), max(1, min(most_rows, self.rows) // len(inputs)))
        inputs, targets = with_images(symmetries, inputs, targets, copies)
        kernel, first = fit_orbit_kernel(
            part("kernel", state), inputs[: self.rows], targets[: self.rows], copies
        )
        others = inputs[self.rows :]
        first = np.concatenate(
            [first, *(predict_kernel(kernel, others[block]) for block in blocks(len(others)))]
        )
        state |= prefixed("symmetries", pack(symmetries)) | prefixed("symmetric-kernel", kernel)
        return _evidence(state, work, inputs, first), targets, copies

    def _on_mesh(self, coarse: Array, plain: Array) -> Array:
        """A prediction on the working mesh, with the finer detail of the plain kernel's."""
        mesh, work = self.layout.target_grid, self._work.target_grid
        return coarse if work is mesh else plain + moved(coarse - moved(plain, mesh, work, 1), work, mesh, 3)

    @staticmethod
    def _needed(state: State, shares: dict[str, float]) -> State:
        needed = set(shares)
        if needed - {"ridge", "kernel"}:
            needed |= {"kernel", "symmetries", "symmetric-kernel"}
        kept = {name: values for name, values in state.items() if name.partition(".")[0] in needed}
        return kept | {f"share.{name}": np.array([share]) for name, share in shares.items()}


@dataclass(eq=False)
class SymmetricKernel(Auto):
    """Kernel ridge on the samples and their images under the symmetries that they show."""

    ingredients = ("symmetric-kernel",)


@dataclass(eq=False)
class LocalNet(Auto):
    """One small network for all cells, which reads the sensors near a cell."""

    ingredients = ("local-net",)


@dataclass(eq=False)
class Refiner(Auto):
    """A U-Net that corrects the symmetric kernel's reconstruction."""

    ingredients = ("refiner",)


def _evidence(state: State, layout: Layout, inputs: Array, first: Array) -> Evidence:
    return Evidence(layout, inputs, first, state["kernel.scaling.knee"][0])


def _apply(name: str, state: State, evidence: Evidence) -> Array:
    return _NETWORKS[name].predict(part(name, state), evidence) if name in _NETWORKS else evidence.first
