"""Keep what a report draws of a trial, since a report trains nothing."""

import numpy as np

from pdebench_c2b.bench.records import Examples, Trial
from pdebench_c2b.grid import FIELD, Array, Grid

_MOST_POINTS = 6400
_MOST_BASIS_FUNCTIONS = 8
_MASK = "mask"  # kept beside the truths, as JSON has no NaN


def examples_of(
    trial: Trial, model: object, grid: Grid, truth: Array, prediction: Array, errors: Array
) -> Examples:
    """The median and the worst of the samples (sample, *grid.shape) by `errors`, and the model's basis."""
    space = grid.quantity(0)[0]
    stride = int(np.ceil((space.size / _MOST_POINTS) ** (1 / len(space.axes))))
    kept = tuple(slice(None, None, 1 if name == FIELD else stride) for name in grid.names)

    def thinned(field: Array) -> list[float]:
        return rounded(grid.masked(field)[kept], digits=8)

    order = np.argsort(errors, kind="stable")
    samples = {"median": int(order[len(order) // 2]), "worst": int(order[-1])}
    basis = getattr(model, "basis", None)
    functions = list(basis) if isinstance(basis, np.ndarray) and basis.shape[1:] == grid.shape else []
    functions.sort(key=lambda function: -np.linalg.norm(function))
    mask = {} if grid.mask is None else {_MASK: thinned(grid.mask)}
    return Examples(
        trial,
        {axis.name: axis.points[part].tolist() for axis, part in zip(grid.axes, kept, strict=True)},
        samples,
        {name: thinned(truth[index]) for name, index in samples.items()} | mask,
        {name: thinned(prediction[index]) for name, index in samples.items()},
        [thinned(function) for function in functions[:_MOST_BASIS_FUNCTIONS] if any(thinned(function))],
    )


def pictured_grid(examples: Examples) -> Grid:
    """The thinned grid, with its mask."""
    grid, mask = examples.grid, examples.truths.get(_MASK)
    return grid if mask is None else Grid(*grid.axes, mask=np.reshape(mask, grid.shape))


def rounded(values: Array, digits: int) -> list[float]:
    """Flat, and short when written as JSON."""
    return [float(f"{value:.{digits}g}") for value in values.ravel().tolist()]
