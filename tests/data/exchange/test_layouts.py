"""Public files, and files laid out as in other projects."""

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

from pdebench_c2b import BenchError


def test_neuraloperator_darcy(public_data, imported):
    import torch

    train, fine = public_data / "darcy_train_16.pt", public_data / "darcy_test_32.pt"
    dataset = imported(train, "y", "x", test_from=public_data / "darcy_test_16.pt")
    assert (dataset.n_train, dataset.n_test, dataset.provenance.mesh) == (1000, 50, 16)
    assert_array_equal(dataset.train.observation, torch.load(train)["y"])
    assert_array_equal(dataset.train.target, torch.load(train)["x"])
    thinned = {"test_observation": "y[:, ::2, ::2]", "test_target": "x[:, ::2, ::2]"}
    assert_array_equal(imported(train, "y", "x", test_from=fine, **thinned).target, dataset.target)
    with pytest.raises(BenchError, match=r"\(16, 16\).*\(32, 32\)"):
        imported(train, "y", "x", test_from=fine)


def test_greenlearning_laplace(public_data, imported):
    path = public_data / "laplace.mat"
    with pytest.raises(BenchError, match="use --sample-axis -1"):
        imported(path, "U", "F")
    dataset = imported(
        path, "U", "F", sample_axis=-1, test=20, observation_coordinates="X", target_coordinates="Y"
    )
    original = scipy.io.loadmat(path)
    assert_array_equal(dataset.test.observation, original["U"].T[80:])
    assert_array_equal(dataset.train.target, original["F"].T[:80])
    assert_allclose(dataset.target_grid.weights[:2], [0.5 / 199, 1 / 199])


def test_unstructured_poisson(public_data, imported):
    path = public_data / "poisson_test_ls_0.5_5082.npz"
    dataset = imported(path, "y_test", "X_test0", test=20, observation_coordinates="X_test1")
    assert dataset.observation_grid.names == ("sensor_point",)
    assert_array_equal(dataset.observation_grid.points, np.load(path)["X_test1"])
    assert_array_equal(dataset.observation, np.load(path)["y_test"])


def test_a_column_of_reference_values(samples_in, public_data):
    path = public_data / "aristoff_bangerth_z_hat.txt"
    assert_array_equal(samples_in(path, sample_axis=-1), np.loadtxt(path)[None], strict=True)


def test_pdebench_darcy(save, imported, rng):
    nu, tensor, centres = (
        rng.random((6, 10, 10)),
        rng.random((6, 1, 10, 10)),
        np.float32(np.arange(10) + 0.5) / 10,
    )
    keys = ["x-coordinate", "y-coordinate"]
    path = save("data.h5", nu=nu, tensor=tensor, **dict.fromkeys(keys, centres))
    dataset = imported(path, "tensor", "nu", test=2, target_coordinates=keys)
    assert_array_equal(dataset.observation, tensor[:, 0], strict=True)
    assert dataset.observation_grid.names + dataset.target_grid.names == ("sensor_x", "sensor_y", "x", "y")
    assert_allclose(dataset.target_grid.weights, 0.01, rtol=1e-6)
    assert dataset.observation_grid.matches(dataset.target_grid)


def test_fno_in_both_matlab_formats(save, imported, rng):
    coeff, sol = rng.random((2, 7, 5, 5))
    for name in "v5.mat", "v73.mat":
        train, test = save(name, coeff=coeff[:5], sol=sol[:5]), save(name, coeff=coeff[5:], sol=sol[5:])
        dataset = imported(train, "sol[:, ::2, ::2]", "coeff", test_from=test)
        assert_array_equal(dataset.observation, sol[:, ::2, ::2])
        assert_array_equal(dataset.test.target, coeff[5:])


def test_deepxde(save, imported, rng):
    branch, y, trunk = rng.random((7, 4)), rng.random((7, 9)), rng.random((9, 2))
    train = {"X_train0": branch[:5], "X_train1": trunk, "y_train": y[:5]}
    test = {"X_test0": branch[5:], "X_test1": trunk, "y_test": y[5:]}
    keys = {"test_observation": "X_test0", "test_target": "y_test", "target_coordinates": "X_train1"}
    for dataset in (
        imported(save("data.npz", **train, **test), "X_train0", "y_train", **keys),
        imported(
            save("data.npz", **train), "X_train0", "y_train", test_from=save("data.npz", **test), **keys
        ),
    ):
        assert_array_equal(dataset.observation, branch)
        assert_array_equal(dataset.test.target, y[5:])
        assert_array_equal(dataset.target_grid.points, trunk)
        assert dataset.target_grid.names == ("point",)


def test_the_well(save, imported, rng):
    density, x = rng.random((4, 3, 5, 6)), np.geomspace(1, 16, 5)
    path = save("data.h5", **{"t0_fields/density": density, "dimensions/x": x})
    dataset = imported(
        path, "t0_fields/density[:, -1]", "t0_fields/density[:, 0]", target_coordinates=["dimensions/x", "-"]
    )
    assert_array_equal(dataset.observation, density[:, -1])
    assert_array_equal(dataset.target, density[:, 0])
    assert_allclose(dataset.target_grid.axes[0].weights, [0.5, 1.5, 3, 6, 4])
