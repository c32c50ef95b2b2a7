import numpy as np
import pytest

from pdebench_c2b import Axis, Grid
from pdebench_c2b.bench.pictures import examples_of
from pdebench_c2b.models import MODELS
from pdebench_c2b.report import charts, pictures, text
from pdebench_c2b.report.curves import charts_figure, plot_leaderboard
from pdebench_c2b.report.style import Palette, house_style
from pdebench_c2b.results.leaderboard import robustness
from pdebench_c2b.results.records import Transfer
from pdebench_c2b.results.store import Store

FALLING = {10: 0.4, 40: 0.1, 160: 0.025}


def drawn(*tables):
    palette = Palette(tables)
    with house_style():
        figure = charts_figure([charts.error_chart(table, table.lines, palette) for table in tables])
    return figure.axes[0], {line.get_label(): line for line in figure.axes[0].lines}


def legend(ax):
    return [each.get_text() for each in ax.figure.legends[0].get_texts()]


def test_a_curve_shows_its_means_and_intervals_in_percent_beside_the_yardsticks(made):
    ax, lines = drawn(made.table(made.curve("c2bnet", FALLING), floor=0.01))
    np.testing.assert_allclose(lines["c2bnet"].get_xydata(), [(10, 40), (40, 10), (160, 2.5)])
    half = 4.302653 * 0.4 / 3**0.5
    np.testing.assert_allclose(ax.collections[0].get_segments()[0], [[10, 40 - half], [10, 40 + half]])
    assert list(lines["training mean"].get_ydata()) == pytest.approx([90] * 3)
    assert list(lines["floor (estimate)"].get_ydata()) == [1, 1]
    np.testing.assert_allclose(lines["Theorem 2's slope"].get_ydata(), 40 * np.array([1, 4, 16]) ** (-1 / 6))
    np.testing.assert_allclose(lines["C2BNet paper"].get_xydata(), [[360, 0.7]])
    np.testing.assert_allclose(lines["C2BNet paper, bound"].get_xydata(), [[108, 1]])


def test_a_score_that_is_no_error_has_a_plain_axis_and_may_be_negative(made):
    ax, lines = drawn(made.table(made.curve("ridge", {10: 1, 40: 0.1}, wobble=(1, 1, 1)), metric="psnr"))
    assert list(lines["ridge"].get_ydata()) == pytest.approx([-10, 10])
    assert (ax.get_yscale(), ax.yaxis.get_major_formatter()(5, 0)) == ("linear", "5")


def test_a_failed_size_leaves_a_gap_and_is_named(made):
    ax, lines = drawn(made.table(made.curve("ridge", FALLING | {40: None})))
    assert np.isnan(lines["ridge"].get_ydata()).tolist() == [False, True, False]
    assert "ridge, failed at n = 40" in legend(ax)


def test_a_robustness_curve_compares_the_models_at_one_size_and_starts_from_the_clean_error(made):
    tables = made.tables(
        made.curve("ridge", FALLING),
        made.curve("kernel", {40: 0.05}),
        made.curve("ridge", {40: 0.2, 160: 0.15}, trial={"outliers": 0.1}),
        made.curve("kernel", {40: 0.3}, trial={"outliers": 0.1}),
    )
    chart = charts.robustness_chart(*robustness(tables), Palette(tables))
    shown = {each.label: (each.x, pytest.approx(each.y)) for each in chart.series}
    assert shown == {"ridge": ([0, 10], [10, 20]), "kernel": ([0, 10], [5, 30])}
    assert chart.title == "elliptic, mesh 10, no noise, n = 40"


@pytest.mark.parametrize(("last", "is_log"), [(0.1, True), (-0.1, False)])
def test_training_curves_get_a_log_axis_only_if_they_are_positive(made, last, is_log):
    (line,) = made.table(made.curve("mine", FALLING, training_curves={"loss": [(0, 2.0), (50, last)]})).lines
    chart = charts.training_chart(line)
    assert (chart.series[0].x, chart.series[0].y, chart.y.is_log) == ([0, 50], [2, last], is_log)


@pytest.mark.parametrize(
    ("data", "trial", "metric", "count"),
    [
        ({}, {}, None, 2),
        ({"file": "elliptic-mesh10-seed3.h5"}, {}, None, 2),
        ({"file": "elliptic-mesh10-a1b2c3.h5"}, {}, None, 0),
        ({"mesh": 20}, {}, None, 0),
        ({"latents": 0}, {}, None, 0),
        ({"region": ((0, 0.5), (0, 1))}, {}, None, 0),
        ({}, {"noise": 0.01}, None, 0),
        ({}, {"label_noise": 0.01}, None, 0),
        ({}, {}, "l1", 0),
        ({"problem": "rte"}, {}, "l1", 1),
        ({"problem": "rte"}, {}, "l2", 0),
    ],
)
def test_the_papers_points_belong_to_its_own_experiments(made, data, trial, metric, count):
    table = made.table(made.curve("ridge", FALLING, data=made.data(**data), trial=trial), metric=metric)
    assert len(charts.paper_claims(table)) == count


def test_models_differ_in_colour_and_their_variants_and_transfers_in_marker(made):
    names, source = [*MODELS.built_in, *"abcde"], made.data(mesh=5)
    changes = [
        {"settings": {"steps": 1}},
        *({"transfer": Transfer(how, source, None)} for how in ("finetune", "interpolate")),
    ]
    variants = [made.curve("c2bnet", {10: 0.1}, trial=change) for change in changes]
    table = made.table(*(made.curve(name, {10: 0.1}) for name in names), *variants)
    palette = Palette([table])
    looks = {line.label: palette[line] for line in table.lines}
    assert len({looks[name].colour for name in names}) == len(names)
    assert len({look.marker for label, look in looks.items() if label.startswith("c2bnet")}) == 4
    assert {line.label for line in table.lines if palette.is_own(line)} == set("abcde")


