"""A trained model in one safetensors file, with its grids and history as JSON metadata."""

import hashlib
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from pdebench_c2b.bench.model_spec import ModelLike, ModelSpec
from pdebench_c2b.core.errors import BenchError, blamed_on, check_format_version
from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.core.limits import listed, require_memory
from pdebench_c2b.core.settings import as_json, configure, settings_of
from pdebench_c2b.core.version import __version__
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.layout import Layout, Provenance
from pdebench_c2b.data.simulation import ProblemLike, problem_of
from pdebench_c2b.models import MODELS
from pdebench_c2b.models.augment import Augmented
from pdebench_c2b.models.base import Regressor, State, checked_prediction, part, prefixed
from pdebench_c2b.models.search import Searched
from pdebench_c2b.models.symmetries import pack, unpack
from pdebench_c2b.problems.physics import Physics
from pdebench_c2b.results.records import DatasetRecord
from pdebench_c2b.runtime.files import PathLike, as_path, existing_file, output_file

FORMAT_VERSION = 2
_METADATA_KEY = "pdebench_c2b"  # one key, as safetensors writes several in a random order
_SAME_PREDICTION = 1e-3  # allows for single precision on another device


class Training(msgspec.Struct, frozen=True):
    """One fit or fine-tuning. `version` is that of the model's code."""

    version: str
    data: DatasetRecord
    n: int
    seed: int
    noise: float
    label_noise: float

    @property
    def draw(self) -> tuple[int, int, float, float]:
        """What picks the samples and their noise."""
        return self.n, self.seed, self.noise, self.label_noise


class _Header(msgspec.Struct):
    model: str
    settings: dict[str, Any]
    history: tuple[Training, ...]
    provenance: Provenance
    axes: dict[str, tuple[str, ...]]
    package_version: str = __version__
    is_users: bool = False
    state: Any = None
    """The model's `state_dict`, with a reference in place of each array."""


@dataclass(frozen=True)
class Checkpoint:
    """A trained model, and how it came to be."""

    name: str
    model: Any
    layout: Layout
    history: tuple[Training, ...]
    training_range: Array | None = None
    """The `observed_range` of the training set; None in older files."""
    probe: Array | None = None
    """For a user's model, observations on which a loaded copy must repeat its predictions."""

    @classmethod
    def planned(cls, spec: ModelSpec, samples: Dataset, training: Training) -> Self:
        """With a model that is still to be fitted to `samples`."""
        probe = None if spec.code is None else samples.observation[:2].copy()
        return cls(spec.name, spec.build(), samples.layout, (training,), samples.observed_range, probe)

    @property
    def regressor(self) -> Any:
        """The model without the augmentation or the search around it."""
        model = self.model
        while isinstance(model, Augmented | Searched):
            model = model.model
        return model

    def predict(self, observation: Array) -> Array:
        """Targets (sample, *mesh) for observations (sample, *sensors), with no check of their range."""
        with blamed_on(f"{self.name}.predict"):
            prediction = self.model.predict(observation)
        return checked_prediction(prediction, (len(observation), *self.layout.target_grid.shape))

    def save(self, path: PathLike, force: bool = False) -> Path:
        """Write it to `path`. A file with other content is replaced only with `force`."""
        content = self.content()
        with output_file(as_path(path), force) as temporary:
            temporary.write_bytes(content)
        return as_path(path)

    def content(self) -> bytes:
        """The bytes of its file. A user's model is refused unless they bring it back."""
        model, grids, arrays = self.regressor, self.layout.grids, State()
        require_savable(type(model), self.name)
        with blamed_on(f"{self.name}.state_dict"):
            state = _outline(model.state_dict(), "state", arrays)
        if isinstance(self.model, Augmented):
            arrays |= prefixed("symmetries", pack(self.model.symmetries))
        if self.training_range is not None:
            arrays["training_range"] = self.training_range
        if self.probe is not None:
            arrays["probe.observation"] = self.probe
            first, second = (self.predict(self.probe.copy()) for _ in range(2))
            if _agree(first, second):  # one that draws as it predicts cannot be checked
                arrays["probe.prediction"] = first
        for role, grid in grids.items():
            if grid.mask is not None:
                arrays[f"{role}_mask"] = grid.mask
            for axis in grid.axes:
                arrays |= prefixed(f"{role}.{axis.name}", {"points": axis.points, "weights": axis.weights})
        arrays = {name: np.array(values, order="C") for name, values in arrays.items()}
        axes = {role: grid.names for role, grid in grids.items()}
        described = _Header(
            self.name, as_json(settings_of(model)), self.history, self.layout.provenance, axes
        )
        described.is_users, described.state = self.probe is not None, state
        if described.is_users:
            StoredCheckpoint(described, arrays, self.layout).restored(
                type(model), getattr(model, "physics", None)
            )
        header = msgspec.json.encode(described).decode()
        metadata = {"format_version": FORMAT_VERSION, "checksum": _checksum(header, arrays), "header": header}
        return safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(metadata)})


