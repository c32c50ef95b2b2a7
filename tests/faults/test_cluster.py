import json
import subprocess
import sys
import time

import pytest

import pdebench_c2b as c2b

distributed = pytest.importorskip("distributed")

SLOW_MODEL = """
import os, pathlib, time
import numpy as np

class Slow:
    def fit(self, train, seed):
        pathlib.Path(f"fitting-{seed}").touch()
        time.sleep(0.3)
        self.mean = train.target.mean(axis=0)

    def predict(self, observation):
        return np.stack([self.mean] * len(observation))

class Drawing(Slow):
    def fit(self, train, seed):
        time.sleep(0.05)  # another thread would seed the generator meanwhile
        self.mean = train.target.mean(axis=0) * np.random.random()
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler and two workers of three threads on loopback, each in a folder of its own."""
    processes, folders = [], [tmp_path_factory.mktemp("node") for _ in range(3)]

    def start(*words):
        command = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        processes.append(subprocess.Popen(command, cwd=folders[len(processes)], stderr=subprocess.DEVNULL))

    try:
        described = folders[0] / "scheduler.json"
        start("scheduler", "--port", "0", "--scheduler-file", described)
        wait_for(lambda: described.exists() and described.read_text().endswith("}"))
        address = json.loads(described.read_text())["address"]
        for _ in range(2):
            start("worker", address, "--nthreads", "3", "--no-nanny")
        with distributed.Client(address) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, processes, folders
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_numbers_even_if_a_worker_is_killed(cluster, empty, bench):
    address, processes, folders = cluster
    local, remote = (
        c2b.generate("elliptic", train=400, test=8, data_dir=name, workers=1, scheduler=scheduler)[0]
        for name, scheduler in (("local", None), ("datasets", address))
    )
    assert local.read_bytes() == remote.read_bytes()

    (empty / "slow.py").write_text(SLOW_MODEL)
    line = "run --problem heat --set time=1 --train 4 --test 2 --model slow.py:Drawing --sizes 4 --seeds 8"
    here = bench.frame(f"{line} --data-dir here --results-dir here")
    there = bench.frame(f"{line} --results-dir there --scheduler {address}")
    assert here.error.item() == there.error.item()

    line = "run --problem elliptic --model kernel --sizes 16 --seeds 8"
    sweep = bench.start(f"{line} --model slow.py:Slow --scheduler {address}")
    wait_for(lambda: list(folders[1].glob("fitting-*")))
    processes[1].kill()
    errors = sweep.communicate(timeout=200)[1]
    assert sweep.returncode == 0, errors
    frame = bench.frame("leaderboard").set_index("model")
    assert list(frame.seeds) == [8, 8]
    assert frame.error["Slow"] == frame.mean_error["Slow"]
    assert frame.error["kernel"] == bench.frame(f"{line} --results-dir local").error.item()

    sweep = bench.start(
        f"run --problem elliptic --model slow.py:Slow --sizes 8 --seeds 200 --scheduler {address}"
    )
    wait_for(lambda: (folders[2] / "fitting-8").exists())
    processes[0].kill()
    errors = sweep.communicate(timeout=200)[1]
    assert (sweep.returncode, errors.splitlines()[-1][:30]) == (1, "Error: Lost the Dask scheduler"), errors
