"""Reads what nvdisasm prints: a kernel's spills, and what its time loop holds."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]+\*/\s+(?P<guard>@!?\w+\s+)?(?P<opcode>[A-Z0-9_]+)(?P<rest>.*);")
LABEL = re.compile(r"(\S+):")
TARGET = re.compile(r"`\((\S+)\)")
# A branch may also name its condition among its operands, or be taken only by a divergent warp.
CONDITION = re.compile(r"\bU?P\d\b|^\.(DIV|CONV)\b")
# ptxas leaves a long loop by a call to one of the kernel's own labels, which never returns.
JUMP_BY_CALL = re.compile(r"CALL\.REL\.NOINC (?=`\(\.L_)")
BARRIERS = {"BAR", "UCGABAR_ARV", "UCGABAR_WAIT", "SYNCS"}
PRODUCTS = {"FFMA", "HMMA"}
CALLS, FENCES, ATOMICS = {"CALL"}, {"MEMBAR"}, {"ATOM", "ATOMG", "ATOMS", "RED", "REDG", "REDAS"}


@dataclass(frozen=True)
class Instruction:
    opcode: str
    # The indices of those that can come next.
    successors: Sequence[int]


def parse(listing: str, kernel: str) -> list[Instruction]:
    _, found, rest = listing.partition(f"\n.text.{kernel}:\n")
    if not found:
        raise ValueError(f"the cubin has no kernel {kernel}")
    matches: list[re.Match[str]] = []
    labels = {}
    for line in rest.partition("\n//---")[0].splitlines():
        if match := INSTRUCTION.match(JUMP_BY_CALL.sub("BRA ", line)):
            matches.append(match)
        elif label := LABEL.fullmatch(line):
            labels[label[1]] = len(matches)

    def successors(index: int, match: re.Match[str]) -> list[int]:
        leaves = (
            match["opcode"] in ("BRA", "EXIT", "RET") and not match["guard"] and not CONDITION.search(match["rest"])
        )
        targets = TARGET.findall(match["rest"]) if match["opcode"] == "BRA" else []
        return [labels[target] for target in targets] + ([] if leaves or index + 1 == len(matches) else [index + 1])

    return [Instruction(match["opcode"], successors(index, match)) for index, match in enumerate(matches)]


def loops(code: Sequence[Instruction]) -> list[set[int]]:
    """The natural loops. A branch back from code that was moved out of line makes none."""
    predecessors: list[list[int]] = [[] for _ in code]
    for index, instruction in enumerate(code):
        for successor in instruction.successors:
            predecessors[successor].append(index)

    bodies: dict[int, set[int]] = {}
    for head, sources in enumerate(predecessors):
        for source in (source for source in sources if source >= head):
            body, pending = {head}, [source]
            while pending:
                if (index := pending.pop()) not in body:
                    body.add(index)
                    pending += predecessors[index]
            # Reaching the entry means that there is a way to the branch that avoids the head.
            if 0 not in body or head == 0:
                bodies.setdefault(head, set()).update(body)
    return list(bodies.values())


def count(code: Sequence[Instruction], indices: Iterable[int], opcodes: Iterable[str]) -> int:
    return sum(code[index].opcode in opcodes for index in indices)


def spills(code: Sequence[Instruction]) -> int:
    """Any access to local memory counts, since an array that is kept there costs as much."""
    return count(code, range(len(code)), {"LDL", "STL"})


def in_time_loop(code: Sequence[Instruction], opcodes: Iterable[str]) -> int | None:
    """The time loop is the innermost with both a product and a barrier. None if there is no such loop."""
    found = [body for body in loops(code) if count(code, body, BARRIERS) and count(code, body, PRODUCTS)]
    innermost = [body for body in found if not any(other < body for other in found)]
    return count(code, set().union(*innermost), opcodes) if innermost else None
