"""A model as a user names it: `ridge`, `c2bnet(d_low=20)`, `my_model.py:MyModel`, or a class."""

import dataclasses
import importlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias, cast

from pdebench_c2b.core.errors import BenchError, blamed_on
from pdebench_c2b.core.settings import (
    as_json,
    changed_settings,
    configure,
    flag,
    instance_settings,
    parse_assignments,
    settings_of,
)
from pdebench_c2b.models import MODELS
from pdebench_c2b.models.base import Model
from pdebench_c2b.models.neural.base import Device, Recipe
from pdebench_c2b.runtime.fingerprint import Fingerprint, fingerprint

ModelLike: TypeAlias = str | type | Mapping[str, Any] | Model
"""A mapping holds `name` and the settings."""


@dataclass(frozen=True)
class ModelSpec:
    """All that a worker needs to build a model, and all that names it in a trial."""

    name: str
    cls: type
    settings: dict[str, Any]
    """Those that differ from the defaults; `version` covers the defaults."""
    version: str
    code: Fingerprint | None
    """Of a user's model; None for a built-in one."""
    device: Device = "auto"
    augment: bool = False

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
            changed = changed_settings(configure(plugin.cls, settings, plugin.name))
            as_json(changed)
            code = None if plugin.name in MODELS.built_in else fingerprint(plugin)
        version = code.version if code else str(cast(Any, plugin.cls).version)
        if flag("augment", augment):
            from pdebench_c2b.models.augment import VERSION

            version += f"+a{VERSION}"
        return cls(plugin.name, plugin.cls, changed, version, code, device, augment)

    def import_torch_if_used(self) -> None:
        """Before it is seeded and held to one thread, even if the model imports it only inside `fit`."""
        if hasattr(self.cls, "use_device") or (self.code and self.code.may_use_torch):
            importlib.import_module("torch")

    def build(self) -> Any:
        """A new, unfitted model on its device, wrapped in the augmentation if that was asked for."""
        model = self.cls(**self.settings)
        if hasattr(model, "use_device"):
            model.use_device(self.device)
        if not self.augment:
            return model
        from pdebench_c2b.models.augment import Augmented

        return Augmented(model)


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