def require_savable(cls: type, name: str) -> None:
    """Refuse a model class that cannot give and take its state."""
    if not all(hasattr(cls, method) for method in ("state_dict", "load_state_dict")):
        raise BenchError(
            f"{name} cannot be kept; give it the methods state_dict() and load_state_dict(state), "
            "or wrap a torch module in from_torch."
        )


def load_checkpoint(
    path: PathLike, model: ModelLike | None = None, problem: ProblemLike | None = None
) -> Checkpoint:
    """Read a checkpoint of any released format. The file never chooses code to run.

    So name your own `model`, and your own `problem` if the model needs its equation.
    """
    stored = StoredCheckpoint.read(path)
    header, name = stored.header, stored.header.model
    if header.is_users and model is None:
        raise BenchError(f"{path} holds your model {name}; name its class, as in --model FILE.py:Class.")
    spec = None if model is None else ModelSpec.of(model)
    if spec and not header.is_users and spec.name != name:
        raise BenchError(f"{path} holds the built-in model {name}; leave --model out.")
    for key, value in as_json(spec.settings if spec else {}).items():
        if header.settings.get(key) != value and not isinstance(value, dict):
            raise BenchError(
                f"{path} was trained with {key}={header.settings.get(key)}; name the class without settings."
            )
    if header.is_users and spec:
        require_savable(cls := spec.cls, spec.name)
    elif "symmetries" in header.settings:
        from pdebench_c2b.models.released import SymmetricBlend as cls
    elif name in MODELS.built_in:  # only these are looked up, so a file cannot make us import anything
        cls = MODELS.find(name).cls
    else:
        raise BenchError(f"{path} holds the model {name!r}, which this release lacks; upgrade pdebench-c2b.")
    source, knows_the_pde = header.provenance, getattr(cls, "knows_the_pde", False)
    equation = problem_of(source, listed(problem))
    if knows_the_pde and equation is None and source.origin == "generated":
        raise BenchError(
            f"{name} needs the equation of {source.problem} (version {source.problem_version}); "
            "name that problem as --problem FILE.py:Class."
        )
    return stored.restored(cls, Physics(equation, source.mesh) if knows_the_pde and equation else None)


