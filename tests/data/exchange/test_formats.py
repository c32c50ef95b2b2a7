import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray
from hypothesis import given, settings
from hypothesis.extra import numpy as npst
from numpy.testing import assert_allclose, assert_array_equal

from pdebench_c2b import BenchError

NAN = np.nan


@pytest.mark.parametrize("axis", [0, -1])
def test_streaming_in_small_blocks_keeps_order(any_format, save, imported, rng, monkeypatch, axis):
    monkeypatch.setattr("pdebench_c2b.data.file.BLOCK_BYTES", 3 * 8 * 24)
    u = rng.random((20, 4, 3))
    path = save(any_format, u=np.moveaxis(u, 0, axis))
    dataset = imported(path, "u[::-1, ::-1, ::-1]", "u", sample_axis=axis)
    assert_array_equal(dataset.observation, u[::-1, ::-1, ::-1])
    assert_array_equal(dataset.target, u)


def spelled(term):
    if isinstance(term, slice):
        return ":".join("" if bound is None else str(bound) for bound in (term.start, term.stop, term.step))
    return "..." if term is Ellipsis else str(term)


@settings(max_examples=100)
@given(index=npst.basic_indices((5, 4, 3), min_dims=1, allow_newaxis=True))
def test_an_index_means_what_it_does_in_numpy(samples_in, index):
    u = np.arange(60.0).reshape(5, 4, 3)
    terms = index if isinstance(index, tuple) else (index,)
    key, expected = f"u[{', '.join(map(spelled, terms)) or '...'}]", u[index]
    if not expected.size:
        with pytest.raises(BenchError, match="with values in it"):
            samples_in({"u": u}, key)
        return
    shape = [size for size in expected.shape[1:] if size > 1] or [1]
    assert_array_equal(samples_in({"u": u}, key), expected.reshape(-1, *shape), strict=True)


def test_nested_keys_in_both_matlab_formats(save, imported, rng):
    u, a = rng.random((5, 3, 2)), rng.random((5, 4))
    for path in save("v5.mat", run={"in": {"u": u}, "a": a}), save("v73.mat", **{"run/in/u": u, "run/a": a}):
        dataset = imported(path, "run/in/u", "/run/a")
        assert_array_equal(dataset.observation, u)
        assert_array_equal(dataset.target, a)
        with pytest.raises(BenchError, match=r"run/in/u \(5, 3, 2\)"):
            imported(path, "run", "run/a")


def test_tensors_of_every_kind(samples_in, tmp_path):
    import torch

    u = torch.tensor([[1.5, -2.0], [0.25, 8.0]])
    torch.save({"pair": (u.bfloat16(), u.clone().requires_grad_()), "note": "text"}, tmp_path / "nested.pt")
    torch.save(u, tmp_path / "bare.pt")
    for name, key in ("nested.pt", "pair/0"), ("nested.pt", "pair/1"), ("bare.pt", None):
        assert samples_in(tmp_path / name, key).tolist() == u.tolist()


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


@pytest.mark.parametrize(("axis", "dtypes"), [(0, ("f8", "?")), (1, ("f4", "i2")), (-1, ("i4", "f8"))])
def test_round_trip(any_format, save, imported, rng, axis, dtypes):
    u = np.asfortranarray((99 * rng.normal(size=(5, 3, 4))).astype(dtypes[0]))
    a = rng.integers(0, 3, size=(5, 3, 4, 3)).astype(dtypes[1])
    path = save(any_format, u=np.moveaxis(u, 0, axis), a=np.moveaxis(a, 0, axis))
    dataset = imported(path, sample_axis=axis, test=2)
    assert_array_equal(dataset.observation, u.astype(float), strict=True)
    assert_array_equal(dataset.target, a.astype(float), strict=True)
    assert (dataset.n_train, dataset.n_test) == (3, 2)


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
@pytest.mark.parametrize(
    ("dtype", "attributes", "stored", "expected"),
    [
        (
            "i2",
            {"scale_factor": 0.5, "add_offset": 9.0, "_FillValue": -99},
            [2, -99, -32767],
            [10, NAN, -16374.5],
        ),
        ("i2", {"scale_factor": 0.5}, [2, -32767, 4], [1, NAN, 2]),
        ("f4", {"missing_value": np.float32(1e20)}, [1e20, 9.96921e36, 3], [NAN, NAN, 3]),
        ("i2", {"scale_factor": 0.5, "valid_range": np.int16([0, 4])}, [-1, 4, 5], [NAN, 2, NAN]),
        ("i2", {"scale_factor": 0.5, "valid_max": 4.0}, [-1, 8, 9], [-0.5, 4, NAN]),
        ("i1", {"_Unsigned": "true", "valid_min": np.int8(2)}, [-1, 1, -127], [255, NAN, 129]),
    ],
)
def test_netcdf_conventions(samples_in, tmp_path, kind, dtype, attributes, stored, expected):
    with netCDF4.Dataset(tmp_path / "u.nc", "w", format=kind) as file:
        file.createDimension("x", 3)
        variable = file.createVariable("u", dtype, "x", fill_value=attributes.get("_FillValue"))
        variable.setncatts({key: value for key, value in attributes.items() if key != "_FillValue"})
        variable.set_auto_maskandscale(False)
        variable[:] = stored
    assert_array_equal(samples_in(tmp_path / "u.nc", "u[None]"), [expected])


