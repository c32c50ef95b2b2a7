import json
import time

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from pdebench_c2b import BenchError, load
from pdebench_c2b.data.exchange import export as exporting
from pdebench_c2b.data.exchange.export import export

FORMATS = pytest.mark.parametrize("suffix", ["npz", "mat"])


@FORMATS
def test_other_programs_read_everything(heat_file, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr("pdebench_c2b.data.file.BLOCK_BYTES", 2000)
    dataset, out = load(heat_file), export(heat_file, tmp_path / f"heat.{suffix}")
    found = dict(np.load(out)) if suffix == "npz" else scipy.io.loadmat(out, squeeze_me=True)
    for name, values in dataset.arrays.items():
        assert_array_equal(found[name], values, strict=True)
    assert found["split"].tolist() == [0] * 10 + [1] * 6
    assert_array_equal(found["x"], np.linspace(0, 2, 12))
    assert_array_equal(found["weights"], dataset.target_grid.weights)
    assert tuple(found["parameter"]) == dataset.latent_names
    stated = json.loads(str(found["provenance"]))
    assert (stated["seed"], stated["settings"]["time"], stated["checksum"]) == (3, 0.01, dataset.checksum)


@FORMATS
def test_round_trip_through_import(imported, rewritten, rng, tmp_path, suffix):
    arrays = {
        "u": rng.random((5, 3, 2)),
        "a": rng.random((5, 7)),
        "p": rng.random((7, 2)),
        "w": rng.random(7),
    }
    first = imported(arrays, test=2, target_coordinates="p", target_weights="w")
    out = export(rewritten(first), tmp_path / f"out.{suffix}")
    keys = {"target_coordinates": "point_points", "target_weights": "point_weights"}
    second = imported(
        out, "observation", "target", test=2, observation_coordinates=["sensor1", "sensor2"], **keys
    )
    assert_array_equal(second.observation, arrays["u"])
    assert_array_equal(second.test.target, arrays["a"][3:])
    assert_array_equal(second.target_grid.points, arrays["p"])
    assert_array_equal(second.target_grid.weights, arrays["w"])
    assert second.observation_grid.matches(first.observation_grid)


@FORMATS
def test_only_other_content_is_a_conflict(heat_file, tmp_path, suffix, monkeypatch):
    out = export(heat_file, tmp_path / f"heat.{suffix}")
    first = out.read_bytes()
    monkeypatch.setattr(time, "asctime", lambda: "another day")
    monkeypatch.setattr(time, "time", lambda: 1e9)
    export(heat_file, out)
    out.write_text("notes")
    with pytest.raises(BenchError, match="--force"):
        export(heat_file, out)
    assert export(heat_file, out, force=True).read_bytes() == first


def test_refusals(heat_file, tmp_path, monkeypatch):
    with pytest.raises(BenchError, match=r"\.npz or \.mat"):
        export(heat_file, tmp_path / "heat.csv")
    monkeypatch.setattr(exporting, "_MAT_VARIABLE_BYTES", 8000)
    with pytest.raises(BenchError, match=r"observation takes 8\.2 kB.*export to \.npz"):
        export(heat_file, tmp_path / "heat.mat")
