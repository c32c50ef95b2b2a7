"""Move trained models to another mesh, and compare the ways of doing so."""

import math
from dataclasses import dataclass
from typing import Any

from pdebench_c2b.bench.plan import Curve, Workplace
from pdebench_c2b.bench.run import complete
from pdebench_c2b.bench.study import Study
from pdebench_c2b.bench.study_data import StudyData, Wanted, require_unseen, training_sizes
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import require_same_sensors
from pdebench_c2b.core.limits import MAX_SAMPLES, listed, whole_number
from pdebench_c2b.data.simulation import Simulation, problem_list
from pdebench_c2b.models.base import FineTunable
from pdebench_c2b.results.records import Region, Result
from pdebench_c2b.runtime.files import PathLike, as_path


@dataclass(frozen=True)
class Move:
    """From one mesh of a study's problem to another, or from one dataset file to another."""

    from_mesh: int | None = None
    to_mesh: int | None = None
    from_dataset: PathLike | None = None
    to_dataset: PathLike | None = None
    region: Any = None
    """A (low, high) for each dimension: only this part of the new mesh is predicted."""
    pretrain: int | None = None
    """The samples for pretraining; by default the n samples that are also used on the new mesh."""


def run_transfer(study: Study, move: Move, workplace: Workplace) -> list[Result]:
    """Each named model is retrained, interpolated and, if it can be, fine-tuned."""
    wanted = _wanted(study, move, workplace)
    (old_path, old_layout), (new_path, new_layout) = [list(wanted.files.items())[end] for end in (0, -1)]
    region = _region(move.region)
    if region:
        new_layout.target_grid.crop(region)
    elif old_path == new_path:
        raise BenchError("The two meshes are the same; choose another one to move to, or a --region.")
    require_same_sensors(old_layout.observation_grid, new_layout.observation_grid)
    sizes = training_sizes(new_path, new_layout, listed(study.sizes))
    pretrain = None if move.pretrain is None else whole_number("pretrain", move.pretrain, 1, MAX_SAMPLES)
    training_sizes(old_path, old_layout, [pretrain] if pretrain else sizes)
    compared, only_moved = (
        (listed(study.models), []) if listed(study.models) else (["c2bnet"], ["pcanet", "deeponet"])
    )
    models = [workplace.model(name, study) for name in compared + only_moved]

    wanted.provide(workplace.pool)
    problems = problem_list(study.problems)
    old, new = StudyData.open(old_path, (), problems), StudyData.open(new_path, region, problems)
    new.require_scorable()
    require_unseen(old, new)
    curves = [Curve(study, model, new, sizes) for model in models[: len(compared)]]
    for position, model in enumerate(models):
        # Interpolation goes first, in case a fine-tuning changes the model that they share.
        methods: Any = ["interpolate"] * (position < len(compared))
        methods += ["finetune"] * issubclass(model.cls, FineTunable)
        curves.append(Curve(study, model, new, sizes, pretrained_on=old, pretrain=pretrain, methods=methods))
    return complete(curves, workplace)


def _wanted(study: Study, move: Move, workplace: Workplace) -> Wanted:
    if study.datasets or study.mesh or study.test_dataset:
        raise BenchError("A transfer takes no datasets, mesh or test_dataset; name the two meshes or files.")
    problems = problem_list(study.problems)
    by_mesh = move.from_mesh is not None or move.to_mesh is not None or study.settings or study.data_seed
    if move.from_dataset is not None and move.to_dataset is not None and not problems and not by_mesh:
        return Wanted.given(as_path(move.from_dataset), as_path(move.to_dataset))
    if len(problems) != 1 or move.to_mesh is None or move.from_dataset or move.to_dataset:
        raise BenchError("Give either one --problem with --to-mesh, or --from-dataset with --to-dataset.")
    simulation = Simulation.of(problems[0], study.settings, study.data_seed)
    meshes = [simulation.problem.default_mesh if move.from_mesh is None else move.from_mesh, move.to_mesh]
    return Wanted.generated(simulation, meshes, workplace.data_dir, study.train, study.test)


def _region(ranges: Any) -> Region:
    try:
        region = tuple((float(low), float(high)) for low, high in (() if ranges is None else ranges))
    except (TypeError, ValueError):
        region = ((math.nan, math.nan),)
    if not all(-math.inf < low <= high < math.inf for low, high in region):
        raise BenchError(
            f"A region is a low and a high for each dimension, such as 0:0.5,0:1, not {ranges!r}."
        )
    return region
