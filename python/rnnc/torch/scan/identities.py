"""Finds the identity matrices among a step's fixed tensors. The compiler must see one to run a transition in chunks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rnnc.torch.scan.graph import Kind, Node, ancestors
from rnnc.torch.scan.outside import Outside
from rnnc.torch.scan.tracing import Trace
from rnnc.torch.scan.values import squeezed


def _is_identity(matrices: Tensor) -> bool:
    return bool((matrices == torch.eye(matrices.shape[-1], device=matrices.device)).all())


class Identities:
    """`node in identities` if its last two axes hold one. Without the watched `tensors`, only a constant can."""

    def __init__(self, trace: Trace, tensors: Sequence[Tensor] | None) -> None:
        shapes = [squeezed(state.shape[1:]) for state in trace.states.values()]
        self._lengths = {length for shape in shapes if len(shape) > 1 for length in shape}
        self._leaves, self._tensors = trace.leaves, tensors
        # As those of a trace.
        self.guards: dict[Node, Any] = {}

    def _is_untrained(self, node: Node) -> bool:
        if node.kind is Kind.CONSTANT:
            return True
        if node.kind is not Kind.FIXED or self._tensors is None:
            return False
        read = [self._tensors[self._leaves[each]] for each in ancestors([node]) if each in self._leaves]
        return not any(tensor.requires_grad or isinstance(tensor, nn.Parameter) for tensor in read)

    def __contains__(self, node: Node) -> bool:
        is_square = len(node.shape) > 1 and node.shape[-1] == node.shape[-2] and node.shape[-1] in self._lengths
        if not is_square or node.dtype.is_complex or not self._is_untrained(node):
            return False
        value = Outside([node], self._leaves)(self._tensors or (), 0)[node]
        if value.requires_grad or value.layout is not torch.strided or not _is_identity(value):
            return False
        if node.kind is Kind.FIXED:
            self.guards[Node(_is_identity, [node], {}, (), torch.bool)] = True
        return True
