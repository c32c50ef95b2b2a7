"""`auto`, `local-net` and `unet`, on data whose structure is known."""

from dataclasses import replace

import numpy as np
import pytest
from toys import TESTED, dataset, error, pointwise, sampled

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Axis, Grid
from pdebench_c2b.models.auto import Auto, LocalNet, blend_shares
from pdebench_c2b.models.classical.kernel import Kernel
from pdebench_c2b.models.classical.linear import Ridge
from pdebench_c2b.models.neural import local_net, unet
from pdebench_c2b.models.neural.unet import UNet


def test_the_blend_cancels_opposite_errors_and_drops_a_bad_model():
    data = pointwise(Grid(Axis.cells("x", 5)), 4)
    truth = data.target
    guesses = {"bad": 3 * truth, "high": truth + 0.1, "low": truth - 0.3}
    assert blend_shares(guesses, truth, data.layout) == {"high": 0.75, "low": 0.25}


def test_a_linear_problem_is_solved_to_rounding_and_keeps_only_ridge():
    data, model = sampled("heat", 20, 32, sensors=16)[1], Auto()
    assert error(model, data) < 1e-11
    assert {name for name in model.state if not name.startswith(("ridge.", "spread."))} == {"share.ridge"}


MESHES = {
    "line": Grid(Axis.nodes("x", 37)),
    "plane": Grid(Axis.cells("x", 7), Axis.nodes("y", 5)),
    "box": Grid(Axis.cells("x", 3), Axis.cells("y", 4), Axis.cells("z", 3)),
    "scattered": Grid(Axis.at("point", np.random.default_rng(0).random((36, 2)))),
}


@pytest.mark.parametrize("mesh", MESHES)
def test_auto_finds_local_structure_on_any_mesh(mesh):
    data = pointwise(MESHES[mesh], 32)
    assert error(Auto(), data) < 0.5 * error(Kernel(), data)


@pytest.mark.parametrize("model", [LocalNet(effort=0.5), UNet(steps=150)], ids=str)
def test_networks_correct_a_first_reconstruction_from_distant_sensors(model):
    rng, mesh = np.random.default_rng(0), Grid(Axis.cells("x", 16))
    target = rng.integers(1, 3, (160 + TESTED, 16)).astype(float)
    data = dataset(target @ rng.standard_normal((16, 16)), target, Grid(Axis.index("detector", 16)), mesh)
    data = replace(data, observation=data.observation + 0.2 * rng.standard_normal(target.shape))
    assert error(model, data) < 0.8 * min(error(Kernel(), data), error(Ridge(), data))


def test_unet_refuses_scattered_points():
    with pytest.raises(BenchError, match="local-net"):
        UNet().fit(pointwise(MESHES["scattered"], 4))


def test_a_coarse_working_mesh_keeps_the_fine_detail():
    rng, mesh = np.random.default_rng(0), Grid.unit_square(12)
    latent = rng.uniform(-1, 1, (40 + TESTED, 2))
    target = 3 + (np.sin(2 * latent) @ rng.standard_normal((2, 144))).reshape(-1, 12, 12)
    data, model = (
        dataset(latent, target, Grid(Axis.index("detector", 2)), mesh),
        LocalNet(cells=16),
    )
    assert error(model, data) < 0.005
    assert len(model.state["local-net.mean"]) == 16


def test_a_long_run_of_local_net_is_not_dropped_for_a_slow_start(monkeypatch):
    runs, fit = [], local_net.fit
    monkeypatch.setattr(
        local_net,
        "fit",
        lambda evidence, targets, steps, device: runs.append(steps) or fit(evidence, targets, 1, device),
    )
    monkeypatch.setattr(unet, "steps_for", lambda samples, cells: 0.01)
    Auto(effort=10).fit(pointwise(MESHES["line"], 32))
    assert runs == [10 * 32 * 37 / 4]


def test_neither_names_nor_units_change_the_model():
    data = pointwise(MESHES["plane"], 16)
    renamed = replace(data.provenance, problem="rte", origin="generated", settings={"sensors": 3})
    other = replace(
        data, provenance=renamed, observation=data.observation * 2.0**40, target=data.target / 2.0**40
    )
    ours, theirs = (Auto(effort=0.2).fit(each).predict(each.test.observation) for each in (data, other))
    np.testing.assert_allclose(theirs * 2.0**40, ours, rtol=1e-5)


@pytest.mark.parametrize("model", [Auto(effort=0.02), LocalNet(effort=0.02), UNet(steps=2)], ids=str)
@pytest.mark.parametrize("count", [1, 2, 17])
@pytest.mark.parametrize("constant", ["observation", "target"])
def test_constant_samples_give_the_mean(model, count, constant):
    data = pointwise(MESHES["plane"], count)
    data = replace(data, **{constant: np.full_like(data.target, 1e-12)})
    prediction = model.fit(data).predict(data.test.observation)
    # Networks minimize the mean norm, which leads them from the mean toward the median.
    np.testing.assert_allclose(prediction[0], data.train.target.mean(axis=0), rtol=0.15)
