"""How a problem gets its derivatives, from whichever form its author wrote, and how they are checked.

Nothing here imports torch unless a caller or the problem already uses it.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pdebench_c2b.core.errors import BenchError, blamed_on
from pdebench_c2b.core.grid import Array, Grid
from pdebench_c2b.solvers.linearization import Linearization, LinearMap, jacobian_by_rows

_STEPS = 10.0 ** -np.arange(1, 7)
# Iterative solvers stop near 1e-8, and a small step divides that noise. A wrong term is off by far more.
_DOT_PRODUCT_LIMIT, _SLOPE_LIMIT = 1e-4, 1e-3


def connect(cls: Any) -> None:
    """Give the problem class `cls` a `forward` for arrays and tensors, with `linearized` and `adjoint` to match.

    A derivative belongs to the `forward` that it was written for, so a class that overrides `forward` inherits none.
    """
    writer = next(each for each in cls.__mro__ if _methods(each))
    is_connected = writer is not cls and "has_derivatives" in vars(writer) and "uses_torch" not in vars(cls)
    if is_connected or getattr(cls.forward, "__isabstractmethod__", False):
        return
    given = _methods(writer)
    written = next(vars(each)["forward"] for each in cls.__mro__ if "forward" in vars(each))
    written = getattr(written, "as_written", written)
    linearized = given.get("linearized", refuse)
    if linearized is refuse and cls.uses_torch:
        linearized = _from_torch(written)
    elif "adjoint" in given and "linearized" not in given:
        linearized = _from_adjoint(written, given["adjoint"])
    methods = {"forward": _for_any_array(written, linearized, cls.uses_torch), "linearized": linearized}
    if "adjoint" not in given or "uses_torch" in vars(cls):
        methods["adjoint"] = lambda self, field, cotangent: linearized(self, field).pull(cotangent)
    for name, method in methods.items():
        if callable(getattr(cls, name)):  # otherwise it is a setting of that name
            setattr(cls, name, method)
    cls.has_derivatives = linearized is not refuse


def _methods(cls: type) -> dict[str, Any]:
    """Those of the three related methods that `cls` itself defines."""
    names = vars(cls).keys() & {"forward", "adjoint", "linearized"}
    return {name: vars(cls)[name] for name in names if callable(getattr(cls, name))}


def refuse(problem: object, fields: Array) -> Linearization:
    """`linearized`, for a problem without derivatives."""
    raise BenchError(
        f"{type(problem).__name__} has no derivatives. Define adjoint(field, cotangent) in the class that defines "
        "its forward, or write forward in torch and set uses_torch = True."
    )


def _bound(method: Any, problem: object) -> Callable[..., Any]:
    return method.__get__(problem, type(problem)) if hasattr(method, "__get__") else method


def _for_any_array(written: Any, linearized: Callable[..., Linearization], uses_torch: bool) -> Any:
    @functools.wraps(written)
    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        field, solve = next(iter([*arguments, *keywords.values()]), None), _bound(written, self)
        is_tensor = "torch" in sys.modules and isinstance(field, sys.modules["torch"].Tensor)
        if not (uses_torch or is_tensor):
            return solve(*arguments, **keywords)
        from pdebench_c2b.problems import autograd

        if uses_torch:
            return autograd.call(solve, field)
        return autograd.through(field, solve, functools.partial(linearized, self))

    forward.as_written = written  # type: ignore[attr-defined]
    return forward


def _from_torch(written: Any) -> Callable[..., Linearization]:
    def linearized(self: Any, fields: Array) -> Linearization:
        from pdebench_c2b.problems import autograd

        with blamed_on(f"Differentiating {type(self).__name__}.forward"):
            return autograd.linearize(_bound(written, self), self._checked(fields))

    return linearized


def _from_adjoint(written: Any, adjoint: Any) -> Callable[..., Linearization]:
    def linearized(self: Any, fields: Array) -> Linearization:
        fields, source = self._checked(fields).astype(float), f"{type(self).__name__}.adjoint"
        value = np.asarray(_bound(written, self)(fields.copy()), dtype=float)

        def pull(samples: slice, cotangents: Array) -> Array:
            repeated = np.repeat(fields[samples], cotangents.shape[1], axis=0)
            with blamed_on(source):
                found = np.asarray(
                    _bound(adjoint, self)(repeated, cotangents.reshape(-1, *value.shape[1:]).copy())
                )
            if found.shape != repeated.shape or found.dtype.kind not in "iuf" or not np.isfinite(found).all():
                raise BenchError(
                    f"{source} must return real, finite numbers in the shape of its field, {repeated.shape}; "
                    f"it returned {found.dtype} of shape {found.shape}."
                )
            return found.astype(float).reshape(*cotangents.shape[:2], *fields.shape[1:])

        def jacobian(sample: int) -> Array:
            pull_one = functools.partial(pull, slice(sample, sample + 1))
            return jacobian_by_rows(pull_one, value[:1], fields[0].size)[0]

        return Linearization(fields, value, functools.partial(pull, slice(None)), jacobian=jacobian)

    return linearized


def one_field(field: ArrayLike, grid: Grid) -> Array:
    """A `field` in the shape of `grid`, or flat, as a batch of one."""
    if hasattr(field, "detach"):  # a tensor
        field = field.detach().cpu().double()
    array = np.asarray(field)
    if array.shape not in (grid.shape, (grid.size,)):
        raise BenchError(
            f"jacobian takes one field, of shape {grid.shape} or flat, not {array.shape}; for a batch, use linearized."
        )
    return array.reshape(1, *grid.shape)


def as_operator(linearization: Linearization) -> Any:
    """The Jacobian of a batch of one, as a SciPy `LinearOperator` from the flat field to the flat value."""
    from scipy.sparse.linalg import LinearOperator

    def on_columns(apply: LinearMap, shape: tuple[int, ...], size: int) -> LinearMap:
        def product(columns: Array) -> Array:
            count = columns.shape[1] if columns.ndim == 2 else 1
            return apply(np.asarray(columns).T.reshape(1, count, *shape)).reshape(count, size).T

        return product

    outputs, inputs = linearization.shape
    push = on_columns(linearization.push, linearization.field_shape, outputs)
    pull = on_columns(linearization.pull, linearization.value.shape[1:], inputs)
    return LinearOperator((outputs, inputs), push, pull, matmat=push, rmatmat=pull, dtype=float)


@dataclass(frozen=True)
class DerivativeCheck:
    """How well a problem's Jacobian J agrees with its forward map F, for a random direction v and cotangent c."""

    dot_product: float
    """The gap between c·Jv and Jᵀc·v, relative to the usual size of either."""
    steps: Array
    remainders: Array
    """The Taylor remainder ‖F(x + hv) − F(x) − hJv‖ / ‖Jv‖ for each of the `steps` h. It should fall as h²."""
    slope_error: float
    """The relative distance of Jv from a central difference, at the best of the steps."""


