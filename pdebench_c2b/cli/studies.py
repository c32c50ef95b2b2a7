"""The commands that run trials and show their results."""

from typing import TYPE_CHECKING, Any

import click

from pdebench_c2b.cli import options as shared
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.runtime.console import printable

if TYPE_CHECKING:
    from pdebench_c2b.api import Outcome

_format = click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json", "markdown", "latex"], case_sensitive=False),
    default="table",
    help="How the leaderboard is printed.  [default: table]",
)
_trials = shared.together(
    shared.number_list(
        "--sizes", int, "36,108", "The numbers of training samples.  [default: the problem's own]"
    ),
    click.option("--seeds", type=int, help="How many seeds.  [default: 5]"),
    shared.number_list(
        "--noise", shared.fraction, "0,0.01", "Observation noise.  [default: the problem's own]"
    ),
    shared.label_noise,
    shared.number_list(
        "--test-noise", shared.fraction, "0.02,0.05", "Also score each fit at these levels of noise."
    ),
    shared.number_list("--missing", shared.fraction, "0.1,0.3", "And with these shares of the sensors lost."),
    shared.number_list("--outliers", shared.fraction, "0.01,0.05", "And with these shares of them far off."),
    shared.settings,
    shared.data_seed,
    click.option("--train", type=int, help="Generate at least so many training samples."),
    click.option("--test", type=int, help="Generate at least so many test samples."),
)
_training = shared.together(
    shared.recipe,
    shared.augment,
    click.option(
        "--keep", multiple=True, metavar="predictions,models", help="Store these beside each trial."
    ),
    click.option(
        "--time-limit", type=float, metavar="SECONDS", help="Fail a fit that takes longer, with its scoring."
    ),
    click.option(
        "--debug",
        is_flag=True,
        help="Run in this process and stop at an error. Results go to RESULTS-DIR/debug.",
    ),
    shared.metric,
    _format,
    shared.workplace,
)
_data = shared.together(
    click.option(
        "--problem",
        "problems",
        multiple=True,
        metavar="PROBLEM",
        help="Repeatable, or `all`.  [default: the paper's three]",
    ),
    click.option("--dataset", "datasets", multiple=True, metavar="FILE", help="A dataset file; repeatable."),
    click.option("--test-dataset", metavar="FILE", help="Score on this file's test samples instead."),
    click.option("--config", metavar="TOML", help="A study file. Other options override it."),
    shared.meshes,
)


def _models(default: str) -> shared.Decorator:
    description = (
        "A name, 'name(key=value,...)', FILE.py:Class or module:Class; repeatable. "
        f"'name(key=1|2)' tunes a setting.  [default: {default}]"
    )
    return click.option("--model", "models", multiple=True, metavar="MODEL", help=description)


def _region(_context: click.Context, _option: click.Parameter, text: str | None) -> list[list[str]] | None:
    return None if text is None else [bounds.split(":") for bounds in text.split(",")]


@click.command("run")
@_models("c2bnet, pcanet, deeponet, kernel, ridge and mean")
@_data
@_trials
@_training
def run_command(form: str, **options: Any) -> None:
    """Train and score models over sizes and seeds.

    Generates any data that is missing, computes the trials that are not yet stored, prints the leaderboard
    and saves its plot.
    """
    from pdebench_c2b.api import study_outcome

    _show(study_outcome(**shared.given(options)), form)


@click.command("leaderboard")
@_format
@shared.stored_results
def leaderboard_command(form: str, **options: Any) -> None:
    """Print the stored results: error against n."""
    from pdebench_c2b.report.tables import formatted
    from pdebench_c2b.results.selection import stored_tables

    click.echo(formatted(stored_tables(**shared.given(options)), form), nl=False)


@click.command("transfer")
@click.option("--problem", "problems", metavar="PROBLEM", help="The problem whose mesh changes.")
@click.option("--from-mesh", type=int, help="The mesh of pretraining.  [default: the problem's own]")
@click.option("--to-mesh", type=int, help="The new mesh, finer or coarser.")
@click.option("--from-dataset", metavar="FILE", help="In place of --problem: the file to pretrain on.")
@click.option("--to-dataset", metavar="FILE", help="And the file with the new mesh.")
@click.option(
    "--region", callback=_region, metavar="0:0.5,0:1", help="Predict only this box of the new mesh."
)
@click.option("--pretrain", type=int, metavar="N", help="Pretrain on N samples.  [default: the same n]")
@_models("c2bnet, beside fine-tuned pcanet and deeponet")
@_trials
@_training
def transfer_command(form: str, **options: Any) -> None:
    """Compare ways of moving a model to a new mesh."""
    from pdebench_c2b.api import transfer_outcome

    _show(transfer_outcome(**shared.given(options)), form)


@click.command("export-trials")
@_data
@_trials
@click.option("--out", metavar="FOLDER", help="Where the trials are written.  [default: trials]")
@click.option("--format", metavar="npz|mat", help="[default: npz]")
@shared.force
@shared.data_dir
@shared.pool
def export_trials_command(**options: Any) -> None:
    """Write each trial's samples, for a method that runs elsewhere.

    A file holds the training subset and the test observations, with the very noise that `run` would add.
    """
    from pdebench_c2b.api import export_trials

    click.echo("\n".join(map(printable, export_trials(**shared.given(options)))))


@click.command("score")
@click.argument("trials")
@click.argument("predictions")
@click.option("--name", required=True, help="The method's name on the leaderboard.")
@click.option(
    "--knows-the-pde", is_flag=True, help="The method used the equation: rank it in the physics track."
)
@_format
@shared.reading_tables
@shared.data_dir
@shared.results_dir
def score_command(form: str, **options: Any) -> None:
    """Put predictions that were made elsewhere on the leaderboard.

    TRIALS is the folder that `export-trials` wrote. The folder PREDICTIONS has a file for each trial, with the
    trial's name and any format that `import` reads.
    """
    from pdebench_c2b.api import score_outcome

    _show(score_outcome(**shared.given(options)), form)


@click.command("reproduce")
@click.option("--quick", is_flag=True, help="A small version: fewer seeds, sizes and training steps.")
@click.option("--seeds", type=int, help="How many seeds.  [default: 5, or 2 with --quick]")
@shared.data_seed
@shared.workplace
def reproduce_command(**options: Any) -> None:
    """Check each claim of the C2BNet paper, and redraw its figures."""
    from pdebench_c2b.api import reproduction_outcome
    from pdebench_c2b.report.sheets import as_terminal

    claims, outcome = reproduction_outcome(**shared.given(options))
    click.echo(as_terminal(claims), nl=False)
    _require_success(outcome)


@click.command("report")
@shared.stored_results
@click.option("--out", metavar="FOLDER", help="Where the report is written.  [default: RESULTS-DIR/report]")
def report_command(**options: Any) -> None:
    """Write an HTML report, with figures and tables for a paper.

    The page works offline. Beside it are its figures as PDF and PNG, and its tables as CSV and LaTeX.
    """
    from pdebench_c2b.report.page import write_report

    click.echo(write_report(**shared.given(options)))


def _show(outcome: "Outcome", form: str) -> None:
    from pdebench_c2b.report.tables import formatted

    click.echo(formatted(outcome.tables, form, outcome.is_shifted), nl=False)
    _require_success(outcome)


def _require_success(outcome: "Outcome") -> None:
    if outcome.failed:
        raise BenchError(outcome.failure)
