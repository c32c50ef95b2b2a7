import numpy as np
import pytest

from pdebench_c2b.models import MODELS
from pdebench_c2b.report import curves, text
from pdebench_c2b.report.page.pictures import examples_figure
from pdebench_c2b.report.style import Palette, house_style, lay_out, panel_figure

FALLING = {10: 0.4, 40: 0.1, 160: 0.025}


def drawn(table):
    (ax,) = panel_figure().axes
    curves.draw_table(ax, table, table.lines, Palette([table]))
    return ax, {line.get_label(): line for line in ax.lines}


def test_a_curve_shows_its_means_intervals_and_slope_beside_the_yardsticks(made):
    ax, lines = drawn(made.table(made.curve("ridge", FALLING)))
    np.testing.assert_allclose(lines["ridge (-1.00)"].get_xydata(), list(FALLING.items()))
    half = 4.302653 * 0.004 / 3**0.5
    np.testing.assert_allclose(ax.collections[0].get_segments()[0], [[10, 0.4 - half], [10, 0.4 + half]])
    assert list(lines["training mean"].get_ydata()) == pytest.approx([0.9] * 3)
    assert lines["C2BNet paper"].get_xydata().tolist() == [[360, 0.007]]
    assert lines["C2BNet paper, upper bound"].get_xydata().tolist() == [[108, 0.01]]


def test_a_failed_size_leaves_a_gap_and_is_named(made):
    _, lines = drawn(made.table(made.curve("ridge", FALLING | {40: None})))
    assert np.isnan(lines["ridge, failed at n = 40"].get_ydata()).tolist() == [False, True, False]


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
    assert len(curves.paper_claims(table)) == count


def test_models_differ_in_colour_and_variants_in_marker(made):
    names = [*MODELS.built_in, *"abcde"]
    variants = [made.curve("c2bnet", {10: 0.1}, trial={"settings": {"steps": steps}}) for steps in (1, 2)]
    table = made.table(*(made.curve(name, {10: 0.1}) for name in names), *variants)
    palette = Palette([table])
    styles = {line.label: palette[line] for line in table.lines}
    assert len({styles[name]["color"] for name in names}) == len(names)
    ours = [style for label, style in styles.items() if label.startswith("c2bnet")]
    assert [len({style[key] for style in ours}) for key in ("color", "marker")] == [1, 3]


def test_truths_and_predictions_share_a_scale_and_errors_another(made):
    figure = examples_figure(made.examples(made.curve("ridge", FALLING)[0].trial), "black")
    fields = [ax.collections[0] for ax in figure.axes[:6]]
    assert [field.get_clim() for field in fields] == [(0, 5), (0, 5), (-2, 2)] * 2
    assert fields[5].get_array().tolist() == [[-2, 0], [0, 0]]


def test_a_long_title_is_shown_whole_and_does_not_squeeze_its_plot(made):
    def laid_out(table):
        with house_style():
            ax, _ = drawn(table)
            lay_out(ax.figure)
        return ax

    data = made.data("eit", n_train=200, n_test=12, region=((0, 0.5), (0, 1)))
    trial = {"noise": 0.01, "label_noise": 0.02, "augment": True, "test_data": made.data("optical")}
    table = made.table(made.curve("ridge", FALLING, data=data, trial=trial))
    long, short = laid_out(table), laid_out(made.table(made.curve("ridge", FALLING, data=made.data("eit"))))
    assert long.get_title().replace("\n", " ") == text.title(table)
    assert long.bbox.height == pytest.approx(short.bbox.height, rel=0.05)
    assert "non-standard data (200 training and 12 test samples)" in text.dataset_title(table)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("errors", "remark"), [({10: None, 20: None}, "…, failed"), ({10: 0.0}, "1e-6% or less")]
)
def test_a_plot_says_when_all_failed_or_all_is_exact(made, tmp_path, errors, remark):
    table = made.table(made.curve("模型" * 60, errors, data=made.data("eit")))
    curves.plot_leaderboard([table], tmp_path / "plot.svg")
    assert remark in (tmp_path / "plot.svg").read_text(encoding="utf-8")