def check_derivatives(problem: Any, fields: Array | None = None) -> DerivativeCheck:
    """Test the derivatives of `problem` at `fields`, or at two of its own. Raise a BenchError if they are wrong."""
    name, rng = type(problem).__name__, np.random.default_rng(0)
    if fields is None:
        fields = problem.target(np.array([problem.draw(rng) for _ in range(2)]), problem.resolution)
    fields = np.asarray(fields, dtype=float)
    linear, norm = problem.linearized(fields), np.linalg.norm
    value = problem.forward(fields.copy())
    if linear.value.shape != np.shape(value) or not norm(linear.value - value) <= 1e-6 * norm(value):
        raise BenchError(f"{name}.linearized has another value than {name}.forward.")
    # A coefficient that is positive has to stay so.
    scale = fields if fields.min() >= 0 and fields.any() else np.abs(fields).max() or 1.0
    direction = scale * rng.uniform(-1, 1, fields.shape)
    cotangent = rng.standard_normal(linear.value.shape)
    change, gradient = linear.push(direction), linear.pull(cotangent)
    size = norm(change) or np.finfo(float).eps
    gap = abs(np.vdot(cotangent, change) - np.vdot(gradient, direction)) / size
    remainders, errors = np.full((2, len(_STEPS)), np.inf)
    for k, h in enumerate(_STEPS):
        with contextlib.suppress(BenchError):  # a long step may leave the solver's range
            ahead, behind = (problem.forward(fields + step * direction) for step in (h, -h))
            remainders[k] = norm(ahead - value - h * change) / size
            errors[k] = norm((ahead - behind) / (2 * h) - change) / size
    check = DerivativeCheck(float(gap), _STEPS.copy(), remainders, float(np.fmin.reduce(errors)))
    if not check.slope_error < _SLOPE_LIMIT:
        raise BenchError(
            f"The derivative of {name} differs from finite differences of its forward by {check.slope_error:.2g} of "
            "its own size. Differentiate the discrete equations, with every factor and change of variable."
        )
    if not check.dot_product < _DOT_PRODUCT_LIMIT:
        raise BenchError(
            f"The gradient of {name} is not the transpose of its derivative: c·Jv and Jᵀc·v differ by "
            f"{check.dot_product:.2g} of their size. It must be linear in the cotangent, and treat each sample alone."
        )
    return check
