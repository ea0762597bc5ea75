"""What the ops do: allocate with PyTorch, and hand the addresses and the stream to _core.RawProgram."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rnnc import _core
from rnnc.torch._programs import Programs, programs_of
from rnnc.torch._upload import upload

Tensors = Sequence[Tensor | None]
RawTensor = tuple[int, Sequence[int]]

_core.share_openmp_with(torch._C.__file__)


def first_input(programs: Programs, arguments: Tensors, lengths: Tensor | None) -> Tensor:
    """The input that gives T, B and the device, once it is known to be fit for that."""
    x, spec = arguments[programs.first_input], programs.arguments[programs.first_input]
    if x is None:
        raise _core.Error(f"input '{spec.name}' is missing")
    if x.ndim != 2 + len(spec.shape) or x.shape[2:] != spec.shape:
        needed = ", ".join(map(str, ("T", "B", *spec.shape)))
        hint = "; a single sequence or step still needs its axis of length 1" if x.ndim == 1 + len(spec.shape) else ""
        raise _core.Error(f"input '{spec.name}' has shape {list(x.shape)}, but the model needs [{needed}]{hint}")
    device = x.device
    for other, tensor in zip(programs.arguments, arguments, strict=True):
        if tensor is not None and tensor.device != device:
            raise _core.Error(f"{other.role} '{other.name}' is on {tensor.device}, but '{spec.name}' is on {device}")
    if lengths is not None and not lengths.is_cpu and lengths.device != device:
        raise _core.Error(f"'lengths' is on {lengths.device}, but '{spec.name}' is on {device}")
    return x


def saved_floats(program: _core.RawProgram, steps: int, batch: int) -> int:
    """With arithmetic alone, since under torch.compile the sizes may be symbols."""
    per_row, per_sequence, padding = program.saved_floats
    over_time = sum(floats * ((steps + period - 1) // period) for period, floats in per_row.items())
    return (over_time + per_sequence) * batch + padding


def dense_copy(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty(tensor.shape, dtype=dtype, device=tensor.device).copy_(tensor)


def _dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.dtype is dtype and tensor.is_contiguous():
        # PyTorch has zeros with no memory and views that are negated lazily, and resolves neither in a `Tensor?[]`.
        address = tensor.data_ptr()
        if address and address % dtype.itemsize == 0 and not tensor.is_neg():
            return tensor
    return dense_copy(tensor, dtype)


def _aligned(param: Tensor | None) -> Tensor | None:
    """A GPU's kernels load 16 bytes of a param at a time, and a view into a flat buffer may start anywhere."""
    return param if param is None or param.data_ptr() % 16 == 0 else dense_copy(param, torch.float32)


class _Call:
    """Gathers one call, and keeps alive the tensors that it makes."""

    def __init__(self, x: Tensor) -> None:
        self.device = x.device
        self.steps, self.batch = x.shape[:2]
        self._kept: list[Tensor] = []

    def raw(self, tensor: Tensor | None, dtype: torch.dtype = torch.float32) -> RawTensor | None:
        if tensor is None:
            return None
        self._kept.append(dense := _dense(tensor, dtype))
        return dense.data_ptr(), dense.shape

    def arguments(self, programs: Programs, arguments: Tensors) -> list[RawTensor | None]:
        if self.device.type == "cuda":
            count = len(programs.signature.params)
            arguments = [*map(_aligned, arguments[:count]), *arguments[count:]]
        return list(map(self.raw, arguments, programs.dtypes))

    def finish(self, program: _core.RawProgram, backward: bool, lengths: Tensor | None, saved: int) -> _core.RawCall:
        stream, threads = 0, min(torch.get_num_threads(), _core.max_threads)
        if self.device.type == "cuda":
            stream = torch.cuda.current_stream(self.device).cuda_stream
            if lengths is not None and lengths.is_cpu:
                lengths = _dense(lengths, torch.int64)
                _core.check_lengths(lengths.data_ptr(), self.steps, lengths.numel())
                lengths = upload(lengths, self.device, "'lengths'")
        size = program.workspace_bytes(backward, self.steps, self.batch, threads)
        self._kept.append(workspace := torch.empty(size, dtype=torch.uint8, device=self.device))
        raw_lengths = self.raw(lengths, torch.int64)
        return _core.RawCall(self.steps, self.batch, raw_lengths, saved, workspace.data_ptr(), threads, stream)


