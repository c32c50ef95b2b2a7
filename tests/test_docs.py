"""The manual's `sh` and `python` blocks run, a page at a time, in an empty folder that holds `examples/`."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pdebench_c2b as c2b
from pdebench_c2b.cli import cli

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "*/README.md")
    for path in ROOT.glob(pattern)
    if ".pytest" not in str(path)
)


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture
def with_examples(empty, monkeypatch):
    shutil.copytree(ROOT / "examples", empty / "examples")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # starting workers would take longer than the examples


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_a_pages_commands_run(page, with_examples, bench, brief_training):
    names = {"__name__": "page"}
    for language, code in blocks(page):
        lines = code.replace("\\\n", " ").splitlines()
        if language == "python":
            exec(code, names)
        elif all(line.startswith("c2b-bench ") for line in lines):
            for line in lines:
                bench(line.removeprefix("c2b-bench ").partition("  #")[0])
        else:
            subprocess.run(["bash", "-euc", code], check=True)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text(encoding="utf-8")
    ):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                file
            )


def test_the_reference_names_every_command_and_function():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    for name in [*cli.commands, *c2b.__all__]:
        assert f"`{name}" in reference


def test_the_example_that_goes_from_a_module_to_a_papers_figures(with_examples, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["experiments.py", "--quick"])
    runpy.run_path("examples/experiments.py", run_name="__main__")
    assert {"l2", "ssim", "misfit", "correlation"} < set(capsys.readouterr().out.split())
    assert len(list(Path("results/models").iterdir())) == 6
    assert list(Path("results/report").rglob("*.tex"))


def test_the_example_that_takes_our_data_elsewhere(with_examples, capsys):
    runpy.run_path("examples/take_the_data.py")
    assert "(64, 10, 10) (64, 10, 10)" in capsys.readouterr().out
