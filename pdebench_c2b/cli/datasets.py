"""The commands that list what there is, generate it and describe it."""

from typing import Any

import click

from pdebench_c2b.cli import options as shared
from pdebench_c2b.console import printable


@click.command("list")
def list_command() -> None:
    """List the problems, with their settings, and the models."""
    from pdebench_c2b.report.listing import model_sheet, problem_sheet
    from pdebench_c2b.report.sheets import as_terminal

    click.echo("\n".join(map(as_terminal, [problem_sheet(), model_sheet()])), nl=False)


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
