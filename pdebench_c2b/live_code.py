"""Describe a user's class as it is in memory, in plain values that are the same in every process.

A file's text misses what is decided at run time: a closure, a global, a class attribute that a loop sets.
"""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import re
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_ADDRESSES = re.compile(r"0x[0-9a-fA-F]+|c2b_plugin_\w+")


class LiveCode:
    """Follows functions, classes and objects from the modules that `is_followed` accepts, and names the rest."""

    def __init__(self, is_followed: Callable[[str], bool]) -> None:
        self._is_followed = is_followed
        self._seen: dict[int, object] = {}
        self.modules: set[str] = set()
        """Those that the code comes from, refers to or imports."""

    def describe(self, value: Any) -> object:
        if isinstance(value, str | bytes | int | float | None):
            return value
        if isinstance(value, tuple | frozenset) or id(value) not in self._seen:
            self._seen[id(value)] = value  # kept, so that its id is not reused
            return self._contents(value)
        return "seen", getattr(value, "__qualname__", "")

    def _each(self, values: Iterable[Any]) -> list[object]:
        return [self.describe(value) for value in values]

    def _contents(self, value: Any) -> object:
        if isinstance(value, Mapping):
            return self._each(value.items())
        if isinstance(value, list | tuple):
            return self._each(value)
        if isinstance(value, set | frozenset):
            return self._each(sorted(value, key=repr))
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return "module"
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, functools.partial):
            return self._each([value.func, value.args, value.keywords])
        for wrapped in (
            "__func__",
            "fget",
            "func",
            "py_func",
            "__wrapped__",
        ):  # methods, properties, decorators
            if inspect.isfunction(inner := getattr(value, wrapped, None)):
                return self._each([inner, getattr(value, "__self__", None)])
        return self._object(value)

    def _class(self, cls: type) -> object:
        if not self._is_followed(cls.__module__):
            return cls.__qualname__
        self.modules.add(cls.__module__)
        members = {
            name: member
            for name, member in sorted(vars(cls).items())
            if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
        }
        return cls.__qualname__, self._each([cls.__bases__, members])

    def _function(self, function: FunctionType) -> object:
        home = function.__globals__.get("__name__", "")
        if not self._is_followed(home):
            return function.__qualname__, self.describe(getattr(function, "__wrapped__", None))
        self.modules.add(home)
        steps = list(_instructions(function.__code__))
        self.modules |= {name for operation, name in steps if operation == "IMPORT_NAME" and name}
        names = sorted(
            {name for operation, name in steps if operation.startswith("LOAD_") and isinstance(name, str)}
        )
        read = [
            function.__globals__[name]
            for operation, name in steps
            if operation == "LOAD_GLOBAL" and name in function.__globals__
        ]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                read.append(cell.cell_contents)
        modules = [each for each in read if isinstance(each, ModuleType) and self._is_followed(each.__name__)]
        read += [vars(module)[name] for module in modules for name in names if name in vars(module)]
        return self._each([steps, function.__defaults__, function.__kwdefaults__, read])

    def _object(self, value: Any) -> object:
        if hasattr(value, "named_modules"):  # torch
            layers = [
                (place, type(layer), {key: each for key, each in vars(layer).items() if key[0] != "_"})
                for place, layer in value.named_modules()
            ]
            return self._each([layers, value.state_dict()])
        if hasattr(value, "get_params"):  # scikit-learn
            return self._each([type(value), value.get_params(deep=False)])
        if hasattr(value, "__array__"):
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            return (
                self.describe(array.tolist())
                if array.dtype == object
                else (array.shape, hashlib.sha256(array.tobytes()).hexdigest())
            )
        is_record = dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace | Namespace)
        if hasattr(value, "__dict__") and (is_record or self._is_followed(type(value).__module__)):
            return self._each([type(value), vars(value)])
        return _ADDRESSES.sub("", repr(value))


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """What the code does, without its line numbers and docstring."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        elif step.opname != "NOP":
            yield step.opname, step.argval
