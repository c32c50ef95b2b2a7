"""The errors that a user can act on. The command line prints each as one line."""


class BenchError(ValueError):
    """Bad input or a damaged file. The message names the cause and the remedy."""


class ConvergenceError(BenchError):
    """A solver did not reach its tolerance."""


def check_format_version(path: object, found: int, known: int) -> None:
    if found > known:
        raise BenchError(
            f"{path} has format version {found}, newer than this release reads ({known}); upgrade pdebench-c2b."
        )
