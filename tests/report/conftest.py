"""Results with known errors, written straight into a store."""

import msgspec
import numpy as np
import pytest

from pdebench_c2b.report.page import write_report
from pdebench_c2b.results.leaderboard import tabulate
from pdebench_c2b.results.records import DatasetRecord, Diagnostics, Examples, Result, Transfer, Trial
from pdebench_c2b.results.store import Store


class Made:
    HOSTILE = '_../=<img src=x onerror="hacked=1"></svg></script>$\\x{&%#\''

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
        }
        return DatasetRecord(**described | changes)

    @classmethod
    def curve(cls, model, errors, *, data=None, seeds=3, wobble=(0.99, 1, 1.01), trial=None, **result):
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
                    "errors": {"l2": value, "l1": value / 2},
                    "mean_predictor_errors": {"l2": 0.9, "l1": 0.45},
                    "test_samples": 2,
                    "fit_seconds": n / 1000,
                    "sample_errors": msgspec.Raw(msgspec.json.encode({"l2": [value, value]})),
                }
                results.append(Result(made, **scored | result))
        return results

    @staticmethod
    def table(*curves, metric=None):
        (table,) = tabulate([result for curve in curves for result in curve], lambda data: None, metric)
        return table

    @staticmethod
    def store(folder, *groups):
        for record in (record for group in groups for record in group):
            Store(folder).save(record)
        return folder

    @staticmethod
    def examples(trial):
        truths = {"median": [1.0, 2, 3, 4], "worst": [2.0, 3, 4, 5]}
        predictions = {"median": [1.0, 2, 3, 4.5], "worst": [0.0, 3, 4, 5]}
        axes, basis = {"x": [0.25, 0.75], "y": [0.25, 0.75]}, np.eye(4)[:2].tolist()
        return Examples(trial, axes, {"median": 0, "worst": 1}, truths, predictions, basis)


@pytest.fixture(scope="session")
def made():
    return Made


@pytest.fixture(scope="session")
def page(tmp_path_factory):
    """One report with every part: a tie, a failure, an unranked model, a transfer and hostile names."""
    data = Made.data(Made.HOSTILE, file=f"{Made.HOSTILE}.h5")
    moved = {"transfer": Transfer("finetune", Made.data(mesh=5), 500)}
    c2bnet = Made.curve(
        "c2bnet", {10: 0.4, 40: 0.1, 160: 0.025}, data=data, fit_seconds=2.0, choice="width 7"
    )
    errors = {key: [0.9, 0.1, 0.002] for key in ("l2", "l1", "zeta")}
    folder = Made.store(
        tmp_path_factory.mktemp("results"),
        c2bnet,
        Made.curve("ridge", {10: 0.401, 40: 0.2, 160: 0.11}, data=data, wobble=(1.01, 1, 0.99)),
        Made.curve("kernel", {10: 0.8, 40: 5e-6, 160: None}, data=data),
        Made.curve("gauss-newton", {10: 0.01}, data=data, knows_the_pde=True),
        Made.curve("c2bnet", {40: 0.3}, data=data, trial=moved),
        Made.curve(Made.HOSTILE, {10: 0.9, 40: None, 160: 0.09}, data=data, choice=Made.HOSTILE),
        [Made.examples(c2bnet[-3].trial), Diagnostics(data, 3.5, 2, [0, 1, 2], errors)],
    )
    return write_report(folder)
