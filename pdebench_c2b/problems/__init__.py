"""The inverse problems. docs/architecture.md says how to add one."""

from pdebench_c2b.problems.base import Problem
from pdebench_c2b.runtime.plugins import Registry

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
        "tank": "tank:Tank",
        "seismic": "seismic:Seismic",
    },
)
PAPER_PROBLEMS = ("rte", "elliptic", "heat")
STANDARD_ERRORS = {
    "rte": 2.5e-3,
    "elliptic": 1.4e-4,
    "heat": 2.4e-5,
    "darcy": 1.1e-3,
    "eit": 1.0e-3,
    "optical": 2.0e-3,
    "scattering": 3.3e-4,
    "burgers": 2.6e-5,
    "tank": 6.7e-3,
    "seismic": 0.0,
}
"""The mean discretization error under each problem's default settings, as `verify` measures it.
The standard datasets record these, since their grids are fixed and never refined."""

__all__ = ["PAPER_PROBLEMS", "PROBLEMS", "STANDARD_ERRORS", "Problem"]
