"""Train DeepXDE's DeepONet on one of our datasets. Needs the `peers` extra."""

import os

import numpy as np

import pdebench_c2b as c2b
from pdebench_c2b.bench.metrics import relative_errors

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

data = c2b.load(c2b.generate("elliptic")[0])
points = data.target_grid.points.astype("float32")
centre, spread = data.train.observation.mean(axis=0), data.train.observation.std(axis=0)
level = data.train.target.mean()


def arrays(part: c2b.Dataset) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    inputs = ((part.observation - centre) / spread).reshape(len(part), -1).astype("float32")
    return (inputs, points), (part.target - level).reshape(len(part), -1).astype("float32")


network = dde.nn.DeepONetCartesianProd([100, 100, 100, 40], [2, 100, 100, 40], "relu", "Glorot normal")
model = dde.Model(dde.data.TripleCartesianProd(*arrays(data.train), *arrays(data.test)), network)
model.compile("adam", lr=1e-3)
model.train(iterations=2000)

prediction = model.predict(arrays(data.test)[0]).reshape(data.test.target.shape) + level
print(
    f"test error: {relative_errors(prediction, data.test.target, data.target_grid.weights)['l2'].mean():.2%}"
)
