"""Find a problem or model class by name, as `file.py:Class`, as `module:Class`, or by entry point."""

import ast
import difflib
import importlib
import importlib.resources
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from pdebench_c2b.core.errors import BenchError, blamed_on


@dataclass(frozen=True)
class Plugin:
    """A problem or model class, with the name that its results carry."""

    name: str
    cls: type
    module: str
    """Where the user pointed, which is not `cls.__module__` for a class made by a function."""


@dataclass(frozen=True)
class Registry:
    """The classes of one `kind`, "problem" or "model". Nothing is imported until it is asked for.

    `built_in` maps each of our names to its `module:Class` inside `package`.
    """

    kind: str
    package: str
    built_in: dict[str, str]

    def find(self, asked: str | type) -> Plugin:
        """Import the class that a name, `file.py:Class` or `module:Class` stands for, or name a given class."""
        if isinstance(asked, type):
            return self._named(asked, asked.__name__, asked.__module__)
        if not isinstance(asked, str):
            raise BenchError(f"A {self.kind} is a name or a class, not {asked!r}.")
        if ":" in asked:
            cls, module = _load_class(asked.strip())
            return self._named(cls, asked.rpartition(":")[2].strip(), module)
        name = asked.strip().lower()
        if name in self.built_in:
            return Plugin(name, *_load_class(f"{self.package}.{self.built_in[name]}"))
        if location := self.installed().get(name):
            return Plugin(name, *_load_class(location))
        close = difflib.get_close_matches(name, self.names(), n=1)
        raise BenchError(
            f"Unknown {self.kind} {asked!r}"
            + (f" (did you mean {close[0]}?)" if close else "")
            + f". Choose from {', '.join(self.names())}, or give your own as FILE.py:Class."
        )

    def names(self) -> list[str]:
        """The built-in names, then the installed ones."""
        return list(dict.fromkeys([*self.built_in, *self.installed()]))

    def installed(self) -> dict[str, str]:
        """The name and `module:Class` of each entry point in the group `package`, such as `pdebench_c2b.models`."""
        from importlib.metadata import entry_points

        return {entry.name.lower(): entry.value for entry in entry_points(group=self.package)}

    def summary(self, name: str) -> str:
        """The first line of a built-in class's docstring."""
        return self.docstring(name).partition("\n")[0]

    def docstring(self, name: str) -> str:
        """That of a built-in class, read without importing it."""
        module, _, class_name = self.built_in[name].partition(":")
        source = (
            importlib.resources.files(self.package).joinpath(f"{module.replace('.', '/')}.py").read_bytes()
        )
        cls = next(node for node in ast.parse(source).body if getattr(node, "name", "") == class_name)
        return ast.get_docstring(cast(ast.ClassDef, cls)) or ""

    def _named(self, cls: type, class_name: str, module: str) -> Plugin:
        """One of our classes keeps its name however it was reached, and a user's class cannot take such a name."""
        location = f"{cls.__module__}:{cls.__name__}"
        for name, ours in self.built_in.items():
            if location == f"{self.package}.{ours}":
                return Plugin(name, cls, cls.__module__)
        # An inherited name would pass a subclass off as its parent.
        name = given if isinstance(given := vars(cls).get("name"), str) else class_name
        return Plugin(f"user-{name}" if name.lower() in self.built_in else name, cls, module)


def load_member(location: str, kind: str, is_kind: Callable[[object], bool]) -> tuple[Any, str]:
    """What `file.py:name` or `module:name` stands for, if it is of this `kind`, and the name of its module."""
    place, _, name = (part.strip() for part in location.rpartition(":"))
    with blamed_on(f"Loading {place}"):
        module = _run_file(Path(place)) if place.endswith(".py") else _import(place)
    if not is_kind(member := getattr(module, name, None)):
        others = [key for key, value in vars(module).items() if is_kind(value)]
        raise BenchError(f"{place} has no {kind} {name!r}; it has {', '.join(others) or 'none'}.")
    return member, module.__name__


def _load_class(location: str) -> tuple[type, str]:
    return load_member(location, "class", lambda member: isinstance(member, type))


def _import(name: str) -> ModuleType:
    if not name.startswith("pdebench_c2b.") and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # as under `python -m`
    return importlib.import_module(name)


def _run_file(path: Path) -> ModuleType:
    """Run the file as it is now: Python's import caches would miss an edit."""
    import cloudpickle

    path = path.expanduser().resolve()
    code = compile(path.read_bytes(), path, "exec")
    module = ModuleType(f"c2b_plugin_{secrets.token_hex(6)}")
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    sys.modules[module.__name__] = module
    exec(code, vars(module))
    cloudpickle.register_pickle_by_value(module)  # workers need no copy of the file
    return module
