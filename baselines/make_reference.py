"""Run the reference study, and pack its results for the package. It resumes if it is interrupted."""

import sys
from pathlib import Path

from msgspec import structs

from pdebench_c2b.api import workplace
from pdebench_c2b.bench.floor import estimate_floor
from pdebench_c2b.bench.run import run_studies
from pdebench_c2b.bench.study import read_studies
from pdebench_c2b.bench.study_data import StudyData
from pdebench_c2b.report.curves import plot_leaderboard
from pdebench_c2b.report.tables import formatted
from pdebench_c2b.results import reference
from pdebench_c2b.results.selection import stored_tables

HERE = Path(__file__).parent
IMAGES = HERE.parent / "docs" / "images"
HEADLINE_MODELS = "c2bnet", "pcanet", "deeponet", "kernel", "ridge", "mean"


def main(folder: Path) -> None:
    place = workplace(folder / "datasets", folder / "results")
    results = run_studies(read_studies(HERE / "reference.toml", {}), place)
    for data in {result.trial.data.key: result.trial.data for result in results}.values():
        # A run takes the floors of the standard datasets from the old reference.
        opened, known = StudyData.open(place.data_dir / data.file), place.store.diagnostics(data)
        floors = {
            noise: estimate_floor(opened.problem, opened.dataset, noise) or {} for noise in known.floors
        }
        place.store.save(structs.replace(known, floors=floors))
    Path(reference.__file__).with_name(reference.FILE_NAME).write_bytes(
        reference.packed(results, place.store)
    )
    publish(folder / "none")


def publish(empty: Path) -> None:
    """Write the tables and the manual's plots from the shipped results alone."""
    tables = stored_tables(empty, reference=True)
    (HERE / "leaderboard.md").write_text(formatted(tables, "markdown"), encoding="utf-8")
    (HERE / "leaderboard.csv").write_text(formatted(tables, "csv"), encoding="utf-8")
    shown = stored_tables(empty, ["rte", "eit"], HEADLINE_MODELS, reference=True)
    shown = [table for table in shown if (table.trial.data.problem == "rte") == (not table.trial.noise)]
    plot_leaderboard(shown[::-1], IMAGES / "leaderboard.png")
    shown = stored_tables(empty, ["rte"], ["c2bnet", "kernel", "ridge"], reference=True)
    plot_leaderboard([table for table in shown if not table.trial.noise], IMAGES / "rte.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "results/reference"))
