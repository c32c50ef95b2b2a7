"""Keys such as `t0_fields/density[:, -1]`: a name, then NumPy's basic indexing."""

import re

from pdebench_c2b.errors import BenchError

_INTEGER = r"[+-]?\d{1,18}"


def split_key(key: str) -> tuple[str, str]:
    """The name, and the index with its brackets."""
    match = re.fullmatch(r"(.*?)\s*(\[[^\[\]]*\])", key.strip())
    return (match[1], match[2]) if match else (key.strip(), "")


def apply_index(
    index: str, shape: tuple[int, ...], label: str
) -> tuple[tuple[range, ...], tuple[int | None, ...]]:
    """The positions picked on each stored axis, and the stored axis behind each axis of the result."""
    terms = "".join(index[1:-1].split()).removesuffix(",").split(",") if index else []
    spare = len(shape) - sum(term not in ("...", "None") for term in terms)
    if spare < 0 or terms.count("...") > 1:
        raise BenchError(f"{label} has too many indices for shape {shape}.")
    at = terms.index("...") if "..." in terms else len(terms)
    terms[at : at + 1] = [":"] * spare
    picks: list[range] = []
    axes: list[int | None] = []
    for term in terms:
        if term == "None":
            axes.append(None)
            continue
        axis, size = len(picks), shape[len(picks)]
        if re.fullmatch(_INTEGER, term):
            if not -size <= int(term) < size:
                raise BenchError(f"{label}: index {term} is outside axis {axis} of shape {shape}.")
            picks.append(range(int(term) % size, int(term) % size + 1))
        else:
            picks.append(range(size)[_slice(term, label)])
            axes.append(axis)
    return tuple(picks), tuple(axes)


def _slice(term: str, label: str) -> slice:
    match = re.fullmatch(rf"({_INTEGER})?:({_INTEGER})?(?::({_INTEGER})?)?", term)
    if not match or int(match[3] or 1) == 0:
        raise BenchError(
            f"{label}: {term!r} is not an index; use whole numbers and slices, as in [:, ::2, -1]."
        )
    return slice(*(None if bound is None else int(bound) for bound in match.groups()))
