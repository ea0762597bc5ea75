"""Ops that read at most the shape of a tensor: those that fill one with a number, and the random ones."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from rnnc.torch.scan.graph import Kind, filled
from rnnc.torch.scan.noise import draw
from rnnc.torch.scan.views import Alias

if TYPE_CHECKING:
    from rnnc.torch.scan.recorder import Recorder

Rewrite = Callable[..., Any]


def _full(
    recorder: "Recorder", shape: Sequence[int], number: Any, dtype: Any = None, device: Any = None, **_: Any
) -> Any:
    with _disable_current_modes():
        tensor = torch.full(shape, number, dtype=dtype, device=device)
        args = [tuple(shape), number if tensor.is_floating_point() else tensor.new_full((), number).item()]
    return recorder.bind(tensor, Alias(recorder.node(filled, [*args, tensor.dtype, tensor.device], tensor)))


def _like(recorder: "Recorder", x: Tensor, shape: Sequence[int], number: Any, **options: Any) -> Any:
    return _full(recorder, shape, number, options.get("dtype") or x.dtype, options.get("device") or x.device)


def _fill(recorder: "Recorder", x: Tensor, value: Any = 0) -> Any:
    if isinstance(value, Tensor):
        return value.to(x).expand(x.shape).clone()
    return _like(recorder, x, x.shape, value)


def _fills(word: str, number: float) -> dict[str, Rewrite]:
    return {
        word: lambda recorder, shape, **options: _full(recorder, shape, number, **options),
        f"{word}_like": lambda recorder, x, **options: _like(recorder, x, x.shape, number, **options),
        f"new_{word}": lambda recorder, x, shape, **options: _like(recorder, x, shape, number, **options),
    }


def _noise(method: str) -> Rewrite:
    def fill(recorder: "Recorder", x: Tensor, *args: Any, **kwargs: Any) -> Any:
        with _disable_current_modes():
            stand_in = x.new_full(x.shape, 0.5 if x.is_floating_point() else 0)
        node = recorder.node(draw, [tuple(x.shape), x.dtype, x.device, method, args, kwargs], stand_in)
        node.kind = Kind.NOISE
        return recorder.bind(stand_in, Alias(node))

    return fill


def _bernoulli(recorder: "Recorder", x: Tensor, p: Any = 0.5, generator: Any = None) -> Any:
    if isinstance(p, Tensor):
        return (p.new_empty(x.shape).uniform_(generator=generator) < p).to(x.dtype)
    return _noise("bernoulli_")(recorder, x, p, generator=generator)


def _draws(word: str, fill: Callable[..., Tensor], default_type: torch.dtype | None = None) -> dict[str, Rewrite]:
    def fresh(_: Any, *args: Any, generator: Any = None, dtype: Any = None, device: Any = None, **__: Any) -> Tensor:
        return fill(torch.empty(args[-1], dtype=dtype or default_type, device=device), *args[:-1], generator=generator)

    def like(_: Any, x: Tensor, *args: Any, generator: Any = None, **options: Any) -> Tensor:
        return fill(torch.empty_like(x, **options), *args, generator=generator)

    return {word: fresh, f"{word}_like": like}


def _normal(_: Any, mean: Any, std: Any = 1.0, shape: Any = None, generator: Any = None, **options: Any) -> Any:
    if shape is not None:
        return torch.empty(shape, **options).normal_(mean, std, generator=generator)
    tensors = torch.broadcast_tensors(*[each for each in (mean, std) if isinstance(each, Tensor)])
    return (torch.empty_like(tensors[0]).normal_(generator=generator) * std + mean).detach()


def _multinomial(_: Any, p: Tensor, count: int, replacement: bool = False, generator: Any = None) -> Tensor:
    """A race of exponential clocks, as in PyTorch's own kernel."""
    p = p.detach()
    if replacement and count > 1:
        p = p.unsqueeze(-2).expand(*p.shape[:-1], count, -1)
    speeds = p / torch.empty_like(p).exponential_(generator=generator)
    if count == 1 or replacement:
        return speeds.argmax(-1, keepdim=count == 1)
    return speeds.topk(count).indices


def _dropout(_: Any, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = torch.empty_like(x).bernoulli_(1 - p)
    return x * kept * (1 / (1 - p) if p < 1 else 0), kept.bool()


# Each gives the new value of the tensor that it would fill.
RANDOM_FILLS: dict[str, Rewrite] = {
    **{
        method: _noise(method)
        for method in ("normal_", "uniform_", "exponential_", "random_", "cauchy_", "log_normal_", "geometric_")
    },
    "bernoulli_": _bernoulli,
}

FACTORIES: dict[str, Rewrite] = {
    **_fills("zeros", 0.0),
    **_fills("ones", 1.0),
    **_fills("empty", 0.0),
    "full": _full,
    "full_like": lambda recorder, x, number, **options: _like(recorder, x, x.shape, number, **options),
    "new_full": _like,
    "empty_strided": lambda recorder, shape, _, **options: _full(recorder, shape, 0.0, **options),
    "new_empty_strided": lambda recorder, x, shape, _, **options: _like(recorder, x, shape, 0, **options),
    "scalar_tensor": lambda recorder, number, dtype=None, **options: _full(
        recorder, (), number, dtype or torch.get_default_dtype(), **options
    ),
    "fill": _fill,
    "zero": _fill,
    **_draws("rand", Tensor.uniform_),
    **_draws("randn", Tensor.normal_),
    **_draws("randint", Tensor.random_, torch.int64),
    "normal": _normal,
    "bernoulli": lambda recorder, x, p=None, generator=None: _bernoulli(recorder, x, x if p is None else p, generator),
    "multinomial": _multinomial,
    "native_dropout": _dropout,
}
