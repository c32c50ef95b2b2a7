"""Channels, fields and masks, in every model that takes imported data."""

import importlib.util
from dataclasses import replace

import numpy as np
import pytest
from torch import nn
from toys import TESTED, dataset, pointwise, sampled

import pdebench_c2b as c2b
from pdebench_c2b import Axis, Grid
from pdebench_c2b.bench.metrics import field_errors
from pdebench_c2b.bench.model_spec import ModelSpec
from pdebench_c2b.bench.protocol import training_set
from pdebench_c2b.core.settings import settings_of
from pdebench_c2b.models import MODELS
from pdebench_c2b.models.base import Rows
from pdebench_c2b.models.symmetries import find_symmetries

MESH = Grid.unit_square(4)
SENSORS = Grid(*Grid.unit_square(4, "sensor_").axes, Axis.index("channel", 2))
FIELDS = Grid(*MESH.axes, Axis.index("field", 2))
Linear = c2b.from_torch(
    lambda seen, wanted: nn.Sequential(nn.Flatten(), nn.Linear(np.prod(seen), np.prod(wanted)))
)


@pytest.fixture(params=[*(name for name in MODELS.built_in if not ModelSpec.of(name).knows_the_pde), Linear])
def build(request):
    if request.param == "fno" and not importlib.util.find_spec("neuralop"):
        pytest.skip("needs neuraloperator")
    known = settings_of(MODELS.find(request.param).cls())
    quick = {key: value for key, value in {"steps": 4, "channels": 4, "effort": 0.03}.items() if key in known}
    return ModelSpec.of({"name": request.param} | quick).build


def two_of_each():
    values = np.random.default_rng(0).uniform(1, 2, (20 + TESTED, 4, 4, 2))
    return dataset(values**2, values, SENSORS, FIELDS)


def test_each_channel_and_field_may_have_its_own_unit(build):
    data, sensors, fields = two_of_each(), 2.0 ** np.array([30, -50]), 2.0 ** np.array([-20, 17])
    other = replace(data, observation=data.observation * sensors, target=data.target * fields)
    ours, theirs = (build().fit(each).predict(each.test.observation) for each in (data, other))
    np.testing.assert_allclose(theirs / fields, ours, rtol=1e-4)
    assert field_errors(ours, data.test.target, FIELDS)["l2"].mean(axis=0).max() < 0.5


def test_masked_cells_stay_empty_and_spoil_nothing(build):
    data, inside = pointwise(MESH, 20), np.add.outer(range(4), range(4)) > 1
    mesh = Grid(*MESH.axes, mask=inside)
    data = replace(data, target=mesh.masked(data.target), target_grid=mesh)
    prediction = build().fit(data).predict(data.test.observation)
    assert not prediction[:, ~inside].any()
    assert field_errors(prediction, data.test.target, mesh)["l2"].mean() < 0.5


@pytest.mark.parametrize("model", ["c2bnet(steps=3)", "pcanet(steps=3)", "deeponet(steps=3)"])
def test_fields_and_masks_survive_finetuning_and_a_checkpoint(empty, model):
    data = two_of_each()
    arrays = {"u": data.observation * [1e9, 1], "a": data.target * [1, 1e-9]}
    arrays["a"][:, 0, 0] = np.nan
    path = c2b.import_dataset(arrays, observation="u", target="a", test=4, out="fields.h5")
    trained = c2b.train(model, path, out="old.safetensors")
    adapted, data = c2b.finetune("old.safetensors", path, out="new.safetensors"), c2b.load(path)
    assert data.target_grid.quantities == 2
    prediction = c2b.load_checkpoint("new.safetensors").predict(data.test.observation)
    np.testing.assert_array_equal(prediction, adapted.predict(data.test.observation))
    assert field_errors(prediction, data.test.target, data.target_grid)["l2"].max() < 0.4
    assert adapted.model.parameters < trained.model.parameters


def test_each_field_counts_alike_and_is_shown(empty, bench):
    seen, hidden = np.random.default_rng(0).standard_normal((2, 60, 3, 4))
    np.savez("fields.npz", u=seen, a=np.stack([1e5 * seen, hidden], axis=-1))
    bench("import fields.npz --observation u --target a --test 20 --out fields.h5")
    (row,) = bench.frame("run --dataset fields.h5 --model ridge --sizes 40 --seeds 1").itertuples()
    assert [float(each) for each in row.field_errors.split()] == pytest.approx([0, 1], abs=0.05)
    assert row.error == pytest.approx(0.5, abs=0.03)
    assert "field by field" in bench("leaderboard").stdout


def test_noise_follows_each_channels_own_size_and_stays_inside_the_mask():
    sensors = Grid(*SENSORS.axes, mask=np.broadcast_to(np.arange(4)[:, None] > 1, SENSORS.shape))
    data = replace(two_of_each(), observation_grid=sensors)
    data = replace(data, observation=sensors.masked(np.ones_like(data.observation) * [1e6, 1e-6]))
    noise = training_set(data, 20, 0, 0.1, 0).observation - data.observation[0]
    assert not noise[:, :, :2].any()
    np.testing.assert_allclose(noise[:, :, 2:].std(axis=(0, 1, 2)), [1e5, 1e-7], rtol=0.15)


def test_symmetries_keep_fields_channels_and_the_mask_in_place():
    data = sampled("darcy", 96, 8, sensors=4, modes=7)[1]
    observation = np.stack([1e8 * data.observation, data.observation**2], axis=-1)
    inside = np.broadcast_to(np.arange(8)[:, None, None] > 0, (8, 8, 2))  # only mirroring y keeps it
    mesh = Grid(*data.target_grid.axes, Axis.index("field", 2), mask=inside)
    target = mesh.masked(np.stack([data.target, 1e-8 * data.target**3], axis=-1))
    data = dataset(observation, target, SENSORS, mesh)
    rows = Rows.of(data)
    _, mirror = find_symmetries(rows, data.layout)
    np.testing.assert_array_equal(mirror.targets(rows.targets), data.train.target[:, :, ::-1].reshape(96, -1))
    np.testing.assert_allclose(
        mirror.observations(rows.inputs), data.train.observation[:, :, ::-1].reshape(96, -1)
    )
