"""A digest of the code behind a model or problem, so that an edit never meets a stale result."""

import ast
import functools
import hashlib
import importlib.util
import site
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from pdebench_c2b.errors import BenchError
from pdebench_c2b.live_code import LiveCode
from pdebench_c2b.plugins import Plugin

_OUR_FOLDER = Path(__file__).resolve().parent
_GRID = _OUR_FOLDER / "grid.py"


@dataclass(frozen=True)
class Code:
    digest: str
    imports: frozenset[str]
    """The top-level packages that it imports anywhere."""


def code_of(plugin: Plugin) -> Code:
    """Hash the plug-in's files and those they import, other than libraries, and the class as it is in memory.

    Comments and docstrings do not count. A class that wraps other objects holds them as `made_from`.
    """
    own_package = plugin.module.partition(".")[0]

    def is_users(name: str) -> bool:
        path = _file_of(name)
        return name == "__main__" or bool(path and _is_users(name, path, own_package))

    live = LiveCode(functools.cache(is_users))
    in_memory = live.describe([plugin.cls, getattr(plugin.cls, "made_from", None)])
    pending = [plugin.module, *(cls.__module__ for cls in plugin.cls.__mro__), *live.modules]
    visited, codes = {"__main__"}, {}  # most of a script has nothing to do with the classes in it
    while pending:
        if (name := pending.pop()) in visited:
            continue
        visited.add(name)
        path = _file_of(name)
        if path and (_is_users(name, path, own_package) or _shapes_a_fit(path)):
            codes[path], imports = _parse(path.read_bytes())
            package = name if path.stem == "__init__" else name.rpartition(".")[0]
            _require_current(name, codes[path])
            if not package:
                _require_own_siblings(path, imports)
            pending += _absolute(imports, package)
    if any(map(_shapes_a_fit, codes)):
        codes[_GRID] = _parse(_GRID.read_bytes())[0]
    digest = hashlib.sha256("\n".join([repr(in_memory), *sorted(codes.values())]).encode()).hexdigest()
    return Code(digest[:8], frozenset(name.partition(".")[0] for name in visited))


def _require_own_siblings(path: Path, imports: list[str]) -> None:
    """Python keeps one module of each name, so two folders' `utils.py` would silently be the first one."""
    for name in {each.partition(".")[0] for each in imports} - {"", path.stem}:
        sibling, found = path.with_name(f"{name}.py"), _file_of(name)
        if sibling.is_file() and found != sibling.resolve():
            raise BenchError(
                f"{path} imports {name}, which here means {found} and not the file beside it; "
                "rename one of them, or run the two in separate commands."
            )


def _require_current(name: str, code: str) -> None:
    """Old code in memory would be stored under the digest of the new code on disk."""
    spec = getattr(sys.modules.get(name), "__spec__", None)  # a reload replaces it
    if spec is not None and vars(spec).setdefault("code_when_first_seen", code) != code:
        raise BenchError(f"The module {name} was edited after it was imported; reload it, or restart Python.")


def _shapes_a_fit(path: Path) -> bool:
    """Of our own files. Datasets carry their problem's version, and trials the protocol's."""
    return path.is_relative_to(_OUR_FOLDER / "models") and path.stem != "__init__"


def _is_users(name: str, path: Path, own_package: str) -> bool:
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    is_library = any(path.is_relative_to(Path(folder).resolve()) for folder in libraries)
    return not path.is_relative_to(_OUR_FOLDER) and (not is_library or name.partition(".")[0] == own_package)


def _file_of(name: str) -> Path | None:
    """The module's source file, found without importing it."""
    top, *inner = name.split(".")
    if not top:
        return None
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    elif (top in sys.modules and not hasattr(sys.modules[top], "__path__")) or (
        spec := importlib.util.find_spec(top)
    ) is None:
        origin = None
    elif inner:
        places = [Path(folder, *inner) for folder in spec.submodule_search_locations or ()]
        files = [file for place in places for file in (place.with_suffix(".py"), place / "__init__.py")]
        origin = next((str(file) for file in files if file.is_file()), None)
    else:
        origin = spec.origin
    return Path(origin).resolve() if origin and origin.endswith(".py") and Path(origin).is_file() else None


@functools.lru_cache(maxsize=256)
def _parse(source: bytes) -> tuple[str, list[str]]:
    """The code without comments and docstrings, and every name that it may import as a module."""
    tree, imports = ast.parse(source), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = "." * node.level + (node.module or "")
            imports += [parent, *(f"{parent}{'.' * bool(node.module)}{alias.name}" for alias in node.names)]
    return repr(_outline(tree)), imports


def _outline(node: object) -> object:
    """Like `ast.dump`, less the empty fields that Python versions add."""
    if isinstance(node, ast.AST):
        fields = {key: _outline(value) for key, value in ast.iter_fields(node) if value not in (None, [])}
        return type(node).__name__, fields
    return [_outline(item) for item in node if not _is_docstring(item)] if isinstance(node, list) else node


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _absolute(imports: list[str], package: str) -> list[str]:
    return [importlib.util.resolve_name(name, package) for name in imports if package or name[0] != "."]
