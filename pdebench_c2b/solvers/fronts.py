"""The order in which nested dissection eliminates a rectangle of nodes that are coupled by nine points.

A box is cut along a line; its two halves are eliminated first, and then the line. The line's nodes (the
pivots) and the ring of nodes around the box make up a front: a small dense matrix.
"""

import functools
from typing import NamedTuple

import numpy as np

from pdebench_c2b.grid import Array

OFFSETS = ((0, 0), (1, 0), (0, 1), (1, 1), (1, -1))
"""A symmetric stencil couples node (i, j) with these neighbours, and with their opposites."""

_LEAF_NODES = 6


class Fronts(NamedTuple):
    """Children come before their parent. Front f owns the rows `first_row[f] : first_row[f + 1]`."""

    parent: Array
    depth: Array
    pivots: Array
    first_row: Array
    node: Array
    """The grid node of each row: pivots first, then the ring, all in the order of elimination."""
    row_in_parent: Array
    first_entry: Array
    entries: Array
    """Where each stencil coefficient goes: its index, then its row and column in its front."""


@functools.lru_cache(maxsize=4)
def dissect(nx: int, ny: int) -> Fronts:
    total = nx * ny
    grid = np.pad(np.arange(total).reshape(nx, ny), 1, constant_values=-1)
    lines: list[Array] = []
    rings: list[Array] = []
    parents: list[int] = []
    depths: list[int] = []

    def visit(box: Array, level: int) -> int:
        """`box` includes its ring."""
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
    ring_keys = np.repeat(fronts, [len(ring) for ring in rings]) * total + rank[np.concatenate(rings)]
    keys = np.sort(np.concatenate([eliminated_in * total + np.arange(total), ring_keys]))
    first_row = np.searchsorted(keys, np.arange(len(lines) + 1) * total)

    def row(front: Array, ranks: Array) -> Array:
        return np.searchsorted(keys, front * total + ranks) - first_row[front]

    neighbours = np.stack([grid[1 + i : 1 + i + nx, 1 + j : 1 + j + ny] for i, j in OFFSETS]).ravel()
    index = np.flatnonzero(neighbours >= 0)
    early, late = np.sort([rank[index % total], rank[neighbours[index]]], axis=0)
    owner = eliminated_in[early]
    entries = np.column_stack([index, row(owner, late), row(owner, early)])[np.argsort(owner, kind="stable")]
    first_entry = np.append(0, np.cumsum(np.bincount(owner)))
    row_in_parent = row(parent[keys // total], keys % total)
    node = order[keys % total]
    return Fronts(parent, np.array(depths), pivots, first_row, node, row_in_parent, first_entry, entries)
