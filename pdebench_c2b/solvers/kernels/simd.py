"""A Numba number type that holds several values, in its lanes, and computes on all of them at once.

In a kernel, `u = runs(array, width)` views a C-ordered array so that `u[i, j]` is the vector of the `width` entries
from `array[i, j]` on. `u = lanes(array)` views one of shape (..., LANES) as vectors, without its last axis.
Vectors obey + − × ÷ like floats, and a real number or a vector of width 1 stands for itself in every lane.
LLVM maps them onto whatever registers the processor has, and every lane is rounded by the same instructions.
Indices do not wrap around; they are checked only under NUMBA_BOUNDSCHECK=1.

This file uses Numba's internals, which is why pyproject.toml bounds its version. docs/solvers.md gives the gain.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
"""The float64 numbers in the widest registers of today."""

_FUSE = ("contract",)  # a × b + c may become one instruction; sums are never reordered


class Vector(types.Type):
    """`width` numbers of one type. Complex ones have their parts interleaved, as in NumPy."""

    def __init__(self, scalar: types.Type, width: int) -> None:
        self.scalar, self.width = scalar, width
        self.is_complex, self.is_single = scalar == types.complex128, scalar == types.float32
        super().__init__(f"Vector({scalar}, {width})")

    @property
    def llvm(self) -> ir.VectorType:
        """The LLVM type that holds it."""
        part = ir.FloatType() if self.is_single else ir.DoubleType()
        return ir.VectorType(part, 2 * self.width if self.is_complex else self.width)


class VectorArray(types.Type):
    """The type of a view: an array's data and shape, of which so many `indices` give a `vector`."""

    def __init__(self, array: types.Array, width: int, indices: int) -> None:
        self.vector, self.rank, self.indices = Vector(array.dtype, width), array.ndim, indices
        super().__init__(f"VectorArray({self.vector}, {self.rank}, {indices})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


@register_model(VectorArray)
class _VectorArrayModel(models.StructModel):
    def __init__(self, manager: Any, kind: VectorArray) -> None:
        data, shape = types.CPointer(kind.vector.scalar), types.UniTuple(types.intp, kind.rank)
        super().__init__(manager, kind, [("data", data), ("shape", shape)])


def _view(array: Any, width: int, indices: int, *others: Any) -> Any:
    if array.layout != "C" or array.dtype not in (types.float32, types.float64, types.complex128):
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        view = cgutils.create_struct_proxy(signature.return_type)(context, builder)
        view.data, view.shape = source.data, source.shape
        return view._getvalue()

    return VectorArray(array, width, indices)(array, *others), build


@intrinsic
def _lanes(typing: Any, array: Any) -> Any:
    return _view(array, LANES, array.ndim - 1)


@intrinsic(prefer_literal=True)
def _runs(typing: Any, array: Any, width: Any) -> Any:
    is_constant = isinstance(width, types.IntegerLiteral)
    return _view(array, width.literal_value, array.ndim, width) if is_constant else None


@intrinsic
def _zero(typing: Any, view: Any) -> Any:
    return view.vector(view), lambda *_: ir.Constant(view.vector.llvm, None)


@intrinsic
def _total(typing: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, count = args[0], vector.llvm.count
        while (count := count // 2) >= signature.return_type.llvm.count:
            halves = (_shuffle(builder, value, list(range(start, start + count))) for start in (0, count))
            value = builder.fadd(*halves)
        return value

    return Vector(vector.scalar, 1)(vector), build


@intrinsic
def _plus_product(typing: Any, start: Any, vector: Any, factor: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = [(args[1], _convert(context, builder, args[2], factor, vector))]
        result = args[0]
        for pair in _complex_terms(builder, *terms[0], 1.0) if vector.is_complex else terms:
            result = builder.fadd(result, builder.fmul(*pair, flags=_FUSE), flags=_FUSE)
        return result

    return (vector(start, vector, factor), build) if start == vector else None


@intrinsic(prefer_literal=True)
def _slide(typing: Any, first: Any, second: Any, start: Any) -> Any:
    if not isinstance(start, types.IntegerLiteral):
        return None
    order = [start.literal_value + lane for lane in range(first.width)]
    return first(first, first, start), lambda _, builder, __, args: _shuffle(builder, args[0], order, args[1])


def _rearrangement(source: Callable[[int, int], int]) -> Any:
    """A function of two real vectors, whose lane k is lane `source(k, width)` of the two laid end to end."""

    def rearrange(typing: Any, first: Any, second: Any) -> Any:
        order = [source(k, first.width) for k in range(first.width)]
        return first(first, first), lambda context, builder, _, args: _shuffle(
            builder, args[0], order, args[1]
        )

    return intrinsic(rearrange)


@intrinsic
def _prefetch(typing: Any, view: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        hint = builder.module.declare_intrinsic(
            "llvm.prefetch", [byte], ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        )
        address = builder.bitcast(_address(context, builder, signature, args), byte)
        builder.call(hint, [address, word(0), word(2), word(1)])  # to read data, into the second cache
        return context.get_dummy_value()

    return types.none(view, index), build


prefetch: Any = _prefetch
"""`prefetch(view, index)` starts to load `view[index]` into the cache, and does not wait for it."""
lanes: Any = _lanes
"""View a kernel's array argument (..., LANES) as vectors. The view does not keep the array alive."""
runs: Any = _runs
"""`runs(array, width)` is such a view with a vector at every entry. `width` is a constant power of two."""
zero: Any = _zero
"""The zero vector of a view's kind, real or complex."""
total: Any = _total
"""The sum of a vector's lanes, as a vector of width 1."""
plus_product: Any = _plus_product
"""`plus_product(a, b, c)` is a + b × c, in fewer instructions if they are complex."""
slide: Any = _slide
"""`slide(a, b, k)` is the vector from lane k on of the real vectors a and b, laid end to end. k is a constant."""
evens: Any = _rearrangement(lambda k, width: 2 * k)
"""`evens(a, b)` is a₀, a₂, …, b₀, b₂, …"""
odds: Any = _rearrangement(lambda k, width: 2 * k + 1)
"""`odds(a, b)` is a₁, a₃, …, b₁, b₃, …"""
zip_low: Any = _rearrangement(lambda k, width: k // 2 + k % 2 * width)
"""`zip_low(a, b)` is a₀, b₀, a₁, b₁, … With `zip_high`, it undoes `evens` and `odds`."""
zip_high: Any = _rearrangement(lambda k, width: (k + width) // 2 + k % 2 * width)
"""`zip_high(a, b)` goes on where `zip_low` ends."""


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit the pointer to `view[index]`, for the first two arguments of a load or a store."""
    kind, index_kind = signature.args[:2]
    view = cgutils.create_struct_proxy(kind)(context, builder, value=args[0])
    if isinstance(index_kind, types.Tuple | types.UniTuple):
        typed = list(zip(cgutils.unpack_tuple(builder, args[1]), index_kind.types, strict=True))
    else:
        typed = [(args[1], index_kind)]
    index = [context.cast(builder, value, given, types.intp) for value, given in typed]
    shape = cgutils.unpack_tuple(builder, view.shape)
    if kind.indices < kind.rank:
        index.append(context.get_constant(types.intp, 0))
        shape[-1] = context.get_constant(types.intp, LANES)
    if context.enable_boundscheck:
        last = builder.add(index[-1], context.get_constant(types.intp, kind.vector.width - 1))
        cgutils.do_boundscheck(context, builder, last, shape[-1])
    first = cgutils.get_item_pointer2(
        context, builder, view.data, shape, None, "C", index, boundscheck=context.enable_boundscheck
    )
    return builder.bitcast(first, kind.vector.llvm.as_pointer())


def _promoted(a: Any, b: Any) -> Vector | None:
    """As in NumPy: a number takes the vector's type, a width of 1 broadcasts, and single with double gives double."""
    kinds = [kind for kind in (a, b) if not isinstance(kind, types.Float | types.Integer)]
    if not kinds or not all(isinstance(kind, Vector) for kind in kinds):
        return None
    first, last, width = kinds[0], kinds[-1], max(kind.width for kind in kinds)
    if first.is_complex != last.is_complex or not {first.width, last.width} <= {1, width}:
        return None
    return Vector(last.scalar if first.is_single else first.scalar, width)


def _item(view: Any, index: Any) -> Vector | None:
    """The type of `view[index]`, or None unless it has all its indices."""
    count = len(index) if isinstance(index, types.BaseTuple) else 1
    return view.vector if isinstance(view, VectorArray) and count == view.indices else None


@type_callable(operator.getitem)
def _type_load(typing: Any) -> Any:
    return lambda view, index: _item(view, index)


@type_callable(operator.setitem)
def _type_store(typing: Any) -> Any:
    def store(view: Any, index: Any, value: Any) -> Any:
        both = _item(view, index) and _promoted(view.vector, value)
        return types.none if both and both.width == view.vector.width else None

    return store


@lower_builtin(operator.getitem, VectorArray, types.Integer)
@lower_builtin(operator.getitem, VectorArray, types.BaseTuple)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_address(context, builder, signature, args), align=4)


@lower_builtin(operator.setitem, VectorArray, types.Integer, Vector)
@lower_builtin(operator.setitem, VectorArray, types.BaseTuple, Vector)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = _convert(context, builder, args[2], signature.args[2], signature.args[0].vector)
    builder.store(value, _address(context, builder, signature, args), align=4)
    return context.get_dummy_value()


def _shuffle(builder: Any, value: Any, order: list[int], second: Any = None) -> Any:
    indices = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    return builder.shuffle_vector(value, value if second is None else second, indices)


def _convert(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """Give a real number or a vector the precision and the width of `vector`."""
    one = Vector(vector.scalar, 1)
    if not isinstance(given, Vector):
        real = context.cast(builder, value, given, types.float32 if vector.is_single else types.float64)
        value, given = builder.insert_element(ir.Constant(one.llvm, None), real, ir.IntType(32)(0)), one
    if given.scalar != vector.scalar:
        change = builder.fptrunc if vector.is_single else builder.fpext
        value = change(value, Vector(vector.scalar, given.width).llvm)
    if given.width == vector.width:
        return value
    return _shuffle(builder, value, list(range(one.llvm.count)) * vector.width)


def _complex_terms(builder: Any, a: Any, b: Any, sign: float) -> list[tuple[Any, Any]]:
    """Two pairs of real factors whose products add up to a × b, or with a `sign` of −1 to a × b's conjugate."""
    parts = range(a.type.count)
    signs = ir.Constant(a.type, [-sign, sign] * (len(parts) // 2))
    turned = builder.fmul(_shuffle(builder, a, [k ^ 1 for k in parts]), signs)
    real, imaginary = (_shuffle(builder, b, [k & ~1 | part for k in parts]) for part in range(2))
    return [(a, real), (turned, imaginary)]


def _complex(builder: Any, instruction: str, a: Any, b: Any) -> Any:
    """The product or quotient of interleaved complex vectors."""
    (_, real), (turned, imaginary) = _complex_terms(builder, a, b, 1.0 if instruction == "fmul" else -1.0)
    product = builder.fadd(builder.fmul(a, real, flags=_FUSE), builder.fmul(turned, imaginary), flags=_FUSE)
    if instruction == "fmul":
        return product
    return builder.fdiv(product, builder.fadd(builder.fmul(real, real), builder.fmul(imaginary, imaginary)))


def _define(operation: Any, instruction: str) -> None:
    """Teach Numba `operation` on two vectors, or on a vector and a real number, as the LLVM `instruction`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = signature.return_type
        a, b = (_convert(context, builder, args[k], signature.args[k], vector) for k in range(2))
        if vector.is_complex and instruction in ("fmul", "fdiv"):
            return _complex(builder, instruction, a, b)
        return getattr(builder, instruction)(a, b, flags=_FUSE)

    type_callable(operation)(lambda typing: _promoted)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(operation, *operands)(build)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)
