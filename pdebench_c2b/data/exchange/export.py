"""Write datasets and predictions for programs that do not read HDF5."""

import json
import math
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.core.limits import readable_bytes, require_disk, require_memory
from pdebench_c2b.data.dataset import Dataset
from pdebench_c2b.data.file import load, read_layout, sample_blocks
from pdebench_c2b.data.layout import JSON_ATTRIBUTES, Layout, attributes, static_variables
from pdebench_c2b.runtime.console import notify
from pdebench_c2b.runtime.files import PathLike, as_path, output_file

_MAT_VARIABLE_BYTES = 2**31 - 1024  # MATLAB's limit, less room for the variable's header
_MAT_DESCRIPTION = b"MATLAB 5.0 MAT-file, written by pdebench_c2b".ljust(116)


def export(source: PathLike, out: PathLike, force: bool = False) -> Path:
    """Write the dataset file `source` as the `.npz` or `.mat` file `out`, and return that path.

    Its attributes become the JSON text `provenance`. Only `force` replaces a file with other content.
    """
    out, (layout, _) = as_path(out), read_layout(source)
    write = {".npz": _write_npz, ".mat": _write_mat}.get(out.suffix.lower())
    if write is None:
        raise BenchError(f"Cannot tell the format of {out}; end its name in .npz or .mat.")
    if write is _write_mat:
        _require_fits_mat(layout)
    with output_file(out, force) as temporary:
        require_disk(len(layout) * layout.sample_bytes, out.parent, "make room, or choose another folder")
        write(temporary, load(source, lazy=True))
    notify(f"Wrote {out}: {layout.n_train} training and {layout.n_test} test samples")
    return out


def prediction_writer(out: Path) -> Callable[[Path, Array, Grid], None]:
    """A function that writes predictions (sample, *mesh.shape) in the format of `out`, with NaN outside the mask.

    An unknown format is refused here, before anything is predicted.
    """
    suffix = out.suffix.lower()
    if suffix not in (".npy", ".npz", ".mat", ".csv"):
        raise BenchError(f"Cannot tell the format of {out}; end its name in .npy, .npz, .mat or .csv.")

    def write(path: Path, prediction: Array, mesh: Grid) -> None:
        prediction = mesh.masked(prediction, np.nan)
        variables = {axis.name: axis.points for axis in mesh.axes} | {"prediction": prediction}
        if suffix in (".mat", ".npz"):
            return save_arrays(path, variables, suffix)
        with path.open("wb") as file:
            if suffix == ".npy":
                np.save(file, prediction)
            else:
                np.savetxt(file, prediction.reshape(len(prediction), -1), fmt="%.17g", delimiter=",")

    return write


def save_arrays(path: Path, variables: dict[str, Array], suffix: str) -> None:
    """Write named arrays in the format that `suffix` names, ".npz" or ".mat"."""
    if suffix == ".mat":
        return _save_mat(path, variables)
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **variables)


def _description(dataset: Dataset) -> dict[str, Array]:
    """All but the samples, with no array that would need pickle."""
    stated = attributes(dataset) | {"checksum": dataset.checksum}
    stated |= {key: json.loads(stated[key]) for key in JSON_ATTRIBUTES if key in stated}
    variables = {name: values for name, (_, values) in static_variables(dataset).items()}
    if dataset.latent_names:
        variables["parameter"] = np.array(dataset.latent_names)
    return variables | {"provenance": np.array(json.dumps(stated, sort_keys=True))}


def _write_npz(path: Path, dataset: Dataset) -> None:
    """As `numpy.savez` does, but block by block."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in dataset.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                header = {"descr": "<f8", "fortran_order": False, "shape": array.shape}
                npy.write_array_header_1_0(file, header)
                for rows in sample_blocks(len(dataset), dataset.sample_bytes):
                    file.write(dataset.exported(name, rows).astype("<f8", copy=False).tobytes())
        for name, values in _description(dataset).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, values, allow_pickle=False)


def _require_fits_mat(layout: Layout) -> None:
    for name, axes in layout.sample_axes.items():
        if (size := 8 * len(layout) * math.prod(axes.values())) > _MAT_VARIABLE_BYTES:
            raise BenchError(
                f"{name} takes {readable_bytes(size)}, and a .mat variable holds at most 2.1 GB; "
                "export to .npz, or read the dataset file in MATLAB with h5read."
            )
    require_memory(2 * len(layout) * layout.sample_bytes, "Writing a .mat file", "export to .npz")


def _write_mat(path: Path, dataset: Dataset) -> None:
    variables = {name: dataset.exported(name) for name in dataset.arrays} | _description(dataset)
    if dataset.latent_names:
        variables["parameter"] = variables["parameter"].astype(object)  # a cell array, which is not padded
    _save_mat(path, variables)


def _save_mat(path: Path, variables: dict[str, Array]) -> None:
    from scipy.io import savemat

    with path.open("wb") as file:
        savemat(file, variables, oned_as="column")
        file.seek(0)
        file.write(_MAT_DESCRIPTION)  # in place of the date, so that a second export is the same file
