"""An entry to the Kuopio Tomography Challenge 2023: python ktc2023.py INPUT_FOLDER OUTPUT_FOLDER LEVEL

The first call fits the instrument's faults to ref.mat, simulates that instrument, and trains two networks for all
seven levels, one on each of two cores. They are kept in ./ktc2023-work, and an interrupted call resumes from there.
docs/measured.md explains the method.
"""

import argparse
import sys
from pathlib import Path

from scipy.io import savemat

from pdebench_c2b import BenchError, ktc


def main(input_folder: Path, output_folder: Path, level: int) -> None:
    measured = ktc.read_measurements(input_folder, level)
    output_folder.mkdir(parents=True, exist_ok=True)
    ensemble = ktc.train_ensemble(measured.reference, "ktc2023-work")
    for number, classes in ensemble.segment(measured).items():
        savemat(output_folder / f"{number}.mat", {"reconstruction": classes})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("input_folder", type=Path, help="holds ref.mat and each data<k>.mat")
    parser.add_argument("output_folder", type=Path, help="gets each <k>.mat")
    parser.add_argument("level", type=int, choices=range(1, 8))
    try:
        main(**vars(parser.parse_args()))
    except (BenchError, OSError) as error:
        sys.exit(f"Error: {error}")
