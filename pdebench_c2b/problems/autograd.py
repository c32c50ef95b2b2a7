"""The bridge between torch and a `Linearization`, in both directions. It is imported only once torch is in use."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdebench_c2b.core.errors import BenchError, blamed_on
from pdebench_c2b.core.grid import Array
from pdebench_c2b.solvers.linearization import Linearization, LinearMap, jacobian_by_rows


def through(fields: Any, forward: LinearMap, linearized: Callable[[Array], Linearization]) -> Any:
    """`forward` of the tensor `fields`, on its device and in its precision, with the gradients of `linearized`."""
    _require_real(fields)
    needs_gradient = fields.requires_grad and torch.is_grad_enabled()
    return _Solve.apply(fields, SimpleNamespace(forward=forward, linearized=linearized, eager=needs_gradient))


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


class _Solve(torch.autograd.Function):
    """A solve. It leaves its `Linearization` in `job.linear`, at once if it is `eager` and otherwise on demand."""

    @staticmethod
    def forward(fields: Tensor, job: Any) -> Tensor:
        job.linear = functools.cache(functools.partial(job.linearized, array := _array(fields)))
        return _like(job.linear().value if job.eager else job.forward(array.copy()), fields)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.job = inputs[1]
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, cotangents: Tensor) -> tuple[Tensor, None]:
        gradient = _Product.apply(cotangents, ctx.job.linear(), True)
        return gradient + _NoCurvature.apply(
            *ctx.saved_tensors
        ) if torch.is_grad_enabled() else gradient, None

    @staticmethod
    def jvp(ctx: Any, directions: Tensor, _: None) -> Tensor:
        return _Product.apply(directions, ctx.job.linear(), False)

    @staticmethod
    def vmap(info: Any, axes: Any, fields: Tensor, job: Any) -> Any:
        raise BenchError(
            "forward cannot be mapped by vmap. It takes a batch already, so pass it the whole batch."
        )


class _Product(torch.autograd.Function):
    """J or its transpose, times `vectors`."""

    @staticmethod
    def forward(vectors: Tensor, linear: Linearization, transposed: bool) -> Tensor:
        return _like((linear.pull if transposed else linear.push)(_array(vectors)), vectors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        _, ctx.linear, ctx.transposed = inputs

    @staticmethod
    def backward(ctx: Any, vectors: Tensor) -> tuple[Tensor, None, None]:
        return _Product.apply(vectors, ctx.linear, not ctx.transposed), None, None

    @staticmethod
    def vmap(
        info: Any, axes: Any, vectors: Tensor, linear: Linearization, transposed: bool
    ) -> tuple[Tensor, int]:
        return _Product.apply(
            vectors.movedim(axes[0], 1), linear, transposed
        ), 1  # the mapped axis is the columns


class _NoCurvature(torch.autograd.Function):
    """A zero that stands for how J depends on the fields, so that a second derivative is refused and never wrong."""

    generate_vmap_rule = True

    @staticmethod
    def forward(fields: Tensor) -> Tensor:
        return torch.zeros_like(fields)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *vectors: Tensor) -> Any:
        raise BenchError(
            "forward has first derivatives only. Detach the gradient before you differentiate again."
        )

    jvp = backward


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
