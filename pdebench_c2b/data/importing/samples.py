"""A selection seen as samples: its sample axis first, and its other axes of length 1 dropped."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from pdebench_c2b.console import notify
from pdebench_c2b.data.importing.selection import Selection, require_same_order
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import MAX_SAMPLE_VALUES, MAX_SAMPLES, free_memory, require_memory, whole_number

_SLAB_BYTES = 2**29
_WORKING_COPIES = 4


@dataclass(frozen=True)
class Samples:
    selection: Selection
    axis: int

    @classmethod
    def along(cls, selection: Selection, axis: int) -> Self:
        label, rank = selection.label, len(selection.shape)
        axis = whole_number(f"The sample axis of {label}, of shape {selection.shape},", axis, -rank, rank - 1)
        samples = cls(selection, axis % rank)
        whole_number(f"The number of samples of {label}", len(samples), 1, MAX_SAMPLES)
        whole_number(f"The number of values in one sample of {label}", samples.size, 1, MAX_SAMPLE_VALUES)
        require_memory(_WORKING_COPIES * 8 * samples.size, f"One sample of {label}", "thin it with an index")
        return samples

    def __len__(self) -> int:
        return self.selection.shape[self.axis]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one sample. A single number keeps one axis."""
        sizes = (size for axis, size in enumerate(self.selection.shape) if axis != self.axis and size > 1)
        return tuple(sizes) or (1,)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def stream(self, parts: Iterable[slice]) -> Iterator[Array]:
        """The samples of each of the rising `parts`."""
        ahead, held, slab = self._read_ahead(), range(0), np.empty(0)
        for part in parts:
            if part.stop > held.stop:
                held = range(part.start, min(max(part.stop, part.start + ahead), len(self)))
                slab = np.moveaxis(self.selection.read(self.axis, slice(held.start, held.stop)), self.axis, 0)
            yield np.array(slab[part.start - held.start : part.stop - held.start], order="C").reshape(
                -1, *self.shape
            )

    def _read_ahead(self) -> int:
        """A chunk can span many samples, and would otherwise be unpacked again for each few of them."""
        chunks, axis = self.selection.stored.chunks, self.selection.axes[self.axis]
        if not chunks or axis is None:
            return 1
        return min(chunks[axis], min(_SLAB_BYTES, free_memory() // (4 * _WORKING_COPIES)) // (8 * self.size))


def require_paired(observation: Samples, target: Samples) -> None:
    """Refuse observations and targets that cannot belong together, one to one."""
    first, second = observation.selection, target.selection
    if len(observation) != len(target):
        raise BenchError(
            f"{first.label} has {len(observation)} samples and {second.label} has {len(target)} "
            f"(shapes {first.shape} and {second.shape}); {_pairing_remedy(first.shape, second.shape)}."
        )
    require_same_order(first, observation.axis, second, target.axis)
    is_square = all(len(shape) > 1 and shape[0] == shape[-1] > 1 for shape in (first.shape, second.shape))
    if is_square and observation.axis == target.axis == 0:
        notify(
            "The first and last axes are equally long; if samples run along the last, add --sample-axis -1"
        )


def _pairing_remedy(first: tuple[int, ...], second: tuple[int, ...]) -> str:
    for axis in (0, -1, *range(1, min(len(first), len(second)))):
        if first[axis] == second[axis] > 1:
            return f"if samples run along axis {axis}, use --sample-axis {axis}"
    for ours, theirs in (0, -1), (-1, 0):
        if first[ours] == second[theirs] > 1:
            return f"if one is transposed, use --sample-axis {ours} --target-sample-axis {theirs}"
    return "check --sample-axis, or pick matching samples with an index such as KEY[:100]"
