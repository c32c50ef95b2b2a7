import shutil
from dataclasses import dataclass, replace

import h5py
import numpy as np
import pytest

import pdebench_c2b as c2b
from pdebench_c2b import Axis, Grid
from pdebench_c2b.core import limits
from pdebench_c2b.data import simulation
from pdebench_c2b.problems import STANDARD_ERRORS
from pdebench_c2b.problems.burgers import Burgers
from pdebench_c2b.problems.heat import Heat

STEEP = {"viscosity": 0.001}


@dataclass(frozen=True)
class Known(c2b.Problem):
    """Its relative error is exactly (scale / resolution)^order + lag / steps."""

    default_mesh = 4
    refinable = ("resolution", "steps")
    latent_names = ("height",)

    resolution: int = 16
    steps: int = 10
    scale: float = 8.0
    order: float = 2.0
    lag: float = 0.0

    @property
    def error(self):
        return (self.scale / self.resolution) ** self.order + self.lag / self.steps

    def draw(self, rng):
        return rng.uniform(1, 2, 1)

    def sensor_grid(self):
        return Grid(Axis.cells("sensor_x", 2))

    def mesh_grid(self, mesh):
        return Grid(Axis.cells("x", mesh))

    def target(self, latent, mesh):
        return np.repeat(latent, mesh, axis=1)

    def forward(self, field):
        return field[:, :2] * (1 + self.error)


class Square(Known):
    def mesh_grid(self, mesh):
        return Grid.unit_square(mesh)

    def target(self, latent, mesh):
        return np.broadcast_to(latent[:, :, None], (len(latent), mesh, mesh))

    def forward(self, field):
        return super().forward(field[:, 0])


class TwoUnits(Known):
    """A large channel that is exact, and a small one that is not."""

    def sensor_grid(self):
        return Grid(Axis.cells("sensor_x", 2), Axis.index("channel", 2))

    def forward(self, field):
        return np.stack([1e5 * field[:, :2], super().forward(field)], axis=-1)


class PowersOfTwo(Known):
    def forward(self, field):
        assert self.resolution.bit_count() == 1
        return super().forward(field)


class SensorsOnTheGrid(Known):
    def sensor_grid(self):
        return Grid(Axis.cells("sensor_x", self.resolution))

    def forward(self, field):
        return field


class Discrete(SensorsOnTheGrid):
    refinable = ()


def written(problem="burgers", settings=STEEP, **options):
    return c2b.generate(problem, settings=settings, **{"train": 4, "test": 2, "workers": 1} | options)[0]


def described(*arguments, **options):
    return c2b.load(written(*arguments, **options)).provenance


def distance(values, reference):
    axes = tuple(range(1, values.ndim))
    return np.mean(np.sqrt(((values - reference) ** 2).sum(axes) / (reference**2).sum(axes)))


def as_released(path, destination):
    """The first release wrote no discretization error."""
    with h5py.File(shutil.move(path, destination), "r+") as file:
        del file.attrs["discretization_error"]
    return destination


@pytest.mark.parametrize(
    ("kind", "settings", "grid"),
    [
        (Known, {"scale": 1}, (16, 10)),
        (Known, {}, (128, 10)),
        (Known, {"order": 1}, (2048, 10)),
        (Known, {"order": 4}, (32, 10)),
        (Known, {"scale": 0.1, "lag": 1.1}, (16, 240)),
        (Known, {"scale": 0.1, "lag": 1.1, "Resolution": 16}, (16, 240)),
        (Square, {"scale": 32}, (512, 10)),
        (PowersOfTwo, {"scale": 6}, (128, 10)),
    ],
)
def test_the_first_grid_under_the_tolerance_is_chosen_and_its_error_recorded(empty, kind, settings, grid):
    stated = described(kind, settings)
    assert (stated.settings["resolution"], stated.settings["steps"]) == grid
    assert stated.discretization_error == pytest.approx(kind(**stated.settings).error, rel=0.05)
    assert c2b.get_problem(kind, **settings) == kind(**stated.settings)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("burgers", STEEP),
        ("burgers", {"viscosity": 0.0003}),  # the default grid cannot even solve it
        ("darcy", {"amplitude": 4}),
        ("scattering", {"wavenumber": 36, "sources": 1}),
        ("heat", {"time": 1e-6, "sensors": 1024}),
    ],
)
def test_changed_physics_agrees_with_a_finer_solve(empty, name, settings):
    data = c2b.load(written(name, settings, train=6))
    problem = c2b.get_problem(name, **data.provenance.settings)
    reference = replace(problem, resolution=2 * problem.resolution).observe(data.latent)
    assert problem.resolution > type(problem).resolution
    assert distance(data.observation, reference) < 0.004


