"""The step in a Python loop, for the calls that a compiled cell cannot serve."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from rnnc.torch.scan import trees
from rnnc.torch.scan.arguments import Call
from rnnc.torch.scan.recorder import running_recorder
from rnnc.torch.scan.tracing import Step, results_of
from rnnc.torch.scan.trees import Path


def _where(rows: Tensor, chosen: Any, other: Mapping[Path, Tensor]) -> Any:
    """`chosen` for the sequences in `rows`. The others take the tensor at the same path in `other`, or zeros."""

    def choose(path: Path, tensor: Tensor) -> Tensor:
        mask = rows.to(tensor.device).reshape(-1, *[1] * (tensor.ndim - 1))
        return torch.where(mask, tensor, other[path] if path in other else tensor.new_zeros(()))

    return trees.mapped(choose, chosen, "the step's result")


def run_loop(step: Step, call: Call) -> tuple[Any, Any]:
    steps, x, state, lengths, reset, initial = call.steps, call.x, call.state, call.lengths, call.reset, call.initial
    if steps is None:
        return results_of(step, x, state if reset is None else _where(~reset.bool(), state, initial))
    if not steps:
        blank = trees.mapped(lambda _, tensor: tensor.new_zeros(tensor.shape[1:]), x, "x")
        y, _ = results_of(step, blank, state)
        return trees.mapped(lambda _, tensor: tensor[None][:0], y, "the step's y"), state
    inputs = {path: tensor.unbind() for path, tensor in trees.by_path(x, "x").items()}
    outputs = []
    for t in range(steps):
        now, old = trees.mapped(lambda path, _: inputs[path][t], x, "x"), trees.by_path(state, "state")  # noqa: B023
        if reset is not None:
            state = _where(~reset[t].bool(), state, initial)
        if lengths is None:
            y, state = results_of(step, now, state)
        else:
            live = t < torch.as_tensor(lengths)
            y, state = results_of(step, _where(live, now, {}), state)
            y, state = _where(live, y, {}), _where(live, state, old)
        outputs.append(trees.by_path(y, "the step's y"))
    return trees.mapped(lambda path, _: torch.stack([each[path] for each in outputs]), y, "the step's y"), state


def reason_to_loop() -> str | None:
    """These need to see the step's own ops, and the rules that the user has given an autograd.Function."""
    if torch.compiler.is_exporting() or torch._C._is_tracing() or running_recorder():
        return "tracing and exporting"
    if torch._C._are_functorch_transforms_active():
        return "torch.func"
    return "forward-mode derivatives" if forward_ad._current_level >= 0 else None
