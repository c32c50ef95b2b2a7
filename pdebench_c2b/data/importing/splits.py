"""Observations paired with targets, and the checks between the training and the test set."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pdebench_c2b.console import notify
from pdebench_c2b.data.importing.keys import split_key
from pdebench_c2b.data.importing.samples import Samples, require_paired
from pdebench_c2b.data.importing.selection import require_same_order
from pdebench_c2b.data.importing.source import Key, Source
from pdebench_c2b.data.reader import blocks
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array


@dataclass(frozen=True)
class Split:
    observation: Samples
    target: Samples

    def __post_init__(self) -> None:
        require_paired(self.observation, self.target)

    def __len__(self) -> int:
        return len(self.target)

    def stream(self) -> Iterator[dict[str, Array]]:
        parts = list(blocks(len(self), 8 * (self.observation.size + self.target.size)))
        for observation, target in zip(
            self.observation.stream(parts), self.target.stream(parts), strict=True
        ):
            yield {"observation": observation, "target": target}


def inherited_key(key: Key | None, source: Source, test_source: Source, option: str) -> str:
    """The training set's key, as it applies to the test file."""
    name, index = split_key(str(key or ""))
    if test_source is source:
        raise BenchError(f"Name the test set's other array too, with {option}.")
    if source.is_itself(name):
        return index
    if test_source.is_bare:  # the key would lead back to the training set's file
        raise BenchError(f"{test_source.label} is one bare array; name the other test file with {option}.")
    return str(key or "")


def require_alike(train: Split, test: Split) -> None:
    for ours, theirs in (train.observation, test.observation), (train.target, test.target):
        if ours.shape != theirs.shape:
            raise BenchError(
                f"A sample has shape {ours.shape} in {ours.selection.label} and {theirs.shape} in "
                f"{theirs.selection.label}; thin one with an index such as KEY[:, ::2, ::2] in "
                "--test-observation or --test-target, or import each mesh as a file of its own."
            )
        if len(ours.selection.shape) == len(theirs.selection.shape) == 2:
            require_same_order(ours.selection, 1 - ours.axis, theirs.selection, 1 - theirs.axis)


def fingerprints(observation: Array) -> Array:
    rows = observation.reshape(len(observation), -1) + 0.0  # −0 becomes 0
    return np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in rows), dtype=np.uint64)


def report_overlap(train: Array, test: Array) -> None:
    """Given the fingerprints of both splits."""
    if (shared := np.flatnonzero(np.isin(test, train))).size:
        twin = np.flatnonzero(train == test[shared[0]])[0]
        notify(
            f"Warning: {shared.size} of the {len(test)} test samples are also in the training set, so test "
            f"errors will be too low: test sample {shared[0]} has the observation of training sample {twin}"
        )
