"""Repeats a call without gradients, where Python's part of a general one can take longer than the cell."""

import functools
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


class QuickCall:
    """For calls like one that has run but for T, on the same tensors of the step. Any other gets None."""

    @staticmethod
    def after(plan: Plan, watch: Watch, call: Call) -> "QuickCall | None":
        if torch.is_grad_enabled() or not plan.is_direct or call.initial or call.lengths is not None:
            return None
        if type(call) is not Call or not (call.inputs or call.steps is None):
            return None
        given = call.inputs + call.states + ([] if call.reset is None else [call.reset.float()])
        params = plan.direct_params(watch.tensors)
        tensors = given + list(params.values())
        is_plain = _direct.raw_tensors(tensors, [torch.float32] * len(tensors)) is not None
        return QuickCall(plan, watch, call, given, params) if is_plain else None

    def __init__(self, plan: Plan, watch: Watch, call: Call, given: list[Tensor], params: dict[str, Tensor]) -> None:
        self.origin, self._structures = (plan, watch), call.structures
        self._resets, self._batch = call.reset is not None, call.batch()
        self._params = list(params.values())
        states = range(len(call.inputs), len(call.inputs) + len(call.states))
        self._timed = [] if call.steps is None else [place for place in range(len(given)) if place not in states]
        tensors = given + self._params
        sizes: list[Any] = [
            [None, *each.shape[1:]] if i in self._timed else list(each.shape) for i, each in enumerate(tensors)
        ]
        strides: list[Any] = [list(each.stride()) for each in tensors]
        for place in self._timed:
            strides[place][0] = math.prod(tensors[place].shape[1:])  # At T = 1 it may be anything.
        # These also compare the type, the device and whatever else PyTorch dispatches on.
        self._guards = TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
        self._programs, self._precision = programs_of(plan.cell.key), plan.cell.precision or "f32"
        places = plan.given_places(len(call.inputs)) | {name: len(given) + i for i, name in enumerate(params)}
        self._places = [places[spec.name] for spec in self._programs.arguments]
        names = [port.name for port in plan.results]
        self._result_places = [names.index(spec.name) for spec in self._programs.results]
        self._sized = functools.lru_cache(64)(functools.partial(_shapes_and_blanks, plan, self._batch))

    def __call__(self, step: object, x: Any, state: Any, reset: Any) -> tuple[Any, Any] | None:
        plan, watch = self.origin
        if torch.is_grad_enabled() or step is not watch.step or _direct.is_observed():
            return None
        tensors: list[Tensor] = []
        if (trees.flatten(x, tensors, "x"), trees.flatten(state, tensors, "state")) != self._structures:
            return None
        if self._resets and isinstance(reset, Tensor):
            tensors.append(reset.float())
        elif self._resets or reset is not None:
            return None
        tensors += self._params
        if not self._guards.check(*tensors) or not watch.snapshot.holds():
            return None
        steps = None
        if self._timed:
            steps, *others = {tensors[place].shape[0] for place in self._timed}
            if others:
                return None
        addresses = list(map(Tensor.data_ptr, tensors))
        if 0 in addresses or math.gcd(*addresses) % 4:
            return None
        shapes, blanks = self._sized(steps)
        raw = list(zip(map(addresses.__getitem__, self._places), shapes))  # noqa: B905
        results = list(map(torch.empty_like, blanks))
        places = [results[place].data_ptr() for place in self._result_places]
        if not _direct.launch(self._programs, self._precision, 1 if steps is None else steps, self._batch, raw, places):
            return None
        made = iter(results)
        return trees.unflatten(plan.structures[0], made), trees.unflatten(plan.structures[1], made)


def _shapes_and_blanks(plan: Plan, batch: int, steps: int | None) -> tuple[list[tuple[int, ...]], list[Tensor]]:
    """Of the cell's arguments, and of the call's results."""
    programs, lead = programs_of(plan.cell.key), () if steps is None else (steps,)
    leading = {"param": (), "input": (*(lead or (1,)), batch), "state": (batch,)}
    shapes = [(*(lead if port.role == "output" else ()), *port.node.shape) for port in plan.results]
    return (
        [(*leading[spec.role], *spec.shape) for spec in programs.arguments],
        [_direct.blank(torch.float32, *shape) for shape in shapes],
    )
