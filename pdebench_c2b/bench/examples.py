"""Keep what a report draws of a trial, since a report trains nothing."""

import numpy as np

from pdebench_c2b.bench.records import Examples, Trial
from pdebench_c2b.grid import Array, Grid

_MOST_POINTS = 6400
_MOST_BASIS_FUNCTIONS = 8


def examples_of(
    trial: Trial, model: object, grid: Grid, truth: Array, prediction: Array, errors: Array
) -> Examples:
    stride = int(np.ceil((grid.size / _MOST_POINTS) ** (1 / len(grid.axes))))

    def thinned(field: Array) -> list[float]:
        return rounded(field[(slice(None, None, stride),) * field.ndim], digits=8)

    order = np.argsort(errors, kind="stable")
    samples = {"median": int(order[len(order) // 2]), "worst": int(order[-1])}
    basis = getattr(model, "basis", None)
    functions = list(basis) if isinstance(basis, np.ndarray) and basis.shape[1:] == grid.shape else []
    functions.sort(key=lambda function: -np.linalg.norm(function))
    return Examples(
        trial,
        {axis.name: axis.points[::stride].tolist() for axis in grid.axes},
        samples,
        {name: thinned(truth[index]) for name, index in samples.items()},
        {name: thinned(prediction[index]) for name, index in samples.items()},
        [thinned(function) for function in functions[:_MOST_BASIS_FUNCTIONS] if function.any()],
    )


def rounded(values: Array, digits: int) -> list[float]:
    """Flat, and short when written as JSON."""
    return [float(f"{value:.{digits}g}") for value in values.ravel().tolist()]
