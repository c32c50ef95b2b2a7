"""A stored result is reused for as long as its model keeps its version, so a fit must not change without it.

If a change is meant, raise the version, and run this file as a script to record the new output.
"""

import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import pdebench_c2b as c2b
from pdebench_c2b.bench.model_spec import ModelSpec
from pdebench_c2b.bench.protocol import training_set
from pdebench_c2b.core.settings import settings_of
from pdebench_c2b.models import MODELS
from pdebench_c2b.models.neural import soap
from pdebench_c2b.models.neural.base import Schedule, plain_schedule, tuned_steps
from pdebench_c2b.models.neural.trainer import train

RECORD = Path(__file__).with_name("versions.json")
QUICK = {"steps": 12, "channels": 4, "effort": 0.05, "iterations": 2, "modes": 8}
CASES = [*MODELS.built_in, "c2bnet plain", "pcanet plain", "deeponet plain", "kernel augmented"]


def samples(folder):
    return c2b.load(c2b.generate("elliptic", train=24, test=2, seed=1, data_dir=folder, workers=1)[0])


def quick_spec(case):
    name, _, variant = case.partition(" ")
    defaults = settings_of(MODELS.find(name).cls())
    model = {"name": name} | {key: value for key, value in QUICK.items() if key in defaults}
    return ModelSpec.of(model, "plain" if variant == "plain" else "tuned", "cpu", variant == "augmented")


def output(case, data):
    spec = quick_spec(case)
    # On gradients of low rank, SOAP's rotations amplify a machine's rounding. They are recorded on their own.
    with mock.patch.object(soap, "_LARGEST_SIDE", 0):
        fitted = spec.build().fit(training_set(data, 24, 0, 0.02, 0), 0)
    misfit = fitted.predict(data.test.observation) - data.test.target
    return {
        "version": spec.version,
        "defaults": settings_of(spec.cls()),
        "misfit": misfit.ravel()[::23].tolist(),
    }


def optimizer_output():
    """A short descent, and the default lengths. A change here is a change to every neural model."""
    rng, layer = np.random.default_rng(0), torch.nn.Linear(4, 4, bias=False).double()
    inputs, targets = torch.tensor(rng.standard_normal((2, 30, 4)))
    torch.nn.init.zeros_(layer.weight)
    train(
        layer,
        lambda rows: (layer(inputs[rows]) - targets[rows]).square().mean(),
        30,
        Schedule(45, 30, 0.01, 0.1),
    )
    return [*layer.weight.flatten().tolist(), tuned_steps(1024), plain_schedule(1024, None).steps]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return samples(tmp_path_factory.mktemp("versions"))


@pytest.mark.parametrize("case", CASES)
def test_a_fit_does_not_move_without_its_version(case, data):
    if case == "fno":
        pytest.importorskip("neuralop")
    now, recorded = output(case, data), json.loads(RECORD.read_text()).get(case)
    assert recorded, "a new model: run this file as a script to record its output"
    assert now["version"] == recorded["version"], "the version was raised: record the new output"
    assert now["defaults"] == recorded["defaults"], "raise the version"
    scale = np.linalg.norm(recorded["misfit"])
    assert np.linalg.norm(np.subtract(now["misfit"], recorded["misfit"])) < 2e-3 * scale, "raise the version"


def test_the_optimizer_does_not_move():
    np.testing.assert_allclose(optimizer_output(), json.loads(RECORD.read_text())["optimizer"], atol=1e-4)


if __name__ == "__main__":
    record = json.loads(RECORD.read_text())
    # An entry whose version stands is kept, so that recording cannot hide a change.
    cases = [case for case in CASES if quick_spec(case).version != record.get(case, {}).get("version")]
    with tempfile.TemporaryDirectory() as folder:
        raised = {case: output(case, samples(folder)) for case in cases}
    record |= raised | ({"optimizer": optimizer_output()} if "c2bnet" in raised else {})
    lines = (f"{json.dumps(case)}: {json.dumps(each)}" for case, each in record.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
