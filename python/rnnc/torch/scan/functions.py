"""Traces a torch.autograd.Function as its forward, with a surrogate whose gradient is its backward."""

import contextlib
import inspect
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx, _SingleLevelFunction

from rnnc.torch.scan.graph import Kind, Node, ancestors, is_inexact, surrogate
from rnnc.torch.scan.recorder import Recorder, running_recorder
from rnnc.torch.scan.views import Alias

_LINEAR = {"add", "sub", "neg", "mul", "div", "where", "sum", "mean", "bmm", "clone", "_to_copy", "cat", "flip"} | {
    *("view", "permute", "expand", "slice", "slice_scatter", "gather", "index_select", "convolution", "cumsum")
}
_lock = threading.RLock()


class _Context(FunctionCtx):
    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.to_save, self.non_differentiable = (), ()

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        return tuple(tensor if tensor is None else tensor.detach() for tensor in self.to_save)

    saved_variables = saved_tensors


def _is_linear(recorder: Recorder, gradients: Sequence[Tensor], seeds: set[Node]) -> bool:
    reached = set(seeds)
    for node in ancestors(map(recorder.node_of, gradients)):
        if count := sum(operand in reached for operand in node.operands):
            reached.add(node)
            terms = [each for each in node.args[:2] if not (isinstance(each, Node) and each.op_name == "filled")]
            is_affine = node.op_name in ("add", "sub") and count < len(terms)
            if node.op_name not in _LINEAR or is_affine:
                return False
    return True


def _is_curved(gradients: Sequence[Node]) -> bool:
    """Whether they vary smoothly with a saved tensor, which the context has cut off from its gradient."""
    nodes = ancestors(gradients, lambda node: is_inexact(node.dtype) and node.op_name != "detach")
    return any(node.op_name == "detach" and node.operands[0].has_gradient for node in nodes)


def _likes(recorder: Recorder, function: Any, context: _Context, args: Sequence[Any], results: Sequence[Any]) -> Any:
    """For each result, a linear function of the arguments that has the wanted gradient: the transpose of backward."""
    seeds = {}
    for place, result in enumerate(results):
        if isinstance(result, Tensor):
            seeds[place] = torch.ones_like(result).requires_grad_(result.is_floating_point())
    seed_nodes = {recorder.given(seed, Kind.BATCHED) for seed in seeds.values()}
    for name, value in vars(context).items():
        if isinstance(value, Tensor):
            setattr(context, name, value.detach())
    # Without `once_differentiable` and the like, which hide the backward from autograd.
    backward = inspect.unwrap(function.vjp if function.backward is _SingleLevelFunction.backward else function.backward)
    gradients = backward(context, *[seeds[place].clone() if place in seeds else None for place in range(len(results))])
    gradients = gradients if isinstance(gradients, tuple) else (gradients,)
    pairs = [
        (gradient, arg.to(gradient.dtype).expand(gradient.shape))
        for gradient, arg, is_needed in zip(gradients, args, context.needs_input_grad, strict=False)
        if is_needed and gradient is not None
    ]
    error = recorder.refuse(f"the backward of {function.__name__} must be linear in the gradient that it is given")
    if not _is_linear(recorder, [gradient for gradient, _ in pairs], seed_nodes):
        raise error
    if any(not gradient.requires_grad and recorder.node_of(gradient).op_name != "filled" for gradient, _ in pairs):
        raise error
    pairs = [pair for pair in pairs if pair[0].requires_grad]
    wanted = {
        place: seed
        for place, seed in seeds.items()
        if seed.requires_grad and not any(results[place] is each for each in context.non_differentiable)
    }
    if not pairs or not wanted:
        return {}
    gradients, carried = zip(*pairs, strict=True)
    if _is_curved(list(map(recorder.node_of, gradients))):
        recorder.curved_function = function.__name__
    recorder.carriers = set(map(recorder.node_of, carried))
    try:
        found = torch.autograd.grad(gradients, list(wanted.values()), carried, create_graph=True, allow_unused=True)
    finally:
        recorder.carriers = None
    likes = {place: like for place, like in zip(wanted, found, strict=True) if like is not None}
    if not seed_nodes.isdisjoint(ancestors(map(recorder.node_of, likes.values()))):
        raise error
    return likes


def _apply(recorder: Recorder, function: Any, args: Sequence[Any]) -> Any:
    if function.__name__ == "BackwardHookFunction":
        raise recorder.refuse("a backward hook on a module within the step would never be called")
    # A checkpoint within the step only saves memory, which the cell manages by itself.
    is_checkpoint = function.__module__ == "torch.utils.checkpoint"
    if is_checkpoint and function.__name__ == "CheckpointFunction":
        return args[0](*args[2:])
    is_wanted = torch.is_grad_enabled() and not is_checkpoint
    needs = [is_wanted and isinstance(arg, Tensor) and recorder.node_of(arg).has_gradient for arg in args]
    context = _Context(tuple(needs))
    with torch.no_grad():
        if function.setup_context is _SingleLevelFunction.setup_context:
            output = function.forward(context, *args)
        else:
            output = function.forward(*args)
            function.setup_context(context, args, output)
    if not any(needs):
        return output
    results = list(output) if isinstance(output, tuple) else [output]
    likes = _likes(recorder, function, context, args, results)
    for place, result in enumerate(results):
        if place in likes:
            node = recorder.node(surrogate, [recorder.node_of(result), recorder.node_of(likes[place])], result)
            results[place] = recorder.bind(surrogate(result, likes[place]), Alias(node))
        elif isinstance(result, Tensor):
            results[place] = result.detach()
    return tuple(results) if isinstance(output, tuple) else results[0]


@contextlib.contextmanager
def tracing_functions() -> Iterator[None]:
    """No mode of PyTorch's sees `apply`. It is caught in a base class, since users keep the bound method."""

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        if recorder := running_recorder():
            return _apply(recorder, function, args)
        return super(_SingleLevelFunction, function).apply(*args, **kwargs)

    with _lock:
        _SingleLevelFunction.apply = classmethod(apply)  # type: ignore[attr-defined]
        try:
            yield
        finally:
            del _SingleLevelFunction.apply  # type: ignore[attr-defined]