def empty_results(
    cell: str, precision: str, arguments: Tensors, lengths: Tensor | None, wanted: Sequence[int]
) -> list[Tensor]:
    """The outputs, the final states and, if any gradient is wanted, what is saved for `backward`."""
    programs = programs_of(cell)
    x = first_input(programs, arguments, lengths)
    steps, batch = x.shape[:2]
    shapes = [(steps, batch, *spec.shape) if spec.per_step else (batch, *spec.shape) for spec in programs.results]
    results = [x.new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, programs.result_dtypes, strict=True)]
    if wanted:
        count = saved_floats(programs.forward(x.device, precision, wanted), steps, batch)
        results.append(x.new_empty((count,), dtype=torch.float32))
    return results


def forward(
    cell: str, precision: str, arguments: Tensors, lengths: Tensor | None, wanted: Sequence[int]
) -> list[Tensor]:
    results = empty_results(cell, precision, arguments, lengths, wanted)
    programs = programs_of(cell)
    call = _Call(arguments[programs.first_input])  # type: ignore[arg-type]
    if wanted:
        program = programs.forward(call.device, precision, wanted)
    else:
        program = programs.inference(call.device, precision, call.steps * call.batch)
    addresses = [result.data_ptr() for result in results]
    saved = addresses.pop() if wanted else 0
    raw_arguments = call.arguments(programs, arguments)
    program.forward(call.finish(program, False, lengths, saved), raw_arguments, addresses)
    return results


def gradient_shapes(programs: Programs, wanted: Sequence[int], steps: int, batch: int) -> list[tuple[int, ...]]:
    leading = {"param": (), "input": (steps, batch), "static": (batch,), "state": (batch,)}
    return [(*leading[programs.arguments[i].role], *programs.arguments[i].shape) for i in wanted]


def empty_gradients(
    cell: str, precision: str, arguments: Tensors, lengths: Tensor | None, wanted: Sequence[int], *_: object
) -> list[Tensor]:
    """The gradient by each wanted argument, from the arguments of `backward`."""
    programs = programs_of(cell)
    x = first_input(programs, arguments, lengths)
    return [x.new_empty(shape, dtype=torch.float32) for shape in gradient_shapes(programs, wanted, *x.shape[:2])]


def backward(
    cell: str,
    precision: str,
    arguments: Tensors,
    lengths: Tensor | None,
    wanted: Sequence[int],
    saved: Tensor,
    seeds: Tensors,
) -> list[Tensor]:
    """`seeds` has the gradient by each result, or None."""
    gradients = empty_gradients(cell, precision, arguments, lengths, wanted)
    programs = programs_of(cell)
    call = _Call(arguments[programs.first_input])  # type: ignore[arg-type]
    used = [i for i, seed in enumerate(seeds) if seed is not None]
    program = programs.backward(call.device, precision, wanted, used)
    saved = _dense(saved, torch.float32)
    if saved.numel() != saved_floats(program, call.steps, call.batch):
        raise _core.Error("what was saved for this backward call comes from another forward call")
    if any(tensor is not None and tensor.device != call.device for tensor in (saved, *seeds)):
        raise _core.Error(f"the gradients by the results must be on {call.device}")
    places: list[RawTensor | None] = [None] * len(arguments)
    for i, gradient in zip(wanted, gradients, strict=True):
        places[i] = gradient.data_ptr(), gradient.shape
    raw_arguments, raw_seeds = call.arguments(programs, arguments), list(map(call.raw, seeds))
    program.backward(call.finish(program, True, lengths, saved.data_ptr()), raw_arguments, raw_seeds, places)
    return gradients
