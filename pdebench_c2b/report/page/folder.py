"""The report's folder. A list of the files that a report wrote tells them from the user's own."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from pdebench_c2b.errors import BenchError
from pdebench_c2b.files import exclusive, replacing, require_writable, writing

PAGE = "index.html"
_LIST = ".report-files"
_EXHIBIT = re.compile(r"figures/[\w+=-]+\.(pdf|png)|tables/[\w+=-]+\.(csv|tex)")


def require_usable(folder: Path) -> None:
    """Find out before drawing, not after it."""
    if folder.exists() and not folder.is_dir():
        raise BenchError(f"{folder} is a file; name a folder for the report.")
    require_writable(folder)
    _require_ours(folder, [PAGE])


def publish(folder: Path, files: Mapping[str, bytes]) -> None:
    with exclusive(folder / _LIST):
        _require_ours(folder, files)
        earlier = _listed(folder)
        # Listed before they are written, so that the next report clears up after one that was killed.
        _write_list(folder, earlier | files.keys())
        for name, content in files.items():
            with exclusive(folder / name), replacing(folder / name) as temporary:
                temporary.write_bytes(content)
        with writing(folder):
            for name in earlier - files.keys():
                (folder / name).unlink(missing_ok=True)
        _write_list(folder, files)


def _require_ours(folder: Path, names: Iterable[str]) -> None:
    # The list is read last: another report may be writing here, and it lists its files first.
    if foreign := {name for name in names if (folder / name).exists()} - _listed(folder):
        raise BenchError(
            f"{folder / min(foreign)} was not written by a report; move it, or choose another folder with --out."
        )


def _listed(folder: Path) -> set[str]:
    path = folder / _LIST
    names = path.read_text(encoding="ascii", errors="replace").splitlines() if path.exists() else []
    return {name for name in names if name == PAGE or _EXHIBIT.fullmatch(name)}


def _write_list(folder: Path, names: Iterable[str]) -> None:
    with replacing(folder / _LIST) as temporary:
        temporary.write_text("".join(f"{name}\n" for name in sorted(names)), encoding="ascii")
