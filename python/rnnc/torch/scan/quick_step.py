"""Repeats a single step without gradients, where Python's part of a general call would take longer than the cell."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import TensorGuards

from rnnc.torch import _direct
from rnnc.torch._programs import programs_of
from rnnc.torch.scan import trees
from rnnc.torch.scan.arguments import Call
from rnnc.torch.scan.plan import Plan
from rnnc.torch.scan.watch import Watch


class QuickStep:
    """For calls just like one that has run, on the same tensors of the step. Any other gets None."""

    @staticmethod
    def after(plan: Plan, watch: Watch, call: Call) -> "QuickStep | None":
        if torch.is_grad_enabled() or call.initial or not plan.is_direct:
            return None
        given = call.inputs + call.states + ([] if call.reset is None else [call.reset.float()])
        params = plan.direct_params(watch.tensors)
        tensors = given + list(params.values())
        is_plain = _direct.raw_tensors(tensors, [torch.float32] * len(tensors)) is not None
        return QuickStep(plan, watch, call, given, params) if is_plain else None

    def __init__(self, plan: Plan, watch: Watch, call: Call, given: list[Tensor], params: dict[str, Tensor]) -> None:
        self._watch, self._structures, self._result_structures = watch, call.structures, plan.structures
        self._resets, self._batch = call.reset is not None, call.batch()
        self._params = list(params.values())
        # These compare the type, the device, the layout and whatever else PyTorch dispatches on.
        self._guards = TensorGuards(*given, *self._params, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._programs, self._precision = programs_of(plan.cell.key), plan.cell.precision or "f32"
        places = plan.given_places(len(call.inputs)) | {name: len(given) + i for i, name in enumerate(params)}
        leads = {"param": (), "input": (1, self._batch), "state": (self._batch,)}
        self._places = [places[spec.name] for spec in self._programs.arguments]
        self._shapes = [leads[spec.role] + spec.shape for spec in self._programs.arguments]
        self._blanks = [_direct.blank(torch.float32, *port.node.shape) for port in plan.results]
        names = [port.name for port in plan.results]
        self._result_places = [names.index(spec.name) for spec in self._programs.results]

    def __call__(self, step: object, x: Any, state: Any, reset: Any) -> tuple[Any, Any] | None:
        if torch.is_grad_enabled() or step is not self._watch.step or _direct.is_observed():
            return None
        tensors: list[Tensor] = []
        if (trees.flatten(x, tensors, "x"), trees.flatten(state, tensors, "state")) != self._structures:
            return None
        if self._resets and isinstance(reset, Tensor):
            tensors.append(reset.float())
        elif self._resets or reset is not None:
            return None
        tensors += self._params
        if not self._guards.check(*tensors) or not self._watch.snapshot.holds():
            return None
        addresses = list(map(Tensor.data_ptr, tensors))
        if 0 in addresses or math.gcd(*addresses) % 4:
            return None
        raw = list(zip(map(addresses.__getitem__, self._places), self._shapes))  # noqa: B905
        results = list(map(torch.empty_like, self._blanks))
        places = [results[place].data_ptr() for place in self._result_places]
        if not _direct.launch(self._programs, self._precision, 1, self._batch, raw, places):
            return None
        made = iter(results)
        return trees.unflatten(self._result_structures[0], made), trees.unflatten(self._result_structures[1], made)
