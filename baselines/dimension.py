"""The experiment that Theorem 2 asks for: the slope of the error against the intrinsic dimension.

`darcy` without noise has exactly `modes` latents. The theory says that the slope flattens as they grow, and that
the number of sensors does not matter.
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from measuring import show

import pdebench_c2b as c2b
from pdebench_c2b.results.statistics import theory_slope

MODES, SENSORS, SIZES = (2, 4, 8, 16, 32, 64), (8, 16, 32), (64, 128, 256, 512)
STYLES = {"c2bnet": {"color": "#D55E00", "marker": "o"}, "kernel": {"color": "#CC79A7", "marker": "D"}}


def main(folder: Path) -> None:
    cases = [(modes, 16) for modes in MODES] + [(8, sensors) for sensors in SENSORS if sensors != 16]
    slopes = {}
    for modes, sensors in cases:
        frame = c2b.run(
            STYLES.keys(),
            "darcy",
            settings={"modes": modes, "sensors": sensors},
            sizes=SIZES,
            seeds=3,
            noise=0,
            data_dir=folder / "datasets",
            results_dir=folder / "results",
        )
        slopes[modes, sensors] = frame.groupby("model")[["slope", "slope_low", "slope_high"]].first()

    def cells(case: tuple[int, int]) -> list[str]:
        shown = ["{:.2f} [{:.2f}, {:.2f}]".format(*slopes[case].loc[model]) for model in STYLES]
        return [str(case[0]), f"{case[1]} × {case[1]}", *shown, f"{theory_slope(case[0]):.3f}"]

    show(
        "Slopes on darcy without noise", ["modes", "sensors", *STYLES, "Theorem 2"], map(cells, sorted(cases))
    )
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    panels = {
        "modes, with 16 × 16 sensors": {modes: (modes, 16) for modes in MODES},
        "sensors along a side, with 8 modes": {sensors: (8, sensors) for sensors in SENSORS},
    }
    for ax, (label, shown) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        for model, style in STYLES.items():
            slope, low, _ = zip(*(slopes[case].loc[model] for case in shown.values()), strict=True)
            ax.errorbar(
                list(shown),
                slope,
                [s - lower for s, lower in zip(slope, low, strict=True)],
                label=model,
                **style,
            )
        ax.plot(
            list(shown), [theory_slope(modes) for modes, _ in shown.values()], "k:", label="Theorem 2's bound"
        )
        ax.set_xscale("log", base=2)
        ax.set_xticks(list(shown), map(str, shown))
        ax.set_xlabel(label)
    figure.axes[0].set_ylabel("slope of log error on log n")
    figure.axes[0].legend(frameon=False)
    figure.savefig(folder / "dimension.png", dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "results/dimension"))
