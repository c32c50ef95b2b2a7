"""Train any model on its samples and on their images under the symmetries that those samples show."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.layout import Layout
from pdebench_c2b.models.base import Rows, checked_prediction, finetuned
from pdebench_c2b.models.symmetries import Symmetry, find_symmetries, views, with_images

VERSION = 1
"""Raise it whenever the symmetries, images or views change."""

_MOST_ROWS, _MOST_VALUES = 8192, 2**26


@dataclass(eq=False)
class Augmented:
    """`model`, fitted to the samples and their images, with its predictions averaged over the symmetries.

    Any other member, such as `parameters`, is the model's own.
    """

    model: Any
    symmetries: list[Symmetry] = field(default_factory=list)
    """The identity first."""
    layout: Layout = field(init=False, repr=False)
    """Until it is fitted, the model's own."""

    def fit(self, train: Dataset, seed: int = 0) -> Self:
        """Find the symmetries of the training split, and fit the model to at most 8,192 samples and images."""
        self.model.fit(self._with_images(train), seed)
        return self

    def finetune(self, train: Dataset, seed: int = 0) -> Self:
        """A new model for the mesh of `train`, whose symmetries are found anew."""
        child = replace(self)
        child.model = finetuned(self.model, child._with_images(train), seed)
        return child

    def predict(self, observation: Array) -> Array:
        """Predict up to eight images of each observation, map the predictions back, and average them.

        A model that knows the PDE predicts once, as each image would repeat all its solves.
        """
        is_plain = len(self.symmetries) < 2 or getattr(self.model, "knows_the_pde", False)
        if is_plain or np.shape(observation)[1:] != self.layout.observation_grid.shape:
            return self.model.predict(observation)  # which refuses a wrong shape in its own words
        observation = np.asarray(observation, dtype=float)
        count, mesh = len(observation), self.layout.target_grid
        chosen = views(self.symmetries)
        total = np.zeros((count, mesh.size))
        for view in chosen:
            images = view.observations(observation.reshape(count, -1)).reshape(observation.shape)
            prediction = checked_prediction(self.model.predict(images), (count, *mesh.shape))
            total += view.undone(prediction.reshape(total.shape))
        return total.reshape(count, *mesh.shape) / len(chosen)

    @property
    def choice(self) -> str:
        found = f"{len(self.symmetries)} symmetries" if len(self.symmetries) > 1 else "no symmetry"
        return "; ".join(filter(None, [found, str(getattr(self.model, "choice", ""))]))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "model":  # copying asks an object that is still empty
            raise AttributeError(name)
        return getattr(self.model, name)

    def _with_images(self, train: Dataset) -> Dataset:
        rows, self.layout = Rows.of(train), train.layout
        self.symmetries = find_symmetries(rows, self.layout)
        most_rows = min(_MOST_ROWS, _MOST_VALUES // (rows.inputs.shape[1] + rows.targets.shape[1]))
        rows = with_images(self.symmetries, rows, min(len(self.symmetries), max(1, most_rows // len(rows))))
        return replace(
            train,
            observation=rows.inputs.reshape(-1, *train.observation_grid.shape),
            target=rows.targets.reshape(-1, *train.target_grid.shape),
            groups=rows.groups,
            latent=None,
            latent_names=(),
            n_train=len(rows),
            n_test=0,
        )
