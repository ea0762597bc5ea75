"""Drop-ins for torch.nn's RNN, GRU and LSTM. Each layer is one call of a generated cell."""

from typing import overload

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from rnnc.torch.layer_stack import LayerStack

Pair = tuple[Tensor, Tensor]


class _SingleState(LayerStack):
    @overload
    def forward(
        self, input: Tensor, hx: Tensor | None = None, reset: Tensor | None = None, initial: Tensor | None = None
    ) -> tuple[Tensor, Tensor]: ...

    @overload
    def forward(
        self,
        input: PackedSequence,
        hx: Tensor | None = None,
        reset: Tensor | None = None,
        initial: Tensor | None = None,
    ) -> tuple[PackedSequence, Tensor]: ...

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Tensor | None = None,
        reset: Tensor | None = None,
        initial: Tensor | None = None,
    ) -> tuple[Tensor | PackedSequence, Tensor]:
        for name, state in ("hx", hx), ("initial", initial):
            if state is not None and not isinstance(state, Tensor):
                raise TypeError(f"{name} must be one tensor, not a {type(state).__name__}")
        if reset is None and initial is None and self._is_torchs_turn():
            return super().forward(input, hx)  # type: ignore[no-any-return]
        y, (h,) = self._run(input, None if hx is None else [hx], reset, None if initial is None else [initial])
        return y, h


class RNN(_SingleState, torch.nn.RNN):
    """torch.nn.RNN, compiled by rnnc. It adds `precision`, as for rnnc.torch.Module, and to a call `reset`."""


class GRU(_SingleState, torch.nn.GRU):
    """torch.nn.GRU, compiled by rnnc. It adds `precision`, as for rnnc.torch.Module, and to a call `reset`."""


class LSTM(LayerStack, torch.nn.LSTM):
    """torch.nn.LSTM, compiled by rnnc. It adds `precision`, as for rnnc.torch.Module, and to a call `reset`."""

    @overload
    def forward(
        self, input: Tensor, hx: Pair | None = None, reset: Tensor | None = None, initial: Pair | None = None
    ) -> tuple[Tensor, Pair]: ...

    @overload
    def forward(
        self, input: PackedSequence, hx: Pair | None = None, reset: Tensor | None = None, initial: Pair | None = None
    ) -> tuple[PackedSequence, Pair]: ...

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Pair | None = None,
        reset: Tensor | None = None,
        initial: Pair | None = None,
    ) -> tuple[Tensor | PackedSequence, Pair]:
        if hx is not None and len(hx) != 2:
            raise RuntimeError("lstm expects two hidden states")
        if initial is not None and (isinstance(initial, Tensor) or len(initial) != 2):
            raise TypeError("initial must be a pair of tensors, as hx is")
        if reset is None and initial is None and self._is_torchs_turn():
            return torch.nn.LSTM.forward(self, input, hx)  # type: ignore[no-any-return]
        y, (h, c) = self._run(input, None if hx is None else [hx[0], hx[1]], reset, initial)
        return y, (h, c)
