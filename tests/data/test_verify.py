from dataclasses import replace

import h5py
import pytest

from pdebench_c2b import BenchError, generate, load
from pdebench_c2b.data.verify import verify

OWN_PROBLEM = """
from pathlib import Path
from pdebench_c2b.problems.heat import Heat

Path(__file__).with_name("ran").touch()

class Doubled(Heat):
    def forward(self, field):
        return 2 * super().forward(field)
"""


def stating(dataset, **changes):
    return replace(dataset, provenance=replace(dataset.provenance, **changes))


@pytest.mark.parametrize(("samples", "solved"), [(1, 1), (8, 8), (15, 15), (1000, 16)])
def test_a_generated_file_passes(heat_file, samples, solved):
    found = verify(heat_file, samples)
    assert (found.solved, found.difference) == (solved, 0)


@pytest.mark.parametrize("name", ["latent", "observation", "target"])
@pytest.mark.parametrize(("row", "place"), [(0, "training sample 0"), (15, "test sample 5")])
def test_altered_samples_fail_although_the_checksum_fits(heat_file, rewritten, name, row, place):
    dataset = load(heat_file)
    dataset.arrays[name][row] *= 1 + 1e-12
    assert 0 < verify(rewritten(dataset)).difference < 2e-12
    dataset.arrays[name][row] *= 1 + 1e-5
    with pytest.raises(BenchError, match=f"{name} of {place} differs by 1.0e-05"):
        verify(rewritten(dataset))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"problem_version": "0"}, "version 0 of heat"),
        ({"seed": 4}, "latent of training sample"),
        ({"settings": {"time": 0.02}}, "observation of training sample"),
        ({"settings": {"time": -1}}, "states settings"),
        ({"mesh": 13}, "other grids"),
    ],
)
def test_false_provenance_fails(heat_file, rewritten, changes, message):
    with pytest.raises(BenchError, match=message):
        verify(rewritten(stating(load(heat_file), **changes)))


def test_damage_outside_the_solved_samples_fails(heat_file, rewritten):
    path = rewritten(load(heat_file))
    with h5py.File(path, "r+") as file:
        file["target"][1, 1] += 1e-9
    with pytest.raises(BenchError, match="checksum"):
        verify(path)


def test_only_the_user_names_code_to_run(heat_file, rewritten, tmp_path):
    (tmp_path / "own.py").write_text(OWN_PROBLEM)
    spec = f"{tmp_path / 'own.py'}:Doubled"
    assert "Only the checksum" in str(verify(rewritten(stating(load(heat_file), problem=spec))))
    assert not (tmp_path / "ran").exists()
    [path] = generate(spec, train=2, test=1, settings={"time": 0.02}, data_dir=tmp_path, workers=1)
    assert "--problem" in str(verify(path))
    assert verify(path, problem=spec).solved == 3
    with pytest.raises(BenchError, match="not 'heat'"):
        verify(path, problem="heat")


def test_imported_data_has_only_its_checksum(imported, rewritten, rng):
    dataset = imported({"u": rng.random((3, 2)), "a": rng.random((3, 2))}, name="heat")
    assert "Only the checksum was checked: imported" in str(verify(rewritten(dataset)))