@pytest.mark.parametrize("name", [name for name, error in STANDARD_ERRORS.items() if error])
def test_the_standard_errors_are_those_that_we_measure(name):
    standard = simulation.Simulation.of(name)
    assert 1 / 2 < replace(standard, error=None).resolved().error / standard.error < 1.7


def test_a_small_channel_is_resolved_beside_a_large_one():
    assert c2b.get_problem(TwoUnits).error < 0.01


def test_the_choice_ignores_seed_mesh_and_counts(empty):
    first, other = described(), described(seed=5, mesh=32, train=1, test=0)
    assert (first.settings, first.discretization_error) == (other.settings, other.discretization_error)


@pytest.mark.parametrize("resolution", [16, 20, 4096])
def test_a_resolution_that_is_set_is_obeyed_in_a_file_of_its_own(empty, resolution):
    path = written(Known, {"resolution": resolution})
    stated = c2b.load(path).provenance
    assert stated.settings["resolution"] == resolution
    assert stated.discretization_error == pytest.approx((8 / resolution) ** 2, rel=0.15)
    assert path != written(Known, {})
    assert c2b.verify(path, problem=Known).discretization_error == stated.discretization_error


def test_a_setting_with_few_valid_values_is_measured_on_the_safe_side(empty):
    data = c2b.load(written("rte", {"directions": 4, "resolution": 40}))
    reference = c2b.get_problem("rte", directions=84, resolution=160).observe(data.latent)
    assert 1 < data.provenance.discretization_error / distance(data.observation, reference) < 3


def test_a_grid_too_fine_to_double_is_measured_from_coarser_ones(empty):
    errors = [described("heat", {"resolution": n, "steps": 600}).discretization_error for n in (1024, 4096)]
    assert errors[0] / errors[1] == pytest.approx(16, rel=0.2)


@pytest.mark.parametrize(
    ("problem", "settings", "message"),
    [
        ("scattering", {"wavenumber": 1000}, "wavelength.*set resolution yourself.$"),
        (Square, {"scale": 64}, r"resolution=\d+ steps=10, a sample is off by about \d"),
        (Known, {"order": -0.1}, r"refinable = \(\)"),
        (SensorsOnTheGrid, {}, r"sensors or latents change.*refinable = \(\)"),
    ],
)
def test_what_no_grid_resolves_is_refused(empty, problem, settings, message):
    with pytest.raises(c2b.BenchError, match=message):
        written(problem, settings)
    assert not list(empty.iterdir())
    with pytest.raises(c2b.BenchError, match=message):
        c2b.get_problem(problem, **settings)
    if not isinstance(problem, str):
        with pytest.raises(c2b.BenchError, match=message):
            c2b.check_problem(problem, settings)


def test_too_little_memory_never_changes_the_choice(monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 2**26)
    with pytest.raises(c2b.BenchError, match=r"^Solving at resolution \d+ needs"):
        c2b.get_problem(Square, scale=32)


def test_a_grid_that_is_the_definition_is_left_alone(empty):
    stated = described(Discrete, {})
    assert (stated.settings["resolution"], stated.discretization_error) == (16, 0)


def test_refinable_names_settings():
    with pytest.raises(c2b.BenchError, match="refinable must be"):
        c2b.get_problem(type("Slip", (Heat,), {"refinable": "steps"}))


def test_an_existing_file_is_served_and_extended_without_measuring(empty, monkeypatch, bench):
    path, fresh = written(), c2b.load(written(train=9, data_dir="fresh"))
    monkeypatch.delattr(simulation, "refine")
    bench("run --problem burgers --set viscosity=0.001 --model mean --sizes 4 --seeds 1")
    assert written(train=9, mesh=[128, 16]) == path
    assert c2b.load(path).checksum == fresh.checksum
    assert f"error  {100 * fresh.provenance.discretization_error:.3g}%" in bench(f"info {path}").stdout


def test_an_unresolved_file_of_the_first_release_opens_but_is_not_served(empty, bench):
    path = written()
    as_released(written(settings=STEEP | {"resolution": Burgers.resolution}), path)
    assert "not measured" in bench(f"info {path}").stdout
    for command in "generate", "run --problem":
        bench.refuses(
            f"{command} burgers --set viscosity=0.001 --train 4 --test 2", "resolution=192", "--force"
        )
    bench.refuses(f"verify {path}", "discretization error", "--force")
    assert c2b.verify(written(force=True)).discretization_error < 0.005


def test_a_resolved_file_of_the_first_release_is_measured_once(empty, monkeypatch):
    path = written("heat", {"time": 0.02})
    expected = c2b.load(path)
    as_released(path, path)
    assert written("heat", {"time": 0.02}) == path
    monkeypatch.delattr(simulation, "refine")
    found = c2b.load(written("heat", {"time": 0.02}))
    assert found.checksum == expected.checksum
    assert found.provenance.discretization_error == expected.provenance.discretization_error > 0
