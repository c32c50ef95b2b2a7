"""The part of an array that a key picks, seen as samples: read in blocks, checked, and paired with others."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import MAX_SAMPLE_VALUES, MAX_SAMPLES, free_memory, require_memory, whole_number
from pdebench_c2b.data.exchange.formats import reading

# What an array may say of the items along an axis. Each is the end of a coordinate's name, as in `dim_0_label`.
POINTS = ""  # their coordinates
LABEL = "_label"  # names that identify them: column names, ids, or what a pattern's stars stand for
_NOTE = "_note"  # text that may identify them, such as dates
_ROW = "_row"  # their rows in a table, counting empty ones

_SLAB_BYTES = 2**31
_WORKING_BYTES = 32  # for each value, with its copies
_INTEGER = r"[+-]?\d{1,18}"


@dataclass(frozen=True)
class Samples:
    """The positions `picks` on each axis of `stored`, unread so far.

    Samples run along the axis `dim`. Until `along` chooses it, the whole is one sample.
    """

    stored: xr.DataArray
    picks: dict[str, range]
    indexed: tuple[str | None, ...]
    """The axes that the index leaves, with None for a new one."""
    key: str
    """As provenance records it: without folders."""
    label: str
    """As messages name it."""
    dim: str | None = None
    fill_value: float = math.nan

    @classmethod
    def of(cls, stored: xr.DataArray, index: str, key: str, label: str) -> Self:
        """One sample: `stored` under NumPy's basic indexing, given as text such as `[:, ::2, -1]`."""
        if stored.dtype.kind not in "fiubc":
            raise BenchError(f"{label} holds {stored.dtype.name}, not numbers; save it as a numeric array.")
        terms = "".join(index[1:-1].split()).removesuffix(",").split(",") if index else []
        spare = stored.ndim - sum(term not in ("...", "None") for term in terms)
        if spare < 0 or terms.count("...") > 1:
            raise BenchError(f"{label} has too many indices for shape {stored.shape}.")
        at = terms.index("...") if "..." in terms else len(terms)
        terms[at : at + 1] = [":"] * spare
        picks: dict[str, range] = {}
        indexed: list[str | None] = []
        for term in terms:
            if term == "None":
                indexed.append(None)
                continue
            dim = str(stored.dims[len(picks)])
            picks[dim] = _pick(term, stored.sizes[dim], label)
            if ":" in term:
                indexed.append(dim)
        picked = cls(stored, picks, tuple(indexed), key, label)
        if not indexed or 0 in picked.indexed_shape:
            raise BenchError(f"{label} has shape {picked.indexed_shape}; choose an array with values in it.")
        return picked

    def along(self, axis: int | None, fill_value: float = math.nan) -> Self:
        """The samples along this axis of the indexed array, the first by default."""
        rank, name = len(self.indexed), f"The sample axis of {self.label}, of shape {self.indexed_shape},"
        axis = whole_number(name, 0 if axis is None else axis, -rank, rank - 1)
        samples = replace(self, dim=self.indexed[axis], fill_value=fill_value)
        whole_number(f"The number of samples of {self.label}", len(samples), 1, MAX_SAMPLES)
        whole_number(f"The number of values in a sample of {self.label}", samples.size, 1, MAX_SAMPLE_VALUES)
        require_memory(_WORKING_BYTES * samples.size, f"One sample of {self.label}", "thin it with an index")
        return samples

    def __len__(self) -> int:
        return len(self.picks[self.dim]) if self.dim else 1

    @property
    def indexed_shape(self) -> tuple[int, ...]:
        """The shape that NumPy would give under the index."""
        return tuple(len(self.picks[dim]) if dim else 1 for dim in self.indexed)

    @property
    def dims(self) -> list[str]:
        """The axes of one sample, without those of length 1."""
        return [dim for dim, pick in self.picks.items() if dim != self.dim and len(pick) > 1]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one sample, along `dims`; (1,) for a single number."""
        return tuple(len(self.picks[dim]) for dim in self.dims) or (1,)

    @property
    def size(self) -> int:
        """The number of values in one sample."""
        return math.prod(self.shape)

    @property
    def is_complex(self) -> bool:
        """Whether each value will become two real ones."""
        return self.stored.dtype.kind == "c"

    @property
    def column_dim(self) -> str | None:
        """In a table, the axis of a sample's values."""
        return next((dim for dim in self.picks if dim != self.dim), None)

    def labels(self, dim: str | None, kind: str = LABEL) -> list[Any]:
        """What the array says of each picked item along `dim`; empty if it says nothing of this `kind`."""
        if dim is None or dim + kind not in self.stored.coords:
            return []
        return self.stored[dim + kind].to_numpy()[self.picks[dim]].tolist()

    def in_order(self, dim: str | None, names: Sequence[str], whose: str, kind: str = LABEL) -> Self:
        """The items along `dim` that have these `names`, in that order and in any letter case.

        Nothing changes unless both sides have names. `whose` says in messages where `names` came from.
        """
        ours, theirs = [*map(_plain, self.labels(dim, kind))], [*map(_plain, names)]
        if ours == theirs or not (dim and ours and theirs):
            return self
        positions = dict(zip(ours, self.picks[dim], strict=True))
        if missing := [repr(name) for name in names if _plain(name) not in positions]:
            raise BenchError(
                f"{self.label} lacks {', '.join(missing[:3])}{', …' * (len(missing) > 3)} of {whose}; "
                "label both alike, or delete the labels of one to match them by position."
            )
        if len(positions) < len(ours) or len(set(theirs)) < len(theirs):
            raise BenchError(
                f"{self.label} and {whose} differ in order and repeat a label; make each unique."
            )
        stored = self.stored.isel({dim: [positions[name] for name in theirs]})
        return replace(self, stored=stored, picks=self.picks | {dim: range(len(names))})

    def read(self, part: slice = slice(None)) -> Array:
        """Float64 or complex samples (rows, *shape), with NaN for the fill value."""
        picks = (pick[part] if dim == self.dim else pick for dim, pick in self.picks.items())
        index = tuple(slice(at.start, None if at.stop < 0 else at.stop, at.step) for at in picks)
        with reading(self.label):
            values = self.stored.variable[index].to_numpy()
        values = np.moveaxis(values, list(self.picks).index(self.dim) if self.dim else 0, 0)
        values = np.array(values, complex if self.is_complex else float, order="C").reshape(-1, *self.shape)
        if not math.isnan(self.fill_value):
            values[np.isclose(values, self.fill_value, rtol=1e-7, atol=0)] = np.nan
        return values

    def stream(self, parts: Iterable[slice]) -> Iterator[Array]:
        """`read` of each of the rising `parts`. A compressed chunk that spans many is unpacked only once."""
        span = self.stored.encoding.get("preferred_chunks", {}).get(self.dim, 1)
        ahead = min(span, min(_SLAB_BYTES, free_memory() // 4) // (_WORKING_BYTES * self.size))
        start, slab = 0, np.empty(0)
        for part in parts:
            if part.stop > start + len(slab):
                start, slab = part.start, self.read(slice(part.start, max(part.stop, part.start + ahead)))
            yield slab[part.start - start : part.stop - start]

    def require_finite(self, block: Array, first: int, inside: Array) -> None:
        """Refuse a block (rows, *shape) from sample `first` on, unless it has values just where `inside` is true."""
        for row, *place in np.argwhere(np.where(inside, ~np.isfinite(block), ~np.isnan(block)))[:1]:
            # The mask is that of sample 0, so a value outside it is one that sample 0 lacks.
            at = dict(zip(self.dims, place, strict=False)) | {self.dim: first + row if inside[*place] else 0}
            fault = block[row, *place] if np.isinf(block[row, *place]) else "NaN or a missing value"
            raise BenchError(
                f"{self.label} has {fault} at position {[pick[at.get(dim, 0)] for dim, pick in self.picks.items()]} "
                "of the stored array, counting from 0, and a mask must be the same in every sample; "
                "repair it, or leave it out with an index such as KEY[:100]."
            )


def require_samples_first(*arrays: Samples) -> None:
    """Refuse square arrays that vary more smoothly from sample to sample than along their last axis."""
    if all(len(each.indexed) > 1 and each.indexed_shape[-1] == len(each) > 4 for each in arrays):
        for values in (np.nan_to_num(each.read(slice(max(4, 2**21 // each.size)))) for each in arrays):
            for axis in 0, -1:  # a profile that all samples share says nothing
                values -= values.mean(axis=axis, keepdims=True)
            across, within = (np.abs(np.diff(values, axis=axis)).mean() for axis in (0, -1))
            if 1.5 * across < within:
                raise BenchError(
                    f"The first and last axes of {arrays[0].label} are equally long, and its samples seem to run "
                    "along the last; say --sample-axis -1, or --sample-axis 0 if they do not."
                )


def paired(first: Samples, second: Samples) -> tuple[Samples, Samples]:
    """Both with their samples in the same order: by their labels where both have some, or else by position."""
    for kind in LABEL, _NOTE:
        ours, theirs = first.labels(first.dim, kind), second.labels(second.dim, kind)
        if not (ours and theirs):
            continue
        shared = set(ours) & set(theirs)
        if not shared and _digits(ours) == _digits(theirs):
            break  # such as u_1 and a_1, which are in order already
        if kind == LABEL or len(shared) == len(ours) == len(theirs):
            first.in_order(first.dim, theirs, second.label, kind)  # refuses targets that are left over
            return first, second.in_order(second.dim, ours, first.label, kind)
    gaps = [each.stored.encoding.get("gaps", [])[:5] for each in (first, second)]
    if all(gaps) and first.labels(first.dim, _ROW) != second.labels(second.dim, _ROW):
        raise BenchError(
            f"{first.label} and {second.label} have empty rows at different places (lines {gaps[0]} and {gaps[1]}), "
            "so their samples may be mispaired; delete each missing sample from both, or give both an id column."
        )
    if len(first) != len(second):
        one, other = first.indexed_shape, second.indexed_shape
        axes = [(at, at) for at in (0, -1, *range(1, min(len(one), len(other))))] + [(0, -1), (-1, 0)]
        options = [
            f"{a}" + f" --target-sample-axis {b}" * (a != b) for a, b in axes if one[a] == other[b] > 1
        ]
        remedy = f"use --sample-axis {options[0]} if samples run so" if options else "check --sample-axis"
        raise BenchError(
            f"{first.label} has {len(first)} samples and {second.label} has {len(second)} (shapes {one} and "
            f"{other}); {remedy}, or pick matching samples with an index such as KEY[:100]."
        )
    return first, second


def _pick(term: str, size: int, label: str) -> range:
    if not re.fullmatch(rf"{_INTEGER}|({_INTEGER})?:({_INTEGER})?(:(?![+-]?0+$)({_INTEGER})?)?", term):
        raise BenchError(f"{label}: {term!r} is not an index; use whole numbers and slices, as in [:, ::2].")
    if ":" in term:
        return range(size)[slice(*(int(bound) if bound else None for bound in term.split(":")))]
    if not -size <= int(term) < size:
        raise BenchError(f"{label}: index {term} is outside an axis of length {size}.")
    return range(size)[int(term) :][:1]


def _plain(label: str) -> str:
    return label.casefold().replace("_", " ")


def _digits(labels: list[str]) -> list[list[str]]:
    return [re.findall(r"[1-9]\d*", label) for label in labels]
