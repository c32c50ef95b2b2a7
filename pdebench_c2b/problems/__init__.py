"""The inverse problems. A new one is one file and one line of `PROBLEMS`."""

from pdebench_c2b.plugins import Registry
from pdebench_c2b.problems.base import Problem

PROBLEMS = Registry(
    "problem",
    __name__,
    {
        "rte": "rte:Rte",
        "elliptic": "elliptic:Elliptic",
        "heat": "heat:Heat",
        "darcy": "darcy:Darcy",
        "eit": "eit:Eit",
        "optical": "optical:Optical",
        "scattering": "scattering:Scattering",
        "burgers": "burgers:Burgers",
    },
)
PAPER_PROBLEMS = ("rte", "elliptic", "heat")

__all__ = ["PAPER_PROBLEMS", "PROBLEMS", "Problem"]
