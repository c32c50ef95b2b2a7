"""A Numba number type that holds several values, in its lanes, and computes on all of them at once.

In a kernel, `u = lanes(array)` views a C-ordered array of shape (..., LANES) without its last axis. `u[i, j]`
is then a vector that obeys + − × ÷ like a float, and `lanes(row)[()]` is the one vector of a row (LANES,).
`runs(array)` keeps every axis, and gives the `LANES` neighbours from each entry on.
LLVM maps a vector onto the processor's registers, and every lane is rounded by the same instructions.
Indices do not wrap around; they are checked only under NUMBA_BOUNDSCHECK=1.

This file uses Numba's internals, which is why pyproject.toml bounds its version. docs/solvers.md gives the gain.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8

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
        members = [
            ("data", types.CPointer(kind.vector.scalar)),
            ("shape", types.UniTuple(types.intp, kind.rank)),
        ]
        super().__init__(manager, kind, members)


def viewer(width: int, has_lane_axis: bool) -> Any:
    """A function that views a kernel's array argument as vectors. The view does not keep the array alive."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(signature.args[0])(context, builder, args[0])
        view = cgutils.create_struct_proxy(signature.return_type)(context, builder)
        view.data, view.shape = source.data, source.shape
        return view._getvalue()

    def view(typing: Any, array: Any) -> Any:
        if array.layout != "C" or array.dtype not in (types.float32, types.float64, types.complex128):
            return None
        return VectorArray(array, width, array.ndim - has_lane_axis)(array), build

    return intrinsic(view)


@intrinsic
def _zero(typing: Any, view: Any) -> Any:
    return view.vector(view), lambda *_: ir.Constant(view.vector.llvm, None)


@intrinsic
def _behind(typing: Any, first: Any, second: Any) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), LANES), list(range(LANES - 1, 2 * LANES - 1)))
    return first(first, first), lambda _, builder, __, args: builder.shuffle_vector(*args, order)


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
lanes, runs = viewer(LANES, has_lane_axis=True), viewer(LANES, has_lane_axis=False)
behind: Any = _behind
"""For two real runs that follow each other, the run that starts one entry before the second."""
zero: Any = _zero
"""The zero vector of a view's kind, real or complex."""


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
        shape[-1] = context.get_constant(types.intp, kind.vector.width)
    first = cgutils.get_item_pointer2(
        context, builder, view.data, shape, None, "C", index, boundscheck=context.enable_boundscheck
    )
    return builder.bitcast(first, kind.vector.llvm.as_pointer())


def _promoted(a: Any, b: Any) -> Vector | None:
    """As in NumPy: a scalar takes the vector's type, and single with double gives double."""
    kinds = [kind for kind in (a, b) if not isinstance(kind, types.Float | types.Integer)]
    if not kinds or not all(isinstance(kind, Vector) for kind in kinds):
        return None
    first, last = kinds[0], kinds[-1]
    if (first.is_complex, first.width) != (last.is_complex, last.width):
        return None
    return last if first.is_single else first


def _item(view: Any, index: Any) -> Vector | None:
    """The type of `view[index]`, or None unless it has all its indices."""
    count = len(index) if isinstance(index, types.BaseTuple) else 1
    return view.vector if isinstance(view, VectorArray) and count == view.indices else None


@type_callable(operator.getitem)
def _type_load(typing: Any) -> Any:
    return lambda view, index: _item(view, index)


@type_callable(operator.setitem)
def _type_store(typing: Any) -> Any:
    return lambda view, index, value: (
        types.none if _item(view, index) and _promoted(view.vector, value) else None
    )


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


def _shuffle(builder: Any, value: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order))


def _convert(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """Change a real vector's precision, or put a real scalar into every lane."""
    if given == vector:
        return value
    if isinstance(given, Vector):
        return (builder.fptrunc if vector.is_single else builder.fpext)(value, vector.llvm)
    real = context.cast(builder, value, given, types.float32 if vector.is_single else types.float64)
    first = builder.insert_element(ir.Constant(vector.llvm, None), real, ir.IntType(32)(0))
    return _shuffle(builder, first, ([0, 1] if vector.is_complex else [0]) * vector.width)


def _complex(builder: Any, instruction: str, a: Any, b: Any) -> Any:
    """The product or quotient of interleaved complex vectors."""
    parts = range(a.type.count)
    real = _shuffle(builder, b, [k & ~1 for k in parts])
    imaginary = _shuffle(builder, b, [k | 1 for k in parts])
    signs = ir.Constant(a.type, [(-1.0) ** (k + (instruction == "fmul")) for k in parts])
    crossed = builder.fmul(_shuffle(builder, a, [k ^ 1 for k in parts]), builder.fmul(imaginary, signs))
    product = builder.fadd(builder.fmul(a, real, flags=_FUSE), crossed, flags=_FUSE)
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
