"""Train one model and keep it: `train`, `finetune` and `predict`."""

import contextlib
import copy
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pdebench_c2b.bench.checkpoint import Checkpoint, Training, load_checkpoint, require_savable
from pdebench_c2b.bench.metrics import has_relative_error
from pdebench_c2b.bench.model_spec import ModelLike, ModelSpec, seed_everything
from pdebench_c2b.bench.protocol import scored_observations
from pdebench_c2b.bench.scoring import Score
from pdebench_c2b.bench.study_data import StudyData, training_sizes
from pdebench_c2b.core.errors import BenchError, blamed_on
from pdebench_c2b.core.grid import Array, require_same_sensors
from pdebench_c2b.core.limits import MAX_SAMPLES, MAX_SEED, listed, noise_level, whole_number
from pdebench_c2b.core.settings import choice, settings_of
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.simulation import ProblemLike
from pdebench_c2b.models.augment import Augmented
from pdebench_c2b.models.base import FineTunable, finetuned
from pdebench_c2b.models.neural.base import Device, Recipe
from pdebench_c2b.runtime.files import (
    PathLike,
    already_exists,
    as_path,
    output_file,
    require_file_name,
    require_writable,
)
from pdebench_c2b.runtime.pool import one_thread


def train(
    model: ModelLike,
    dataset: PathLike,
    *,
    out: PathLike | None = None,
    n: int | None = None,
    seed: int = 0,
    noise: float | None = None,
    label_noise: float = 0.0,
    recipe: Recipe = "tuned",
    augment: bool = False,
    device: Device = "auto",
    problem: ProblemLike | None = None,
    force: bool = False,
) -> Checkpoint:
    """Fit a model as a trial would, by default to all training samples, and save it as `out`.

    `problem` names your own problem, if it made the dataset and the model needs its equation.
    """
    spec = ModelSpec.of(model, choice("recipe", recipe, Recipe), choice("device", device, Device), augment)
    if out is not None:
        require_savable(spec.cls, spec.name)
    samples, training = _training(spec, dataset, problem, n, seed, noise, label_noise)
    spec.import_torch_if_used()
    if spec.code:
        seed_everything(training.seed)
    planned = Checkpoint.planned(spec, samples, training)

    def fit() -> Any:
        planned.model.fit(samples, training.seed)
        return planned.model

    return _kept(planned, fit, out, force)


def finetune(
    checkpoint: Checkpoint | PathLike,
    dataset: PathLike,
    *,
    out: PathLike | None = None,
    n: int | None = None,
    seed: int = 0,
    noise: float | None = None,
    label_noise: float = 0.0,
    device: Device = "auto",
    model: ModelLike | None = None,
    problem: ProblemLike | None = None,
    force: bool = False,
) -> Checkpoint:
    """Adapt a trained model to a dataset with the same sensors, and often another mesh. The original is not changed.

    A model that was trained with `augment` is fine-tuned with it. `model` and `problem` are as for `load_checkpoint`,
    but the settings of your own `model` apply to the fine-tuning.
    """
    parent, settings = finetuning_parent(checkpoint, model, problem)
    bare, augment = copy.copy(parent.regressor), isinstance(parent.model, Augmented)
    for key, value in settings.items():
        object.__setattr__(bare, key, value)
    if not isinstance(bare, FineTunable):
        remedy = "use c2bnet, pcanet or deeponet" if parent.probe is None else "give it a method finetune"
        raise BenchError(f"{parent.name} cannot be fine-tuned; train it anew, or {remedy}.")
    if hasattr(bare, "use_device"):
        bare.use_device(choice("device", device, Device))
    spec = ModelSpec.of(model or type(bare), augment=augment)
    # Of our networks, only a plain one descends here. torch must load before its threads are set.
    if spec.code or getattr(bare, "recipe", "") == "plain":
        spec.import_torch_if_used()
    samples, training = _training(spec, dataset, problem, n, seed, noise, label_noise)
    require_same_sensors(parent.layout.observation_grid, samples.observation_grid)
    if spec.code:
        seed_everything(training.seed)
    adaptable = Augmented(bare) if augment else bare
    planned = replace(parent, model=adaptable, layout=samples.layout, history=(*parent.history, training))
    return _kept(planned, lambda: finetuned(adaptable, samples, training.seed), out, force)


def finetuning_parent(
    checkpoint: Checkpoint | PathLike, model: ModelLike | None, problem: ProblemLike | None
) -> tuple[Checkpoint, dict[str, Any]]:
    """The loaded checkpoint, and the settings that a user's `model` changes for the fine-tuning."""
    spec = None if model is None else ModelSpec.of(model)
    if spec is None or spec.code is None:
        return _loaded(checkpoint, model, problem), {}
    if any(isinstance(value, dict) for value in spec.settings.values()):
        raise BenchError("A fine-tuning cannot search; give one value for each setting.")
    return _loaded(checkpoint, spec.cls, problem), spec.settings


