"""Ops of a step's values in terms of those that have rules.

These stand where PyTorch has no decomposition, or one that is slower in a cell or has another gradient at a kink.
A rewrite that returns NotImplemented leaves the op as it is.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rnnc.torch.scan.indexing import INDEXING
from rnnc.torch.scan.linear_algebra import LINEAR_ALGEBRA
from rnnc.torch.scan.special import SPECIAL

aten = torch.ops.aten
Axes = int | list[int] | None


def _added(product: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def rewrite(_: Any, bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        result = product(a, b) if alpha == 1 else product(a, b) * alpha
        return result.add(bias, alpha=beta) if beta else result

    return rewrite


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, trailing: int = 0) -> Tensor:
    if weight is not None:
        x = x * weight.reshape(*weight.shape, *[1] * trailing)
    return x if bias is None else x + bias.reshape(*bias.shape, *[1] * trailing)


def _convolution(_: Any, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    if bias is None:
        return NotImplemented
    return _affine(aten.convolution(x, weight, None, *options), None, bias, x.ndim - 2)


def _normalized(rows: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    variance, mean = torch.var_mean(rows, -1, correction=0)
    return aten.layer_norm(rows, rows.shape[-1:], None, None, eps), mean, (variance + eps).rsqrt()


def _layer_norm(_: Any, x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    y, *moments = _normalized(x.flatten(-len(shape)), eps)
    kept = [*x.shape[: -len(shape)], *[1] * len(shape)]
    return _affine(y.view(x.shape), weight, bias), *(moment.view(kept) for moment in moments)


def _bare_layer_norm(
    _: Any, x: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *__: Any
) -> Any:
    is_bare = weight is None and bias is None and len(shape) == 1
    return NotImplemented if is_bare else _layer_norm(_, x, shape, weight, bias, eps)[0]


def _group_norm(_: Any, x: Tensor, weight: Any, bias: Any, *sizes: Any) -> tuple[Tensor, ...]:
    *_, groups, eps = sizes
    y, mean, scale = _normalized(x.reshape(x.shape[0], groups, -1), eps)
    return _affine(y.view(x.shape), weight, bias, x.ndim - 2), mean, scale


def _batch_norm(recorder: Any, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Any:
    is_training, _, eps = options
    if is_training and mean is not None:
        raise recorder.refuse("in training mode this norm updates its running statistics, which mixes the batch")
    if is_training:
        variance, mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
    scale = (variance + eps).rsqrt()
    centred = _affine(x, None, -mean, x.ndim - 2)
    return _affine(centred, scale if weight is None else scale * weight, bias, x.ndim - 2), mean, scale


def _variance(_: Any, x: Tensor, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    squares = (x - x.mean(dim, keepdim=True)).abs().square() if x.is_complex() else (x - x.mean(dim, keepdim=True)) ** 2
    total = squares.sum(dim, keepdim=keepdim)
    return total / max(x.numel() // total.numel() - (1 if correction is None else correction), 0)


def _root(x: Tensor, order: float = 2) -> Tensor:
    """With PyTorch's slope of 0 for a norm or a deviation of 0."""
    return torch.where(x == 0, 0, torch.where(x == 0, 1, x) ** (1 / order))


