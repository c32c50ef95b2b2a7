import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pdebench_c2b as c2b
from pdebench_c2b.results.store import Store

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"
WRITERS = {
    "generate": "generate heat --train 2000 --test 12 --workers 1",
    "run": "run --problem heat --model mean --sizes 8 --seeds 1 --workers 1",
    "train": "train --model ridge --problem heat --out out/model.safetensors",
    "import": "import datasets/heat-mesh64.h5 --observation observation --target target --out out/imported.h5",
}


def limited(kind, size):
    return lambda: resource.setrlimit(kind, (size, size))


def in_private_mounts(mount, line, bench):
    """Run a command after `mount`, in a namespace that nothing else sees."""
    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "-rm", "sh", "-c", mount], capture_output=True).returncode
    ):
        pytest.skip("needs mount namespaces")
    script = f"{mount} && exec '{sys.executable}' -m pdebench_c2b {line}"
    return subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True, timeout=200)


def visible(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "size"), [*((each, 600) for each in WRITERS), ("generate", 9000), ("generate", 1_500_000)]
)
def test_a_file_size_limit_gives_one_line_and_loses_nothing(stocked, bench, command, size):
    before = visible(stocked)
    errors = bench.finish(WRITERS[command], code=1, preexec_fn=limited(resource.RLIMIT_FSIZE, size))[1]
    assert errors.splitlines()[-1].startswith("Error: Cannot write")
    assert "File too large" in errors
    assert visible(stocked) == before
    bench(WRITERS[command])


@pytest.mark.parametrize(
    ("command", "message"), [("generate", "is free"), ("run", "No space"), ("train", "No space")]
)
def test_a_full_disk_gives_one_line(stocked, bench, command, message):
    (stocked / "out").mkdir()
    place = {"generate": "--data-dir out", "run": "--results-dir out", "train": ""}[command]
    done = in_private_mounts("mount -t tmpfs -o size=4k tmpfs out", f"{WRITERS[command]} {place}", bench)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (1, True, False), (
        done.stderr
    )


def test_a_read_only_folder_is_read_but_not_written(stocked, bench):
    read_only = "mount --bind -o ro datasets datasets"
    assert in_private_mounts(read_only, WRITERS["run"], bench).returncode == 0
    done = in_private_mounts(read_only, WRITERS["generate"], bench)
    assert (done.returncode, done.stderr.count("\n"), "Read-only" in done.stderr) == (1, 1, True), done.stderr


def test_a_read_only_installation_with_no_home_works(empty, bench, monkeypatch):
    package = Path(c2b.__file__).parent
    for name in "HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME":
        monkeypatch.setenv(name, str(package))
    line = "run --problem heat --model ridge --train 8 --test 2 --sizes 8 --seeds 1"
    done = in_private_mounts(f"mount --bind -o ro '{package}' '{package}'", line, bench)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "generate elliptic --mesh 4096 --train 9000000",
        "generate elliptic --set resolution=4096 --train 1 --test 0 --workers 1",
        "generate eit --set resolution=2000 --train 1 --test 0 --workers 1",
    ],
)
def test_work_past_a_memory_cap_is_refused(empty, bench, line):
    def cap():
        limited(resource.RLIMIT_AS, 3 * 2**30)()
        limited(resource.RLIMIT_CPU, 30)()

    errors = bench.finish(line, code=1, preexec_fn=cap, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})[1]
    assert "is free" in errors
    assert not list(empty.rglob("*.h5"))


def everything(kind, path):
    if kind == "dataset":
        data = c2b.load(path)
        return data.checksum, data.provenance, data.target.tobytes(), data.observation.tobytes()
    if kind == "result":
        return Store(path.parents[1]).results()
    return c2b.load_checkpoint(path).predict(np.ones((1, 4))).tobytes()


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [("dataset", "*.h5"), ("result", "results/trials/*.json"), ("checkpoint", "*.safetensors")],
)
def test_a_cut_or_flipped_file_never_gives_other_numbers(tmp_path, kind, pattern):
    path = min(Path(shutil.copytree(FIXTURES, tmp_path / "copy")).glob(pattern))
    content, expected, rng, refusals = path.read_bytes(), everything(kind, path), np.random.default_rng(0), 0
    flipped = [
        content[:place] + bytes([content[place] ^ 1 << rng.integers(8)]) + content[place + 1 :]
        for place in rng.integers(len(content), size=150)
    ]
    for damaged in [b"", content[:9], content[: len(content) // 2], content[:-1], *flipped]:
        path.write_bytes(damaged)
        try:
            outcome = everything(kind, path)
        except c2b.BenchError as error:
            outcome = str(error)
        is_refused = isinstance(outcome, str) and path.name in outcome
        assert is_refused or (outcome == expected and len(damaged) == len(content))
        refusals += is_refused
    assert refusals > 40


def test_a_damaged_string_heap_is_never_read(tmp_path):
    """HDF5 loops for ever on a wrong size there."""
    content = (FIXTURES / "heat.h5").read_bytes()
    (tmp_path / "heat.h5").write_bytes(content.replace(b"GCOL", b"LOST"))
    assert b"GCOL" in content
    assert c2b.load(tmp_path / "heat.h5").checksum == c2b.load(FIXTURES / "heat.h5").checksum


def test_a_result_of_a_later_format_is_refused_as_such(tmp_path, bench):
    path = min(Path(shutil.copytree(FIXTURES, tmp_path / "copy")).glob("results/trials/*.json"))
    path.write_text('{"format_version": 3, "content": []}')
    bench.refuses(f"leaderboard --results-dir {path.parents[1]}", path.name, "newer")


def test_the_files_of_format_version_1_open_whole():
    data = c2b.load(FIXTURES / "heat.h5")
    assert (data.n_train, data.n_test, data.latent_names[0], data.provenance.settings["sensors"]) == (
        8,
        2,
        "w_1",
        4,
    )
    x, (w, p) = np.linspace(0, 2, 5), data.latent.reshape(10, 2, 3).transpose(1, 0, 2)
    waves = np.pi * np.outer([1, 2, 3], x)
    np.testing.assert_allclose(data.target, w @ np.sin(waves) + p @ np.cos(waves), atol=1e-14)

    store = Store(FIXTURES / "results")
    (result,) = store.results()
    assert (result.trial.model, result.trial.data.checksum, result.trial.n) == ("c2bnet", data.checksum, 8)
    assert store.result(result.trial).summary() == result
    assert store.diagnostics(result.trial.data).d_low == 20

    prediction = c2b.load_checkpoint(FIXTURES / "c2bnet.safetensors").predict(data.test.observation)
    errors = np.abs(prediction - data.test.target).max(axis=1) / np.abs(data.test.target).max(axis=1)
    np.testing.assert_allclose(store.result(result.trial).errors_by_sample()["max"], errors, rtol=1e-5)
    examples = store.examples(result.trial)
    np.testing.assert_allclose(
        examples.predictions["worst"], prediction[examples.samples["worst"]], rtol=1e-6
    )


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/*.safetensors")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_each_models_checkpoint_of_format_version_1_predicts_as_it_did(path, tmp_path):
    if path.stem == "fno":
        pytest.importorskip("neuralop")
    tolerance = 1e-4 if path.stem == "gauss-newton" else 1e-5  # its derivatives were finite differences
    with np.load(path.with_name("predictions.npz")) as kept:
        for each in path, c2b.load_checkpoint(path).save(tmp_path / "again.safetensors"):
            prediction = c2b.load_checkpoint(each).predict(kept["observation"])
            np.testing.assert_allclose(prediction, kept[path.stem], rtol=tolerance, atol=1e-6)
