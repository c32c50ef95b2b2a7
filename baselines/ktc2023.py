"""Score and draw the answers of examples/ktc2023.py: `python baselines/ktc2023.py DOWNLOAD ANSWERS [PICTURE]`.

DOWNLOAD is the challenge's folder, with its truths. ANSWERS holds level1 to level7, each with the entry's `<k>.mat`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from scipy.io import loadmat

import pdebench_c2b as c2b
from pdebench_c2b.problems.instrument import ELECTRODES, LEVELS
from pdebench_c2b.problems.tank import PIXELS, as_picture
from pdebench_c2b.results.ktc import class_score, classes

COLOURS = ListedColormap(["#eef2f5", "#0072b2", "#d55e00"])  # water, resistive, conductive
TARGETS_A_LEVEL = 3  # in the evaluation set


def main(download: Path, answers: Path, picture: Path | None = None) -> None:
    figure, total = Figure(figsize=(10, 6.6), layout="constrained"), 0.0
    wall = 1.05j * np.exp(2j * np.pi * np.arange(ELECTRODES) / ELECTRODES)
    for level in range(1, LEVELS + 1):
        with tempfile.TemporaryDirectory() as folder:
            data = c2b.load(
                c2b.import_dataset(download, level=level, mesh=PIXELS, out=Path(folder) / "ktc.h5")
            )
        files = sorted((answers / f"level{level}").glob("*.mat"), key=lambda path: int(path.stem))
        scores, live = [], wall[2 * (level - 1) :]
        for row, (file, truth) in enumerate(zip(files, data.target, strict=True)):
            answer = loadmat(file)["reconstruction"]
            scores.append(class_score(answer, as_picture(classes(truth))))
            axes = figure.add_subplot(len(files), LEVELS, row * LEVELS + level)
            shown = np.where(data.target_grid.mask, answer, np.nan)
            axes.imshow(shown, cmap=COLOURS, vmin=0, vmax=2, extent=(-1, 1, -1, 1), interpolation="nearest")
            axes.plot(live.real, live.imag, "k.", markersize=3)
            axes.set_title(f"Level {level}\n" * (row == 0) + f"{scores[-1]:.3f}", size=10)
            axes.set(xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))
            axes.set_axis_off()
        total += TARGETS_A_LEVEL * np.mean(scores)
        print(f"Level {level}: mean score {np.mean(scores):.3f}")
    print(f"{total:.2f} of {TARGETS_A_LEVEL * LEVELS}")
    if picture:
        figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
