"""The custom ops, and their autograd.

`rnnc::run` is what torch.compile and torch.export see first. It decides which gradients are wanted, which the graph
cannot know before AOTAutograd runs, and then becomes `rnnc::forward` and `rnnc::backward`. They are registered by hand,
since the wrappers of torch.library.custom_op cost more than a short call does.
"""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from rnnc.torch import _kernels
from rnnc.torch._programs import programs_of

_CALL = "str cell, str precision, Tensor?[] arguments, Tensor? lengths"
_library = torch.library.Library("rnnc", "DEF")
# PyTorch would remove the ops at exit, while a daemon thread may be running one.
for _reference in weakref.getweakrefs(_library):
    if isinstance(_reference.__callback__, weakref.finalize):
        _reference.__callback__.atexit = False
for _schema in (
    f"run({_CALL})",
    f"forward({_CALL}, int[] wanted)",
    f"backward({_CALL}, int[] wanted, Tensor saved, Tensor?[] seeds)",
):
    _library.define(f"{_schema} -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))

_library.impl("forward", _kernels.forward, "CompositeExplicitAutograd")
_library.impl("backward", _kernels.backward, "CompositeExplicitAutograd")
torch.library.register_fake("rnnc::forward", _kernels.empty_results, lib=_library)
torch.library.register_fake("rnnc::backward", _kernels.empty_gradients, lib=_library)
_forward, _backward = torch.ops.rnnc.forward.default, torch.ops.rnnc.backward.default

# Opaque to Inductor. The tensor is in a list, since PyTorch would resolve a plain one first, in a way that it drops.
_library.define("copy_values(Tensor?[] one) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("copy_values", lambda one: _kernels.dense_copy(one[0], one[0].dtype), "CompositeExplicitAutograd")
torch.library.register_fake("rnnc::copy_values", lambda one: one[0].new_empty(one[0].shape), lib=_library)
torch.library.register_autograd("rnnc::copy_values", lambda _, gradient: ([gradient],), lib=_library)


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
    """Puts gradients on the graph only to refuse their derivatives.

    `once_differentiable` would not do: where no seed requires a gradient, it takes the second derivative for zero.
    """

    @staticmethod
    def forward(choice: _Choice, lengths: Tensor | None, saved: Tensor, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        count = len(programs_of(choice.cell).arguments)
        return tuple(
            _backward(choice.cell, choice.precision, tensors[:count], lengths, choice.wanted, saved, tensors[count:])
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> NoReturn:
        raise RuntimeError("rnnc does not compute second derivatives")


class _Run(torch.autograd.Function):
    """Returns the results, and last what is saved. That links _Gradients to every argument."""

    @staticmethod
    def forward(choice: _Choice, lengths: Tensor | None, *arguments: Tensor | None) -> tuple[Tensor, ...]:
        return tuple(_forward(choice.cell, choice.precision, arguments, lengths, choice.wanted))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, ...]) -> None:
        ctx.choice, lengths, *arguments = inputs
        ctx.set_materialize_grads(False)
        # The backward program does not read the initial states, so the caller may overwrite them.
        first_state = programs_of(ctx.choice.cell).first_state
        arguments[first_state:] = [None] * (len(arguments) - first_state)
        ctx.save_for_backward(lengths, output[-1], *arguments)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        gradients: list[Tensor | None] = [None] * len(tensors)
        if used := tuple([i for i, seed in enumerate(seeds[:-1]) if seed is not None]):
            # The others get None, not zeros, which an optimiser would apply with its momentum and weight decay.
            reached = programs_of(ctx.choice.cell).reached_by(used)
            derive = _Gradients.apply if torch.is_grad_enabled() else _Gradients.forward
            for i, gradient in zip(ctx.choice.wanted, derive(ctx.choice, *tensors, *seeds[:-1]), strict=True):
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


def _run(
    cell: str, precision: str, arguments: Sequence[Tensor | None], lengths: Tensor | None, is_transformed: bool = False
) -> list[Tensor]:
    if forward_ad._current_level >= 0 and any(
        tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None for tensor in arguments
    ):
        raise NotImplementedError("rnnc does not compute forward-mode derivatives")
    if is_transformed or torch.is_grad_enabled():
        is_wanted = _may_be_differentiated if is_transformed else _requires_grad
        if wanted := tuple([i for i, tensor in enumerate(arguments) if tensor is not None and is_wanted(tensor)]):
            function = _Run if is_transformed else _QuickRun
            return list(function.apply(_Choice(cell, precision, wanted), lengths, *arguments)[:-1])
    results: list[Tensor] = _forward(cell, precision, arguments, lengths, ())
    return results


_NOT_IN_A_GRAPH = "under torch.func, an rnnc cell cannot be part of a compiled or exported graph"


def _run_in_graph(cell: str, precision: str, arguments: Sequence[Tensor | None], lengths: Tensor | None) -> Any:
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError(_NOT_IN_A_GRAPH)
    return _run(cell, precision, arguments, lengths)


_library.impl("run", _run_in_graph, "CompositeImplicitAutograd")


def run(cell: str, precision: str, arguments: Sequence[Tensor | None], lengths: Tensor | None) -> list[Tensor]:
    """The outputs and then the final states, from the params, inputs and initial states, as f32 or i64."""
    function: Callable[..., list[Tensor]]
    if torch._C._are_functorch_transforms_active():
        if torch.compiler.is_compiling():
            torch._dynamo.graph_break(msg=_NOT_IN_A_GRAPH)
        # Even where it has given up on the caller, torch.compile would trace what that calls.
        function = torch.compiler.disable(_run)
        return function(cell, precision, arguments, lengths, True)
    function = torch.ops.rnnc.run if torch.compiler.is_compiling() else _run
    return function(cell, precision, arguments, lengths)
