"""A cell's equations as the front end writes them, gathered into loops. ir/rnn/ops.td says what each op means."""

import functools
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rnnc import _core
from rnnc.torch._programs import programs_of


@dataclass(frozen=True, eq=False)
class Op:
    kind: str
    operands: list["Op"]
    shape: list[int]
    """A vector's width, or a matrix's blocks, rows and columns."""
    rate: str
    components: list[int]
    """For each depth of recurrence, a number that it shares with the ops on the same cycle."""
    label: str
    """The name in the source that it helps to define."""
    line: int
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Loop:
    """A recurrence: over time at depth 0, and else of an `along`."""

    depth: int
    ops: list[Op]
    states: list[Op]
    body: list["Op | Loop"]


def _plan(ops: Sequence[Op], depth: int) -> list[Op | Loop]:
    plan: list[Op | Loop] = []
    for _, group in itertools.groupby(ops, lambda op: op.components[depth]):
        cycle = list(group)
        if len(cycle) == 1:
            plan += [op for op in cycle if op.kind not in ("state", "next")]
        elif states := [op for op in cycle if op.kind == "state" and op.attributes["depth"] == depth]:
            plan.append(Loop(depth, cycle, states, _plan(cycle, depth + 1)))
        else:
            plan += _plan(cycle, depth + 1)
    return plan


class Equations:
    def __init__(self, described: str) -> None:
        model = json.loads(described)
        self.lines: list[str] = model["text"].split("\n")
        self.ops = [Op(**fields | {"operands": []}) for fields in model["ops"]]
        self.users: dict[Op, list[Op]] = {op: [] for op in self.ops}
        for op, fields in zip(self.ops, model["ops"], strict=True):
            op.operands.extend(self.ops[number] for number in fields["operands"])
            for operand in op.operands:
                self.users[operand].append(op)
        self.next_of = {op.operands[0]: op for op in self.ops if op.kind == "next"}
        self.plan = _plan(self.ops, 0)


@functools.cache
def equations_of(cell: str) -> Equations:
    return Equations(_core.equations(*programs_of(cell).definition))


def gradient_equations_of(cell: str, wanted: Sequence[int], used: Sequence[int]) -> Equations:
    """They run the cell again, from the initial states."""
    programs = programs_of(cell)
    return Equations(_core.equations(*programs.definition, programs.unused(used), programs.frozen(wanted)))
