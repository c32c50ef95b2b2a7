import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from pdebench_c2b import load
from pdebench_c2b.cli.datasets import export_command, import_command, plot_command, verify_command


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda command, line: CliRunner().invoke(command, line, catch_exceptions=False)


def test_import_verify_plot_and_export(invoke, rng):
    u, a = rng.random((3, 6)), rng.random((4, 6))
    np.savez("in.npz", u=u, a=a, x=[0, 1, 3, 4])
    options = "--observation u --target a --sample-axis -1 --test 2 --target-coordinates x --name Rod"
    assert invoke(import_command, f"in.npz {options} --out mine.h5").stdout == "mine.h5\n"
    dataset = load("mine.h5")
    assert (dataset.provenance.problem, dataset.n_test) == ("Rod", 2)
    assert "header" not in dataset.provenance.settings
    assert dataset.target_grid.weights.tolist() == [0.5, 1.5, 1.5, 0.5]
    assert "the checksum matches" in invoke(verify_command, "mine.h5").stdout
    assert invoke(plot_command, "mine.h5 --samples 1").stdout == "mine.png\n"
    assert invoke(export_command, "mine.h5 --format MAT").stdout == "mine.mat\n"
    assert invoke(export_command, "mine.h5 --format mat --out mine.npz").exit_code == 2
    assert invoke(export_command, "mine.h5").stdout == "mine.npz\n"
    assert_array_equal(np.load("mine.npz")["observation"], u.T)


def test_heavy_libraries_load_only_when_needed():
    script = """
import sys, pdebench_c2b.cli.datasets
assert "numpy" not in sys.modules
import pdebench_c2b.data.exchange, pdebench_c2b.data.exchange.export
assert not {"torch", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
