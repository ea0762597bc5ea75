"""The custom ops, and their autograd.

`rnnc::run` is what torch.compile and torch.export see first. It decides which gradients are wanted, which the graph
cannot know before AOTAutograd runs, and then becomes `rnnc::forward` and `rnnc::backward`. They are registered by hand,
since the wrappers of torch.library.custom_op cost more than a short call does.
"""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnnc.torch import _direct_training, _kernels, _nans, _slow_path
from rnnc.torch._programs import programs_of

_CALL = "str cell, str precision, Tensor?[] arguments, Tensor? lengths"
library = torch.library.Library("rnnc", "DEF")
# PyTorch would remove the ops at exit, while a daemon thread may be running one.
for _reference in weakref.getweakrefs(library):
    if isinstance(_reference.__callback__, weakref.finalize):
        _reference.__callback__.atexit = False
for _schema in (
    f"run({_CALL})",
    f"forward({_CALL}, int[] wanted)",
    f"backward({_CALL}, int[] wanted, Tensor saved, Tensor?[] seeds)",
):
    library.define(f"{_schema} -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))

library.impl("forward", _kernels.forward, "CompositeExplicitAutograd")
library.impl("backward", _kernels.backward, "CompositeExplicitAutograd")
torch.library.register_fake("rnnc::forward", _kernels.empty_results, lib=library)
torch.library.register_fake("rnnc::backward", _kernels.empty_gradients, lib=library)
_forward, _backward = torch.ops.rnnc.forward.default, torch.ops.rnnc.backward.default

# Opaque to Inductor. The tensor is in a list, since PyTorch would resolve a plain one first, in a way that it drops.
library.define("copy_values(Tensor?[] one) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
library.impl("copy_values", lambda one: _kernels.dense_copy(one[0], one[0].dtype), "CompositeExplicitAutograd")
torch.library.register_fake("rnnc::copy_values", lambda one: one[0].new_empty(one[0].shape), lib=library)
torch.library.register_autograd("rnnc::copy_values", lambda _, gradient: ([gradient],), lib=library)


def keep_sign(tensor: Tensor) -> Tensor:
    """Inductor's copies and views forget that a tensor is negated lazily, so this must come before them."""
    # Dynamo cannot trace is_neg().
    if torch.compiler.is_compiling() and torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Negative):
        resolved: Tensor = torch.ops.rnnc.copy_values([tensor])
        return resolved
    return tensor


class _Choice(NamedTuple):
    """Which programs a call uses."""

    cell: str
    precision: str
    wanted: tuple[int, ...]


class _Gradients(torch.autograd.Function):
    """The compiled gradients, from the arguments and then the seeds. Their own derivatives take the slow path."""

    @staticmethod
    def forward(choice: _Choice, lengths: Tensor | None, saved: Tensor, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        cell, precision, wanted = choice
        programs = programs_of(cell)
        arguments, seeds = tensors[: len(programs.arguments)], tensors[len(programs.arguments) :]
        # The program does not read the initial states, so a compiled graph need not keep them.
        read = arguments[: programs.first_state] + (None,) * len(programs.signature.states)
        call = cell, precision, read, lengths, wanted, saved, seeds
        gradients = _direct_training.backward(*call) or _backward(*call)
        if _nans.is_wanted():
            _nans.check_gradients(cell, arguments, lengths, wanted, seeds, gradients)
        return tuple(gradients)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.choice, lengths, _, *tensors = inputs
        ctx.save_for_backward(lengths, *tensors)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        cell, _, wanted = ctx.choice
        count = len(programs_of(cell).arguments)
        lengths, *tensors = ctx.saved_tensors
        varied = [i for i, is_needed in enumerate(ctx.needs_input_grad[3:]) if is_needed]

        def first_derivatives(*chosen: Tensor) -> tuple[Tensor, ...]:
            given = _slow_path.replaced(tensors, varied, chosen)
            return _slow_path.gradients(cell, given[:count], lengths, wanted, given[count:], "second derivatives")

        second = torch.func.vjp(first_derivatives, *[tensors[i] for i in varied])[1](seeds)
        return None, None, None, *_slow_path.replaced([None] * len(tensors), varied, second)


class _Run(torch.autograd.Function):
    """Returns the results, and last what is saved."""

    @staticmethod
    def forward(choice: _Choice, lengths: Tensor | None, *arguments: Tensor | None) -> tuple[Tensor, ...]:
        call = choice.cell, choice.precision, arguments, lengths, choice.wanted
        return tuple(_direct_training.forward(*call) or _forward(*call))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, ...]) -> None:
        ctx.choice, lengths, *arguments = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(lengths, output[-1], *arguments)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        gradients: list[Tensor | None] = [None] * len(tensors)
        if used := tuple([i for i, seed in enumerate(seeds[:-1]) if seed is not None]):
            # The others get None, not zeros, which an optimiser would apply with its momentum and weight decay.
            reached = programs_of(ctx.choice.cell).reached_by(used)
            cell, _, wanted = ctx.choice
            if reason := _slow_path.reason_for_backward(seeds):
                derived = _slow_path.gradients(cell, tensors[2:], tensors[0], wanted, seeds[:-1], reason)
            else:
                derive = _Gradients.apply if torch.is_grad_enabled() else _Gradients.forward
                derived = derive(ctx.choice, *tensors, *seeds[:-1])
            for i, gradient in zip(wanted, derived, strict=True):
                gradients[2 + i] = gradient if i in reached else None
        return tuple(gradients)


