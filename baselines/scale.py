"""Commands on small and large inputs. Name some of the studies to run only those."""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from measuring import show, timed
from msgspec.structs import replace

import pdebench_c2b as c2b
from pdebench_c2b.core.limits import readable_bytes
from pdebench_c2b.report.text import percent, seconds
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.pool import Pool


def command(line: str) -> tuple[float, int]:
    """The seconds that a command takes, and the peak memory of it and its workers together."""
    started, peak = time.perf_counter(), 0
    words = [sys.executable, "-m", "pdebench_c2b", *shlex.split(line)]
    process = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
        time.sleep(min(0.1, 0.005 + (time.perf_counter() - started) / 50))
    assert process.returncode == 0, line
    return time.perf_counter() - started, peak


def row(line: str, remark: str = "") -> list[str]:
    elapsed, peak = command(line)
    return [line + remark, seconds(elapsed), readable_bytes(peak)]


def commands() -> None:
    timed(lambda: c2b.run("ridge", "heat", sizes=15, seeds=1, workers=1, results_dir="one"))
    one, many = Store(Path("one")), Store(Path("many"))
    result = one.result(one.results()[0].trial)
    assert result is not None
    for number in range(10_000):  # 40 tables of 10 models, 5 sizes and 5 seeds
        varied = {"seed": number % 5, "n": 10 + number // 5 % 5, "model": f"model{number // 25 % 10}"}
        errors = dict.fromkeys(result.errors, 0.1 + number * 7919 % 1000 / 1e4)
        many.save(
            replace(result, errors=errors, trial=replace(result.trial, **varied, noise=number // 250 / 100))
        )
    lines = ["--help", "list", "info datasets/heat-mesh64.h5", "leaderboard --results-dir one"]
    rows = [row(line) for line in lines] + [row("leaderboard --results-dir many", " (10,000 trials)")]
    command("generate rte elliptic --train 8 --data-dir compiled")
    lines = ["generate rte --mesh 10", "run --model c2bnet", "run --model c2bnet", "report"]
    rows += map(row, lines, ["", "", " (again)", ""])
    lines = [
        "transfer --problem elliptic --to-mesh 20 --sizes 108",
        "verify datasets/rte-mesh10.h5",
        "plot datasets/rte-mesh10.h5",
        "export datasets/rte-mesh10.h5",
        "import rte-mesh10.npz --observation observation --target target --test 512 --out imported.h5",
        "train --problem rte --size 144 --out model.safetensors",
        "finetune elliptic.safetensors --problem elliptic --mesh 20 --out fine.safetensors",
        "predict model.safetensors datasets/rte-mesh10.h5 --out predictions.npy",
    ]
    command("train --problem elliptic --out elliptic.safetensors")
    show("Commands", ["c2b-bench", "time", "peak memory"], [*rows, *map(row, lines)])


def workers() -> None:
    """Two cores may share hardware, so two separate one-worker commands are also timed at once."""
    command("generate rte elliptic --test 64")
    rows = []
    for line in "generate rte --train 20000", "run --problem elliptic --model c2bnet --seeds 2":
        folder = "--data-dir" if line.startswith("generate") else "--results-dir"
        one, two, *apart = (
            f"{line} --workers {count} {folder} {tempfile.mkdtemp(dir='.')}" for count in "1211"
        )
        alone, together = command(one)[0], command(two)[0]
        with ThreadPoolExecutor() as threads:
            separately = 2 * alone / max(elapsed for elapsed, _ in threads.map(command, apart))
        rows.append(
            [line, seconds(alone), seconds(together), f"{alone / together:.2f}×", f"{separately:.2f}×"]
        )
    show("Two workers against one", ["c2b-bench", "one", "two", "ratio", "two commands at once"], rows)


def large() -> None:
    lines = [
        "generate darcy --train 10000 --data-dir small",
        "generate darcy --train 100000",
        "generate darcy --mesh 256",
    ]
    show("Generation", ["c2b-bench", "time", "peak memory"], map(row, lines))
    rows = []
    for model in "ridge", "kernel", "c2bnet", "deeponet", "auto":
        for mesh, n in (32, 8), (32, 100_000), (256, 256):
            folder = f"{model}-{mesh}-{n}"
            line = f"run --problem darcy --model {model} --mesh {mesh} --sizes {n} --seeds 1 --results-dir {folder}"
            elapsed, peak = command(line)
            error = percent(c2b.leaderboard(folder).error.item())
            rows.append([model, str(mesh), f"{n:,}", error, seconds(elapsed), readable_bytes(peak)])
    show("One trial on darcy, end to end", ["model", "mesh", "n", "error", "time", "peak memory"], rows)


def cluster() -> None:
    from distributed import LocalCluster

    rows, count = [], 500
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local:
        for name, pool in ("local processes", Pool(2)), ("Dask", Pool(scheduler=local.scheduler_address)):
            for size in 1, 2**19:

                def echo(tasks: int, pool: Pool = pool, size: int = size) -> None:
                    for _ in pool.map(bytes, [size] * tasks, tasks):
                        pass

                fixed = timed(lambda: echo(10))[1]
                used, elapsed = time.process_time(), timed(lambda: echo(count + 10))[1]
                used = time.process_time() - used
                rows.append(
                    [name, readable_bytes(size), seconds((elapsed - fixed) / count), seconds(used / count)]
                )
    show(
        "Overhead of a task",
        ["pool", "size of its result", "wall-clock", "CPU of client and scheduler"],
        rows,
    )


STUDIES: dict[str, Callable[[], None]] = {each.__name__: each for each in (commands, workers, large, cluster)}


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores\n")
    for name in sys.argv[1:] or STUDIES:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            STUDIES[name]()
