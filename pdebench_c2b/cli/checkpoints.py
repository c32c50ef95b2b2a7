"""The commands that train one model, adapt it and apply it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pdebench_c2b.cli import options as shared
from pdebench_c2b.runtime.console import notify, printable

if TYPE_CHECKING:
    from pdebench_c2b.bench.checkpoint import Checkpoint

_GENERATION_OPTIONS = ("problem", "mesh", "settings", "data_seed", "data_dir", "workers", "scheduler")

_own_model = click.option(
    "--model", metavar="FILE.py:Class", help="The class, if the checkpoint holds your own model."
)
_training = shared.together(
    click.option("--dataset", metavar="FILE", help="The dataset to learn from."),
    click.option("--problem", help="Or a problem, whose data is generated if it is missing."),
    click.option("--mesh", type=int, help="The problem's mesh.  [default: its own]"),
    click.option("--out", metavar="FILE", required=True, help="The checkpoint to write (.safetensors)."),
    click.option("--size", "n", type=int, metavar="N", help="Training samples.  [default: all]"),
    click.option(
        "--seed", type=int, help="Picks the samples, the noise and the initial weights.  [default: 0]"
    ),
    click.option("--noise", type=shared.fraction, help="Observation noise.  [default: the problem's own]"),
    shared.label_noise,
    shared.settings,
    shared.data_seed,
    shared.force,
    shared.data_dir,
    shared.pool,
)


@click.command("train")
@click.option(
    "--model", default="c2bnet", show_default=True, help="A name, 'name(key=value,...)' or FILE.py:Class."
)
@_training
@shared.recipe
@shared.augment
@shared.device
def train_command(model: str, **options: Any) -> None:
    """Train one model and save it as a checkpoint."""
    from pdebench_c2b.bench.training import train

    options = _with_dataset(options)
    _announce(train(model, **options), options)


@click.command("finetune")
@click.argument("checkpoint")
@_own_model
@_training
@shared.device
def finetune_command(checkpoint: str, **options: Any) -> None:
    """Adapt a checkpoint to a dataset on another mesh."""
    from pdebench_c2b.bench.training import finetune, finetuning_parent

    parent = finetuning_parent(checkpoint, options["model"], options["problem"])[
        0
    ]  # before any data is generated
    options = _with_dataset(options)
    _announce(finetune(parent, **options), options)


@click.command("predict")
@click.argument("checkpoint")
@click.argument("observations")
@click.option("--out", metavar="FILE", required=True, help="The predictions: .npy, .npz, .mat or .csv.")
@_own_model
@click.option("--problem", metavar="FILE.py:Class", help="Your own problem, if the model needs its equation.")
@click.option("--observation", "key", metavar="KEY", help="The array to read, where the file holds several.")
@click.option("--sample-axis", type=int, help="The axis of samples; -1 is the last.  [default: 0]")
@click.option("--extrapolate", is_flag=True, help="Accept observations unlike the training data.")
@shared.reading_tables
@shared.force
def predict_command(checkpoint: str, observations: str, **options: Any) -> None:
    """Apply a checkpoint to a file of observations.

    OBSERVATIONS is a dataset, or any file that `import` reads.
    """
    from pdebench_c2b.bench.training import predict

    prediction = predict(checkpoint, observations, **shared.given(options))
    notify(f"Predicted {len(prediction)} samples of shape {prediction.shape[1:]}")
    click.echo(printable(options["out"]))


def _with_dataset(options: dict[str, Any]) -> dict[str, Any]:
    """Replace the options that describe generated data by its file."""
    from pdebench_c2b.bench.study_data import provided_file

    options = shared.given(options)
    generation = {key: options.pop(key) for key in _GENERATION_OPTIONS if key in options}
    if "dataset" in options and not generation.keys() & {"problem", "mesh", "settings", "data_seed"}:
        return options
    if "dataset" in options or "problem" not in generation:
        raise click.UsageError("Give either --dataset, or --problem with its --mesh and settings.")
    return options | {"dataset": provided_file(**generation), "problem": generation["problem"]}


def _announce(checkpoint: "Checkpoint", options: dict[str, Any]) -> None:
    from pdebench_c2b.bench.training import error_on
    from pdebench_c2b.report.text import METRIC_NAMES, percent

    training, error = checkpoint.history[-1], error_on(checkpoint, options["dataset"])
    message = f"{checkpoint.name} learned from {training.n} samples of {training.data.file}"
    if error is not None:
        message += f"; {METRIC_NAMES[training.data.metric]} on the test samples: {percent(error)}"
    notify(message)
    click.echo(printable(Path(options["out"])))
