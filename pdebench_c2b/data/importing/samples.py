"""The part of an array that a key picks, seen as samples: read in blocks, checked, and paired with others."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr

from pdebench_c2b.data.importing.formats import reading
from pdebench_c2b.errors import BenchError
from pdebench_c2b.grid import Array
from pdebench_c2b.limits import MAX_SAMPLE_VALUES, MAX_SAMPLES, free_memory, require_memory, whole_number

_SLAB_BYTES = 2**29
_WORKING_COPIES = 4
_INTEGER = r"([+-]?\d{1,18})"


@dataclass(frozen=True)
class Selection:
    """`picks` holds the positions taken on each stored axis, and `dims` the axes left by the index (None is new)."""

    stored: xr.DataArray
    picks: dict[str, range]
    dims: tuple[str | None, ...]
    key: str
    """As provenance records it: without folders."""
    label: str

    @classmethod
    def of(cls, stored: xr.DataArray, index: str, key: str, label: str) -> Self:
        """Apply NumPy's basic indexing, given as text such as `[:, ::2, -1]`."""
        if stored.dtype.kind not in "fiubc":
            raise BenchError(
                f"{label} holds {stored.dtype.name}, not numbers; save it as a full numeric array."
            )
        terms = "".join(index[1:-1].split()).removesuffix(",").split(",") if index else []
        spare = stored.ndim - sum(term not in ("...", "None") for term in terms)
        if spare < 0 or terms.count("...") > 1:
            raise BenchError(f"{label} has too many indices for shape {stored.shape}.")
        at = terms.index("...") if "..." in terms else len(terms)
        terms[at : at + 1] = [":"] * spare
        picks: dict[str, range] = {}
        dims: list[str | None] = []
        for term in terms:
            if term == "None":
                dims.append(None)
                continue
            dim, size = str(stored.dims[len(picks)]), stored.shape[len(picks)]
            if re.fullmatch(_INTEGER, term):
                if not -size <= int(term) < size:
                    raise BenchError(f"{label}: index {term} is outside axis {len(picks)} of {stored.shape}.")
                picks[dim] = range(size)[int(term) :][:1]
            elif (match := re.fullmatch(rf"{_INTEGER}?:{_INTEGER}?(?::{_INTEGER}?)?", term)) and int(
                match[3] or 1
            ):
                picks[dim] = range(size)[slice(*(bound and int(bound) for bound in match.groups()))]
                dims.append(dim)
            else:
                raise BenchError(
                    f"{label}: {term!r} is not an index; use whole numbers and slices, as in [:, ::2]."
                )
        selection = cls(stored, picks, tuple(dims), key, label)
        if not selection.shape or 0 in selection.shape:
            raise BenchError(f"{label} has shape {selection.shape}; choose an array with values in it.")
        return selection

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(1 if dim is None else len(self.picks[dim]) for dim in self.dims)

    def read(self, dim: str | None = None, part: slice = slice(None)) -> Array:
        """Float64 or complex values on all stored axes, of `part` along `dim`, which comes first."""
        picks = {name: pick[part] if name == dim else pick for name, pick in self.picks.items()}
        index = tuple(slice(at.start, None if at.stop < 0 else at.stop, at.step) for at in picks.values())
        with reading(self.label):
            values = self.stored.variable[index].to_numpy()
        values = values.astype(complex if self.stored.dtype.kind == "c" else float, copy=False)
        return values[None] if dim is None else np.moveaxis(values, list(picks).index(dim), 0)

    def labels(self, dim: str | None, kind: str = "label") -> list[str]:
        """What a table or a pattern calls the items along `dim`; empty if it has no names for them."""
        found = self.stored.coords.get(f"{dim}_{kind}")
        return [] if found is None or dim is None else found.to_numpy()[self.picks[dim]].tolist()

    def in_order(self, dim: str, names: Sequence[str], whose: str, kind: str = "label") -> Self:
        """The items along `dim` that have these names, in their order. Letter case does not matter."""
        ours, theirs = ([name.casefold() for name in each] for each in (self.labels(dim, kind), names))
        if ours == theirs:
            return self
        positions = dict(zip(ours, self.picks[dim], strict=True))
        if missing := [name for name in names if name.casefold() not in positions]:
            raise BenchError(
                f"{self.label} lacks {', '.join(map(repr, missing[:3]))}{', …' * (len(missing) > 3)} of {whose}; "
                "label both alike, or delete the labels of one to match them by position."
            )
        if len(positions) < len(ours) or len(set(theirs)) < len(theirs):
            raise BenchError(
                f"{self.label} and {whose} differ in order and repeat a label; make the labels unique."
            )
        stored = self.stored.isel({dim: [positions[name] for name in theirs]})
        return replace(self, stored=stored, picks=self.picks | {dim: range(len(names))})


