"""Draw the catalogue's pictures: `python datasets/draw.py`."""

import tempfile
from pathlib import Path

from pdebench_c2b import generate, load
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.report.fields import samples_figure

PICTURES = Path(__file__).parent / "pictures"
SAMPLES = 3  # the first of a small training set are the first of the standard one


def main() -> None:
    PICTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in PROBLEMS.built_in:
            [path] = generate(name, train=SAMPLES, test=0, data_dir=folder, workers=1)
            samples_figure(load(path), SAMPLES).savefig(PICTURES / f"{name}.png", dpi=75)


if __name__ == "__main__":
    main()
