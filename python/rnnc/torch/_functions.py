"""The element-wise functions of the rnn dialect in PyTorch's ops, with the same limits and the same slopes at kinks."""

import operator
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

# A gate is exactly 0 here, even in f64. At minus infinity, PyTorch's gated functions give NaN.
_CLOSED = -1e4


def _softplus(v: Tensor) -> Tensor:
    return functional.softplus(v, threshold=40)  # The usual threshold is too early for f64.


def _expm1(v: Tensor) -> Tensor:
    return torch.tanh(v / 2) * (torch.exp(v) + 1) if torch._C._is_tracing() else torch.expm1(v)  # ONNX lacks it.


def _surrogate(v: Tensor, like: Tensor) -> Tensor:
    like = torch.where(torch.isfinite(like), like, 0.0)
    return v.detach() + (like - like.detach())


def _comparison(holds: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: holds(a, b).to(a.dtype)


_OWN: dict[str, Callable[..., Tensor]] = {
    "softplus": _softplus,
    "log_sigmoid": lambda v: -_softplus(-v),
    "silu": lambda v: functional.silu(v.clamp(min=_CLOSED)),
    "gelu": lambda v: functional.gelu(v.clamp(min=_CLOSED)),
    "expm1": _expm1,
    "isnan": lambda v: torch.isnan(v).to(v.dtype),
    "floor": lambda v: torch.floor(v.detach()),
    "round": lambda v: torch.round(v.detach()),
    "stop_grad": lambda v: v.detach(),
    "surrogate": _surrogate,
    "min": torch.minimum,
    "max": torch.maximum,
    "where": lambda c, a, b: torch.where(c != 0, a, b),
    **{name: _comparison(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
}


def function_named(name: str) -> Callable[..., Tensor]:
    """Any that is not listed is PyTorch's of that name."""
    return _OWN.get(name) or getattr(torch, name)
