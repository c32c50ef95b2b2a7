import dataclasses
import sys

import numpy as np
import pytest
import torch

import pdebench_c2b as c2b
from pdebench_c2b import Axis, Grid
from pdebench_c2b.models.base import Rows

authors = pytest.importorskip("neuralop.models")

from pdebench_c2b.models.neural.fno import FNO, fourier_network  # noqa: E402

SMALL = {"in_channels": 2, "out_channels": 1, "hidden_channels": 4}


@pytest.mark.parametrize(
    ("shape", "modes", "odd_shift"),
    [
        ((16,), (16,), 0),
        ((15,), (6,), 0),
        ((10, 7), (6, 4), 0),
        ((8, 8), (8, 8), 0),
        ((9, 7), (9, 7), 1),
        ((5, 6, 7), (3, 4, 4), 1),
    ],
)
def test_our_fourier_layer_is_the_packages(shape, modes, odd_shift):
    """With a shift of 1 this pins the package's fault on odd meshes, and fails once a release mends it."""
    ours, theirs = fourier_network(modes, odd_shift, **SMALL), authors.FNO(modes, **SMALL)
    theirs.load_state_dict(ours.state_dict())
    fields = torch.randn(3, 2, *shape)
    torch.testing.assert_close(ours(fields), theirs(fields))


@pytest.mark.parametrize("shape", [(9, 7), (5, 7, 6)])
def test_a_fourier_layer_commutes_with_shifts_on_odd_meshes(shape):
    layer, fields = fourier_network([4] * len(shape), **SMALL).fno_blocks.convs[0], torch.randn(1, 4, *shape)
    for axis in range(2, fields.ndim):
        torch.testing.assert_close(layer(fields.roll(2, axis)), layer(fields).roll(2, axis))


@pytest.mark.parametrize(
    ("problem", "padding", "kept"),
    [("darcy", [2, 2], (24, 13)), ("burgers", [0], (17,)), ("heat", [4], (17,))],
)
def test_fno_has_its_papers_modes_and_pads_what_is_not_periodic(empty, problem, padding, kept):
    state = c2b.train(
        "fno(steps=1, channels=2)", *c2b.generate(problem, train=24, test=0, workers=1)
    ).model.state
    assert state["padding"].tolist() == padding
    assert state["module.network.fno_blocks.convs.0.weight.tensor"].shape[2:] == kept


def test_fno_without_its_package_says_how_to_install_it(monkeypatch, bench, empty):
    monkeypatch.delitem(sys.modules, "pdebench_c2b.models.neural.fno")
    monkeypatch.setitem(sys.modules, "neuralop.models", None)
    bench.refuses("run --model fno", "pip install", "[fno]")


@pytest.mark.parametrize(("name", "reads_ridge"), [("heat-mesh64", True), ("elliptic-mesh10", False)])
def test_fno_reads_a_ridge_beside_its_sensors_only_if_the_problem_is_linear(small, name, reads_ridge):
    model, rows = FNO(), Rows.of(small(name))
    model.layout = small(name).layout
    state, lifted = model._fit_inputs(rows)
    assert lifted[:, 0].any() == model._inputs(state, rows.inputs)[:, 0].any() == reads_ridge
    assert lifted[:, 1].any()


def test_fno_lifts_sensors_onto_their_own_axes(small):
    sensors = Grid(Axis.index("source", 2), Axis.nodes("sensor_y", 5), Axis.nodes("sensor_x", 7))
    model = FNO()
    model.layout = dataclasses.replace(small("elliptic-mesh10").layout, observation_grid=sensors)
    source, y, x = sensors.points.T
    lifted = model._lift((source + x - 3 * y)[None], np.zeros((1, 100)))
    x, y = Grid.unit_square(10).points.T
    np.testing.assert_allclose(lifted.reshape(3, 100), [0 * x, x - 3 * y, 1 + x - 3 * y], atol=1e-12)
