"""`_kernels.forward` and `backward` for plain CPU tensors that nothing observes. As in `_direct`, they may give up."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rnnc import _core
from rnnc.torch import _direct, _memory
from rnnc.torch._kernels import Tensors, gradient_shapes, saved_floats
from rnnc.torch._programs import CPU, Programs, programs_of


class _Pass:
    """What forward calls of one kind and size have in common, or with `used` backward ones."""

    def __init__(
        self, programs: Programs, precision: str, wanted: tuple[int, ...], used: tuple[int, ...] | None, *size: int
    ) -> None:
        self._steps, self._batch, self._threads = steps, batch, _ = size
        if used is None:
            self.program = programs.forward(CPU, precision, wanted)
            self.blanks = _direct.blank_results(programs, steps, batch)
        else:
            self.program = programs.backward(CPU, precision, wanted, used)
            shapes = gradient_shapes(programs, wanted, steps, batch)
            self.blanks = [_direct.blank(torch.float32, *shape) for shape in shapes]
        self.saved_floats = saved_floats(self.program, steps, batch)
        self._workspace_floats = -(-self.program.workspace_bytes(used is not None, *size) // 4)

    def run(self, method: Any, lengths: Any, saved: int, *tensors: Any) -> bool:
        workspace = _memory.floats(self._workspace_floats)
        try:
            method(
                _core.RawCall(self._steps, self._batch, lengths, saved, workspace.data_ptr(), self._threads, 0),
                *tensors,
            )
        except _core.Error:
            return False
        return True


_pass_of = functools.lru_cache(256)(_Pass)


def _begin(
    cell: str, precision: str, arguments: Tensors, lengths: Tensor | None, wanted: tuple[int, ...], used: Any
) -> tuple[_Pass, Any] | None:
    """With the raw lengths and arguments."""
    programs = programs_of(cell)
    raw = (
        None
        if torch.compiler.is_compiling()
        else _direct.raw_tensors([lengths, *arguments], [torch.int64, *programs.dtypes])
    )
    if raw is None or (size := _direct.size_of(programs, raw[1 + programs.first_input])) is None:
        return None
    return _pass_of(programs, precision, wanted, used, *size, min(torch.get_num_threads(), _core.max_threads)), raw


def forward(
    cell: str, precision: str, arguments: Tensors, lengths: Tensor | None, wanted: tuple[int, ...]
) -> list[Tensor] | None:
    if not (begun := _begin(cell, precision, arguments, lengths, wanted, None)):
        return None
    call, (raw_lengths, *raw) = begun
    results, saved = list(map(torch.empty_like, call.blanks)), _memory.floats(call.saved_floats)
    has_run = call.run(call.program.forward, raw_lengths, saved.data_ptr(), raw, list(map(Tensor.data_ptr, results)))
    return [*results, saved] if has_run else None


def backward(
    cell: str,
    precision: str,
    arguments: Tensors,
    lengths: Tensor | None,
    wanted: tuple[int, ...],
    saved: Tensor,
    seeds: Sequence[Tensor | None],
) -> list[Tensor] | None:
    used = tuple([i for i, seed in enumerate(seeds) if seed is not None])
    if not (begun := _begin(cell, precision, arguments, lengths, wanted, used)):
        return None
    call, (raw_lengths, *raw) = begun
    # The gradient of a sum or a mean is a broadcast.
    seeds = [seed if seed is None else seed.contiguous() for seed in seeds]
    given: Any = _direct.raw_tensors([saved, *seeds], itertools.repeat(torch.float32))
    if given is None or given[0][1] != (call.saved_floats,):
        return None
    gradients = list(map(torch.empty_like, call.blanks))
    places: list[Any] = [None] * len(raw)
    for i, gradient in zip(wanted, gradients, strict=True):
        places[i] = gradient.data_ptr(), gradient.shape
    return gradients if call.run(call.program.backward, raw_lengths, given[0][0], raw, given[1:], places) else None
