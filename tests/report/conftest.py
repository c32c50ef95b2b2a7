"""Results with known errors, written straight into a store."""

import math

import msgspec
import numpy as np
import pytest

from pdebench_c2b.report.page import write_report
from pdebench_c2b.results.leaderboard import tabulate
from pdebench_c2b.results.metrics import METRICS
from pdebench_c2b.results.records import (
    DatasetRecord,
    Diagnostics,
    Examples,
    Picture,
    Result,
    Transfer,
    Trial,
)
from pdebench_c2b.results.store import Store

AXES = {"x": [0.25, 0.75], "y": [0.25, 0.75]}


class Made:
    HOSTILE = '_../=<img src=x onerror="hacked=1"></svg></script><b>%{y}$\\x{&%#\''

    @staticmethod
    def data(problem="elliptic", mesh=10, **changes):
        described = {
            "checksum": f"{mesh:x}{'c0ffee' * 10}",
            "file": f"{problem}-mesh{mesh}.h5",
            "metric": "l2",
        }
        described |= {
            "problem": problem,
            "mesh": mesh,
            "latents": 4,
            "n_train": 1024,
            "simulation": problem,
            "sketch": (1.0,),
            "n_test": 512,
        }
        return DatasetRecord(**described | changes)

    @classmethod
    def curve(
        cls, model, errors, *, data=None, seeds=3, wobble=(0.99, 1, 1.01), trial=None, scores=None, **result
    ):
        """`errors` maps n to the mean error, or to None for a failure."""
        described = {"settings": {}, "version": "v1", "noise": 0.0, "label_noise": 0.0} | (trial or {})
        results = []
        for n, error in errors.items():
            for seed in range(seeds):
                made = Trial(data or cls.data(), model, n=n, seed=seed, **described)
                if error is None:
                    results.append(Result(made, failure=f"{model} diverged"))
                    continue
                value = error * wobble[seed]
                scored = {
                    "errors": {"l2": value, "l1": value / 2, "psnr": -10 - 20 * math.log10(value or 1)}
                    | (scores or {}),
                    "mean_predictor_errors": {"l2": 0.9, "l1": 0.45},
                    "test_samples": 512,
                    "fit_seconds": n / 1000,
                    "sample_errors": msgspec.Raw(msgspec.json.encode({"l2": [value, value]})),
                }
                results.append(Result(made, **scored | result))
        return results

    @staticmethod
    def table(*curves, metric=None, floor=None):
        (table,) = Made.tables(*curves, metric=metric, floor=floor)
        return table

    @staticmethod
    def tables(*curves, metric=None, floor=None):
        def measured(data):
            return floor and Diagnostics(data, None, 2, [], {}, floors={0.0: {"l2": floor}})

        return tabulate([result for curve in curves for result in curve], measured, METRICS.get(metric))

    @staticmethod
    def store(folder, *groups):
        for record in (record for group in groups for record in group):
            Store(folder).save(record)
        return folder

    @staticmethod
    def examples(trial, miss=0.5, samples=("first", "worst"), **more):
        """The truth is 1, 2, 3, 4, and each prediction is `miss` too high."""
        truths, predictions = (
            {name: [1 + at + by for at in range(4)] for name in samples} for by in (0, miss)
        )
        indices = {name: at for at, name in enumerate(samples)}
        return Examples(trial, AXES, indices, truths, predictions, np.eye(4)[:2].tolist(), **more)


@pytest.fixture(scope="session")
def made():
    return Made


@pytest.fixture(scope="session")
def page(tmp_path_factory):
    """One report with every part: on `optical`, and on a problem whose name and models are hostile text."""
    data, odd = Made.data("optical"), Made.data(Made.HOSTILE, file=f"{Made.HOSTILE}.h5", checksum="0dd")
    moved = {"transfer": Transfer("finetune", Made.data(mesh=5), 500)}
    learning = {"training_curves": {Made.HOSTILE: [(0, 1.0), (10, 0.1)]}, "choice": "width 7"}
    c2bnet = Made.curve("c2bnet", {10: 0.4, 40: 0.1, 160: 0.025}, data=data, fit_seconds=2.0, **learning)
    drawn = {"crps": 0.05, "coverage": 0.9, "spread": 0.1}
    own = Made.curve(
        Made.HOSTILE, {10: 0.9, 40: None, 160: 0.09}, data=data, choice=Made.HOSTILE, scores=drawn
    )
    errors = {key: [0.9, 0.1, 0.002] for key in ("l2", "l1", "zeta")}
    pictures = dict.fromkeys(["observation", "target"], Picture(AXES, [1, 2, 3, 4]))
    folder = Made.store(
        tmp_path_factory.mktemp("results"),
        c2bnet,
        own,
        Made.curve("ridge", {10: 0.40001, 40: 0.2, 160: 0.11}, data=data, wobble=(1.01, 1, 0.99)),
        Made.curve("ridge", {160: 0.3}, data=data, trial={"missing": 0.2}),
        Made.curve("kernel", {10: 0.8, 40: 5e-6, 160: None}, data=data),
        Made.curve("gauss-newton", {10: 0.01}, data=data, knows_the_pde=True, predict_solves=12),
        Made.curve("c2bnet", {40: 0.3}, data=data, trial=moved),
        Made.curve("ridge", {10: None}, data=odd),
        [
            Made.examples(c2bnet[-3].trial),
            Made.examples(own[-3].trial, spreads={"first": [0.4] * 4}),
            Diagnostics(data, 3.5, 2, [0, 1, 2], errors, pictures, {0.0: {"l2": 0.005}}),
        ],
    )
    return write_report(folder)
