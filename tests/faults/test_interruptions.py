import os
import runpy
import shutil
import signal
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import pdebench_c2b as c2b

campaign = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("campaign.py"))))


def has_written(command, folder):
    pattern, size = {
        "generate": ("datasets/.*.journal", 300_000),
        "import": (".imported.h5.*.part", 0),
        "run": ("results/trials/[!.]*.json", 0),
    }[command]
    try:
        return any(path.stat().st_size > size for path in folder.glob(pattern))
    except FileNotFoundError:
        return False


@pytest.mark.parametrize(
    ("command", "how"),
    [
        ("generate", "SIGKILL"),
        ("generate", "SIGINT"),
        ("import", "SIGKILL"),
        ("run", "SIGKILL"),
        ("run", "SIGTERM"),
    ],
)
def test_a_command_that_is_stopped_while_writing_resumes(tmp_path, command, how):
    baseline, folder = campaign.Undisturbed(command, tmp_path), tmp_path / "disturbed"
    shutil.copytree(baseline.template, folder)
    process = campaign.start(command, folder)
    while not has_written(command, folder):
        assert process.poll() is None
        time.sleep(0.001)
    errors = campaign.kill(process, folder, getattr(signal, how))
    if how != "SIGKILL":
        assert (process.returncode, "Traceback" in errors) == (130, False), errors
    notices = baseline.check_resumes(folder)
    assert {"generate": "Resuming" in notices, "import": True, "run": " 0 stored" not in notices}[command]
    assert command == "run" or not list(folder.rglob(".*"))


def test_training_survives_a_kill(tmp_path):
    campaign.Undisturbed("train", tmp_path).disturb(tmp_path / "disturbed", signal.SIGKILL, 0.7)


def test_a_damaged_journal_is_solved_again(empty):
    expected = c2b.generate("heat", train=1200, test=4, workers=1, data_dir="clean")[0].read_bytes()
    with mock.patch.object(os, "fsync", side_effect=OSError(5, "")), pytest.raises(c2b.BenchError):
        c2b.generate("heat", train=1200, test=4, workers=1)
    (journal,) = (empty / "datasets").iterdir()
    content = bytearray(journal.read_bytes())
    content[len(content) // 2] ^= 1
    journal.write_bytes(content[:-9])
    assert c2b.generate("heat", train=1200, test=4, workers=1)[0].read_bytes() == expected


def test_a_model_that_kills_its_worker_stops_no_other_trial(stocked, bench):
    (stocked / "crash.py").write_text(
        "import os\nclass Crash:\n  def fit(*_): os.kill(os.getpid(), 9)\n  predict = fit"
    )
    errors = bench(
        "run --problem heat --model crash.py:Crash --model ridge --sizes 8 --seeds 2 --workers 2", code=1
    ).stderr
    assert "crashed or ran out of memory (signal SIGKILL)" in errors
    assert bench.frame("leaderboard").set_index("model").failed.to_dict() == {"ridge": 0, "Crash": 2}


def test_two_commands_at_once_both_finish(empty, bench):
    line = "run --problem elliptic --model ridge --model mean --sizes 8,16 --train 2000 --test 8 --workers 1"
    processes = [
        bench.start(line),
        bench.start(line),
        bench.start("generate elliptic --mesh 20,10 --train 2000 --test 8"),
    ]
    outputs = [process.communicate(timeout=200) for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], outputs
    assert list(bench.frame("leaderboard").error) == list(
        bench.frame(f"{line} --data-dir d --results-dir r").error
    )
    assert sorted(path.name for path in (empty / "datasets").iterdir()) == [
        "elliptic-mesh10.h5",
        "elliptic-mesh20.h5",
    ]


def test_an_interrupt_that_lands_in_a_finalizer_still_stops_the_command(stocked, bench):
    (stocked / "dropped.py").write_text(
        "class Finalizer:\n  def __del__(self): raise KeyboardInterrupt\n"
        "class Model:\n  def fit(*_): Finalizer()\n  def predict(_, observation): return observation"
    )
    line = "run --problem heat --model dropped.py:Model --sizes 8 --seeds 3 --debug"
    assert "Interrupted" in bench.finish(line, code=130)[1]
    assert len(list((stocked / "results" / "debug" / "trials").iterdir())) == 1
