"""Train one model and keep it: `train`, `finetune` and `predict`."""

import contextlib
import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pdebench_c2b.bench.checkpoint import Checkpoint, Training, load_checkpoint
from pdebench_c2b.bench.metrics import has_relative_error
from pdebench_c2b.bench.model_spec import ModelLike, ModelSpec
from pdebench_c2b.bench.protocol import scored_observations, training_set
from pdebench_c2b.bench.study_data import StudyData, training_sizes
from pdebench_c2b.bench.trial import score
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import MAX_SAMPLES, MAX_SEED, noise_level, whole_number
from pdebench_c2b.core.settings import choice, settings_of
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.models.augment import Augmented
from pdebench_c2b.models.base import checked_prediction
from pdebench_c2b.models.neural.base import Device, Recipe
from pdebench_c2b.models.neural.basis_network import BasisNetwork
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
    force: bool = False,
) -> Checkpoint:
    """Fit a built-in model as a trial would, by default to all training samples, and save it as `out`."""
    spec = ModelSpec.of(model, choice("recipe", recipe, Recipe), choice("device", device, Device), augment)
    if spec.code is not None:
        raise BenchError(
            f"Only built-in models have checkpoints, as a file never names code to load; {spec.name} is not one."
        )
    samples, training = _training(spec, dataset, n, seed, noise, label_noise)
    spec.import_torch_if_used()
    unfitted = Checkpoint(spec.name, spec.build(), (training,), samples.observed_range)
    return _kept(unfitted, lambda: unfitted.model.fit(samples, training.seed), out, force)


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
    force: bool = False,
) -> Checkpoint:
    """Adapt a trained model to a dataset with the same sensors and another mesh. The original is not changed.

    A model that was trained with `augment` is fine-tuned with it.
    """
    parent = _loaded(checkpoint)
    model, augment = copy.copy(parent.regressor), parent.model is not parent.regressor
    if not isinstance(model, BasisNetwork):
        raise BenchError(
            f"{parent.name} cannot be fine-tuned; train it anew, or use c2bnet, pcanet or deeponet."
        )
    model.use_device(choice("device", device, Device))
    spec = ModelSpec.of(parent.name, augment=augment)
    # Only a plain fine-tuning descends, and torch must load before its threads are set.
    if model.recipe == "plain":
        spec.import_torch_if_used()
    samples, training = _training(spec, dataset, n, seed, noise, label_noise)
    adaptable: BasisNetwork | Augmented = Augmented(model) if augment else model
    planned = Checkpoint(parent.name, adaptable, (*parent.history, training), parent.training_range)
    return _kept(planned, lambda: adaptable.finetune(samples, training.seed), out, force)


def predict(
    checkpoint: Checkpoint | PathLike,
    observations: Array | Dataset | PathLike,
    *,
    out: PathLike | None = None,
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
    the training range are refused, unless `extrapolate` is set.
    """
    from pdebench_c2b.data.exchange.export import prediction_writer
    from pdebench_c2b.data.exchange.observations import read_observations

    kept = _loaded(checkpoint)
    model, known = kept.model, None if extrapolate else kept.training_range
    mesh = model.layout.target_grid
    write = None if out is None else prediction_writer(as_path(out))
    values = read_observations(
        observations,
        model.layout,
        key,
        sample_axis,
        training_range=known,
        header=header,
        row_labels=row_labels,
        decimal=decimal,
    )
    with one_thread():
        prediction = checked_prediction(model.predict(values), (len(values), *mesh.shape))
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
    with one_thread():
        observation = scored_observations(data, training.seed, training.noise)
        return float(
            score(checkpoint.model, observation, truth, data.target_grid)
            .errors[data.provenance.metric]
            .mean()
        )


def _loaded(checkpoint: Checkpoint | PathLike) -> Checkpoint:
    return checkpoint if isinstance(checkpoint, Checkpoint) else load_checkpoint(checkpoint)


def _training(
    spec: ModelSpec, dataset: PathLike, n: int | None, seed: int, noise: float | None, label_noise: float
) -> tuple[Dataset, Training]:
    opened = StudyData.open(as_path(dataset))
    data = opened.dataset
    n = max(data.n_train, 1) if n is None else whole_number("n", n, 1, MAX_SAMPLES)
    training_sizes(Path(dataset), data, [n])
    noise = noise_level("noise", data.provenance.noise if noise is None else noise)
    draw = n, whole_number("seed", seed, 0, MAX_SEED), noise, noise_level("label_noise", label_noise)
    return training_set(data, *draw), Training(spec.version, opened.data, *draw)


def _kept(planned: Checkpoint, fit: Callable[[], Any], out: PathLike | None, force: bool) -> Checkpoint:
    """Settle what happens to `out` before the training, not after it."""
    if out is not None and as_path(out).is_file() and not force:
        with contextlib.suppress(BenchError):  # whatever else is there, it is not this checkpoint
            if _identity(found := load_checkpoint(out)) == _identity(planned):
                return found
        raise already_exists(as_path(out))
    if out is not None:
        require_file_name(as_path(out))
        require_writable(as_path(out).parent)
    with one_thread():
        checkpoint = Checkpoint(planned.name, fit(), planned.history, planned.training_range)
    if out is not None:
        checkpoint.save(out, force)
    return checkpoint


def _identity(checkpoint: Checkpoint) -> tuple[object, ...]:
    return checkpoint.name, settings_of(checkpoint.regressor), checkpoint.history
