"""Write predicted targets in the format that a file's name asks for."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from pdebench_c2b.data.export import save_mat
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array, Grid


def prediction_writer(out: Path) -> Callable[[Path, Array, Grid], None]:
    """A function that writes predictions (sample, *mesh.shape) to a path, with NaN outside the mask."""
    suffix = out.suffix.lower()
    if suffix not in (".npy", ".npz", ".mat", ".csv"):
        raise BenchError(f"Cannot tell the format of {out}; end its name in .npy, .npz, .mat or .csv.")

    def write(path: Path, prediction: Array, mesh: Grid) -> None:
        prediction = mesh.masked(prediction, np.nan)
        variables = {axis.name: axis.points for axis in mesh.axes} | {"prediction": prediction}
        if suffix == ".mat":
            return save_mat(path, variables)
        with path.open("wb") as file:
            if suffix == ".npz":
                np.savez(file, allow_pickle=False, **variables)
            elif suffix == ".npy":
                np.save(file, prediction)
            else:
                np.savetxt(file, prediction.reshape(len(prediction), -1), fmt="%.17g", delimiter=",")

    return write
