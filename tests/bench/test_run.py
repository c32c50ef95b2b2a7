import json
import shutil

import numpy as np
import pytest

import pdebench_c2b as c2b
from pdebench_c2b.bench.protocol import training_indices
from pdebench_c2b.data.file import dataset_writer
from pdebench_c2b.results import reference
from pdebench_c2b.results.store import Store

RUN = "run --problem elliptic --sizes 8,16 --seeds 3"


def test_the_main_job_from_an_empty_folder(empty, bench):
    assert bench("generate rte --mesh 10 --train 20 --test 4").stdout == "datasets/rte-mesh10.h5\n"
    first = bench("run --model c2bnet(steps=5) --sizes 10,20 --seeds 2")
    assert "12 to run" in first.stderr
    bench("run --model pcanet(steps=5) --model deeponet(steps=5) --sizes 10 --seeds 2")
    assert (empty / "results" / "leaderboard.png").read_bytes().startswith(b"\x89PNG")
    frame = bench.frame("leaderboard")
    assert set(frame.problem) == {"rte", "elliptic", "heat"}
    assert len(frame) == 12
    assert dict(zip(frame.problem, frame.metric, strict=True)) == {
        "rte": "l1",
        "elliptic": "l2",
        "heat": "l2",
    }
    assert ((frame.ci_low <= frame.error) & (frame.error <= frame.ci_high)).all()


def test_the_leaderboard_matches_an_independent_computation(stocked, bench, small):
    row = bench.frame(f"{RUN} --model mean").set_index("n").loc[8]
    data, errors = small("elliptic-mesh10"), []
    for seed in range(3):
        difference = data.target[training_indices(48, 8, seed)].mean(axis=0) - data.target[48:]
        errors.append(np.linalg.norm(difference, axis=(1, 2)) / np.linalg.norm(data.target[48:], axis=(1, 2)))
    assert row.error == row.mean_error == pytest.approx(np.mean(errors), rel=1e-12)
    by_seed = 4.302653 * np.std(np.mean(errors, axis=1), ddof=1) / np.sqrt(3)
    by_sample = 2.200985 * np.std(np.mean(errors, axis=0), ddof=1) / np.sqrt(12)
    assert row.ci_high - row.error == pytest.approx(np.hypot(by_seed, by_sample), rel=1e-4)
    assert (row.seeds, row.data, row.parameters) == (3, data.checksum, 100)
    store = Store(stocked / "results")
    for result in (store.result(summary.trial) for summary in store.results()):
        assert {key: np.mean(values) for key, values in result.errors_by_sample().items()} == pytest.approx(
            result.errors, rel=1e-5
        )


def test_every_format_holds_the_same_numbers(stocked, bench):
    frame = bench.frame(f"{RUN} --model ridge --model mean")
    assert [row["error"] for row in json.loads(bench("leaderboard --format json").stdout)] == pytest.approx(
        list(frame.error)
    )
    assert list(c2b.leaderboard().error) == pytest.approx(list(frame.error))
    for form in "table", "markdown", "LaTeX":
        printed = bench(f"leaderboard --format {form}").stdout
        assert all(f"{100 * error:#.3g}" in printed for error in frame.error)
        assert frame.data[0][:8] in printed
    assert set(bench.frame("leaderboard --model RIDGE --metric max").metric) == {"max"}


def test_a_rerun_computes_only_what_is_new(stocked, bench):
    bench(f"{RUN} --model ridge")
    assert (
        "6 stored, 0 to run" in bench(f"{RUN} --model Ridge --model ridge --recipe plain --noise -0").stderr
    )
    assert "6 stored, 6 to run" in bench(f"{RUN} --model ridge --sizes '24, 8' --seeds 4").stderr
    shutil.copy("datasets/elliptic-mesh10.h5", "renamed.h5")
    assert "2 stored, 0 to run" in bench("run --dataset renamed.h5 --model ridge --sizes 8 --seeds 2").stderr