@dataclass(frozen=True)
class Samples:
    """A selection with its sample axis first, and without its other axes of length 1."""

    selection: Selection
    dim: str | None
    fill_value: float = math.nan

    @classmethod
    def along(cls, selection: Selection, axis: int | None, fill_value: float = math.nan) -> Self:
        label, rank = selection.label, len(selection.shape)
        name = f"The sample axis of {label}, of shape {selection.shape},"
        axis = whole_number(name, 0 if axis is None else axis, -rank, rank - 1)
        samples = cls(selection, selection.dims[axis], fill_value)
        whole_number(f"The number of samples of {label}", len(samples), 1, MAX_SAMPLES)
        whole_number(f"The number of values in one sample of {label}", samples.size, 1, MAX_SAMPLE_VALUES)
        require_memory(_WORKING_COPIES * 8 * samples.size, f"One sample of {label}", "thin it with an index")
        return samples

    def __len__(self) -> int:
        return 1 if self.dim is None else len(self.selection.picks[self.dim])

    @property
    def dims(self) -> list[str]:
        return [dim for dim, pick in self.selection.picks.items() if dim != self.dim and len(pick) > 1]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one sample. A single number keeps one axis."""
        return tuple(len(self.selection.picks[dim]) for dim in self.dims) or (1,)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.selection.stored.dtype.kind == "c"

    @property
    def columns(self) -> list[str]:
        """The names of a sample's values, if it is a row of a table that has them."""
        others = [dim for dim in self.selection.picks if dim != self.dim]
        return self.selection.labels(others[0]) if len(others) == 1 else []

    def with_columns(self, names: Sequence[str], whose: str) -> Self:
        """These columns in this order, where both sides have names."""
        if not (names and self.columns):
            return self
        (dim,) = (dim for dim in self.selection.picks if dim != self.dim)
        return replace(self, selection=self.selection.in_order(dim, names, whose))

    def stream(self, parts: Iterable[slice]) -> Iterator[Array]:
        """The samples (rows, *shape) of each of the rising `parts`, with NaN for the fill value."""
        # A chunk can span many samples, and would otherwise be unpacked again for each few of them.
        chunks = dict(
            zip(self.selection.picks, self.selection.stored.encoding.get("chunks", ()), strict=False)
        )
        room = min(_SLAB_BYTES, free_memory() // (4 * _WORKING_COPIES)) // (8 * self.size)
        ahead, held, slab = min(chunks.get(self.dim or "", 1), room), range(0), np.empty(0)
        for part in parts:
            if part.stop > held.stop:
                held = range(part.start, min(max(part.stop, part.start + ahead), len(self)))
                slab = self.selection.read(self.dim, slice(held.start, held.stop))
            block = np.array(slab[part.start - held.start : part.stop - held.start], order="C")
            if not math.isnan(self.fill_value):
                block[np.isclose(block, self.fill_value, rtol=1e-7, atol=0)] = np.nan
            yield block.reshape(-1, *self.shape)

    def require_finite(self, block: Array, first: int, inside: Array) -> None:
        """Refuse a block, which starts at sample `first`, unless it has values just where `inside` is true."""
        if not (is_wrong := np.where(inside, ~np.isfinite(block), ~np.isnan(block))).any():
            return
        row, *place = np.unravel_index(is_wrong.argmax(), block.shape)
        value = block[row, *place]
        at = dict(zip(self.dims, place, strict=False)) | {self.dim: first + row if inside[*place] else 0}
        position = [pick[at.get(dim, 0)] for dim, pick in self.selection.picks.items()]
        raise BenchError(
            f"{self.selection.label} has {value if np.isinf(value) else 'NaN or a missing value'} at position "
            f"{position} of the stored array, counting from 0, and a mask must be the same in every sample; "
            "repair it, or leave it out with an index such as KEY[:100]."
        )

    @property
    def is_square(self) -> bool:
        shape = self.selection.shape
        return len(shape) > 1 and shape[0] == shape[-1] > 1

    def looks_transposed(self) -> bool:
        """Whether values vary more smoothly from sample to sample than along a sample's last axis."""
        values = next(self.stream([slice(0, min(len(self), max(2, 2**21 // self.size)))]))
        across, within = (
            np.nansum(np.abs(np.diff(values, axis=at))) / (values.shape[at] - 1) for at in (0, -1)
        )
        return len(self) > 4 and 1.5 * across / values.shape[-1] < within / len(values)


def paired(observation: Samples, target: Samples) -> tuple[Samples, Samples]:
    """Both with their samples in the same order: by their labels where both have some, or else by position."""
    first, second = observation.selection, target.selection
    both = f"{first.label} and {second.label}"
    for kind in "label", "date":
        ours, theirs = first.labels(observation.dim, kind), second.labels(target.dim, kind)
        if (
            ours
            and theirs
            and observation.dim
            and target.dim
            and (kind == "label" or set(ours) == set(theirs))
        ):
            if not set(ours) & set(theirs) and _numbers(ours) == _numbers(theirs):
                return observation, target  # such as u_1 and a_1
            second = second.in_order(target.dim, ours, first.label, kind)
            first.in_order(observation.dim, theirs, second.label, kind)  # refuses targets that are left over
            return observation, replace(target, selection=second)
    gaps = [each.stored.encoding.get("gaps") for each in (first, second)]
    if all(gaps) and first.labels(observation.dim, "row") != second.labels(target.dim, "row"):
        raise BenchError(
            f"{both} have empty rows at different places (lines {gaps[0][:5]} and {gaps[1][:5]}), so their samples "
            "may not belong together; delete each missing sample from both, or give both an id column."
        )
    if len(observation) != len(target):
        remedy = "check --sample-axis, or pick matching samples with an index such as KEY[:100]"
        shared = [(axis, axis) for axis in (0, -1, *range(1, min(len(first.shape), len(second.shape))))]
        for axis, other in reversed([*shared, (0, -1), (-1, 0)]):
            if first.shape[axis] == second.shape[other] > 1:
                remedy = f"if samples run along another axis, use --sample-axis {axis}"
                remedy += f" --target-sample-axis {other}" * (axis != other)
        raise BenchError(
            f"{first.label} has {len(observation)} samples and {second.label} has {len(target)} "
            f"(shapes {first.shape} and {second.shape}); {remedy}."
        )
    return observation, target


def _numbers(labels: list[str]) -> list[list[int]]:
    return [[int(digits) for digits in re.findall(r"\d+", label)] for label in labels]
