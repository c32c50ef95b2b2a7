import numpy as np
import pytest

import pdebench_c2b as c2b
from pdebench_c2b.problems import PROBLEMS

QUICK = "--sizes 16 --seeds 1 --model c2bnet(steps=5)"


def test_transfer_compares_five_ways(stocked, bench, brief_training):
    frame = bench.frame(
        "transfer --problem heat --from-mesh 64 --to-mesh 127 --sizes 30 --seeds 2"
    ).set_index("model")
    assert frame.parameters.to_dict() == {
        "c2bnet": 31260,
        "c2bnet+finetune": 2540,
        "c2bnet+interpolate": 0,
        "pcanet+finetune": 6 * 127,
        "deeponet+finetune": 0,
    }
    assert set(frame.mesh) == {127}
    assert frame.error.max() < 0.1 * frame.mean_error.min()
    assert list(frame.drop("c2bnet").pretrain_n) == [30] * 4
    assert (
        "2 stored, 0 to run"
        in bench("run --problem heat --mesh 127 --model c2bnet --sizes 30 --seeds 2").stderr
    )


@pytest.mark.parametrize("problem", PROBLEMS.built_in)
def test_every_problem_moves_to_another_mesh(empty, bench, problem):
    problem += " --set resolution=12 --set every=50" * (problem == "seismic")
    frame = bench.frame(
        f"transfer --problem {problem} --from-mesh 12 --to-mesh 9 --train 16 --test 4 {QUICK}"
    )
    assert len(frame) == 3
    assert (frame.error < 2 * frame.mean_error).all()


def test_a_region_is_scored_on_its_own_points(stocked, bench, small):
    frame = bench.frame(
        "transfer --problem elliptic --to-mesh 20 --region 0:0.5,0.75:1 --model mean --sizes 48 --seeds 1"
    )
    target = small("elliptic-mesh20").target[:, :10, 15:]
    errors = np.linalg.norm(target[:48].mean(axis=0) - target[48:], axis=(1, 2)) / np.linalg.norm(
        target[48:], axis=(1, 2)
    )
    assert list(frame.error) == pytest.approx([errors.mean()] * 2, rel=1e-4)
    assert set(frame.region) == {"0:0.5,0.75:1"}


def test_pretraining_on_more_samples_is_reported_and_kept_apart(stocked, bench):
    bench(f"transfer --problem elliptic --to-mesh 20 {QUICK}")
    frame = bench.frame(f"transfer --problem elliptic --to-mesh 20 --pretrain 40 {QUICK} --seeds 2")
    assert frame.query("pretrain_n == 40")["rank"].isna().all()
    assert frame.query("pretrain_n != 40")["rank"].min() == 1
    assert sorted(frame.pretrain_n.dropna()) == [16, 16, 40, 40]
    assert frame.model.is_unique


def test_imported_files_transfer_between_scattered_points(empty, bench, monkeypatch):
    monkeypatch.setattr("pdebench_c2b.models.neural.base._TUNED_STEPS", 100)
    rng = np.random.default_rng(0)
    u = rng.normal(size=(30, 3))
    for name, count in ("old", 60), ("new", 25):
        points = rng.random((count, 2))
        arrays = {"u": u, "k": u[:, :1] + u[:, 1:] @ points.T, "points": points}
        c2b.import_dataset(
            arrays, observation="u", target="k", target_coordinates=["points"], test=6, out=f"{name}.h5"
        )
    frame = bench.frame("transfer --from-dataset old.h5 --to-dataset new.h5 --sizes 20 --seeds 1")
    assert len(frame) == 5
    assert frame.error.max() < 0.01
