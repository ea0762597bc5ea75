"""Drop-ins for torch.nn's RNN, GRU and LSTM. Each layer is one call of a generated cell."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, overload

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from rnnc.torch._dynamo import allow_tracing
from rnnc.torch._ops import keep_sign
from rnnc.torch.cell import Cell
from rnnc.torch.layer_source import DIRECTIONS, GATES, layer_source
from rnnc.torch.packing import Packing

Pair = tuple[Tensor, Tensor]


class _Form(NamedTuple):
    """The attributes that decide a module's cells."""

    mode: str
    input_size: int
    hidden_size: int
    num_layers: int
    bias: bool
    bidirectional: bool
    proj_size: int
    precision: str | None

    def source(self) -> str:
        return layer_source(self.mode, bias=self.bias, bidirectional=self.bidirectional, projects=self.proj_size > 0)

    def cells(self) -> list[Cell]:
        if self.mode not in GATES:
            raise ValueError(f"Unrecognized RNN mode: {self.mode}")
        if self.num_layers <= 0:
            raise ValueError("num_layers must be greater than zero")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")
        sizes = {"H": self.hidden_size, "P": self.proj_size} if self.proj_size else {"H": self.hidden_size}
        inner = (self.proj_size or self.hidden_size) * (2 if self.bidirectional else 1)
        widths = [self.input_size] + [inner] * (self.num_layers - 1)
        return [Cell(self.source(), sizes={"I": int(width), **sizes}, precision=self.precision) for width in widths]


def _torch_name(param: str, layer: int) -> str:
    direction, _, name = param.partition(".")
    return f"{name}_l{layer}{'' if direction == DIRECTIONS[0] else '_reverse'}"


