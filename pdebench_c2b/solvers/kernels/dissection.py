"""A direct solver for symmetric nine-point systems, real or complex: multifrontal L D Lᵀ without pivoting.

A box of nodes is cut along a line; its two halves are eliminated first, and then the line. The line's nodes (the
pivots) and the ring of nodes around the box make up a front: a small dense matrix.

All right-hand sides ride along as extra rows of the fronts, so they share one factorization. Boxes without a
load skip those rows, and boxes without a wanted node keep no factor and skip the back substitution.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.kernels.batches import lane_zeros, require_room
from pdebench_c2b.solvers.kernels.jit import inlined, kernel
from pdebench_c2b.solvers.kernels.simd import lanes, zero

OFFSETS = ((0, 0), (1, 0), (0, 1), (1, 1), (1, -1))
"""A symmetric stencil couples node (i, j) with these neighbours, and with their opposites."""

_LEAF_NODES = 6  # a box this small is not cut
_BLOCK = 4  # rows that share each load of the factor


class Dissection:
    """Work space for systems on `shape` nodes. Fill `stencil` and `loads`, then call `solve`.

    `loaded` lists the nodes that have a right-hand side and `wanted` those to solve for, as distinct indices into
    the flattened grid. `stencil` is (len(OFFSETS), *shape), and `loads` is (len(loaded), sources).
    """

    def __init__(
        self, shape: tuple[int, int], loaded: Array, wanted: Array, sources: int, dtype: DTypeLike
    ) -> None:
        total, words = shape[0] * shape[1], np.dtype(dtype).itemsize // 8
        self.require_room(shape, dtype)
        self._fronts = fronts = _dissect(*shape)
        self._load_slot, has_load = _locate(fronts, loaded)
        self._wanted_slot, self._kept = _locate(fronts, wanted)
        size = np.diff(fronts.first_row)
        self._rows = size + sources * has_load
        # One front is open at each depth. Factors that are not kept share the space after those that are.
        levels = np.zeros(fronts.depth.max() + 1, dtype=int)
        np.maximum.at(levels, fronts.depth, (self._rows + _BLOCK) * size)
        self._front_start = (np.cumsum(levels) - levels)[fronts.depth]
        factors = self._rows * fronts.pivots
        ends = np.cumsum(factors * self._kept)
        self._factor_start = np.where(self._kept, ends - factors, ends[-1])
        open_size, factor_size = int(levels.sum()), int(ends[-1] + factors.max())
        self._widest = int(size.max())
        known_size = len(levels) * (sources + _BLOCK) * self._widest
        vectors = open_size + factor_size + (len(loaded) + len(wanted)) * sources + known_size
        require_room(words * (vectors + (len(OFFSETS) + 1) * total), 0)

        self._open, self._factor = lane_zeros(open_size, dtype=dtype), lane_zeros(factor_size, dtype=dtype)
        self._known = lane_zeros(known_size, dtype=dtype)
        self._solution = lane_zeros(len(wanted), sources, dtype=dtype)
        self.stencil = lane_zeros(len(OFFSETS), *shape, dtype=dtype)
        self.loads = lane_zeros(len(loaded), sources, dtype=dtype)
        self.inverse_pivots = lane_zeros(total, dtype=dtype)

    @staticmethod
    def require_room(shape: tuple[int, int], dtype: DTypeLike) -> None:
        """Refuse a hopeless size before the ordering is worked out, which would itself take long."""
        require_room(4 * np.dtype(dtype).itemsize * shape[0] * shape[1], 0)

    def solve(self) -> Array:
        """Factor and solve: (len(wanted), sources). The next solve overwrites this, and `inverse_pivots`.

        Nothing is checked. Where a pivot may vanish, look for huge values in `inverse_pivots`.
        """
        stencil = self.stencil.reshape(-1, self.stencil.shape[-1])
        layout = (self._rows, self._front_start, self._factor_start, self._load_slot)
        _eliminate(self._fronts, layout, stencil, self.loads, self._open, self._factor, self.inverse_pivots)
        layout = (self._rows, self._kept, self._factor_start, self._wanted_slot)
        _substitute(self._fronts, layout, self._factor, self._known, self._widest, self._solution)
        return self._solution


class _Fronts(NamedTuple):
    """The tree of fronts, children before parents. Front f owns the rows `first_row[f] : first_row[f + 1]`."""

    parent: Array
    depth: Array
    pivots: Array
    """How many nodes each front eliminates."""
    first_row: Array
    node: Array
    """The grid node of each row: pivots first, then the ring, all in the order of elimination."""
    row_in_parent: Array
    first_entry: Array
    entries: Array
    """Where each stencil coefficient goes: its index, then its row and column in its front.
    Front f owns `first_entry[f] : first_entry[f + 1]`."""


@functools.lru_cache(maxsize=4)
def _dissect(nx: int, ny: int) -> _Fronts:
    """The order of elimination for a grid of `nx` × `ny` nodes. It is cached, so leave its arrays unchanged."""
    total = nx * ny
    grid = np.pad(np.arange(total).reshape(nx, ny), 1, constant_values=-1)
    lines: list[Array] = []
    rings: list[Array] = []
    parents: list[int] = []
    depths: list[int] = []

    def visit(box: Array, level: int) -> int:
        """Add the fronts of `box`, which includes its ring, and return the number of its own."""
        inside, children = box[1:-1, 1:-1], []
        if inside.size > _LEAF_NODES:
            box = box if box.shape[0] >= box.shape[1] else box.T
            cut = len(box) // 2
            children = [visit(box[: cut + 1], level + 1), visit(box[cut:], level + 1)]
            inside = box[cut, 1:-1]
        for child in children:
            parents[child] = len(lines)
        ring = np.concatenate([box[0], box[-1], box[1:-1, 0], box[1:-1, -1]])
        parents.append(len(lines))  # the root stays its own parent
        lines.append(inside.ravel())
        rings.append(ring[ring >= 0])
        depths.append(level)
        return len(lines) - 1

    visit(grid, 0)
    order, parent, fronts = np.concatenate(lines), np.array(parents), np.arange(len(lines))
    rank, pivots = np.argsort(order), np.array([len(line) for line in lines])
    eliminated_in = np.repeat(fronts, pivots)
    # A row's key is front × total + its node's rank in the elimination, so sorted keys list each front in order.
    ring_keys = np.repeat(fronts, [len(ring) for ring in rings]) * total + rank[np.concatenate(rings)]
    keys = np.sort(np.concatenate([eliminated_in * total + np.arange(total), ring_keys]))
    first_row = np.searchsorted(keys, np.arange(len(lines) + 1) * total)

    def row(front: Array, ranks: Array) -> Array:
        return np.searchsorted(keys, front * total + ranks) - first_row[front]

    # A coefficient goes to the front that eliminates the earlier of its two nodes.
    neighbours = np.stack([grid[1 + i : 1 + i + nx, 1 + j : 1 + j + ny] for i, j in OFFSETS]).ravel()
    index = np.flatnonzero(neighbours >= 0)
    early, late = np.sort([rank[index % total], rank[neighbours[index]]], axis=0)
    owner = eliminated_in[early]
    entries = np.column_stack([index, row(owner, late), row(owner, early)])[np.argsort(owner, kind="stable")]
    first_entry = np.append(0, np.cumsum(np.bincount(owner)))
    row_in_parent = row(parent[keys // total], keys % total)
    node = order[keys % total]
    return _Fronts(parent, np.array(depths), pivots, first_row, node, row_in_parent, first_entry, entries)


def _locate(fronts: _Fronts, nodes: Array) -> tuple[Array, Array]:
    """For each row, its place in `nodes` or −1; for each front, 1 if its box holds any of them or else 0."""
    place = np.full(fronts.pivots.sum(), -1)
    place[nodes] = np.arange(len(nodes))
    slot = place[fronts.node]
    before = np.append(0, np.cumsum(slot >= 0))
    holds = before[fronts.first_row[:-1] + fronts.pivots] > before[fronts.first_row[:-1]]
    for _ in range(fronts.depth.max()):
        holds[fronts.parent[holds]] = True
    return slot, holds.astype(int)


@inlined
def _four_dots(a: Any, first: int, gap: int, b: Any, start: int, step: int, count: int) -> Any:
    """The products of four rows of `a`, which lie `gap` apart, with one strided run of `b`."""
    s0 = s1 = s2 = s3 = zero(a)
    for k in range(count):
        shared = b[start + k * step]
        s0 += a[first + k] * shared
        s1 += a[first + gap + k] * shared
        s2 += a[first + 2 * gap + k] * shared
        s3 += a[first + 3 * gap + k] * shared
    return s0, s1, s2, s3


@kernel
def _eliminate(
    fronts: _Fronts, layout: Any, stencil: Array, loads: Array, opened: Array, factor: Array, pivots: Array
) -> None:
    """Row by row, a front turns into L D in place, and passes its Schur complement to its parent."""
    coefficient, load, front = lanes(stencil), lanes(loads), lanes(opened)
    lower, inverse = lanes(factor), lanes(pivots)
    row_counts, front_start, factor_start, slot = layout
    first_row, up, entries = fronts.first_row, fronts.row_in_parent, fronts.entries
    done = 0
    for f in range(len(row_counts)):
        base, parent = first_row[f], fronts.parent[f]
        size, parent_size = first_row[f + 1] - base, first_row[parent + 1] - first_row[parent]
        rows, p = row_counts[f], fronts.pivots[f]
        here, there, stored = front_start[f], front_start[parent], factor_start[f]
        for e in range(fronts.first_entry[f], fronts.first_entry[f + 1]):
            front[here + entries[e, 1] * size + entries[e, 2]] += coefficient[entries[e, 0]]
        for k in range(p):
            if slot[base + k] >= 0:
                for i in range(size, rows):
                    front[here + i * size + k] += load[slot[base + k], i - size]
        for top in range(0, rows, _BLOCK):
            block, height, width = here + top * size, min(_BLOCK, rows - top), min(top + _BLOCK, size)
            for j in range(min(p, width)):
                sums = _four_dots(front, block, size, lower, stored + j * p, 1, j)
                for a in range(_BLOCK):
                    if top + a == j:
                        inverse[done + j] = 1.0 / (front[block + a * size + j] - sums[a])
                    elif j < top + a < rows:
                        value = front[block + a * size + j] - sums[a]
                        front[block + a * size + j] = value
                        lower[stored + (top + a) * p + j] = value * inverse[done + j]
            for j in range(p, width):
                sums = _four_dots(front, block, size, lower, stored + j * p, 1, p)
                column = there + up[base + j]
                for a in range(_BLOCK):
                    i = top + a
                    if j <= i < rows:
                        row = up[base + i] if i < size else i - size + parent_size
                        front[column + row * parent_size] += front[block + a * size + j] - sums[a]
            for a in range(height):  # leave zeros for the next front at this depth
                for j in range(width):
                    front[block + a * size + j] = zero(front)
        done += p


@kernel
def _substitute(fronts: _Fronts, layout: Any, factor: Array, known: Array, gap: int, solution: Array) -> None:
    """From the root down, a front takes its ring from its parent and solves for its pivots.

    `known` holds one run of `gap` values for each depth and source.
    """
    lower, x, out = lanes(factor), lanes(known), lanes(solution)
    row_counts, kept, factor_start, slot = layout
    sources, up = solution.shape[1], fronts.row_in_parent
    level = (sources + _BLOCK) * gap
    for f in range(len(kept) - 1, -1, -1):
        if not kept[f]:
            continue
        base, p, stored = fronts.first_row[f], fronts.pivots[f], factor_start[f]
        size, here = fronts.first_row[f + 1] - base, fronts.depth[f] * level
        for r in range(sources):
            run = here + r * gap
            for k in range(p):
                x[run + k] = lower[stored + (size + r) * p + k] if row_counts[f] > size else zero(x)
            for i in range(p, size):
                x[run + i] = x[run - level + up[base + i]]
        for top in range(0, sources, _BLOCK):
            run = here + top * gap
            for k in range(p - 1, -1, -1):
                sums = _four_dots(x, run + k + 1, gap, lower, stored + (k + 1) * p + k, p, size - k - 1)
                for a in range(_BLOCK):
                    x[run + a * gap + k] -= sums[a]
        for k in range(p):
            if slot[base + k] >= 0:
                for r in range(sources):
                    out[slot[base + k], r] = x[here + r * gap + k]