def _norm(_: Any, x: Tensor, order: float = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    x = x.to(dtype or x.dtype)
    if math.isinf(order):
        return (torch.amax if order > 0 else torch.amin)(x.abs(), dim or (), keepdim)
    if order in (0, 1):
        return (x.abs() if order else (x != 0).to(x.real.dtype)).sum(dim, keepdim)
    return _root(((x if order == 2 and not x.is_complex() else x.abs()) ** order).sum(dim, keepdim), order)


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def rewrite(_: Any, x: Tensor, dim: Axes = None, correction: Any = None, keepdim: bool = False) -> Any:
        return spread(x, dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)

    return rewrite


def _logical(fold: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda _, x, dim=None, keepdim=False: fold(x.bool(), () if dim is None else dim, keepdim)


def _cat(_: Any, parts: Sequence[Tensor], axis: int = 0) -> Any:
    filled = [part for part in parts if part.numel()]
    return torch.cat(filled, axis) if 0 < len(filled) < len(parts) else NotImplemented


def _roll(_: Any, x: Tensor, shifts: Sequence[int], axes: Sequence[int] = ()) -> Tensor:
    if not axes:
        return x.flatten().roll(shifts, 0).view(x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        shift %= x.shape[axis]
        x = torch.cat(x.split([x.shape[axis] - shift, shift], axis)[::-1], axis)
    return x


def _max_pool(rank: int) -> Callable[..., Any]:
    def rewrite(recorder: Any, x: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
        """The indices stay an op without a rule."""
        values = getattr(aten, f"max_pool{rank}d")(x, *options)
        return values, recorder.opaque(getattr(aten, f"max_pool{rank}d_with_indices").default, x, *options)[1]

    return rewrite


def _adaptive_max_pool(recorder: Any, x: Tensor, lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
    values = x
    for axis, count in zip((-1, -2), lengths[::-1], strict=True):
        length = x.shape[axis]
        bounds = [(part * length // count, math.ceil((part + 1) * length / count)) for part in range(count)]
        values = torch.stack([values.narrow(axis, a, b - a).max(axis).values for a, b in bounds], axis)
    return values, recorder.opaque(aten.adaptive_max_pool2d.default, x, lengths)[1]


def _trilinear(_: Any, a: Tensor, b: Tensor, c: Tensor, *axes: Any) -> Any:
    is_bilinear = [list(each) for each in axes[:4]] == [[1, 3], [0], [1, 2], [2, 3]]
    return (torch.einsum("bj,oij->boi", c, b) @ a[:, :, None])[:, :, 0] if is_bilinear else NotImplemented


REWRITES: dict[str, Callable[..., Any]] = {
    **INDEXING,
    **LINEAR_ALGEBRA,
    **SPECIAL,
    "addmm": _added(torch.mm),
    "_sparse_addmm": _added(torch.mm),
    "addmv": _added(torch.mv),
    "addr": _added(torch.outer),
    "baddbmm": _added(torch.bmm),
    "addbmm": _added(lambda a, b: torch.bmm(a, b).sum(0)),
    "mm": lambda _, a, b: torch.bmm(a[None], b[None]).squeeze(0),
    "mv": lambda _, a, b: torch.mm(a, b[:, None]).squeeze(1),
    "dot": lambda _, a, b: (a * b).sum(),
    "_trilinear": _trilinear,
    "_cdist_forward": lambda _, a, b, order, mode: _norm(_, a.unsqueeze(-2) - b.unsqueeze(-3), order, -1),
    "convolution": _convolution,
    "native_layer_norm": _layer_norm,
    "layer_norm": _bare_layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "var": _variance,
    "std": lambda _, *args, **kwargs: _root(_variance(_, *args, **kwargs)),
    "var_mean": _with_mean(torch.var),
    "std_mean": _with_mean(torch.std),
    "linalg_vector_norm": _norm,
    "norm": lambda _, x, order=2, *args, **kwargs: _norm(_, x, 2 if order is None else order, *args, **kwargs),
    "any": _logical(torch.amax),
    "all": _logical(torch.amin),
    "cat": _cat,
    "stack": lambda _, parts, axis=0: torch.cat([part.unsqueeze(axis) for part in parts], axis),
    "fmax": lambda _, a, b: torch.where((a >= b) | b.isnan(), a, b),
    "fmin": lambda _, a, b: torch.where((a <= b) | b.isnan(), a, b),
    "roll": _roll,
    "copy": lambda _, x, source, *__: source.to(x).expand(x.shape).clone(),
    "select_scatter": lambda _, x, part, axis, index: x.slice_scatter(
        part.unsqueeze(axis), axis, index, index + 1 or None
    ),
    "masked_fill": lambda _, x, mask, value: torch.where(mask, value, x).to(x.dtype),
    "log_sigmoid_forward": lambda _, x: (aten.log_sigmoid(x), torch.exp(-x.abs())),
    "_prelu_kernel": lambda _, x, slope: torch.where(x > 0, x, slope * x),
    "adaptive_max_pool2d": _adaptive_max_pool,
    "max_pool2d_with_indices": _max_pool(2),
    "max_pool3d_with_indices": _max_pool(3),
}
