"""Small datasets whose structure is known."""

from dataclasses import replace

import numpy as np

from pdebench_c2b.bench.metrics import relative_errors
from pdebench_c2b.core.grid import Grid
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.layout import Provenance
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
