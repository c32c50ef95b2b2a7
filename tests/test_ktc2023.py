"""The challenge entry, with its training cut to a few steps."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import loadmat, savemat

from pdebench_c2b.problems.instrument import Instrument, recorded
from pdebench_c2b.problems.tank import Tank


@pytest.fixture
def entry(root, empty):
    names = runpy.run_path(root / "examples" / "ktc2023.py")["main"].__globals__
    names.update(NETWORKS=1, SIMULATIONS=48, REGRESSED=400, STEPS=3, BATCH=7, TANK=Tank(resolution=64))
    return names


def test_a_turned_and_mirrored_example_is_the_solution_for_its_image(entry):
    tank, rng = entry["TANK"], np.random.default_rng(0)
    entry["TANK"] = Tank(resolution=128)
    simulated = entry["simulate"](rng)
    _, exact, images = entry["examples"](simulated, Instrument.typical(), 16, rng)
    solved = (tank.transfer(images[:, 0].double().numpy()) - tank.empty_transfer).reshape(16, -1)
    assert torch.cosine_similarity(torch.tensor(solved), exact[:, 1:]).min() > 0.98


def test_it_resumes_trains_once_and_answers_each_level(entry, monkeypatch):
    tank, save = entry["TANK"], entry["save"]
    reference = Instrument.typical().read(tank.empty_transfer)
    changes = tank.observe(np.array([tank.draw(np.random.default_rng(k)) for k in range(3)]))
    for level in 1, 7:
        Path(f"level{level}").mkdir()
        savemat(f"level{level}/ref.mat", {"Uelref": reference.reshape(-1, 1)})
        for k, change in enumerate(changes, start=1):
            values = np.where(recorded(level), reference + change, np.nan)
            savemat(f"level{level}/data{k}.mat", {"Uel": values.reshape(-1, 1)})

    def interrupted(tensors, path):
        save(tensors, path)
        if "partial" in path.name:
            raise KeyboardInterrupt

    entry["save"] = interrupted
    with pytest.raises(KeyboardInterrupt):
        entry["main"](Path("level7"), Path("out/7"), 7)
    entry.update(save=save, simulate=None)
    monkeypatch.delattr(entry["Network"], "regress")
    for level in 7, 1:
        entry["main"](Path(f"level{level}"), Path(f"out/{level}"), level)
        entry["train"] = None
        pictures = [loadmat(f"out/{level}/{k}.mat")["reconstruction"] for k in (1, 2, 3)]
        assert np.shape(pictures) == (3, 256, 256)
        assert np.isin(pictures, (0, 1, 2)).all()
    assert [path.name for path in Path("ktc2023-work").iterdir()] == ["network0.safetensors"]
