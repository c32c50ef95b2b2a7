"""The peers' side of the five-point problems: assembly, and SciPy's direct solvers at their best settings."""

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded
from scipy.sparse.linalg import splu

from pdebench_c2b.core.grid import Array

Diagonals = tuple[Array, Array, Array]


def five_points(kappa: Array, insulated: bool = False) -> Diagonals:
    """The main diagonal of −∇·κ∇ and those at offsets 1 and n. Insulated walls leave one face grounded."""
    n, resistivity = len(kappa), np.pad(1 / kappa, 1)
    west = 2 * n * n / (resistivity[:-1, 1:-1] + resistivity[1:, 1:-1])
    south = 2 * n * n / (resistivity[1:-1, :-1] + resistivity[1:-1, 1:])
    if insulated:
        west[0, 1:] = west[-1] = south[:, 0] = south[:, -1] = 0
    main = west[:-1] + west[1:] + south[:, :-1] + south[:, 1:]
    south[:, -1] = 0
    return main.ravel(), -south[:, 1:].ravel()[:-1], -west[1:-1].ravel()


def as_sparse(diagonals: Diagonals, layout: str) -> sparse.sparray:
    """The symmetric matrix of `five_points`, in a SciPy `layout` such as "csc"."""
    main, near, far = diagonals
    n = len(main) - len(far)
    return sparse.diags_array([far, near, main, near, far], offsets=[-n, -1, 0, 1, n], format=layout)


def banded_cholesky(diagonals: Diagonals, loads: Array) -> Array:
    """Solve with the matrix of `five_points`, for `loads` (n²,) or (n², sources)."""
    main, _, far = diagonals
    n = len(main) - len(far)
    band = np.zeros((n + 1, len(main)), order="F")
    band[0], band[1, :-1], band[n, :-n] = diagonals
    return solveh_banded(band, loads, lower=True, overwrite_ab=True, check_finite=False)


def symmetric_lu(matrix: sparse.sparray, loads: Array) -> Array:
    """Solve with a symmetric CSC `matrix` by SuperLU, ordered for symmetry and without pivoting."""
    options = {"SymmetricMode": True}
    return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, panel_size=4, options=options).solve(loads)


DIRECT = {
    "LAPACK banded Cholesky": banded_cholesky,
    "SuperLU": lambda diagonals, loads: symmetric_lu(as_sparse(diagonals, "csc"), loads),
}
