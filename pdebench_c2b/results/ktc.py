"""The score of the Kuopio Tomography Challenge 2023."""

import numpy as np

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Axis, Grid
from pdebench_c2b.problems.tank import PIXELS

C1, C2 = 1e-4, 9e-4
_DEVIATION, _REACH = 80, 160


def ktc_score(prediction: Array, truth: Array) -> float:
    """The score of one square image of contrasts, where below −½ is resistive and above ½ is conductive.

    An image of another size is first interpolated to 256 × 256. NaN, as outside a mask, is water.
    """
    return class_score(classes(prediction), classes(truth))


def classes(contrast: Array) -> Array:
    """The challenge's 256 × 256 classes for an image of contrasts: 0 water, 1 resistive and 2 conductive."""
    contrast = np.nan_to_num(contrast)
    if contrast.ndim != 2 or contrast.shape[0] != contrast.shape[1]:
        raise BenchError(
            f"The metric ktc scores square images, not shape {contrast.shape}; choose another metric."
        )
    if len(contrast) != PIXELS:
        ours, theirs = (Grid(Axis.cells("x", size)) for size in (len(contrast), PIXELS))
        along = ours.resample(np.eye(len(contrast)), theirs)
        contrast = along.T @ contrast @ along
    return ((contrast < -0.5) + 2 * (contrast > 0.5)).astype(np.uint8)


def class_score(prediction: Array, truth: Array) -> float:
    """The mean of the SSIMs of class 1 and of class 2, for two 256 × 256 images of classes."""
    scores = []
    for kind in 1, 2:
        ours, theirs = prediction == kind, truth == kind
        scores.append(similarity(*map(_local_mean, (ours, theirs, ours & theirs))).mean())
    return float(np.mean(scores))


def similarity(ours: Array, theirs: Array, both: Array) -> Array:
    """The local SSIM of two indicators, from the local means of each and of their product. It takes tensors too."""
    product, squares = ours * theirs, ours**2 + theirs**2
    return (
        (2 * product + C1) * (2 * (both - product) + C2) / ((squares + C1) * (ours + theirs - squares + C2))
    )


def window(cells: int = PIXELS) -> Array:
    """The matrix that takes local means along one axis of an image of `cells` × `cells`."""
    distances = abs(np.subtract.outer(np.arange(cells), np.arange(cells))) * PIXELS / cells
    weights = np.exp(-0.5 * (distances / _DEVIATION) ** 2) * (distances <= _REACH)
    return weights / weights.sum(axis=1, keepdims=True)


_WINDOW = window()


def _local_mean(indicator: Array) -> Array:
    rows, columns = indicator.any(axis=1), indicator.any(axis=0)  # most are empty
    return _WINDOW[:, rows] @ indicator[rows][:, columns] @ _WINDOW[:, columns].T