def test_plain_hdf5_has_no_default_fill(samples_in, save):
    assert samples_in(save("data.h5", u=np.uint16([[65535, 1]]))).tolist() == [[65535, 1]]


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_netcdf_names_and_coordinates_are_used(imported, tmp_path, rng, engine):
    u, a, depth = rng.random((3, 5, 5, 5)), rng.random((3, 5, 5)), [0.0, 1, 3, 7, 15]
    variables = {"u": (("n", "channel", "depth", "lon"), u), "a": (("n", "lon", "depth"), a)}
    xarray.Dataset(variables, {"depth": depth}).to_netcdf(tmp_path / "sea.nc", engine=engine)
    dataset = imported(tmp_path / "sea.nc", target="a[..., ::2]")
    assert dataset.observation_grid.names == ("sensor_y", "sensor_x", "channel")
    assert_array_equal(dataset.observation, np.moveaxis(u, 1, -1))
    assert_allclose(dataset.target_grid.axes[1].weights, [1.5, 7.5, 6])


def test_an_array_that_xarray_opened_from_zarr(imported, rng):
    u = xarray.DataArray(rng.random((4, 6)), dims=("run", "x"))
    u.encoding = {"chunks": (2, 6), "preferred_chunks": {"run": 2, "x": 6}}
    assert_array_equal(imported({"u": u, "a": u}).target, u)


def test_a_key_is_needed_only_among_several_arrays(samples_in, save, rng):
    u = rng.random((3, 1, 5))
    assert_array_equal(samples_in(save("v5.mat", u=u), sample_axis=-1), u[:, 0].T, strict=True)
    with pytest.raises(BenchError, match=r"u \(3, 1, 5\), v \(1, 5\)"):
        samples_in({"u": u, "v": u[0]})


def test_a_pattern_stacks_groups_or_files_in_natural_order(imported, save, new_folder, rng):
    u, a = rng.random((12, 5)), rng.random((12, 7))
    members = {f"case{n}/{key}": each[n] for n in range(12) for key, each in {"u": u, "a": a}.items()}
    archives, loose = new_folder(), new_folder()
    for n in range(12):
        np.savez(archives / f"{n}.npz", u=u[n], a=a[n])
        np.save(loose / f"u_{n:03}.npy", u[n])
        np.savetxt(loose / f"a_{n}.txt", a[n])
    for arguments in (
        (save("data.h5", **members), "*/u", "case*/a"),
        (archives, "*/u", "*.npz/a"),
        (loose, "u_*", "a_*"),
    ):
        dataset = imported(*arguments)
        assert_array_equal(dataset.observation, u)
        assert_array_equal(dataset.target, a)
    assert_array_equal(imported(archives, "*/u[3:, ::2]", "*/a[3:]").observation, u[3:, ::2])
    np.savez(archives / "4.npz", u=u[4])
    np.savez(archives / "7.npz", a=a[7])
    with pytest.raises(BenchError, match="lacks '7'"):
        imported(archives, "*/u", "*/a")
    np.savez(archives / "7.npz", u=np.ones(6))
    with pytest.raises(BenchError, match=r"'7\.npz/u' .* differs"):
        imported(archives, "*/u", "*/u")


def test_a_cut_mat_file_is_called_so_whichever_key_is_lost(imported, save, rng):
    path = save("v5.mat", x=rng.random(900), u=rng.random((4, 3)), a=rng.random((4, 3)))
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(BenchError, match=r"v5\.mat.*cut short"):
        imported(path)


def test_a_mat_file_that_crashes_scipy_is_refused(samples_in, tmp_path):
    path, tag = tmp_path / "bad.mat", np.int32([9, 48]).tobytes()  # six doubles follow
    scipy.io.savemat(path, {"u": np.ones((2, 3))})
    whole = path.read_bytes()
    path.write_bytes(whole.replace(tag, np.int32([200, 48]).tobytes()))
    with pytest.raises(BenchError, match=r"bad\.mat.*damaged"):
        samples_in(path, "u")
    path.write_bytes(whole)
    assert samples_in(path, "u").sum() == 6
