"""The call of a Scan on PackedSequences. Its plan is for the whole batch, and its cell runs on parts of that."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from rnnc._core import Error
from rnnc.torch.cell import Cell
from rnnc.torch.packing import Packing
from rnnc.torch.scan import trees
from rnnc.torch.scan.arguments import Call, Named
from rnnc.torch.scan.trees import Structure


def _holds_packed(structure: Structure) -> bool:
    return isinstance(structure, tuple) and (structure[0] is PackedSequence or any(map(_holds_packed, structure[2])))


def is_packed(x: Any) -> bool:
    return not isinstance(x, Tensor) and _holds_packed(trees.flatten(x, [], "x"))


def _with_data_alone(structure: Structure, tensors: Iterator[Tensor], found: list[PackedSequence]) -> Structure:
    if structure is Tensor:
        raise TypeError("if one tensor of x is a PackedSequence, all must be")
    if structure is None:
        return None
    kind, keys, parts = structure
    if kind is PackedSequence:
        found.append(trees.unflatten(structure, tensors))
        return Tensor
    return kind, keys, tuple([_with_data_alone(part, tensors, found) for part in parts])


def _is_same(a: Tensor | None, b: Tensor | None) -> bool:
    return a is b or (a is not None and b is not None and torch.equal(a, b))


class Packed:
    """`data` is like x, with the rows of each PackedSequence in its place."""

    def __init__(self, x: Any) -> None:
        tensors: list[Tensor] = []
        found: list[PackedSequence] = []
        structure = _with_data_alone(trees.flatten(x, tensors, "x"), iter(tensors), found)
        self.first = first = found[0]
        if not all(_is_same(each[i], first[i]) for each in found for i in (1, 2)):
            raise Error("the PackedSequences of x must have the same lengths, in the same order")
        self.data = trees.unflatten(structure, (each.data for each in found))

    def of(self, y: Any) -> Any:
        return trees.mapped(lambda _, rows: PackedSequence(rows, *self.first[1:]), y, "y")  # type: ignore[arg-type,return-value]


class PackedCall(Call):
    """Its `x` has only the shapes that padding would give. Its results have a row for each of the data's."""

    def __init__(self, x: Any, state: Any, data: Any, packing: Packing) -> None:
        super().__init__(x, state, packing.steps)
        self._packing, self.rows = packing, []
        trees.flatten(data, self.rows, "x", as_reals=True)

    def row_shape(self, batch: int) -> tuple[int, ...]:
        return (len(self.rows[0]),)

    def run_cell(self, cell: Cell, params: Named, rows: Named, others: Named, states: Named) -> tuple[Named, Named]:
        packing = self._packing
        statics = {spec.name for spec in cell.signature.inputs if not spec.per_step}

        def by_sequence(tensor: Tensor) -> list[Tensor]:
            return [part[0] for part in packing.split(tensor[None])]

        def by_step(tensor: Tensor) -> list[Tensor]:
            return [part[:steps] for part, (steps, _) in zip(packing.split(tensor), packing.shapes, strict=True)]

        inputs = {name: packing.pad(tensor) for name, tensor in rows.items()}
        inputs |= {name: (by_sequence if name in statics else by_step)(tensor) for name, tensor in others.items()}
        starts = {name: by_sequence(tensor) for name, tensor in states.items()}
        outputs, finals = zip(
            *[
                cell(params, {n: each[i] for n, each in inputs.items()}, lengths, {n: s[i] for n, s in starts.items()})
                for i, lengths in enumerate(packing.lengths)
            ],
            strict=True,
        )
        return (
            {name: packing.pack([each[name] for each in outputs]) for name in outputs[0]},
            {name: packing.join([each[name][None] for each in finals])[0] for name in finals[0]},
        )
