"""Choose stored results for a leaderboard or a report."""

import re
from collections.abc import Callable, Iterable

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.limits import listed
from pdebench_c2b.data.simulation import Simulation
from pdebench_c2b.results.leaderboard import (
    Table,
    edited_models,
    plain_label,
    tabulate,
    without_mended_failures,
)
from pdebench_c2b.results.predictions import MetricLike, find_metric, scored_by
from pdebench_c2b.results.records import DatasetRecord, Diagnostics, Result, Trial
from pdebench_c2b.results.reference import (
    Reference,
    ShippedResult,
    announce_uncovered,
    beside_reference,
    load_reference,
)
from pdebench_c2b.results.store import Store
from pdebench_c2b.runtime.console import notify
from pdebench_c2b.runtime.files import PathLike, as_path


def stored_tables(
    results_dir: PathLike = "results",
    problems: Iterable[str] | None = None,
    models: Iterable[str] | None = None,
    metric: MetricLike | None = None,
    reference: bool = False,
) -> list[Table]:
    """The tables of a results folder, for all problems and models or the named ones, beside the reference or not."""
    store = Store(as_path(results_dir))
    shipped = load_reference() if reference else Reference()
    chosen = None if metric is None else find_metric(metric)
    own = without_mended_failures(store.results(chosen.name if chosen else None))
    if reference and not own:
        notify(f"There are no results in {store.folder}, so these are the shipped ones alone.")
    results = beside_reference(own, shipped) if reference else own
    edited = edited_models(results)
    if not results:
        raise BenchError(f"There are no results in {store.folder}; make some with `c2b-bench run`.")
    # A user's problem may have another name than its class, and the misfit needs its solver.
    located = [each for each in listed(problems) if not isinstance(each, str) or ":" in each]
    solvers = located if chosen and chosen.name == "misfit" else []
    names = [Simulation.of(each).name if each in solvers else each for each in listed(problems)]
    results = _only(results, "problem", names, lambda trial: [trial.data.problem])
    if reference:
        announce_uncovered([each for each in results if not isinstance(each, ShippedResult)], shipped)
    results = _only(
        results,
        "model",
        models,
        lambda trial: [trial.model, label := plain_label(trial), f"{label}@{trial.version}"],
    )
    if chosen:
        results = scored_by(chosen, results, store, solvers)

    def diagnostics(data: DatasetRecord) -> Diagnostics | None:
        theirs = (each for each in shipped.diagnostics if each.data.key == data.key)
        return store.diagnostics(data) or next(theirs, None)

    return tabulate(results, diagnostics, chosen, edited)


def _only(
    results: list[Result], kind: str, names: Iterable[str] | None, names_of: Callable[[Trial], list[str]]
) -> list[Result]:
    # As `run` takes it, a name may start with its file or module.
    wanted = {re.sub(r"^(.*\.py|[\w.]+):", "", str(name).strip()).lower() for name in listed(names)}
    if not wanted or (kind == "problem" and "all" in wanted):
        return results
    known = [{name.lower() for name in names_of(result.trial)} for result in results]
    if missing := wanted.difference(*known):
        present = ", ".join(sorted({names_of(result.trial)[0] for result in results}))
        raise BenchError(f"There are no results for the {kind} {min(missing)!r}, only for {present}.")
    return [result for result, its_names in zip(results, known, strict=True) if its_names & wanted]
