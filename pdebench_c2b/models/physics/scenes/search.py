"""Find the scenes that explain a measurement best. A scene is a list of copies of a template."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from pdebench_c2b.core.grid import Array
from pdebench_c2b.models.physics.scenes.mixture import Mixture
from pdebench_c2b.models.physics.scenes.template import Template

_MOVES = (
    (0, "new", 2),
    (1, "nothing", 1),
    (1, "halves", 2),
    (1, "new", 2),
    (2, "halves", 2),
    (1, "itself", 1),
)
"""How many copies a variation takes out, what it puts in at a random depth, and its relative chance."""
_ADDED = {"nothing": 0, "new": 1, "itself": 1, "halves": 2}
_VARIATIONS, _STEPS = 5, 6
_INDEPENDENT_ERRORS = 10
"""What a scene misses of a field is smooth, so it counts as few independent errors and buys no needless copy."""


@dataclass(frozen=True, eq=False)
class Misfit:
    """What a flat field leaves unexplained, in units of the noise."""

    residuals: Callable[[Array], Array]
    """From (scene, cell) to (scene, value)."""
    slopes: Callable[[Array], Array]
    """Roughly by how much the residuals fall with each row of changes to the field."""


@dataclass(frozen=True, eq=False)
class Scene:
    """Copies (copy, parameter), from the lowest to the topmost, with the field that they draw."""

    copies: Array
    field: Array
    residuals: Array
    surprise: float
    """−2 log of the posterior mass near it, by Laplace's approximation and up to a constant."""
    damping: float

    def is_clearly_likelier(self, other: "Scene") -> bool:
        """By more than further steps within one peak would give."""
        return self.surprise < other.surprise - 3


