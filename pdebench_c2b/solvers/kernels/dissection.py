"""A direct solver for symmetric nine-point systems, real or complex: multifrontal L D Lᵀ without pivoting.

A box of nodes is cut along a line; its two halves are eliminated first, and then the line. The line's nodes (the
pivots) and the ring of nodes around the box make up a front: a small dense matrix.

All right-hand sides ride along as extra rows of the fronts, so they share one factorization. Boxes without a
load skip those rows, and boxes without a wanted node keep no factor and skip the back substitution. For
derivatives, the factors are kept and serve further right-hand sides.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.kernels.batches import lane_empty, require_room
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
    With the nodes `kept`, each solve also adds its `Factors` to `factors`; say how many there will be in `solves`.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        loaded: Array,
        wanted: Array,
        sources: int,
        dtype: DTypeLike,
        kept: Array | None = None,
        solves: int = 1,
    ) -> None:
        total, words = shape[0] * shape[1], np.dtype(dtype).itemsize // 8
        self.require_room(shape, dtype)
        self._fronts = fronts = _dissect(*shape)
        self._load_slot, has_load = _locate(fronts, loaded)
        self._is_wanted = self._is_kept = _locate(fronts, wanted)[1]
        size = np.diff(fronts.first_row)
        if kept is None:  # the solution is stored only for the pivots of the fronts that need it
            stored = np.repeat(self._is_kept, fronts.pivots)
            place = (np.cumsum(stored) - 1)[fronts.rank]
            self._grid: tuple[int, ...] = (int(stored.sum()),)
        else:
            self._is_kept = self._is_wanted | _locate(fronts, kept)[1]
            self._grid = shape[0] + 2, shape[1] + 2
            place = np.arange(math.prod(self._grid)).reshape(self._grid)[1:-1, 1:-1].ravel()
        self._row_place, self._wanted_place = place[fronts.node], place[wanted]
        self._rows = size + sources * has_load
        # One front is open at each depth. Factors that are not kept share the space after those that are.
        levels = np.zeros(fronts.depth.max() + 1, dtype=int)
        np.maximum.at(levels, fronts.depth, (self._rows + _BLOCK) * size)
        self._front_start = (np.cumsum(levels) - levels)[fronts.depth]
        factors = size * fronts.pivots
        ends = np.cumsum(factors * self._is_kept)
        self._factor_start = np.where(self._is_kept, ends - factors, ends[-1])
        self._factor_size = int(ends[-1] + (factors * (1 - self._is_kept)).max())
        self._width = (
            -(-sources // _BLOCK) * _BLOCK + 1
        )  # an odd length spreads the nodes over the cache's sets
        each_solve = self._factor_size + total + math.prod(self._grid) * self._width
        shared = int(levels.sum()) + (len(loaded) + len(wanted)) * sources + len(OFFSETS) * total
        require_room(words * (shared + each_solve * (1 if kept is None else solves + 1)), 0)

        self._open, self._keeps = _cleared(int(levels.sum()), dtype=dtype), kept is not None
        self.stencil = _cleared(len(OFFSETS), *shape, dtype=dtype)
        self.loads = _cleared(len(loaded), sources, dtype=dtype)
        self.factors: list[Factors] = []

    @staticmethod
    def require_room(shape: tuple[int, int], dtype: DTypeLike) -> None:
        """Refuse a hopeless size before the ordering is worked out, which would itself take long."""
        require_room(4 * np.dtype(dtype).itemsize * shape[0] * shape[1], 0)

    def solve(self) -> Array:
        """Factor and solve: (len(wanted), sources).

        Nothing is checked. Where a pivot may vanish, look for huge values in `factors[-1].inverse_pivots`.
        """
        if self._keeps or not self.factors:
            self.factors.append(self._new_factors())
        factors, stencil = self.factors[-1], self.stencil.reshape(-1, self.stencil.shape[-1])
        states = factors.states.reshape(-1, *factors.states.shape[-2:])
        layout = (self._rows, self._front_start, self._factor_start, self._load_slot, self._is_kept)
        results = (factors.lower, factors.inverse_pivots, states)
        _eliminate(self._fronts, layout, self._row_place, stencil, self.loads, self._open, results)
        _substitute(*factors.order, self._is_kept, factors.lower, states)
        return states[self._wanted_place, : self.loads.shape[1]]

    def _new_factors(self) -> "Factors":
        dtype, nodes = self.stencil.dtype, len(self._fronts.rank)
        return Factors(
            _cleared(*self._grid, self._width, dtype=dtype),
            lane_empty(self._factor_size, dtype=dtype),
            lane_empty(nodes, dtype=dtype),
            (self._fronts, self._factor_start, self._row_place),
            self._wanted_place,
            self._is_wanted,
            self._is_kept,
        )


def _cleared(*shape: int, dtype: DTypeLike) -> Array:
    zeros = lane_empty(*shape, dtype=dtype)
    zeros.fill(0)
    return zeros


class Factors(NamedTuple):
    """What one `Dissection.solve` leaves, for further solves with the same matrix at its wanted and kept nodes."""

    states: Array
    """The solutions, with a border of one node and some spare sources: (nx + 2, ny + 2, at least sources)."""
    lower: Array
    inverse_pivots: Array
    order: tuple["_Fronts", Array, Array]
    wanted_place: Array
    is_wanted: Array
    is_kept: Array

    def from_wanted(self, loads: Array, states: Array) -> None:
        """Write to `states`, laid out as this object's, the solutions for `loads` (len(wanted), sources)."""
        flat = states.reshape(-1, *states.shape[2:])
        flat.fill(0)
        flat[self.wanted_place, : loads.shape[1]] = loads
        _carry(*self.order, self.is_wanted, self.lower, self.inverse_pivots, flat)
        _substitute(*self.order, self.is_kept, self.lower, flat)

    def at_wanted(self, loads: Array) -> Array:
        """The solutions at the wanted nodes, for `loads` laid out as `states`. It overwrites them."""
        flat = loads.reshape(-1, *loads.shape[2:])
        _carry(*self.order, self.is_kept, self.lower, self.inverse_pivots, flat)
        _substitute(*self.order, self.is_wanted, self.lower, flat)
        return flat[self.wanted_place]


