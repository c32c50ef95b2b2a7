"""Options that several commands share. One that is not given is left out, so the library's default applies."""

import re
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, without those that click left as None or empty."""
    return {key: value for key, value in options.items() if value not in (None, (), [], {})}


def together(*decorators: Decorator) -> Decorator:
    """One decorator that adds several options, which `--help` lists in this order."""

    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def fraction(text: str) -> float:
    """Read "0.01" or "1%". A bare number from 1 to 100 is refused, as it could mean either."""
    if "%" in text:
        return float(f"{float(text.strip().removesuffix('%')) / 100:.15g}")
    if 1 <= (value := float(text)) <= 100:
        raise click.BadParameter(
            f"{text} may mean {value:g}% or {100 * value:g}%; write the one that you mean."
        )
    return value


def number_list(name: str, kind: Callable[[str], Any], metavar: str, description: str) -> Decorator:
    """An option that gives a list of `kind`. Numbers are separated by commas or spaces, or given one at a time."""

    def parse(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[Any]:
        for text in texts:
            # Read as lists, 0,01 would be noise of 100%, and 1,024 two small sizes.
            if re.search(r"\d,0\d" if kind is int else r"(?<![\d.])0,\d+(?![\d.%eE])", text):
                raise click.BadParameter(
                    f"{text!r} is ambiguous; commas only separate values: write 0.01 or 1024."
                )
        try:
            numbers = [
                kind(word) for text in texts for word in re.split(r"[,;\s]+", text.replace(" %", "%")) if word
            ]
        except ValueError:
            numbers = []
        if texts and not numbers:
            raise click.BadParameter(f"{', '.join(texts)!r} is not a list of numbers such as {metavar}.")
        return numbers

    return click.option(name, multiple=True, callback=parse, metavar=metavar, help=description)


def _assignments(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    from pdebench_c2b.core.settings import parse_assignments

    return parse_assignments(texts)


force = click.option("--force", is_flag=True, help="Replace an output file that has other content.")
meshes = number_list(
    "--mesh", int, "10,20", "The mesh of the unknown, or several.  [default: the problem's own]"
)
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    callback=_assignments,
    metavar="KEY=VALUE",
    help="A problem setting; see `list`.",
)
data_seed = click.option("--data-seed", type=int, help="The seed of generated data.  [default: 0]")
data_dir = click.option(
    "--data-dir", metavar="FOLDER", help="Where datasets are generated.  [default: datasets]"
)
results_dir = click.option(
    "--results-dir", metavar="FOLDER", help="Where results are stored.  [default: results]"
)
pool = together(
    click.option("--workers", type=int, help="Worker processes.  [default: all usable cores]"),
    click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster instead."),
)
device = click.option("--device", metavar="auto|cpu|cuda", help="Where networks train.  [default: auto]")
recipe = click.option("--recipe", metavar="tuned|plain", help="How networks train.  [default: tuned]")
augment = click.option(
    "--augment/--no-augment",
    default=None,
    help="Also train on mirrored, turned or shifted samples, where the data shows such symmetries.",
)
label_noise = click.option(
    "--label-noise", type=fraction, help="Noise on the training targets.  [default: 0]"
)
workplace = together(data_dir, results_dir, pool, device)
reading_tables = together(
    click.option(
        "--header/--no-header", default=None, help="CSV: whether a first row of numbers is a header."
    ),
    click.option(
        "--row-labels/--no-row-labels", default=None, help="CSV: whether the first column holds labels."
    ),
    click.option("--decimal", metavar="point|comma", help="CSV: the decimal mark."),
)
metric = click.option(
    "--metric",
    metavar="METRIC",
    help="l1, l2, max, ssim, psnr, misfit, crps, coverage, ktc or FILE.py:function.  [default: the dataset's own]",
)
stored_results = together(
    click.option(
        "--problem", "problems", multiple=True, metavar="NAME", help="Only this problem; repeatable."
    ),
    click.option("--model", "models", multiple=True, metavar="NAME", help="Only this model; repeatable."),
    metric,
    click.option(
        "--reference", is_flag=True, help="Add our results for the built-in models, on the same data."
    ),
    results_dir,
)
