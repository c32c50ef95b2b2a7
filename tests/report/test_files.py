import csv
import re
import shutil
import subprocess
import sys

import pytest

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.report.page import exhibits, write_report
from pdebench_c2b.results.reference import Reference, as_shipped


def rows(page, ending):
    (path,) = page.parent.glob(f"tables/*{ending}.csv")
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def files(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture
def no_plots(monkeypatch):
    """They take most of the time."""
    monkeypatch.setattr(exhibits.Exhibits, "chart", lambda *_: None)


def test_the_page_links_every_file_and_names_cannot_steer_them(page):
    links = set(re.findall(r'href="((?:figures|tables)/[^"]*)"', page.read_text(encoding="utf-8")))
    assert links == files(page.parent) - {"index.html"}
    assert all(re.fullmatch(r"\w+/[a-z0-9_=+-]+\.\w+", link) for link in links)
    charts = "error", "physics", "cost", "transfer", "missing", "projection", "training-c2bnet"
    for kind in *charts, "samples-first", "samples-worst", "basis-c2bnet":
        (figure,) = page.parent.glob(f"figures/*-{kind}.pdf")
        assert figure.read_bytes().startswith(b"%PDF")
        assert figure.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_every_mean_follows_from_the_listed_trials(page, made):
    trials = rows(page, "mesh10-provenance")
    for row in rows(page, "mesh10-error"):
        errors = [each["error"] for each in trials if (each["model"], each["n"]) == (row["model"], row["n"])]
        assert len(errors) == 3
        if row["failed"] == "0":
            assert sum(map(float, errors)) / 3 == pytest.approx(float(row["error"]))
    assert {each["choice"] for each in trials} == {"", "width 7", made.HOSTILE}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_tables_and_figures_compile_in_latex(page, tmp_path):
    folder = shutil.copytree(page.parent, tmp_path / "report")
    body = [rf"\input{{tables/{path.name}}}\clearpage" for path in folder.glob("tables/*.tex")]
    body += [rf"\includegraphics{{figures/{path.name}}}\par" for path in folder.glob("figures/*.pdf")]
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (folder / "paper.tex").write_text("\n".join([start, *body, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]


def test_a_latex_table_reads_as_a_paper_prints_it(page):
    table = (page.parent / "tables/optical-mesh10-error.tex").read_text()
    assert table.count(r"\begin{tabular}") == 1
    assert r"relative L2 error, in \%" in table
    assert r"c2bnet & 3 & \textbf{40.0} {\scriptsize $\pm$0.99} & 10.0 " in table
    assert r"\textbf{5.0$\times10^{-4}$}" in table
    assert r"\#1" not in table


def test_a_second_report_removes_only_its_own_stale_files(made, tmp_path, no_plots):
    results = made.store(
        tmp_path, *(made.curve("ridge", {10: 0.1}, data=made.data(each, checksum=each)) for each in "ab")
    )
    folder = write_report(results).parent
    before = files(folder)
    for mine in folder / "tables" / "mine.csv", tmp_path / "outside.csv":
        mine.write_text("mine")
    with (folder / ".report-files").open("a") as listed:
        listed.write("../outside.csv\n")
    write_report(results, problems=["a"])
    stale = {name for name in before if name.startswith("tables/b-")}
    assert stale
    assert files(folder) == before - stale | {"tables/mine.csv"}
    assert (tmp_path / "outside.csv").exists()


@pytest.mark.parametrize("name", ["index.html", "tables/overview.tex"])
def test_a_users_file_is_not_replaced(made, tmp_path, no_plots, name):
    results, mine = made.store(tmp_path, made.curve("ridge", {10: 0.1})), tmp_path / "site" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(BenchError, match="was not written by a report"):
        write_report(results, out=tmp_path / "site")
    assert (files(tmp_path / "site"), mine.read_text()) == ({name}, "mine")
    with pytest.raises(BenchError, match="is a file"):
        write_report(results, out=mine)


def test_other_data_under_the_same_name_is_kept_apart(made, tmp_path, no_plots):
    curves = (made.curve("ridge", {10: 0.1}, data=made.data(checksum=each * 64)) for each in "ab")
    page = write_report(made.store(tmp_path, *curves))
    assert [rows(page, ending)[0]["data"][0] for ending in ("mesh10-error", "mesh10-2-error")] == ["a", "b"]
    assert len({row["experiment"] for row in rows(page, "overview")}) == 2


def test_shipped_results_are_told_from_the_users_own(made, tmp_path, monkeypatch, no_plots):
    shipped = Reference(as_shipped(made.curve("kernel", {10: 0.05})))
    monkeypatch.setattr("pdebench_c2b.results.selection.load_reference", lambda: shipped)
    page = write_report(made.store(tmp_path, made.curve("mine", {10: 0.1, 20: None})), reference=True)
    origins = {(row["model"], row["origin"]) for row in rows(page, "-provenance")}
    assert origins == {("mine", "this folder"), ("kernel", "shipped reference")}
    assert "reference results have no times" in page.read_text(encoding="utf-8")
    assert set(re.findall(r'data-line="(\w+)" class="own"', page.read_text(encoding="utf-8"))) == {"mine"}


def test_the_command_reports_even_total_failure_and_loads_no_trainer_or_solver(made, tmp_path):
    made.store(tmp_path / "results", made.curve("ridge", {10: None}))
    script = """
import sys
from pdebench_c2b.cli.studies import report_command
assert "matplotlib" not in sys.modules
report_command(["--out", "a folder"], standalone_mode=False)
assert not {"torch", "numba"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "3 trials failed" in (tmp_path / done.stdout.strip()).read_text(encoding="utf-8")


def test_augmented_trials_are_an_experiment_of_their_own(made, tmp_path, no_plots):
    plain, augmented = (
        made.curve("ridge", {10: 0.2}),
        made.curve("kernel", {10: 0.1}, trial={"augment": True}),
    )
    page = write_report(made.store(tmp_path, plain, augmented))
    assert [(row["experiment"], row["model"], row["verdict"]) for row in rows(page, "overview")] == [
        ("elliptic, mesh 10, no noise", "ridge", "only model"),
        ("elliptic, mesh 10, no noise, augmented", "kernel", "only model"),
    ]
    assert [row["model"] for row in rows(page, "-augmented-error")] == ["kernel"]


def test_augmentation_is_compared_at_the_largest_size_that_both_runs_have(made, tmp_path, no_plots):
    curves = made.curve("ridge", {10: 0.2, 20: 0.15}), made.curve("ridge", {10: 0.1}, trial={"augment": True})
    table = write_report(made.store(tmp_path, *curves)).parent / "tables/elliptic-mesh10-augmented-gain.tex"
    assert re.search(r"ridge & 10 & 20.0.* & 10.0", table.read_text())


def test_a_report_in_a_score_where_higher_is_better(made, tmp_path, no_plots):
    made.store(tmp_path, made.curve("ridge", {10: 0.1}), made.curve("kernel", {10: 0.01}))
    page = write_report(tmp_path, metric="psnr")
    assert [(row["model"], round(float(row["error"]))) for row in rows(page, "overview")] == [("kernel", 30)]
    assert not list(page.parent.glob("tables/*needed*"))