@dataclass(frozen=True, eq=False)
class ScenePrior:
    """Copies are independent draws from `mixture`, and there are k + 1 of them with the chance `counts[k]`."""

    template: Template
    mixture: Mixture
    counts: Array
    examples: Array
    """Copies to try where one is missing."""

    def refined(self, starts: Sequence[Array | Scene], misfit: Misfit, steps: int) -> list[Scene]:
        """The scenes that so many Levenberg–Marquardt steps reach from the `starts`, the likeliest first."""
        copies, present = padded([each.copies if isinstance(each, Scene) else each for each in starts])
        dampings = np.array([min(each.damping, 1e-3) if isinstance(each, Scene) else 1e-2 for each in starts])
        best = self._expansion(copies, present, misfit)
        for _ in range(steps):
            copies, _, _, costs, descents, curvatures = best
            diagonal = curvatures * np.eye(descents.shape[1])
            moves = np.linalg.solve(curvatures + dampings[:, None, None] * diagonal, descents[..., None])
            trial = self._expansion(copies + moves.reshape(copies.shape), present, misfit)
            is_better = trial[3] < costs
            for kept, tried in zip(best, trial, strict=True):
                kept[is_better] = tried[is_better]
            dampings = np.clip(dampings * np.where(is_better, 0.15, 10), 1e-9, 1e3)
        copies, fields, residuals, costs, _, curvatures = best
        counts = present.sum(axis=1)
        volumes = np.linalg.slogdet(curvatures)[1] - counts * copies.shape[2] * np.log(2 * np.pi)
        surprises = costs + volumes - 2 * (np.log(self.counts[counts - 1]) + gammaln(counts + 1))
        return [
            Scene(copies[at, present[at]], fields[at], residuals[at], surprises[at], dampings[at])
            for at in np.argsort(surprises)
        ]

    def _expansion(self, copies: Array, present: Array, misfit: Misfit) -> list[Array]:
        """The copies, fields, residuals and costs, and the costs' half gradients downhill and half Hessians."""
        scenes, slots, size = copies.shape
        fields, derivatives = self.template.linearized(copies, present)
        residuals = misfit.residuals(fields)
        slopes = misfit.slopes(derivatives.reshape(-1, fields.shape[1])).reshape(scenes, slots * size, -1)
        surprises, pulls, precisions = self.mixture.surprise(copies)
        costs = np.sum(residuals**2, axis=1) + np.sum(surprises * present, axis=1)
        descents = (slopes @ residuals[..., None].astype(np.float32))[..., 0]
        descents = descents - (pulls * present[..., None]).reshape(scenes, -1)
        curvatures = (slopes @ slopes.mT).astype(float)
        np.einsum("ijj->ij", curvatures)[:] *= 1 + 1e-6  # or single precision could leave them indefinite
        own = np.einsum("ijkjl->ijkl", curvatures.reshape(scenes, slots, size, slots, size))
        own += np.where(present[..., None, None], precisions, np.eye(size))
        return [copies, fields, residuals, costs, descents, curvatures]

    def uncertainty(self, scene: Scene, misfit: Misfit) -> float:
        """The root mean square deviation of the field within the posterior's peak at `scene`."""
        copies, present = padded([scene.copies])
        derivatives = self.template.linearized(copies, present)[1][0]
        curvature = self._expansion(copies, present, misfit)[-1][0]
        variance = np.sum(derivatives * np.linalg.solve(curvature, derivatives)) / derivatives.shape[1]
        return float(abs(variance) ** 0.5)

    def decomposed(
        self,
        field: Array,
        deviation: float,
        rounds: int,
        rng: np.random.Generator,
        start: Scene | None = None,
    ) -> Scene:
        """The likeliest scene for a known `field`, which scenes miss by about the distance `deviation`."""
        gain = np.float32(_INDEPENDENT_ERRORS**0.5 / deviation)
        misfit = Misfit(lambda fields: (field - fields) * gain, lambda changes: changes * gain)
        if start is None:
            singles = self._additions(field - self.template.background, self._example_fields, 2, rng)
            best = self.refined(list(singles[:, None]), misfit, _STEPS)[0]
        else:
            best = self.refined([start], misfit, _STEPS)[0]
        failures = 0
        for _ in range(rounds):
            if failures == 2 or best.residuals @ best.residuals < _INDEPENDENT_ERRORS:
                break
            starts: list[Array | Scene] = [best, *self.variations(best, misfit, _VARIATIONS, rng)]
            before, best = best, self.refined(starts, misfit, _STEPS)[0]
            failures = 0 if best.is_clearly_likelier(before) else failures + 1
        return best

    def variations(self, scene: Scene, misfit: Misfit, count: int, rng: np.random.Generator) -> list[Array]:
        """Random lists of copies that each differ from those of `scene` by one of the `_MOVES`."""
        copies, effects = scene.copies, misfit.slopes(self._example_fields)
        # The other copies will adapt, so only what they cannot mimic counts.
        span = np.linalg.qr(misfit.slopes(self.template.linearized(*padded([copies]))[1][0]).T)[0]
        additions = self._additions(scene.residuals, effects - effects @ span @ span.T, count, rng)
        chances = np.zeros(len(_MOVES))
        for move, (removed, added, chance) in enumerate(_MOVES):
            left = len(copies) - removed
            is_idle = added == "itself" and not (self.template.opacity and left)
            if left >= 0 and 0 < left + _ADDED[added] <= len(self.counts) and not is_idle:
                chances[move] = chance
        found, moves = [], rng.choice(len(_MOVES), count, p=chances / chances.sum())
        for move, new in zip(moves, itertools.cycle(additions)):
            removed, added, _ = _MOVES[move]
            order = rng.permutation(len(copies))
            kept, chosen = list(copies[np.sort(order[removed:])]), copies[order[0]]
            others = {"new": [new], "itself": [chosen]}.get(added, [])
            for copy in self._halves(chosen, rng) if added == "halves" else others:
                kept.insert(rng.integers(len(kept) + 1), copy)
            found.append(np.array(kept))
        return found

    def drawn(self, count: int, rng: np.random.Generator) -> Array:
        """Flat fields of random scenes, made of the `examples`."""
        sizes = 1 + rng.choice(len(self.counts), count, p=self.counts)
        return self.template.draw(*padded([rng.choice(self.examples, size) for size in sizes]))

    @cached_property
    def _example_fields(self) -> Array:
        drawn = self.template.draw(*padded(list(self.examples[:, None])))
        return (drawn - self.template.background).astype(np.float32)

    def _additions(self, residuals: Array, effects: Array, count: int, rng: np.random.Generator) -> Array:
        """Examples whose `effects` would explain much of the `residuals`, with their values scaled to fit."""
        overlaps = effects @ residuals.astype(np.float32)
        scales = overlaps / (np.vecdot(effects, effects) + 1e-30)
        gains = np.maximum(overlaps, 0) * scales * rng.uniform(0.5, 1, len(effects))
        picks = np.argsort(-gains)[:count]
        copies = self.examples[picks]
        copies[:, 0] *= np.clip(scales[picks], 0.1, 2)
        return copies

    def _halves(self, copy: Array, rng: np.random.Generator) -> Array:
        """Two smaller copies side by side, which together look much like `copy`."""
        halves = np.stack([copy, copy])
        values, centres, matrices = self.template.unpacked(halves)
        shift = np.linalg.lstsq(matrices[0], 0.1 * rng.standard_normal(centres.shape[1]))[0]
        centres += [shift, -shift]
        matrices *= 1.15
        values *= 1 if self.template.opacity else 0.65
        return halves


def padded(lists: Sequence[Array]) -> tuple[Array, Array]:
    """Lists of copies as (scene, slot, parameter), and which slots are in use."""
    counts = np.array([len(each) for each in lists])
    present = np.arange(counts.max()) < counts[:, None]
    copies = np.zeros((*present.shape, lists[0].shape[1]))
    copies[present] = np.concatenate(lists)
    return copies, present
