"""A map's values at a batch of fields, with its derivatives there. Solvers and problems both return one."""

import copy
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.grid import Array
from pdebench_c2b.core.limits import require_memory

if TYPE_CHECKING:
    from pdebench_c2b.solvers.sampling import Readout

LinearMap = Callable[[Array], Array]

_LARGEST_MATRIX = 2**26  # entries; a larger Jacobian is formed only on request
_VALUES_AT_ONCE = 2**21  # bounds the memory for the unit vectors of `matrix`


class Linearization:
    """The `value` of a map F at `fields` (batch, *grid), and products with each sample's Jacobian J.

    `pull` applies Jᵀ and `push` applies J, to arrays whose first two axes are (batch, columns). `jacobian(sample)`
    is an optional shortcut to one sample's J, (outputs, inputs), and takes over from `break_even` columns on.
    Give `push`, `jacobian` or both.
    """

    def __init__(
        self,
        fields: Array,
        value: Array,
        pull: LinearMap,
        push: LinearMap | None = None,
        jacobian: Callable[[int], Array] | None = None,
        break_even: float = math.inf,
    ) -> None:
        if push is None and jacobian is None:
            raise BenchError("A Linearization needs push or jacobian, as well as pull.")
        self.value, self.field_shape = value, np.shape(fields)[1:]
        self.shape = math.prod(value.shape[1:]), math.prod(self.field_shape)
        """That of one sample's Jacobian: (outputs, inputs)."""
        self._fields, self._pull, self._push = fields, pull, push
        self._slopes: Array | None = None
        self._jacobian = jacobian and functools.lru_cache(maxsize=1)(jacobian)
        self._break_even = break_even if math.prod(self.shape) <= _LARGEST_MATRIX else math.inf

    def pull(self, cotangents: ArrayLike) -> Array:
        """Jᵀ `cotangents`, the gradient of Σ cotangents · F: from (batch, *sensors) to (batch, *grid).

        An axis of columns may follow the batch, as in (batch, columns, *sensors).
        """
        return self._apply("cotangents", cotangents, transposed=True)

    def push(self, directions: ArrayLike) -> Array:
        """J `directions`, the change of F along them: from (batch, *grid) to (batch, *sensors).

        An axis of columns may follow the batch, as in (batch, columns, *grid).
        """
        return self._apply("directions", directions, transposed=False)

    def matrix(self) -> Array:
        """Each sample's Jacobian, from the flat field to the flat value: (batch, outputs, inputs)."""
        count, (outputs, inputs) = len(self.value), self.shape
        require_memory(8 * (count + 2) * outputs * inputs, "This Jacobian", "use fewer or coarser fields")
        if not self._jacobian:
            return jacobian_by_rows(self.pull, self.value, inputs)
        transposes = np.empty((count, inputs, outputs))  # the solvers form them in this order
        for sample, out in enumerate(transposes):
            slopes = 1 if self._slopes is None else self._slopes[sample].reshape(-1, 1)
            np.multiply(self._jacobian(sample).T, slopes, out=out)
        return transposes.transpose(0, 2, 1)

    def scaled(self, slope: ArrayLike) -> "Linearization":
        """The same in a new unknown, of which the old is a pointwise function with the derivative `slope`."""
        scaled = copy.copy(self)
        slopes = np.broadcast_to(slope, (len(self.value), *self.field_shape))
        scaled._slopes = slopes[:, None] * (1 if self._slopes is None else self._slopes)
        return scaled

    def less(self, constant: ArrayLike) -> "Linearization":
        """The same for the value less a `constant`."""
        shifted = copy.copy(self)
        shifted.value = self.value - np.asarray(constant)
        return shifted

    def with_products(
        self, pull: LinearMap, push: LinearMap, jacobian: Callable[[int], Array]
    ) -> "Linearization":
        """The same value, with other ways to its derivatives."""
        return Linearization(self._fields, self.value, pull, push, jacobian)

    def read_by(self, readout: "Readout") -> "Linearization":
        """The same for what `readout` reads of the value."""
        return Linearization(
            self._fields,
            readout(self.value),
            lambda cotangents: self.pull(readout.spread(cotangents)),
            lambda directions: readout(self.push(directions)),
        )

    def _apply(self, name: str, vectors: ArrayLike, transposed: bool) -> Array:
        count, ends = len(self.value), (self.field_shape, self.value.shape[1:])
        given, wanted = ends[::-1] if transposed else ends
        vectors = _finite_vectors(name, vectors, count, given)
        leading = vectors.shape[: vectors.ndim - len(given)]
        columns, solve = math.prod(leading[1:]), self._pull if transposed else self._push
        require_memory(24 * count * columns * max(self.shape), "This derivative", "use fewer columns")
        if not vectors.size:
            return np.empty((*leading, *wanted))
        if solve is None or (self._jacobian and columns >= self._break_even):
            solve = functools.partial(self._multiply, transposed=transposed)
        vectors = vectors.reshape(count, columns, *given)
        if self._slopes is not None and not transposed:
            vectors = self._slopes * vectors
        result = solve(vectors).reshape(count, columns, *wanted)
        if self._slopes is not None and transposed:
            result = self._slopes * result
        return result.reshape(*leading, *wanted)

    def _multiply(self, vectors: Array, transposed: bool) -> Array:
        assert self._jacobian
        jacobians = (self._jacobian(sample) for sample in range(len(vectors)))
        rows = vectors.reshape(*vectors.shape[:2], -1)
        return np.stack([v @ (j if transposed else j.T) for v, j in zip(rows, jacobians, strict=True)])


def jacobian_by_rows(pull: LinearMap, value: Array, inputs: int) -> Array:
    """The Jacobians of a batch with this `value`, by the `pull` of every unit vector: (batch, outputs, inputs)."""
    count, outputs = len(value), math.prod(value.shape[1:])
    rows = np.empty((count, outputs, inputs))
    step = 8 * max(1, _VALUES_AT_ONCE // (8 * max(count, 1) * max(outputs, inputs)))  # whole groups of lanes
    for start in range(0, outputs, step):
        units = np.eye(min(step, outputs - start), outputs, start).reshape(-1, *value.shape[1:])
        part = pull(np.broadcast_to(units, (count, *units.shape)))
        rows[:, start : start + step] = part.reshape(count, len(units), inputs)
    return rows


def _finite_vectors(name: str, vectors: ArrayLike, count: int, shape: tuple[int, ...]) -> Array:
    """`vectors` as float64, if they are (count, *shape) or (count, columns, *shape)."""
    array = np.asarray(vectors)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise BenchError(f"The {name} must be real and finite numbers.")
    if array.shape[:1] != (count,) or shape not in (array.shape[1:], array.shape[2:]):
        axes = ", ".join(map(str, shape))
        raise BenchError(
            f"The {name} must have shape ({count}, {axes}) or ({count}, columns, {axes}), not {array.shape}."
        )
    return np.ascontiguousarray(array, dtype=float)