class _QuickRun(torch.autograd.Function):
    """_Run without `setup_context`, which torch.func needs, but for which `apply` inspects signatures at each call."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        results = _Run.forward(*inputs)
        _Run.setup_context(ctx, inputs, results)
        return results

    backward = staticmethod(_Run.backward)


_requires_grad = operator.attrgetter("requires_grad")


def _may_be_differentiated(tensor: Tensor) -> bool:
    """Under torch.func, `requires_grad` and the tangent speak for the innermost transform alone."""
    return tensor.requires_grad or (tensor.is_floating_point() and torch._C._functorch.is_gradtrackingtensor(tensor))


def _run_compiled(
    cell: str, precision: str, arguments: Sequence[Tensor | None], lengths: Tensor | None, is_transformed: bool
) -> list[Tensor]:
    if is_transformed or torch.is_grad_enabled():
        is_wanted = _may_be_differentiated if is_transformed else _requires_grad
        if wanted := tuple([i for i, tensor in enumerate(arguments) if tensor is not None and is_wanted(tensor)]):
            # Second derivatives need the initial states, which the caller may overwrite.
            first_state = programs_of(cell).first_state
            states = [state if state is None else state.clone() for state in arguments[first_state:]]
            function = _Run if is_transformed else _QuickRun
            return list(
                function.apply(_Choice(cell, precision, wanted), lengths, *arguments[:first_state], *states)[:-1]
            )
    results: list[Tensor] = _forward(cell, precision, arguments, lengths, ())
    return results


def _run(
    cell: str, precision: str, arguments: Sequence[Tensor | None], lengths: Tensor | None, is_transformed: bool = False
) -> list[Tensor]:
    if reason := "float64" if precision == "f64" else _slow_path.reason_for(arguments):
        results = _slow_path.run(cell, arguments, lengths, reason)
    else:
        results = _run_compiled(cell, precision, arguments, lengths, is_transformed)
    if _nans.is_wanted():
        _nans.check_results(cell, arguments, lengths, results)
    return results


_NOT_IN_A_GRAPH = "under torch.func, an rnnc cell cannot be part of a compiled or exported graph"


def _run_in_graph(cell: str, precision: str, arguments: Sequence[Tensor | None], lengths: Tensor | None) -> Any:
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError(_NOT_IN_A_GRAPH)
    if _slow_path.is_exporting_onnx():
        return _slow_path.run(cell, arguments, lengths, _slow_path.TRACING)
    return _run(cell, precision, arguments, lengths)


library.impl("run", _run_in_graph, "CompositeImplicitAutograd")


def run(cell: str, precision: str, arguments: Sequence[Tensor | None], lengths: Tensor | None) -> list[Tensor]:
    """The outputs and then the final states, from the params, inputs and initial states, as f32 or i64.

    With the precision "f64", the floats are that.
    """
    function: Callable[..., list[Tensor]]
    if torch._C._are_functorch_transforms_active():
        if torch.compiler.is_compiling():
            torch._dynamo.graph_break(msg=_NOT_IN_A_GRAPH)
        # Even where it has given up on the caller, torch.compile would trace what that calls.
        function = torch.compiler.disable(_run)
        return function(cell, precision, arguments, lengths, True)
    function = torch.ops.rnnc.run if torch.compiler.is_compiling() else _run
    return function(cell, precision, arguments, lengths)
