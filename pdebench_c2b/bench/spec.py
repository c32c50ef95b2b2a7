"""A model as a user names it: `ridge`, `c2bnet(d_low=20)`, `my_model.py:MyModel`, or a class."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

from pdebench_c2b.errors import BenchError, blamed_on
from pdebench_c2b.models import MODELS
from pdebench_c2b.models.base import Model
from pdebench_c2b.settings import changed_settings, configure, parse_assignments, settings_of
from pdebench_c2b.source import source_digest

ModelLike: TypeAlias = str | type | Mapping[str, Any] | Model
"""A mapping holds `name` and the settings."""

Device = Literal["auto", "cpu", "cuda"]
TrainingRecipe = Literal["tuned", "plain"]


@dataclass(frozen=True)
class ModelSpec:
    name: str
    cls: type
    settings: dict[str, Any]
    """Those that differ from the defaults; `version` covers the defaults."""
    version: str
    device: Device = "auto"

    @classmethod
    def of(cls, model: ModelLike, recipe: TrainingRecipe = "tuned", device: Device = "auto") -> Self:
        reference, settings = _split(model)
        plugin = MODELS.find(reference)
        for method in "fit", "predict":
            if not callable(getattr(plugin.cls, method, None)):
                raise BenchError(f"{plugin.name} is not a model: it has no method {method}.")
        with blamed_on(f"Building {plugin.name} without arguments"):
            if recipe != "tuned" and "recipe" in settings_of(plugin.cls()):
                settings = {"recipe": recipe} | settings
            changed = changed_settings(configure(plugin.cls, settings, plugin.name))
        spec = cls(plugin.name, plugin.cls, changed, source_digest(plugin), device)
        spec.build()
        return spec

    def build(self) -> Any:
        model = self.cls(**self.settings)
        if hasattr(model, "use_device"):
            model.use_device(self.device)
        return model


def _split(model: ModelLike) -> tuple[str | type, dict[str, Any]]:
    if isinstance(model, Mapping):
        settings = {str(key).lower(): value for key, value in model.items()}
        if "name" not in settings:
            raise BenchError(f"The model {dict(model)} needs a name.")
        return settings.pop("name"), settings
    if isinstance(model, str):
        match = re.fullmatch(r"(.+?)\(([^()]*)\)\s*", model)
        return (match[1], parse_assignments(match[2].split(","))) if match else (model, {})
    if isinstance(model, type):
        return model, {}
    # Only a dataclass says what it was built with; anything else would be rebuilt without its arguments.
    if not settings_of(model):
        raise BenchError(f"Give a model as a name or a class, not as the object {model!r}.")
    return type(model), settings_of(model)
