"""What an import records, reports and refuses."""

import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from pdebench_c2b import BenchError, load
from pdebench_c2b.data.exchange.convert import import_dataset


@pytest.fixture
def arrays(rng):
    return {"u": rng.random((6, 5)), "a": rng.random((6, 8, 5)), "x": np.linspace(0, 1, 8)}


def test_provenance_names_no_folder(save, imported, arrays, capsys):
    dataset = imported(save("data.npz", **arrays), target="a[:, 1:]", metric="L1", d_low=3)
    found = dataset.provenance
    assert (found.problem, found.origin, found.mesh, found.metric, found.d_low) == (
        "mine",
        "imported",
        7,
        "l1",
        3,
    )
    assert found.settings == {
        "source": "data.npz",
        "observation": "u",
        "target": "a[:, 1:]",
        "sample_axis": 0,
        "test": 0,
    }
    assert "training samples only" in capsys.readouterr().err


def test_output_is_repeatable_and_replaces_nothing_unasked(save, arrays, tmp_path):
    source, out = save("data.npz", **arrays), tmp_path / "out.h5"
    keys, original = {"observation": "u", "target": "a"}, source.read_bytes()
    first = import_dataset(source, **keys, out=out).read_bytes()
    assert import_dataset(save("data.npz", **arrays), **keys, out=out).read_bytes() == first
    for path in out, source:
        with pytest.raises(BenchError, match="--force"):
            import_dataset(source, **keys, out=path, test=1)
    assert (out.read_bytes(), source.read_bytes()) == (first, original)
    assert load(import_dataset(source, **keys, out=out, test=1, force=True)).n_test == 1


def test_a_bad_value_is_placed_in_the_stored_array(any_format, save, arrays, tmp_path):
    arrays["a"][4, 6, 1] = -np.inf
    with pytest.raises(BenchError, match=r"-inf at position \[4, 6, 1\]"):
        import_dataset(
            save(any_format, **arrays), observation="u[2:]", target="a[2:, ::-1]", out=tmp_path / "o.h5"
        )
    assert not [path for path in tmp_path.glob("*o.h5*") if path.suffix != ".lock"]


def test_a_wrong_key_lists_the_right_ones(any_format, save, imported, arrays):
    with pytest.raises(BenchError, match=r"'U' names no array.*u(\.npy)? \(6, 5\)"):
        imported(save(any_format, **arrays), "U")


def test_separate_components_are_scattered_points(imported, arrays):
    arrays["y"] = arrays["x"] ** 2
    points = np.column_stack([arrays["x"], arrays["y"]])
    for keys in ["x", "y"], "rows":
        dataset = imported(arrays | {"rows": points.T}, target="a[..., 0]", target_coordinates=keys)
        assert_array_equal(dataset.target_grid.points, points)


def test_one_array_may_be_transposed(imported, arrays):
    flipped = arrays | {"a": arrays["a"].T}
    with pytest.raises(BenchError, match="--sample-axis 0 --target-sample-axis -1"):
        imported(flipped)
    assert_array_equal(imported(flipped, target_sample_axis=-1).target, arrays["a"].transpose(0, 2, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": 7}, "test must be a whole number from 0 to 6"),
        ({"test": -1}, "test must be"),
        ({"test": 1, "test_target": "a"}, "not both"),
        ({"test_observation": "u"}, "--test-target"),
        ({"sample_axis": 2}, "sample axis"),
        ({"sample_axis": 0.0}, "sample axis"),
        ({"target": "a[:3]"}, "6 samples.*has 3"),
        ({"target": "a[:, 8]"}, "outside an axis of length 8"),
        ({"target": "a[:, :, :, :]"}, "too many"),
        ({"target": "a[::0]"}, "not an index"),
        ({"target": "a[1+1]"}, "not an index"),
        ({"target": 3}, "name of an array"),
        ({"target": "words"}, "not numbers"),
        ({"target_coordinates": "x"}, "one for each axis"),
        ({"observation_coordinates": "x"}, "axis has 5 points"),
        ({"target_coordinates": ["mesh", "-"]}, "axis has 8 points"),
        ({"target_coordinates": ["mesh[0]", "-"]}, "repeats a coordinate"),
        ({"target_weights": ["x", "-"]}, "positive weights"),
        ({"metric": "l3"}, "metric must be"),
        ({"split": "first"}, "split must be"),
        ({"fill_value": "none"}, "fill_value must be"),
        ({"target_shape": "6,6"}, "product of 40"),
        ({"target_axes": "x"}, "one for each axis"),
        ({"target_axes": "x,x"}, "repeats a name"),
        ({"target_axes": "x,a b"}, "3 entries"),
        ({"d_low": -1}, "d_low must be"),
        ({"name": "two\nlines"}, "--name"),
        ({"decimal": "dot"}, "decimal must be"),
    ],
)
def test_bad_options(imported, arrays, options, message):
    extra = {"words": np.array(["a"] * 6), "mesh": np.repeat(arrays["x"], 8).reshape(8, 8)}
    with pytest.raises(BenchError, match=message):
        imported(arrays | extra, **options)


def test_a_test_file_on_other_coordinates_is_refused(imported, arrays):
    with pytest.raises(BenchError, match="differ"):
        imported(arrays, test_from=arrays | {"x": 2 * arrays["x"]}, target_coordinates=["x", "-"])


