"""The floor of every standard dataset beside the reference's best row, and the calibration of `kernel` and `auto`.

python baselines/uncertainty.py FOLDER [floor] [kernel] [auto]
"""

import sys
import time
from pathlib import Path

import pandas
from measuring import show

import pdebench_c2b as c2b
from pdebench_c2b.bench.floor import estimate_floor
from pdebench_c2b.problems import PROBLEMS

NOISE = 0.01
SEEDS = {"kernel": 3, "auto": 1}
FEW, SEEDS_FOR_FEW = 30, 8  # with fewer samples, coverage varies much from seed to seed
TESTED = 128
NAMES = [
    name for name in PROBLEMS.built_in if name not in ("tank", "seismic")
]  # one has no floor, and one is slow


def floors(folder: Path) -> None:
    """Fails if a row of the reference lies below its floor."""
    reference, rows = pandas.read_csv(Path(__file__).with_name("leaderboard.csv")), []
    for (name, noise, norm), table in reference.groupby(["problem", "noise", "metric"]):
        data, problem = c2b.load(c2b.generate(name, data_dir=folder / "datasets")[0]), c2b.get_problem(name)
        problem.observe(data.latent[:1])  # loads the solver
        started = time.process_time()
        floor = estimate_floor(problem, data, noise)[norm]
        seconds = time.process_time() - started
        assert floor <= 1.03 * table.error.min(), name  # ridge is at the floor on heat
        rows.append(
            [name, f"{noise:.0%}", f"{100 * floor:.3g}%", f"{100 * table.error.min():.3g}%", f"{seconds:.1f}"]
        )
    show("The floor", ["problem", "noise", "floor", "best row", "seconds"], rows)


def calibration(folder: Path, model: str) -> None:
    """At the least, the middle and the largest of each problem's sizes."""
    results = folder / "results"
    study = {
        "noise": NOISE,
        "test": TESTED,
        "workers": 1,
        "data_dir": folder / "fewer",
        "results_dir": results,
    }
    for name in NAMES:
        sizes = PROBLEMS.find(name).cls.sizes[::2]
        c2b.run(model, name, sizes=sizes, seeds=SEEDS[model], **study)
        if sizes[0] < FEW:
            c2b.run(model, name, sizes=sizes[0], seeds=SEEDS_FOR_FEW, **study)
    coverage, crps, l1 = (
        c2b.leaderboard(results, models=model, metric=metric).set_index(["problem", "n"]).error.sort_index()
        for metric in ("coverage", "crps", "l1")
    )
    rows = [
        [name, *(f"{each:.1%}" for each in coverage[name]), f"{(crps / l1)[name].mean():.2f}"]
        for name in NAMES
    ]
    show(f"Coverage of {model}", ["problem", "least n", "middle n", "largest n", "CRPS / L1 error"], rows)


if __name__ == "__main__":
    for part in sys.argv[2:] or ["floor", *SEEDS]:
        floors(Path(sys.argv[1])) if part == "floor" else calibration(Path(sys.argv[1]), part)
