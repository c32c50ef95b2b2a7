"""A multigrid V-cycle in float32: a rough inverse of five-point diffusion on any rectangle of cells.

Arrays have a border of one cell, in which the unknown is zero. `west[i, j]` is the conductance between
cells (i − 1, j) and (i, j), and `south[i, j]` that between (i, j − 1) and (i, j). Coarse cells join 2 × 2
fine ones, so every level has five points and any size can be halved.
"""

from typing import Any

import numpy as np

from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.kernels.batches import lane_zeros
from pdebench_c2b.solvers.kernels.jit import inlined, kernel, lane_count
from pdebench_c2b.solvers.kernels.simd import lanes, zero

# Gauss–Seidel relaxes the red and black cells of a chessboard in turn. The way up takes these stages in reverse,
# which keeps the cycle symmetric.
_STAGES = 4


class Multigrid:
    """The cycle for the cells between `x_faces` (nx + 1,) and `y_faces` (ny + 1,). Its `shape` is (nx + 2, ny + 2).

    Fill `west` and `south`, then call `coarsen` before `precondition`. `margin` says roughly how far beyond the
    walls the unknown would reach zero, which guides the coarse levels.
    """

    VECTORS = 2

    def __init__(self, x_faces: Array, y_faces: Array, margin: float = 0.0) -> None:
        self.shape = (len(x_faces) + 1, len(y_faces) + 1)
        self.west, self.south = (lane_zeros(*self.shape, dtype=np.float32) for _ in range(2))
        self._coarse = None
        if self.shape != (3, 3):  # the coarsest level is one cell
            x_faces, self._x_scale = _halve(x_faces, margin)
            y_faces, self._y_scale = _halve(y_faces, margin)
            self._coarse = Multigrid(x_faces, y_faces, margin)
        shape = self._coarse.shape if self._coarse else self.shape
        self._coarse_r, self._coarse_z = (lane_zeros(*shape, dtype=np.float32) for _ in range(2))

    def coarsen(self) -> None:
        """Pass this level's conductances down to all coarser ones."""
        if coarse := self._coarse:
            _join_faces(self.west, self.south, self._x_scale, self._y_scale, coarse.west, coarse.south)
            coarse.coarsen()

    def precondition(self, r: Array, out: Array) -> Array:
        """Write one cycle's answer for the load `r` to `out`, both float32, and return each lane's r · out."""
        product = np.empty(lane_count())
        _smooth_and_restrict(self.west, self.south, r, out, self._coarse_r)
        if self._coarse:
            self._coarse.precondition(self._coarse_r, self._coarse_z)
        _correct_and_smooth(self.west, self.south, r, out, self._coarse_z, product)
        return product


def _halve(faces: Array, margin: float) -> tuple[Array, Array]:
    """Every other face, and how much of its conductance is left once the centres have moved apart."""

    def gaps(edges: Array) -> Array:
        centres = (edges[1:] + edges[:-1]) / 2
        return np.diff(centres, prepend=edges[0] - margin, append=edges[-1] + margin)

    kept = np.append(np.arange(0, len(faces) - 1, 2), len(faces) - 1)
    return faces[kept], gaps(faces)[kept] / gaps(faces[kept])


@kernel
def _join_faces(
    west: Array, south: Array, x_scale: Array, y_scale: Array, coarse_west: Array, coarse_south: Array
) -> None:
    """A coarse face conducts as its two fine faces in parallel, times the scale from `_halve`."""
    w, s, coarse_w, coarse_s = lanes(west), lanes(south), lanes(coarse_west), lanes(coarse_south)
    last_i, last_j = west.shape[0] - 1, west.shape[1] - 1
    # Where a size is odd, the missing partner is a face of the border, whose conductance is zero.
    for i in range(1, len(x_scale) + 1):
        for j in range(1, len(y_scale)):
            face = min(2 * i - 1, last_i)
            coarse_w[i, j] = x_scale[i - 1] * (w[face, 2 * j - 1] + w[face, 2 * j])
    for i in range(1, len(x_scale)):
        for j in range(1, len(y_scale) + 1):
            face = min(2 * j - 1, last_j)
            coarse_s[i, j] = y_scale[j - 1] * (s[2 * i - 1, face] + s[2 * i, face])


@inlined
def _diagonal(w: Any, s: Any, i: int, j: int) -> Any:
    return (w[i, j] + w[i + 1, j]) + (s[i, j] + s[i, j + 1])


@inlined
def _neighbours(w: Any, s: Any, u: Any, i: int, j: int) -> Any:
    along_x = w[i, j] * u[i - 1, j] + w[i + 1, j] * u[i + 1, j]
    return along_x + s[i, j] * u[i, j - 1] + s[i, j + 1] * u[i, j + 1]


@inlined
def _relax(w: Any, s: Any, r: Any, z: Any, i: int, colour: int, ny: int) -> None:
    """Gauss–Seidel on the cells of row i with i + j ≡ colour; red is even."""
    for j in range(2 - ((i + colour) & 1), ny + 1, 2):
        z[i, j] = (r[i, j] + _neighbours(w, s, z, i, j)) / _diagonal(w, s, i, j)


@kernel
def _smooth_and_restrict(west: Array, south: Array, residual: Array, out: Array, coarse: Array) -> None:
    """The way down: relax `out` from zero, and sum what is left of `residual` into `coarse`.

    Each stage follows one row behind the last, so that all of them share one pass over memory.
    """
    w, s, r, z, coarse_r = lanes(west), lanes(south), lanes(residual), lanes(out), lanes(coarse)
    nx, ny = west.shape[0] - 2, west.shape[1] - 2
    for front in range(1, nx + _STAGES + 1):
        if front <= nx:
            for j in range(2 - (front & 1), ny + 1, 2):
                z[front, j] = r[front, j] / _diagonal(w, s, front, j)
        for stage in range(max(1, front - nx), min(_STAGES, front)):
            _relax(w, s, r, z, front - stage, stage, ny)
        i = front - _STAGES
        if i >= 1:
            for j in range(2 - (i & 1), ny + 1, 2):  # black cells were relaxed last and leave no residual
                left = r[i, j] + _neighbours(w, s, z, i, j) - _diagonal(w, s, i, j) * z[i, j]
                parent = (i + 1) >> 1, (j + 1) >> 1
                coarse_r[parent] = left if i & 1 else coarse_r[parent] + left


@kernel
def _correct_and_smooth(
    west: Array, south: Array, residual: Array, out: Array, coarse: Array, product: Array
) -> None:
    """The way up: add the `coarse` correction to `out`, relax it, and write `residual` · `out` to `product`."""
    w, s, r, z, coarse_z = lanes(west), lanes(south), lanes(residual), lanes(out), lanes(coarse)
    nx, ny = west.shape[0] - 2, west.shape[1] - 2
    total = zero(lanes(product))
    for front in range(1, nx + _STAGES + 1):
        if front <= nx:
            for j in range(2 - (front & 1), ny + 1, 2):  # black cells are about to be overwritten
                z[front, j] += coarse_z[(front + 1) >> 1, (j + 1) >> 1]
        for stage in range(max(1, front - nx), min(_STAGES + 1, front)):
            _relax(w, s, r, z, front - stage, stage, ny)
        i = front - _STAGES
        if i >= 1:
            row = zero(r)
            for j in range(1, ny + 1):
                row += r[i, j] * z[i, j]
            total += row
    lanes(product)[()] = total
