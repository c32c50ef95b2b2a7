"""A dataset: pairs of an observation and a target, split into training and test samples."""

from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.layout import Layout, attributes, static_variables
from pdebench_c2b.data.repeats import repeat_groups, sketch

if TYPE_CHECKING:
    import xarray

    from pdebench_c2b.data.pairs import Pairs
    from pdebench_c2b.problems.physics import Physics


@dataclass(frozen=True, repr=False, eq=False)
class Dataset(Layout):
    """Float64 samples with their grids and provenance. Training samples come first.

    `observation` is (sample, *observation_grid.shape) and `target` is (sample, *target_grid.shape), with 0 outside
    a mask. `latent` is (sample, parameter), for generated data. After a lazy load, each is read when it is indexed.
    """

    observation: Array
    target: Array
    latent: Array | None = None
    checksum: str = ""
    """Of the file that these samples were read from."""
    groups: Array | None = None
    """One integer for each row. Rows with the same one are copies or images of one sample, and a validation split
    keeps them together. The `train` that a model is given always has them."""
    physics: "Physics | None" = None
    """The equation, in the `train` of a model with `knows_the_pde`."""

    # Layout's comparison would call datasets with different samples equal.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def layout(self) -> Layout:
        """This dataset without its samples."""
        return Layout(**{each.name: getattr(self, each.name) for each in fields(Layout)})

    @property
    def noise(self) -> float:
        """In the `train` that a model is given, the level that was added. In a file, the default for a study."""
        return self.provenance.noise

    @property
    def arrays(self) -> dict[str, Array]:
        """`observation`, `target` and any `latent`, by name."""
        return {name: getattr(self, name) for name in self.sample_axes}

    @property
    def train(self) -> Self:
        """The training samples, as a view."""
        return self._rows(0, self.n_train, n_test=0)

    @property
    def test(self) -> Self:
        """The test samples, as a view."""
        return self._rows(self.n_train, len(self), n_train=0)

    @property
    def observed_range(self) -> Array:
        """Each sensor's least and largest value in the training samples: (2, *observation_grid.shape)."""
        observation = self.train.observation[:]
        return np.stack([observation.min(axis=0), observation.max(axis=0)])

    def _rows(self, start: int, stop: int, **counts: Any) -> Self:
        from pdebench_c2b.data.hdf5 import LazyArray

        parts: dict[str, Any] = {
            name: array.window(start, stop) if isinstance(array, LazyArray) else array[start:stop]
            for name, array in self.arrays.items()
        }
        groups = None if self.groups is None else self.groups[start:stop]
        return replace(self, **parts, **counts, groups=groups)

    def training_subset(self, indices: Array) -> Self:
        """A copy of the chosen training samples, without their latents: what a model may see.

        Its `groups` join the samples that repeat each other, so call this before noise is added.
        """
        if len(indices) and not 0 <= np.min(indices) <= np.max(indices) < self.n_train:
            raise BenchError(f"Training samples are numbered from 0 to {self.n_train - 1}.")
        observation, target = self.observation[indices], self.target[indices]
        groups = repeat_groups(
            sketch([observation], self.observation_grid),
            sketch([target], self.target_grid),
            known=None if self.groups is None else self.groups[indices],
        )
        return replace(
            self,
            provenance=deepcopy(self.provenance),
            observation_grid=deepcopy(self.observation_grid),
            target_grid=deepcopy(self.target_grid),
            observation=observation,
            target=target,
            groups=groups,
            latent=None,
            latent_names=(),
            n_train=len(indices),
            n_test=0,
        )

    def exported(self, name: str, rows: slice = slice(None)) -> Array:
        """Rows of the array `name` as other programs expect them: with NaN outside the mask."""
        values = self.arrays[name][rows]
        return self.grids[name].masked(values, np.nan) if name in self.grids else values

    def to_xarray(self) -> "xarray.Dataset":
        """The variables and attributes of the file, with NaN outside a mask."""
        import xarray

        samples = {name: (("sample", *axes), self.exported(name)) for name, axes in self.sample_axes.items()}
        return xarray.Dataset(samples | static_variables(self), attrs=attributes(self))

    def to_torch(self, dtype: Any = None) -> "Pairs":
        """(observation, target) tensors for a `DataLoader`; float32 unless `dtype` says otherwise."""
        from pdebench_c2b.data.pairs import Pairs

        return Pairs(self.observation, self.target, dtype)

    def __repr__(self) -> str:
        return (
            f"Dataset({self.provenance.problem!r}, train={self.n_train}, test={self.n_test}, "
            f"observation=({self.observation_grid}), target=({self.target_grid}))"
        )
