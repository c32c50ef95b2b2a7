"""Ridge, nearest neighbours and kernel ridge, against brute force and scikit-learn."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF, Matern, RationalQuadratic
from sklearn.linear_model import Ridge as PeerRidge
from sklearn.neighbors import KNeighborsRegressor

from pdebench_c2b.core.grid import Axis, Grid
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.layout import Provenance
from pdebench_c2b.models.base import Rows, part
from pdebench_c2b.models.classical.kernel import Kernel, _fit_by_cholesky, fit_kernel, predict_kernel
from pdebench_c2b.models.classical.linear import Ridge
from pdebench_c2b.models.classical.nearest import Nearest
from pdebench_c2b.models.numerics.scaling import scaled
from pdebench_c2b.models.numerics.validation import fit_ridge, fit_ridge_in_blocks, predict_ridge

PEER_KERNELS = [
    Matern(3**0.5, nu=1.5),
    Matern(1, nu=0.5),
    Matern(5**0.5, nu=2.5),
    RationalQuadratic(0.5**0.5, alpha=1),
    RBF(0.5**0.5),
]


def dataset(inputs, targets):
    grids = Grid(Axis.index("sensor", inputs.shape[1])), Grid(Axis.cells("x", targets.shape[1]))
    return Dataset(Provenance("toy", "imported", 1), *grids, (), len(inputs), 0, inputs, targets)


def noisy_linear(count, columns):
    rng = np.random.default_rng(count)
    inputs = 3 + rng.standard_normal((count, columns))
    return inputs, 5 + inputs @ rng.standard_normal((columns, 3)) + rng.standard_normal((count, 3))


def curved(count, noise=0.0):
    rng = np.random.default_rng(count)
    inputs = rng.uniform(-1, 1, (count, 2))
    targets = 3 + np.column_stack([np.sin(3 * inputs[:, 0]), inputs.prod(axis=1)])
    return inputs, targets + noise * rng.standard_normal(targets.shape)


def rows(inputs, targets, size=1):
    return Rows(inputs, targets, np.arange(len(inputs)) // size)


def refitted(inputs, targets, groups, penalty):
    """Leave-one-out predictions, the slow way."""
    peer, predictions = PeerRidge(penalty, solver="svd"), np.empty_like(targets)
    for held in (groups == group for group in set(groups)):
        predictions[held] = peer.fit(inputs[~held], targets[~held]).predict(inputs[held])
    return predictions


def error(prediction, truth):
    return np.mean(np.linalg.norm(prediction - truth, axis=1) / np.linalg.norm(truth, axis=1))


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("shape", [(24, 5), (12, 30), (12, 8200)])
def test_ridge_and_its_leave_one_out_match_refitting(shape, grouped):
    inputs, targets = noisy_linear(*shape)
    groups = np.random.default_rng(0).integers(8, size=len(inputs)) if grouped else np.arange(len(inputs))
    fit = fit_ridge(inputs, targets, groups)
    peer = PeerRidge(fit.penalty, solver="svd").fit(inputs, targets)
    np.testing.assert_allclose(inputs @ fit.coefficients + fit.intercept, peer.predict(inputs), rtol=1e-8)
    np.testing.assert_allclose(predict_ridge(fit.state, 2 * inputs), peer.predict(2 * inputs), rtol=1e-8)
    slow = refitted(inputs, targets, groups, fit.penalty)
    np.testing.assert_allclose(fit.unseen(np.arange(len(inputs))), slow, rtol=1e-7)
    assert fit.error == pytest.approx(error(slow, targets))
    slack = 1e-6 if shape[1] > 8192 else 1e-9  # there the best penalty lies at the top of the search
    for factor in (0.1, 10):
        assert fit.error <= error(refitted(inputs, targets, groups, fit.penalty * factor), targets) + slack


def test_a_very_wide_ridge_keeps_no_more_than_its_samples():
    inputs, targets = np.random.default_rng(0).random((2, 6, 9000))
    model = Ridge().fit(dataset(inputs, targets))
    assert (model.parameters, model.stored_values) == (7 * 9000, 6 * 9000)


def test_ridge_in_blocks_is_the_same_ridge():
    inputs, targets = noisy_linear(2500, 6)
    fit = fit_ridge_in_blocks(inputs.__getitem__, targets, np.arange(2500) // 2, None)
    peer = PeerRidge(fit.penalty).fit(inputs, targets)
    np.testing.assert_allclose(fit.coefficients, peer.coef_.T, rtol=1e-8)
    np.testing.assert_allclose(fit.intercept, peer.intercept_, rtol=1e-8)
    without_last = peer.fit(inputs[:-2], targets[:-2]).predict(inputs[-2:])
    np.testing.assert_allclose(fit.unseen(np.array([2498, 2499])), without_last, rtol=1e-8)


@pytest.mark.parametrize(
    "model", [Ridge(), Nearest(), Kernel(), Kernel(centres=40), Kernel(centres=30)], ids=str
)
def test_repeated_samples_do_not_fool_the_validation(model):
    inputs, targets = noisy_linear(140, 38)
    targets += 8 * np.random.default_rng(0).standard_normal(targets.shape)
    thrice = np.repeat(np.arange(40), 3)
    repeated = dataclasses.replace(dataset(inputs[thrice], targets[thrice]), groups=thrice)
    clean, seen = (
        error(model.fit(each).predict(inputs[40:]), targets[40:])
        for each in (dataset(inputs[:40], targets[:40]), repeated)
    )
    assert seen == pytest.approx(clean, rel=0.1)


def test_ridge_recovers_a_linear_map_through_dead_and_collinear_columns():
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((30, 4))
    inputs = np.hstack([latent @ rng.standard_normal((4, 40)), np.zeros((30, 2)), np.full((30, 1), 7.0)])
    targets = 2 + latent @ rng.standard_normal((4, 100))
    model = Ridge().fit(dataset(inputs[:12], targets[:12]))
    assert error(model.predict(inputs[12:]), targets[12:]) < 1e-12


def test_the_penalty_follows_the_quadrature_weights():
    inputs, noise = noisy_linear(30, 10)[0], np.random.default_rng(1).standard_normal(30)
    targets = 20 + np.column_stack([inputs[:, 0], noise])
    clean, noisy = (
        fit_ridge(inputs, targets, np.arange(30), np.array(each)).penalty for each in ([1, 0.0], [0.0, 1])
    )
    assert clean < 1e-9 < 1 < noisy


@pytest.mark.parametrize("kernel", range(len(PEER_KERNELS)))
def test_leaving_out_groups_matches_a_refitted_gaussian_process(kernel):
    inputs, targets = curved(18, noise=0.1)
    tuned = fit_kernel(rows(inputs, targets), np.ones(2), 100)[0]
    tuned |= {"kernel": np.array([kernel]), "penalty": np.array([0.01])}
    state, unseen = _fit_by_cholesky(tuned, rows(inputs, targets, size=3))
    gram, mean = PEER_KERNELS[kernel](state["centres"]) + 1, targets.mean(axis=0)

    def process(seen, asked):
        solved = np.linalg.solve(gram[np.ix_(seen, seen)] + 0.01 * np.eye(len(seen)), targets[seen] - mean)
        return mean + gram[np.ix_(asked, seen)] @ solved

    np.testing.assert_allclose(predict_kernel(state, inputs), process(range(18), range(18)), rtol=1e-7)
    np.testing.assert_allclose(
        unseen(np.arange(3, 6)), process([0, 1, 2, *range(6, 18)], [3, 4, 5]), rtol=1e-7
    )


def test_kernel_and_its_leave_one_out_solve_the_bordered_system():
    inputs, targets = curved(30, noise=0.1)
    state, unseen = fit_kernel(rows(inputs, targets), np.ones(2), 100)
    gram = PEER_KERNELS[state["kernel"][0]](state["centres"])

    def kriging(count):
        system = np.pad(gram[:count, :count] + state["penalty"] * np.eye(count), (0, 1), constant_values=1)
        system[-1, -1] = 0
        solved = np.linalg.solve(system, np.pad(targets[:count], ((0, 1), (0, 0))))
        return gram[:, :count] @ solved[:-1] + solved[-1]

    np.testing.assert_allclose(predict_kernel(state, inputs), kriging(30), rtol=1e-4)
    np.testing.assert_allclose(unseen(np.array([29])), kriging(29)[29:], rtol=1e-4)


def test_nystrom_learns_from_the_samples_that_are_not_centres():
    (inputs, targets), (asked, truth) = curved(3000, noise=0.3), curved(200)
    low_rank = Kernel(centres=48).fit(dataset(inputs, targets))
    exact = Kernel().fit(dataset(inputs[:48], targets[:48]))
    assert len(low_rank.state["centres"]) == 48
    assert error(low_rank.predict(asked), truth) < error(exact.predict(asked), truth) / 3


@pytest.mark.parametrize("model", [Kernel, Nearest])
def test_sensors_in_different_units_are_rescaled(model):
    (inputs, targets), (asked, truth), units = curved(150), curved(50), np.array([1e-6, 1])
    even = error(model().fit(dataset(inputs, targets)).predict(asked), truth)
    assert (
        error(model().fit(dataset(inputs * units, targets)).predict(asked * units), truth) < 2 * even + 1e-4
    )


def test_nearest_matches_scikit_learn():
    (inputs, targets), asked = curved(80, noise=0.3), curved(20)[0]
    model = Nearest().fit(dataset(inputs, targets))
    count, power = model.state["rule"]
    peer = KNeighborsRegressor(count, weights=lambda distances: distances ** -float(power))
    expected = peer.fit(model.state["points"], targets).predict(scaled(part("scaling", model.state), asked))
    assert count > 2  # a sample that could find itself would choose 1
    np.testing.assert_allclose(model.predict(asked), expected)


@pytest.mark.parametrize("model", [Ridge, Nearest, Kernel])
class TestAwkwardSamples:
    @pytest.mark.parametrize("unit", [1e-12, 1e12])
    def test_units_do_not_matter(self, model, unit):
        (inputs, targets), asked = curved(40, noise=0.1), curved(5)[0]
        rescaled = model().fit(dataset(inputs * unit, targets / unit)).predict(asked * unit) * unit
        np.testing.assert_allclose(rescaled, model().fit(dataset(inputs, targets)).predict(asked), rtol=1e-6)

    def test_one_sample_is_repeated(self, model):
        inputs, targets = curved(1)
        np.testing.assert_allclose(model().fit(dataset(inputs, targets)).predict(inputs + 1), targets)

    def test_constant_sensors_predict_within_the_targets(self, model):
        inputs, targets = np.full((7, 3), 0.1), curved(7)[1]
        prediction = model().fit(dataset(inputs, targets)).predict(inputs[:1] + 1)
        assert (targets.min(axis=0) <= prediction).all()
        assert (prediction <= targets.max(axis=0)).all()

    def test_duplicates_are_found_and_change_nothing(self, model):
        (inputs, targets), (asked, truth) = curved(30, noise=0.1), curved(50)
        clean, thrice = (
            dataset(np.tile(inputs, (count, 1)), np.tile(targets, (count, 1))) for count in (1, 3)
        )
        errors = [error(model().fit(each).predict(asked), truth) for each in (clean, thrice)]
        assert errors[1] == pytest.approx(errors[0], rel=0.15)


def test_the_classical_models_import_no_torch():
    imports = "; ".join(
        f"import pdebench_c2b.models.classical.{name}" for name in ("linear", "nearest", "kernel")
    )
    subprocess.run(
        [sys.executable, "-c", f"{imports}; import sys; assert 'torch' not in sys.modules"], check=True
    )
