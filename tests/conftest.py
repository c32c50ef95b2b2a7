import io
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

# Tests run side by side, and the libraries' own threads would only fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pdebench_c2b as c2b
from pdebench_c2b.cli import cli

settings.register_profile(
    "quick",
    max_examples=15,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def public_data():
    """Other people's files, which are kept beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def small_files(tmp_path_factory):
    """Datasets of 48 training and 12 test samples, on two meshes for elliptic and heat."""
    folder = tmp_path_factory.mktemp("small") / "datasets"
    for problem, meshes in ("rte", [10]), ("elliptic", [10, 20]), ("heat", [64, 127]):
        c2b.generate(problem, meshes, train=48, test=12, data_dir=folder, workers=1)
    return folder


@pytest.fixture(scope="session")
def small(small_files):
    return lambda name: c2b.load(small_files / f"{name}.h5")


@pytest.fixture
def empty(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def stocked(empty, small_files):
    """A working folder that holds the small datasets."""
    shutil.copytree(small_files, empty / "datasets")
    return empty


@pytest.fixture
def brief_training(monkeypatch):
    """The networks' default training, cut short in this process."""
    monkeypatch.setattr("pdebench_c2b.models.neural.base._TUNED_STEPS", 30)


class Commands:
    """The command line: in this process when called, or as a process of its own."""

    def __call__(self, line, code=0):
        words = shlex.split(line)
        if words[0] in ("generate", "run", "transfer", "reproduce") and "--workers" not in words:
            words += ["--workers", "1"]
        result = CliRunner().invoke(cli, words, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def refuses(self, line, *phrases, code=1):
        result = self(line, code)
        assert result.stdout == ""
        (message,) = [line for line in result.stderr.splitlines() if line.startswith("Error")]
        assert result.stderr.splitlines()[-1] == message
        for phrase in phrases:
            assert phrase in message
        return message

    def frame(self, line, code=0):
        return pandas.read_csv(io.StringIO(self(f"{line} --format csv", code).stdout))

    def start(self, line, **options):
        command = [sys.executable, "-m", "pdebench_c2b", *shlex.split(line)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)

    def finish(self, line, code=0, **options):
        process = self.start(line, **options)
        output, errors = process.communicate(timeout=200)
        assert process.returncode == code, errors
        assert "Traceback" not in errors
        return output, errors


@pytest.fixture(scope="session")
def bench():
    return Commands()
