"""Thin fields to what a picture needs, so that a report can draw them without the datasets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.results.records import Examples, Picture, Trial, rounded

SHARED_SAMPLES = {"first": 0, "second": 1, "third": 2}
"""The test samples that every model shows, so that they can be set side by side."""

_MOST_POINTS = 6400
_MOST_BASIS_FUNCTIONS = 8


def picture_of(values: Array, grid: Grid, digits: int = 8) -> Picture:
    """One sample on `grid`, at no more than a few thousand points."""
    space = grid.quantity(0)[0]
    stride = int(np.ceil((space.size / _MOST_POINTS) ** (1 / len(space.axes))))
    kept: Any = tuple(slice(None, None, stride if name in space.names else 1) for name in grid.names)
    return Picture(
        {axis.name: axis.points[part].tolist() for axis, part in zip(grid.axes, kept, strict=True)},
        rounded(grid.masked(values)[kept], digits),
        None if grid.mask is None else grid.mask[kept].ravel().tolist(),
    )


def shown_samples(errors: Array) -> dict[str, int]:
    """The median and the worst test sample by `errors`, and the shared ones."""
    order = np.argsort(errors, kind="stable")
    shared = {name: index for name, index in SHARED_SAMPLES.items() if index < len(errors)}
    return {"median": int(order[len(order) // 2]), "worst": int(order[-1])} | shared


def examples_of(
    trial: Trial,
    model: object,
    grid: Grid,
    truth: Array,
    prediction: Array,
    errors: Array,
    spreads: Mapping[int, Array] | None = None,
) -> Examples:
    """The `shown_samples` of (sample, *grid.shape), with the model's basis and the `spreads` of its draws."""

    def thinned(field: Array) -> list[float]:
        return picture_of(field, grid).values

    samples, frame = shown_samples(errors), picture_of(truth[0], grid)
    basis = getattr(model, "basis", None)
    functions = list(basis) if isinstance(basis, np.ndarray) and basis.shape[1:] == grid.shape else []
    functions.sort(key=lambda function: -np.linalg.norm(function))
    return Examples(
        trial,
        frame.axes,
        samples,
        {name: thinned(truth[index]) for name, index in samples.items()},
        {name: thinned(prediction[index]) for name, index in samples.items()},
        [thinned(function) for function in functions[:_MOST_BASIS_FUNCTIONS] if any(thinned(function))],
        frame.mask,
        {name: float(errors[index]) for name, index in samples.items()},
        {name: thinned(spreads[index]) for name, index in samples.items()} if spreads else {},
    )
