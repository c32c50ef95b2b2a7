import numpy as np
import pytest
from scipy.io import loadmat
from skimage.measure import points_in_poly

import pdebench_c2b as c2b
from pdebench_c2b.problems.instrument import CURRENT, METERS, PATTERNS, Instrument, recorded
from pdebench_c2b.problems.outlines import area, draw_outlines, paint
from pdebench_c2b.problems.tank import Tank, as_picture, from_picture

norm = np.linalg.norm


@pytest.fixture(scope="module")
def training(public_data):
    return lambda name: loadmat(public_data / "ktc2023" / f"{name}.mat")


def draws(problem, count):
    rng = np.random.default_rng(4)
    return np.array([problem.draw(rng) for _ in range(count)])


def test_each_level_keeps_the_challenges_number_of_values():
    assert [recorded(level).sum() for level in range(1, 8)] == [2356, 1624, 1404, 1200, 1012, 630, 513]
    assert np.linalg.matrix_rank(PATTERNS) == 15


def test_a_level_only_loses_values():
    whole, part = Tank(resolution=32), Tank(resolution=32, level=5)
    latent = draws(whole, 2)
    np.testing.assert_array_equal(part.observe(latent), whole.observe(latent) * recorded(5))
    assert c2b.get_problem("tank", level=7).resolution == Tank().resolution


def test_objects_keep_apart_and_inside_the_tank():
    rng, counts = np.random.default_rng(0), []
    for _ in range(60):
        outlines, image = draw_outlines(rng, 4), np.zeros((128, 128))
        for outline in outlines:
            paint(image, outline, 1.0)
        assert image.max() <= 1
        assert abs(np.array(outlines)).max() < 0.95
        assert image.mean() * 4 == pytest.approx(sum(map(area, outlines)))
        counts.append(len(outlines))
    assert np.mean(counts) > 3.5


def test_a_cell_holds_the_share_of_it_that_an_outline_covers():
    points = c2b.Grid(*(c2b.Axis.cells(name, 12 * 24, -1, 1) for name in "xy")).points
    for outline in draw_outlines(np.random.default_rng(1), 4):
        paint(image := np.zeros((12, 12)), outline, 1.0)
        inside = points_in_poly(points, outline.view(float).reshape(-1, 2))
        np.testing.assert_allclose(image, inside.reshape(12, 24, 12, 24).mean(axis=(1, 3)), atol=0.04)


def test_a_faultless_instrument_reads_what_forward_gives():
    tank, typical = Tank(resolution=32), Instrument.typical()
    ideal = typical._make(0 * each for each in typical)._replace(scale=np.ones(1))
    fields = tank.target(draws(tank, 2), 32)
    readings = ideal.read(tank.transfer(fields)) - ideal.read(tank.empty_transfer)
    np.testing.assert_allclose(readings, tank.forward(fields), atol=1e-12)


def test_a_calibration_finds_the_gains_of_a_simulated_instrument():
    empty, faulty = (
        Tank(resolution=32).empty_transfer,
        Instrument.typical().scattered(np.random.default_rng(0), 1),
    )
    found = Instrument.fitted(empty, faulty.read(empty)[0])
    assert np.std(found.gains - faulty.gains) < 0.15 * np.std(faulty.gains)
    with pytest.raises(c2b.BenchError, match="needs all 76 × 31"):
        Instrument.fitted(empty, np.full((76, 31), np.nan))


def test_a_picture_has_the_top_in_its_first_row():
    x, y = Tank().mesh_grid(4).points.T.reshape(2, 4, 4)
    assert as_picture(y)[0, 0] > 0 > as_picture(x)[0, 0]
    np.testing.assert_array_equal(from_picture(as_picture(x + 2 * y)), x + 2 * y)


def test_the_patterns_are_those_of_the_files(training):
    reference = training("TrainingData/ref")
    np.testing.assert_array_equal(np.sign(reference["Injref"].T), PATTERNS)
    np.testing.assert_array_equal(reference["Mpat"], METERS)
    assert reference["Injref"].max(axis=0).mean() == pytest.approx(CURRENT, abs=0.01)


def test_the_model_fits_the_measured_empty_tank(training):
    measured, empty = training("TrainingData/ref")["Uelref"].reshape(76, 31), Tank().empty_transfer
    instruments = Instrument.typical(), Instrument.fitted(empty, measured)
    readings = [CURRENT * PATTERNS @ empty @ METERS, *(each.read(empty) for each in instruments)]
    misfits = [norm(each - measured) / norm(measured) for each in readings]
    assert misfits == pytest.approx([0.135, 0.069, 0.0046], rel=0.02)


def test_the_truths_explain_their_measurements(training):
    tank, reference = Tank(), training("TrainingData/ref")["Uelref"]
    for number in 1, 2:  # the water of the others has drifted
        field = from_picture(np.array([0, -1.0, 1.0])[training(f"GroundTruths/true{number}")["truth"]])
        change = (training(f"TrainingData/data{number}")["Uel"] - reference).reshape(76, 31)
        assert norm(tank.forward(field[None])[0] - change) < 0.17 * norm(change)
