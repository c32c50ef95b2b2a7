"""The reference study resumes from the shipped files alone."""

import gzip
import runpy
from pathlib import Path

import click
import msgspec
import pytest

import pdebench_c2b as c2b
from pdebench_c2b.bench import run
from pdebench_c2b.results import reference

SCRIPT = Path(__file__).parents[2] / "baselines" / "make_reference.py"
STUDY = 'problems = ["heat"]\nmodels = ["ridge"]\nsizes = [8, 16]\nseeds = 3\ntrain = 16\ntest = 8'


@pytest.fixture
def make(empty, monkeypatch):
    """Runs the script in a new working folder, as a new checkout would, and returns the (n, seed) that it fitted."""
    monkeypatch.setattr(reference, "FOLDER", empty / "shipped")
    main, run_job = runpy.run_path(SCRIPT)["main"], run.run_job
    monkeypatch.setitem(main.callback.__globals__, "STUDY", empty / "study.toml")

    def make(folder, study=STUDY, fits_before_interrupt=None):
        (empty / "study.toml").write_text(study)
        fitted = []

        def counted(job):
            if len(fitted) == fits_before_interrupt:
                raise KeyboardInterrupt
            fitted.append((job.trials[0].n, job.trials[0].seed))
            return run_job(job)

        monkeypatch.setattr(run, "run_job", counted)
        main(["--folder", folder, "--workers", "1"], standalone_mode=False)
        return fitted

    return make


def edit(change):
    path = reference.part_path("heat", "ridge")
    results = [change(result) for result in reference.read_part(path).results]
    path.write_bytes(gzip.compress(msgspec.json.encode(reference.Reference(results))))


def test_an_interrupted_study_ships_its_whole_cells_and_another_checkout_finishes_it(make):
    with pytest.raises(click.Abort):
        make("first", fits_before_interrupt=4)
    assert [result.trial.n for result in reference.load_reference().results] == [16, 16, 16]
    assert make("second") == [(8, 0), (8, 1), (8, 2)]
    assert make("third") == []
    ours = c2b.run("ridge", "heat", sizes=[8, 16], seeds=3, train=16, test=8, workers=1)
    shipped = c2b.leaderboard("nothing", reference=True)
    assert list(shipped.error) == pytest.approx(list(ours.error))
    assert shipped.fit_seconds.isna().all()


def test_cells_from_data_that_differs_in_the_last_bits_are_kept_and_share_the_table(make):
    def elsewhere(result):
        data = result.trial.data
        data = msgspec.structs.replace(data, checksum="0" * 64, sketch=[x * (1 + 1e-9) for x in data.sketch])
        return msgspec.structs.replace(result, trial=msgspec.structs.replace(result.trial, data=data))

    make("first")
    edit(elsewhere)
    assert make("second", STUDY.replace("[8, 16]", "[4, 8, 16]")) == [(4, 0), (4, 1), (4, 2)]
    shipped = c2b.leaderboard("nothing", reference=True)
    assert (list(shipped.n), shipped.data.nunique()) == ([4, 8, 16], 1)


def test_an_earlier_versions_cell_stays_until_it_is_recomputed(make):
    make("first")
    edit(lambda result: msgspec.structs.replace(result, package_version="0.0.1"))
    with pytest.raises(click.Abort):
        make("second", fits_before_interrupt=3)
    versions = {each.trial.n: each.package_version for each in reference.load_reference().results}
    assert versions == {16: c2b.__version__, 8: "0.0.1"}


def test_a_cell_that_the_study_has_lost_is_dropped_and_one_with_more_seeds_is_redone(make):
    make("first")
    assert len(make("second", STUDY.replace("[8, 16]", "[8]").replace("seeds = 3", "seeds = 4"))) == 4
    assert [result.trial.n for result in reference.load_reference().results] == [8] * 4


def test_a_failed_cell_stops_the_study_and_is_not_shipped(make, monkeypatch):
    monkeypatch.setattr("pdebench_c2b.models.classical.linear.Ridge._fit", lambda *_: 1 / 0)
    with pytest.raises(click.ClickException, match="ridge failed on heat"):
        make("first")
    assert not reference.load_reference().results
