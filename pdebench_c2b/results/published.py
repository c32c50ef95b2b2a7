"""The figures that the C2BNet paper reports (arXiv:2503.08642, section 5)."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ErrorClaim:
    """An error at `n` samples, as a fraction and in the paper's words."""

    problem: str
    n: int
    error: float
    wording: str


@dataclass(frozen=True)
class TransferClaim:
    """Fine-tuning so many of the parameters for `to_mesh` matches retraining all."""

    problem: str
    to_mesh: int
    tuned_parameters: int
    all_parameters: int


ERROR_CLAIMS = (
    ErrorClaim("rte", 144, 0.03, "3%"),
    ErrorClaim("elliptic", 108, 0.01, "below 1%"),
    ErrorClaim("elliptic", 360, 0.007, "0.7%"),
    ErrorClaim("heat", 225, 0.01, "below 1%"),
)
TRANSFER_CLAIMS = (TransferClaim("elliptic", 20, 4800, 36312), TransferClaim("heat", 127, 2540, 31260))
