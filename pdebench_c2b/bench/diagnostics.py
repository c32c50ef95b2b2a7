"""Measure a dataset, whatever the model: its intrinsic dimension, its projection error and its floor."""

import contextlib
from collections.abc import Collection

import numpy as np
from msgspec import structs

from pdebench_c2b.bench.floor import estimate_floor
from pdebench_c2b.bench.metrics import NORMS, has_relative_error, relative_errors
from pdebench_c2b.bench.pictures import picture_of
from pdebench_c2b.bench.study_data import StudyData
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.data.layout import DEFAULT_TEST, DEFAULT_TRAIN
from pdebench_c2b.models.numerics.linalg import principal_components, squared_distances
from pdebench_c2b.results.records import Diagnostics
from pdebench_c2b.results.reference import DATASET, is_same_data, load_reference
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import progress

_MOST_SAMPLES = 1024
_MOST_VALUES = 2**23
_NEIGHBOURS = 5
_BASIS_SIZES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)


def measure_dataset(opened: StudyData, noises: Collection[float], store: Store) -> None:
    """Store what is not yet known of a dataset, and of its floor at these noise levels."""
    if not opened.dataset.n_test:
        return
    known = store.diagnostics(opened.data)
    measured = known if known and known.pictures else diagnose(opened)
    if (problem := opened.problem) and (new := sorted({*noises} - {*measured.floors})):
        floors = _shipped_floors(opened)
        with progress("Estimating the floor", len(new)) as advance:
            for noise in new:
                floors[noise] = floors.get(noise) or estimate_floor(problem, opened.dataset, noise) or {}
                advance(1)
        measured = structs.replace(measured, floors=floors | measured.floors)
    if measured != known:
        # A folder of finished trials still serves when it is read-only.
        with contextlib.suppress(BenchError) if known else contextlib.nullcontext():
            store.save(measured)


def _shipped_floors(opened: StudyData) -> dict[float, dict[str, float]]:
    """An estimate takes up to ten seconds, and the reference holds those of the standard datasets."""
    if (opened.data.n_train, opened.data.n_test) != (DEFAULT_TRAIN, DEFAULT_TEST):
        return {}
    shipped = load_reference(DATASET).diagnostics
    return next((each.floors for each in shipped if is_same_data(opened.data, each.data)), {})


def diagnose(opened: StudyData) -> Diagnostics:
    """Measure a dataset on up to 1,024 of its noise-free samples."""
    dataset = opened.dataset
    d_low = dataset.provenance.basis_size
    count = min(_MOST_SAMPLES, max(4 * d_low, 64, _MOST_VALUES // dataset.target_grid.size))
    train, test = dataset.train.target[:count], dataset.test.target[: count // 2]
    test = test[has_relative_error(test, dataset.target_grid)]
    sizes = sorted({*_BASIS_SIZES, d_low} - {size for size in (*_BASIS_SIZES, d_low) if size > len(train)})
    errors = projection_errors(train, test, dataset.target_grid, sizes) if len(test) else {}
    observation = dataset.train.observation[:_MOST_SAMPLES]
    dimension = intrinsic_dimension(observation / _units(observation, dataset.observation_grid))
    pictures = {
        role: picture_of(dataset.test.arrays[role][:1][0], grid, digits=4)
        for role, grid in dataset.grids.items()
    }
    return Diagnostics(opened.data, dimension, d_low, sizes if errors else [], errors, pictures)


def intrinsic_dimension(samples: Array) -> float | None:
    """Levina and Bickel's maximum-likelihood estimate, from the distances to the nearest neighbours."""
    points = np.unique(samples.reshape(len(samples), -1), axis=0)
    if len(points) <= 2 * _NEIGHBOURS:
        return None
    points = points - points.mean(axis=0)
    squared = squared_distances(points / np.abs(points).max(), points / np.abs(points).max())
    np.fill_diagonal(squared, np.inf)
    nearest = np.sort(np.partition(squared, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS], axis=1)
    nearest = nearest[nearest[:, 0] > 0]
    inverse = np.log(nearest[:, -1:] / nearest[:, :-1]).mean() / 2 if len(nearest) else 0
    return float(1 / inverse) if inverse > 0 else None


def projection_errors(train: Array, test: Array, grid: Grid, sizes: list[int]) -> dict[str, list[float]]:
    """The error of test targets projected on the training mean and the leading principal components."""
    root = (np.sqrt(grid.weights) / _units(train, grid)).ravel()
    train, test = train.reshape(len(train), -1), test.reshape(len(test), -1)
    mean = train.mean(axis=0)
    modes = principal_components((train - mean) * root, max(sizes))[1]
    scores = (test - mean) * root @ modes.T
    errors: dict[str, list[float]] = {metric: [] for metric in (*NORMS, "zeta")}
    for size in sizes:
        projected = mean + scores[:, :size] @ modes[:size] / np.where(root > 0, root, np.inf)
        for metric, values in relative_errors(projected, test, grid).items():
            errors[metric].append(float(values.mean()))
        errors["zeta"].append(float(np.abs(projected - test).max()))
    return errors


def _units(samples: Array, grid: Grid) -> Array | float:
    """The size of each channel or field, so that they count alike."""
    if grid.quantities == 1 or not len(samples):
        return 1.0
    sizes = np.abs(samples).reshape(-1, grid.quantities).mean(axis=0)
    return np.where(sizes > 0, sizes, 1)
