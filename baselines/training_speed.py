"""How soon our networks reach the final error of DeepXDE's DeepONet, on one thread each.

The peer runs with its usual settings, and with the best of a small search. `--search` repeats that search,
on another data seed.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from measuring import show, timed

import pdebench_c2b as c2b
from pdebench_c2b.bench.metrics import relative_errors
from pdebench_c2b.bench.protocol import training_set
from pdebench_c2b.core.grid import Array
from pdebench_c2b.models.neural.c2bnet import C2BNet
from pdebench_c2b.models.neural.deeponet import DeepONet
from pdebench_c2b.models.numerics.scaling import sensor_deviations
from pdebench_c2b.report.text import percent, seconds
from pdebench_c2b.runtime.pool import one_thread

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

TASKS = {"rte": 144, "elliptic": 360, "heat": 225}
PEER_STEPS = 10_000
OUR_STEPS = 10, 15, 25, 50, 100, 150, 200, 300, 400, 800, 1600, 3200


@dataclass(frozen=True)
class Peer:
    activation: str
    rate: float
    cosine: bool

    def __str__(self) -> str:
        return f"{self.activation}, rate {self.rate:g}{', cosine decay' * self.cosine}"

    def fit(self, train: c2b.Dataset, observation: Array) -> tuple[Array, float]:
        """The prediction for `observation`, and the seconds that training took."""
        flat = train.observation.reshape(len(train), -1)
        centre, deviations = flat.mean(axis=0), sensor_deviations(flat)
        mean = train.target.mean(axis=0)
        scale, points = (train.target - mean).std(), train.target_grid.points
        points = ((points - points.mean(axis=0)) / points.std(axis=0)).astype("float32")

        def inputs(values: Array) -> tuple[Array, Array]:
            return ((values.reshape(len(values), -1) - centre) / deviations).astype("float32"), points

        dde.config.set_random_seed(0)
        targets = ((train.target - mean) / scale).reshape(len(train), -1).astype("float32")
        data = dde.data.TripleCartesianProd(inputs(flat), targets, inputs(flat[:1]), targets[:1])
        widths = [100, 100, 100, train.provenance.d_low]
        layers = [flat.shape[1], *widths], [points.shape[1], *widths]
        model = dde.Model(data, dde.nn.DeepONetCartesianProd(*layers, self.activation, "Glorot normal"))
        decay = ("cosine", PEER_STEPS, 0.0) if self.cosine else None
        timed(lambda: model.compile("adam", lr=self.rate, decay=decay))
        elapsed = timed(lambda: model.train(iterations=PEER_STEPS, display_every=PEER_STEPS))[1]
        return model.predict(inputs(observation)).reshape(-1, *mean.shape) * scale + mean, elapsed


USUAL = Peer("relu", 1e-3, cosine=False)
CANDIDATES = [Peer(activation, 3e-3, cosine=True) for activation in ("relu", "tanh", "gelu")]
BEST = {"rte": CANDIDATES[0], "elliptic": CANDIDATES[2], "heat": CANDIDATES[1]}


def tasks(data_seed: int) -> Iterator[tuple[str, c2b.Dataset, c2b.Dataset]]:
    for problem, n in TASKS.items():
        with tempfile.TemporaryDirectory() as folder:
            data = c2b.load(c2b.generate(problem, seed=data_seed, data_dir=folder, workers=1)[0])
        yield problem, training_set(data, n, seed=0, noise=0, label_noise=0), data.test


def error(prediction: Array, test: c2b.Dataset) -> float:
    return float(
        np.mean(relative_errors(prediction, test.target, test.target_grid.weights)[test.provenance.metric])
    )


def time_to_reach(goal: float, cls: type, train: c2b.Dataset, test: c2b.Dataset, peer_seconds: float) -> str:
    """The first rung of a ladder of budgets whose whole fit, validation included, is as good as `goal`."""
    errors = []
    for steps in OUR_STEPS:
        model, elapsed = timed(lambda steps=steps: cls(steps=steps).fit(train, 0))
        errors.append(error(model.predict(test.observation), test))
        if errors[-1] <= goal:
            return f"{percent(errors[-1])} in {seconds(elapsed)}: {peer_seconds / elapsed:.0f}×"
    return f"not reached; {percent(min(errors))} at best"


def compare() -> Iterator[list[str]]:
    for problem, train, test in tasks(data_seed=0):
        DeepONet(steps=1).fit(train, 0)  # torch's first call is slow
        plain, elapsed = timed(lambda train=train: C2BNet("plain").fit(train, 0))
        by_plain = f"{percent(error(plain.predict(test.observation), test))} in {seconds(elapsed)}"
        for peer in USUAL, BEST[problem]:
            prediction, elapsed = peer.fit(train, test.observation)
            goal = error(prediction, test)
            ours = [time_to_reach(goal, cls, train, test, elapsed) for cls in (C2BNet, DeepONet)]
            yield [
                f"{problem}, n = {len(train)}",
                str(peer),
                f"{percent(goal)} in {seconds(elapsed)}",
                *ours,
                by_plain,
            ]


def search() -> Iterator[list[str]]:
    for problem, train, test in tasks(data_seed=1):
        yield [problem, *(percent(error(peer.fit(train, test.observation)[0], test)) for peer in CANDIDATES)]


if __name__ == "__main__":
    with one_thread():
        if "--search" in sys.argv:
            show("DeepXDE's error on data seed 1", ["problem", *map(str, CANDIDATES)], search())
        else:
            show(
                "Time to DeepXDE's final error",
                ["task", "DeepXDE's settings", "DeepXDE", "c2bnet", "deeponet", "plain c2bnet, in full"],
                compare(),
            )
