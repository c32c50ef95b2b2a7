"""The commands that make, convert and describe datasets, and those that list and check problems and models."""

from pathlib import Path
from typing import Any

import click

from pdebench_c2b.cli import options as shared
from pdebench_c2b.runtime.console import printable


@click.command("generate")
@click.argument("problems", metavar="PROBLEM...", nargs=-1, required=True)
@shared.meshes
@click.option("--train", default=1024, show_default=True, help="Training samples.")
@click.option("--test", default=512, show_default=True, help="Test samples.")
@click.option("--seed", default=0, show_default=True, help="The seed of the samples.")
@shared.settings
@shared.force
@shared.data_dir
@shared.pool
def generate_command(problems: tuple[str, ...], **options: Any) -> None:
    """Solve problems and write their datasets.

    Prints the path of each file. A file that exists is kept, or extended if more samples are asked for.
    A PROBLEM is a name, `all`, FILE.py:Class or module:Class.
    """
    from pdebench_c2b.data.generate import generate

    for path in generate(problems, **shared.given(options)):
        click.echo(printable(path))


@click.command("info")
@click.argument("file")
def info_command(file: str) -> None:
    """Describe a dataset or a checkpoint."""
    from pdebench_c2b.report.listing import file_facts

    facts = file_facts(file)
    width = max(map(len, facts))
    click.echo("\n".join(f"{key:<{width}}  {printable(value)}" for key, value in facts.items()))


@click.command("plot")
@click.argument("file")
@click.option("--out", metavar="PNG", help="[default: named as FILE, in this folder]")
@click.option("--samples", default=4, show_default=True, help="How many samples to draw.")
@shared.force
def plot_command(file: str, out: str | None, samples: int, force: bool) -> None:
    """Draw some targets and observations of a dataset."""
    from pdebench_c2b.report.fields import plot_samples

    click.echo(printable(plot_samples(file, out, samples, force)))


@click.command("verify")
@click.argument("file")
@click.option("--samples", default=8, show_default=True, help="How many samples to solve again.")
@click.option("--problem", metavar="SPEC", help="Your own problem, as FILE.py:Class or module:Class.")
def verify_command(file: str, samples: int, problem: str | None) -> None:
    """Check a dataset's checksum and re-solve some samples."""
    from pdebench_c2b.data.verify import verify

    click.echo(printable(verify(file, samples, problem)))


def _per_axis(name: str, meaning: str) -> shared.Decorator:
    return click.option(name, metavar="KEY", multiple=True, help=f"{meaning}; give it once for each axis.")


@click.command("import")
@click.argument("source")
@click.option("--observation", metavar="KEY", help="What a model sees. For a CSV or .npy SOURCE, that file.")
@click.option("--target", metavar="KEY", help="What a model recovers: a key, or a second file.")
@click.option("--out", metavar="FILE", required=True, help="The dataset file to write.")
@click.option("--sample-axis", type=int, help="The axis of samples; -1 is the last.  [default: 0]")
@click.option("--target-sample-axis", type=int, help="The same for the target, where it differs.")
@click.option("--test", type=int, metavar="N", help="Take N samples as the test set.")
@click.option("--split", metavar="last|random", help="Which N.  [default: last, unless the file is sorted]")
@click.option("--test-from", metavar="SOURCE", help="Take the test set from another file or folder.")
@click.option("--test-observation", metavar="KEY", help="The test set's observation, where its key differs.")
@click.option("--test-target", metavar="KEY", help="The test set's target, where its key differs.")
@click.option("--observation-shape", metavar="N,N", help="The shape of an observation that was saved flat.")
@click.option("--target-shape", metavar="N,N", help="The shape of a target that was saved flat.")
@click.option("--observation-axes", metavar="NAMES", help="An observation's axes, such as channel,x,y.")
@click.option("--target-axes", metavar="NAMES", help="A target's axes, such as x,y,field.")
@_per_axis("--observation-coordinates", "A vector, or scattered points, for the observation")
@_per_axis("--target-coordinates", "A vector, or scattered points, for the target")
@_per_axis("--target-weights", "Quadrature weights for the error")
@click.option("--fill-value", type=float, help="A number that marks missing values, such as -999.")
@click.option("--name", help="The problem's name on the leaderboard.  [default: the stem of --out]")
@click.option("--metric", default="l2", metavar="l1|l2|max", show_default=True, help="The norm of the error.")
@click.option("--d-low", default=0, help="The size of C2BNet's basis.  [default: the model's own]")
@click.option("--level", type=int, help="For the challenge's folders: 1 to 7.  [default: that of the files]")
@click.option("--mesh", type=int, help="For the challenge's folders: the mesh of the truths.  [default: 64]")
@click.option(
    "--every", type=int, metavar="N", help="For OpenFWI's folders: keep every Nth step.  [default: 8]"
)
@shared.reading_tables
@shared.force
def import_command(source: str, **options: Any) -> None:
    """Convert other people's arrays into a dataset file.

    SOURCE is a .npz, .npy, .mat, HDF5, netCDF, .pt or CSV file, or a folder whose files are the keys.
    A KEY may be nested and may end in an index, as in 'fields/density[:, -1]'.
    With a star, as in '*/u', each group or file that matches is one sample.
    A folder of OpenFWI or of the Kuopio Tomography Challenge 2023 needs no keys.
    """
    from pdebench_c2b.data.exchange.convert import import_dataset

    click.echo(printable(import_dataset(source, **options)))


@click.command("export")
@click.argument("file")
@click.option("--out", metavar="FILE", help="A .npz or .mat file.  [default: named as FILE, in this folder]")
@click.option(
    "--format", "kind", type=click.Choice(["npz", "mat"], case_sensitive=False), help="[default: npz]"
)
@shared.force
def export_command(file: str, out: str | None, kind: str | None, force: bool) -> None:
    """Write a dataset as .npz or .mat."""
    from pdebench_c2b.data.exchange.export import export

    if out and kind and Path(out).suffix.lower() != f".{kind}":
        raise click.UsageError(f"With --format {kind}, the name given to --out must end in .{kind}.")
    click.echo(printable(export(file, out or f"{Path(file).stem}.{kind or 'npz'}", force)))


@click.command("list")
def list_command() -> None:
    """List the problems, with their settings, and the models."""
    from pdebench_c2b.report.listing import model_sheet, problem_sheet
    from pdebench_c2b.report.sheets import as_terminal

    click.echo("\n".join(map(as_terminal, [problem_sheet(), model_sheet()])), nl=False)


@click.command("check")
@click.option("--model", metavar="SPEC", help="A model, as FILE.py:Class or module:Class.")
@click.option("--problem", metavar="SPEC", help="A problem, likewise; with --model, the one to check it on.")
def check_command(model: str | None, problem: str | None) -> None:
    """Run the contract checks on your own model or problem."""
    from pdebench_c2b.bench.contracts import check_model, check_problem

    if model is None and problem is None:
        raise click.UsageError("Give a --model or a --problem to check.")
    if problem is not None:
        check_problem(problem)
        click.echo(printable(f"{problem} keeps the contract of a problem."))
    if model is not None:
        check_model(model, *filter(None, [problem]))
        click.echo(printable(f"{model} keeps the contract of a model."))
