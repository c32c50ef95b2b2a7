import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import pdebench_c2b as c2b
from pdebench_c2b.bench.diagnostics import intrinsic_dimension, projection_errors
from pdebench_c2b.bench.metrics import relative_errors
from pdebench_c2b.bench.protocol import scored_observations, training_indices, training_set
from pdebench_c2b.data.file import dataset_writer
from pdebench_c2b.results.store import Store


def test_errors_match_hand_computed_values():
    errors = relative_errors(np.array([[3.0, 0.0]]), np.array([[4.0, -2.0]]), np.array([0.75, 0.25]))
    assert errors == pytest.approx({"l1": 1.25 / 3.5, "l2": np.sqrt(1.75 / 13), "max": 0.5})


@given(arrays(float, (2, 5, 3, 4), elements=st.floats(0.1, 9)), st.sampled_from([1e-200, 1.0, 1e200]))
def test_errors_depend_on_neither_batch_nor_units(values, unit):
    prediction, truth = values
    weights = np.arange(1.0, 13).reshape(3, 4)
    for metric, errors in relative_errors(prediction, truth, weights).items():
        alone = [relative_errors(prediction[[i]], truth[[i]], weights)[metric][0] for i in range(5)]
        assert np.array_equal(errors, alone)
        np.testing.assert_allclose(
            relative_errors(prediction * unit, truth * unit, weights)[metric], errors, atol=1e-13
        )


def test_subsets_and_their_noise_are_nested_and_differ_by_seed(small):
    data = small("heat-mesh64")
    few, many, other = (training_set(data, n, seed, 0.1, 0.1) for n, seed in ((5, 0), (40, 0), (5, 1)))
    assert np.array_equal(few.observation, many.observation[:5])
    assert np.array_equal(few.target, many.target[:5])
    assert not np.array_equal(few.target, other.target)
    assert (few.latent, few.n_test) == (None, 0)


def test_noise_scales_with_each_samples_rms(small):
    data = small("rte-mesh10")
    data.observation[::2] *= 100
    clean, noisy, mislabelled = (
        training_set(data, 48, 0, *levels) for levels in ((0, 0), (0.05, 0), (0, 0.05))
    )
    pairs = (
        (noisy.observation, clean.observation),
        (scored_observations(data, 0, 0.05), data.test.observation),
    )
    for with_noise, without in (*pairs, (mislabelled.target, clean.target)):
        ratios = [
            np.std(ours - theirs) / np.sqrt(np.mean(theirs**2))
            for ours, theirs in zip(with_noise, without, strict=True)
        ]
        np.testing.assert_allclose(ratios, 0.05, rtol=0.25)
        assert np.mean(ratios) == pytest.approx(0.05, rel=0.03)
    assert np.array_equal(noisy.target, clean.target)
    assert np.array_equal(mislabelled.observation, clean.observation)


def test_the_random_streams_have_not_moved(small):
    """Stored and shipped results rest on these. If they change, raise the protocol or problem version."""
    assert training_indices(1024, 4, seed=0).tolist() == [570, 827, 544, 843]
    assert small("elliptic-mesh10").test.latent[0, 0] == -0.42406229816395324
    assert scored_observations(small("heat-mesh64"), 0, 0.01)[0, 0] == pytest.approx(-0.0042086144)


@pytest.mark.parametrize(
    "model", ["c2bnet(steps=15)", "pcanet(steps=15)", "deeponet(steps=15)", "kernel", "ridge", "nearest"]
)
def test_test_labels_and_unused_samples_change_no_model(small, empty, model):
    data = small("elliptic-mesh10")
    unused = np.setdiff1d(np.arange(48), training_indices(48, 16, seed=0))
    spoiled = dataclasses.replace(data, observation=data.observation.copy(), target=data.target.copy())
    spoiled.target[48:] *= 2
    spoiled.target[unused], spoiled.observation[unused] = -7, 3
    states, predictions = [], []
    for name, each in ("clean.h5", data), ("spoiled.h5", spoiled):
        with dataset_writer(empty / name, each.layout) as append:
            append(each.arrays)
        states.append(c2b.train(model, name, n=16, noise=0.01).model.state)
        c2b.run(model, datasets=name, sizes=16, seeds=1, noise=0.01, workers=1, results_dir=name[:-3])
        store = Store(empty / name[:-3])
        examples = store.examples(store.results()[0].trial)
        expected = c2b.train(model, "clean.h5", n=16, noise=0.01).predict(scored_observations(data, 0, 0.01))
        predictions.append((examples.predictions["worst"], expected[examples.samples["worst"]].ravel()))
    assert all(np.array_equal(states[0][key], states[1][key]) for key in states[0])
    for in_the_sweep, expected in predictions:
        np.testing.assert_allclose(in_the_sweep, expected, rtol=1e-7)


@pytest.mark.parametrize("dimension", [1, 2, 5])
def test_intrinsic_dimension_of_a_sphere_in_many_coordinates(dimension):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1000, dimension + 1))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    embedding = np.linalg.qr(rng.normal(size=(40, dimension + 1)))[0].T
    assert intrinsic_dimension(points @ embedding) == pytest.approx(dimension, rel=0.07)


def test_projection_error_vanishes_at_the_number_of_linear_latents(small):
    data = small("heat-mesh64")
    errors = projection_errors(data.train.target, data.test.target, data.target_grid, [0, 5, 6])
    assert errors["l2"][0] > 0.9 > errors["l2"][1] > 0.05
    assert errors["zeta"][2] < 1e-12
