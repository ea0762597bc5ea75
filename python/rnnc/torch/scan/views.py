"""Tensors that share memory. Most views become a view, permute or slice, which a write can be led back through."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rnnc.torch.scan.graph import Node, surrogate

aten = torch.ops.aten
MakeNode = Callable[..., Node]


class Alias:
    """The present value of a tensor. If it is a view, `base` is that of the tensor that it views."""

    def __init__(self, node: Node, base: "Alias | None" = None) -> None:
        self.node, self.base = node, base
        self._view = node
        self._viewed = base.node if base and node.op is not aten.detach.default else None

    def _chain(self) -> list["Alias"]:
        chain = [self]
        while chain[-1].base:
            chain.append(chain[-1].base)
        return chain

    def root(self) -> "Alias":
        return self._chain()[-1]

    def read(self, make: MakeNode) -> Node:
        for base, alias in itertools.pairwise(reversed(self._chain())):
            if alias._viewed is not base.node:
                view, alias._viewed = alias._view, base.node
                is_same = view.op is aten.detach.default and not base.node.has_gradient
                alias.node = base.node if is_same else make(view.op, [base.node, *view.args[1:]], view, view.kwargs)
        return self.node

    def write(self, new: Node, make: MakeNode, is_unseen: bool) -> None:
        """A write that autograd does not see, as under no_grad or through `detach`, leaves the gradient as it was."""
        self.read(make)
        chain = self._chain()
        for alias in chain:
            view = alias._view
            if alias.base and view.op is not aten.detach.default:
                alias.node, new = new, _written_through(view, alias.base.node, new, make)
            elif is_unseen and alias.node.has_gradient:
                alias.node = make(surrogate, [new, alias.node], new)
            else:
                alias.node = make(aten.detach.default, [new], new) if is_unseen and new.has_gradient else new
            is_unseen = is_unseen or view.op is aten.detach.default
        for alias, base in itertools.pairwise(chain):
            alias._viewed = base.node if alias._view.op is aten.detach.default else None


def _written_through(view: Node, old: Node, new: Node, make: MakeNode) -> Node:
    """What becomes of `old` when its view becomes `new`."""
    match view.op_name:
        case "view" if view.dtype is old.dtype:
            return make(aten.view.default, [new, old.shape], old)
        case "permute":
            order = [axis % len(old.shape) for axis in view.args[1]]
            return make(aten.permute.default, [new, sorted(range(len(order)), key=order.__getitem__)], old)
        case "slice":
            return make(aten.slice_scatter.default, [old, new, *view.args[1:]], old)
        case "diagonal":
            return make(aten.diagonal_scatter.default, [old, new, *view.args[1:]], old)
    raise view.refuse(f"the result of '{view.called}' is later changed in place, which cannot be compiled")


def _view(_: Any, x: Tensor, shape: Sequence[int] | None = None, *strides: Any) -> Tensor:
    return x.view(x.shape if shape is None else shape)


def _transpose(_: Any, x: Tensor, a: int = 0, b: int = -1) -> Tensor:
    order = list(range(x.ndim))
    if order:
        order[a], order[b] = order[b], order[a]
    return x.permute(order)


def _squeeze(_: Any, x: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    axes = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    dropped = {axis % max(x.ndim, 1) for axis in axes}
    return x.view([length for axis, length in enumerate(x.shape) if length != 1 or axis not in dropped])


def _unsqueeze(_: Any, x: Tensor, axis: int) -> Tensor:
    axis = range(x.ndim + 1)[axis]
    return x.view(*x.shape[:axis], 1, *x.shape[axis:])


def _select(_: Any, x: Tensor, axis: int, index: int) -> Tensor:
    return x.narrow(axis, index, 1).squeeze(axis)


def _split(_: Any, x: Tensor, lengths: int | Sequence[int], axis: int = 0) -> Any:
    total = x.shape[axis]
    if isinstance(lengths, int):
        lengths = [min(lengths, total - start) for start in range(0, total, lengths)]
    if sum(lengths) != total:
        return NotImplemented
    ends = itertools.accumulate(lengths)
    return [x.narrow(axis, end - length, length) for end, length in zip(ends, lengths, strict=True)]


def _repeat(_: Any, x: Tensor, counts: Sequence[int]) -> Tensor:
    """Through `expand`, which shows that the copies are the same."""
    pairs = list(zip(counts, [1] * (len(counts) - x.ndim) + list(x.shape), strict=True))
    copies = x.reshape([n for _, length in pairs for n in (1, length)]).expand([n for pair in pairs for n in pair])
    return copies.clone(memory_format=torch.contiguous_format).view([count * length for count, length in pairs])


VIEWS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["alias", "_unsafe_view", "_reshape_alias"], _view),
    **dict.fromkeys(["t", "transpose"], _transpose),
    **dict.fromkeys(["split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"], _split),
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
    "select": _select,
    "unbind": lambda _, x, axis=0: [x.select(axis, index) for index in range(x.shape[axis])],
    "expand": lambda _, x, shape, **__: x.view(shape) if tuple(shape) == x.shape else NotImplemented,
    "repeat": _repeat,
}
