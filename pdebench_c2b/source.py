"""A digest of the code behind a model or problem, so that an edit never meets a stale result."""

import ast
import functools
import hashlib
import importlib.util
import site
import sys
import sysconfig
from pathlib import Path

import cloudpickle

from pdebench_c2b.errors import BenchError
from pdebench_c2b.plugins import Plugin

_OUR_FOLDER = Path(__file__).resolve().parent


def source_digest(plugin: Plugin) -> str:
    """Hash the plug-in's module and those it imports, other than libraries. Comments do not count.

    A class made by a function describes itself in `made_from`, and lists the user's code in `made_with`.
    """
    parts = [*plugin.cls.__mro__, *getattr(plugin.cls, "made_with", ())]
    modules = [plugin.module, *(part.__module__ for part in parts)]
    own_package = plugin.module.partition(".")[0]
    codes: dict[Path, str] = {}
    while modules:
        name = modules.pop()
        path = _file_of(name)
        if path and path not in codes and _is_followed(name, path, own_package):
            codes[path], imports = _parse(path.read_bytes())
            _require_current(name, codes[path])
            modules += _absolute(imports, name if path.stem == "__init__" else name.rpartition(".")[0])
    text = "\n".join([plugin.cls.__qualname__, getattr(plugin.cls, "made_from", ""), *sorted(codes.values())])
    typed_in_a_notebook = [
        part for part in parts if part.__module__ == "__main__" and not _file_of("__main__")
    ]
    return hashlib.sha256(text.encode() + b"".join(map(cloudpickle.dumps, typed_in_a_notebook))).hexdigest()[
        :8
    ]


def _require_current(name: str, code: str) -> None:
    """Old code in memory would be stored under the digest of the new code on disk."""
    spec = getattr(sys.modules.get(name), "__spec__", None)  # a reload replaces it
    if spec is not None and vars(spec).setdefault("code_when_first_seen", code) != code:
        raise BenchError(f"The module {name} was edited after it was imported; reload it, or restart Python.")


def _is_followed(name: str, path: Path, own_package: str) -> bool:
    if path.is_relative_to(_OUR_FOLDER):
        # Datasets carry their problem's version, and the rest of this package changes no fit.
        return path.is_relative_to(_OUR_FOLDER / "models") and path.stem != "__init__"
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    is_library = any(path.is_relative_to(Path(folder).resolve()) for folder in libraries)
    return not is_library or name.partition(".")[0] == own_package


def _file_of(name: str) -> Path | None:
    """The module's source file, found without importing it."""
    top, *inner = name.split(".")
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
