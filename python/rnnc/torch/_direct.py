"""A call on the CPU that nothing observes or differentiates goes straight to its program, past the dispatcher.

These functions give up if anything is unusual or wrong. The general way then copes, or explains.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from rnnc import _core
from rnnc.torch._kernels import RawTensor, Tensors
from rnnc.torch._programs import CPU, Programs, programs_of

_PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter))


def is_observed() -> bool:
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch._C._is_any_autocast_enabled()
        or torch.is_anomaly_enabled()
        or torch._C._autograd._profiler_enabled()
        or forward_ad._current_level >= 0
    )


def raw_tensors(tensors: Tensors, dtypes: Iterable[torch.dtype]) -> list[RawTensor | None] | None:
    if is_observed():
        return None
    tracks_gradients = torch.is_grad_enabled()
    raw: list[RawTensor | None] = []
    try:
        for tensor, dtype in zip(tensors, dtypes, strict=False):
            if tensor is None:
                raw.append(None)
                continue
            if type(tensor) not in _PLAIN_TYPES or (tracks_gradients and tensor.requires_grad):
                return None
            if tensor.dtype is not dtype or not tensor.is_cpu or not tensor.is_contiguous() or tensor.is_neg():
                return None
            address = tensor.data_ptr()
            if not address or address % dtype.itemsize:
                return None
            raw.append((address, tensor.shape))
    except RuntimeError:  # A tensor that has no memory of its own.
        return None
    return raw


@functools.lru_cache(256)
def blank(dtype: torch.dtype, *shape: int) -> Tensor:
    """It has one element. `torch.empty_like` of it is the quickest way to a new dense tensor."""
    return torch.empty((), dtype=dtype).expand(shape)


@functools.lru_cache(256)
def blank_results(programs: Programs, steps: int, batch: int) -> list[Tensor]:
    return [
        blank(dtype, *((steps, batch) if spec.per_step else (batch,)), *spec.shape)
        for spec, dtype in zip(programs.results, programs.result_dtypes, strict=True)
    ]


def size_of(programs: Programs, first_input: RawTensor | None) -> tuple[int, int] | None:
    """T and B."""
    if first_input is None or len(first_input[1]) != 2 + len(programs.arguments[programs.first_input].shape):
        return None
    return first_input[1][0], first_input[1][1]


def launch(
    programs: Programs, precision: str, steps: int, batch: int, raw: Sequence[RawTensor | None], results: Sequence[int]
) -> bool:
    program = programs.inference(CPU, precision, steps * batch)
    call = _core.RawCall(steps, batch, None, 0, 0, min(torch.get_num_threads(), _core.max_threads), 0)
    try:
        program.forward(call, raw, results)
    except _core.Error:
        return False
    return True


def run(programs: Programs, precision: str, arguments: Tensors) -> list[Tensor] | None:
    """As _ops.run without lengths."""
    raw = raw_tensors(arguments, programs.dtypes)
    if raw is None or (size := size_of(programs, raw[programs.first_input])) is None:
        return None
    steps, batch = size
    results = list(map(torch.empty_like, blank_results(programs, steps, batch)))
    return results if launch(programs, precision, steps, batch, raw, list(map(Tensor.data_ptr, results))) else None


class Stack(NamedTuple):
    """The layers of a drop-in. Each direction of each has a state of every width."""

    cells: Sequence[str]
    precision: str
    directions: int
    widths: Sequence[int]


def run_stack(stack: Stack, params: Tensors, x: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]] | None:
    """Addresses stand in for the views and stacks of the states, which would cost more than a small step."""
    raw: Any = raw_tensors([*params, x, *states], itertools.repeat(torch.float32))
    if raw is None or None in raw:
        return None
    cells, precision, directions, widths = stack
    below, *given = raw[len(params) :]
    (steps, batch, _), count = below[1], len(params) // len(cells)
    shapes = [(len(cells) * directions, batch, width) for width in widths]
    if given and [shape for _, shape in given] != shapes:
        return None
    finals = [torch.empty_like(blank(torch.float32, *shape)) for shape in shapes]
    for layer, cell in enumerate(cells):
        y = torch.empty_like(blank(torch.float32, steps, batch, directions * widths[0]))
        arguments, results = [*raw[layer * count : (layer + 1) * count], below], [y.data_ptr()]
        for place in range(layer * directions, (layer + 1) * directions):
            for i, width in enumerate(widths):
                offset = place * batch * width * torch.float32.itemsize
                arguments.append((given[i][0] + offset, (batch, width)) if given else None)
                results.append(finals[i].data_ptr() + offset)
        if not launch(programs_of(cell), precision, steps, batch, arguments, results):
            return None
        x, below = y, (results[0], y.shape)  # `x` keeps the next layer's input alive.
    return x, finals
