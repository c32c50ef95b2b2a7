"""Choose any model's settings on a validation split inside its own training samples."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pdebench_c2b.core.errors import BenchError, describe
from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.models.base import Rows, checked_prediction
from pdebench_c2b.models.numerics.validation import representatives, shuffled_ranks

MOST_CANDIDATES = 256
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 1024


@dataclass(eq=False)
class Searched:
    """Fits every combination of `candidates` to four fifths of the samples, and the best one to all.

    After that, any other member, such as `predict`, is the chosen model's own.
    """

    build: Callable[[Mapping[str, Any], int], Any]
    """A new model with the given settings, for a fit with the given seed."""
    candidates: Mapping[str, Sequence[Any]]
    error: Callable[[Array, Array, Dataset], float]
    """Of predictions against targets, in the dataset's own metric."""
    model: Any = None
    found: str = ""

    def fit(self, train: Dataset, seed: int = 0) -> Self:
        """A combination that fails is passed over. The first of equals wins."""
        rows = Rows.of(train)
        if rows.samples < 2:
            raise BenchError(
                "A search needs at least 2 training samples; raise n, or give one value of each setting."
            )
        is_held = shuffled_ranks(rows.groups, seed) < min(
            math.ceil(_HELD_OUT_SHARE * rows.samples), _MOST_HELD_OUT
        )
        judges = np.flatnonzero(is_held)[representatives(rows.groups[is_held])]
        observation, truth = train.observation[judges], train.target[judges]
        outcomes, failure = [], ""
        for values in itertools.product(*self.candidates.values()):
            settings = dict(zip(self.candidates, values, strict=True))
            try:
                model = self.build(settings, seed)
                model.fit(_part(train, rows, ~is_held), seed)
                prediction = checked_prediction(model.predict(observation.copy()), truth.shape)
                outcomes.append((self.error(prediction, truth, train), settings))
            except Exception as error:
                failure = f"{_text(settings)} failed: {describe(error)}"
        if not outcomes:
            raise BenchError(f"No candidate of the search could be fitted; {failure}")
        best = min(outcomes, key=lambda outcome: outcome[0])[1]
        self.model, self.found = self.build(best, seed), "; ".join(filter(None, [_text(best), failure]))
        self.model.fit(train, seed)
        return self

    @property
    def choice(self) -> str:
        return "; ".join(filter(None, [self.found, str(getattr(self.model, "choice", ""))]))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # copying asks an object that is still empty
            raise AttributeError(name)
        return getattr(self.model, name)


def _part(train: Dataset, rows: Rows, chosen: Array) -> Dataset:
    """Copies, since a model may change what it is given."""
    indices = np.flatnonzero(chosen)
    return replace(
        train,
        provenance=deepcopy(train.provenance),
        observation=train.observation[indices],
        target=train.target[indices],
        groups=rows.groups[indices],
        latent=None,
        latent_names=(),
        n_train=len(indices),
        n_test=0,
    )


def _text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())
