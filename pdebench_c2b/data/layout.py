"""All of a dataset but its samples, how a file labels it, and the checksum that covers the whole."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.core.limits import MAX_SAMPLE_VALUES, MAX_SAMPLES, whole_number
from pdebench_c2b.core.version import __version__

Metric = Literal["l1", "l2", "max"]
DEFAULT_TRAIN, DEFAULT_TEST = 1024, 512
"""The sample counts of a standard dataset."""
MAX_D_LOW = 65536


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
    d_low: Annotated[int, Meta(ge=0, le=MAX_D_LOW)] = 0
    """The size of a learned basis; 0 if the data suggests none."""
    noise: float = 0.0
    sizes: tuple[int, ...] = ()
    """The numbers of training samples that a study tries."""
    discretization_error: float | None = field(default=None, compare=False)
    """The observations' relative distance from a converged solve; None if it was not measured."""
    columns: tuple[str, ...] | None = field(default=None, compare=False)
    """The names of the observation's columns, where it came from a table that has them."""

    @property
    def basis_size(self) -> int:
        """`d_low`, or a default where the data suggests none."""
        return self.d_low or 64


@dataclass(frozen=True)
class Layout:
    """All of a dataset but its samples. `len` counts the samples of both splits."""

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
        """The grids of `observation` and `target`, by those names."""
        return {"observation": self.observation_grid, "target": self.target_grid}

    @property
    def sample_axes(self) -> dict[str, dict[str, int]]:
        """For each array, the names and lengths of one sample's axes."""
        axes = {name: dict(zip(grid.names, grid.shape, strict=True)) for name, grid in self.grids.items()}
        return axes | ({"latent": {"parameter": len(self.latent_names)}} if self.latent_names else {})

    @property
    def sample_bytes(self) -> int:
        """The size of one sample, in all arrays together."""
        return 8 * (self.observation_grid.size + self.target_grid.size + len(self.latent_names))


FORMAT_VERSION = 2
"""Version 2 adds masks. A file without one is written as version 1."""
JSON_ATTRIBUTES = ("settings", "sizes", "observation_axes", "target_axes", "latent_names", "columns")
ATTRIBUTES = {"format_version", *JSON_ATTRIBUTES, *(each.name for each in dataclasses.fields(Provenance))}
UNCHECKED = {"package_version", "discretization_error", "columns"}
"""Attributes that say nothing of which samples these are, so the checksum leaves them out."""
_RESERVED_NAMES = {"sample", "split", "weights", "parameter", "observation", "target", "latent"}


def attributes(layout: Layout) -> dict[str, Any]:
    """The file's attributes but its checksum, as numbers and text. Those in `JSON_ATTRIBUTES` are JSON."""
    known = {key: value for key, value in dataclasses.asdict(layout.provenance).items() if value is not None}
    values = known | {
        "format_version": 1 if all(grid.mask is None for grid in layout.grids.values()) else 2,
        "observation_axes": layout.observation_grid.names,
        "target_axes": layout.target_grid.names,
        "latent_names": layout.latent_names,
    }
    return values | {key: json.dumps(values[key], sort_keys=True) for key in JSON_ATTRIBUTES if key in values}


def static_variables(layout: Layout) -> dict[str, tuple[tuple[str, ...], Array]]:
    """The file's variables but the samples: for each name, its dimensions and its values."""
    variables: dict[str, tuple[tuple[str, ...], Array]] = {
        "sample": (("sample",), np.arange(len(layout), dtype=np.int64)),
        "split": (("sample",), layout.split),
        "weights": (layout.target_grid.names, layout.target_grid.weights),
    }
    if layout.latent_names:
        variables["parameter"] = ("parameter",), np.array(layout.latent_names, dtype=object)
    for role, grid in layout.grids.items():
        if grid.mask is not None:
            variables[f"{role}_mask"] = grid.names, grid.mask.astype(np.int8)
    for axis in (*layout.observation_grid.axes, *layout.target_grid.axes):
        variables[f"{axis.name}_weights"] = (axis.name,), axis.weights
        if axis.scattered:
            component = f"{axis.name}_component"
            variables[axis.name] = (axis.name,), np.arange(len(axis), dtype=np.int64)
            variables[component] = (component,), np.arange(axis.points.shape[1], dtype=np.int64)
            variables[f"{axis.name}_points"] = (axis.name, component), axis.points
        else:
            variables[axis.name] = (axis.name,), axis.points
    return variables


def check_layout(layout: Layout) -> None:
    """Refuse what the format cannot hold."""
    whole_number("The number of samples", len(layout), 1, MAX_SAMPLES)
    names = layout.observation_grid.names + layout.target_grid.names
    for name in names:
        is_taken = name in _RESERVED_NAMES or name.endswith(("_weights", "_points", "_component", "_mask"))
        if is_taken or names.count(name) > 1 or not re.fullmatch(r"[A-Za-z]\w*", name):
            raise BenchError(f"An axis cannot be named {name!r}; use a plain word that names nothing else.")
    for role, grid in layout.grids.items():
        whole_number(f"The number of values in one {role}", grid.size, 1, MAX_SAMPLE_VALUES)
        if grid.mask is not None and not grid.mask.any():
            raise BenchError(f"The mask of the {role} leaves no point inside.")
        for axis in grid.axes:
            if not (np.isfinite(axis.points).all() and np.isfinite(axis.weights).all()):
                raise BenchError(f"Axis {axis.name!r} has a coordinate or weight that is not finite.")
            if axis.weights.min() <= 0:
                raise BenchError(f"Axis {axis.name!r} has a weight that is not positive, or repeats a point.")


class Checksum:
    """SHA-256 of the content, fed block by block. It ignores how HDF5 stores it."""

    def __init__(self, layout: Layout) -> None:
        described = {key: value for key, value in attributes(layout).items() if key not in UNCHECKED}
        self._header = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
        for name, (_, values) in sorted(static_variables(layout).items()):
            if name != "parameter":
                self._header.update(f"{name}{values.shape}".encode() + _as_stored(values).tobytes())
        self._samples = {name: hashlib.sha256() for name in layout.sample_axes}

    def update(self, block: Mapping[str, Array]) -> None:
        """Add the next samples of any arrays, by name. Where the blocks are cut makes no difference."""
        for name, values in block.items():
            self._samples[name].update(_as_stored(values).data)

    def hexdigest(self) -> str:
        """The checksum of the layout and all samples so far."""
        parts = [self._header, *self._samples.values()]
        return hashlib.sha256(b"".join(part.digest() for part in parts)).hexdigest()


def _as_stored(values: Array) -> Array:
    return np.ascontiguousarray(values, dtype="<f8").reshape(-1)
