"""Channels, fields, coordinates and masks, from import to the error."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pdebench_c2b import Axis, BenchError, Grid, export, import_dataset, load
from pdebench_c2b.bench.diagnostics import projection_errors
from pdebench_c2b.bench.metrics import field_errors, relative_errors


@pytest.fixture
def shaped(imported, rng):
    def shaped(u, a, **options):
        return imported({"u": rng.random((3, *u)), "a": rng.random((3, *a))}, **options)

    return shaped


@pytest.mark.parametrize(
    ("u", "a", "sensors", "mesh"),
    [
        ((3, 8, 8), (8, 8), "sensor_x sensor_y channel", "x y"),
        ((7, 8, 9), (8, 9), "sensor_x sensor_y channel", "x y"),
        ((6, 6), (2, 18, 18), "sensor_x sensor_y", "x y field"),
        ((9, 6), (6, 9), "sensor_y sensor_x", "x y"),
        ((6, 20), (9, 9), "sensor1 sensor2", "x y"),
        ((2, 10), (10, 10), "sensor1 channel", "x y"),
        ((7,), (30,), "sensor_x", "x"),
    ],
)
def test_axes_are_named_by_their_lengths(shaped, u, a, sensors, mesh):
    dataset = shaped(u, a)
    assert [" ".join(grid.names) for grid in dataset.grids.values()] == [sensors, mesh]


@pytest.mark.parametrize(
    ("u", "a", "option", "value", "names"),
    [
        ((6, 6), (6,), "observation_axes", "time,X", ("time", "sensor_x", "x")),
        ((2, 3, 9), (9,), "observation_axes", ["channel", "t", "x"], ("t", "sensor_x", "channel", "x")),
        ((5, 6), (30,), "target_shape", "5x6", ("sensor_x", "sensor_y", "x", "y")),
        ((5, 6), (30,), "target_shape", 30, ("sensor1", "sensor2", "x")),
    ],
)
def test_an_option_settles_a_doubt(shaped, u, a, option, value, names):
    with pytest.raises(BenchError, match=f"--{option.replace('_', '-')}"):
        shaped(u, a)
    dataset = shaped(u, a, **{option: value})
    assert dataset.observation_grid.names + dataset.target_grid.names == names


@pytest.mark.parametrize("name", ["data.npz", "v5.mat", "data.h5", "data.pt"])
def test_complex_parts_lie_side_by_side(imported, save, rng, name):
    u, a = (rng.random(shape) + 1j * rng.random(shape) for shape in ((3, 2, 8), (3, 8)))
    dataset = imported(save(name, u=u, a=a))
    assert_array_equal(
        dataset.observation, np.stack([u[:, 0].real, u[:, 0].imag, u[:, 1].real, u[:, 1].imag], -1)
    )
    assert_array_equal(dataset.target, np.stack([a.real, a.imag], -1))
    assert dataset.target_grid.names == ("x", "field")


def test_values_in_different_units_are_no_axis_of_space(imported, rng):
    arrays = {"u": rng.random((5, 9)), "a": (1 + rng.random((5, 3))) * [2e11, 0.3, 7800]}
    with pytest.raises(BenchError, match="--target-axes field"):
        imported(arrays)
    dataset = imported(arrays, target_axes="field")
    assert_allclose(
        relative_errors(dataset.target * [1, 1.3, 1], dataset.target, dataset.target_grid)["l2"], 0.1
    )
    waves = np.outer(rng.random(5), np.sin(np.linspace(0, np.pi, 9)))  # 1e-16 at one end
    assert imported(arrays | {"a": waves}).target_grid.names == ("x",)


@pytest.mark.parametrize("coordinates", [(), "x"])
def test_an_index_moves_no_value(imported, rng, coordinates):
    arrays = {"u": rng.random((3, 13)), "a": rng.random((3, 13)), "x": np.geomspace(1, 9, 13)}
    whole = imported(arrays, target_coordinates=coordinates).target_grid.points
    dataset = imported(arrays, "u[:, 2:]", "a[:, 1::3]", target_coordinates=coordinates)
    assert_allclose(dataset.target_grid.points, whole[1::3])
    assert_allclose(dataset.observation_grid.points, whole[2:])


def test_the_side_without_coordinates_spans_the_other(imported, rng):
    arrays = {
        "u": rng.random((3, 5)),
        "a": rng.random((3, 9)),
        "x": np.linspace(-4, 4, 5),
        "t": np.arange(9) + 50,
    }
    assert_allclose(
        imported(arrays, observation_coordinates="x").target_grid.axes[0].points, np.arange(-4, 5)
    )
    apart = imported(arrays, observation_coordinates="x", target_coordinates="t")
    assert apart.observation_grid.names == ("sensor1",)


def test_two_tables_side_by_side_share_no_axis(imported, rng):
    dataset = imported({"u": rng.random((3, 11))}, "u[:, :5]", "u[:, 5:]")
    assert dataset.target_grid.matches(Grid(Axis.cells("x", 6)))


@pytest.mark.parametrize("side", ["observation", "target"])
def test_coordinates_stay_with_a_table_beside_another(imported, rng, side):
    arrays = {"u": rng.random((3, 12)), "own": np.geomspace(1, 9, 6), "both": np.geomspace(1, 9, 12)}
    for key, expected in ("own", [arrays["own"]] * 2), ("both", np.split(arrays["both"], 2)):
        dataset = imported(arrays, "u[:, :6]", "u[:, 6:]", **{f"{side}_coordinates": key})
        assert_allclose([grid.points[:, 0] for grid in dataset.grids.values()], expected)


def test_graded_points_weigh_as_the_space_around_them(imported, rng):
    radius, angle = np.meshgrid(np.geomspace(0.2, 1, 16), np.linspace(0, 2 * np.pi, 60, endpoint=False))
    ring = np.column_stack([(radius * np.cos(angle)).ravel(), (radius * np.sin(angle)).ravel()])
    arrays = {"u": rng.random((3, 5)), "a": rng.random((3, 960)), "ring": ring, "even": rng.random((960, 2))}
    weights = imported(arrays, target_coordinates="ring").target_grid.weights
    assert weights @ radius.ravel() ** 2 == pytest.approx(0.52, rel=0.02)  # equal weights give 0.32
    for options in {"target_coordinates": "even"}, {"target_coordinates": "ring", "target_weights": "-"}:
        assert_allclose(imported(arrays, **options).target_grid.weights, 1 / 960)


def test_missing_points_become_a_mask(rng, tmp_path):
    u, a, inside = rng.random((4, 6, 5)), rng.random((4, 6, 5)), np.tri(6, 5, dtype=bool)
    arrays = {"u": np.ma.masked_where(np.broadcast_to(inside, u.shape), u), "a": np.where(inside, a, np.nan)}
    path = import_dataset(arrays, observation="u", target="a", out=tmp_path / "bay.h5")
    dataset = load(path)
    assert_array_equal(dataset.target, a * inside)
    assert_array_equal(dataset.observation_grid.mask, ~inside)
    assert_allclose(dataset.target_grid.weights, inside / 30)
    assert_array_equal(dataset.to_xarray().target, arrays["a"])
    assert_array_equal(np.load(export(path, tmp_path / "bay.npz"))["target"], arrays["a"])
    with h5py.File(path, "r+") as file:
        assert file.attrs["format_version"] == 2
        file["observation_mask"][0, 0] = 1
    with pytest.raises(BenchError, match="checksum"):
        load(path)


@pytest.mark.parametrize("sample", [0, 2])
def test_a_stray_nan_is_no_mask(imported, rng, sample):
    a = rng.random((4, 6))
    a[sample, 3] = np.nan
    with pytest.raises(BenchError, match=rf"position \[{sample}, 3\]"):
        imported({"u": rng.random((4, 5)), "a": a})


def test_an_undeclared_fill_value_stops_the_import(imported, rng):
    arrays = {
        "u": rng.random((4, 5)),
        "a": np.where(np.arange(6) < 2, -999.9, rng.random((4, 6))).astype("f4"),
    }
    with pytest.raises(BenchError, match=r"--fill-value -999\.9"):
        imported(arrays)
    assert imported(arrays, fill_value=-999.9).target_grid.mask.tolist() == [False] * 2 + [True] * 4
    assert imported(arrays, fill_value=np.nan, target_axes="x").target_grid.mask is None


def test_masked_points_count_in_no_norm_and_fields_count_alike():
    grid = Grid(Axis.cells("x", 3), Axis.index("field", 2), mask=[[1, 1], [1, 1], [0, 0]])
    truth = np.array([[[3e6, 1], [4e6, 1], [0, 0]]])
    prediction = np.array([[[3e6, 1], [3e6, 0], [1e9, 1e9]]])
    expected = {"l1": [1 / 7, 1 / 2], "l2": [1 / 5, 0.5**0.5], "max": [1 / 4, 1]}
    for metric, errors in field_errors(prediction, truth, grid).items():
        assert_allclose(errors, [expected[metric]])
        assert_allclose(relative_errors(prediction, truth, grid)[metric], [np.mean(expected[metric])])
    with pytest.raises(BenchError, match="A field of test sample 0 is zero"):
        relative_errors(prediction, truth * [1, 0], grid)


def test_the_best_basis_serves_small_fields_too(rng):
    grid = Grid(Axis.cells("x", 9), Axis.index("field", 2), mask=np.arange(18).reshape(9, 2) > 1)
    large = 1e6 * (rng.normal(size=(60, 1)) + 0.01 * rng.normal(size=(60, 9)))
    targets = grid.masked(np.stack([large, np.outer(rng.normal(size=60), np.arange(9))], axis=-1))
    assert projection_errors(targets[:50], targets[50:], grid, [2])["l2"][0] < 0.1
