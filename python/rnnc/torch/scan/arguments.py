"""The arguments of one call of a Scan, and what can be wrong with them."""

from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from rnnc._core import Error
from rnnc._source import whole_number
from rnnc.torch._slow_path import has_values
from rnnc.torch.cell import Cell, Lengths
from rnnc.torch.scan import trees
from rnnc.torch.scan.graph import LARGEST_INTEGER
from rnnc.torch.scan.trees import Path

LONG_INTEGERS = torch.int32, torch.int64
Named = dict[str, Tensor]


def count_steps(x: Any, steps: int | None) -> int:
    if steps is not None and whole_number("steps", steps) < 0:
        raise Error(f"steps is {steps}, but cannot be negative")
    for path, tensor in trees.by_path(x, "x").items():
        if tensor.ndim < 2:
            raise Error(f"{trees.spelt('x', path)} has shape {list(tensor.shape)}, but must be [T, B, ...]")
        if steps is not None and tensor.shape[0] != steps:
            raise Error(f"{trees.spelt('x', path)} has {tensor.shape[0]} steps, but the call has {steps}")
        steps = tensor.shape[0]
    if steps is None:
        raise Error("without an x, 'steps' must say how many steps to run")
    return steps


class Call:
    """Without `steps` it is one step, whose input, reset and output have no axis for time."""

    def __init__(self, x: Any, state: Any, steps: int | None) -> None:
        self.x, self.state, self.steps = x, state, steps
        self.inputs: list[Tensor] = []
        self.states: list[Tensor] = []
        self.structures = trees.flatten(x, self.inputs, "x", True), trees.flatten(state, self.states, "state", True)
        if not self.inputs and not self.states:
            raise Error("without an x the state is needed, since it gives the size of the batch")
        # What the cell gets of x.
        self.rows = self.inputs
        self.device = (self.inputs or self.states)[0].device
        self._lead = 0 if steps is None else 1
        self.lengths: Lengths = None
        self.reset: Tensor | None = None
        self.initial: dict[Path, Tensor] = {}

    def take_options(self, lengths: Lengths, reset: Any, initial: Any) -> "Call":
        self.lengths, self.reset = lengths, reset
        if reset is not None:
            if not isinstance(reset, Tensor):
                raise TypeError(f"'reset' must be a tensor of bools, not a {type(reset).__name__}")
            needed = (self.batch(),) if self.steps is None else (self.steps, self.batch())
            if reset.shape != needed:
                raise Error(f"'reset' has shape {list(reset.shape)}, but must be {list(needed)}")
            self.initial = {} if initial is None else trees.by_path(initial, "initial")
        return self

    def real_initial(self) -> dict[Path, Tensor]:
        """By the paths of `states`."""
        found: dict[Path, Tensor] = {}
        states = trees.by_path(self.state, "state")
        for path, tensor in self.initial.items():
            parts = trees.by_path(tensor.to(states[path].dtype), "initial", as_reals=True)
            found |= {path + rest: part for rest, part in parts.items()}
        return found

    def batch(self) -> int:
        shape = self.inputs[0].shape[self._lead :] if self.inputs else self.states[0].shape
        if not shape:
            raise Error("each tensor of x and of the state needs an axis for the batch")
        return shape[0]

    def row_shape(self, batch: int) -> tuple[int, ...]:
        """The leading axes of what `run_cell` takes as `rows`, and of the outputs that it gives."""
        return 1 if self.steps is None else self.steps, batch

    def run_cell(self, cell: Cell, params: Named, rows: Named, others: Named, states: Named) -> tuple[Named, Named]:
        return cell(params, rows | others, self.lengths, states)

    def is_double(self) -> bool:
        return any(tensor.dtype is torch.float64 for tensor in self.inputs + self.states)

    def kind(self) -> Hashable:
        """All that a plan depends on."""
        inputs = [(tensor.shape[self._lead :], tensor.dtype) for tensor in self.inputs]
        states = [(tensor.shape, tensor.dtype) for tensor in self.states]
        initial = [(path, tensor.shape) for path, tensor in self.initial.items()]
        return self.structures, self.device, self.reset is None, *inputs, *states, *initial

    def check(self) -> None:
        batch, states = self.batch(), trees.by_path(self.state, "state")
        for root, tensors, lead in ("x", trees.by_path(self.x, "x"), self._lead), ("state", states, 0):
            for path, tensor in tensors.items():
                if tensor.shape[lead : lead + 1] != (batch,):
                    needed = f"[{'T, ' * lead}{batch}, ...]"
                    raise Error(f"{trees.spelt(root, path)} has shape {list(tensor.shape)}, but must be {needed}")
                if tensor.device != self.device:
                    raise Error(f"{trees.spelt(root, path)} is on {tensor.device}, but the call is on {self.device}")
        for path, tensor in self.initial.items():
            name = trees.spelt("initial", path)
            if path not in states:
                raise Error(f"there is {name}, but no {trees.spelt('state', path)}")
            pairs = zip(tensor.shape[::-1], states[path].shape[::-1], strict=False)
            if tensor.ndim > states[path].ndim or any(own not in (1, length) for own, length in pairs):
                raise Error(
                    f"{name} has shape {list(tensor.shape)}, which does not broadcast to {list(states[path].shape)}"
                )
        if self.lengths is not None and not torch.compiler.is_compiling():
            lengths = torch.as_tensor(self.lengths)
            if lengths.shape != (batch,):
                raise Error(f"'lengths' has shape {list(lengths.shape)}, but must be [{batch}]")
            is_readable = lengths.is_cpu and has_values(lengths) and not torch._C._are_functorch_transforms_active()
            if is_readable and ((lengths < 0) | (lengths > (self.steps or 0))).any():
                raise Error(f"'lengths' must be from 0 to {self.steps}, but has {lengths.min()} to {lengths.max()}")

    def check_integers(self, places: Iterable[int]) -> None:
        """The states and the inputs at these places become floats. A check on a GPU would have to wait for it."""
        given = [("x", self.rows[place]) for place in places] + [("the state", each) for each in self.states]
        for name, tensor in given:
            if tensor.dtype in LONG_INTEGERS and tensor.is_cpu:
                is_large = (tensor > LARGEST_INTEGER) | (tensor < -LARGEST_INTEGER)
                if has_values(tensor) and not is_large.any():
                    continue
                if name == "x" and self.lengths is not None:
                    self.check()
                    is_live = torch.arange(tensor.shape[0], device="cpu")[:, None] < torch.as_tensor(self.lengths)
                    is_large = is_large.movedim((0, 1), (-2, -1)) & is_live
                message = f"{name} holds an integer beyond 2**24, which a cell cannot hold exactly"
                if not has_values(tensor):
                    torch._assert_async(~is_large.any(), message)
                elif is_large.any():
                    raise Error(message)

    def example(self, is_autocast: bool) -> tuple[Any, Any]:
        """One step's arguments. Padding may hold tokens that name no row, and autocast lets types differ."""

        def tidied(_: Path, tensor: Tensor) -> Tensor:
            if tensor.is_floating_point():
                return tensor.float() if is_autocast else tensor
            return tensor if tensor.is_complex() else torch.zeros_like(tensor)

        def first(path: Path, tensor: Tensor) -> Tensor:
            if self.steps is not None:
                tensor = tensor[0] if self.steps else tensor.new_zeros(tensor.shape[1:])
            return tidied(path, tensor)

        return trees.mapped(first, self.x, "x"), trees.mapped(tidied, self.state, "state")

    def first_step(self) -> "Call":
        return Call(trees.mapped(lambda _, x: x[:1], self.x, "x"), self.state, 1).take_options(self.lengths, None, None)

    def later_steps(self, state: Any) -> "Call":
        call = Call(trees.mapped(lambda _, x: x[1:], self.x, "x"), state, (self.steps or 0) - 1)
        lengths = None if self.lengths is None else (torch.as_tensor(self.lengths) - 1).clamp(min=0)
        return call.take_options(lengths, None if self.reset is None else self.reset[1:], None)
