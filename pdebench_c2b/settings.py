"""The settings of problems and models: dataclass fields, with their ranges in their annotations.

resolution: Annotated[int, Meta(ge=4, le=4096)] = 80
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from pdebench_c2b.errors import BenchError

T = TypeVar("T")


def _annotations(cls: type) -> dict[str, Any]:
    if not dataclasses.is_dataclass(cls):
        return {}
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}


def settings_of(owner: object) -> dict[str, Any]:
    return {key: getattr(owner, key) for key in _annotations(type(owner))}


def changed_settings(owner: object) -> dict[str, Any]:
    """The settings that differ from their defaults."""
    defaults = settings_of(type(owner)())
    return {key: value for key, value in settings_of(owner).items() if value != defaults[key]}


def validate_settings(owner: object) -> None:
    """Convert each setting to its annotated type, from text if need be, and check its range."""
    for key, annotation in _annotations(type(owner)).items():
        object.__setattr__(owner, key, _convert(key, getattr(owner, key), annotation))


def configure(cls: type[T], settings: Mapping[str, Any], name: str) -> T:
    """Build `cls` with `settings`, whose keys may be in any letter case."""
    annotations = _annotations(cls)
    keys = {_canonical(key): key for key in annotations}
    chosen = {}
    for typed, value in settings.items():
        key = keys.get(_canonical(typed))
        if key is None:
            known = f"its settings are {', '.join(annotations)}" if annotations else "it has none"
            raise BenchError(f"{name} has no setting {typed!r}; {known}.")
        chosen[key] = _convert(key, value, annotations[key])
    return cls(**chosen)


def choice(key: str, value: object, literal: Any) -> Any:
    """The member of a `Literal` that `value` spells, in any letter case."""
    choices = {_canonical(str(member)): member for member in get_args(literal)}
    if _canonical(str(value)) not in choices:
        raise BenchError(f"{key} must be one of {', '.join(map(str, choices.values()))}, not {value!r}.")
    return choices[_canonical(str(value))]


def _canonical(key: str) -> str:
    return str(key).strip().lower().replace("-", "_")


def _convert(key: str, value: Any, annotation: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if get_origin(annotation) is Literal:
        return choice(key, value, annotation)
    try:
        converted = msgspec.convert(_as_number(value, annotation), annotation, strict=False)
    except msgspec.ValidationError as error:
        raise BenchError(f"{key} cannot be {value!r}: {error}.".replace("Expected", "expected")) from None
    if isinstance(converted, float) and not math.isfinite(converted):
        raise BenchError(f"{key} must be a finite number, not {value!r}.")
    return converted


def _as_number(value: Any, annotation: Any) -> Any:
    """People type ".5" and "+2", which are not JSON numbers."""
    if isinstance(value, str) and float in (annotation, *get_args(annotation)):
        try:
            return float(value)
        except ValueError:
            pass
    return value


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Settings typed as KEY=VALUE."""
    settings: dict[str, str] = {}
    for assignment in filter(str.strip, assignments):
        key, equals, value = (text.strip() for text in assignment.partition("="))
        if not equals or not key:
            raise BenchError(f"Write a setting as KEY=VALUE, not {assignment!r}.")
        if settings.setdefault(_canonical(key), value) != value:
            raise BenchError(f"{key} is set twice, to {settings[_canonical(key)]} and {value}; keep one.")
    return settings