def predict(
    checkpoint: Checkpoint | PathLike,
    observations: Array | Dataset | PathLike,
    *,
    out: PathLike | None = None,
    model: ModelLike | None = None,
    problem: ProblemLike | None = None,
    force: bool = False,
    extrapolate: bool = False,
    key: str | None = None,
    sample_axis: int | None = None,
    header: bool | None = None,
    row_labels: bool | None = None,
    decimal: str | None = None,
) -> Array:
    """Targets for an array or a file of observations, saved as `out` (.npy, .npz, .mat or .csv) if it is given.

    The arguments from `key` on say how to read a file, as for `import_dataset`. Observations far outside
    the training range are refused, unless `extrapolate` is set. `model` and `problem` are as for `load_checkpoint`.
    """
    from pdebench_c2b.data.exchange.export import prediction_writer
    from pdebench_c2b.data.exchange.observations import read_observations

    kept = _loaded(checkpoint, model, problem)
    mesh, known = kept.layout.target_grid, None if extrapolate else kept.training_range
    write = None if out is None else prediction_writer(as_path(out))
    values = read_observations(
        observations,
        kept.layout,
        key,
        sample_axis,
        training_range=known,
        header=header,
        row_labels=row_labels,
        decimal=decimal,
    )
    with _contained():
        prediction = kept.predict(values)
    if out is not None and write is not None:
        with output_file(as_path(out), force) as temporary:
            write(temporary, prediction, mesh)
    return prediction


def error_on(checkpoint: Checkpoint, dataset: PathLike) -> float | None:
    """The error on a dataset's test split, with the last training's noise; None if it cannot be scored."""
    data, training = StudyData.open(as_path(dataset)).dataset, checkpoint.history[-1]
    truth = data.test.target[:]
    if not len(truth) or not has_relative_error(truth, data.target_grid).all():
        return None
    with _contained():
        prediction = checkpoint.predict(scored_observations(data, training.seed, training.noise))
    return float(Score.of(prediction, truth, data.target_grid).errors[data.provenance.metric].mean())


def _loaded(
    checkpoint: Checkpoint | PathLike, model: ModelLike | None, problem: ProblemLike | None
) -> Checkpoint:
    with _contained():
        return (
            checkpoint if isinstance(checkpoint, Checkpoint) else load_checkpoint(checkpoint, model, problem)
        )


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    """A model runs on one thread, prints to standard error, and cannot move the files that we write after it."""
    with one_thread(), contextlib.redirect_stdout(sys.stderr), contextlib.chdir("."):
        yield


def _training(
    spec: ModelSpec,
    dataset: PathLike,
    problem: ProblemLike | None,
    n: int | None,
    seed: int,
    noise: float | None,
    label_noise: float,
) -> tuple[Dataset, Training]:
    opened = StudyData.open(as_path(dataset), problems=listed(problem))
    data = opened.dataset
    n = max(data.n_train, 1) if n is None else whole_number("n", n, 1, MAX_SAMPLES)
    training_sizes(Path(dataset), data, [n])
    noise = noise_level("noise", data.provenance.noise if noise is None else noise)
    draw = n, whole_number("seed", seed, 0, MAX_SEED), noise, noise_level("label_noise", label_noise)
    return opened.training_set(draw, spec.knows_the_pde), Training(spec.version, opened.data, *draw)


def _kept(planned: Checkpoint, fit: Callable[[], Any], out: PathLike | None, force: bool) -> Checkpoint:
    """Settle what happens to `out` before the training, not after it."""
    if out is not None and as_path(out).is_file() and not force:
        # A version covers all of a built-in model, but not what a user's model reads as it runs.
        with contextlib.suppress(BenchError):  # whatever else is there, it is not this checkpoint
            if planned.probe is None and _identity(found := load_checkpoint(out)) == _identity(planned):
                return found
        raise already_exists(as_path(out))
    if out is not None:
        require_file_name(as_path(out))
        require_writable(as_path(out).parent)
    with _contained(), blamed_on(f"Training {planned.name}"):
        checkpoint = replace(planned, model=fit())
    if out is not None:
        with _contained():
            checkpoint.save(as_path(out).absolute(), force)
    return checkpoint


def _identity(checkpoint: Checkpoint) -> tuple[object, ...]:
    is_searched = isinstance(getattr(checkpoint.model, "candidates", None), dict)
    return checkpoint.name, is_searched or settings_of(checkpoint.regressor), checkpoint.history
