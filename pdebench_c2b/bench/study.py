"""A study's description, from arguments or a TOML file."""

import dataclasses
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from pdebench_c2b.bench.model_spec import ModelLike
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.limits import MAX_SAMPLES, MAX_SEEDS, listed, noise_level, share, whole_number
from pdebench_c2b.core.settings import choice, flag
from pdebench_c2b.data.simulation import ProblemLike
from pdebench_c2b.models.neural.base import Recipe
from pdebench_c2b.results.predictions import MetricLike
from pdebench_c2b.results.records import Keep
from pdebench_c2b.runtime.files import PathLike, as_path, existing_file

T = TypeVar("T")
OneOrMore: TypeAlias = T | Iterable[T] | None

_LISTS = "models", "problems", "datasets", "mesh", "sizes", "noise", "test_noise", "missing", "outliers"
_SINGULARS = {"model": "models", "problem": "problems", "dataset": "datasets", "size": "sizes"}


@dataclass(frozen=True)
class Study:
    """Every model on every dataset, at each size, noise level and seed."""

    models: OneOrMore[ModelLike] = None
    problems: OneOrMore[ProblemLike] = None
    datasets: OneOrMore[PathLike] = None
    mesh: OneOrMore[int] = None
    sizes: OneOrMore[int] = None
    seeds: int = 5
    noise: OneOrMore[float] = None
    label_noise: float = 0.0
    recipe: Recipe = "tuned"
    augment: bool = False
    test_dataset: PathLike | None = None
    settings: Mapping[str, Any] | None = None
    data_seed: int = 0
    train: int | None = None
    test: int | None = None
    test_noise: OneOrMore[float] = None
    missing: OneOrMore[float] = None
    outliers: OneOrMore[float] = None
    keep: OneOrMore[Keep] = None
    time_limit: float | None = None
    metric: MetricLike | None = None
    """What the leaderboard shows."""

    def __post_init__(self) -> None:
        lists = {key: listed(getattr(self, key)) for key in _LISTS if getattr(self, key) is not None}
        if empty := [key for key, values in lists.items() if not values]:
            raise BenchError(f"The list of {empty[0]} is empty; add to it, or leave it out for the default.")
        clean = lists | {
            "sizes": [whole_number("A size", n, 1, MAX_SAMPLES) for n in lists.get("sizes", [])] or None,
            "seeds": whole_number("seeds", self.seeds, 1, MAX_SEEDS),
            "noise": [noise_level("noise", level) for level in lists.get("noise", [])] or None,
            "label_noise": noise_level("label_noise", self.label_noise),
            "test_noise": [noise_level("test_noise", level) for level in lists.get("test_noise", [])] or None,
            **{
                key: [share(key, level) for level in lists.get(key, [])] or None
                for key in ("missing", "outliers")
            },
            "keep": _kinds(self.keep),
            "recipe": choice("recipe", self.recipe, Recipe),
            "augment": flag("augment", self.augment),
        }
        for key in "train", "test":
            if getattr(self, key) is not None:
                whole_number(key, getattr(self, key), 1, MAX_SAMPLES)
        limit = self.time_limit
        if limit is not None and (
            isinstance(limit, bool) or not isinstance(limit, Real) or not 0 < limit <= 1e9
        ):
            raise BenchError(
                f"time_limit must be a number of seconds above 0 and at most 1e9, not {limit!r}."
            )
        for key, value in clean.items():
            object.__setattr__(self, key, value)


def _kinds(keep: OneOrMore[Keep]) -> list[Keep]:
    words = [word for each in listed(keep) for word in re.split(r"[,;\s]+", str(each)) if word]
    return listed(choice("keep", word, Keep) for word in words)


def read_studies(path: PathLike, overrides: Mapping[str, Any]) -> list[Study]:
    """Top-level keys describe a study. Each `[[sweep]]` table is a study of its own that inherits them."""
    path = existing_file(path)
    try:
        shared = _fields(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
        tables = [_fields(table, path.parent) for table in listed(shared.pop("sweep", None))] or [{}]
        if any("sweep" in table for table in tables):
            raise BenchError("a [[sweep]] cannot hold another.")
        if not shared and not all(tables):
            raise BenchError('nothing is set; give at least one key, such as models = ["ridge"].')
        return [Study(**_merged(shared, table, overrides)) for table in tables]
    except UnicodeDecodeError:
        raise BenchError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise BenchError(f"{path} is not valid TOML: {error}.") from None
    except BenchError as error:
        raise BenchError(f"In {path}: {error}") from None


def _merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers override earlier ones, and problem settings do so one key at a time."""
    merged: dict[str, Any] = {}
    for layer in layers:
        settings = [each.get("settings") for each in (merged, layer)]
        merged |= layer
        if isinstance(settings[0], Mapping) and isinstance(settings[1], Mapping):
            merged["settings"] = {**settings[0], **settings[1]}
    return merged


def _fields(table: object, folder: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise BenchError("write each study as a [[sweep]] table.")
    known = [field.name for field in dataclasses.fields(Study)]
    fields: dict[str, Any] = {}
    for typed, value in table.items():
        key = typed.lower().replace("-", "_")
        key = _SINGULARS.get(key, key)
        if key not in [*known, "sweep"]:
            raise BenchError(f"there is no key {typed!r}; the keys are {', '.join(known)}.")
        if key in fields:
            raise BenchError(f"{key} is given twice; keep one.")
        fields[key] = value
    # Paths start at the study file, so that it runs from any folder.
    for key in fields.keys() & {"models", "problems"}:
        fields[key] = [_beside(folder, item) for item in listed(fields[key])]
    if "metric" in fields:
        fields["metric"] = _beside(folder, fields["metric"])
    if "datasets" in fields:
        fields["datasets"] = [folder / as_path(item) for item in listed(fields["datasets"])]
    if "test_dataset" in fields:
        fields["test_dataset"] = folder / as_path(fields["test_dataset"])
    return fields


def _beside(folder: Path, plugin: Any) -> Any:
    if isinstance(plugin, dict):
        return {
            key: _beside(folder, value) if key.lower() == "name" else value for key, value in plugin.items()
        }
    return str(folder / as_path(plugin)) if isinstance(plugin, str) and ".py:" in plugin else plugin
