"""What a dataset file holds besides its samples, and the checksum that covers all of it."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pdebench_c2b.data.dataset import Layout, Provenance
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import MAX_SAMPLE_VALUES, MAX_SAMPLES, whole_number

FORMAT_VERSION = 2
"""Version 2 adds masks. A file without one is written as version 1."""
JSON_ATTRIBUTES = ("settings", "sizes", "observation_axes", "target_axes", "latent_names", "columns")
ATTRIBUTES = {"format_version", *JSON_ATTRIBUTES, *(each.name for each in dataclasses.fields(Provenance))}
UNCHECKED = {"package_version", "discretization_error", "columns"}
"""Attributes that say nothing of which samples these are, so the checksum leaves them out."""
_RESERVED_NAMES = {"sample", "split", "weights", "parameter", "observation", "target", "latent"}


def attributes(layout: Layout) -> dict[str, Any]:
    known = {key: value for key, value in dataclasses.asdict(layout.provenance).items() if value is not None}
    values = known | {
        "format_version": 1 if all(grid.mask is None for grid in layout.grids.values()) else 2,
        "observation_axes": layout.observation_grid.names,
        "target_axes": layout.target_grid.names,
        "latent_names": layout.latent_names,
    }
    return values | {key: json.dumps(values[key], sort_keys=True) for key in JSON_ATTRIBUTES if key in values}


def static_variables(layout: Layout) -> dict[str, tuple[tuple[str, ...], Array]]:
    """Each variable but the samples, with its dimensions."""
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
        for name, values in block.items():
            self._samples[name].update(_as_stored(values).data)

    def hexdigest(self) -> str:
        parts = [self._header, *self._samples.values()]
        return hashlib.sha256(b"".join(part.digest() for part in parts)).hexdigest()


def _as_stored(values: Array) -> Array:
    return np.ascontiguousarray(values, dtype="<f8").reshape(-1)
