"""A traced step that is ready to run: its cell, and how each of that cell's tensors is made."""

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rnnc._core import UsageError
from rnnc.torch.cell import Cell
from rnnc.torch.scan import trees
from rnnc.torch.scan.arguments import LONG_INTEGERS, Call
from rnnc.torch.scan.graph import Node, replaced
from rnnc.torch.scan.identities import Identities
from rnnc.torch.scan.lowering import Lowering, Port
from rnnc.torch.scan.outside import Outside
from rnnc.torch.scan.tracing import Trace

SHORT_PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "f16"}


@functools.lru_cache(256)
def _history(outline: tuple[str, ...]) -> dict[int, str | None]:
    """For cells that differ only in their numbers: the first at each place, or None once there has been another."""
    return {}


def _varying_places(lowering: Lowering) -> set[int]:
    history = _history(lowering.source.outline())
    for place, number in enumerate(lowering.source.numbers()):
        if history.setdefault(place, number) != number:
            history[place] = None
    return {place for place, number in history.items() if number is None}


def _as_floats(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    tensor = tensor if tensor.dtype is torch.float32 else tensor.float()
    return tensor if tensor.ndim == len(shape) and tensor.shape == shape else tensor.reshape(shape)


class Plan:
    def __init__(
        self, trace: Trace, name: str, call: Call, precision: str | None, chunk: int | None, identities: Identities
    ) -> None:
        lowering = Lowering(trace, name, call.reset is not None, list(call.real_initial()), identities)
        device, guards = call.device, trace.guards | identities.guards
        # Which numbers are params depends on the traces before, so only the cell that runs has them.
        self.source = lowering.source.finish()[0]
        text, numbers = lowering.source.finish(_varying_places(lowering))
        self.is_reusable = trace.is_watched
        self._batch, self._device, self._curved_function = trace.batch, device, trace.curved_function
        self._feeds, self._reset, self._zero = lowering.feeds, lowering.reset, lowering.zero
        self._inputs = [
            (place, lowering.inputs[path]) for place, path in enumerate(trace.inputs) if path in lowering.inputs
        ]
        self._states = list(lowering.states.values())
        self._initial = [(path, static, lowering.states[path]) for path, static in lowering.initial.items() if static]
        self._outputs = lowering.outputs
        self._finals = [lowering.states[path]._replace(node=node) for path, node in trace.next_states.items()]
        self.structures = trace.output_structure, trace.state_structure
        self._outside = Outside([port.node for port in self._feeds], trace.leaves)
        self._guards, self._guarded = guards, Outside(list(guards), trace.leaves)
        # Among the watched tensors, those that it reads; and whether Python has read their values.
        self.places, self.reads_values = tuple(trace.leaves.values()), bool(guards)
        with torch.inference_mode(False):
            self._numbers = {name: torch.tensor([each], device=device).float() for name, each in numbers.items()}
        types = {port.node.dtype for port in self._feeds if port.role == "param" and len(port.node.shape) > 1}
        own = SHORT_PRECISIONS.get(types.pop()) if len(types) == 1 else None
        self.cell = Cell(text, precision=precision or own or "f32", chunk=chunk)
        self.results = self._outputs + self._finals
        given = [*lowering.inputs.values(), *self._states]
        self._holds_integers = any(port.form is not None and port.node.dtype in LONG_INTEGERS for port in given)
        ports = given + self.results
        # Whether the cell takes and returns the tensors as they are, with no work for PyTorch.
        self.is_direct = (
            bool(self.is_reusable and self._outputs and not self._guards and not self._zero)
            and all(port.role == "param" and self._outside.is_ready(port.node) for port in self._feeds)
            and all(port.node.dtype is torch.float32 for port in ports)
        )

    def copied(self) -> "Plan":
        """With copies of its constants. A graph that is being traced can save those for its backward pass."""
        twin = copy.copy(self)
        twin._numbers, twin._outside = replaced(self._numbers, Tensor, Tensor.clone), self._outside.copied()
        return twin

    def direct_params(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        values = self._outside(tensors, 0)
        return self._numbers | {port.name: values[port.node] for port in self._feeds}

    def given_places(self, input_count: int) -> dict[str, int]:
        """Where each tensor of the cell lies among a call's inputs, states and reset."""
        names = [port.name for port in self._states] + ([self._reset] if self._reset else [])
        return {port.name: place for place, port in self._inputs} | {n: input_count + i for i, n in enumerate(names)}

    def holds(self, tensors: Sequence[Tensor]) -> bool:
        """Whether Python would learn the same from these tensors as it did in the trace."""
        if not self._guards:
            return True
        with torch.no_grad():
            values = self._guarded(tensors, 0)
        return all(values[node] == old for node, old in self._guards.items())

    def params(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        """Those of `source`."""
        return self._fed(self._outside(tensors, 0), 0)[0]

    def _fed(self, values: Mapping[Node, Tensor], steps: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        params, inputs = {}, {}
        for name, role, node, batch, form in self._feeds:
            tensor = values[node]
            if not node.shape:
                tensor = tensor.to(self._device)  # PyTorch lets a number on the CPU meet any device.
            if role == "param":
                params[name] = _as_floats(tensor, form or ())
                continue
            lead = (steps,) if role == "input" else ()
            if batch:
                inner = batch.inner * math.prod(node.shape[batch.axis + 1 :])
                outer = math.prod(node.shape) // (batch.size * inner)
                tensor = tensor.reshape(*lead, outer, batch.size, inner).transpose(-2, -3)
            else:
                tensor = tensor.unsqueeze(len(lead)).expand(*lead, self._batch, *node.shape)
            inputs[name] = _as_floats(tensor, (*lead, self._batch, *(form or ())))
        return params, inputs

    def run(self, tensors: Sequence[Tensor], call: Call) -> tuple[Any, Any]:
        steps, x, reset, initial = call.steps, call.rows, call.reset, call.real_initial() if call.initial else {}
        count, batch = 1 if steps is None else steps, self._batch
        params, inputs = self._fed(self._outside(tensors, count), count)
        if self._holds_integers:
            call.check_integers([place for place, port in self._inputs if port.form is not None])
        lead = call.row_shape(batch)
        rows = {
            port.name: x[place].reshape(lead) if port.form is None else _as_floats(x[place], lead + port.form)
            for place, port in self._inputs
        }
        if self._reset and reset is not None:
            inputs[self._reset] = _as_floats(reset.to(self._device), (count, batch, 1))
        if self._zero:
            inputs[self._zero] = torch.zeros(count, batch, 1, dtype=torch.float32, device=self._device)
        for path, static, port in self._initial:
            inputs[static] = _as_floats(initial[path].expand(port.node.shape), (batch, *(port.form or ())))
        states = {
            port.name: _as_floats(tensor, (batch, *(port.form or ())))
            for port, tensor in zip(self._states, call.states, strict=True)
        }
        outputs, finals = call.run_cell(self.cell, params | self._numbers, rows, inputs, states)
        if self._curved_function:
            for result in *outputs.values(), *finals.values():
                if result.requires_grad:
                    result.register_hook(functools.partial(_refuse_second_derivatives, self._curved_function))
        lead = (batch,) if steps is None else lead
        return (
            trees.unflatten(self.structures[0], iter([_restored(outputs, port, lead) for port in self._outputs])),
            trees.unflatten(self.structures[1], iter([_restored(finals, port, (batch,)) for port in self._finals])),
        )


def _refuse_second_derivatives(function: str, _: Tensor) -> None:
    if torch.is_grad_enabled():
        raise UsageError(
            f"a compiled step has only the first derivative of {function}, so create_graph=True would give wrong "
            "numbers; write it with detach, or use float64 or torch.func, for which Scan runs the step in a loop"
        )


def _restored(results: Mapping[str, Tensor], port: Port, lead: tuple[int, ...]) -> Tensor:
    tensor, shape = results[port.name], lead + port.node.shape[1:]
    tensor = tensor if tensor.ndim == len(shape) and tensor.shape == shape else tensor.view(shape)
    return tensor if tensor.dtype is port.node.dtype else tensor.to(port.node.dtype)
