"""OpenFWI's folders, on made-up files with their layout."""

import numpy as np
import pytest

import pdebench_c2b as c2b
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.problems.seismic import Seismic


def write(records, speed, seed, count=2):
    rng = np.random.default_rng(seed)
    arrays = rng.random((count, 5, 1000, 70), "f4"), 1500 + 3000 * rng.random((count, 1, 70, 70), "f4")
    for path, array in zip((records, speed), arrays, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array)
    return arrays


def test_files_are_joined_in_natural_order_on_the_axes_of_seismic(empty, bench):
    parts = [
        write(empty / f"fwi/Flat/data/data{k}.npy", empty / f"fwi/Flat/model/model{k}.npy", k)
        for k in (2, 10)
    ]
    parts.append(write(empty / "fwi/Rift/seis2_1_0.npy", empty / "fwi/Rift/vel2_1_0.npy", 0, count=1))
    records, speeds = map(np.concatenate, zip(*parts, strict=True))
    bench("import fwi --test 1 --out all.h5")
    data = c2b.load("all.h5")
    np.testing.assert_array_equal(data.observation, records[:, :, ::8])
    np.testing.assert_array_equal(data.target, speeds[:, 0].transpose(0, 2, 1))
    for ours, theirs in (
        (data.observation_grid, Seismic().sensor_grid()),
        (data.target_grid, Seismic().mesh_grid(70)),
    ):
        assert ours.matches(theirs)
        assert ours.names == theirs.names

    data = c2b.load(c2b.import_dataset("fwi/Flat", test_from="fwi/Rift", every=1, out="whole.h5"))
    assert (data.n_train, data.n_test) == (4, 1)
    np.testing.assert_array_equal(data.observation, records)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("seis_3.npy", np.zeros(1), "no partner"),
        ("seis_1.npy", np.zeros(1), "same number"),
        ("model1.npy", np.ones((1, 70, 70)), r"shape \(1, 70, 70\), and"),
        ("model1.npy", np.ones((3, 1, 70, 70)), "different numbers of samples"),
        ("model1.npy", np.array([{}]), "pickled"),
        ("model1.npy", np.full((1, 1, 70, 70), np.nan), "NaN"),
    ],
)
def test_a_faulty_folder_is_refused(empty, name, array, message):
    write(empty / "data1.npy", empty / "model1.npy", 0, count=1)
    np.save(name, array)
    with pytest.raises(BenchError, match=message):
        c2b.import_dataset(empty, out="x.h5")
    assert not (empty / "x.h5").exists()
