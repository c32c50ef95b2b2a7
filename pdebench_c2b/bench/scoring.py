"""Turn predictions into a result. Trials, checkpoints and predictions from elsewhere are all scored here."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from pdebench_c2b.bench.metrics import field_errors, relative_errors
from pdebench_c2b.bench.pictures import examples_of, shown_samples
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.models.base import checked_prediction
from pdebench_c2b.models.numerics.linalg import blocks
from pdebench_c2b.results.metrics import DRAWS, draw_scores, image_scores
from pdebench_c2b.results.records import Examples, Result, Trial

_DRAWN_VALUES_AT_ONCE = 2**23
_MOST_DRAWN_VALUES, _FEWEST_DRAWN_SAMPLES = 2**25, 16
"""On a fine mesh, drawing for every test sample would take far longer than most fits. All models skip the same ones."""


@dataclass(frozen=True)
class Score:
    """A `prediction` beside its `truth`. Both are (sample, *grid.shape)."""

    prediction: Array
    truth: Array
    grid: Grid
    by_field: dict[str, Array]
    """By norm, the relative errors (sample, field)."""

    @classmethod
    def of(cls, prediction: object, truth: Array, grid: Grid) -> Self:
        """Refuses a prediction of the wrong shape, or one that is not finite."""
        checked = checked_prediction(prediction, truth.shape)
        errors = field_errors(checked, truth, grid)
        if not all(np.isfinite(values.mean()) for values in errors.values()):
            raise BenchError("The model diverged: its error overflows.")
        return cls(checked, truth, grid, errors)

    @property
    def errors(self) -> dict[str, Array]:
        """By norm, the relative errors (sample,)."""
        return {norm: values.mean(axis=1) for norm, values in self.by_field.items()}

    def records(
        self, trial: Trial, mean_target: Array, model: Any = None, observation: Any = None, **facts: Any
    ) -> list[Result | Examples]:
        """The pictures of seed 0, and then the result with the further `facts`.

        A `model` that can `sample` is asked for draws for each `observation`, and these are scored too.
        """
        truth, grid, errors = self.truth, self.grid, self.errors
        own = errors[trial.data.metric]
        drawn = _Drawn()
        if can_sample(model):
            drawn = _Drawn.of(model.sample, observation, truth, grid, trial.seed, shown_samples(own).values())
        baseline = relative_errors(np.broadcast_to(mean_target, truth.shape), truth, grid)
        by_field = {norm: values.mean(axis=0).tolist() for norm, values in self.by_field.items()}
        result = Result(
            trial,
            mean_predictor_errors={norm: float(values.mean()) for norm, values in baseline.items()},
            field_errors=by_field if grid.quantities > 1 else {},
            test_samples=len(truth),
            **facts,
        ).with_scores(errors | image_scores(self.prediction, truth, grid) | drawn.scores)
        if trial.seed:
            return [result]
        return [examples_of(trial, model, grid, truth, self.prediction, own, drawn.spreads), result]


@dataclass(frozen=True)
class _Drawn:
    scores: dict[str, Array] = field(default_factory=dict)
    spreads: dict[int, Array] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        sample: Callable[[Array, int, int], object],
        observation: Array,
        truth: Array,
        grid: Grid,
        seed: int,
        shown: Collection[int],
    ) -> Self:
        seeds, parts, spreads = np.random.default_rng(seed), [], dict[int, Array]()
        count = min(len(truth), max(_FEWEST_DRAWN_SAMPLES, _MOST_DRAWN_VALUES // (DRAWS * grid.size)))
        asked = np.array(sorted({*range(count), *shown}))
        for block in blocks(len(asked), max(1, _DRAWN_VALUES_AT_ONCE // (DRAWS * grid.size))):
            rows = asked[block]
            draws = sample(observation[rows], DRAWS, int(seeds.integers(2**31)))
            draws = checked_prediction(draws, (len(rows), DRAWS, *grid.shape), "sample")
            parts.append(draw_scores(draws, truth[rows], grid))
            spreads |= {at: each.std(axis=0) for at, each in zip(rows, draws, strict=True) if at in shown}
        scores = {name: np.concatenate([part[name] for part in parts])[:count] for name in parts[0]}
        if not all(np.isfinite(values.mean()) for values in scores.values()):
            raise BenchError("The model diverged: the spread of its draws overflows.")
        return cls(scores, spreads)


def can_sample(model: Any) -> bool:
    """Whether it has `sample(observation, count, seed)`. Many networks have a `sample` that means something else."""
    try:
        inspect.signature(model.sample).bind("observation", "count", "seed")
    except (AttributeError, TypeError, ValueError):
        return False
    return True
