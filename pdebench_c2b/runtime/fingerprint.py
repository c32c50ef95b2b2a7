"""The version of a user's model or problem: the one that it declares, or a hash of its own files."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.runtime.plugins import Plugin

UNVERSIONED = "live"
"""The version of a class that no file defines, such as one in a notebook. Its trials are never reused."""


@dataclass(frozen=True)
class Fingerprint:
    """What a user's code says of itself, read without running it."""

    version: str
    is_declared: bool
    has_file: bool
    may_use_torch: bool


def fingerprint(plugin: Plugin) -> Fingerprint:
    """The class's own `version` if it has one. Otherwise, a hash of the syntax of its module and of its own imports.

    Its own are the modules of its package, or those that lie beside its file. Comments and docstrings do not count.
    """
    trees = dict(_own_trees(plugin))
    imported = {name.partition(".")[0] for tree in trees.values() for name in _imports(tree)}
    may_use_torch = not trees or "torch" in imported
    if (declared := vars(plugin.cls).get("version")) is not None:
        return Fingerprint(str(declared), True, bool(trees), may_use_torch)
    digest = hashlib.sha256(repr(sorted(repr(_outline(tree)) for tree in trees.values())).encode())
    return Fingerprint(digest.hexdigest()[:8] if trees else UNVERSIONED, False, bool(trees), may_use_torch)


def _own_trees(plugin: Plugin) -> Iterator[tuple[Path, ast.Module]]:
    module = sys.modules.get(plugin.module)
    home = Path(getattr(module, "__file__", None) or "").resolve()
    # A class that a function made depends on values that its file may not show.
    if not home.is_file() or home.suffix != ".py" or plugin.cls not in vars(module).values():
        return
    package = getattr(module, "__package__", None) or ""
    root = home.parents[package.count(".") + bool(package)]
    pending, seen = [(plugin.module, home)], {home}
    while pending:
        name, path = pending.pop()
        tree = ast.parse(path.read_bytes())
        _require_current(name, tree)
        yield path, _definitions(tree) if name == "__main__" else tree
        for each in _imports(tree, ".".join(path.relative_to(root).parent.parts)):
            if package and each.partition(".")[0] != package.partition(".")[0]:
                continue
            place = root.joinpath(*each.split("."))
            for file in {place.with_suffix(".py"), place / "__init__.py"} - seen:
                if file.is_file():
                    _require_imported_from(file, each, path)
                    seen.add(file)
                    pending.append((each, file))


def _imports(tree: ast.Module, package: str = "") -> Iterator[str]:
    """Every name that the code may import as a module. Relative ones start at `package`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _definitions(script: ast.Module) -> ast.Module:
    """A script's classes and functions, with the statements that set what they read. The rest only runs them."""

    def names(nodes: list[ast.stmt], kind: type) -> set[str]:
        found = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
        return {each.id for each in found if isinstance(each.ctx, kind)}

    defined: list[ast.stmt] = [
        node for node in script.body if isinstance(node, ast.ClassDef | ast.FunctionDef)
    ]
    read = names(defined, ast.Load) - names(defined, ast.Store)
    return ast.Module(
        [node for node in script.body if node in defined or names([node], ast.Store) & read], []
    )


def _outline(node: Any) -> object:
    """Like `ast.dump`, less the docstrings, and the empty fields that Python releases add."""
    if isinstance(node, ast.AST):
        fields = {key: _outline(value) for key, value in ast.iter_fields(node) if value not in (None, [])}
        return type(node).__name__, fields
    if isinstance(node, list):
        is_text = [isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant) for each in node]
        return [_outline(each) for each, skipped in zip(node, is_text, strict=True) if not skipped]
    return node


def _require_imported_from(file: Path, name: str, importer: Path) -> None:
    """Python keeps one module of each name, so two folders' `utils.py` would silently be the first one."""
    found = getattr(sys.modules.get(name), "__file__", None)
    if found and Path(found).resolve() != file.resolve() and file != importer:
        raise BenchError(
            f"{importer} imports {name}, which here means {found} and not the file beside it; "
            "rename one of them, or run the two in separate commands."
        )


def _require_current(name: str, tree: ast.Module) -> None:
    """Old code in memory would be stored under the version of the new code on disk."""
    spec = getattr(sys.modules.get(name), "__spec__", None)  # a reload replaces it
    if spec is not None and vars(spec).setdefault("first_outline", _outline(tree)) != _outline(tree):
        raise BenchError(f"The module {name} was edited after it was imported; reload it, or restart Python.")
