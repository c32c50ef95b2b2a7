import numpy as np
import pytest
from scipy.special import jv

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.solvers.electrodes import DiscMesh, PixelDisc, electrode_potentials, solve_electrodes

CENTRED = np.eye(32) - 1 / 32
HALF_WIDTH = np.pi / 64


def series(profiles, inner=1.0, terms=2**14):
    """Voltages for current profiles with the Fourier transforms `profiles(m)`, around a centred disc of radius ½."""
    m = np.arange(1, terms + 1)
    reflected, transforms = (1 - inner) / (1 + inner) * 0.25**m, profiles(m)
    products = transforms[:, None] * transforms.conj() * (1 + reflected) / (1 - reflected) / (np.pi * m)
    count, apart = len(transforms), np.subtract.outer(np.arange(32), np.arange(32))
    phases = np.exp(2j * np.pi / 32 * apart[..., None] * m[:32])
    return np.einsum("abm,klm->akbl", products.reshape(count, count, -1, 32).sum(2), phases).real.reshape(
        32 * count, -1
    )


def perfect_contact(inner=1.0):
    """The current under an electrode is a sum of Tₖ(s) / √(1 − s²), whose weights make the voltage there constant."""
    coarse, fine = (
        series(lambda m: np.array([1j**k * jv(k, m * HALF_WIDTH) for k in range(5)]), inner, terms)
        for terms in (2**12, 2**13)
    )
    energy = 2 * fine - coarse  # the tail falls as 1 / terms
    return (
        CENTRED
        @ (energy[:32, :32] - energy[:32, 32:] @ np.linalg.solve(energy[32:, 32:], energy[32:, :32]))
        @ CENTRED
    )


def solved(cells, inner=1.0, contact=1e-8):
    mesh = DiscMesh(cells)
    return solve_electrodes(mesh, [np.where(abs(mesh.centres) < 0.5, inner, 1.0)], contact)[0]


def distance(values, exact):
    return np.linalg.norm(values - exact) / np.linalg.norm(exact)


def test_the_empty_disc_matches_the_exact_solution():
    assert distance(solved(128), perfect_contact()) < 2e-4


@pytest.mark.parametrize("inner", [0.01, 100.0])
def test_the_effect_of_an_inclusion_converges_at_second_order(inner):
    exact = perfect_contact(inner) - perfect_contact()
    errors = np.array([distance(solved(n, inner) - solved(n), exact) for n in (32, 64, 128)])
    assert (errors[:-1] / errors[1:] > 3.3).all()
    assert errors[-1] < 1.5e-3


def test_a_poor_contact_spreads_the_current_evenly_and_adds_its_resistance():
    even = CENTRED @ series(lambda m: np.sinc(m * HALF_WIDTH / np.pi)[None]) @ CENTRED
    errors = [distance(solved(n, contact=50.0) - 50 / (2 * HALF_WIDTH) * CENTRED, even) for n in (64, 128)]
    assert errors[1] < min(4e-3, errors[0] / 1.8)


@pytest.mark.parametrize("contrast", [-0.99, 0.99])
def test_an_image_of_an_inclusion_has_its_exact_effect(contrast):
    fine = (np.arange(1024) + 0.5) / 512 - 1
    image = contrast * (np.hypot(fine[:, None], fine) < 0.5).reshape(256, 4, 256, 4).mean(axis=(1, 3))
    full, empty = PixelDisc(256, 1e-8).transfer([image, 0 * image])
    assert distance(full - empty, perfect_contact(100.0 ** np.sign(contrast)) - perfect_contact()) < 5e-3


def test_reciprocity_and_the_balance_of_power_hold_in_any_medium():
    mesh = DiscMesh(32)
    sigma = np.exp(np.random.default_rng(0).normal(0, 2, (1, len(mesh.triangles))))
    (transfer,), (potentials,) = electrode_potentials(mesh, sigma, 1e-7)
    gradients = mesh.gradients(potentials)
    assert distance(transfer.T, transfer) < 1e-7
    assert distance(np.einsum("t,dtk,dtl->kl", sigma[0], gradients, gradients), transfer) < 1e-4


def test_the_electrodes_run_anticlockwise_from_the_top():
    mesh = DiscMesh(48)
    angles = np.angle(
        mesh.points[mesh.contacts[0][:, [0, -1]]] / 1j / np.exp(2j * np.pi * np.arange(32) / 32)[:, None]
    )
    np.testing.assert_allclose(np.degrees(angles), [[-2.8125, 2.8125]] * 32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mesh, ones: DiscMesh(40), "multiple of 16"),
        (lambda mesh, ones: solve_electrodes(mesh, -ones, 1), "positive"),
        (lambda mesh, ones: solve_electrodes(mesh, ones, 0), "contact"),
        (lambda mesh, ones: solve_electrodes(mesh, ones[0], 1), "must have shape"),
        (lambda mesh, ones: solve_electrodes(mesh, ones * np.logspace(0, 12, 512), 1), "lower the contrast"),
        (lambda mesh, ones: PixelDisc(8, 1).transfer(np.full((1, 8, 8), np.nan)), "NaN"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(BenchError, match=message):
        call(DiscMesh(16), np.ones((1, 512)))