@dataclass(frozen=True)
class StoredCheckpoint:
    """What a checkpoint's file holds, before any model is built from it."""

    header: _Header
    arrays: State
    layout: Layout

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Refuses a file that does not match its checksum."""
        path = existing_file(path)
        require_memory(2 * path.stat().st_size, f"Loading {path}", "use a machine with more")
        try:
            with safe_open(path, framework="numpy") as file:
                metadata = json.loads((file.metadata() or {})[_METADATA_KEY])
                check_format_version(path, metadata["format_version"], FORMAT_VERSION)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if (
                metadata["checksum"] != _checksum(metadata["header"], arrays)
                or metadata["format_version"] < 1
            ):
                raise ValueError("its content does not match its checksum")
            header = msgspec.json.decode(metadata["header"], type=_Header)
            sensors, mesh = (
                Grid(
                    *(Axis(name, **part(f"{role}.{name}", arrays)) for name in header.axes[role]),
                    mask=arrays.get(f"{role}_mask"),
                )
                for role in ("observation", "target")
            )
            return cls(header, arrays, Layout(header.provenance, sensors, mesh, (), header.history[-1].n, 0))
        except BenchError:
            raise
        except (SafetensorError, LookupError, ValueError, TypeError, AttributeError) as error:
            raise BenchError(
                f"{path} is damaged or is not a checkpoint ({error}); train the model again."
            ) from error

    @property
    def is_augmented(self) -> bool:
        return bool(part("symmetries", self.arrays))

    def restored(self, cls: type, physics: Physics | None) -> Checkpoint:
        """A model of the class `cls` with this state. One of format version 1 is migrated to predict as it did."""
        header, arrays, settings = self.header, self.arrays, self.header.settings
        state = part("state", arrays) if header.state is None else _filled_in(header.state, arrays)
        if header.model == "fno" and "padding" not in state:
            axes = len(header.axes["target"])
            settings = settings | {"modes": settings["modes"] or {1: 32, 2: 12}.get(axes, 8)}
            state = state | {"padding": np.zeros(axes, dtype=int), "odd_shift": np.array(1)}
        model: Any = configure(cls, settings, header.model)
        if isinstance(model, Regressor):
            model.layout = self.layout
        if physics is not None:
            model.physics = physics
        with blamed_on(f"{header.model}.load_state_dict"):
            model.load_state_dict(state)
        if self.is_augmented:
            model = Augmented(model, unpack(part("symmetries", arrays)))
            model.layout = self.layout
        probe = arrays.get("probe.observation")
        checkpoint = Checkpoint(
            header.model, model, self.layout, header.history, arrays.get("training_range"), probe
        )
        expected = arrays.get("probe.prediction")
        if (
            probe is not None
            and expected is not None
            and not _agree(checkpoint.predict(probe.copy()), expected)
        ):
            raise BenchError(
                f"With its saved state, {cls.__name__} does not repeat the predictions of {header.model}. "
                "Name the class that was trained, and make state_dict hold all that predict needs."
            )
        return checkpoint


def _outline(value: Any, name: str, arrays: State) -> Any:
    """`value` as JSON. Each array or tensor in it moves to `arrays`, and leaves its name behind."""
    is_tensor = "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
    if is_tensor or isinstance(value, np.ndarray | np.generic):
        values = value.numpy(force=True) if is_tensor else np.asarray(value)
        if values.dtype.kind in "biuf" or values.dtype == np.complex64:
            arrays[name := name + "'" * (name in arrays)] = values
            return {"tensor" if is_tensor else "array": name}
    elif isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _outline(each, f"{name}.{key}", arrays) for key, each in value.items()}}
    elif isinstance(value, list | tuple):
        items = [_outline(each, f"{name}.{index}", arrays) for index, each in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    elif isinstance(value, str | int | float | None):
        return {"plain": json.dumps(value)}  # as text, which keeps infinity
    raise BenchError(
        f"A checkpoint cannot hold the {getattr(value, 'dtype', type(value).__name__)} in {name}; state_dict may "
        "return real arrays, tensors, numbers and text, in lists and in dicts with text keys."
    )


def _filled_in(outline: dict[str, Any], arrays: State) -> Any:
    """The inverse of `_outline`."""
    ((kind, content),) = outline.items()
    if kind == "dict":
        return {key: _filled_in(each, arrays) for key, each in content.items()}
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(_filled_in(each, arrays) for each in content)
    if kind == "tensor":
        import torch

        return torch.tensor(arrays[content])
    return arrays[content].copy() if kind == "array" else json.loads(content)


def _agree(ours: Array, theirs: Array) -> bool:
    return bool(np.abs(ours - theirs).max() <= _SAME_PREDICTION * np.abs(theirs).max())


def _checksum(header: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, values in sorted(arrays.items()):
        digest.update(f"{name}{values.dtype}{values.shape}".encode() + values.tobytes())
    return digest.hexdigest()
