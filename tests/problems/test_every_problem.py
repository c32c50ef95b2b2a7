import dataclasses
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from pdebench_c2b.core import limits
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.settings import settings_of
from pdebench_c2b.problems import PROBLEMS, STANDARD_ERRORS
from pdebench_c2b.problems.burgers import Burgers
from pdebench_c2b.problems.darcy import Darcy
from pdebench_c2b.problems.eit import Eit
from pdebench_c2b.problems.elliptic import Elliptic
from pdebench_c2b.problems.heat import Heat
from pdebench_c2b.problems.optical import Optical
from pdebench_c2b.problems.rte import Rte
from pdebench_c2b.problems.scattering import Scattering
from pdebench_c2b.problems.seismic import Seismic
from pdebench_c2b.problems.tank import Tank

# Settings that stand for the converged solution.
CONVERGED = {
    Rte: {"resolution": 240, "directions": 84},
    Elliptic: {"resolution": 320},
    Heat: {"resolution": 2017, "steps": 96},
    Darcy: {"resolution": 256},
    Eit: {"resolution": 256},
    Optical: {"resolution": 120, "directions": 160},
    Scattering: {"resolution": 128},
    Burgers: {"resolution": 576},
    Tank: {"resolution": 512},
}
KINDS = [*CONVERGED, Seismic]
every_problem = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
every_refined_problem = pytest.mark.parametrize("kind", CONVERGED, ids=lambda kind: kind.name)


def draws(problem, count):
    return np.array([problem.draw(np.random.default_rng([1, index])) for index in range(count)])


def distances(values, reference):
    difference, reference = (values - reference).reshape(len(values), -1), reference.reshape(len(values), -1)
    return np.linalg.norm(difference, axis=1) / np.linalg.norm(reference, axis=1)


def test_these_are_all_the_problems():
    assert {kind.name for kind in KINDS} == set(PROBLEMS.built_in) == set(STANDARD_ERRORS)


@every_refined_problem
def test_the_recorded_discretization_error_is_right(kind):
    latent = draws(kind(), 8)
    errors = distances(kind().observe(latent), kind(**CONVERGED[kind]).observe(latent))
    assert 0.5 < errors.mean() / STANDARD_ERRORS[kind.name] < 1.5
    assert errors.max() < 0.8 * kind.tolerance


@every_refined_problem
def test_any_resolution_converges_at_first_order_or_better(kind):
    latent = draws(kind(), 2)
    scale = 3 if kind is Tank else 1  # its resolution counts pixels, which are finer than its mesh
    *observations, reference = (kind(resolution=scale * n).observe(latent) for n in (16, 37, 97, 150))
    errors = np.array([distances(observation, reference).mean() for observation in observations])
    assert (errors[:-1] / errors[1:] > [37 / 16, 97 / 37]).all()
    assert errors[-1] < 2 * kind.tolerance


@every_problem
def test_a_sample_ignores_its_batch(kind):
    problem = kind(resolution=21)
    latent = draws(problem, 19)
    for evaluate in (problem.observe, lambda z: problem.target(z, 33), lambda z: problem.target(z, 128)):
        together = evaluate(latent)
        for part in (np.s_[:1], np.s_[18:], np.s_[3:14], np.s_[::-2]):
            np.testing.assert_array_equal(evaluate(latent[part]), together[part])


@pytest.mark.parametrize(
    ("kind", "key"),
    [(kind, key) for kind in KINDS for key in settings_of(kind()) if key != "precision"],
    ids=lambda value: getattr(value, "name", value),
)
def test_every_setting_changes_the_observation(kind, key):
    problem = kind(resolution=24)
    value = getattr(problem, key)
    other = "two-phase" if key == "field" else value + 8 if isinstance(value, int) else 1.2 * value
    other = 2 if key == "level" else other
    changed = dataclasses.replace(problem, **{key: other})
    before, after = (each.observe(draws(each, 2)) for each in (problem, changed))
    assert before.shape != after.shape or distances(after, before).max() > 1e-6


@every_problem
def test_grids_names_and_targets_fit_together(kind):
    problem = kind()
    latent, sensors = draws(problem, 300), problem.sensor_grid()
    assert latent.shape[1] == len(set(problem.latent_names))
    for mesh in (kind.smallest_mesh, kind.default_mesh):
        grid, target = problem.mesh_grid(mesh), problem.target(latent, mesh)
        assert target.shape == (300, *grid.shape)
        assert np.abs(target).reshape(300, -1).max(axis=1).min() > 1e-4
        assert not set(grid.names) & set(sensors.names)
        assert min(each.masked(each.weights, 1).min() for each in (grid, sensors)) > 0


@every_problem
def test_forward_refuses_another_grid(kind):
    with pytest.raises(BenchError, match="takes fields of shape"):
        kind().forward(kind().target(draws(kind(), 1), 17))


def test_memory_does_not_grow_with_the_batch():
    def peak(count):
        latent = draws(Elliptic(), count)
        tracemalloc.start()
        try:
            Elliptic().observe(latent)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert 1.5 * peak(160) > peak(800)


def test_a_huge_resolution_is_refused_before_the_target_is_built(monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 10**9)
    monkeypatch.delattr(Darcy, "target")
    with pytest.raises(BenchError, match="resolution 4096"):
        Darcy(resolution=4096).observe(draws(Darcy(), 1))


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (Rte, {"directions": 16}, "odd multiple of 4"),
        (Optical, {"directions": 30}, "multiple of 4"),
        (Elliptic, {"offset": 2}, "offset"),
        (Darcy, {"field": "two-phase", "amplitude": 2}, "no effect"),
        (Eit, {"resolution": 8, "sources": 64}, "cannot carry"),
    ],
)
def test_unusable_settings_are_refused(kind, settings, message):
    with pytest.raises(BenchError, match=message):
        kind(**settings)


def test_priors_grids_and_targets_need_neither_numba_nor_scipy():
    script = f"""
import importlib, sys, numpy as np
for module, name in {[(kind.__module__, kind.__name__) for kind in KINDS]}:
    problem = getattr(importlib.import_module(module), name)()
    problem.sensor_grid(), problem.mesh_grid(9)
    problem.target(problem.draw(np.random.default_rng(0))[None], 9)
assert not {{"numba", "scipy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
