"""List what a referee would question in the shipped reference. baselines/README.md must explain each kind."""

import itertools
import math
from collections.abc import Iterator

from publish_reference import shipped

from pdebench_c2b.report import text
from pdebench_c2b.results.leaderboard import Table
from pdebench_c2b.results.statistics import ROUNDING_ERROR, compared

SAME = 0.002
"""Two models are suspected of being one if their errors are within this share of each other at every n."""


def doubts(table: Table) -> Iterator[str]:
    means = table.mean_predictor_errors()
    lines = [line for line in table.lines if line.label != "mean"]
    for line in lines:
        for (small, before), (large, after) in itertools.pairwise(line.cells.items()):
            if after.error > max(before.error, ROUNDING_ERROR):
                is_clear = compared(before.estimate, after.estimate) == "behind"
                yield (
                    f"{line.label} rises {'clearly' if is_clear else 'within its interval'}, "
                    f"from {text.error_text(before)} at n = {small} to {text.error_text(after)} at {large}"
                )
        for n, cell in line.cells.items():
            if table.floor and cell.error < table.floor:
                yield f"{line.label} at n = {n} is below the floor, at {cell.error / table.floor:.3f} of it"
            if cell.error > means[n]:
                yield f"{line.label} at n = {n} is worse than the training mean"
    for one, other in itertools.combinations(lines, 2):
        pairs = [(one.cells[n].error, other.cells[n].error) for n in one.cells.keys() & other.cells.keys()]
        if pairs and all(math.isclose(*pair, rel_tol=SAME) for pair in pairs):
            yield f"{one.label} and {other.label} have the same errors"


if __name__ == "__main__":
    for each in shipped():
        for doubt in doubts(each):
            print(f"{text.title(each)}: {doubt}")
