"""`auto` and its ingredients, on data whose structure is known."""

from dataclasses import replace

import numpy as np
import pytest

from pdebench_c2b.bench.metrics import relative_errors
from pdebench_c2b.data.dataset import Dataset, Provenance
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Axis, Grid
from pdebench_c2b.models.auto import Auto
from pdebench_c2b.models.blending.stacking import blend_shares
from pdebench_c2b.models.blending.symmetry_search import find_symmetries
from pdebench_c2b.models.ingredients import LocalNet, Refiner, SymmetricKernel
from pdebench_c2b.models.kernel import Kernel
from pdebench_c2b.problems import PROBLEMS

TESTED = 16


def dataset(observation, target, sensors, mesh):
    provenance = Provenance("toy", "imported", 1)
    return Dataset(provenance, sensors, mesh, (), len(target) - TESTED, TESTED, observation, target)


def sampled(name, count, mesh, **settings):
    """The problem solved on the mesh itself, so that `forward` can judge the image of a target."""
    problem, rng = PROBLEMS.find(name).cls(resolution=mesh, **settings), np.random.default_rng(1)
    target = problem.target(np.array([problem.draw(rng) for _ in range(count + TESTED)]), mesh)
    return problem, dataset(problem.forward(target), target, problem.sensor_grid(), problem.mesh_grid(mesh))


def pointwise(mesh, count):
    """Independent cells, each seen through its own sensor: easy locally, and hard as a whole."""
    target = np.random.default_rng(0).uniform(1, 2, (count + TESTED, *mesh.shape))
    sensors = Grid(*(replace(axis, name=f"sensor_{axis.name}") for axis in mesh.axes))
    return dataset(target**3, target, sensors, mesh)


def error(model, data):
    prediction = model.fit(data, 0).predict(data.test.observation)
    return relative_errors(prediction, data.test.target, data.target_grid.weights)["l2"].mean()


def symmetries_of(data):
    inputs, targets = (each.reshape(len(data), -1) for each in (data.observation, data.target))
    return find_symmetries(inputs, targets, data.layout), inputs[:4], targets[:4]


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


def test_images_stand_in_for_samples():
    data = sampled("burgers", 32, 32, sensors=16, modes=4, viscosity=0.03)[1]
    assert error(SymmetricKernel(), data) < 0.6 * error(SymmetricKernel(symmetries=False), data)


def test_the_blend_cancels_opposite_errors_and_drops_a_bad_model():
    data = pointwise(Grid(Axis.cells("x", 5)), 4)
    truth = data.target
    guesses = {"bad": 3 * truth, "high": truth + 0.1, "low": truth - 0.3}
    assert blend_shares(guesses, truth, data.layout) == {"high": 0.75, "low": 0.25}


def test_a_linear_problem_is_solved_to_rounding_and_keeps_only_ridge():
    data, model = sampled("heat", 20, 32, sensors=16)[1], Auto()
    assert error(model, data) < 1e-11
    assert {name for name in model.state if not name.startswith("ridge.")} == {"share.ridge"}


MESHES = {
    "line": Grid(Axis.nodes("x", 37)),
    "plane": Grid(Axis.cells("x", 7), Axis.nodes("y", 5)),
    "box": Grid(Axis.cells("x", 3), Axis.cells("y", 4), Axis.cells("z", 3)),
    "scattered": Grid(Axis.at("point", np.random.default_rng(0).random((36, 2)))),
}


@pytest.mark.parametrize("mesh", MESHES)
def test_auto_finds_local_structure_on_any_mesh(mesh):
    data = pointwise(MESHES[mesh], 32)
    assert error(Auto(symmetries=False), data) < 0.5 * error(Kernel(), data)


@pytest.mark.parametrize("model", [LocalNet, Refiner])
def test_networks_correct_a_first_reconstruction_from_distant_sensors(model):
    rng, mesh = np.random.default_rng(0), Grid(Axis.cells("x", 16))
    target = rng.integers(1, 3, (160 + TESTED, 16)).astype(float)
    data = dataset(target @ rng.standard_normal((16, 16)), target, Grid(Axis.index("detector", 16)), mesh)
    data = replace(data, observation=data.observation + 0.2 * rng.standard_normal(target.shape))
    assert error(model(effort=0.5 if model is LocalNet else 3), data) < 0.8 * error(Kernel(), data)


def test_refiner_refuses_scattered_points():
    with pytest.raises(BenchError, match="local-net"):
        Refiner().fit(pointwise(MESHES["scattered"], 4))


def test_a_coarse_working_mesh_keeps_the_fine_detail():
    rng, mesh = np.random.default_rng(0), Grid.unit_square(12)
    latent = rng.uniform(-1, 1, (40 + TESTED, 2))
    target = 3 + (np.sin(2 * latent) @ rng.standard_normal((2, 144))).reshape(-1, 12, 12)
    data, model = dataset(latent, target, Grid(Axis.index("detector", 2)), mesh), SymmetricKernel(cells=16)
    assert error(model, data) < 0.005
    assert model.state["symmetric-kernel.coefficients"].shape[1] == 16


def test_samples_beyond_the_kernels_rows_still_train_the_networks():
    data, model = pointwise(MESHES["line"], 24), LocalNet(rows=8)
    assert error(model, data) < 0.25 * error(Kernel(), data)
    assert len(model.state["symmetric-kernel.centres"]) == 8


def test_neither_names_nor_units_change_the_model():
    data = pointwise(MESHES["plane"], 16)
    renamed = replace(data.provenance, problem="rte", origin="generated", settings={"sensors": 3})
    other = replace(
        data, provenance=renamed, observation=data.observation * 2.0**40, target=data.target / 2.0**40
    )
    ours, theirs = (Auto(effort=0.2).fit(each).predict(each.test.observation) for each in (data, other))
    np.testing.assert_allclose(theirs * 2.0**40, ours, rtol=1e-5)


@pytest.mark.parametrize("model", [Auto, SymmetricKernel, LocalNet, Refiner])
@pytest.mark.parametrize("count", [1, 2, 17])
@pytest.mark.parametrize("constant", ["observation", "target"])
def test_constant_samples_give_the_mean(model, count, constant):
    data = pointwise(MESHES["plane"], count)
    data = replace(data, **{constant: np.full_like(data.target, 1e-12)})
    prediction = model(effort=0.02).fit(data).predict(data.test.observation)
    np.testing.assert_allclose(prediction[0], data.train.target.mean(axis=0), rtol=0.05)
