"""Draw docs/images/overview.png: an observation, the truth behind it, and what a model makes of the observation.

It shows the first test sample of a standard trial, whatever that sample's error is.
"""

import sys
from pathlib import Path

import numpy as np
import xarray
from matplotlib.figure import Figure

import pdebench_c2b as c2b

PROBLEM, MODEL, SAMPLES = "scattering", "kernel", 1024
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "overview.png"


def main(folder: Path) -> None:
    places = {"data_dir": folder / "datasets", "results_dir": folder / "results"}
    c2b.run(MODEL, PROBLEM, sizes=SAMPLES, seeds=1, keep="predictions", **places)
    (path,) = c2b.trials(folder / "results", problems=PROBLEM, models=MODEL)["predictions"]
    sample = xarray.load_dataset(path).isel(sample=0)
    waves, truth, guess = (sample[name].to_numpy() for name in ("observation", "target", "prediction"))
    waves = waves[..., 0]  # the real part
    error = np.linalg.norm(guess - truth) / np.linalg.norm(truth)

    figure = Figure(figsize=(11, 3.9), layout="constrained")
    figure.get_layout_engine().set(wspace=0.08)
    left, middle, right = figure.subplots(1, 3)
    peak = np.abs(waves).max()
    left.imshow(waves.T, origin="lower", aspect="auto", cmap="RdBu_r", vmin=-peak, vmax=peak)
    for ax, field in (middle, truth), (right, guess):
        colours = ax.imshow(field.T, origin="lower", vmin=truth.min(), vmax=truth.max())
    figure.colorbar(colours, ax=right, shrink=0.8, label="contrast q")
    captions = {
        "Observation": "the scattered waves, for each source\n(across) and receiver (up)",
        "Truth": "the object that scattered them,\nwhich the model never sees",
        "Reconstruction": f"by the model “{MODEL}”, from {SAMPLES:,}\nexamples; its error here is {error:.1%}",
    }
    for ax, (title, caption) in zip((left, middle, right), captions.items(), strict=True):
        ax.set(xticks=[], yticks=[], box_aspect=1)
        ax.set_title(title, size=15, weight="bold")
        ax.set_xlabel(caption, size=11.5)
    figure.savefig(PICTURE, dpi=110, bbox_inches="tight", pad_inches=0.15)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "results/overview"))
