import pickle
import shutil

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pdebench_c2b as c2b


@pytest.fixture
def path(small_files, tmp_path):
    return shutil.copy(small_files / "elliptic-mesh10.h5", tmp_path / "données d'essai.h5")


@given(st.slices(12) | st.integers(-12, 11) | st.lists(st.integers(-12, 11), min_size=1))
def test_lazy_arrays_index_as_numpy_does(small_files, index):
    eager, lazy = (c2b.load(small_files / "elliptic-mesh10.h5", lazy=lazy).test for lazy in (False, True))
    assert np.array_equal(pickle.loads(pickle.dumps(lazy)).target[index], eager.target[index])
    assert np.array_equal(lazy.target[index, 2:4], eager.target[index, 2:4])


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore")
def test_a_lazy_dataset_feeds_dataloader_workers(path, start):
    data = c2b.load(path, lazy=True).train
    assert data.target[0].shape == (10, 10)  # the parent has read before the workers start
    loader = torch.utils.data.DataLoader(
        data.to_torch(torch.float64), 10, num_workers=1, multiprocessing_context=start
    )
    assert np.array_equal(torch.cat([target for _, target in loader]), c2b.load(path).train.target)


def test_a_lazy_dataset_notices_that_its_file_was_replaced(path, small_files):
    data = c2b.load(path, lazy=True)
    shutil.copy(small_files / "elliptic-mesh20.h5", path)
    with pytest.raises(c2b.BenchError, match="changed"):
        data.target[0]


@pytest.mark.parametrize(
    "name", ["observation", "target", "latent", "split", "weights", "x", "sensor_y_weights"]
)
@pytest.mark.parametrize("lazy", [False, True])
def test_a_changed_value_is_detected(path, name, lazy):
    with h5py.File(path, "r+") as file:
        file[name][1] += 1
    with pytest.raises(c2b.BenchError, match=r"essai\.h5 is damaged"):
        c2b.load(path, lazy=lazy)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("seed", 4, "damaged"),
        ("metric", "l1", "damaged"),
        ("settings", "{", "damaged"),
        ("format_version", 3, "newer"),
    ],
)
def test_a_changed_attribute_is_detected(path, key, value, message):
    with h5py.File(path, "r+") as file:
        file.attrs[key] = value
    with pytest.raises(c2b.BenchError, match=message):
        c2b.load(path)


def test_an_external_link_is_not_followed(path, small_files):
    with h5py.File(path, "r+") as file:
        del file["target"]
        file["target"] = h5py.ExternalLink(small_files / "elliptic-mesh10.h5", "target")
    with pytest.raises(c2b.BenchError, match="links are not followed"):
        c2b.load(path)


@pytest.mark.parametrize("name", ["target", "split", "x"])
def test_a_huge_declared_array_is_refused_unread(path, name):
    with h5py.File(path, "r+") as file:
        del file[name]
        file.create_dataset(name, (10**13,), "f8", chunks=(1000,))
    with pytest.raises(c2b.BenchError, match=rf"\({name} (declares|has the wrong shape)"):
        c2b.load(path)


def test_a_locked_file_names_the_remedy(path, bench):
    with h5py.File(path, "r+"):
        assert "HDF5_USE_FILE_LOCKING" in bench.finish(f'info "{path}"', code=1)[1]
