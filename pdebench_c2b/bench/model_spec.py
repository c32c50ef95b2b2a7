"""A model as a user names it: `ridge`, `c2bnet(d_low=20)`, `my_model.py:MyModel`, or a class."""

import dataclasses
import importlib
import math
import random
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias, cast

import numpy as np

from pdebench_c2b.bench.metrics import has_relative_error, relative_errors
from pdebench_c2b.core.errors import BenchError, blamed_on
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import listed
from pdebench_c2b.core.settings import (
    as_json,
    changed_settings,
    configure,
    flag,
    instance_settings,
    parse_assignments,
    settings_of,
)
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.models import MODELS
from pdebench_c2b.models.base import Model
from pdebench_c2b.models.neural.base import Device, Recipe
from pdebench_c2b.models.search import MOST_CANDIDATES, Searched
from pdebench_c2b.runtime.fingerprint import Fingerprint, fingerprint

ModelLike: TypeAlias = str | type | Mapping[str, Any] | Model
"""A mapping holds `name` and the settings."""


@dataclass(frozen=True)
class ModelSpec:
    """All that a worker needs to build a model, and all that names it in a trial."""

    name: str
    cls: type
    settings: dict[str, Any]
    """Those that differ from the defaults; `version` covers the defaults. One that is searched is {"tune": values}."""
    version: str
    code: Fingerprint | None
    """Of a user's model; None for a built-in one."""
    device: Device = "auto"
    augment: bool = False
    knows_the_pde: bool = False

    @classmethod
    def of(
        cls,
        model: ModelLike,
        recipe: Recipe = "tuned",
        device: Device = "auto",
        augment: bool = False,
    ) -> Self:
        """Find and check a model. `recipe` applies if the model has that setting and does not give it itself."""
        asked, settings = _split(model)
        plugin = MODELS.find(asked)
        for method in "fit", "predict":
            if not callable(getattr(plugin.cls, method, None)):
                remedy = "; wrap a torch module in from_torch" * hasattr(plugin.cls, "named_modules")
                raise BenchError(f"{plugin.name} is not a model: it has no method {method}{remedy}.")
        with blamed_on(f"Building {plugin.name} without arguments"):
            if recipe != "tuned" and "recipe" in settings_of(plugin.cls()):
                settings = {"recipe": recipe} | settings
            searched = _searched(plugin.cls, settings, plugin.name)
            firsts = {key: (_candidates(value) or [value])[0] for key, value in settings.items()}
            configured: object = configure(plugin.cls, firsts, plugin.name)
            changed = changed_settings(configured) | searched
            as_json(changed)
            code = None if plugin.name in MODELS.built_in else fingerprint(plugin)
        version = code.version if code else str(cast(Any, plugin.cls).version)
        if flag("augment", augment):
            from pdebench_c2b.models.augment import VERSION

            version += f"+a{VERSION}"
        knows_the_pde = getattr(configured, "knows_the_pde", False) is True
        return cls(plugin.name, plugin.cls, changed, version, code, device, augment, knows_the_pde)

    def import_torch_if_used(self) -> None:
        """Before it is seeded and held to one thread, even if the model imports it only inside `fit`."""
        if hasattr(self.cls, "use_device") or (self.code and self.code.may_use_torch):
            importlib.import_module("torch")

    def build(self) -> Any:
        """A new, unfitted model on its device, wrapped in the search and the augmentation that were asked for."""
        candidates = {key: value["tune"] for key, value in self.settings.items() if _is_search(value)}
        model = self._bare({key: values[0] for key, values in candidates.items()})
        if candidates:
            model = Searched(self._candidate, candidates, _validation_error, model)
        if not self.augment:
            return model
        from pdebench_c2b.models.augment import Augmented

        return Augmented(model)

    def _bare(self, chosen: Mapping[str, Any]) -> Any:
        model = self.cls(**(self.settings | dict(chosen)))
        if hasattr(model, "use_device"):
            model.use_device(self.device)
        return model

    def _candidate(self, chosen: Mapping[str, Any], seed: int) -> Any:
        seed_everything(seed)  # so that the winner is the very model that its settings name
        return self._bare(chosen)


def tuned(model: ModelLike, **candidates: Any) -> dict[str, Any]:
    """`model`, with each given setting chosen from its list of values on a fifth of the training samples."""
    name, settings = _split(model)
    return {"name": name, **settings, **{key: {"tune": listed(values)} for key, values in candidates.items()}}


def seed_everything(seed: int) -> None:
    """Make a model repeatable even if it draws from the global generators."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _is_search(value: Any) -> bool:
    return isinstance(value, Mapping) and list(value) == ["tune"]


def _candidates(value: Any) -> list[Any]:
    """The values to search, written as "8|16" or {"tune": [8, 16]}; none for an ordinary setting."""
    if _is_search(value):
        if not (values := listed(value["tune"])):
            raise BenchError("A list of values to search is empty; add to it, or leave it out.")
        return values
    return [each.strip() for each in value.split("|")] if isinstance(value, str) and "|" in value else []


def _searched(cls: type, settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Each setting that has several candidates, under its own name, with their values checked."""
    lists = {typed: values for typed, value in settings.items() if (values := _candidates(value))}
    if (count := math.prod(map(len, lists.values()))) > MOST_CANDIDATES:
        raise BenchError(f"The search of {name} has {count} combinations; keep at most {MOST_CANDIDATES}.")
    firsts, searched = dict(settings) | {typed: values[0] for typed, values in lists.items()}, {}
    for typed, values in lists.items():
        built = [settings_of(configure(cls, firsts | {typed: value}, name)) for value in values]
        key = next((key for key in built[0] if any(each[key] != built[0][key] for each in built)), None)
        if key is not None:
            searched[key] = {"tune": listed(each[key] for each in built)}
    return searched


def _validation_error(prediction: Array, truth: Array, data: Dataset) -> float:
    counted = has_relative_error(truth, data.target_grid)
    if not counted.any():
        raise BenchError("The held-out targets are all zero, so they have no relative error; raise n.")
    return float(
        relative_errors(prediction[counted], truth[counted], data.target_grid)[data.provenance.metric].mean()
    )


def _split(model: ModelLike) -> tuple[str | type, dict[str, Any]]:
    if isinstance(model, Mapping):
        settings = {str(key).lower(): value for key, value in model.items()}
        if "name" not in settings:
            raise BenchError(f"The model {dict(model)} needs a name.")
        return settings.pop("name"), settings
    if isinstance(model, str):
        # A file's path may hold brackets of its own, and a value may hold commas inside brackets.
        match = re.fullmatch(r"((?:.*\.py:)?[^()]+)\((.*)\)\s*", model)
        return (
            (match[1], parse_assignments(re.split(r",(?![^(\[]*[)\]])", match[2]))) if match else (model, {})
        )
    if isinstance(model, type):
        return model, {}
    if not hasattr(model, "fit"):
        raise BenchError(f"A model is a name or a class, not {model!r}.")
    if hasattr(model, "get_params"):
        raise BenchError(f"Wrap a scikit-learn regressor, as in from_sklearn({model!r}).")
    if not dataclasses.is_dataclass(model):
        raise BenchError(
            f"Give the class {type(model).__name__}, not an object of it; only a dataclass has settings."
        )
    return type(model), instance_settings(model)
