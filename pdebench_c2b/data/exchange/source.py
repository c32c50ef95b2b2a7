"""A file, folder or mapping, and the arrays that keys name in it."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.exchange import formats
from pdebench_c2b.data.exchange.formats import Node, UnreadableError, reading
from pdebench_c2b.data.exchange.samples import Samples
from pdebench_c2b.data.exchange.tables import TableOptions
from pdebench_c2b.runtime.console import notify
from pdebench_c2b.runtime.files import PathLike, as_path

SourceLike: TypeAlias = PathLike | Mapping[str, Any]
Key: TypeAlias = PathLike

_LISTED_ARRAYS, _LISTED_DEPTH = 40, 6
_SUFFIX = f"(?i:{'|'.join(map(re.escape, formats.SUFFIXES))})?"


def split_key(key: Key | None) -> tuple[str, str]:
    """`u[:, 0]` as `u` and `[:, 0]`. Either may be empty."""
    name, *index = re.split(r"\s*(\[[^\[\]]*\])$", os.fspath(key or "").strip())
    return name, "".join(index)


class Source:
    """What an import reads: a file, a folder or a mapping of arrays.

    A file that is one bare array (CSV, .npy) has no names inside, so there a key names that file or another.
    `label` is for messages, and `name`, which has no folders, for provenance. `arrays` stand for a folder's files.
    """

    def __init__(
        self, source: SourceLike, tables: TableOptions, arrays: Mapping[str, Any] | None = None
    ) -> None:
        self._tables = tables
        self.path = None if isinstance(source, Mapping) else as_path(source)
        self.label = str(self.path or "the given arrays")
        self.name = "memory" if self.path is None else self.path.absolute().name
        is_given = self.path is None or arrays is not None
        self._root = (
            formats.open_value(arrays or source)
            if is_given
            else formats.open_path(as_path(self.label), tables)
        )
        self.is_bare = isinstance(self._root, xr.DataArray)

    def select(self, key: Key | None, option: str) -> Samples:
        """The array that `key` names, unread. Without a name, it is the only one; with `*`, the matches are stacked.

        `option` is the command's option that gave the key, for messages.
        """
        if not isinstance(key, str | os.PathLike | None):
            raise BenchError(f"{option} must be the name of an array, not {key!r}.")
        name, index = split_key(key)
        if self.is_bare and not self.is_itself(name):
            return Source(self._file(name, option), self._tables).select(index, option)
        if index and self.holds(name + index):
            name, index = name + index, ""  # the brackets are part of the name
        if not name and len(arrays := list(islice(self._walk(self._root), 2))) == 1:
            name = arrays[0][0]
        name = "" if self.is_bare else name
        array = self._stacked(name, option) if "*" in name else self._array(name, option)
        if remark := array.encoding.pop("remark", None):
            notify(remark)
        label = self.label + index if self.is_bare else f"{name + index!r} in {self.label}"
        return Samples.of(array, index, (name or self.name) + index, label)

    def holds(self, name: str) -> bool:
        """Whether a key without an index names or matches anything here."""
        with reading(self.label):
            return any(_matches(self._root, name))

    def is_itself(self, name: str) -> bool:
        """Whether `name` stands for the bare array of this file."""
        if self.path is None or not self.is_bare:
            return False
        return name in ("", self.path.stem) or self._files_named(name) == [self.path.resolve()]

    def _files_named(self, name: str) -> list[Path]:
        places = as_path(name), Path(self.label).parent / name
        return sorted({place.resolve() for place in places if os.path.isfile(place)})  # noqa: PTH113

    def _file(self, name: str, option: str) -> Path:
        if not (files := self._files_named(name)):
            raise BenchError(f"{self.label} is one bare array, so {option} names a file; there is no {name}.")
        if len(files) > 1:
            raise BenchError(f"{option} {name} could be {files[0]} or {files[1]}; give its full path.")
        return files[0]

    def _array(self, key: str, option: str) -> xr.DataArray:
        with reading(f"{key!r} in {self.label}"):
            if isinstance(found := _find(self._root, key), xr.DataArray):
                return found
        listed = [f"{name} {shape}" for name, shape in islice(self._walk(self._root), _LISTED_ARRAYS)]
        keys = ", ".join(listed + ["…"] * (len(listed) == _LISTED_ARRAYS)) or "none"
        fault = f"{option} {key!r} names no array" if key else f"Choose an array with {option}"
        raise BenchError(f"{fault}; the keys of {self.label} are {keys}.")

    def _stacked(self, pattern: str, option: str) -> xr.DataArray:
        """One sample for each match, in natural order, labelled by what its stars stand for."""
        with reading(self.label):
            matches = sorted(_matches(self._root, pattern), key=lambda match: natural(match[1]))
        keys, labels = zip(*matches or [(pattern, "")], strict=True)
        first = self._array(keys[0], option)

        def frame(array: xr.DataArray) -> object:
            return array.dims, array.shape, array.dtype.kind == "c", [*map(list, array.indexes.values())]

        def columns(array: xr.DataArray) -> list[str]:
            return array["dim_1_label"].to_numpy().tolist() if "dim_1_label" in array.coords else []

        def member(key: str, index: Any) -> Array:
            if frame(array := self._array(key, option)) != frame(first):
                raise BenchError(
                    f"{key!r} in {self.label} differs from {keys[0]!r}, of shape {first.shape}, in its shape, "
                    "type or coordinates; narrow the pattern, or import each mesh as a file of its own."
                )
            ours, theirs = columns(first), columns(array)
            if ours != theirs and sorted(ours) == sorted(set(theirs)):
                array = array.isel(dim_1=[theirs.index(name) for name in ours])
            return array.variable[index].to_numpy()

        def read(index: Any) -> Array:
            return np.stack([member(key, index[1:]) for key in keys[index[0]]])

        stack = formats.lazy_array((len(keys), *first.shape), first.dtype, read, ["match", *first.dims])
        scales = {dim: first[dim].variable for dim in first.indexes}
        return stack.assign_coords(scales, match_label=("match", list(labels)))

    def _walk(self, node: Node, key: str = "") -> Iterator[tuple[str, object]]:
        """Each array's key and shape. Damage is reported as such, as it may be why a key is missing."""
        if isinstance(node, xr.DataArray) or key.count("/") > _LISTED_DEPTH:  # groups can contain themselves
            yield key, getattr(node, "shape", "(group)")
            return
        for member, opened in node.items():
            name = f"{key}/{member}".lstrip("/")
            try:
                with reading(f"{name!r} in {self.label}"):
                    yield from self._walk(opened(), name)
            except UnreadableError:
                raise
            except BenchError:
                yield name, "(cannot be imported)"


def natural(text: str) -> list[Any]:
    """A key under which 2 sorts before 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", text))]


def _matches(node: Node, pattern: str) -> Iterator[tuple[str, str]]:
    """Each key that fits, with what its stars stand for. A file may be named without its suffix."""
    if isinstance(node, xr.DataArray):
        return
    head, _, rest = (pattern, "", "") if pattern in node else pattern.strip("/").partition("/")
    expression = re.compile("(.*?)".join(map(re.escape, head.split("*"))) + _SUFFIX)
    for name in [head] if head in node else node:
        if match := expression.fullmatch(name):
            for key, stars in _matches(node[name](), rest) if rest else [("", "")]:
                yield f"{name}/{key}" if key else name, "/".join(filter(None, [*match.groups(), stars]))


def _find(node: Node, key: str) -> "Node | None":
    """The one array or group that a key without stars names, or None."""
    while key and not isinstance(node, xr.DataArray):
        head, _, key = (key, "", "") if key in node else key.strip("/").partition("/")
        if len(names := [name for name, _ in _matches(node, head)]) != 1:
            return None
        node = node[names[0]]()
    return None if key else node
