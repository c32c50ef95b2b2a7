"""Print the solver studies as Markdown: `python solvers/run_all.py [accuracy | speed] [--solver NAME]`.

Each solver's file has two functions. `accuracy` prints how its problems converge, and `speed` times it beside
other libraries and on other settings. `--solver gradients` studies the derivatives of all of them.
"""

import argparse
import importlib

from threadpoolctl import threadpool_limits

SOLVERS = (
    "transport",
    "elliptic",
    "heat",
    "impedance",
    "electrodes",
    "helmholtz",
    "burgers",
    "acoustic",
    "gradients",
)
PARTS = ("accuracy", "speed")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="only this half of each study")
    parser.add_argument("--solver", choices=SOLVERS, help="only this solver")
    chosen = parser.parse_args()
    for solver in [chosen.solver] if chosen.solver else SOLVERS:
        print("## Derivatives\n" if solver == "gradients" else f"## The {solver} solver\n")
        module = importlib.import_module(solver)
        with threadpool_limits(1):  # after the import, which loads the libraries to limit
            for part in [chosen.part] if chosen.part else PARTS:
                getattr(module, part)()
