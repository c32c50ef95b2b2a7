"""Symmetries found from samples, and the wrapper that trains any model on their images."""

from dataclasses import replace

import numpy as np
import pytest
from toys import error, pointwise, sampled

import pdebench_c2b as c2b
from pdebench_c2b.bench.metrics import relative_errors
from pdebench_c2b.core.grid import Axis, Grid
from pdebench_c2b.models import augment
from pdebench_c2b.models.augment import Augmented
from pdebench_c2b.models.base import Rows
from pdebench_c2b.models.classical.kernel import Kernel
from pdebench_c2b.models.classical.linear import Mean
from pdebench_c2b.models.symmetries import find_symmetries


def symmetries_of(data):
    rows = Rows.of(replace(data, n_train=len(data), n_test=0))
    return find_symmetries(rows, data.layout), rows.inputs[:4], rows.targets[:4]


@pytest.mark.parametrize(
    ("name", "mesh", "settings", "expected", "tolerance"),
    [
        ("darcy", 8, {"sensors": 4, "modes": 7}, 8, 1e-6),
        ("eit", 12, {"sensors": 12, "sources": 4}, 8, 1e-6),
        ("burgers", 16, {"sensors": 8, "modes": 3, "viscosity": 0.05}, 8, 1e-6),
        ("scattering", 16, {"sensors": 8, "sources": 4, "wavenumber": 6}, 8, 0.05),
        ("rte", 10, {"sensors": 6, "directions": 12}, 2, 1e-4),
    ],
)
def test_the_symmetries_found_are_those_of_the_pde(name, mesh, settings, expected, tolerance):
    problem, data = sampled(name, 96, mesh, **settings)
    symmetries, inputs, targets = symmetries_of(data)
    assert len({each.cells.tobytes() for each in symmetries}) == len(symmetries) == expected
    for symmetry in symmetries:
        solved = problem.forward(symmetry.targets(targets).reshape(4, *data.target_grid.shape)).reshape(4, -1)
        assert np.linalg.norm(symmetry.observations(inputs) - solved) < tolerance * np.linalg.norm(solved)
        np.testing.assert_array_equal(symmetry.undone(symmetry.targets(targets)), targets)


def test_a_symmetric_grid_alone_makes_no_symmetry():
    data = sampled("darcy", 96, 8, sensors=4, modes=7)[1]
    x, y = data.observation_grid.points.T.reshape(2, 4, 4)
    assert len(symmetries_of(replace(data, observation=data.observation * (1 + x + 2 * y)))[0]) == 1


def test_axes_that_are_only_named_as_aligned_are_matched_too():
    data = sampled("eit", 96, 12, sensors=12, sources=4)[1]
    as_imported = replace(data, observation_grid=Grid(Axis.cells("sensor_x", 4), Axis.cells("sensor_y", 12)))
    assert len(symmetries_of(as_imported)[0]) == 8


def test_samples_that_teach_nothing_support_no_symmetry():
    data = pointwise(Grid.unit_square(4), 48)
    assert (
        len(symmetries_of(replace(data, observation=np.random.default_rng(1).random(data.target.shape)))[0])
        == 1
    )


@pytest.fixture(scope="module")
def waves():
    """32 samples, with 16 symmetries."""
    return sampled("burgers", 32, 32, sensors=16, modes=4, viscosity=0.03)[1]


@pytest.mark.parametrize("kernel", [Kernel(), Kernel(centres=100)], ids=str)
def test_images_stand_in_for_samples(waves, kernel):
    assert error(Augmented(kernel), waves) < 0.6 * error(Kernel(), waves)


class Spy(Mean):
    def fit(self, train, seed):
        self.seen = train
        super().fit(train, seed)


@pytest.mark.parametrize(("most", "copies"), [(8192, 16), (100, 3), (10, 1)])
def test_a_model_gets_bounded_rows_with_each_image_in_its_samples_group(waves, monkeypatch, most, copies):
    monkeypatch.setattr(augment, "_MOST_ROWS", most)
    seen = Augmented(Spy()).fit(waves).seen
    assert (len(seen), seen.n_test, seen.latent) == (32 * copies, 0, None)
    assert len(np.unique(seen.target, axis=0)) == len(seen)
    # Mirroring and shifting only reorder a target's values.
    np.testing.assert_array_equal(np.sort(seen.target), np.sort(waves.train.target)[seen.groups])


def test_augmented_rows_form_their_own_table_by_every_route(stocked, bench):
    (stocked / "mine.py").write_text(
        "from pdebench_c2b.models.classical.linear import Ridge\nclass Mine(Ridge): ..."
    )
    (stocked / "study.toml").write_text("augment = true")
    run = "run --problem rte --model ridge --model mine.py:Mine --sizes 32 --seeds 2"
    plain, more = bench.frame(run), bench.frame(f"{run} --augment")
    assert (plain["augment"].tolist(), more["augment"].tolist()) == ([False] * 2, [True] * 2)
    assert (more.error < 0.8 * plain.error).all()
    assert "4 stored, 0 to run" in bench(f"{run} --config study.toml").stderr
    assert not bench.frame(f"{run} --config study.toml --no-augment")["augment"].any()
    assert c2b.run("ridge", "rte", sizes=32, seeds=2, augment=True).error.tolist() == pytest.approx(
        more.error.tolist()
    )
    board = bench.frame("leaderboard")
    assert (set(board.model), board["rank"].tolist()) == ({"ridge", "Mine"}, [1] * 4)
    assert bench("leaderboard").stdout.count("no noise, augmented") == 1
    with pytest.raises(c2b.BenchError, match="true or false"):
        c2b.run("ridge", "rte", augment="false")


def test_an_augmented_model_is_kept_and_transferred_as_in_a_trial(stocked, bench, small):
    model, data = "--model pcanet(steps=40) --problem elliptic", small("elliptic-mesh20")
    frame = bench.frame(f"transfer {model} --to-mesh 20 --sizes 32 --seeds 1 --augment")
    assert frame["augment"].tolist() == [True] * 3
    bench(f"train {model} --size 32 --augment --out old.safetensors")
    bench("finetune old.safetensors --problem elliptic --mesh 20 --size 32 --out new.safetensors")
    kept = c2b.load_checkpoint("new.safetensors")
    assert len(kept.model.symmetries) > 1
    assert "augmented" in bench("info new.safetensors").stdout
    errors = relative_errors(kept.predict(data.test.observation), data.test.target, data.target_grid.weights)
    assert frame.set_index("model").error["pcanet+finetune(steps=40)"] == pytest.approx(errors["l2"].mean())
