"""The errors that a user can act on. The command line prints each as one line."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path


class BenchError(ValueError):
    """Bad input or a damaged file. The message names the cause and the remedy."""


class ConvergenceError(BenchError):
    """A solver did not reach its tolerance."""


def check_format_version(path: object, found: int, known: int) -> None:
    """Refuse the file at `path` if its format version, `found`, is newer than the `known` one."""
    if found > known:
        raise BenchError(
            f"{path} has format version {found}, newer than this release reads ({known}); upgrade pdebench-c2b."
        )


def describe(error: BaseException) -> str:
    """The error as one line. An unexpected one also names the last line of the user's code that it passed."""
    if isinstance(error, BenchError):
        return str(error)
    ours = str(Path(__file__).parents[1])
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [
        each for each in frames if not each.filename.startswith((ours, sys.prefix, sys.base_prefix, "<"))
    ]
    place = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


@contextlib.contextmanager
def blamed_on(culprit: str) -> Iterator[None]:
    """Turn an unexpected error in the block into a `BenchError` that says that `culprit` failed."""
    try:
        yield
    except (BenchError, MemoryError):
        raise
    except Exception as error:
        raise BenchError(f"{culprit} failed: {describe(error)}") from error
