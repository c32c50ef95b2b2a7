"""Compute the cells of the reference study that this version of the package has not yet shipped.

A problem's files are written as soon as it is done or interrupted. Commit them, and any checkout resumes there.
"""

import dataclasses
import gzip
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import msgspec

from pdebench_c2b.api import workplace
from pdebench_c2b.bench.diagnostics import diagnose
from pdebench_c2b.bench.floor import estimate_floor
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
    place = workplace(folder / "datasets", folder / __version__, workers, device=device)
    studies = read_studies(STUDY, {})
    for problem in problems or dict.fromkeys(name for study in studies for name in listed(study.problems)):
        if cells := cells_of(list(narrowed(studies, problem, models)), place):
            update_dataset(problem, cells)
            update_models(problem, cells, place)


def narrowed(studies: Sequence[Study], problem: str, models: Sequence[str]) -> Iterator[Study]:
    """The parts of `studies` on one problem, and with the given models if there are any."""
    for study in studies:
        chosen = [model for model in listed(study.models) if model in models or not models]
        if chosen and problem in listed(study.problems):
            yield dataclasses.replace(study, problems=problem, models=chosen)


def cells_of(studies: Sequence[Study], place: Workplace) -> list[Curve]:
    """A curve of one point for each model, noise level and size. Missing datasets are generated."""
    return [
        dataclasses.replace(curve, sizes=[n], study=dataclasses.replace(curve.study, noise=noise))
        for curve in curves_of(studies, place)
        for noise in listed(curve.study.noise) or [None]
        for n in sorted(curve.sizes, reverse=True)
    ]


def update_dataset(problem: str, cells: Sequence[Curve]) -> None:
    """Measure the dataset and its floors anew, unless this version has done so at all the cells' noise levels."""
    opened, shipped = cells[0].trained_on, _part(problem, DATASET)
    is_current = shipped.package_version == __version__
    known = (
        each for each in shipped.diagnostics if is_current and reference.is_same_data(each.data, opened.data)
    )
    floors = next((each.floors for each in known), {})
    if missing := {_trials(cell)[0].noise for cell in cells} - floors.keys():
        floors |= {
            noise: estimate_floor(opened.problem, opened.dataset, noise) or {} for noise in sorted(missing)
        }
        measured = msgspec.structs.replace(diagnose(opened), floors=floors)
        _write(problem, DATASET, Reference(diagnostics=[measured], package_version=__version__))


def update_models(problem: str, cells: Sequence[Curve], place: Workplace) -> None:
    """Bring the files of these cells' models up to date. Results that no cell asks for are dropped."""
    shipped = {model: _part(problem, model).results for model in {cell.model.name for cell in cells}}
    found = [(cell, _found(cell, shipped[cell.model.name])) for cell in cells]
    try:
        complete([cell for cell, results in found if not _are_current(results, cell)], place)
    finally:
        updated = {model: [] for model in shipped}
        for cell, results in found:
            newer = [] if _are_current(results, cell) else _computed(cell, place.store)
            updated[cell.model.name] += newer or results
        for model, results in updated.items():
            if results != shipped[model]:
                _write(problem, model, Reference(results))
    if failed := [cell for cell in cells if not _are_current(_found(cell, updated[cell.model.name]), cell)]:
        raise click.ClickException(
            f"{failed[0].model.name} failed on {problem}, so that cell is not shipped."
        )


def _trials(cell: Curve) -> list[Trial]:
    return [trial for (trial,) in cell.fits()]


def _found(cell: Curve, shipped: Sequence[Result]) -> list[Result]:
    """The shipped results of `cell`. Another machine may have computed them."""
    first = _trials(cell)[0]
    return [
        result
        for result in shipped
        if reference.is_same_data(result.trial.data, first.data)
        and msgspec.structs.replace(result.trial, data=first.data, seed=first.seed) == first
    ]


def _are_current(results: Sequence[Result], cell: Curve) -> bool:
    return [result.package_version for result in results] == [__version__] * cell.study.seeds


def _computed(cell: Curve, store: Store) -> list[Result]:
    """The stored results of `cell`, if all its seeds succeeded."""
    results = [store.result(trial) for trial in _trials(cell)]
    return reference.as_shipped(results) if all(each and not each.failure for each in results) else []


def _part(problem: str, part: str) -> Reference:
    path = reference.part_path(problem, part)
    return reference.read_part(path) if path.exists() else Reference()


def _write(problem: str, part: str, content: Reference) -> None:
    with replacing(reference.part_path(problem, part)) as temporary:
        temporary.write_bytes(gzip.compress(msgspec.json.encode(content), mtime=0))


if __name__ == "__main__":
    main()
