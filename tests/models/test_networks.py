import copy
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import pdebench_c2b as c2b
from pdebench_c2b import Axis, Grid
from pdebench_c2b.bench.metrics import relative_errors
from pdebench_c2b.bench.protocol import training_set
from pdebench_c2b.models.base import Rows
from pdebench_c2b.models.classical.linear import Mean, Ridge
from pdebench_c2b.models.neural import tuning
from pdebench_c2b.models.neural.base import Schedule
from pdebench_c2b.models.neural.c2bnet import C2BNet
from pdebench_c2b.models.neural.deeponet import DeepONet
from pdebench_c2b.models.neural.pcanet import PCANet
from pdebench_c2b.models.neural.trainer import train
from pdebench_c2b.models.numerics.linalg import TargetBasis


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
    assert error(cls(steps=100).fit(small("heat-mesh64")), small("heat-mesh64")) < 0.005
    data = small("elliptic-mesh10")
    assert error(cls(steps=150).fit(data), data) < 0.6 * error(Ridge().fit(data), data)


@pytest.mark.parametrize("name", ["heat-mesh64", "rte-mesh10"])
@pytest.mark.parametrize("cls", [C2BNet, PCANet, DeepONet])
def test_one_step_is_about_as_bad_as_the_mean(small, cls, name):
    data = small(name)
    assert error(cls(steps=1).fit(data), data) == pytest.approx(error(Mean().fit(data), data), rel=0.1)


@pytest.mark.parametrize("last_bias", [True, False])
@pytest.mark.parametrize("way", tuning.WAYS, ids=str)
def test_folding_a_trained_network_keeps_its_function(way, last_bias):
    task = SimpleNamespace(activation="gelu" if last_bias else "relu", last_bias=last_bias)
    network = tuning._Network([3, 5, 4, 2], task, dataclasses.replace(way, jitter=0, dropout=0)).double()
    for parameter in network.parameters():
        nn.init.normal_(parameter)
    inputs, folded = torch.randn(6, 3).double(), network.folded()
    np.testing.assert_allclose(folded(inputs.numpy()), network(inputs).detach(), atol=1e-10)
    assert last_bias or np.abs(folded.layers[-1][1]).max() < 1e-12


def test_validation_keeps_groups_together_and_judges_on_enough_samples(small, monkeypatch):
    descend, held = tuning._descend, set()
    data = small("heat-mesh64").training_subset(np.repeat(np.arange(15), 2))
    data = dataclasses.replace(data, groups=np.repeat(np.arange(15), 2))

    def watched(task, encoder, way, chosen):
        if not isinstance(chosen, slice):
            assert not set(data.groups[chosen]) & set(data.groups[~chosen])
            held.update(data.groups[~chosen])
        return descend(task, encoder, way, chosen)

    monkeypatch.setattr(tuning, "_descend", watched)
    C2BNet(steps=2).fit(data)
    assert len(held) == 12


def test_a_short_run_takes_all_its_steps(small):
    assert "stopped early" not in PCANet(steps=20).fit(small("heat-mesh64")).choice


def test_fifteen_noisy_samples_are_enough_to_choose_well(small):
    data = small("heat-mesh64")
    train = training_set(data, 15, 0, 0.01, 0)
    assert error(C2BNet(steps=200).fit(train), data) < 2 * error(Ridge().fit(train), data)


@pytest.mark.parametrize("cls", [C2BNet, PCANet, DeepONet])
def test_the_plain_recipe_learns(small, cls):
    data = small("elliptic-mesh10")
    assert error(cls("plain", steps=200).fit(data), data) < 0.08  # the mean predictor has 0.19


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
    parent = cls(steps=60).fit(coarse)
    assert error(parent.finetune(fine), fine) < 1.1 * error(parent, coarse)


@pytest.mark.parametrize("n", [1, 2, 5, 30, 48])
def test_finetuning_is_stable_with_few_samples_and_dead_units(small, n):
    data = small("rte-mesh10")
    parent = C2BNet(steps=5).fit(data)
    parent.state["coefficients.3.bias"][-10:] = -1e3
    train = data.training_subset(np.arange(n))
    baseline = relative_errors(
        data.test.target * 0 + train.target.mean(axis=0), data.test.target, data.target_grid.weights
    )
    assert error(parent.finetune(train), data) <= 1.001 * baseline["l2"].mean()


def test_finetuning_refuses_other_sensors(small):
    with pytest.raises(c2b.BenchError, match="same sensors"):
        C2BNet(steps=1).fit(small("heat-mesh64")).finetune(small("elliptic-mesh10"))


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


def test_a_modules_weight_decay_follows_the_noise(small):
    data, model = small("elliptic-mesh10"), c2b.from_torch(nn.Identity())()
    model.layout = data.layout
    clean, noisy = (model._schedule(Rows.of(training_set(data, 48, 0, noise, 0))) for noise in (0, 0.5))
    assert clean.decay < 0.05
    assert noisy.decay == 0.7
