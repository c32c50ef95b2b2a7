"""Our own model: one rule for all data, which blends its ingredients by their held-out errors."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.settings import Range
from pdebench_c2b.data.layout import Layout
from pdebench_c2b.models.base import Rows, Sampling, State, part, prefixed
from pdebench_c2b.models.classical.kernel import Kernel, fit_kernel, predict_kernel
from pdebench_c2b.models.neural import local_net, unet
from pdebench_c2b.models.neural.base import Neural
from pdebench_c2b.models.neural.trainer import seeded
from pdebench_c2b.models.neural.unet import Evidence
from pdebench_c2b.models.numerics.meshes import aligned_axes, coarsened, moved
from pdebench_c2b.models.numerics.norms import mean_error
from pdebench_c2b.models.numerics.spread import draws, held_out_evidence, strengths
from pdebench_c2b.models.numerics.validation import (
    Unseen,
    fit_ridge,
    predict_ridge,
    shuffled_ranks,
    spread_groups,
)

_NETWORKS = {"local-net": local_net, "u-net": unet}
_FEWEST_FOR_NETWORKS = 16
"""With fewer samples, too few are left once the judges are held out."""
_JUDGES = 4, 64
"""The fewest and the most samples that choose the blend. Between these, a tenth do."""
_MOST_ROWS, _MOST_VALUES = 24_576, 2**26
"""That a network is given."""
_SOLVED = 1e-4
"""Below this leave-one-out error, a network in single precision has nothing to add."""

_ROUNDS = 12
"""Of the blend. Finer shares would only fit the judges' own noise."""
_FOLDS = 4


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
                return predict_ridge(part("ridge", state), inputs)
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
class Auto(_Corrector, Sampling):
    """A blend of ridge, kernel ridge and two networks that correct the kernel, chosen on held-out samples.

    x = Σₘ shareₘ · modelₘ(y), over ridge, kernel, local-net and a U-Net, with shares that sum to 1.
    """

    def _fit(self, rows: Rows, seed: int) -> State:
        return self.fit_with_judges(rows, seed)[0]

    def fit_with_judges(self, rows: Rows, seed: int) -> tuple[State, Array, Array]:
        """The state, the rows that chose the blend, and its predictions of them by fits that left them out."""
        has_networks = rows.samples >= _FEWEST_FOR_NETWORKS
        count = np.clip(rows.samples // 10, *_JUDGES) if has_networks else rows.samples
        # The networks have no leave-one-out formula, so they must do without the samples that judge them.
        ranks = shuffled_ranks(rows.groups, seed)
        judges = held = np.flatnonzero(ranks < _JUDGES[1])

        ridge = fit_ridge(rows.inputs, rows.targets, rows.groups, self._weights)
        state = prefixed("ridge", ridge.state)
        guesses = linear = {"ridge": ridge.unseen(held)}
        del ridge  # it holds a decomposition as large as the samples
        kernel, unseen = fit_kernel(rows, self._weights, Kernel.centres)
        state |= prefixed("kernel", kernel)
        linear["kernel"] = unseen(held)

        if (
            has_networks
            and min(mean_error(each, rows.targets[held], self.layout) for each in linear.values()) > _SOLVED
        ):
            guesses = {name: each[ranks[held] < count] for name, each in linear.items()}
            judges = np.flatnonzero(ranks < count)
            for name in self._networks:
                state |= self._trained(name, state, rows, np.flatnonzero(ranks >= count), unseen, seed)
                guesses[name] = self._corrected(name, state, rows.inputs[judges], guesses["kernel"])

        shares = blend_shares(guesses, rows.targets[judges], self.layout)
        self.choice = " + ".join(f"{share:.2f} {name}" for name, share in shares.items())
        needed = {*shares, "kernel"} if shares.keys() != {"ridge"} else {"ridge"}
        kept = {name: values for name, values in state.items() if name.partition(".")[0] in needed}
        kept |= {f"share.{name}": np.array([share]) for name, share in shares.items()}

        blended = _blend(dict.fromkeys(shares, linear["kernel"]) | linear, shares)
        if shares.keys() - linear.keys():
            # A few judges show how large the errors are, but not their shapes. So the other held rows lend
            # their errors from before the networks' correction, scaled as that correction scaled the judges'.
            truth, is_judge = rows.targets[held], ranks[held] < count
            judged = _blend_in_folds(guesses, truth[is_judge], ranks[judges] % _FOLDS, self.layout)
            after, before = (
                np.abs(each - truth[is_judge]).sum(axis=0) @ self._weights
                for each in (judged, blended[is_judge])
            )
            blended = truth + (blended - truth) * (after / before if before else 1)
            blended[is_judge] = judged
        return kept | held_out_evidence(rows[held], blended), judges, _blend(guesses, shares)

    def _sample(self, inputs: Array, count: int, rng: np.random.Generator) -> Array:
        return draws(
            self.state, self._predict(inputs), self.layout.target_grid, count, rng, strengths(inputs)
        )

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


def _blend(predictions: dict[str, Array], shares: dict[str, float]) -> Array:
    return np.sum([share * predictions[name] for name, share in shares.items()], axis=0)


def _blend_in_folds(predictions: dict[str, Array], truth: Array, folds: Array, layout: Layout) -> Array:
    """Each fold's blend, with the shares that the other folds choose."""
    blended = np.empty_like(truth)
    for fold in np.unique(folds):
        ours, others = (
            {name: each[rows] for name, each in predictions.items()}
            for rows in (folds == fold, folds != fold)
        )
        blended[folds == fold] = _blend(ours, blend_shares(others, truth[folds != fold], layout))
    return blended
