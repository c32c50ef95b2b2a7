"""Kill commands at random moments, and check that nothing is lost: `make kills` does it 100 times."""

import contextlib
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import pdebench_c2b as c2b
from pdebench_c2b.results.store import Store

COMMANDS = {
    "generate": "generate elliptic --mesh 10,20 --train 3000 --test 16 --workers 2",
    "import": "import arrays.npz --observation u --target k --test 10 --out imported.h5",
    "run": "run --problem elliptic --model kernel --model ridge --sizes 8,32,64 --seeds 4 --workers 2",
    "train": "train --model kernel --problem elliptic --out model.safetensors",
}
MARK = "C2B_CAMPAIGN"


def prepare(folder):
    c2b.generate("elliptic", train=200, test=16, data_dir=folder / "datasets", workers=1)
    rng = np.random.default_rng(0)
    np.savez(folder / "arrays.npz", u=rng.random((4000, 1000)), k=rng.random((4000, 500)))


def start(command, folder):
    return subprocess.Popen(
        [sys.executable, "-m", "pdebench_c2b", *shlex.split(COMMANDS[command])],
        cwd=folder,
        env=os.environ | {MARK: str(folder)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    )


def finish(command, folder):
    process = start(command, folder)
    errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0, errors
    return errors


def contents(folder):
    """What each file under a final name holds. A damaged one raises."""
    found = {path.name: c2b.load(path).checksum for path in folder.rglob("[!.]*.h5")}
    found |= {path.name: path.read_bytes() for path in folder.rglob("[!.]*.safetensors")}
    return found | {each.trial.name: each.errors for each in Store(folder / "results").results()}


def survivors(folder):
    marked = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            marked += [process] if process.environ().get(MARK) == str(folder) else []
    return marked


def kill(process, folder, how):
    """SIGKILL goes to the parent alone; Ctrl-C goes to the whole group, as in a terminal."""
    with contextlib.suppress(ProcessLookupError):
        (os.kill if how == signal.SIGKILL else os.killpg)(process.pid, how)
    errors = process.communicate(timeout=60)[1]
    deadline = time.monotonic() + 30
    while survivors(folder):
        assert time.monotonic() < deadline, f"orphans: {survivors(folder)}"
        time.sleep(0.1)
    return errors


class Undisturbed:
    """A command's starting files, its outcome, and how long it takes."""

    def __init__(self, command, scratch):
        self.command, self.template, done = command, scratch / "template", scratch / "done"
        prepare(self.template)
        self.before = contents(self.template)
        shutil.copytree(self.template, done)
        started = time.monotonic()
        finish(command, done)
        self.seconds, self.after = time.monotonic() - started, contents(done)
        assert self.after != self.before

    def check_resumes(self, folder):
        left = contents(folder)
        assert left.keys() >= self.before.keys()
        assert all(content in (self.before.get(name), self.after[name]) for name, content in left.items())
        notices = finish(self.command, folder)
        assert contents(folder) == self.after
        return notices

    def disturb(self, folder, how, moment):
        """Returns whether the command was still running when it was hit."""
        shutil.copytree(self.template, folder)
        process = start(self.command, folder)
        time.sleep(moment * self.seconds)
        kill(process, folder, how)
        self.check_resumes(folder)
        shutil.rmtree(folder)
        return process.returncode != 0


def main(kills):
    rng, hits = random.Random(0), 0
    with tempfile.TemporaryDirectory() as scratch:
        baselines = [Undisturbed(command, Path(scratch, command)) for command in COMMANDS]
        while hits < kills:
            baseline, how = rng.choice(baselines), rng.choice([signal.SIGKILL, signal.SIGINT])
            moment = rng.uniform(0.05, 1)
            hits += baseline.disturb(Path(scratch, "disturbed"), how, moment)
            print(
                f"{hits}: {how.name} at {moment:.0%} of {baseline.command}: resumed to the same files",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
