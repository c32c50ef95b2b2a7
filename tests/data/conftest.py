"""Writers of other people's formats, and small datasets of our own."""

import itertools

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io

import pdebench_c2b
from pdebench_c2b.data.exchange.convert import import_dataset
from pdebench_c2b.data.exchange.source import Source
from pdebench_c2b.data.exchange.tables import TableOptions
from pdebench_c2b.data.file import dataset_writer

MATLAB_CLASSES = {"float64": "double", "float32": "single", "bool": "logical"}


def write_mat73(path, arrays):
    """As MATLAB does: a text header, reversed axes, and a class on each array."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for key, array in arrays.items():
            stored = array.T.astype("u1") if array.dtype == bool else array.T
            dataset = file.create_dataset(key, data=stored, compression="gzip")
            dataset.attrs["MATLAB_class"] = np.bytes_(MATLAB_CLASSES.get(array.dtype.name, array.dtype.name))
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_netcdf3(path, arrays):
    with scipy.io.netcdf_file(path, "w") as file:
        for key, array in arrays.items():
            names = [f"{key}{axis}" for axis in range(array.ndim)]
            for name, size in zip(names, array.shape, strict=True):
                file.createDimension(name, size)
            file.createVariable(key, "b" if array.dtype == bool else array.dtype, names)[:] = array


def write_cdf5(path, arrays):
    with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_DATA") as file:
        for key, array in arrays.items():
            names = [file.createDimension(f"{key}{axis}", size).name for axis, size in enumerate(array.shape)]
            file.createVariable(key, "i1" if array.dtype == bool else array.dtype, names)[:] = array


def write_pt(path, arrays):
    import torch

    torch.save({key: torch.from_numpy(array) for key, array in arrays.items()}, path)


def write_npy_folder(path, arrays):
    path.mkdir()
    for key, array in arrays.items():
        np.save(path / f"{key}.npy", array)


WRITERS = {
    "data.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "v5.mat": lambda path, arrays: scipy.io.savemat(path, arrays, do_compression=True),
    "v73.mat": write_mat73,
    "data.h5": write_hdf5,
    "classic.nc": write_netcdf3,
    "cdf5.nc": write_cdf5,
    "data.pt": write_pt,
    "folder": write_npy_folder,
}


@pytest.fixture
def new_folder(tmp_path):
    """A fresh folder for each call, since Hypothesis runs many examples in one test."""
    numbers = itertools.count()

    def make():
        folder = tmp_path / f"é {next(numbers)}"
        folder.mkdir()
        return folder

    return make


@pytest.fixture
def save(new_folder):
    def save(name, **arrays):
        path = new_folder() / name
        WRITERS[name](path, arrays)
        return path

    return save


@pytest.fixture(params=WRITERS)
def any_format(request):
    return request.param


@pytest.fixture
def imported(new_folder):
    def imported(source, observation="u", target="a", **options):
        out = new_folder() / "mine.h5"
        return pdebench_c2b.load(
            import_dataset(source, observation=observation, target=target, out=out, **options)
        )

    return imported


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def heat_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heat")
    return pdebench_c2b.generate("heat", 12, train=10, test=6, seed=3, data_dir=folder, workers=1)[0]


@pytest.fixture
def rewritten(new_folder):
    """Write a dataset with a checksum that fits it, whatever it holds."""

    def rewritten(dataset):
        path = new_folder() / "rewritten.h5"
        with dataset_writer(path, dataset.layout) as append:
            append(dataset.arrays)
        return path

    return rewritten


@pytest.fixture(scope="session")
def samples_in():
    """The samples that a key names, as import reads them before it looks for masks and channels."""

    def samples_in(source, key=None, sample_axis=0, **tables):
        return Source(source, TableOptions(**tables)).select(key, "--observation").along(sample_axis).read()

    return samples_in
