import dataclasses
import importlib.util

import numpy as np
import pytest

import pdebench_c2b as c2b
from pdebench_c2b.bench.model_spec import ModelSpec
from pdebench_c2b.core.settings import settings_of
from pdebench_c2b.models import MODELS
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.problems.heat import Heat

NETWORKS = "c2bnet", "pcanet", "deeponet"
CASES = [*MODELS.built_in, *(f"{name}:plain" for name in NETWORKS)]


@pytest.fixture(params=CASES)
def model(request):
    """Each built-in model, with its training cut short."""
    name, _, recipe = request.param.partition(":")
    if name == "fno" and not importlib.util.find_spec("neuralop"):
        pytest.skip("needs neuraloperator")
    quick = {"steps": 8, "recipe": recipe or "tuned", "channels": 4, "effort": 0.03, "iterations": 2}
    known = settings_of(MODELS.find(name).cls())
    return {"name": name} | {key: value for key, value in quick.items() if key in known}


def test_a_built_in_model_keeps_the_contract(model):
    c2b.check_model(model)


@pytest.mark.parametrize("problem", PROBLEMS.built_in)
def test_a_built_in_problem_keeps_the_contract(problem):
    c2b.check_problem(problem)


def test_a_reloaded_model_predicts_identically(model, small_files, small, tmp_path):
    trained = c2b.train(model, small_files / "elliptic-mesh10.h5", n=20, out=tmp_path / "model.safetensors")
    observation = small("elliptic-mesh10").test.observation[:3]
    loaded = c2b.load_checkpoint(tmp_path / "model.safetensors")
    assert np.array_equal(loaded.predict(observation), trained.predict(observation))
    assert (loaded.history, loaded.model.parameters) == (trained.history, trained.model.parameters)


@pytest.mark.parametrize(
    "case", ["one sample", "two samples", "constant sensors", "constant targets", "zero targets"]
)
def test_degenerate_data_gives_a_sensible_answer(model, small, case):
    if ModelSpec.of(model).knows_the_pde:
        pytest.skip("its data must solve the PDE")
    if (model["name"], model.get("recipe")) == ("deeponet", "plain") and "sample" in case:
        pytest.skip("its trunk must learn the mean field, which takes more than a few steps")
    data = small("elliptic-mesh10")
    train = data.training_subset(np.arange({"one sample": 1, "two samples": 2}.get(case, 12)))
    if case == "constant sensors":
        train.observation[:] = 0.25
    elif "targets" in case:
        train.target[:] = 3.0 * (case == "constant targets")
    prediction = ModelSpec.of(model).build().fit(train, 0).predict(data.test.observation)
    # A constant target is the answer. Otherwise no guess should stray further from the mean than the samples do.
    spread = np.abs(train.target - train.target.mean(axis=0)).max()
    slack = 5 if case == "two samples" else 1  # two samples fix a line, which may be followed beyond them
    assert np.abs(prediction - train.target.mean(axis=0)).max() <= slack * spread + 1e-3


def test_units_change_nothing(model, small):
    if ModelSpec.of(model).knows_the_pde:
        pytest.skip("the PDE fixes its units")
    data, predictions = small("elliptic-mesh10"), []
    for sensors, targets in (1, 1), (2.0**-40, 2.0**40):
        train = data.training_subset(np.arange(24))
        train = dataclasses.replace(
            train, observation=train.observation * sensors, target=train.target * targets
        )
        predictions.append(
            ModelSpec.of(model).build().fit(train, 0).predict(data.test.observation * sensors) / targets
        )
    np.testing.assert_allclose(*predictions, rtol=2e-3)


class Honest:
    def fit(self, train, seed):
        self.mean = train.target.mean(axis=0)

    def predict(self, observation):
        return np.stack([self.mean] * len(observation))


class Broadcasting(Honest):
    def predict(self, observation):
        return self.mean


class Unseeded(Honest):
    def fit(self, train, seed):
        self.mean = train.target.mean(axis=0) + np.random.default_rng().random()


class Transductive(Honest):
    def predict(self, observation):
        return super().predict(observation) * observation.mean()


@pytest.mark.parametrize(
    ("cls", "message"), [(Broadcasting, "shape"), (Unseeded, "seed"), (Transductive, "batch")]
)
def test_the_checks_catch_a_faulty_model(cls, message):
    c2b.check_model(Honest)
    with pytest.raises(c2b.BenchError, match=message):
        c2b.check_model(cls)


class GlobalRandomness(Heat):
    def draw(self, rng):
        return np.random.default_rng().random(6)


class BatchNormalized(Heat):
    def forward(self, field):
        return super().forward(field) / np.abs(field).max()


class WrongShape(Heat):
    def target(self, latent, mesh):
        return super().target(latent, self.resolution)


@pytest.mark.parametrize(
    ("cls", "message"), [(GlobalRandomness, "rng"), (BatchNormalized, "another batch"), (WrongShape, "shape")]
)
def test_the_checks_catch_a_faulty_problem(cls, message):
    with pytest.raises(c2b.BenchError, match=message):
        c2b.check_problem(cls)
