"""Rows that are copies or images of one sample share a group, and validation must keep them together.

`groups` holds one integer for each row.
"""

import numpy as np

from pdebench_c2b.grid import Array


def representatives(groups: Array) -> Array:
    """The first row of each group, in order."""
    return np.sort(np.unique(groups, return_index=True)[1])


def shuffled_ranks(groups: Array, seed: int) -> Array:
    """For each row, the place of its group in a random order: `ranks < k` picks k whole groups."""
    labels, index = np.unique(groups, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(labels))[index]


def spread_groups(groups: Array, most: int) -> Array:
    """The rows of random whole groups: as many groups as fit in `most` rows, but at least one."""
    ranks = shuffled_ranks(groups, 0)
    return np.flatnonzero(ranks < max(1, np.searchsorted(np.bincount(ranks).cumsum(), most, side="right")))


def by_size(groups: Array) -> list[Array]:
    """For each size that occurs, the rows of all groups of that size, as (group, member)."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]
