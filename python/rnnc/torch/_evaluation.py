"""Runs a cell's equations as PyTorch's ops.

A vector is [T, B, N], [B, N] or [N], as far as it varies, so that broadcasting joins the rates. Inside a loop over time
none has the axis T.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rnnc.torch._contraction import FIRST_WINS, Contraction
from rnnc.torch._equations import Equations, Loop, Op
from rnnc.torch._functions import function_named

# What stands in the padding. Every function has a finite value and finite slopes there.
_HARMLESS = 0.5


def _aligned(vectors: Sequence[Tensor]) -> list[Tensor]:
    """With the same axes before the last."""
    fastest = max(vectors, key=Tensor.dim)
    return [v if v.ndim == fastest.ndim else v.expand([*fastest.shape[:-1], v.shape[-1]]) for v in vectors]


def _cut(vector: Tensor, parts: int, width: int) -> Tensor:
    return vector.reshape([*vector.shape[:-1], parts, width])


def _checked_index(index: Tensor, count: int) -> tuple[Tensor, Tensor]:
    exists = (index >= 0) & (index < count)
    return torch.where(exists, index, torch.zeros_like(index)).long(), exists


class Evaluation:
    """`tensors` has the model's by name, with floats of `dtype`. `first_input` gives T, which is not 0, and B."""

    def __init__(
        self,
        equations: Equations,
        tensors: Mapping[str, Tensor],
        first_input: Tensor,
        lengths: Tensor | None,
        dtype: torch.dtype,
    ) -> None:
        self.equations, self.tensors, self.dtype = equations, tensors, dtype
        self.device = first_input.device
        self.steps, self.batch = first_input.shape[:2]
        self._is_padded = lengths is not None
        self.lengths = self.steps if lengths is None else lengths.to(self.device)[:, None]
        self._times = torch.arange(self.steps, device=self.device)[:, None, None].expand(self.steps, self.batch, 1)
        self._active = self._times < self.lengths
        self._contractions: dict[Op, Contraction] = {}
        self.values: dict[Op, Tensor] = {}

    def run(self) -> dict[str, Tensor]:
        """The outputs and the final states by name, each as vectors."""
        self._follow(self.equations.plan)
        return {op.attributes["tensor"]: self.values[op] for op in self.equations.ops if op.kind in ("output", "final")}

    def _is_kept(self, op: Op, loop: set[Op]) -> bool:
        """Whether every step of a value in a loop is needed afterwards."""
        return any(user not in loop for user in self.equations.users[op])

    def _follow(self, plan: Sequence[Op | Loop]) -> None:
        for item in plan:
            if isinstance(item, Op):
                self.values[item] = getattr(self, f"_{item.kind}")(item, *map(self.values.__getitem__, item.operands))
            elif item.depth == 0:
                self._loop_over_time(item)
            else:
                self._loop_along(item)

    def _next_value(self, state: Op) -> Tensor:
        value = self.values[self.equations.next_of[state].operands[1]]
        return value if value.shape[-1] == state.shape[0] else value.expand([*value.shape[:-1], *state.shape])

    def _in_batch(self, vector: Tensor) -> Tensor:
        return vector if vector.ndim == 2 else vector.expand(self.batch, vector.shape[-1])

    def _loop_over_time(self, loop: Loop) -> None:
        values, inside = self.values, set(loop.ops)
        read = [operand for op in loop.ops for operand in op.operands if operand not in inside]
        whole = {op: values[op] for op in read if op.rate == "step" and values[op].ndim == 3}
        rows = {op: value.unbind(0) for op, value in whole.items()}
        kept: dict[Op, list[Tensor]] = {op: [] for op in loop.ops if op.kind != "next" and self._is_kept(op, inside)}
        # Something must be cut into steps, or a trace would take another T without complaint.
        selects = self._is_padded or not rows
        all_active = self._active
        active = all_active.unbind(0) if selects else ()

        order = range(int(self.steps))[:: -1 if loop.states[0].attributes["direction"] == "reverse" else 1]
        values |= {state: self._in_batch(values[state.operands[0]]) for state in loop.states}
        for step in order:
            values |= {op: each[step] for op, each in rows.items()}
            self._active = active[step] if selects else all_active
            self._follow(loop.body)
            for op, history in kept.items():
                history.append(self._in_batch(values[op]))
            new = {state: self._in_batch(self._next_value(state)) for state in loop.states}
            values |= {op: torch.where(self._active, v, values[op]) for op, v in new.items()} if selects else new

        self._active = all_active
        values |= {self.equations.next_of[state]: values[state] for state in loop.states}
        values |= whole | {op: torch.stack(history[:: order.step]) for op, history in kept.items()}

    def _loop_along(self, loop: Loop) -> None:
        """Each round works on all the parts, and makes one more of them right."""
        values = self.values
        values |= {state: values[state.operands[0]].repeat(state.attributes["along"]) for state in loop.states}
        self._follow(loop.body)
        for _ in range(max(state.attributes["along"] for state in loop.states) - 1):
            values |= {state: self._shifted(state) for state in loop.states}
            self._follow(loop.body)

    def _shifted(self, state: Op) -> Tensor:
        initial, value = _aligned([self.values[state.operands[0]], self._next_value(state)])
        part, axis = state.operands[0].shape[0], value.ndim - 1
        if state.attributes["direction"] == "reverse":
            return torch.cat([value.narrow(axis, part, state.shape[0] - part), initial], -1)
        return torch.cat([initial, value.narrow(axis, 0, state.shape[0] - part)], -1)

    def _sealed(self, op: Op, operand: Tensor) -> Tensor:
        """A zero gradient times a slope that is not finite would leak NaN out of the padding."""
        return torch.where(self._active, operand, _HARMLESS) if self._is_padded and op.rate == "step" else operand

    def _is_at(self, end: str) -> Tensor:
        return self._active & (self._times == (0 if end == "first" else self.lengths - 1))

    # The ops, by their kinds.

    def _input(self, op: Op) -> Tensor:
        lead = [self.steps, self.batch] if op.rate == "step" else [self.batch]
        value = self.tensors[op.attributes["tensor"]].reshape([*lead, *op.shape])
        if self._is_padded and op.rate == "step":
            return torch.where(self._active, value, torch.zeros_like(value))
        return value

    def _param(self, op: Op) -> Tensor:
        return self.tensors[op.attributes["tensor"]].reshape(op.shape)

    def _initial(self, op: Op) -> Tensor:
        given = self.tensors.get(op.attributes["tensor"])
        if given is None:
            return torch.full(op.shape, float(op.attributes["fill"]), dtype=self.dtype, device=self.device)
        return given.reshape([self.batch, *op.shape]).to(self.dtype)

    def _output(self, op: Op, value: Tensor) -> Tensor:
        if op.operands[0].rate != "step":
            return self._in_batch(value)
        value = value if value.ndim == 3 else value.expand(self.steps, self.batch, value.shape[-1])
        return torch.where(self._active, value, 0.0) if self._is_padded else value

    def _final(self, op: Op, value: Tensor) -> Tensor:
        return self._in_batch(value)

    def _constant(self, op: Op) -> Tensor:
        return torch.full([1], float(op.attributes["value"]), dtype=self.dtype, device=self.device)

    def _iota(self, op: Op) -> Tensor:
        return torch.arange(op.shape[0], device=self.device).to(self.dtype)

    def _at(self, op: Op) -> Tensor:
        return (self._is_at(op.attributes["end"]) if op.attributes["end"] else self._active).to(self.dtype)

    def _number(self, op: Op, token: Tensor) -> Tensor:
        return token.to(self.dtype)

    def _elements(self, op: Op, matrix: Tensor) -> Tensor:
        return matrix.reshape(op.shape)

    def _transpose(self, op: Op, matrix: Tensor) -> Tensor:
        return matrix.transpose(1, 2)

    def _columns(self, op: Op, matrix: Tensor) -> Tensor:
        return matrix.narrow(2, op.attributes["offset"], op.shape[2])

    def _apply(self, op: Op, *operands: Tensor) -> Tensor:
        return function_named(op.attributes["function"])(*[self._sealed(op, operand) for operand in operands])

    def _matmul(self, op: Op, matrix: Tensor, vector: Tensor) -> Tensor:
        blocks, rows, columns = op.operands[0].shape
        vector, parts = self._sealed(op, vector), op.shape[0] // rows
        if parts == 1:
            return functional.linear(vector, matrix[0])
        if blocks == 1:
            product = functional.linear(_cut(vector, parts, columns), matrix[0])
        else:
            lead = "tb"[3 - vector.ndim :]
            product = torch.einsum(f"gok,{lead}gk->{lead}go", matrix, _cut(vector, blocks, columns))
        return product.reshape([*vector.shape[:-1], *op.shape])

    def _contract(self, op: Op, *operands: Tensor) -> Tensor:
        if op not in self._contractions:
            self._contractions[op] = Contraction(op.attributes, self.device)
        pairs = zip(op.operands, operands, strict=True)
        return self._contractions[op](*[v if source.rate == "const" else self._sealed(op, v) for source, v in pairs])

    def _lookup(self, op: Op, table: Tensor, token: Tensor) -> Tensor:
        index, exists = _checked_index(token, op.operands[0].shape[1])
        return torch.where(exists, functional.embedding(index[..., 0], table[0]), math.nan)

    def _gather(self, op: Op, table: Tensor, index: Tensor) -> Tensor:
        width = op.attributes["width"]
        parts = op.operands[0].shape[0] // width
        index, exists = _checked_index(index, parts)
        if table.ndim == 1:
            chosen = functional.embedding(index, _cut(table, parts, width))
        else:
            places = index[..., None] * width + torch.arange(width, device=self.device)
            table, places = _aligned([table, places.reshape([*index.shape[:-1], *op.shape])])
            chosen = _cut(table.gather(table.ndim - 1, places), op.operands[1].shape[0], width)
        return torch.where(exists[..., None], chosen, math.nan).reshape([*chosen.shape[:-2], *op.shape])

    def _slice(self, op: Op, vector: Tensor) -> Tensor:
        return vector.narrow(vector.ndim - 1, op.attributes["offset"], op.shape[0])

    def _concat(self, op: Op, *vectors: Tensor) -> Tensor:
        return torch.cat(_aligned(vectors), -1)

    def _repeat(self, op: Op, vector: Tensor) -> Tensor:
        return vector.expand([*vector.shape[:-1], *op.shape])

    def _reduce(self, op: Op, vector: Tensor) -> Tensor:
        vector = self._sealed(op, vector)
        if FIRST_WINS in op.attributes:
            return vector.max(-1, keepdim=True).values
        return vector.sum(-1, keepdim=True) if op.attributes["kind"] == "sum" else vector.amax(-1, keepdim=True)

    def _pick(self, op: Op, vector: Tensor) -> Tensor:
        return torch.where(self._is_at(op.attributes["end"]), vector, 0.0).sum(0)