class _Fronts(NamedTuple):
    """The tree of fronts, children before parents. Front f owns the rows `first_row[f] : first_row[f + 1]`."""

    parent: Array
    depth: Array
    pivots: Array
    """How many nodes each front eliminates."""
    first_row: Array
    node: Array
    """The grid node of each row: pivots first, then the ring, all in the order of elimination."""
    rank: Array
    """Each grid node's place in the order of elimination."""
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
    return _Fronts(
        parent, np.array(depths), pivots, first_row, node, rank, row_in_parent, first_entry, entries
    )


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
    fronts: _Fronts, layout: Any, place: Array, stencil: Array, loads: Array, opened: Array, results: Any
) -> None:
    """Row by row, a front turns into L D in place, and passes its Schur complement to its parent.

    The `results` are L, 1/D, and (L D)⁻¹ times the loads, in which a row's node has its `place`.
    """
    coefficient, load, front = lanes(stencil), lanes(loads), lanes(opened)
    lower, inverse, x = lanes(results[0]), lanes(results[1]), lanes(results[2])
    row_counts, front_start, factor_start, slot, kept = layout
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
            if kept[f] and rows == size:
                for source in range(loads.shape[1]):
                    x[place[base + k], source] = zero(x)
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
                        if top + a < size:
                            lower[stored + (top + a) * p + j] = value * inverse[done + j]
                        elif kept[f]:
                            x[place[base + j], top + a - size] = value * inverse[done + j]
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


@inlined
def _subtract(x: Any, target: int, r: int, place: Array, rows: Any, lower: Any, run: Any) -> None:
    """For four sources from `r`, take from `x[target]` the `rows` (first, count) times a `run` (start, step) of L."""
    (first, count), (start, step) = rows, run
    s0 = s1 = s2 = s3 = zero(x)
    for k in range(count):
        shared, node = lower[start + k * step], place[np.uintp(first + k)]
        s0 += x[node, r] * shared
        s1 += x[node, r + 1] * shared
        s2 += x[node, r + 2] * shared
        s3 += x[node, r + 3] * shared
    x[target, r] -= s0
    x[target, r + 1] -= s1
    x[target, r + 2] -= s2
    x[target, r + 3] -= s3


@kernel
def _carry(
    fronts: _Fronts, start: Array, place: Array, active: Array, factor: Array, pivots: Array, states: Array
) -> None:
    """From the leaves up, turn the loads in `states` into (L D)⁻¹ times them. Only `active` fronts have any."""
    lower, inverse, x, width = lanes(factor), lanes(pivots), lanes(states), states.shape[1] - 1
    done = 0
    for f in range(len(active)):
        base, p = fronts.first_row[f], fronts.pivots[f]
        if active[f]:
            for r in range(0, width, _BLOCK):
                for i in range(1, fronts.first_row[f + 1] - base):
                    _subtract(x, place[base + i], r, place, (base, min(i, p)), lower, (start[f] + i * p, 1))
            for k in range(p):
                for r in range(width):
                    x[place[base + k], r] *= inverse[done + k]
        done += p


@kernel
def _substitute(
    fronts: _Fronts, start: Array, place: Array, active: Array, factor: Array, states: Array
) -> None:
    """From the root down, each `active` front solves with Lᵀ for its pivots, in place."""
    lower, x, width = lanes(factor), lanes(states), states.shape[1] - 1
    for f in range(len(active) - 1, -1, -1):
        if active[f]:
            base, end, p = fronts.first_row[f], fronts.first_row[f + 1], fronts.pivots[f]
            for r in range(0, width, _BLOCK):
                for k in range(p - 1, -1, -1):
                    later, column = (base + k + 1, end - base - k - 1), (start[f] + (k + 1) * p + k, p)
                    _subtract(x, place[base + k], r, place, later, lower, column)
