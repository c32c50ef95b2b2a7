"""The settings of problems and models: dataclass fields, with their ranges in their annotations.

For example, `resolution: Annotated[int, Range(ge=4, le=4096)] = 80`.
"""

import ast
import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from pdebench_c2b.core.errors import BenchError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that a setting may take: at least `ge`, above `gt`, and at most `le`."""

    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    multiple_of: int | None = None


def configure(cls: type[T], settings: Mapping[str, Any], name: str) -> T:
    """Build `cls` with `settings`, whose keys may be in any case and values may be text. Errors call it `name`."""
    annotations = _annotations(cls)
    keys = {_canonical(key): key for key in annotations}
    chosen = {}
    for typed, value in settings.items():
        key = keys.get(_canonical(typed))
        if key is None:
            known = (
                f"its settings are {', '.join(annotations)}"
                if annotations
                else "it has none, as only the fields of a dataclass are settings"
            )
            raise BenchError(f"{name} has no setting {typed!r}; {known}.")
        chosen[key] = _convert(key, value, annotations[key])
    return cls(**chosen)


def validate_settings(owner: object) -> None:
    """Convert each setting in place to its annotated type, from text if need be, and check its range."""
    for key, annotation in _annotations(type(owner)).items():
        object.__setattr__(owner, key, _convert(key, getattr(owner, key), annotation))


def settings_of(owner: object) -> dict[str, Any]:
    """Every setting of a problem or model, with its value. Empty unless `owner` is a dataclass."""
    return {key: getattr(owner, key) for key in _annotations(type(owner))}


def changed_settings(owner: object) -> dict[str, Any]:
    """The settings that differ from their defaults. The class must build without arguments."""
    defaults = settings_of(type(owner)())
    return {key: value for key, value in settings_of(owner).items() if value != defaults[key]}


def instance_settings(owner: object) -> dict[str, Any]:
    """`changed_settings` of a user's object, which is refused if an `__init__` of its own may hide others."""
    if "__dataclass_fields__" not in vars(type(owner)) and "__init__" in vars(type(owner)):
        raise BenchError(
            f"Only a dataclass says what it was built with; make {type(owner).__name__} one, or give the class."
        )
    return changed_settings(owner)


def as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as they read back from JSON: sorted by key, with paths as text and tuples as lists."""

    def text(value: object) -> str:
        if isinstance(value, PurePath):
            return str(value)
        raise BenchError(f"A setting must be a number, text, path or list of those, not {value!r}.")

    return msgspec.json.decode(msgspec.json.encode(dict(settings), enc_hook=text, order="deterministic"))


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Settings typed as KEY=VALUE, with keys in lower case and values as text. A key may have one value only."""
    settings: dict[str, str] = {}
    for assignment in filter(str.strip, assignments):
        key, equals, value = (text.strip() for text in assignment.partition("="))
        if not equals or not key:
            raise BenchError(f"Write a setting as KEY=VALUE, not {assignment!r}.")
        if settings.setdefault(_canonical(key), value) != value:
            raise BenchError(f"{key} is set twice, to {settings[_canonical(key)]} and {value}; keep one.")
    return settings


def choice(key: str, value: object, literal: Any) -> Any:
    """The member of a `Literal` that `value` spells, in any letter case."""
    choices = {_canonical(str(member)): member for member in get_args(literal)}
    if _canonical(str(value)) not in choices:
        raise BenchError(f"{key} must be one of {', '.join(map(str, choices.values()))}, not {value!r}.")
    return choices[_canonical(str(value))]


def flag(key: str, value: object) -> bool:
    """Return `value` as a bool, or refuse it unless it is one: text such as "false" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise BenchError(f"{key} must be true or false, not {value!r}.")
    return bool(value)


def _annotations(cls: Any) -> dict[str, Any]:
    """The annotation of each of a class's settings. Only a dataclass has any."""
    if not dataclasses.is_dataclass(cls):
        return {}
    # Kept on the class, since a worker may lack the module whose names the annotations use.
    if "__settings__" not in vars(cls):
        hints = get_type_hints(cls, include_extras=True)
        found = {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}
        _require_declared(cls, found)
        type.__setattr__(cls, "__settings__", found)
    return vars(cls)["__settings__"]


def _require_declared(cls: Any, keys: Iterable[str]) -> None:
    """A dataclass ignores a subclass's plain attribute, and would run with the inherited default."""
    for key in keys:
        owner = next((each for each in cls.__mro__ if key in vars(each)), None)
        if owner and not ("__dataclass_fields__" in vars(owner) and key in inspect.get_annotations(owner)):
            raise BenchError(
                f"{owner.__name__}.{key} would be ignored; make the class a dataclass and annotate it, "
                f"as in `{key}: {type(vars(owner)[key]).__name__} = {vars(owner)[key]!r}`."
            )


def _canonical(key: str) -> str:
    return str(key).strip().lower().replace("-", "_")


def _convert(key: str, value: Any, annotation: Any) -> Any:
    """`value` as the type of `annotation`, or an error that names `key` if it is not one or is out of range."""
    if isinstance(value, np.generic):
        value = value.item()
    if get_origin(annotation) is Literal:
        return choice(key, value, annotation)
    try:
        converted = msgspec.convert(_as_typed(value, annotation), annotation, strict=False, dec_hook=_as_path)
    except (msgspec.ValidationError, TypeError) as error:
        raise BenchError(f"{key} cannot be {value!r}: {error}.".replace("Expected", "expected")) from None
    if isinstance(converted, float) and not math.isfinite(converted):
        raise BenchError(f"{key} must be a finite number, not {value!r}.")
    for kind in annotation, *get_args(annotation):  # the range of `Size | None` lies one level down
        for limits in getattr(kind, "__metadata__", ()):
            if isinstance(limits, Range) and converted is not None:
                _convert(key, converted, Annotated[type(converted), msgspec.Meta(**vars(limits))])
    return converted


def _as_typed(value: Any, annotation: Any) -> Any:
    """Read text that people type but that is not JSON, such as ".5", "+2" and "(3, 4)"."""
    kinds = {
        annotation,
        get_origin(annotation),
        *(each for each in get_args(annotation) if isinstance(each, type)),
    }
    if isinstance(value, str):
        with contextlib.suppress(ValueError, SyntaxError):
            if kinds & {list, tuple}:
                return ast.literal_eval(value)
            if float in kinds:
                return float(value)
    return value


def _as_path(kind: type, value: Any) -> Any:
    return Path(value) if kind is Path else value
