"""A traced step, as nodes that never change their value."""

import enum
import itertools
import linecache
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from rnnc._core import Error

Shape = tuple[int, ...]
# A cell holds integers as f32.
LARGEST_INTEGER = 2**24


class Line(NamedTuple):
    file: str
    number: int
    function: str


class TraceError(Error):
    """The step does something that cannot be compiled."""


def with_lines(message: str, lines: Sequence[Line]) -> str:
    """`lines` are the user's own, outermost first."""
    for line in lines:
        text = linecache.getline(line.file, line.number).strip()
        message += f'\n  File "{line.file}", line {line.number}, in {line.function}' + (f"\n    {text}" if text else "")
    return message


class Kind(enum.IntEnum):
    """What a value depends on. That of an op is the greatest of its operands'."""

    CONSTANT = 0
    # Params, buffers and the tensors of closures, which hold for one call.
    FIXED = 1
    NOISE = 2
    # The step's input or state.
    BATCHED = 3


_serials = itertools.count()


class Node:
    """`op(*args, **kwargs)`, with nodes for the tensors. A node without an op is a tensor that the step is given."""

    def __init__(
        self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], shape: Sequence[int], dtype: torch.dtype
    ) -> None:
        self.op, self.args, self.kwargs = op, tuple(args), kwargs
        self.shape, self.dtype = tuple(shape), dtype
        self.operands = list(found_in((self.args, *kwargs.values()), Node))
        self.kind: Kind = max((operand.kind for operand in self.operands), default=Kind.CONSTANT)
        self.has_gradient: bool = (
            is_inexact(dtype) and self.op_name != "detach" and any(operand.has_gradient for operand in self.operands)
        )
        self.serial = next(_serials)
        self.lines: Sequence[Line] = ()
        # The op that the user called, where this is part of its decomposition.
        self.called = self.op_name
        self.name = ""

    @property
    def op_name(self) -> str:
        return name_of(self.op)

    def refuse(self, message: str) -> TraceError:
        return TraceError(with_lines(message, self.lines))


def name_of(op: Any) -> str:
    """Without the overload. Only ATen's ops go without their namespace."""
    if isinstance(op, torch._ops.OpOverload):
        return op._schema.name.removeprefix("aten::")
    return str(getattr(op, "__name__", ""))


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def found_in(argument: Any, kind: type) -> Iterator[Any]:
    if isinstance(argument, kind):
        yield argument
    elif isinstance(argument, list | tuple):
        for part in argument:
            yield from found_in(part, kind)


def replaced(argument: Any, kind: type | tuple[type, ...], replace: Callable[[Any], Any]) -> Any:
    if isinstance(argument, kind):
        return replace(argument)
    if isinstance(argument, list | tuple):
        return [replaced(part, kind, replace) for part in argument]
    if isinstance(argument, dict):
        return {key: replaced(part, kind, replace) for key, part in argument.items()}
    return argument


def ancestors(nodes: Iterable[Node], enters: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """These nodes and all that they depend on, in the order in which they were made."""
    found = set(nodes)
    pending = list(found)
    while pending:
        if enters(node := pending.pop()):
            fresh = set(node.operands) - found
            found |= fresh
            pending += fresh
    return sorted(found, key=lambda node: node.serial)


# The ops of the graph that ATen lacks, but for `noise.draw`.


def filled(shape: Shape, number: complex, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.full(shape, number, dtype=dtype, device=device)


def surrogate(value: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return value.detach() + (like - like.detach())


def spectrum(re: torch.Tensor, im: torch.Tensor, function: str, axis: int, length: int, part: int) -> torch.Tensor:
    """The real or the imaginary part of a Fourier transform, by its name in the language."""
    result = getattr(torch.fft, function)(re if function == "rfft" else torch.complex(re, im), length, axis)
    return torch.imag(result) if part else torch.real(result)


def shape_of(tensor: torch.Tensor) -> Shape:
    return tuple(tensor.shape)
