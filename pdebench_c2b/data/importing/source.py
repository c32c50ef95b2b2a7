"""A file, folder or mapping, and the arrays that keys name in it."""

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

from pdebench_c2b.data.importing.formats import SUFFIXES, open_path
from pdebench_c2b.data.importing.in_memory import open_value
from pdebench_c2b.data.importing.keys import split_key
from pdebench_c2b.data.importing.selection import Selection
from pdebench_c2b.data.importing.stored import Group, Node, Stored, reading
from pdebench_c2b.data.importing.tables import TableOptions
from pdebench_c2b.errors import BenchError
from pdebench_c2b.files import PathLike, as_path

SourceLike: TypeAlias = PathLike | Mapping[str, Any]
Key: TypeAlias = PathLike

_LISTED_ARRAYS, _LISTED_DEPTH = 40, 6


class Source:
    """In a file that is one bare array (CSV, .npy), a key names that file or another like it."""

    def __init__(self, source: SourceLike, tables: TableOptions, stack: ExitStack) -> None:
        self._tables, self._stack = tables, stack
        self.path = None if isinstance(source, Mapping) else as_path(source)
        self.label = str(self.path or "the given arrays")
        self.name = "memory" if self.path is None else self.path.absolute().name
        self._root = open_value(source) if self.path is None else open_path(self.path, tables, stack)

    @property
    def is_bare(self) -> bool:
        return isinstance(self._root, Stored)

    def select(self, key: Key | None, option: str) -> Selection:
        """The array that `key` names. Without a name, it is the only one."""
        if not isinstance(key, str | os.PathLike | None):
            raise BenchError(f"{option} must be the name of an array, not {key!r}.")
        key = os.fspath(key or "")
        name, index = split_key(key)
        if isinstance(self._root, Stored):
            return self._select_file(name, index, option)
        if index and self.holds(key):
            name, index = key, ""  # the brackets are part of the name
        if not name:
            arrays = list(itertools.islice(_walk(self._root), 2))
            if len(arrays) != 1:
                raise BenchError(f"Choose an array with {option}; {self._contents()}.")
            name = arrays[0][0]
        label = f"{name + index!r} in {self.label}"
        with reading(label):
            found = _find(self._root, name)
        if not isinstance(found, Stored):
            raise BenchError(f"{option} {name!r} names no array; {self._contents()}.")
        return Selection.of(found, index, name + index, label)

    def holds(self, name: str) -> bool:
        with reading(self.label):
            return _find(self._root, name) is not None

    def is_itself(self, name: str) -> bool:
        """Whether `name` stands for the bare array of this file."""
        if self.path is None or not self.is_bare:
            return False
        return name in ("", self.path.stem) or self._files_named(name) == {self.path.resolve()}

    def _files_named(self, name: str) -> set[Path]:
        places = as_path(name), Path(self.label).parent / name
        return {place.resolve() for place in places if os.path.isfile(place)}  # noqa: PTH113

    def _select_file(self, name: str, index: str, option: str) -> Selection:
        if self.is_itself(name) and isinstance(self._root, Stored):
            return Selection.of(self._root, index, self.name + index, self.label + index)
        files = sorted(self._files_named(name))
        if not files:
            raise BenchError(f"{self.label} is one bare array, so {option} names a file; there is no {name}.")
        if len(files) > 1:
            raise BenchError(f"{option} {name} could be {files[0]} or {files[1]}; give its full path.")
        return Source(files[0], self._tables, self._stack).select(index, f"a folder as SOURCE and {option}")

    def _contents(self) -> str:
        arrays = list(itertools.islice(_walk(self._root), _LISTED_ARRAYS + 1))
        listing = [f"{name} {shape}" for name, shape in arrays[:_LISTED_ARRAYS]]
        listing += ["…"] * (len(arrays) > _LISTED_ARRAYS)
        return f"the keys of {self.label} are {', '.join(listing) or 'none'}"


def _find(node: Node, name: str) -> "Node | None":
    if isinstance(node, Stored):
        return None
    if member := _member(node, name):
        return node[member]()
    head, _, rest = name.strip("/").partition("/")
    if not (member := _member(node, head)):
        return None
    return _find(node[member](), rest) if rest else node[member]()


def _member(group: Group, name: str) -> str | None:
    """A file in a folder may be named without its suffix."""
    if name in group:
        return name
    files = [each for each in group if each.startswith(name) and each[len(name) :].lower() in SUFFIXES]
    return files[0] if name and len(files) == 1 else None


def _walk(node: Node, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    """Each array's key and shape."""
    if isinstance(node, Stored) or depth > _LISTED_DEPTH:  # groups can contain themselves
        yield prefix, node.shape if isinstance(node, Stored) else "(group)"
        return
    for name, opened in node.items():
        key = f"{prefix}/{name}" if prefix else name
        try:
            with reading(key):
                member = opened()
        except BenchError:
            yield key, "(cannot be imported)"
        else:
            yield from _walk(member, key, depth + 1)