def test_nothing_stale_is_served_and_nothing_is_pooled(stocked, bench):
    changes = ["", "--recipe plain", "--noise 1%", "--label-noise 0.01", "--mesh 20", "--train 50"]
    changes += ["--data-seed 1 --train 8 --test 2", "--set offset=5 --train 8 --test 2"]
    for model, change in [("c2bnet(steps=2)", each) for each in changes] + [("c2bnet(steps=3)", "")]:
        assert (
            "0 stored, 1 to run"
            in bench(f"run --problem elliptic --model {model} --sizes 8 --seeds 1 {change}").stderr
        )
    frame = bench.frame("leaderboard")
    assert list(frame.seeds) == [1] * 9
    assert frame.data.nunique() == 5
    assert frame.ci_low.isna().all()


def test_results_do_not_depend_on_the_worker_count(stocked, bench):
    line = "run --problem elliptic --model c2bnet(steps=30) --sizes 20 --seeds 2 --noise 0.01"
    one, two = (bench.frame(f"{line} --workers {count} --results-dir r{count}") for count in (1, 2))
    assert list(one.error) == list(two.error)


def test_default_sizes_that_do_not_fit_are_announced(stocked, bench):
    result = bench("run --problem heat --model mean --seeds 1")
    assert "sizes are [15, 30], not [15, 30, 75, 225, 450]" in result.stderr


def test_distribution_shift_scores_the_other_file(stocked, bench):
    shifted = bench("generate elliptic --set offset=8 --train 0 --test 6").stdout.strip()
    frame = bench.frame(f"{RUN} --model mean --test-dataset {shifted}")
    assert frame.error.min() > 0.35
    assert set(frame.test_samples) == {6}
    assert bench.frame(f"{RUN} --model mean").error.max() < 0.3
    bench.refuses(f"{RUN} --model mean --test-dataset datasets/elliptic-mesh20.h5", "same sensors and mesh")


def test_a_test_file_that_holds_training_samples_is_refused(stocked, bench, small):
    data = small("elliptic-mesh10")
    c2b.import_dataset(
        {"u": data.observation[:9], "k": data.target[:9]}, observation="u", target="k", test=4, out="leak.h5"
    )
    bench.refuses(f"{RUN} --model mean --test-dataset leak.h5", "4 training samples")


def test_an_all_zero_test_target_is_refused(empty, bench):
    c2b.import_dataset(
        {"u": np.eye(6), "k": np.eye(6)[:, :5]}, observation="u", target="k", test=2, out="zero.h5"
    )
    bench.refuses("run --dataset zero.h5 --model mean", "test sample 1 is zero everywhere")


def test_the_reference_ranks_a_new_model_on_data_that_differs_in_the_last_bits(
    stocked, bench, small, monkeypatch
):
    bench(f"{RUN} --model ridge --noise 0,0.01 --results-dir ours")
    store = Store(stocked / "ours")
    shipped = reference.Reference(reference.as_shipped(store.results()))
    monkeypatch.setattr("pdebench_c2b.results.selection.load_reference", lambda: shipped)
    assert len(bench.frame("leaderboard --reference")) == 4
    data = small("elliptic-mesh10")
    for name, factor in ("rounded", 1 + 1e-9), ("other", 1.001):
        with dataset_writer(stocked / f"{name}.h5", data.layout) as append:
            append(data.arrays | {"observation": data.observation * factor})
        bench(f"run --dataset {name}.h5 --model mean --sizes 16 --seeds 3 --results-dir {name}")
    frame = bench.frame("leaderboard --reference --results-dir rounded").query("n == 16")
    assert list(zip(frame.model, frame["rank"], frame.noise, strict=True)) == [
        ("ridge", 1, 0),
        ("mean", 2, 0),
    ]
    assert "No reference for other.h5" in bench("leaderboard --reference --results-dir other").stderr


@pytest.mark.parametrize(
    ("name", "model", "n", "bound"), [("darcy", "kernel", 1000, 0.43), ("laplace", "ridge", 80, 0.02)]
)
def test_public_data_runs_as_our_own(empty, bench, public_data, name, model, n, bound):
    source = {
        "darcy": f"{public_data}/darcy_train_16.pt --observation y --target x "
        f"--test-from {public_data}/darcy_test_16.pt",
        "laplace": f"{public_data}/laplace.mat --observation U --target F --sample-axis -1 --test 20",
    }[name]
    bench(f"import {source} --out public.h5")
    assert bench.frame(f"run --dataset public.h5 --model {model} --sizes {n} --seeds 1").error.item() < bound
