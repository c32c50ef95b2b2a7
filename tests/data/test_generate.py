import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st

import pdebench_c2b as c2b
from pdebench_c2b.data.simulation import Simulation
from pdebench_c2b.problems.elliptic import Elliptic


def generated(problem="heat", **options):
    return c2b.load(c2b.generate(problem, **{"train": 6, "test": 3, "workers": 1} | options)[0])


def test_plain_h5py_and_xarray_read_the_file(small_files):
    path = small_files / "rte-mesh10.h5"
    with h5py.File(path) as file:
        assert file["observation"].shape == (60, 11, 11, 4)
        assert list(file["split"]) == [0] * 48 + [1] * 12
        assert (file.attrs["problem"], file.attrs["seed"], file.attrs["format_version"]) == (b"rte", 0, 1)
        assert json.loads(file.attrs["settings"])["resolution"] == 80
    with xarray.open_dataset(path, engine="h5netcdf") as opened:
        assert opened.observation.dims == ("sample", "sensor_x", "sensor_y", "angle")
        assert opened.target.dims == ("sample", "x", "y")
        assert opened.attrs["problem"] == "rte"
        assert set(opened.dims) <= set(opened.coords)
        assert float(opened.weights.sum()) == pytest.approx(1)
        np.testing.assert_allclose(opened.angle, np.pi * np.array([1, 3, 5, 7]) / 4)
        xarray.testing.assert_equal(opened, c2b.load(path).to_xarray())


def test_the_netcdf_library_reads_the_file(small_files, small):
    script = "import netCDF4, sys; f = netCDF4.Dataset(sys.argv[1]); "
    script += "print(f['target'][3, 1, 2], f['parameter'][0], f.seed)"
    output = subprocess.check_output(
        [sys.executable, "-c", script, small_files / "elliptic-mesh10.h5"], text=True
    )
    assert output.split() == [str(small("elliptic-mesh10").target[3, 1, 2]), "w_1", "0"]


def test_a_problem_with_many_latents_fits_the_file(empty):
    assert len(generated("darcy", settings={"modes": 4095}, train=1, test=0).latent_names) == 4095


def test_files_are_identical_for_any_worker_count(empty):
    one, two = (c2b.generate("elliptic", train=300, test=20, data_dir=f"{n}", workers=n)[0] for n in (1, 2))
    assert one.read_bytes() == two.read_bytes()


def test_meshes_are_paired_and_solved_once(empty, monkeypatch):
    solved, observe = [], Elliptic.observe
    monkeypatch.setattr(
        Elliptic, "observe", lambda self, latent: solved.append(len(latent)) or observe(self, latent)
    )
    coarse, fine = map(c2b.load, c2b.generate("elliptic", [5, 15], train=6, test=3, workers=1))
    assert np.array_equal(coarse.observation, fine.observation)
    np.testing.assert_allclose(coarse.target, fine.target[:, 1::3, 1::3], rtol=1e-13)
    c2b.generate("elliptic", [5, 7], train=8, test=3, workers=1)
    assert sum(solved) == 11


def test_more_samples_extend_a_file_and_fewer_leave_it(empty):
    first, longer = generated(), generated(train=140, test=5)
    assert np.array_equal(longer.train.observation[:6], first.train.observation)
    assert np.array_equal(longer.test.target[:3], first.test.target)
    assert longer.checksum == generated(train=140, test=5, data_dir="fresh").checksum
    assert generated(train=2, test=1).checksum == longer.checksum
    assert len(generated(train=2, test=1, force=True)) == 3
    assert [path.name for path in (empty / "datasets").iterdir()] == ["heat-mesh64.h5"]


def test_other_content_is_replaced_only_by_force(empty):
    (path,) = c2b.generate("heat", train=2, test=1, seed=5, workers=1)
    content = path.rename(path.with_name("heat-mesh64.h5")).read_bytes()
    with pytest.raises(c2b.BenchError, match=r"seed is 5, not 0.*--force"):
        generated()
    assert path.with_name("heat-mesh64.h5").read_bytes() == content
    assert generated(force=True).provenance.seed == 0


def test_seeds_and_settings_get_their_own_files(empty, bench):
    lines = "", "--seed 3", "--set time=0.02", "--set 'Time = .02'", "--set time=0.01"
    names = [bench(f"generate HEAT --train 2 --test 1 {line}").stdout.strip() for line in lines]
    assert names[:2] == ["datasets/heat-mesh64.h5", "datasets/heat-mesh64-seed3.h5"]
    assert names[2] == names[3] != names[4] == names[0]


@given(st.integers(0, 2**32 - 1), st.lists(st.integers(0, 10**7), min_size=1, max_size=5, unique=True))
def test_a_sample_depends_only_on_its_address(seed, indices):
    simulation = Simulation.of("eit", seed=seed)
    together = simulation.latents(0, indices)
    assert np.array_equal(together, [simulation.latents(0, [index])[0] for index in indices])
    others = [*simulation.latents(1, indices), *Simulation.of("eit", seed=seed ^ 1).latents(0, indices)]
    assert len({row[0] for row in [*together, *others]}) == 3 * len(indices)


def test_latents_of_neighbouring_samples_are_independent_and_uniform():
    latents = Simulation.of("elliptic").latents(0, range(4000))
    assert np.abs(np.corrcoef(np.hstack([latents[1:], latents[:-1]]).T) - np.eye(8)).max() < 0.06
    np.testing.assert_allclose(np.quantile(latents, [0.25, 0.5, 0.75]), [-0.5, 0, 0.5], atol=0.03)
