"""A PyTorch step as a compiled recurrence."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from rnnc._core import UsageError
from rnnc._source import checked_chunk
from rnnc.torch._slow_path import warn_once
from rnnc.torch.cell import PRECISIONS, Lengths
from rnnc.torch.packing import Packing
from rnnc.torch.scan import trees
from rnnc.torch.scan.arguments import Call, count_steps
from rnnc.torch.scan.identities import Identities
from rnnc.torch.scan.loop import reason_to_loop, run_loop
from rnnc.torch.scan.packed import Packed, PackedCall, is_packed
from rnnc.torch.scan.plan import SHORT_PRECISIONS, Plan
from rnnc.torch.scan.plans import Plans
from rnnc.torch.scan.quick_call import QuickCall
from rnnc.torch.scan.recorder import running_recorder
from rnnc.torch.scan.tracing import Step, trace
from rnnc.torch.scan.watch import Watch

_TORCH_CELLS = nn.RNNCell.forward, nn.GRUCell.forward, nn.LSTMCell.forward


class Scan(nn.Module):
    """Runs `step(x, state) -> (y, state)` over time, compiled: `y, state = core(x, state)`.

    The step is ordinary PyTorch on tensors [B, ...]. It is traced at the first call, and again whenever something
    that it reads has changed, other than the values of tensors.

    Args:
        step: A module or a function. torch.nn's RNNCell, GRUCell and LSTMCell are taken as they are, with `h` as `y`.
        precision: As for `Module`.
        chunk: Runs each linear recurrence of a matrix in chunks of this many steps. `step()` stays the plain step.
    """

    _chunk: int | None = None

    def __init__(self, step: Step, precision: str | None = None, *, chunk: int | None = None) -> None:
        super().__init__()
        if not callable(step):
            raise TypeError(f"the step must be a module or a function, not a {type(step).__name__}")
        if precision is not None and precision not in PRECISIONS:
            raise UsageError(f"there is no precision {precision!r}: there are {', '.join(map(repr, PRECISIONS))}")
        self.module = step
        self._precision, self._chunk = precision, checked_chunk(chunk) or None
        self._plans = Plans()

    @property
    def source(self) -> str:
        """The cell of the last call, in the language."""
        return self._last_plan()[0].source

    def __dir__(self) -> list[str]:
        """torch.jit.trace and `inspect` read all that is listed, and there is no `source` before a compiled call."""
        names: list[str] = super().__dir__()
        return [name for name in names if name != "source" or self._plans.last]

    def weights(self) -> dict[str, Tensor]:
        """A copy of the params of `source`, by name, from the tensors of the last call as they are now."""
        plan, watch = self._last_plan()
        with torch.no_grad():
            params = plan.params(watch.tensors)
        return {name: param.detach().clone(memory_format=torch.contiguous_format) for name, param in params.items()}

    def _last_plan(self) -> tuple[Plan, Watch]:
        if self._plans.last is None:
            raise UsageError("the step is traced at the first call, which gives its shapes; there has been none yet")
        return self._plans.last

    def forward(
        self,
        x: Any,
        state: Any = None,
        lengths: Lengths = None,
        reset: Tensor | None = None,
        *,
        initial: Any = None,
        steps: int | None = None,
    ) -> tuple[Any, Any]:
        """`x`, `state` and `y` are tensors, or tuples, lists, dicts or dataclasses of them.

        Args:
            x: [T, B, ...], or None with `steps`. If its tensors are PackedSequences, so are those of `y`.
            state: [B, ...]. By default `initial`, or else whatever the step makes of None.
            lengths: [B]. Past its length a sequence keeps its state, and its y is zero.
            reset: [T, B] of bools. Where one is true, that sequence's state is `initial` before that step.
            initial: Like the state, or what broadcasts to it. By default zero.
            steps: T, where there is no `x`.
        """
        if lengths is None and steps is None and (results := self._repeat(True, x, state, reset, initial)):
            return results
        if is_packed(x):
            if lengths is not None or steps is not None:
                raise UsageError("a PackedSequence brings its own lengths, so it takes neither 'lengths' nor 'steps'")
            return _outside_graphs(self._call_packed)(Packed(x), state, reset, initial)
        return self._call(x, state, lengths, reset, initial, count_steps(x, steps))

    def step(self, x: Any, state: Any = None, reset: Tensor | None = None, *, initial: Any = None) -> tuple[Any, Any]:
        """One step: `x` and `y` are [B, ...], and `reset` is [B]."""
        return self._repeat(False, x, state, reset, initial) or self._call(x, state, None, reset, initial, None)

    def _repeat(self, has_steps: bool, x: Any, state: Any, reset: Any, initial: Any) -> tuple[Any, Any] | None:
        if torch.compiler.is_dynamo_compiling() or state is None or (reset is not None and initial is not None):
            return None
        quick = self._plans.quick[has_steps]
        if quick is None or not (results := quick(self.module, x, state, reset)):
            return None
        self._plans.last = quick.origin
        return results

    def _call(
        self, x: Any, state: Any, lengths: Lengths, reset: Any, initial: Any, steps: int | None
    ) -> tuple[Any, Any]:
        if state is None:
            state = self._default_state(x, initial, steps)
            if lengths is None and (results := self._repeat(steps is not None, x, state, reset, initial)):
                return results
        call = Call(x, state, steps).take_options(lengths, reset, initial)
        if call.state is None:
            return _outside_graphs(self._start_from_none)(call)
        if _is_in_graph():
            from rnnc.torch.scan import in_graph  # It imports Dynamo, which takes a second.

            return in_graph.run(self, call) or _outside_graphs(self._run)(call)
        return self._run(call)

    def _call_packed(self, packed: Packed, state: Any, reset: Any, initial: Any) -> tuple[Any, Any]:
        packing = Packing(packed.first)
        x = trees.mapped(
            lambda _, rows: rows[0].expand(packing.steps, packing.batch, *rows.shape[1:]), packed.data, "x"
        )
        start = state if state is not None else self._default_state(x, initial, packing.steps)
        call = PackedCall(x, start, packed.data, packing).take_options(None, reset, initial)
        if start is not None and not reason_to_loop():
            plan, watch = self._plan_for(call)
            if plan is not None:
                y, state = self._run_plan(plan, watch, call)
                return packed.of(y), state
        whole = Packing(packed.first, is_lone=True)
        x = trees.mapped(lambda _, rows: whole.pad(rows)[0], packed.data, "x")
        y, state = self._call(x, state, whole.lengths[0], reset, initial, whole.steps)
        return packed.of(trees.mapped(lambda _, padded: whole.pack([padded]), y, "y")), state

    def _cell_name(self) -> str:
        name: str = getattr(self.module, "__name__", type(self.module).__name__)
        return name[:1].upper() + name[1:]

    def _is_torch_cell(self) -> bool:
        return getattr(type(self.module), "forward", None) in _TORCH_CELLS

    def _step(self, x: Any, state: Any) -> Any:
        result = self.module(x, state)
        if not self._is_torch_cell():
            return result
        return result if isinstance(result, Tensor) else result[0], result

    def _default_state(self, x: Any, initial: Any, steps: int | None) -> Any:
        if not self._is_torch_cell():
            return initial
        call, cell = Call(x, None, steps), cast(nn.RNNCellBase, self.module)
        zeros = cell.weight_hh.new_zeros(call.batch(), cell.hidden_size)
        call.state = (zeros, zeros) if isinstance(cell, nn.LSTMCell) else zeros
        given = call.initial = {} if initial is None else trees.by_path(initial, "initial")
        if given:
            call.check()
        return trees.mapped(lambda path, each: each + given[path] if path in given else each, call.state, "state")

    def _start_from_none(self, call: Call) -> tuple[Any, Any]:
        """Only the step knows what None stands for, so PyTorch runs it for the first step."""
        call.check()
        if call.steps is None or call.steps <= 1:
            return run_loop(self._step, call)
        first, state = run_loop(self._step, call.first_step())
        rest, state = self._run(call.later_steps(state))
        heads = trees.by_path(first, "y")
        return trees.mapped(lambda path, tail: torch.cat([heads[path], tail]), rest, "y"), state

    def _run(self, call: Call) -> tuple[Any, Any]:
        if reason := reason_to_loop():
            return self._loop(call, reason)
        plan, watch = self._plan_for(call)
        if plan is None:
            return self._loop(call, "float64") if call.is_double() else run_loop(self._step, call)
        return self._run_plan(plan, watch, call)

    def _run_plan(self, plan: Plan, watch: Watch, call: Call) -> tuple[Any, Any]:
        if _is_autocast(call):
            with torch.autocast(call.device.type, enabled=False):
                return plan.run(watch.tensors, call)
        results = plan.run(watch.tensors, call)
        if quick := QuickCall.after(plan, watch, call):
            self._plans.quick[call.steps is not None] = quick
        return results

    def _plan_for(self, call: Call, for_graph: bool = False) -> tuple[Plan | None, Watch]:
        """There is none for float64, or for tensors without values."""
        precision, chunk, is_autocast = self._precision, None if call.steps is None else self._chunk, _is_autocast(call)
        if is_autocast:
            precision = precision or SHORT_PRECISIONS.get(torch.get_autocast_dtype(call.device.type))
        # To check identities in buffers at each call would slow a single step, which has no chunks, and break a graph.
        reads_buffers = call.steps is not None and not for_graph
        kind = call.kind(), precision, chunk, is_autocast, torch.is_grad_enabled(), reads_buffers
        plan, watch = self._plans.find(self.module, kind)
        if plan is not None:
            return plan, watch
        call.check()
        if call.is_double() or not call.batch() or call.device.type == "meta":
            return None, watch
        with torch.autocast(call.device.type, enabled=False) if is_autocast else contextlib.nullcontext():
            traced, watch = trace(self._step, self.module, *call.example(is_autocast), call.batch())
            if self._is_torch_cell():
                for node, letter in zip(traced.states.values(), "hc", strict=False):
                    node.name = letter
            identities = Identities(traced, watch.tensors if reads_buffers else None)
            plan = Plan(traced, self._cell_name(), call, precision, chunk, identities)
        self._plans.add(kind, plan, watch)
        return plan, watch

    def _loop(self, call: Call, reason: str) -> tuple[Any, Any]:
        call.check()
        if not running_recorder() and not torch.compiler.is_dynamo_compiling():
            warn_once(self._cell_name(), reason)
        return run_loop(self._step, call)


def _is_autocast(call: Call) -> bool:
    return (device := call.device.type) in ("cpu", "cuda") and torch.is_autocast_enabled(device)


def _is_in_graph() -> bool:
    # Dynamo takes `is_exporting()` to be true whenever it runs.
    return torch.compiler.is_dynamo_compiling() and not torch.compiler._is_exporting_flag


def _outside_graphs(function: Callable[..., tuple[Any, Any]]) -> Callable[..., tuple[Any, Any]]:
    return torch.compiler.disable(function) if _is_in_graph() else function
