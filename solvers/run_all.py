"""Print every solver study as Markdown: `python solvers/run_all.py [accuracy | speed]`."""

import argparse
import importlib

from study import run

SOLVERS = ("transport", "elliptic", "heat", "impedance", "helmholtz", "burgers")
PARTS = ("accuracy", "speed")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="only this half of each study")
    chosen = parser.parse_args().part
    for solver in SOLVERS:
        print(f"## The {solver} solver\n")
        module = importlib.import_module(solver)
        run(*(getattr(module, part) for part in PARTS if chosen in (None, part)))
