"""The bridge between torch and a `Linearization`, in both directions. It is imported only once torch is in use."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdebench_c2b.core.errors import BenchError, blamed_on
from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.linearization import Linearization, LinearMap, jacobian_by_rows

# Relative to a field. It balances the difference's own error against the solvers' 1e-8, each near 1e-4.
_CURVATURE_STEP = 1e-4


def through(fields: Any, forward: LinearMap, linearized: Callable[[Array], Linearization]) -> Any:
    """`forward` of the tensor `fields`, on its device and in its precision, with the gradients of `linearized`."""
    _require_real(fields)
    return _Solve.apply(fields, _Job(forward, linearized, fields.requires_grad and torch.is_grad_enabled()))


def call(forward: Callable[[Any], Any], fields: Any) -> Any:
    """Give `forward`, which is written in torch, a float64 tensor, and return its result in the kind of `fields`."""
    if isinstance(fields, torch.Tensor):
        _require_real(fields)
        return _tensor_result(forward, fields.double()).to(fields.dtype)
    with torch.no_grad():
        return _array(_tensor_result(forward, torch.tensor(np.array(fields, dtype=float))))


def linearize(forward: Callable[[Any], Any], fields: Array) -> Linearization:
    """The derivatives of `forward`, which is written in torch, from one recorded pass."""
    with torch.inference_mode(False), torch.enable_grad():
        start = torch.tensor(np.array(fields, dtype=float), requires_grad=True)
        end = _tensor_result(forward, start.clone())
    if not end.requires_grad:
        raise BenchError(
            "The result of forward does not depend on its tensor; keep every step of it in torch."
        )
    value = _array(end)

    def products(outputs: Any, inputs: Any, vectors: Array) -> Array:
        columns = (_like(vectors[:, column], outputs) for column in range(vectors.shape[1]))
        return np.stack(
            [_array(torch.autograd.grad(outputs, inputs, each, True)[0]) for each in columns], axis=1
        )

    def pull(cotangents: Array) -> Array:
        with blamed_on("The backward pass through forward"):
            return products(end, start, cotangents)

    @functools.cache
    def recorded_pull() -> tuple[Any, Any]:
        with torch.inference_mode(False), torch.enable_grad():
            cotangent = torch.zeros_like(end, requires_grad=True)
            return torch.autograd.grad(end, start, cotangent, create_graph=True)[0], cotangent

    @functools.cache
    def matrix() -> Array:
        return jacobian_by_rows(pull, value, start[0].numel())

    def push(directions: Array) -> Array:
        try:  # Jᵀc is linear in c, and the gradient of that map is J
            return products(*recorded_pull(), directions)
        except RuntimeError:  # some step has no second derivative
            return directions.reshape(*directions.shape[:2], -1) @ matrix().transpose(0, 2, 1)

    return Linearization(fields, value, pull, push)


class _Job:
    """One call of `through`. Its `linear`ization is made at once if a gradient is expected, or else on demand."""

    fields: Array

    def __init__(self, forward: LinearMap, linearized: Callable[[Array], Linearization], eager: bool) -> None:
        self._forward, self._linearized, self._eager = forward, linearized, eager

    def value(self, fields: Array) -> Array:
        self.fields = fields
        return self.linear.value if self._eager else self._forward(fields.copy())

    @functools.cached_property
    def linear(self) -> Linearization:
        return self._linearized(self.fields)

    def curvature(self, cotangents: Array, directions: Array) -> Array:
        """The gradient of cotangents · J directions in the fields, by a difference of two exact gradients.

        Both steps only raise the fields, so a coefficient that must be positive stays so.
        """
        axes = tuple(range(1, directions.ndim))
        size, length = (np.abs(each).max(axis=axes, keepdims=True) for each in (self.fields, directions))
        step = _CURVATURE_STEP * np.where(size > 0, size, 1) / np.where(length > 0, length, 1)
        up, down = (self.fields + step * np.maximum(sign * directions, 0) for sign in (1, -1))
        return (self._linearized(up).pull(cotangents) - self._linearized(down).pull(cotangents)) / step


def _product(vectors: Tensor, fields: Tensor, job: _Job, transposed: bool) -> Tensor:
    """J or its transpose, times `vectors`."""
    result = _Product.apply(vectors, fields, job, transposed)
    # The dependence on the fields is a node of its own, so that it is computed only when it is wanted.
    return result + _Bend.apply(vectors, fields, job, transposed) if torch.is_grad_enabled() else result


def _refuse(ctx: Any, *arguments: Any) -> Any:
    raise BenchError(
        "forward offers first derivatives, and second ones by two backward passes. It cannot be mapped by vmap; "
        "pass it the whole batch."
    )


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(fields: Tensor, job: _Job) -> Tensor:
        return _like(job.value(_array(fields)), fields)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        fields, ctx.job = inputs
        ctx.save_for_backward(fields)
        ctx.save_for_forward(fields)

    @staticmethod
    def backward(ctx: Any, cotangents: Tensor) -> tuple[Tensor, None]:
        return _product(cotangents, ctx.saved_tensors[0], ctx.job, True), None

    @staticmethod
    def jvp(ctx: Any, directions: Tensor, _: None) -> Tensor:
        return _product(directions, ctx.saved_tensors[0], ctx.job, False)

    vmap = staticmethod(lambda info, axes, *arguments: _refuse(info))


class _Product(torch.autograd.Function):
    """`_product`, with J held fixed."""

    @staticmethod
    def forward(vectors: Tensor, fields: Tensor, job: _Job, transposed: bool) -> Tensor:
        return _like((job.linear.pull if transposed else job.linear.push)(_array(vectors)), vectors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        *tensors, ctx.job, ctx.transposed = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, vectors: Tensor) -> tuple[Tensor, None, None, None]:
        return _product(vectors, ctx.saved_tensors[1], ctx.job, not ctx.transposed), None, None, None

    @staticmethod
    def vmap(info: Any, axes: Any, vectors: Tensor, *others: Any) -> tuple[Tensor, int]:
        return _Product.apply(vectors.movedim(axes[0], 1), *others), 1  # the mapped axis gives the columns

    jvp = staticmethod(_refuse)


class _Bend(torch.autograd.Function):
    """A zero whose gradient is that of `_product` in the fields."""

    generate_vmap_rule = True

    @staticmethod
    def forward(vectors: Tensor, fields: Tensor, job: _Job, transposed: bool) -> Tensor:
        return fields.new_zeros(fields.shape if transposed else job.linear.value.shape)

    @staticmethod
    def backward(ctx: Any, others: Tensor) -> tuple[None, Tensor, None, None]:
        vectors, fields = ctx.saved_tensors
        cotangents, directions = (vectors, others) if ctx.transposed else (others, vectors)
        return None, _Curvature.apply(cotangents, directions, fields, ctx.job), None, None

    setup_context, jvp = staticmethod(_Product.setup_context), staticmethod(_refuse)


class _Curvature(torch.autograd.Function):
    @staticmethod
    def forward(cotangents: Tensor, directions: Tensor, fields: Tensor, job: _Job) -> Tensor:
        return _like(job.curvature(_array(cotangents), _array(directions)), fields)

    setup_context = staticmethod(lambda ctx, inputs, output: None)
    backward, jvp, vmap = staticmethod(_refuse), staticmethod(_refuse), staticmethod(_Solve.vmap)


def _require_real(fields: Any) -> None:
    if not fields.is_floating_point():
        raise BenchError(f"A tensor of fields must hold real floating-point numbers, not {fields.dtype}.")


def _tensor_result(forward: Callable[[Any], Any], fields: Any) -> Any:
    result = forward(fields)
    if not isinstance(result, torch.Tensor) or result.is_complex():
        raise BenchError("With uses_torch, forward must return a real tensor; put complex parts on an axis.")
    return result


def _array(tensor: Any) -> Array:
    """A copy, so that later changes to the tensor cannot reach what a solver keeps."""
    return tensor.detach().to("cpu").to(torch.float64, copy=True).numpy()


def _like(values: Array, tensor: Any) -> Any:
    return torch.from_numpy(np.array(values)).to(tensor.dtype).to(tensor.device)