def test_matlab_arrays_that_only_look_numeric(samples_in, save):
    new = save("v73.mat", text=np.uint16([[104, 105]]), empty=np.uint64([0, 3]))
    with h5py.File(new, "r+") as file:
        file["text"].attrs["MATLAB_class"] = np.bytes_("char")
        file["empty"].attrs["MATLAB_empty"] = 1
        file["complex"] = np.array([[(1, 2)]], dtype=[("real", float), ("imag", float)])
    old = save("v5.mat", text="hi", empty=np.empty((0, 3)), complex=1 + 2j, thin=scipy.sparse.eye(3))
    for path in old, new:
        assert samples_in(path, "complex").tolist() == [[1 + 2j]]
        for key, message in ("text", "char"), ("empty", "with values"):
            with pytest.raises(BenchError, match=message):
                samples_in(path, key)
    with pytest.raises(BenchError, match="full numeric"):
        samples_in(old, "thin")


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(samples_in, tmp_path):
    import torch

    payload = np.array([Touch(tmp_path / "ran")], dtype=object)
    np.savez(tmp_path / "x.npz", X=payload, y=np.eye(2))
    np.save(tmp_path / "x.npy", payload)
    torch.save({"X": payload[0]}, tmp_path / "x.pt")
    for name, key in ("x.npz", "X"), ("x.npy", None), ("x.pt", "X"):
        with pytest.raises(BenchError, match="can run code"):
            samples_in(tmp_path / name, key)
    assert_array_equal(samples_in(tmp_path / "x.npz", "y"), np.eye(2))
    assert not (tmp_path / "ran").exists()


def test_hdf5_never_leads_to_other_files(samples_in, save, tmp_path):
    other, raw = save("data.h5", secret=np.eye(2)), tmp_path / "raw.bin"
    np.eye(2).tofile(raw)
    with h5py.File(tmp_path / "links.h5", "w") as file:
        file["link"], file["group"] = h5py.ExternalLink(other, "secret"), h5py.ExternalLink(other, "/")
        file["soft"], file["loop"] = h5py.SoftLink("/link"), file
        file.create_dataset("external", (2, 2), float, external=[(raw, 0, 32)])
        layout = h5py.VirtualLayout((2, 2), float)
        layout[:] = h5py.VirtualSource(other, "secret", (2, 2))
        file.create_virtual_dataset("virtual", layout)
    for key in "link", "group/secret", "soft", "external", "virtual":
        with pytest.raises(BenchError, match=r"not followed|in other files"):
            samples_in(tmp_path / "links.h5", key)
    with pytest.raises(BenchError, match="names no array") as listing:
        samples_in(tmp_path / "links.h5", "wrong")
    assert "secret" not in str(listing.value)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((10**8, 2), "number of samples"),
        ((2, 10**9), "number of values"),
        ((10**7, 10**6), "is free"),
        ((3, 3), "never written"),
    ],
)
def test_sizes_that_hdf5_declares(tmp_path, imported, shape, message):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("u", shape, float, chunks=True)
    with pytest.raises(BenchError, match=message):
        imported(tmp_path / "huge.h5", "u", "u")


def test_sizes_that_npz_and_mat_declare(samples_in, tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("u.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**6,) * 2}
        )
    with pytest.raises(BenchError, match=r"memory|cut short"):
        samples_in(tmp_path / "huge.npz", "u")
    path = tmp_path / "huge.mat"
    scipy.io.savemat(path, {"u": np.zeros((7, 9))})
    path.write_bytes(path.read_bytes().replace(np.int32([7, 9]).tobytes(), np.int32([10**6] * 2).tobytes()))
    with pytest.raises(BenchError, match="of memory"):
        samples_in(path, "u[:2]")


def test_truncated_files(any_format, save, imported, arrays):
    source = save(any_format, u=arrays["u"], a=arrays["a"])
    path = source / "a.npy" if source.is_dir() else source
    whole = path.read_bytes()
    for length in 0, 20, len(whole) // 2, len(whole) - 30:
        path.write_bytes(whole[:length])
        with pytest.raises(BenchError, match=rf"{path.name}.*(is empty|cut short|damaged)"):
            imported(source)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_large_file_streams_in_little_memory(tmp_path):
    with h5py.File(tmp_path / "large.h5", "w") as file:
        stored = file.create_dataset("u", (64, 2**17), "i1", chunks=(1, 2**17))
        for row in range(64):
            stored[row] = row
    script = """
import re, scipy.sparse.csgraph, scipy.spatial
from pdebench_c2b.data import file
from pdebench_c2b.data.exchange.convert import import_dataset
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
file.BLOCK_BYTES, before = 2**20, peak()
import_dataset("large.h5", observation="u", target="u[:, :2]", out="out.h5")
print(peak() - before)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert int(done.stdout) < 40_000  # kB; the samples take 67,000
    assert_array_equal(load(tmp_path / "out.h5", lazy=True).observation[:, -1], np.arange(64))


def test_unwritten_chunks_are_missing_values(imported, tmp_path, rng):
    with h5py.File(tmp_path / "half.h5", "w") as file:
        file.create_dataset("u", (6, 3), float, chunks=(2, 3))[:4] = rng.random((4, 3))
    with pytest.raises(BenchError, match=r"missing value at position \[4, 0\]"):
        imported(tmp_path / "half.h5", "u", "u")
    assert imported(tmp_path / "half.h5", "u[:4]", "u[:4]").target.all()


def test_square_arrays_with_samples_last_stop_the_import(imported, rng):
    a = rng.normal(size=(30, 30)).cumsum(axis=1)
    assert_array_equal(imported({"u": a**2, "a": a}).target, a)
    striped = a + 100 * (np.arange(30) % 2)
    assert_array_equal(imported({"u": striped, "a": striped}, target_axes="x").target, striped)
    with pytest.raises(BenchError, match="--sample-axis -1"):
        imported({"u": a.T**2, "a": a.T})
    assert_array_equal(imported({"u": a.T**2, "a": a.T}, sample_axis=0).target, a.T)
