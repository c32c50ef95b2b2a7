"""The errors that a user can act on. The command line prints each as one line."""


class BenchError(ValueError):
    """Bad input or a damaged file. The message names the cause and the remedy."""


class ConvergenceError(BenchError):
    """A solver did not reach its tolerance."""
