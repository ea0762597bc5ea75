"""One layer of a cell, called by itself."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rnnc import _core
from rnnc.torch._equations import equations_of
from rnnc.torch.cell import Cell, Lengths


class LoneLayer:
    """Params and states go by their names within the layer."""

    def __init__(self, whole: Cell, name: str) -> None:
        source = _core.layer_alone(*whole.definition, layer=name)
        self._prefix = source.rpartition("\n  layer ")[2].split()[0] + "."
        constants = {
            self._prefix + key.removeprefix(f"{name}."): value
            for key, value in whole.constants.items()
            if key.startswith(f"{name}.")
        }
        self.cell = Cell(source, constants, whole.precision, chunk=whole.chunk or None)
        self._inputs = {spec.name: spec for spec in self.cell.signature.inputs}
        self._idle_input = next((name for name in self._inputs if name.startswith("_steps")), None)
        picks = any(op.kind == "pick" for op in equations_of(self.cell.key).ops)
        self.knows_time = picks or bool(self.cell.signature.states)

    def run(
        self,
        params: Mapping[str, Tensor],
        inputs: Mapping[str, Tensor],
        lengths: Lengths = None,
        state: Mapping[str, Tensor] | None = None,
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        params, state = ({self._prefix + name: x for name, x in each.items()} for each in (params, state or {}))
        outputs, final = self.cell(params, inputs, lengths, state)
        return outputs, {name.removeprefix(self._prefix): value for name, value in final.items()}

    def apply(self, params: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A layer that knows no time takes any leading axes, which broadcast."""
        leads = []
        for name, x in inputs.items():
            if name not in self._inputs:
                raise TypeError(f"the layer has no input or static named '{name}'")
            shape = self._inputs[name].shape
            if x.ndim < len(shape) or x.shape[x.ndim - len(shape) :] != shape:
                raise _core.Error(f"'{name}' has shape {list(x.shape)}, but must end in {list(shape)}")
            leads.append(x.shape[: x.ndim - len(shape)])
        lead = torch.broadcast_shapes(*leads)
        count, rows = math.prod(lead), {}
        for name, x in inputs.items():
            spec = self._inputs[name]
            rows[name] = x.expand(lead + spec.shape).reshape((1,) * spec.per_step + (count, *spec.shape))
        if self._idle_input:
            rows[self._idle_input] = next(iter(params.values())).new_zeros(1, count, 1)
        outputs = self.run(params, rows)[0]
        return {spec.name: outputs[spec.name].reshape(lead + spec.shape) for spec in self.cell.signature.outputs}

    def step(self, params: Mapping[str, Tensor], x: Tensor, hx: Any = None) -> Any:
        """As torch.nn's RNNCell, GRUCell and LSTMCell are called."""
        given = () if hx is None else (hx,) if isinstance(hx, Tensor) else hx
        state = {name: part if x.ndim == 2 else part[None] for name, part in zip("hc", given, strict=False)}
        final = self.run(params, {"x": x[None] if x.ndim == 2 else x[None, None]}, state=state)[1]
        parts = tuple(part if x.ndim == 2 else part[0] for part in final.values())
        return parts[0] if len(parts) == 1 else parts