# torch.nn's class, which follows this one among the bases, checks the arguments, and names and draws the parameters.
class _Recurrent(torch.nn.RNNBase):
    def __init__(self, *args: Any, precision: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._precision = precision
        self._take(self._form())
        allow_tracing(_Recurrent)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._take(self._form())
        allow_tracing(_Recurrent)

    def __setattr__(self, name: str, value: Any) -> None:
        # Here and not at the next call, since torch.compile cannot trace the making of a Cell.
        if name in _Form._fields and "_cells" in self.__dict__:
            self._take(self._form()._replace(**{name: value}))
        super().__setattr__(name, value)

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError("TorchScript cannot hold an rnnc layer; use torch.export")

    def _form(self) -> _Form:
        return _Form(*[getattr(self, name) for name in _Form._fields])

    def _take(self, form: _Form) -> None:
        self._cells = form.cells()
        self._directions = DIRECTIONS if form.bidirectional else DIRECTIONS[:1]
        self._state_widths = {"h": form.proj_size or form.hidden_size}
        if form.mode == "LSTM":
            self._state_widths["c"] = form.hidden_size
        self._param_names = [
            {spec.name: _torch_name(spec.name, layer) for spec in cell.signature.params}
            for layer, cell in enumerate(self._cells)
        ]

    @property
    def precision(self) -> str | None:
        """As for rnnc.torch.Module."""
        return self._precision

    @precision.setter
    def precision(self, value: str | None) -> None:
        self._precision = value

    @property
    def source(self) -> str:
        """The .rnn text of one layer."""
        return self._form().source()

    def flatten_parameters(self) -> None:
        """Does nothing: every call packs the weights, wherever they lie."""

    def extra_repr(self) -> str:
        precision = f", precision={self._precision!r}" if self._precision else ""
        return f"{super().extra_repr()}{precision}"

    def _layer_params(self, layer: int) -> dict[str, Tensor]:
        # By attribute and at each call, since parametrize, weight_norm and functional_call replace them.
        return {ours: getattr(self, theirs) for ours, theirs in self._param_names[layer].items()}

    def _check_input(self, x: Tensor, weight: Tensor) -> None:
        has_wrong_type = x.dtype != weight.dtype and not torch.is_autocast_enabled(x.device.type)
        if has_wrong_type or x.shape[-1] != self.input_size:
            # torch.nn's check has the words, but reads a list of the weights that only its own forward keeps fresh.
            self._init_flat_weights()
            self.check_input(x, None)
        if x.device != weight.device:
            raise RuntimeError(
                "Input and parameter tensors are not at the same device, "
                f"found input tensor at {x.device} and parameter tensor at {weight.device}"
            )

    def _batched_states(self, states: Sequence[Tensor], batch: int, is_batched: bool) -> Sequence[Tensor]:
        """Checks the caller's states, in torch.nn's words. Each comes back as [layers * directions, batch, width]."""
        is_pair, rank = self.mode == "LSTM", 3 if is_batched else 2
        if any(state.dim() != rank for state in states):
            ranks = ", ".join([f"{state.dim()}-D" for state in states])
            names, found = ("hx and cx", f"({ranks}) tensors") if is_pair else ("hx", f"{ranks} tensor")
            kind = "batched" if is_batched else "unbatched"
            raise RuntimeError(f"For {kind} {rank}-D input, {names} should also be {rank}-D but got {found}")
        if not is_batched:
            states = [state.unsqueeze(1) for state in states]
        for index, width in enumerate(self._state_widths.values()):
            expected = self.num_layers * len(self._directions), batch, width
            if states[index].shape != expected:
                name = f"hidden[{index}]" if is_pair else "hidden"
                raise RuntimeError(f"Expected {name} size {expected}, got {list(states[index].shape)}")
        return states

    def _drop(self, x: Tensor, packing: Packing | None) -> Tensor:
        if not (self.training and self.dropout):
            return x
        if packing is None:
            return functional.dropout(x, self.dropout)
        # Packed rows take the same random numbers as they do in torch.nn.
        return packing.pad(functional.dropout(packing.pack(x), self.dropout))

    def _run_layers(
        self, x: Tensor, states: Sequence[Tensor] | None, packing: Packing | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        lengths = None if packing is None else packing.lengths
        finals: dict[str, list[Tensor]] = {name: [] for name in self._state_widths}
        for layer, cell in enumerate(self._cells):
            params = self._layer_params(layer)
            if layer == 0:
                self._check_input(x, params[f"{DIRECTIONS[0]}.weight_ih"])
            else:
                x = self._drop(x, packing)
            initial = {
                f"{direction}.{name}": state[layer * len(self._directions) + index]
                for name, state in zip(self._state_widths, states or (), strict=False)
                for index, direction in enumerate(self._directions)
            }
            outputs, final = cell(params, {"x": x}, lengths=lengths, state=initial)
            x = outputs["y"]
            for name, parts in finals.items():
                parts.extend([final[f"{direction}.{name}"] for direction in self._directions])
        return x, [torch.stack(parts) for parts in finals.values()]

    def _run_packed(
        self, packed: PackedSequence, states: Sequence[Tensor] | None
    ) -> tuple[PackedSequence, list[Tensor]]:
        if packed.data.dim() != 2:
            raise RuntimeError(f"input must have 2 dimensions, got {packed.data.dim()}")
        packing = Packing(packed)
        if states is not None:
            if torch.compiler.is_compiling():
                # The batch's size may be data, which the traced code can only check when it runs.
                torch._check(packing.batch == states[0].shape[1])
            states = self._batched_states(states, packing.batch, is_batched=True)
        y, finals = self._run_layers(packing.pad(keep_sign(packed.data)), states, packing)
        return PackedSequence(packing.pack(y), *packed[1:]), finals

    def _run(
        self, x: Tensor | PackedSequence, states: Sequence[Tensor] | None
    ) -> tuple[Tensor | PackedSequence, list[Tensor]]:
        if states is not None:
            states = [keep_sign(state) for state in states]
        if isinstance(x, PackedSequence):
            return self._run_packed(x, states)
        x = keep_sign(x)
        if x.dim() not in (2, 3):
            name, found = ("RNN", f"{x.dim()}D tensor") if "RNN" in self.mode else (self.mode, f"{x.dim()}D")
            raise ValueError(f"{name}: Expected input to be 2D or 3D, got {found} instead")
        is_batched = x.dim() == 3
        if not is_batched:
            x = x.unsqueeze(1)
        elif self.batch_first:
            x = x.transpose(0, 1)
        if states is not None:
            states = self._batched_states(states, x.shape[1], is_batched)
        y, finals = self._run_layers(x, states)
        if not is_batched:
            return y.squeeze(1), [final.squeeze(1) for final in finals]
        return y.transpose(0, 1) if self.batch_first else y, finals


class _SingleState(_Recurrent):
    @overload
    def forward(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]: ...

    @overload
    def forward(self, input: PackedSequence, hx: Tensor | None = None) -> tuple[PackedSequence, Tensor]: ...

    def forward(
        self, input: Tensor | PackedSequence, hx: Tensor | None = None
    ) -> tuple[Tensor | PackedSequence, Tensor]:
        if hx is not None and not isinstance(hx, Tensor):
            raise TypeError(f"hx must be one tensor, not a {type(hx).__name__}")
        y, (h,) = self._run(input, None if hx is None else [hx])
        return y, h


class RNN(_SingleState, torch.nn.RNN):
    """torch.nn.RNN, compiled by rnnc. The added keyword `precision` is as for rnnc.torch.Module."""


class GRU(_SingleState, torch.nn.GRU):
    """torch.nn.GRU, compiled by rnnc. The added keyword `precision` is as for rnnc.torch.Module."""


class LSTM(_Recurrent, torch.nn.LSTM):
    """torch.nn.LSTM, compiled by rnnc. The added keyword `precision` is as for rnnc.torch.Module."""

    @overload
    def forward(self, input: Tensor, hx: Pair | None = None) -> tuple[Tensor, Pair]: ...

    @overload
    def forward(self, input: PackedSequence, hx: Pair | None = None) -> tuple[PackedSequence, Pair]: ...

    def forward(self, input: Tensor | PackedSequence, hx: Pair | None = None) -> tuple[Tensor | PackedSequence, Pair]:
        if hx is not None and len(hx) != 2:
            raise RuntimeError("lstm expects two hidden states")
        y, (h, c) = self._run(input, None if hx is None else [hx[0], hx[1]])
        return y, (h, c)
