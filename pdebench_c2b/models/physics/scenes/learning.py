"""Learn a prior over scenes from training targets, by fitting their copies and the template in turn."""

from dataclasses import dataclass, replace

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.models.physics.scenes.mixture import Mixture
from pdebench_c2b.models.physics.scenes.search import Scene, ScenePrior, padded
from pdebench_c2b.models.physics.scenes.template import Template

_FIRST_FIELDS, _TEMPLATE_FIELDS = 48, 96
_EXAMPLES = 384
_WORST_MISS = 0.15
"""If scenes miss the median target by more than this share of it, the targets are not scenes."""
_LEAST_MISS = 3e-3
"""A closer fit is not worth another copy."""
_COPIES_FOR_A_COMPONENT, _MOST_COMPONENTS = 100, 4
_OUTLYING = 14
"""A copy whose surprise exceeds the median by this much only patches a poor fit."""


def learn_prior(
    fields: Array, points: Array, most_copies: int, rng: np.random.Generator
) -> ScenePrior | None:
    """The prior for flat `fields` at `points` (dimension, cell) of the unit cube, or None if they are not scenes.

    The fields must have a median of 0 and a size of about 1.
    """
    attempts = [
        _Learner.blank(fields[:_FIRST_FIELDS], points, opacity, most_copies, rng) for opacity in (0, 1)
    ]
    for attempt in attempts:
        # Single copies come first: with a crude template, more of them would only mimic its missing detail.
        for rounds in 0, 1, 2, 2, 2:
            attempt.decompose(rounds)
            attempt.improve_template()
    learner = min(attempts, key=lambda attempt: np.log(attempt.misses + _LEAST_MISS).mean())
    if np.median(learner.misses) > _WORST_MISS:
        return None
    learner.tolerated = 0.6
    for count in _TEMPLATE_FIELDS, len(fields):
        # A fresh start sheds the spare copies that made up for earlier templates.
        learner.fields, learner.scenes = fields[:count], {}
        learner.decompose(6)
        learner.improve_template()
        learner.fit_mixture()
    learner.decompose(6)
    learner.fit_mixture()
    return learner.prior


@dataclass(eq=False)
class _Learner:
    prior: ScenePrior
    fields: Array
    scenes: dict[int, Scene]
    """For the fields that have one, by row."""
    rng: np.random.Generator
    floor: Array
    """The least variance of each parameter of a copy."""
    miss: float = 0.2
    """How far a good scene is from its field, relative to the field's size."""
    tolerated: float = 0.3
    """The share of the scenes that count as good."""

    @classmethod
    def blank(
        cls, fields: Array, points: Array, opacity: int, most_copies: int, rng: np.random.Generator
    ) -> "_Learner":
        """With a vague prior: copies of either sign lie anywhere, and span a fifth to over half of the domain."""
        dimensions, peak = len(points), np.abs(fields).max(axis=1).mean() or 1
        identity = np.eye(dimensions).ravel()
        examples = np.column_stack(
            [
                rng.choice([-peak, peak], _EXAMPLES),
                rng.choice(points.T, _EXAMPLES),
                np.outer(2 * 3 ** rng.random(_EXAMPLES), identity),
            ]
        )
        mean = np.concatenate([[0], [0.5] * dimensions, 3 * identity])
        variances = np.repeat([peak, 0.3, 1.5], [1, dimensions, dimensions**2]) ** 2
        mixture = Mixture(np.ones(1), mean[None], np.diag(variances)[None])
        prior = ScenePrior(
            Template.blank(points, opacity), mixture, np.full(most_copies, 1 / most_copies), examples
        )
        return cls(prior, fields, {}, rng, 1e-4 * variances)

    @property
    def misses(self) -> Array:
        drawn = np.array([self.scenes[row].field for row in range(len(self.fields))])
        return np.linalg.norm(drawn - self.fields, axis=1) / self._sizes

    @property
    def _sizes(self) -> Array:
        sizes = np.linalg.norm(self.fields - self.prior.template.background, axis=1)
        return np.maximum(sizes, 0.05 * sizes.mean() or 1)

    def decompose(self, rounds: int) -> None:
        self.scenes = {
            row: self.prior.decomposed(field, self.miss * size, rounds, self.rng, self.scenes.get(row))
            for row, (field, size) in enumerate(zip(self.fields, self._sizes, strict=True))
        }
        self.miss = max(np.quantile(self.misses, self.tolerated), _LEAST_MISS)

    def improve_template(self) -> None:
        misses, rows = self.misses, range(min(len(self.fields), _TEMPLATE_FIELDS))
        weights = 1 / self._sizes / (1 + (misses / (np.quantile(misses, 0.3) + 1e-9)) ** 2)
        copies = padded([self.scenes[row].copies for row in rows])
        template = self.prior.template.improved(*copies, self.fields[rows], weights[rows])
        # A copy hides what lies under it only where the template reaches 1.
        sizes = np.abs(template.coefficients)
        top = np.median(sizes[sizes >= 0.8 * sizes.max()]) or 1
        self.prior = replace(self.prior, template=replace(template, coefficients=template.coefficients / top))
        for scene in self.scenes.values():
            scene.copies[:, 0] *= top
        self.decompose(0)

    def fit_mixture(self) -> None:
        """Fit the prior of the copies to the good scenes, and forget the others so that they start anew."""
        lists = [scene.copies for scene in self.scenes.values()]
        copies, owners = np.concatenate(lists), np.repeat(list(self.scenes), [len(each) for each in lists])
        is_usual = np.ones(len(copies), bool)
        for _ in range(5):
            surprises = Mixture.of(copies[is_usual], 1, self.floor, self.rng).surprise(copies)[0]
            is_usual = surprises < np.median(surprises) + _OUTLYING
        good = np.setdiff1d(np.flatnonzero(self.misses < 4 * self.miss), owners[~is_usual])
        self.scenes = {row: self.scenes[row] for row in good} or self.scenes
        lists = [scene.copies for scene in self.scenes.values()]
        copies = np.concatenate(lists)
        counts = 0.1 + np.bincount([len(each) - 1 for each in lists], minlength=len(self.prior.counts))
        components = min(1 + len(copies) // _COPIES_FOR_A_COMPONENT, _MOST_COMPONENTS)
        mixture = Mixture.of(copies, components, self.floor, self.rng)
        self.prior = ScenePrior(self.prior.template, mixture, counts / counts.sum(), copies[:_EXAMPLES])
