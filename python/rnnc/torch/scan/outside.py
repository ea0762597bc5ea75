"""The work of a step that depends on neither its input nor its state. PyTorch does it once a call."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rnnc.torch.scan.graph import Kind, Node, ancestors, replaced
from rnnc.torch.scan.noise import draw

aten = torch.ops.aten


def _evaluate(nodes: Sequence[Node], values: dict[Node, Any]) -> None:
    for node in nodes:
        args, kwargs = replaced((node.args, node.kwargs), Node, values.__getitem__)
        # The strides may differ from those of the trace.
        is_reshape = node.op is aten.view.default
        values[node] = (torch.reshape if is_reshape else node.op)(*args, **kwargs)


class Outside:
    """Computes these nodes. One that is noise gets the steps as a first axis."""

    def __init__(self, wanted: Sequence[Node], leaves: Mapping[Node, int]) -> None:
        nodes = ancestors(wanted)
        self._leaves = [(node, leaves[node]) for node in nodes if node in leaves]
        self._fixed = [node for node in nodes if node.kind is Kind.FIXED and node not in leaves]
        self._draws = [node for node in nodes if node.op is draw]
        self._noisy = [node for node in nodes if node.kind is Kind.NOISE and node.op is not draw]
        self._wanted_noise = [node for node in self._noisy if node in wanted]
        self._constants: dict[Node, Any] = {}
        with torch.inference_mode(False):
            _evaluate([node for node in nodes if node.kind is Kind.CONSTANT], self._constants)

    def copied(self) -> "Outside":
        twin = copy.copy(self)
        twin._constants = replaced(self._constants, Tensor, Tensor.clone)
        return twin

    def is_ready(self, node: Node) -> bool:
        """Whether it takes no work at a call."""
        return node.op is None or node in self._constants

    def __call__(self, tensors: Sequence[Tensor], steps: int) -> dict[Node, Any]:
        values = {node: tensors[index] for node, index in self._leaves}
        values.update(self._constants)
        _evaluate(self._fixed, values)
        for node in self._draws:
            values[node] = draw((steps, *node.shape), *node.args[1:])
        if self._wanted_noise:
            values.update(zip(self._wanted_noise, self._derive_noise(values, steps), strict=True))
        return values

    def _derive_noise(self, values: dict[Node, Any], steps: int) -> Sequence[Tensor]:
        def of_one_step(*draws: Tensor) -> list[Tensor]:
            own = values | dict(zip(self._draws, draws, strict=True))
            _evaluate(self._noisy, own)
            return [own[node] for node in self._wanted_noise]

        draws = [values[node] for node in self._draws]
        if not steps:
            return [draws[0].new_empty((0, *node.shape)) for node in self._wanted_noise]
        derived: Sequence[Tensor] = torch.vmap(of_one_step)(*draws)
        return derived