def test_a_curve_that_lies_under_another_has_larger_markers(made):
    apart = {n: 2 * error for n, error in FALLING.items()}
    _, lines = drawn(
        made.table(made.curve("kernel", FALLING), made.curve("ridge", FALLING), made.curve("fno", apart))
    )
    assert lines["ridge"].get_markersize() > lines["kernel"].get_markersize() == lines["fno"].get_markersize()
    assert lines["ridge"].get_zorder() < lines["kernel"].get_zorder()


def test_a_legend_of_every_model_is_small_and_panels_share_it(made):
    curves = [made.curve(name, FALLING) for name in MODELS.built_in]
    ax, _ = drawn(made.table(*curves, floor=0.01))
    box = ax.figure.legends[0].get_window_extent()
    assert box.height < 0.5 * ax.bbox.height
    assert box.width <= ax.figure.bbox.width
    assert legend(drawn(made.table(*curves[1:3]), made.table(*curves[1:3]))[0]).count("pcanet") == 1


def test_a_long_title_is_shown_whole_and_does_not_squeeze_its_plot(made):
    data = made.data("eit", n_train=200, n_test=12, region=((0, 0.5), (0, 1)))
    shifted = made.data("eit", checksum="5", file="eit-mesh10-a1b2c3.h5", settings={"contrast": 9.0})
    trial = {"noise": 0.01, "label_noise": 0.02, "augment": True, "test_data": shifted}
    table = made.table(made.curve("ridge", FALLING, data=data, trial=trial))
    long, short = drawn(table)[0], drawn(made.table(made.curve("ridge", FALLING, data=made.data("eit"))))[0]
    assert long.get_title().replace("\n", " ") == text.title(table)
    assert text.title(table).endswith("tested on contrast=9")
    assert long.bbox.height == pytest.approx(short.bbox.height, rel=0.05)
    assert "non-standard data (200 training and 12 test samples)" in text.dataset_title(table)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("errors", "remark"), [({10: None, 20: None}, "…, failed"), ({10: 0.0}, "e-6% or less")]
)
def test_a_plot_says_when_all_failed_or_all_is_exact(made, tmp_path, errors, remark):
    table = made.table(made.curve("模型" * 60, errors, data=made.data("eit")))
    plot_leaderboard([table], tmp_path / "plot.svg")
    assert remark in (tmp_path / "plot.svg").read_text(encoding="utf-8")


def test_reconstructions_share_the_truths_scale_and_a_wild_one_washes_out_no_other(made, tmp_path):
    curves = [
        made.curve(name, {10: error, 40: error}) for name, error in (("ridge", 0.1), ("fno", 0.2), ("a", 9))
    ]
    examples = [
        made.examples(curve[0].trial, miss) for curve, miss in zip(curves, (0.25, -0.5, 100), strict=True)
    ]
    made.store(tmp_path, examples, [made.examples(curves[0][-3].trial, miss=0)])  # only ridge has n = 40
    table = made.table(*curves)
    first, _ = pictures.reconstructions(pictures.stored_examples(table, Store(tmp_path)), Palette([table]))
    assert [column.title for column in first.columns] == ["truth", "ridge", "fno", "a"]
    panels = [ax.collections[0] for ax in pictures.gallery_figure(first).axes if not ax.yaxis.get_visible()]
    assert [each.get_clim() for each in panels] == [(1, 4)] * 4 + [(0, 0.5)] * 3
    assert [each.get_array().max() for each in panels] == [4, 4.25, 3.5, 104, 0.25, 0.5, 100]


def test_each_reconstructed_field_has_its_own_scale_and_masked_points_have_no_value(made):
    mask = np.arange(24).reshape(4, 3, 2) > 5
    grid = Grid(Axis.cells("x", 4), Axis.cells("y", 3), Axis.index("field", 2), mask=mask)
    truth = grid.masked(np.linspace(1, 2, 24).reshape(1, 4, 3, 2) * [1e5, 1])
    table = made.table(made.curve("ridge", {10: 0.1}))
    examples = examples_of(table.trial, None, grid, truth, truth + 0.5, np.ones(1))
    gallery = pictures.reconstructions([(table.lines[0], examples)], Palette([table]))[0]
    (field,) = (
        pictures.tile_figure(gallery, "reconstruction, field 1", gallery.columns[1]).axes[0].collections
    )
    assert field.get_clim() == pytest.approx((1 + 7 / 23, 2))
    np.testing.assert_array_equal(field.get_array().mask, ~mask[..., 1].T)


def test_a_printed_gallery_keeps_the_best_of_each_track_and_the_users_own(made):
    names = "ridge", "kernel", "fno", "unet", "auto", "pcanet", "mine", "gauss-newton"
    curves = [made.curve(name, {10: at + 1}, knows_the_pde=at == 7) for at, name in enumerate(names)]
    table = made.table(*curves)
    palette, found = Palette([table]), [(line, made.examples(line.trial)) for line in table.lines]
    printed = pictures.reconstructions(found, palette)[0].printed(palette)
    assert [column.title for column in printed.columns] == ["truth", *names[:4], *names[6:]]
