import copy
import dataclasses
import sys

import numpy as np
import pytest
import torch
from torch import nn

import pdebench_c2b as c2b
from pdebench_c2b import Axis, Grid
from pdebench_c2b.bench.metrics import relative_errors
from pdebench_c2b.bench.protocol import training_set
from pdebench_c2b.models.base import flat_samples
from pdebench_c2b.models.c2bnet import C2BNet
from pdebench_c2b.models.deeponet import DeepONet
from pdebench_c2b.models.networks.budget import Schedule
from pdebench_c2b.models.networks.trainer import train
from pdebench_c2b.models.numerics.target_basis import TargetBasis
from pdebench_c2b.models.pcanet import PCANet
from pdebench_c2b.models.ridge import Ridge


def error(model, data):
    return relative_errors(model.predict(data.test.observation), data.test.target, data.target_grid.weights)[
        "l2"
    ].mean()


@pytest.mark.parametrize("recipe", ["tuned", "plain"])
@pytest.mark.parametrize(
    ("coarse", "fine", "everything", "last_layer"),
    [("elliptic-mesh10", "elliptic-mesh20", 36312, 4800), ("heat-mesh64", "heat-mesh127", 31260, 2540)],
)
def test_parameter_counts_are_the_papers(small, recipe, coarse, fine, everything, last_layer):
    assert C2BNet(recipe, steps=2).fit(small(fine)).parameters == everything
    assert C2BNet(recipe, steps=2).fit(small(coarse)).finetune(small(fine)).parameters == last_layer


@pytest.mark.parametrize(
    ("name", "recipe"), [("elliptic-mesh10", "tuned"), ("heat-mesh64", "tuned"), ("rte-mesh10", "plain")]
)
def test_a_fitted_c2bnet_is_the_papers_network(small, name, recipe):
    data = small(name)
    model = C2BNet(recipe, steps=60).fit(data)
    widths = [data.observation_grid.size, 100, 100, 100, data.provenance.d_low]
    values = (data.test.observation.reshape(12, -1) - model.state["centre"]) * model.state["gains"]
    for depth in range(4):
        weight = model.state[f"coefficients.{depth}.weight"]
        assert weight.shape == tuple(widths[depth : depth + 2])
        values = np.maximum(values @ weight + model.state[f"coefficients.{depth}.bias"], 0)
    expected = np.tensordot(values, model.basis, 1) + model.state["offset"].reshape(data.target_grid.shape)
    np.testing.assert_allclose(model.predict(data.test.observation), expected, atol=1e-12)


def test_scores_measure_the_quadrature_weighted_loss():
    rng = np.random.default_rng(0)
    targets, weights = rng.normal(size=(6, 9)), rng.random(9) ** 4
    scores = TargetBasis.of(targets, weights, most=9).scores
    ratios = ((targets[1:] - targets[0]) ** 2 @ weights) / ((scores[1:] - scores[0]) ** 2).sum(axis=1)
    np.testing.assert_allclose(ratios, ratios[0])


@pytest.mark.parametrize("recipe", ["tuned", "plain"])
def test_one_basis_function_goes_where_the_quadrature_weight_is(small, recipe):
    data = small("heat-mesh64")
    target = data.latent[:, :2] * [1, 3]
    grid = Grid(Axis("x", np.array([0.0, 1.0]), np.array([1.0, 1e-4])))
    data = dataclasses.replace(data, target=target, target_grid=grid)
    model = C2BNet(recipe, d_low=1, steps=300).fit(data, seed=1)
    misfit = (model.predict(data.train.observation) - data.train.target).std(axis=0) / data.train.target.std(
        axis=0
    )
    assert misfit[0] < 0.7 < 0.9 < misfit[1]


@pytest.mark.parametrize("cls", [C2BNet, PCANet, DeepONet])
def test_tuned_networks_solve_a_linear_problem_and_beat_ridge_on_a_curved_one(small, cls):
    assert error(cls().fit(small("heat-mesh64")), small("heat-mesh64")) < 1e-6
    data = small("elliptic-mesh10")
    assert error(cls(steps=200).fit(data), data) < 0.6 * error(Ridge().fit(data), data)


@pytest.mark.parametrize("cls", [C2BNet, PCANet, DeepONet])
def test_the_plain_recipe_learns(small, cls):
    data = small("elliptic-mesh10")
    assert error(cls("plain", steps=200).fit(data), data) < 0.08  # the mean predictor has 0.19


@pytest.mark.parametrize("cls", [C2BNet, PCANet])
def test_the_linear_start_uses_a_lower_bound(small, cls):
    data = small("heat-mesh64")
    data = dataclasses.replace(
        data, target=np.maximum(data.latent[:, :3], 0), target_grid=Grid(Axis.cells("x", 3))
    )
    model = cls(steps=20).fit(data)
    assert model.choice == "linear start"
    np.testing.assert_allclose(model.predict(data.test.observation), data.test.target, atol=1e-6)


