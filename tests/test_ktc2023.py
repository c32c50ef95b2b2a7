"""The challenge entry, with its training cut to a few steps."""

import functools
import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import loadmat, savemat

from pdebench_c2b import BenchError, ktc
from pdebench_c2b.ktc import ensemble, examples, network
from pdebench_c2b.problems.instrument import Instrument, recorded
from pdebench_c2b.problems.tank import Tank

SMALL = Tank(resolution=64)


def test_a_turned_and_mirrored_example_is_the_solution_for_its_image(monkeypatch):
    monkeypatch.setattr(examples, "TANK", Tank(resolution=128))
    rng = np.random.default_rng(0)
    _, exact, images = examples.draw_examples(examples.simulate(48, rng), Instrument.typical(), 16, rng)
    solved = (SMALL.transfer(images[:, 0].double().numpy()) - SMALL.empty_transfer).reshape(16, -1)
    assert torch.cosine_similarity(torch.tensor(solved), exact[:, 1:]).min() > 0.98


def test_a_pass_after_the_right_answer_sees_almost_no_misfit(monkeypatch):
    field = np.zeros((1, 64, 64))
    field[0, 10:25, 30:40], field[0, 35:45, 15:30] = -0.98, 0.98
    truth = torch.tensor(np.stack([field < 0, field > 0, field == 0], axis=1)).float()
    monkeypatch.setattr(network, "TANK", SMALL)
    net, instrument, misfits = network.Network(), Instrument.typical(), []
    net.faults[:], net.to_components[2, :, 1:] = (
        torch.tensor(np.concatenate(instrument)),
        torch.randn(2356, 256),
    )

    def answer(components, misfit, *_):
        misfits.append(misfit.norm() / components.norm())
        return truth.log(), torch.zeros(1, 48, 16, 16)

    monkeypatch.setattr(net, "forward", answer)
    change = instrument.read(SMALL.transfer(field)) - instrument.read(SMALL.empty_transfer)
    list(itertools.islice(net.passes(torch.tensor(change).float().view(1, 1, -1), slice(2, 3)), 2))
    assert misfits == pytest.approx([1, 0], abs=1e-4)


def test_it_resumes_trains_once_and_answers_each_level(root, empty, monkeypatch):
    for module in examples, network, ensemble:
        monkeypatch.setattr(module, "TANK", SMALL)
    monkeypatch.setattr(
        ktc, "train_ensemble", functools.partial(ktc.train_ensemble, networks=1, simulations=208, steps=4)
    )
    main, save = runpy.run_path(root / "examples" / "ktc2023.py")["main"], ensemble._save
    reference = Instrument.typical().read(SMALL.empty_transfer)
    changes = SMALL.observe(np.array([SMALL.draw(np.random.default_rng(k)) for k in range(3)]))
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

    monkeypatch.setattr(ensemble, "_save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        main(Path("level7"), Path("out/7"), 7)
    monkeypatch.setattr(ensemble, "_save", save)
    monkeypatch.delattr(ensemble, "simulate")
    monkeypatch.delattr(network.Network, "regress")
    for level in 7, 1:
        main(Path(f"level{level}"), Path(f"out/{level}"), level)
        monkeypatch.setattr(ensemble._Training, "run", None)
        pictures = [loadmat(f"out/{level}/{k}.mat")["reconstruction"] for k in (1, 2, 3)]
        assert np.shape(pictures) == (3, 256, 256)
        assert np.isin(pictures, (0, 1, 2)).all()
    (kept,) = Path("ktc2023-work").iterdir()
    kept.write_bytes(kept.read_bytes()[:1000])
    with pytest.raises(BenchError, match=r"network0\.safetensors is damaged"):
        main(Path("level1"), Path("out/1"), 1)
