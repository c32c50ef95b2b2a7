"""The part of a stored array that a key picks."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pdebench_c2b.console import notify
from pdebench_c2b.data.importing.keys import apply_index
from pdebench_c2b.data.importing.stored import Stored, reading
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array


@dataclass(frozen=True)
class Selection:
    stored: Stored
    key: str
    """As provenance records it: without folders."""
    label: str
    picks: tuple[range, ...]
    axes: tuple[int | None, ...]

    @classmethod
    def of(cls, stored: Stored, index: str, key: str, label: str) -> Self:
        _require_real(stored.dtype, label)
        selection = cls(stored, key, label, *apply_index(index, stored.shape, label))
        if not selection.shape or 0 in selection.shape:
            raise BenchError(f"{label} has shape {selection.shape}; choose an array with values in it.")
        for remark in stored.remarks:
            notify(remark)
        return selection

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(1 if axis is None else len(self.picks[axis]) for axis in self.axes)

    def labels(self, axis: int) -> tuple[str, ...]:
        """What a table calls all its items along `axis`, picked or not."""
        at = self.axes[axis]
        return self.stored.labels[at] if at is not None and self.stored.labels else ()

    def read(self, axis: int = 0, part: slice = slice(None)) -> Array:
        """Finite float64 values, of `part` along `axis`."""
        picks = [pick[part] if at == self.axes[axis] else pick for at, pick in enumerate(self.picks)]
        rising = [pick if pick.step > 0 else pick[::-1] for pick in picks]
        with reading(self.label):
            values = np.asarray(self.stored.read(tuple(slice(r[0], r[-1] + 1, r.step) for r in rising)))
        _require_real(values.dtype, self.label)  # a .mat header does not tell
        values = values.astype(float, copy=False)
        if not (finite := np.isfinite(values)).all():
            first = np.unravel_index(finite.argmin(), values.shape)
            position = [pick[at] for pick, at in zip(rising, first, strict=True)]
            kind = "NaN or a missing value" if np.isnan(values[first]) else values[first]
            raise BenchError(
                f"{self.label} has {kind} at position {position} of the stored array, counting from 0; "
                "repair it, or leave it out with an index such as KEY[:100]."
            )
        values = np.flip(values, tuple(at for at, pick in enumerate(picks) if pick.step < 0))
        return values.reshape([1 if at is None else len(picks[at]) for at in self.axes])


def require_same_order(first: Selection, first_axis: int, second: Selection, second_axis: int) -> None:
    """Tables are matched by position, which is wrong where their labels say otherwise."""
    ours, theirs = first.labels(first_axis), second.labels(second_axis)
    if not (ours and theirs) or ours == theirs:
        return
    both = f"{first.label} and {second.label}"
    if sorted(ours) == sorted(theirs):
        raise BenchError(f"{both} have the same rows or columns in different orders; sort them alike.")
    notify(f"Warning: {both} label their rows or columns differently, and are matched by position")


def _require_real(dtype: np.dtype[Any], label: str) -> None:
    if dtype.kind == "c":
        raise BenchError(f"{label} is complex; save its real and imaginary parts along an axis of length 2.")
    if dtype.kind not in "fiub":
        raise BenchError(f"{label} holds {dtype.name}, not numbers; save it as a plain numeric array.")
