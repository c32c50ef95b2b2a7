"""A dataset in memory."""

from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta

from pdebench_c2b.data.repeats import repeat_groups, sketch
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array, Grid
from pdebench_c2b.version import __version__

if TYPE_CHECKING:
    import xarray

    from pdebench_c2b.data.pairs import Pairs

Metric = Literal["l1", "l2", "max"]
DEFAULT_TRAIN, DEFAULT_TEST = 1024, 512
"""The sample counts of a standard dataset."""


@dataclass(frozen=True)
class Provenance:
    """Where samples came from, and the defaults for a study of them. These are the file's attributes."""

    problem: str
    origin: Literal["generated", "imported"]
    mesh: int
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    problem_version: str = ""
    package_version: str = field(default=__version__, compare=False)
    metric: Metric = "l2"
    d_low: Annotated[int, Meta(ge=0, le=65536)] = 0
    """The size of a learned basis; 0 if the data suggests none."""
    noise: float = 0.0
    sizes: tuple[int, ...] = ()
    discretization_error: float | None = field(default=None, compare=False)
    """The observations' relative distance from a converged solve; None if it was not measured."""
    columns: tuple[str, ...] | None = field(default=None, compare=False)
    """The names of the observation's columns, where it came from a table that has them."""

    @property
    def basis_size(self) -> int:
        return self.d_low or 64


@dataclass(frozen=True)
class Layout:
    """All of a dataset but its samples."""

    provenance: Provenance
    observation_grid: Grid
    target_grid: Grid
    latent_names: tuple[str, ...]
    n_train: int
    n_test: int

    def __len__(self) -> int:
        return self.n_train + self.n_test

    @property
    def split(self) -> Array:
        """0 for a training sample and 1 for a test sample. Training samples come first."""
        return np.repeat(np.array([0, 1], np.int8), [self.n_train, self.n_test])

    @property
    def grids(self) -> dict[str, Grid]:
        return {"observation": self.observation_grid, "target": self.target_grid}

    @property
    def sample_axes(self) -> dict[str, dict[str, int]]:
        """The named axes of one sample of each array."""
        axes = {name: dict(zip(grid.names, grid.shape, strict=True)) for name, grid in self.grids.items()}
        return axes | ({"latent": {"parameter": len(self.latent_names)}} if self.latent_names else {})

    @property
    def sample_bytes(self) -> int:
        return 8 * (self.observation_grid.size + self.target_grid.size + len(self.latent_names))


@dataclass(frozen=True, repr=False, eq=False)
class Dataset(Layout):
    """Float64 arrays with samples first, their grids and their provenance."""

    observation: Array
    target: Array
    latent: Array | None = None
    checksum: str = ""
    """Of the file that these samples were read from."""
    groups: Array | None = None
    """One integer for each row. Rows with the same one are copies or images of one sample, and a validation split
    keeps them together. The `train` that a model is given always has them."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def layout(self) -> Layout:
        return Layout(**{each.name: getattr(self, each.name) for each in fields(Layout)})

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self.sample_axes}

    @property
    def train(self) -> Self:
        return self._rows(0, self.n_train, n_test=0)

    @property
    def test(self) -> Self:
        return self._rows(self.n_train, len(self), n_train=0)

    @property
    def observed_range(self) -> Array:
        """Each sensor's least and largest value in the training samples: (2, *observation_grid.shape)."""
        observation = self.train.observation[:]
        return np.stack([observation.min(axis=0), observation.max(axis=0)])

    def _rows(self, start: int, stop: int, **counts: Any) -> Self:
        from pdebench_c2b.data.lazy import LazyArray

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

        from pdebench_c2b.data.schema import attributes, static_variables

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
