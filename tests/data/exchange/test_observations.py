"""What `predict` reads."""

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from pdebench_c2b import BenchError, load
from pdebench_c2b.data.exchange.observations import read_observations


def test_a_dataset_file_is_checked(heat_file, tmp_path):
    dataset = load(heat_file)
    assert_array_equal(read_observations(heat_file, dataset), dataset.observation)
    assert_array_equal(read_observations(heat_file, dataset, "observation[-6:]"), dataset.test.observation)
    for key in "target", "observation[:, ::-1]", "observation[0]":
        with pytest.raises(BenchError, match="pick samples"):
            read_observations(heat_file, dataset, key)
    copy = tmp_path / "copy.h5"
    copy.write_bytes(heat_file.read_bytes())
    with h5py.File(copy, "r+") as file:
        file["observation"][0, 5] += 1
    with pytest.raises(BenchError, match="checksum"):
        read_observations(copy, dataset)


@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_observations_may_be_laid_out_as_the_imported_file(imported, rng, unit):
    u = unit * rng.random((4, 3, 6, 7))
    u[:, 1, 2, :] = np.nan
    dataset = imported({"u": u, "a": rng.random((4, 6, 7))})
    for given in u, u.tolist(), u.reshape(4, -1), dataset.observation, dataset:
        assert_array_equal(read_observations(given, dataset), dataset.observation)
    u[3, 2, 1, 0] = np.nan
    with pytest.raises(BenchError, match=r"position \[3, 2, 1, 0\]"):
        read_observations(u, dataset)
    with pytest.raises(BenchError, match="trained on"):
        read_observations(u.swapaxes(2, 3), dataset)


def test_columns_are_matched_by_name(imported, rng, tmp_path):
    table, path = pd.DataFrame(rng.random((4, 5)), columns=["v_in", *"wxyz"]), tmp_path / "new.csv"
    table.to_csv(tmp_path / "u.csv", index=False)
    dataset = imported(tmp_path / "u.csv", None, "u.csv")
    for other in (
        table.iloc[:, ::-1].rename(columns={"v_in": "V in"}).assign(extra=0.5),
        pd.DataFrame(table.to_numpy()),
    ):
        other.to_csv(path, index=False)
        assert_array_equal(read_observations(path, dataset), table)
    table.rename(columns={"x": "q"}).to_csv(path, index=False)
    with pytest.raises(BenchError, match="lacks 'x'"):
        read_observations(path, dataset)


def test_a_data_frame_is_matched_by_name_too(imported, rng):
    table = pd.DataFrame(rng.random((4, 5)), columns=[*"vwxyz"])
    dataset = imported({"u": table, "a": rng.random((4, 6))})
    assert_array_equal(read_observations(table.iloc[:, ::-1], dataset), table)
    assert_array_equal(read_observations(pd.DataFrame(table.to_numpy()), dataset), table)


def test_other_units_and_swapped_axes_are_refused(imported, rng):
    u = (rng.normal(size=(60, 6, 6, 2)) + 3 * np.arange(6)[:, None, None]) * [1e6, 1e-6]
    dataset = imported({"u": u[:50], "a": rng.random((50, 6, 6))})
    known = {"training_range": dataset.observed_range}
    for fine in u[50:], 2 * u[50:], u[50:56]:
        assert_array_equal(read_observations(fine, dataset, **known), fine)
    for wrong, message in (
        (u * [1, 1e3], "holds"),
        (u * [1e-3, 1], "reach only"),
        (u.swapaxes(1, 2), "axes 1 and 2"),
    ):
        with pytest.raises(BenchError, match=message):
            read_observations(wrong, dataset, **known)


def test_a_square_table_with_samples_as_columns_is_a_doubt(imported, rng):
    u = rng.normal(size=(20, 20)).cumsum(axis=1)
    dataset = imported({"u": u, "a": u})
    with pytest.raises(BenchError, match="--sample-axis -1"):
        read_observations(u.T, dataset)
    assert_array_equal(read_observations(u.T, dataset, sample_axis=-1), u)
