"""The checks that every built-in model and problem passes, for authors to run on their own."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np

from pdebench_c2b.bench.model_spec import ModelLike, ModelSpec, seed_everything
from pdebench_c2b.bench.scoring import can_sample
from pdebench_c2b.bench.trial import training_curves
from pdebench_c2b.core.errors import BenchError, blamed_on
from pdebench_c2b.core.grid import Array
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.simulation import Block, ProblemLike, Simulation, Solved, solve_block
from pdebench_c2b.models.base import FineTunable, checked_prediction, finetuned
from pdebench_c2b.problems.derivatives import check_derivatives
from pdebench_c2b.problems.physics import Physics
from pdebench_c2b.runtime.pool import one_thread

_SAMPLES, _TEST_SAMPLES = 24, 6
_SINGLE_PRECISION = 1e-4


def check_problem(problem: ProblemLike, settings: Mapping[str, Any] | None = None) -> None:
    """Raise a BenchError that says how `problem` breaks the contract, if it does."""
    simulation = Simulation.of(problem, settings)
    name, problem, mesh = simulation.name, simulation.problem, simulation.problem.default_mesh
    for each in mesh, 2 * mesh + 1:
        simulation.layout(each, 1, 1)
    together = _solved(simulation, range(5), mesh)
    again = _solved(cloudpickle.loads(cloudpickle.dumps(simulation)), range(5), mesh, 2 * mesh + 1)
    _require(
        np.array_equal(together.latent, again.latent), f"{name}.draw must take all randomness from `rng`."
    )
    _require(np.ptp(together.latent, axis=0).any(), f"{name}.draw gives the same latents for every sample.")
    _require(np.array_equal(together.observation, again.observation), f"{name}.observe is not repeatable.")
    _require(np.ptp(together.observation, axis=0).any(), f"{name}.observe ignores its latents.")
    _require(
        together.targets[0].reshape(5, -1).any(axis=1).all(),
        f"{name}.target is zero everywhere for some sample, which leaves it without a relative error.",
    )
    for indices in range(3, 4), range(1, 5):
        part, rows = _solved(simulation, indices, mesh), slice(indices.start, indices.stop)
        for method, ours, theirs in (
            ("observe", part.observation, together.observation[rows]),
            ("target", part.targets[0], together.targets[0][rows]),
        ):
            _require(
                np.array_equal(ours, theirs),
                f"{name}.{method} gives a sample other values in another batch. A matrix product over the whole "
                "batch rounds differently with its size: take the samples one at a time.",
            )
    with one_thread():
        direct = problem.forward(problem.target(together.latent, problem.resolution))
    is_consistent = problem.has_instrument or _agree(direct, together.observation, 0.01)
    _require(is_consistent, f"{name}.observe disagrees with forward(target).")
    if problem.has_derivatives:
        with one_thread(), blamed_on(f"The derivatives of {name}"):
            check_derivatives(problem)
    simulation.resolved()  # refuses a solver that does not converge


def check_model(model: ModelLike, problem: ProblemLike = "elliptic") -> None:
    """Raise a BenchError that says how `model` breaks the contract, on a few samples of `problem`."""
    spec, simulation = ModelSpec.of(model), Simulation.of(problem)
    with blamed_on(f"The model {spec.name}, checked on {simulation.name} (see --problem),"):
        _check_model(cloudpickle.loads(cloudpickle.dumps(spec)), simulation)


def _check_model(spec: ModelSpec, simulation: Simulation) -> None:
    spec.import_torch_if_used()
    name, mesh = spec.name, simulation.problem.default_mesh
    samples = _solved(simulation, range(_SAMPLES + _TEST_SAMPLES), mesh, mesh + 1)
    unseen = samples.observation[_SAMPLES:]

    def training_set(position: int) -> Dataset:
        layout = simulation.layout(mesh + position, _SAMPLES, 0)
        layout = dataclasses.replace(
            layout, provenance=dataclasses.replace(layout.provenance, noise=0.0), latent_names=()
        )
        observation, target = (
            samples.observation[:_SAMPLES].copy(),
            samples.targets[position][:_SAMPLES].copy(),
        )
        physics = Physics(simulation.problem, mesh + position) if spec.knows_the_pde else None
        return Dataset(
            **vars(layout),
            observation=observation,
            target=target,
            groups=np.arange(_SAMPLES),
            physics=physics,
        )

    def fitted(position: int = 0) -> Any:
        seed_everything(0)
        model = spec.build()
        model.fit(training_set(position), 0)
        return model

    def serves_another_mesh() -> bool:
        try:
            return fitted(1) is not None
        except BenchError:  # as a wrapped module of fixed size does
            return False

    def predicted(model: Any, observation: Array, position: int = 0) -> Array:
        shape = len(observation), *samples.targets[position].shape[1:]
        return checked_prediction(model.predict(observation.copy()), shape)

    with one_thread(), contextlib.chdir("."):
        first = fitted()
        prediction = predicted(first, unseen)
        _require(np.array_equal(predicted(first, unseen), prediction), f"{name}.predict is not repeatable.")
        _require(
            _agree(predicted(first, unseen[2:3]), prediction[2:3], _SINGLE_PRECISION),
            f"{name}.predict gives a sample another prediction in another batch, so it learns from test samples. "
            "If it has a torch network, call .eval() on that.",
        )
        _require(
            np.array_equal(predicted(fitted(), unseen), prediction), f"{name}.fit is not fixed by its seed."
        )
        training_curves(first)
        if can_sample(first):
            shape = len(unseen), 3, *prediction.shape[1:]
            draws, again = (
                checked_prediction(first.sample(unseen.copy(), 3, 0), shape, "sample") for _ in range(2)
            )
            _require(np.array_equal(draws, again), f"{name}.sample is not fixed by its seed.")
        if isinstance(first, FineTunable):
            position = int(spec.code is None or serves_another_mesh())
            predicted(finetuned(first, training_set(position), 0), unseen, position)
            _require(
                np.array_equal(predicted(first, unseen), prediction), f"{name}.finetune changes the original."
            )


def _solved(simulation: Simulation, indices: range, *meshes: int) -> Solved:
    return solve_block(Block(simulation, meshes, 0, indices, None))


def _agree(ours: Array, theirs: Array, tolerance: float) -> bool:
    return ours.shape == theirs.shape and bool(
        np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)
    )


def _require(condition: object, message: str) -> None:
    if not condition:
        raise BenchError(message)
