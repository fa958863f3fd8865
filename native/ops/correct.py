"""Correct operators in Python, as people write them. No smoke may find fault with one."""

import typing

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.library import custom_op

Tensors = typing.List[Tensor]  # noqa: UP006 (torch 2.4 infers no schema from list[Tensor])


@custom_op("correct::twice", mutates_args=())
def twice(x: Tensor) -> Tensor:
    return x * 2


@custom_op("correct::lerp", mutates_args=())
def lerp(a: Tensor, b: Tensor, weight: float) -> Tensor:
    return a + (b - a) * weight


@custom_op("correct::swish", mutates_args=())
def swish(x: Tensor) -> Tensor:
    return x * torch.sigmoid(x)


def _save_input(
    ctx: torch.autograd.function.FunctionCtx, inputs: tuple[Tensor], output: Tensor
) -> None:
    ctx.save_for_backward(*inputs)


def _swish_backward(ctx: torch.autograd.function.FunctionCtx, grad: Tensor) -> Tensor:
    (x,) = ctx.saved_tensors
    gate = torch.sigmoid(x)
    return grad * (gate * (1 + x * (1 - gate))).conj()


swish.register_fake(torch.empty_like)
swish.register_autograd(_swish_backward, setup_context=_save_input)


@custom_op("correct::rms_norm", mutates_args=())
def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight


@rms_norm.register_fake
def _(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    # The first product decides the strides where `x` is expanded.
    return x * x.new_empty((*x.shape[:-1], 1) if x.dim() else ()) * weight


@custom_op("correct::linear_relu", mutates_args=())
def linear_relu(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.relu(F.linear(x, weight, bias))


@custom_op("correct::scaled_softmax", mutates_args=())
def scaled_softmax(x: Tensor, scale: float, dim: int = -1) -> Tensor:
    return torch.softmax(x * scale, dim)


@custom_op("correct::clip", mutates_args=())
def clip(x: Tensor, low: float, high: float) -> Tensor:
    if low > high:
        raise ValueError(f"low ({low}) must not exceed high ({high})")
    return x.clamp(low, high)


@custom_op("correct::accumulate", mutates_args=("total",))
def accumulate(total: Tensor, x: Tensor, alpha: float = 1.0) -> None:
    total.add_(x, alpha=alpha)


@custom_op("correct::masked_mean", mutates_args=())
def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, x, 0).sum() / mask.sum().clamp(min=1)


@custom_op("correct::pick_rows", mutates_args=())
def pick_rows(table: Tensor, index: Tensor) -> Tensor:
    if table.dim() != 2:
        raise ValueError(f"table must be a matrix, but has {table.dim()} dimensions")
    return table.index_select(0, index)


@custom_op("correct::moments", mutates_args=())
def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = x.mean()
    return mean, (x - mean).square().mean()


@custom_op("correct::join", mutates_args=())
def join(parts: Tensors, dim: int = 0) -> Tensor:
    return torch.cat(parts, dim)


# The older way to register one.
_library = torch.library.Library("correct", "FRAGMENT")
_library.define("squared_distance(Tensor a, Tensor b) -> Tensor")
_library.impl("squared_distance", lambda a, b: (a - b).square().sum(), "CompositeImplicitAutograd")
