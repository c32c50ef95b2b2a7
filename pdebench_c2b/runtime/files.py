"""Write files so that a crash, a full disk or a second command never leaves a damaged one."""

import contextlib
import filecmp
import glob
import os
import re
import reprlib
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.runtime.console import notify

PathLike: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def output_file(path: Path, force: bool) -> Iterator[Path]:
    """`replacing` under the lock, for a file that the user named. Only `force` replaces other content."""
    require_file_name(path)
    with exclusive(path), replacing(path, overwrite=force) as temporary:
        yield temporary


@contextlib.contextmanager
def replacing(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` if the block succeeds.

    Without `overwrite`, an existing file is refused unless the new one has the same bytes.
    """
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            if not overwrite and path.exists() and not filecmp.cmp(temporary, path, shallow=False):
                raise already_exists(path)
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Hold the lock on `path` for the block, waiting for it if need be, and clear what a killed writer left."""
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_name(f".{path.name}.lock"))
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            notify(f"Waiting for another command that is writing {path}")
            lock.acquire()
    try:
        for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.part"):
            leftover.unlink()
        yield
    finally:
        with contextlib.suppress(OSError):  # filelock notices a removed lock file and takes a new one
            Path(lock.lock_file).unlink()
        lock.release()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write into a clear error."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise BenchError(f"Cannot write {path}: {cause}. Make room, or choose a writable folder.") from error


def already_exists(path: Path) -> BenchError:
    """The error for an output that would replace a different file."""
    return BenchError(f"{path} exists with other content; choose another name, or replace it with --force.")


def as_path(path: PathLike) -> Path:
    """A user's path with `~` expanded. Anything but text or a path is refused."""
    if not isinstance(path, str | os.PathLike):
        raise BenchError(f"Expected a path, not {reprlib.repr(path)}.")
    return Path(path).expanduser()


def existing_file(path: PathLike) -> Path:
    """`as_path`, refused unless it names a file."""
    path = as_path(path)
    if not path.is_file():
        raise BenchError(
            f"{path} is a folder; name a file." if path.is_dir() else f"There is no file {path}."
        )
    return path


def is_checkpoint(path: Path) -> bool:
    """Whether the file starts as safetensors does: with a length, then JSON."""
    with path.open("rb") as file:
        return file.read(10)[8:] == b'{"'


def require_file_name(path: Path) -> None:
    """Refuse to write a file where a folder is."""
    if path.is_dir():
        raise BenchError(f"{path} is a folder; name the file to write.")


def require_writable(folder: Path) -> None:
    """Create `folder` and try a file in it, so that a refusal comes before long work and not after it."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def file_stem(name: str) -> str:
    """A name made safe as part of a file name: it cannot leave its folder or hide in it."""
    return re.sub(r"[^\w+=-]+", "_", name).strip("_-")[:80] or "unnamed"