@pytest.mark.parametrize("recipe", ["tuned", "plain"])
@pytest.mark.parametrize(
    ("cls", "frozen"), [(C2BNet, "coefficients"), (PCANet, "network"), (DeepONet, "branch")]
)
def test_finetuning_freezes_the_coefficients_and_spares_the_parent(small, cls, frozen, recipe):
    parent = cls(recipe, steps=20).fit(small("elliptic-mesh10"))
    before = copy.deepcopy(parent.state)
    child = parent.finetune(small("elliptic-mesh20"))
    names = [name for name in before if name.startswith(frozen)] + ["centre", "gains"]
    assert len(names) == 10
    assert all(child.state[name].tobytes() == before[name].tobytes() for name in names)
    for values in child.state.values():
        values.fill(0)
    assert all(parent.state[name].tobytes() == values.tobytes() for name, values in before.items())
    assert parent.layout.target_grid.shape == (10, 10)


@pytest.mark.parametrize("cls", [C2BNet, PCANet, DeepONet])
def test_finetuning_keeps_the_accuracy(small, cls):
    coarse, fine = small("elliptic-mesh10"), small("elliptic-mesh20")
    parent = cls(steps=150).fit(coarse)
    assert error(parent.finetune(fine), fine) < 1.1 * error(parent, coarse)


@pytest.mark.parametrize("n", [1, 2, 5, 30, 48])
def test_finetuning_is_stable_with_few_samples_and_dead_units(small, n):
    data = small("rte-mesh10")
    parent = C2BNet(steps=5).fit(data)
    assert not parent.basis[-1].any()
    train = data.training_subset(np.arange(n))
    baseline = relative_errors(
        data.test.target * 0 + train.target.mean(axis=0), data.test.target, data.target_grid.weights
    )
    assert error(parent.finetune(train), data) <= 1.001 * baseline["l2"].mean()


def test_finetuning_refuses_other_sensors(small):
    with pytest.raises(c2b.BenchError, match="same sensors"):
        C2BNet().fit(small("heat-mesh64")).finetune(small("elliptic-mesh10"))


def test_soap_solves_an_ill_conditioned_problem_that_adam_does_not():
    generator = torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(20, 20, generator=generator))[0]
    inputs = torch.randn(200, 20, generator=generator) * torch.logspace(0, -2.5, 20) @ rotation
    truth, misfits = torch.randn(5, 20, generator=generator) / 4, {}
    for plain in False, True:
        layer = nn.Linear(20, 5, bias=False)
        nn.init.zeros_(layer.weight)

        def loss(batch, layer=layer):
            return (layer(inputs[batch]) - inputs[batch] @ truth.T).square().mean()

        train(layer, loss, 200, Schedule(300, batch=200, rate=0.02, plain=plain))
        misfits[plain] = (layer.weight - truth).norm() / truth.norm()
    assert misfits[False] < 0.02 < 0.1 < misfits[True]


def test_divergence_is_an_error():
    layer = nn.Linear(1, 1)
    with pytest.raises(c2b.BenchError, match="diverged"):
        train(layer, lambda batch: layer.weight.sum() * torch.nan, 1, Schedule(5, 1, 0.1))


def test_a_fit_leaves_the_callers_random_state(small):
    state = torch.get_rng_state()
    DeepONet(steps=3).fit(small("elliptic-mesh10"), seed=3)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("cls", [C2BNet, PCANet, DeepONet])
@pytest.mark.parametrize("recipe", ["tuned", "plain"])
def test_networks_learn_on_a_gpu(small, cls, recipe):
    model, data = cls(recipe, steps=200), small("elliptic-mesh10")
    model.use_device("cuda")
    assert error(model.fit(data), data) < 0.08


def test_fno_without_its_package_says_how_to_install_it(monkeypatch, bench, empty):
    monkeypatch.delitem(sys.modules, "pdebench_c2b.models.fno", raising=False)
    monkeypatch.setitem(sys.modules, "neuralop.models", None)
    bench.refuses("run --model fno", "pip install", "[fno]")


@pytest.mark.parametrize(("name", "reads_ridge"), [("heat-mesh64", True), ("elliptic-mesh10", False)])
def test_fno_reads_a_ridge_beside_its_sensors_only_if_the_problem_is_linear(small, name, reads_ridge):
    pytest.importorskip("neuralop")
    from pdebench_c2b.models.fno import FNO

    model, (inputs, targets) = FNO(), flat_samples(small(name))
    model.layout = small(name).layout
    state, lifted = model._fit_inputs(inputs, targets)
    assert lifted[:, 0].any() == model._inputs(state, inputs)[:, 0].any() == reads_ridge
    assert lifted[:, 1].any()


def test_a_modules_weight_decay_follows_the_noise(small):
    data, model = small("elliptic-mesh10"), c2b.from_torch(nn.Identity())()
    model.layout = data.layout
    clean, noisy = (model._schedule(*flat_samples(training_set(data, 48, 0, noise, 0))) for noise in (0, 0.5))
    assert clean.decay < 0.05
    assert noisy.decay == 0.7


def test_fno_lifts_sensors_onto_their_own_axes(small):
    pytest.importorskip("neuralop")
    from pdebench_c2b.models.fno import FNO

    sensors = Grid(Axis.index("source", 2), Axis.nodes("sensor_y", 5), Axis.nodes("sensor_x", 7))
    model = FNO()
    model.layout = dataclasses.replace(small("elliptic-mesh10").layout, observation_grid=sensors)
    source, y, x = sensors.points.T
    lifted = model._lift((source + x - 3 * y)[None], np.zeros((1, 100)))
    x, y = Grid.unit_square(10).points.T
    np.testing.assert_allclose(lifted.reshape(3, 100), [0 * x, x - 3 * y, 1 + x - 3 * y], atol=1e-12)
