"""Run studies: models × datasets × sizes × noise levels × seeds."""

from collections.abc import Sequence
from pathlib import Path

from pdebench_c2b.bench.records import Result
from pdebench_c2b.bench.runner import Curve, Workplace, complete
from pdebench_c2b.bench.sources import Source, Wanted, require_unseen, training_sizes
from pdebench_c2b.bench.study import Study
from pdebench_c2b.data.recipe import Recipe, problem_list
from pdebench_c2b.errors import BenchError
from pdebench_c2b.files import as_path
from pdebench_c2b.limits import listed
from pdebench_c2b.problems import PAPER_PROBLEMS

DEFAULT_MODELS = ("c2bnet", "pcanet", "deeponet", "kernel", "ridge", "mean")


def sweep(studies: Sequence[Study], workplace: Workplace) -> list[Result]:
    # Everything is checked before anything is generated.
    plans = []
    for study in studies:
        wanted = _wanted(study, workplace.data_dir)
        layouts = {path: layout for each in wanted for path, layout in each.files.items()}
        sizes = {path: training_sizes(path, layout, listed(study.sizes)) for path, layout in layouts.items()}
        names = listed(study.models) or DEFAULT_MODELS
        plans.append((study, wanted, sizes, [workplace.model(name, study) for name in names]))
    for _, wanted, _, _ in plans:
        for each in wanted:
            each.provide(workplace.pool)
    sources = {path: Source.open(path) for path in {path for _, _, sizes, _ in plans for path in sizes}}
    curves = []
    for study, _, sizes, models in plans:
        other = None if study.test_dataset is None else Source.open(as_path(study.test_dataset))
        for path in sizes:
            source = sources[path]
            scored = None if other is None or other.data.key == source.data.key else other
            (scored or source).require_scorable()
            if scored:
                _require_same_grids(source, scored)
                require_unseen(source, scored)
            curves += [Curve(study, model, source, sizes[path], scored) for model in models]
    return complete(curves, workplace)


def _wanted(study: Study, folder: Path) -> list[Wanted]:
    files = [as_path(path) for path in listed(study.datasets)]
    problems = problem_list(study.problems) or ([] if files else list(PAPER_PROBLEMS))
    if not problems and (
        listed(study.mesh) or study.settings or study.data_seed or study.train or study.test
    ):
        raise BenchError(
            "A dataset file fixes its own mesh, settings, seed and samples; leave those options out."
        )
    recipes = [Recipe.of(problem, study.settings, study.data_seed) for problem in problems]
    generated = [
        Wanted.generated(each, listed(study.mesh), folder, study.train, study.test) for each in recipes
    ]
    return [*generated, Wanted.given(*files)]


def _require_same_grids(source: Source, scored: Source) -> None:
    for role in "observation", "target":
        ours, theirs = (getattr(each.dataset, f"{role}_grid") for each in (source, scored))
        if not ours.matches(theirs):
            raise BenchError(
                f"The {role} of {scored.data.file} ({theirs}) is not on the grid of {source.data.file} ({ours}); "
                "test on a dataset with the same sensors and mesh."
            )
