"""Our own model: one rule for all data, which blends its ingredients by their held-out errors."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.settings import Range
from pdebench_c2b.data.layout import Layout
from pdebench_c2b.models.base import Rows, State, part, prefixed
from pdebench_c2b.models.classical.kernel import Kernel, fit_kernel, predict_kernel
from pdebench_c2b.models.neural import local_net, unet
from pdebench_c2b.models.neural.base import Neural
from pdebench_c2b.models.neural.trainer import seeded
from pdebench_c2b.models.neural.unet import Evidence
from pdebench_c2b.models.numerics.meshes import aligned_axes, coarsened, moved
from pdebench_c2b.models.numerics.norms import mean_error
from pdebench_c2b.models.numerics.validation import Unseen, fit_ridge, shuffled_ranks, spread_groups

_NETWORKS = {"local-net": local_net, "u-net": unet}
_FEWEST_FOR_NETWORKS = 16
_JUDGES = 4, 64
"""The fewest and the most samples that choose the blend. Between these, a tenth do."""
_MOST_ROWS, _MOST_VALUES = 24_576, 2**26
"""That a network is given."""
_SOLVED = 1e-4
"""Below this leave-one-out error, a network in single precision has nothing to add."""

_ROUNDS = 12


@dataclass(eq=False)
class _Corrector(Neural):
    """Kernel ridge gives a first reconstruction, and networks work from it on a mesh of bounded size."""

    effort: Annotated[float, Range(gt=0, le=1000)] = 1.0
    """Multiplies the networks' training steps."""
    cells: Annotated[int, Range(ge=8, le=2**20)] = 1024
    """The most cells that the networks work on."""

    @property
    def _work(self) -> Layout:
        return coarsened(self.layout, self.cells)

    def _coarse(self, fields: Array) -> Array:
        return moved(fields, self.layout.target_grid, self._work.target_grid, 1)

    def _evidence(self, state: State, inputs: Array, first: Array) -> Evidence:
        return Evidence(self._work, inputs, self._coarse(first), state["kernel.scaling.knee"][0])

    def _trained(
        self, name: str, state: State, rows: Rows, usable: Array, unseen: Unseen, seed: int
    ) -> State:
        """The network `name`, trained on the `usable` rows and on their leave-one-out reconstructions."""
        most = min(_MOST_ROWS, _MOST_VALUES // (rows.inputs.shape[1] + rows.targets.shape[1]))
        usable = usable[spread_groups(rows.groups[usable], most)]
        evidence = self._evidence(state, rows.inputs[usable], unseen(usable))
        steps = math.ceil(self.effort * _NETWORKS[name].steps_for(rows.samples, self._work.target_grid.size))
        with seeded(seed):
            return prefixed(
                name, _NETWORKS[name].fit(evidence, self._coarse(rows.targets[usable]), steps, self._device)
            )

    def _corrected(self, name: str, state: State, inputs: Array, first: Array) -> Array:
        """The prediction of the network `name`, with the finer detail of the `first` reconstruction."""
        coarse = _NETWORKS[name].predict(part(name, state), self._evidence(state, inputs, first))
        return self._on_mesh(coarse, first)

    def _on_mesh(self, coarse: Array, first: Array) -> Array:
        mesh, work = self.layout.target_grid, self._work.target_grid
        return coarse if work is mesh else first + moved(coarse - self._coarse(first), work, mesh, 3)

    def _predict(self, inputs: Array) -> Array:
        state = self.state
        first = predict_kernel(part("kernel", state), inputs) if part("kernel", state) else np.empty(0)

        def predicted(name: str) -> Array:
            if name == "ridge":
                return inputs @ state["ridge.coefficients"] + state["ridge.intercept"]
            return first if name == "kernel" else self._corrected(name, state, inputs, first)

        return np.sum(
            [share * predicted(name) for name, share in sorted(part("share", state).items())], axis=0
        )


@dataclass(eq=False)
class LocalNet(_Corrector):
    """One small network for all cells, which reads the sensors near a cell."""

    def _fit(self, rows: Rows, seed: int) -> State:
        kernel, unseen = fit_kernel(rows, self._weights, Kernel.centres)
        state = prefixed("kernel", kernel) | {"share.local-net": np.ones(1)}
        return state | self._trained("local-net", state, rows, np.arange(len(rows)), unseen, seed)


@dataclass(eq=False)
class Auto(_Corrector):
    """A blend of ridge, kernel ridge, local-net and a U-Net that corrects the kernel."""

    def _fit(self, rows: Rows, seed: int) -> State:
        has_networks = rows.samples >= _FEWEST_FOR_NETWORKS
        count = np.clip(rows.samples // 10, *_JUDGES) if has_networks else rows.samples
        # The networks have no leave-one-out formula, so they must do without the samples that judge them.
        ranks = shuffled_ranks(rows.groups, seed)
        judges = np.flatnonzero(ranks < _JUDGES[1])

        ridge = fit_ridge(rows.inputs, rows.targets, rows.groups, self._weights)
        state = {"ridge.coefficients": ridge.coefficients, "ridge.intercept": ridge.intercept}
        guesses = {"ridge": ridge.unseen(judges)}
        del ridge  # it holds a decomposition as large as the samples
        kernel, unseen = fit_kernel(rows, self._weights, Kernel.centres)
        state |= prefixed("kernel", kernel)
        guesses["kernel"] = unseen(judges)

        if (
            has_networks
            and min(mean_error(each, rows.targets[judges], self.layout) for each in guesses.values())
            > _SOLVED
        ):
            guesses = {name: each[ranks[judges] < count] for name, each in guesses.items()}
            judges = np.flatnonzero(ranks < count)
            for name in self._networks:
                state |= self._trained(name, state, rows, np.flatnonzero(ranks >= count), unseen, seed)
                guesses[name] = self._corrected(name, state, rows.inputs[judges], guesses["kernel"])

        shares = blend_shares(guesses, rows.targets[judges], self.layout)
        self.choice = " + ".join(f"{share:.2f} {name}" for name, share in shares.items())
        needed = {*shares, "kernel"} if shares.keys() != {"ridge"} else {"ridge"}
        kept = {name: values for name, values in state.items() if name.partition(".")[0] in needed}
        return kept | {f"share.{name}": np.array([share]) for name, share in shares.items()}

    @property
    def _networks(self) -> list[str]:
        """Each is trained in full: a short attempt would fall ever further behind the kernel as the samples grow."""
        has_unet = unet.applies_to(self.layout)
        return ["local-net"] * bool(aligned_axes(self.layout) or not has_unet) + ["u-net"] * has_unet


def blend_shares(predictions: dict[str, Array], truth: Array, layout: Layout) -> dict[str, float]:
    """Greedy selection with replacement: add the model that helps the average most, and keep the best round.

    The shares are coarse, positive and sum to 1, so that a few samples can settle them.
    """
    total, picks, rounds = np.zeros_like(truth), [], []
    for count in range(1, _ROUNDS + 1):
        errors = {
            name: mean_error((total + each) / count, truth, layout) for name, each in predictions.items()
        }
        picks.append(min(errors, key=errors.__getitem__))
        rounds.append(errors[picks[-1]])
        total += predictions[picks[-1]]
    picks = picks[: 1 + int(np.argmin(rounds))]
    return {name: picks.count(name) / len(picks) for name in predictions if name in picks}
