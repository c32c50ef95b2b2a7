"""The challenge's folders, on made-up files with their layout."""

import h5py
import numpy as np
import pytest
from scipy.io import loadmat, savemat

import pdebench_c2b as c2b
from pdebench_c2b.data.exchange.ktc import read_measurements
from pdebench_c2b.models.classical.linear import Ridge
from pdebench_c2b.problems.instrument import METERS, PATTERNS, recorded
from pdebench_c2b.results.ktc import classes

REFERENCE = np.random.default_rng(0).normal(size=(76, 31))
CHANGE = np.random.default_rng(1).normal(size=(76, 31))


def save(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, arrays)


def write_set(folder, truth_name, level=1, numbers=(1, 2)):
    save(folder / "ref.mat", Injref=1.5 * PATTERNS.T, Mpat=METERS, Uelref=REFERENCE.reshape(-1, 1))
    for k in numbers:
        values = np.where(recorded(level), REFERENCE + k * CHANGE, np.nan)
        save(folder / f"data{k}.mat", Inj=1.5 * PATTERNS.T, Mpat=METERS, Uel=values.reshape(-1, 1))
        truth = np.zeros((256, 256), np.uint8)
        truth[64:96, 64:128], truth[160 : 160 + 2 * k, 128:192] = 1, 2
        save(folder.parent / truth_name.format(k), truth=truth)


@pytest.fixture
def download(empty):
    write_set(empty / "ktc" / "TrainingData", "GroundTruths/true{}.mat", numbers=(10, 2))
    for level in 1, 6:
        write_set(
            empty / "ktc" / "Evaluation" / f"level{level}", f"../Truths/level_{level}/{{}}_true.mat", level
        )
    return empty / "ktc"


def test_a_level_is_imported_with_its_lost_values_and_truths(download, bench):
    bench("import ktc --level 6 --mesh 8 --out six.h5")
    data, tank = c2b.load("six.h5"), c2b.get_problem("tank", level=6, resolution=32)
    assert data.observation_grid.matches(tank.sensor_grid())
    assert data.target_grid.matches(tank.mesh_grid(8))
    assert (data.n_train, data.n_test) == (0, 2)
    np.testing.assert_allclose(data.observation, [k * CHANGE * recorded(6) for k in (1, 2)], atol=1e-12)
    expected = np.zeros((8, 8))
    expected[2:4, 5], expected[4:6, 2] = -1, 4 / 32  # up and left, and down and right
    np.testing.assert_allclose(data.target[1], expected)
    bench("import ktc/Evaluation/level6 --mesh 8 --out same.h5")
    np.testing.assert_array_equal(c2b.load("same.h5").observation, data.observation)


def test_whole_files_serve_any_level_in_the_order_of_their_numbers(download):
    data = c2b.load(c2b.import_dataset(download / "TrainingData", level=3, out="three.h5"))
    np.testing.assert_allclose(data.observation, [k * CHANGE * recorded(3) for k in (2, 10)], atol=1e-12)
    assert data.target.shape == (2, 64, 64)
    assert [read_measurements(download / each).level for each in ("TrainingData", "Evaluation/level6")] == [
        1,
        6,
    ]


def test_a_file_that_was_saved_again_reads_the_same(download):
    values = (REFERENCE + 2 * CHANGE).ravel()
    savemat(
        download / "TrainingData/data2.mat", {"Uel": values.astype("f4")}, do_compression=True, oned_as="row"
    )
    with h5py.File(
        download / "TrainingData/data10.mat", "w"
    ) as file:  # MATLAB's -v7.3, with its axes reversed
        file["Uel"], file["Inj"] = values[None], np.where(recorded(7).any(axis=1)[:, None], PATTERNS, np.nan)
    for change in read_measurements(download / "TrainingData").changes.values():
        np.testing.assert_allclose(change, 2 * CHANGE, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("ktc", "choose one with --level"),
        ("ktc/Evaluation/level6 --level 5", "lack 382 of the values"),
        ("ktc/TrainingData --level 8", "level"),
        ("ktc/TrainingData --mesh 300", "mesh"),
        ("ktc/TrainingData --test 1", "--test needs --target"),
        ("ktc/TrainingData --target data2/Uel --level 2", "leave them out"),
        ("ktc/Truths", "--target"),
    ],
)
def test_an_unclear_request_is_refused(download, bench, options, message):
    bench.refuses(f"import {options} --out x.h5", message)


@pytest.mark.parametrize(
    ("file", "arrays", "message"),
    [
        ("TrainingData/data2.mat", {"Uel": REFERENCE.T}, "a column of 2356"),
        ("TrainingData/data2.mat", {"Uel": REFERENCE.ravel(), "Inj": -PATTERNS.T}, "not the challenge's"),
        ("TrainingData/data2.mat", {"Uel": 1j * REFERENCE.ravel()}, "complex"),
        ("TrainingData/data2.mat", {"U": REFERENCE.ravel()}, "names no array"),
        ("TrainingData/data02.mat", {"Uel": REFERENCE.ravel()}, "one data<k>.mat for each"),
        ("GroundTruths/true2.mat", {"truth": np.full((256, 256), 3)}, "each 0, 1 or 2"),
        ("Others/true2.mat", {"truth": np.zeros((256, 256))}, "could be"),
        ("TrainingData/data3.mat", {"Uel": REFERENCE.ravel()}, "no true3.mat"),
    ],
)
def test_a_wrong_file_is_refused(download, bench, file, arrays, message):
    save(download / file, **arrays)
    bench.refuses("import ktc/TrainingData --out x.h5", message)


def test_one_fit_is_scored_on_simulations_and_on_measurements(download, bench, monkeypatch):
    fits, fit = [], Ridge.fit
    monkeypatch.setattr(Ridge, "fit", lambda *arguments: fits.append(fit(*arguments)))
    bench("import ktc --level 6 --mesh 16 --out six.h5")
    run = "run --problem tank --set level=6 --set resolution=32 --mesh 16 --train 16 --test 4 --model ridge"
    run += " --sizes 16 --seeds 1 --metric ktc"
    table = bench(f"{run} --test-dataset six.h5 --format markdown").stdout.partition(
        "simulated and measured"
    )[2]
    frame = bench.frame(f"{run} --test-dataset six.h5")
    assert list(frame.test_samples) == [2]
    (row,) = [line for line in table.splitlines() if "ridge" in line]
    shown = [float(cell.replace("*", "").split()[0]) for cell in row.split("|")[3:5]]
    assert shown == pytest.approx([frame.simulated_error.item(), frame.error.item()], rel=1e-3)
    assert bench.frame(run).error.item() == frame.simulated_error.item()
    assert len(fits) == 1


def test_the_real_training_set_is_imported_unchanged(public_data, empty):
    folder = public_data / "ktc2023"
    data = c2b.load(c2b.import_dataset(folder, mesh=256, out="real.h5"))
    change = (
        loadmat(folder / "TrainingData/data3.mat")["Uel"] - loadmat(folder / "TrainingData/ref.mat")["Uelref"]
    )
    np.testing.assert_array_equal(data.observation[2].ravel(), change.ravel())
    np.testing.assert_array_equal(
        np.rot90(classes(data.target[0])), loadmat(folder / "GroundTruths/true1.mat")["truth"]
    )
