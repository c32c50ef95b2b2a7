import errno
import os

import pytest

import pdebench_c2b as c2b
from pdebench_c2b.core import limits

MB = 10**6


def test_a_file_system_without_fallocate_is_written(empty, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "posix_fallocate", unsupported, raising=False)
    assert len(c2b.load(c2b.generate("heat", train=2, test=1, workers=1)[0])) == 3


def test_output_is_utf8_whatever_the_code_page(bench):
    output, _ = bench.finish("list", env=os.environ | {"PYTHONIOENCODING": "cp1252"}, encoding="utf-8")
    assert "───" in output


def version_2(folder, limit):
    stat = f"anon {150 * MB}\nactive_file {20 * MB}\ninactive_file {30 * MB}\n"
    return {
        f"{folder}/memory.{key}": text
        for key, text in (("max", limit), ("current", 200 * MB), ("stat", stat))
    }


def version_1(folder, limit):
    stat = f"inactive_file 0\ntotal_active_file {20 * MB}\ntotal_inactive_file {30 * MB}\n"
    files = ("limit_in_bytes", limit), ("usage_in_bytes", 200 * MB), ("stat", stat)
    return {f"memory/{folder}/memory.{key}": text for key, text in files}


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", version_2(".", 300 * MB)),
        ("0::/job/step", version_2("job", 300 * MB) | version_2("job/step", "max")),
        ("5:cpu,cpuacct:/\n4:memory:/docker/1f\n0::/", version_1(".", 300 * MB)),
        ("4:memory:/job", version_1(".", 2**63 - 4096) | version_1("job", 300 * MB)),
    ],
    ids=["container v2", "batch job v2", "container v1", "batch job v1"],
)
def test_work_past_a_memory_quota_is_refused(empty, monkeypatch, bench, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    for name, text in files.items():
        (empty / name).parent.mkdir(parents=True, exist_ok=True)
        (empty / name).write_text(f"{text}".rstrip() + "\n")
    monkeypatch.setattr(limits, "_SYSTEM_ROOT", empty)
    bench.refuses("generate darcy --set resolution=1024 --train 1 --test 0", "150.0 MB is free")
