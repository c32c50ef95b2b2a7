import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from numpy.testing import assert_array_equal

from pdebench_c2b import Axis, BenchError, Grid
from pdebench_c2b.report.fields import draw_field, plot_samples, samples_figure


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize("order", [1, -1])
def test_x_is_horizontal(ax, order):
    x, y = Axis.at("x", [3, 1, 2]), Axis.cells("y", 2)
    values = np.outer(x.points, [1, 10])
    mesh = draw_field(ax, Grid(*[x, y][::order]), values if order == 1 else values.T)
    assert mesh.get_array().tolist() == [[1, 2, 3], [10, 20, 30]]
    assert (ax.get_xlabel(), ax.get_xlim()) == ("x", (0.5, 3.5))


def test_a_curve_is_drawn_in_order(ax):
    assert draw_field(ax, Grid(Axis.at("x", [2, 0, 1])), np.array([4, 0, 1])) is None
    assert ax.lines[0].get_xydata().tolist() == [[0, 0], [1, 1], [2, 4]]


def test_scattered_points_on_a_diverging_scale(ax, rng):
    points = rng.random((3, 2))
    markers = draw_field(ax, Grid(Axis.at("point", points)), np.array([-1, 0, 3]), diverging=True)
    assert_array_equal(markers.get_offsets(), points)
    assert markers.get_clim() == (-3, 3)


def test_further_axes_are_labelled_slices(ax, rng):
    values = rng.random((7, 3, 2))
    draw_field(ax, Grid(Axis.index("angle", 7), Axis.cells("sensor_x", 3), Axis.cells("sensor_y", 2)), values)
    assert [panel.get_title() for panel in ax.child_axes] == ["angle 0", "angle 2", "angle 4", "angle 6"]
    assert_array_equal(ax.child_axes[1].collections[0].get_array(), values[2].T)


def test_samples_share_a_scale_and_names_stay_text(imported, rng):
    arrays = {"u": rng.random((2, 1)), "a": rng.random((2, 3, 4))}
    figure = samples_figure(imported(arrays, name=r"$\broken{$"), samples=4)
    figure.draw_without_rendering()
    scales = [ax.collections[0].get_clim() for ax in figure.axes[:2]]
    assert scales == [(arrays["a"].min(), arrays["a"].max())] * 2


def test_the_picture_goes_to_the_current_folder(heat_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plot_samples(heat_file, samples=1)
    assert imread(tmp_path / f"{heat_file.stem}.png").std() > 0
    for options, message in (
        ({"samples": 2}, "--force"),
        ({"samples": 0}, "samples"),
        ({"out": "a.h5"}, "PNG"),
    ):
        with pytest.raises(BenchError, match=message):
            plot_samples(heat_file, **options)


def test_each_field_has_its_own_scale_and_masked_points_have_no_value(imported, rng):
    a = (1 + rng.random((2, 6, 5, 2))) * [1e5, 1]
    a[:, 0] = np.nan
    dataset = imported({"u": rng.random((2, 7)), "a": a})
    ax = samples_figure(dataset, 2).axes[2]
    low, high = ax.collections[0].get_clim()
    assert 1 <= low < high <= 2
    assert_array_equal(ax.collections[0].get_array().mask, ~dataset.target_grid.mask[..., 1].T)
