"""Drop-ins for torch.nn's RNN, GRU and LSTM. Each layer is one call of a generated cell."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, overload

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from rnnc.torch import _direct
from rnnc.torch._dynamo import allow_tracing
from rnnc.torch._ops import keep_sign
from rnnc.torch._slow_path import SlowPathWarning, is_exporting_onnx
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

    def source(self, resets: bool = False) -> str:
        projects = self.proj_size > 0
        return layer_source(
            self.mode, bias=self.bias, bidirectional=self.bidirectional, projects=projects, resets=resets
        )

    def cells(self, resets: bool) -> list[Cell]:
        if self.mode not in GATES:
            raise ValueError(f"Unrecognized RNN mode: {self.mode}")
        if self.num_layers <= 0:
            raise ValueError("num_layers must be greater than zero")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")
        sizes = {"H": self.hidden_size, "P": self.proj_size} if self.proj_size else {"H": self.hidden_size}
        inner = (self.proj_size or self.hidden_size) * (2 if self.bidirectional else 1)
        widths = [self.input_size] + [inner] * (self.num_layers - 1)
        return [Cell(self.source(resets), {"I": int(width), **sizes}, self.precision) for width in widths]


class _Batch(NamedTuple):
    """What a padded batch has besides its input. Each state is [layers * directions, B, width]."""

    lengths: Tensor | None
    states: Sequence[Tensor]
    reset: Tensor | None
    initial: Sequence[Tensor]

    def resets_by_direction(self, count: int, dtype: torch.dtype) -> list[Tensor]:
        """Going back, an episode begins at the step before a reset."""
        if self.reset is None:
            return []
        resets = [self.reset]
        if count == 2:
            later = torch.cat([self.reset[1:], torch.zeros_like(self.reset[:1])])
            if self.lengths is not None:
                steps = torch.arange(1, later.shape[0] + 1, device=later.device)
                later = later & (steps[:, None] < self.lengths.to(later.device))
            resets.append(later)
        return [reset[..., None].to(dtype) for reset in resets]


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
        if name == "qconfig" and self._precision != "int8":
            # All that torch.ao.quantization does to a class that it does not know.
            warnings.warn(
                f"torch.ao.quantization leaves rnnc.torch.{type(self).__name__} as it is: "
                "for int8 inference, set its precision to 'int8'",
                stacklevel=2,
            )
        super().__setattr__(name, value)

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError("torch.jit.script cannot compile an rnnc layer; use torch.export or torch.jit.trace")

    def _form(self) -> _Form:
        return _Form(*[getattr(self, name) for name in _Form._fields])

    def _take(self, form: _Form) -> None:
        self._cells, self._resetting_cells = form.cells(resets=False), form.cells(resets=True)
        self._directions = DIRECTIONS if form.bidirectional else DIRECTIONS[:1]
        self._state_widths = {"h": form.proj_size or form.hidden_size}
        if form.mode == "LSTM":
            self._state_widths["c"] = form.hidden_size
        self._param_names = [
            {spec.name: _torch_name(spec.name, layer) for spec in cell.signature.params}
            for layer, cell in enumerate(self._cells)
        ]
        widths = tuple(self._state_widths.values())
        self._stack = _direct.Stack(
            [cell.key for cell in self._cells], form.precision or "f32", len(self._directions), widths
        )
        self._all_param_names = [name for names in self._param_names for name in names.values()]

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
        """Does nothing: every call reads the weights anew, wherever they lie."""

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

    def _initial_states(
        self, initial: Sequence[Tensor] | None, x: Tensor, batch: int, is_batched: bool
    ) -> list[Tensor]:
        """What a reset goes back to, in the form of the batched states."""
        states = []
        for index, width in enumerate(self._state_widths.values()):
            shape = [self.num_layers * len(self._directions), batch, width]
            given = x.new_zeros(()) if initial is None else keep_sign(initial[index])
            placed = given.unsqueeze(1) if not is_batched and given.dim() == 2 else given
            if placed.dim() > 3 or any(
                n != 1 and n != m for n, m in zip(placed.shape[::-1], shape[::-1], strict=False)
            ):
                needed = shape if is_batched else shape[::2]
                raise RuntimeError(f"initial has size {list(given.shape)}, which does not broadcast to hx's {needed}")
            states.append(placed.expand(shape))
        return states

    def _batch(
        self,
        x: Tensor,
        size: int,
        is_batched: bool,
        states: Sequence[Tensor] | None,
        reset: Tensor | None,
        initial: Sequence[Tensor] | None,
    ) -> _Batch:
        restarts = [] if reset is None and initial is None else self._initial_states(initial, x, size, is_batched)
        if states is not None:
            return _Batch(None, self._batched_states(states, size, is_batched), reset, restarts)
        return _Batch(None, () if initial is None else restarts, reset, restarts)

    def _drop(self, inputs: list[Tensor], packing: Packing | None) -> list[Tensor]:
        if not (self.training and self.dropout):
            return inputs
        if packing is None:
            return [functional.dropout(inputs[0], self.dropout)]
        # Packed rows take the same random numbers as they do in torch.nn.
        return packing.pad(functional.dropout(packing.pack(inputs), self.dropout))

    def _run_layer(
        self, layer: int, params: dict[str, Tensor], x: Tensor, batch: _Batch
    ) -> tuple[Tensor, dict[str, Tensor]]:
        inputs, state = {"x": x}, {}
        resets = batch.resets_by_direction(len(self._directions), x.dtype)
        for index, direction in enumerate(self._directions):
            place = layer * len(self._directions) + index
            for name, whole in zip(self._state_widths, batch.states, strict=False):
                state[f"{direction}.{name}"] = whole[place]
            if resets:
                inputs[f"{direction}_reset"] = resets[index]
                for name, whole in zip(self._state_widths, batch.initial, strict=True):
                    inputs[f"{direction}_initial_{name}"] = whole[place]
        outputs, final = (self._resetting_cells if resets else self._cells)[layer](params, inputs, batch.lengths, state)
        return outputs["y"], final

    def _run_layers(
        self, inputs: list[Tensor], batches: list[_Batch], packing: Packing | None = None
    ) -> tuple[list[Tensor], list[list[Tensor]]]:
        """Each batch's output, and each batch's final states."""
        finals: list[list[dict[str, Tensor]]] = [[] for _ in batches]
        for layer in range(self.num_layers):
            params = self._layer_params(layer)
            if layer == 0:
                self._check_input(inputs[0], params[f"{DIRECTIONS[0]}.weight_ih"])
            else:
                inputs = self._drop(inputs, packing)
            for i, batch in enumerate(batches):
                inputs[i], final = self._run_layer(layer, params, inputs[i], batch)
                finals[i].append(final)
        return inputs, [
            [
                torch.stack([final[f"{way}.{name}"] for final in each for way in self._directions])
                for name in self._state_widths
            ]
            for each in finals
        ]

    def _run_packed(
        self,
        packed: PackedSequence,
        states: Sequence[Tensor] | None,
        reset: Tensor | None,
        initial: Sequence[Tensor] | None,
    ) -> tuple[PackedSequence, list[Tensor]]:
        if packed.data.dim() != 2:
            raise RuntimeError(f"input must have 2 dimensions, got {packed.data.dim()}")
        packing = Packing(packed)
        if states is not None and torch.compiler.is_compiling():
            # The batch's size may be data, which the traced code can only check when it runs.
            torch._check(packing.batch == states[0].shape[1])
        if reset is not None:
            reset = self._checked_reset(reset, packed.data, (packing.steps, packing.batch))
        whole = self._batch(packed.data, packing.batch, True, states, reset, initial)
        inputs = packing.pad(keep_sign(packed.data))
        starts, restarts = ([packing.split(state) for state in each] for each in (whole.states, whole.initial))
        resets = None if reset is None else packing.split(reset)
        batches = [
            _Batch(
                packing.lengths[i],
                [parts[i] for parts in starts],
                None if resets is None else resets[i][: x.shape[0]],
                [parts[i] for parts in restarts],
            )
            for i, x in enumerate(inputs)
        ]
        outputs, finals = self._run_layers(inputs, batches, packing)
        joined = [packing.join(parts) for parts in zip(*finals, strict=True)]
        return PackedSequence(packing.pack(outputs), *packed[1:]), joined

    def _checked_reset(self, reset: Tensor, x: Tensor, shape: Sequence[int]) -> Tensor:
        """`shape` is [T, B] or [T]. It comes back as [T, B]."""
        if not isinstance(reset, Tensor) or reset.dtype is not torch.bool:
            raise TypeError(f"reset must be a tensor of bools, not {getattr(reset, 'dtype', type(reset).__name__)}")
        is_turned = self.batch_first and len(shape) == 2
        needed = list(shape[::-1] if is_turned else shape)
        if list(reset.shape) != needed:
            axes = "[B, T], since batch_first is set" if is_turned else "[T, B]" if len(shape) == 2 else "[T]"
            raise RuntimeError(f"reset has size {list(reset.shape)}, but must be {needed}: {axes}")
        return (reset.t() if is_turned else reset if len(shape) == 2 else reset[:, None]).to(x.device)

    def _run_directly(self, x: Tensor, states: Sequence[Tensor] | None) -> tuple[Tensor, list[Tensor]] | None:
        if x.dim() != 3 or (self.training and self.dropout):
            return None
        # A computed weight is not among them, and so is not computed twice.
        params = list(map(self._parameters.get, self._all_param_names))
        results = _direct.run_stack(self._stack, params, x.transpose(0, 1) if self.batch_first else x, states or ())
        return (results[0].transpose(0, 1), results[1]) if results and self.batch_first else results

    def _run(
        self,
        x: Tensor | PackedSequence,
        states: Sequence[Tensor] | None,
        reset: Tensor | None,
        initial: Sequence[Tensor] | None,
    ) -> tuple[Tensor | PackedSequence, list[Tensor]]:
        is_plain = reset is None and initial is None and type(x) is Tensor and not torch.compiler.is_compiling()
        if is_plain and (results := self._run_directly(x, states)):  # type: ignore[arg-type]
            return results
        if states is not None:
            states = [keep_sign(state) for state in states]
        if isinstance(x, PackedSequence):
            return self._run_packed(x, states, reset, initial)
        x = keep_sign(x)
        if x.dim() not in (2, 3):
            name, found = ("RNN", f"{x.dim()}D tensor") if "RNN" in self.mode else (self.mode, f"{x.dim()}D")
            raise ValueError(f"{name}: Expected input to be 2D or 3D, got {found} instead")
        is_batched = x.dim() == 3
        if not is_batched:
            x = x.unsqueeze(1)
        elif self.batch_first:
            x = x.transpose(0, 1)
        if reset is not None:
            reset = self._checked_reset(reset, x, x.shape[: 2 if is_batched else 1])
        (y,), (finals,) = self._run_layers([x], [self._batch(x, x.shape[1], is_batched, states, reset, initial)])
        if not is_batched:
            return y.squeeze(1), [final.squeeze(1) for final in finals]
        return y.transpose(0, 1) if self.batch_first else y, finals

    def _is_torchs_turn(self) -> bool:
        """A trace gets torch.nn's own op, which takes any T and exports as one ONNX node."""
        if torch.compiler.is_dynamo_compiling():
            return False
        if not torch._C._is_tracing():
            return torch.compiler.is_compiling() and is_exporting_onnx()
        if not is_exporting_onnx():
            message = (
                f"a trace holds torch.nn's op in place of rnnc.torch.{type(self).__name__}; torch.export keeps rnnc's"
            )
            warnings.warn(message, SlowPathWarning, stacklevel=2)
        return True


class _SingleState(_Recurrent):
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


class LSTM(_Recurrent, torch.nn.LSTM):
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
