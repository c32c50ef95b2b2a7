"""A trained built-in model in one safetensors file, with its grids and history as JSON metadata."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from pdebench_c2b.core.errors import BenchError, check_format_version
from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.limits import require_memory
from pdebench_c2b.core.settings import configure, settings_of
from pdebench_c2b.core.version import __version__
from pdebench_c2b.data.layout import Layout, Provenance
from pdebench_c2b.models import MODELS
from pdebench_c2b.models.augment import Augmented
from pdebench_c2b.models.base import Regressor, State, part, prefixed
from pdebench_c2b.models.symmetries import pack, unpack
from pdebench_c2b.results.records import DatasetRecord
from pdebench_c2b.runtime.files import PathLike, as_path, existing_file, output_file

FORMAT_VERSION = 2
_METADATA_KEY = "pdebench_c2b"  # one key, as safetensors writes several in a random order


class Training(msgspec.Struct, frozen=True):
    """One fit or fine-tuning. `version` is that of the model's code."""

    version: str
    data: DatasetRecord
    n: int
    seed: int
    noise: float
    label_noise: float


@dataclass(frozen=True)
class Checkpoint:
    """A trained model, and how it came to be."""

    name: str
    model: Regressor | Augmented
    history: tuple[Training, ...]
    training_range: Array | None = None
    """The `observed_range` of the training set; None in older files."""

    @property
    def regressor(self) -> Regressor:
        """The model without the augmentation around it."""
        return self.model.model if isinstance(self.model, Augmented) else self.model

    def predict(self, observation: Array) -> Array:
        """Targets (sample, *mesh) for observations (sample, *sensors), with no check of their range."""
        return self.model.predict(observation)

    def save(self, path: PathLike, force: bool = False) -> Path:
        """Write it to `path`. A file with other content is replaced only with `force`."""
        layout = self.model.layout
        grids = layout.grids
        arrays = prefixed("state", self.model.state)
        if isinstance(self.model, Augmented):
            arrays |= prefixed("symmetries", pack(self.model.symmetries))
        if self.training_range is not None:
            arrays["training_range"] = self.training_range
        for role, grid in grids.items():
            if grid.mask is not None:
                arrays[f"{role}_mask"] = grid.mask
            for axis in grid.axes:
                arrays |= prefixed(f"{role}.{axis.name}", {"points": axis.points, "weights": axis.weights})
        arrays = {name: np.array(values, order="C") for name, values in arrays.items()}
        axes = {role: grid.names for role, grid in grids.items()}
        described = _Header(self.name, settings_of(self.regressor), self.history, layout.provenance, axes)
        header = msgspec.json.encode(described).decode()
        metadata = {"format_version": FORMAT_VERSION, "checksum": _checksum(header, arrays), "header": header}
        with output_file(as_path(path), force) as temporary:
            temporary.write_bytes(safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(metadata)}))
        return as_path(path)


class _Header(msgspec.Struct):
    model: str
    settings: dict[str, Any]
    history: tuple[Training, ...]
    provenance: Provenance
    axes: dict[str, tuple[str, ...]]
    package_version: str = __version__


def load_checkpoint(path: PathLike) -> Checkpoint:
    """Read a checkpoint of any released format, after checking its checksum. It runs no code from the file."""
    path = existing_file(path)
    require_memory(2 * path.stat().st_size, f"Loading {path}", "use a machine with more")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = json.loads((file.metadata() or {})[_METADATA_KEY])
            check_format_version(path, metadata["format_version"], FORMAT_VERSION)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["checksum"] != _checksum(metadata["header"], arrays) or metadata["format_version"] < 1:
            raise ValueError("its content does not match its checksum")
        header = msgspec.json.decode(metadata["header"], type=_Header)
        sensors, mesh = (
            Grid(
                *(Axis(name, **part(f"{role}.{name}", arrays)) for name in header.axes[role]),
                mask=arrays.get(f"{role}_mask"),
            )
            for role in ("observation", "target")
        )
        samples = header.history[-1].n
    except BenchError:
        raise
    except (SafetensorError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise BenchError(
            f"{path} is damaged or is not a checkpoint ({error}); train the model again."
        ) from error
    model = _restored(path, header, part("state", arrays))
    model.layout = Layout(header.provenance, sensors, mesh, (), samples, 0)
    symmetries = part("symmetries", arrays)
    whole = Augmented(model, unpack(symmetries)) if symmetries else model
    return Checkpoint(header.model, whole, header.history, arrays.get("training_range"))


def _restored(path: Path, header: _Header, state: State) -> Regressor:
    """The model with its state. One of format version 1 is migrated, so that it predicts as it did."""
    settings = header.settings
    if "symmetries" in settings:
        from pdebench_c2b.models.released import SymmetricBlend

        cls: type = SymmetricBlend
    elif (
        header.model in MODELS.built_in
    ):  # only these are looked up, so a file cannot make us import anything
        cls = MODELS.find(header.model).cls
    else:
        raise BenchError(
            f"{path} holds the model {header.model!r}, which this release lacks; upgrade pdebench-c2b."
        )
    if header.model == "fno" and "padding" not in state:
        axes = len(header.axes["target"])
        settings = settings | {"modes": settings["modes"] or {1: 32, 2: 12}.get(axes, 8)}
        state = state | {"padding": np.zeros(axes, dtype=int), "odd_shift": np.array(1)}
    model: Regressor = configure(cls, settings, header.model)
    model.state = state
    return model


def _checksum(header: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, values in sorted(arrays.items()):
        digest.update(f"{name}{values.dtype}{values.shape}".encode() + values.tobytes())
    return digest.hexdigest()
