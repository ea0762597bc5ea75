"""The base of the drop-ins, which keeps a cell for each layer and runs them in turn."""

import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from rnnc.torch import _direct
from rnnc.torch._dynamo import allow_tracing
from rnnc.torch._ops import keep_sign
from rnnc.torch._slow_path import SlowPathWarning, is_exporting_onnx
from rnnc.torch.layer_arguments import Batch, States, checked_reset
from rnnc.torch.layer_form import Form, torch_name
from rnnc.torch.layer_source import DIRECTIONS
from rnnc.torch.packing import Packing


# torch.nn's class, which follows this one among the bases, checks the arguments, and names and draws the parameters.
class LayerStack(torch.nn.RNNBase):
    def __init__(self, *args: Any, precision: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._precision = precision
        self._take(self._form())
        allow_tracing(LayerStack)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._take(self._form())
        allow_tracing(LayerStack)

    def __setattr__(self, name: str, value: Any) -> None:
        # Here and not at the next call, since torch.compile cannot trace the making of a Cell.
        if name in Form._fields and "_cells" in self.__dict__:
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

    def _form(self) -> Form:
        return Form(*[getattr(self, name) for name in Form._fields])

    def _take(self, form: Form) -> None:
        self._cells, self._resetting_cells = form.cells(resets=False), form.cells(resets=True)
        self._directions = DIRECTIONS if form.bidirectional else DIRECTIONS[:1]
        self._state_widths = {"h": form.proj_size or form.hidden_size}
        if form.mode == "LSTM":
            self._state_widths["c"] = form.hidden_size
        self._param_names = [
            {spec.name: torch_name(spec.name, layer) for spec in cell.signature.params}
            for layer, cell in enumerate(self._cells)
        ]
        widths = tuple(self._state_widths.values())
        self._states = States(form.num_layers * len(self._directions), widths)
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

    def _drop(self, inputs: list[Tensor], packing: Packing | None) -> list[Tensor]:
        if not (self.training and self.dropout):
            return inputs
        if packing is None:
            return [functional.dropout(inputs[0], self.dropout)]
        # Packed rows take the same random numbers as they do in torch.nn.
        return packing.pad(functional.dropout(packing.pack(inputs), self.dropout))

    def _run_layer(
        self, layer: int, params: dict[str, Tensor], x: Tensor, batch: Batch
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
        self, inputs: list[Tensor], batches: list[Batch], packing: Packing | None = None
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
            reset = checked_reset(reset, packed.data, (packing.steps, packing.batch), self.batch_first)
        whole = self._states.batch(packed.data, packing.batch, True, states, reset, initial)
        outputs, finals = self._run_layers(packing.pad(keep_sign(packed.data)), whole.parts(packing), packing)
        joined = [packing.join(parts) for parts in zip(*finals, strict=True)]
        return PackedSequence(packing.pack(outputs), *packed[1:]), joined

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
            reset = checked_reset(reset, x, x.shape[: 2 if is_batched else 1], self.batch_first)
        (y,), (finals,) = self._run_layers([x], [self._states.batch(x, x.shape[1], is_batched, states, reset, initial)])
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
