import h5py
import numpy as np
import pytest
import scipy.io
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.testing import assert_allclose, assert_array_equal

from pdebench_c2b import BenchError, load
from pdebench_c2b.data import reader
from pdebench_c2b.data.importing import read_observations


@st.composite
def samples(draw, count):
    dtype = draw(st.sampled_from(["float64", "float32", "int16", "int32", "bool"]))
    shape = (count, *draw(npst.array_shapes(min_side=2, max_side=4)))
    finite = npst.from_dtype(np.dtype(dtype), allow_nan=False, allow_infinity=False)
    return np.asarray(draw(npst.arrays(dtype, shape, elements=finite)), order=draw(st.sampled_from("CF")))


@settings(max_examples=6)
@given(data=st.data(), count=st.integers(1, 5), axis=st.sampled_from([0, 1, -1]))
def test_round_trip(any_format, save, imported, data, count, axis):
    u, a = data.draw(samples(count)), data.draw(samples(count))
    path = save(any_format, u=np.moveaxis(u, 0, axis), a=np.moveaxis(a, 0, axis))
    dataset = imported(path, sample_axis=axis, test=count // 2)
    assert_array_equal(dataset.observation, u.astype(float), strict=True)
    assert_array_equal(dataset.target, a.astype(float), strict=True)
    assert (dataset.n_train, dataset.n_test) == (count - count // 2, count // 2)


@pytest.mark.parametrize("axis", [0, -1])
def test_streaming_in_small_blocks_keeps_order(any_format, save, imported, rng, monkeypatch, axis):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 3 * 8 * 24)
    u = rng.random((20, 4, 3))
    path = save(any_format, u=np.moveaxis(u, 0, axis))
    dataset = imported(path, "u[::-1, ::-1, ::-1]", "u", sample_axis=axis)
    assert_array_equal(dataset.observation, u[::-1, ::-1, ::-1])
    assert_array_equal(dataset.target, u)


def spelled(term):
    if isinstance(term, slice):
        return ":".join("" if bound is None else str(bound) for bound in (term.start, term.stop, term.step))
    return "..." if term is Ellipsis else str(term)


@settings(max_examples=150)
@given(index=npst.basic_indices((5, 4, 3), min_dims=1, allow_newaxis=True))
def test_an_index_means_what_it_does_in_numpy(index):
    u = np.arange(60.0).reshape(5, 4, 3)
    terms = index if isinstance(index, tuple) else (index,)
    key, expected = f"u[{', '.join(map(spelled, terms)) or '...'}]", u[index]
    if not expected.size:
        with pytest.raises(BenchError, match="with values in it"):
            read_observations({"u": u}, key)
        return
    shape = [size for size in expected.shape[1:] if size > 1] or [1]
    assert_array_equal(read_observations({"u": u}, key)[0], expected.reshape(-1, *shape), strict=True)


def test_nested_keys_in_both_matlab_formats(save, imported, rng):
    u, a = rng.random((5, 3, 2)), rng.random((5, 4))
    for path in save("v5.mat", run={"in": {"u": u}, "a": a}), save("v73.mat", **{"run/in/u": u, "run/a": a}):
        dataset = imported(path, "run/in/u", "/run/a")
        assert_array_equal(dataset.observation, u)
        assert_array_equal(dataset.target, a)
        with pytest.raises(BenchError, match=r"run/in/u \(5, 3, 2\)"):
            imported(path, "run", "run/a")


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_packed_netcdf_is_unpacked_and_its_gaps_refused(tmp_path, rng, engine):
    u = 280 + rng.random((4, 3))
    u[3, 1] = np.nan
    packing = {"dtype": "int16", "scale_factor": 1e-4, "add_offset": 280.0, "_FillValue": -99}
    xarray.Dataset({"u": (("n", "x"), u)}).to_netcdf(
        tmp_path / "u.nc", engine=engine, encoding={"u": packing}
    )
    assert_allclose(read_observations(tmp_path / "u.nc", "u[:3]")[0], u[:3], atol=5e-5, rtol=0)
    with pytest.raises(BenchError, match=r"missing value at position \[3, 1\]"):
        read_observations(tmp_path / "u.nc", "u")


def test_netcdf_default_fill_and_unsigned_bytes(save):
    path = save("data.h5", u=np.float32([[1, 9.96921e36]]), a=np.int8([[-1, 1]]))
    with h5py.File(path, "r+") as file:
        file["a"].attrs["_Unsigned"] = "true"
    assert read_observations(path, "a")[0].tolist() == [[255, 1]]
    with pytest.raises(BenchError, match="missing value"):
        read_observations(path, "u")


def test_tensors_of_every_kind(tmp_path):
    import torch

    u = torch.tensor([[1.5, -2.0], [0.25, 8.0]])
    torch.save({"pair": (u.bfloat16(), u.clone().requires_grad_()), "note": "text"}, tmp_path / "nested.pt")
    torch.save(u, tmp_path / "bare.pt")
    for name, key in ("nested.pt", "pair/0"), ("nested.pt", "pair/1"), ("bare.pt", None):
        assert read_observations(tmp_path / name, key)[0].tolist() == u.tolist()


def test_a_pair_of_files(tmp_path, imported, rng, monkeypatch):
    arrays = {name: rng.random((4, 3)) for name in ("u", "a", "u_test", "a_test")}
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    source, test = tmp_path / "u.npy", tmp_path / "u_test.npy"
    dataset = imported(source, "[:, 1:]", tmp_path / "a.npy", test_from=test, test_target="a_test.npy")
    assert_array_equal(dataset.observation, np.vstack([arrays["u"], arrays["u_test"]])[:, 1:])
    assert_array_equal(dataset.target, np.vstack([arrays["a"], arrays["a_test"]]))
    assert dataset.provenance.settings["target"] == "a.npy"
    # The training targets would otherwise be paired with the test observations.
    with pytest.raises(BenchError, match="--test-target"):
        imported(source, None, "a.npy", test_from=test)
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    np.save("a.npy", arrays["u"])
    with pytest.raises(BenchError, match="full path"):
        imported(source, None, "a.npy")


def test_observations_need_a_key_only_among_several_arrays(tmp_path, rng):
    u = rng.random((3, 1, 5))
    scipy.io.savemat(tmp_path / "one.mat", {"u": u})
    values, grid = read_observations(tmp_path / "one.mat", sample_axis=-1)
    assert_array_equal(values, u[:, 0].T, strict=True)
    assert grid is None
    with pytest.raises(BenchError, match=r"u \(3, 1, 5\), v \(1, 5\)"):
        read_observations({"u": u, "v": u[0]})


def test_observations_of_a_dataset_file_come_checked_and_with_their_grid(heat_file, tmp_path):
    dataset = load(heat_file)
    values, grid = read_observations(heat_file)
    assert_array_equal(values, dataset.observation)
    assert grid.matches(dataset.observation_grid)
    assert_array_equal(read_observations(heat_file, "observation[-6:]")[0], dataset.test.observation)
    for key in "target", "observation[:, ::-1]", "observation[0]":
        with pytest.raises(BenchError, match="pick samples"):
            read_observations(heat_file, key)
    copy = tmp_path / "copy.h5"
    copy.write_bytes(heat_file.read_bytes())
    with h5py.File(copy, "r+") as file:
        file["observation"][0, 5] += 1
    with pytest.raises(BenchError, match="checksum"):
        read_observations(copy)
