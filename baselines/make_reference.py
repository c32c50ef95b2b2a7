"""Compute the cells of the reference study that the package does not yet ship.

Each problem's files are written as soon as it is done or interrupted. Commit them, and any checkout resumes there.
"""

import dataclasses
import gzip
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import msgspec

from pdebench_c2b.api import workplace
from pdebench_c2b.bench.plan import Curve, Workplace
from pdebench_c2b.bench.run import complete, curves_of
from pdebench_c2b.bench.study import Study, read_studies
from pdebench_c2b.core.limits import listed
from pdebench_c2b.core.version import __version__
from pdebench_c2b.results import reference
from pdebench_c2b.results.records import Result, Trial
from pdebench_c2b.results.reference import DATASET, Reference
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.files import replacing

STUDY = Path(__file__).with_name("reference.toml")


@click.command()
@click.option("--problem", "problems", multiple=True, help="Only this problem.")
@click.option("--model", "models", multiple=True, help="Only this model.")
@click.option("--folder", default="results/reference", type=Path, help="For the datasets and the trials.")
@click.option("--workers", type=int)
@click.option("--device", default="auto")
def main(problems: Sequence[str], models: Sequence[str], folder: Path, workers: int, device: str) -> None:
    """Machines can share the work, if each takes other problems or other models."""
    if any(result.package_version != __version__ for result in reference.load_reference().results):
        shutil.rmtree(reference.FOLDER)  # a release ships only what its own code computed
    place = workplace(folder / "datasets", folder / __version__, workers, device=device)
    studies = read_studies(STUDY, {})
    for problem in problems or dict.fromkeys(name for study in studies for name in listed(study.problems)):
        update(problem, list(narrowed(studies, problem, models)), place)


def narrowed(studies: Sequence[Study], problem: str, models: Sequence[str]) -> Iterator[Study]:
    """The parts of `studies` on one problem, and with the given models if there are any."""
    for study in studies:
        chosen = [model for model in listed(study.models) if model in models or not models]
        if chosen and problem in listed(study.problems):
            yield dataclasses.replace(study, problems=problem, models=chosen)


def update(problem: str, studies: Sequence[Study], place: Workplace) -> None:
    """Bring the files of these studies' models up to date. Results that no study asks for are dropped."""
    cells = [
        dataclasses.replace(curve, sizes=[n], study=dataclasses.replace(curve.study, noise=noise))
        for curve in curves_of(studies, place)
        for noise in listed(curve.study.noise) or [None]
        for n in sorted(curve.sizes, reverse=True)
    ]
    shipped = {model: _part(problem, model).results for model in {cell.model.name for cell in cells}}
    kept = [_found(cell, shipped[cell.model.name]) for cell in cells]
    try:
        complete([cell for cell, results in zip(cells, kept, strict=True) if not results], place)
    finally:
        by_model = {model: [] for model in shipped}
        for cell, results in zip(cells, kept, strict=True):
            by_model[cell.model.name] += results or _computed(cell, place.store)
        for model, results in by_model.items():
            if results != shipped[model]:
                _write(problem, model, Reference(results))
        known = {noise for each in _part(problem, DATASET).diagnostics for noise in each.floors}
        measured = place.store.diagnostics(cells[0].trained_on.data) if cells else None
        if measured and measured.floors.keys() - known:
            _write(problem, DATASET, Reference(diagnostics=[measured]))


def _trials(cell: Curve) -> list[Trial]:
    return [trial for (trial,) in cell.fits()]


def _part(problem: str, part: str) -> Reference:
    path = reference.part_path(problem, part)
    return reference.read_part(path) if path.exists() else Reference()


def _found(cell: Curve, shipped: Sequence[Result]) -> list[Result]:
    """The shipped results of `cell`, if they have exactly its seeds. Another machine may have computed them."""
    trials = _trials(cell)
    first = trials[0]
    found = [
        result
        for result in shipped
        if reference.is_same_data(result.trial.data, first.data)
        and msgspec.structs.replace(result.trial, data=first.data, seed=first.seed) == first
    ]
    return found if len(found) == len(trials) else []


def _computed(cell: Curve, store: Store) -> list[Result]:
    """The stored results of `cell`, if all its seeds succeeded."""
    results = [store.result(trial) for trial in _trials(cell)]
    return reference.as_shipped(results) if all(each and not each.failure for each in results) else []


def _write(problem: str, part: str, content: Reference) -> None:
    with replacing(reference.part_path(problem, part)) as temporary:
        temporary.write_bytes(gzip.compress(msgspec.json.encode(content), mtime=0))


if __name__ == "__main__":
    main()
