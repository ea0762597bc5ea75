"""The names that a piece of Python code reads, and the modules that it imports."""

import dis
import functools
import re
from types import CodeType

_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "IMPORT_FROM"}
# What follows the name in `calls += 1`, `calls["step"] += 1` and `calls.append(…)`. No result depends on these.
_NUMBER = r"LOAD_(CONST|SMALL_INT) \S* ?;"
_ITEM = rf"{_NUMBER}(COPY 2;COPY 2;|DUP_TOP_TWO ;)BINARY_(SUBSCR |OP \[\]);"
_TALLY = re.compile(rf"({_ITEM})?{_NUMBER}(BINARY_OP \+=|INPLACE_ADD );|LOAD_(ATTR|METHOD) append;")


def _spelling(instruction: dis.Instruction) -> str:
    operand = instruction.argrepr if instruction.opname == "BINARY_OP" else instruction.argval
    return f"{instruction.opname} {operand if isinstance(operand, str | int | float) else ''};"


@functools.lru_cache(4096)
def names_read_by(code: CodeType) -> frozenset[str]:
    """Globals, free variables and attributes. A string counts, as `hasattr` and `attrgetter` would read it."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    spellings = list(map(_spelling, instructions))
    names = {
        instruction.argval
        for place, instruction in enumerate(instructions, 1)
        if instruction.opname in _LOADS and not _TALLY.match("".join(spellings[place : place + 6]))
    }
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= names_read_by(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            names.add(constant)
    return frozenset(names)


@functools.lru_cache(4096)
def modules_imported_by(code: CodeType, package: str) -> tuple[str, ...]:
    """With the packages that hold them."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    found: list[str] = []
    for place, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            dots = instructions[place - 2].argval
            base = package.rsplit(".", dots - 1)[0] if dots else ""
            parts = f"{base}.{instruction.argval}".strip(".").split(".")
            found += [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found += modules_imported_by(constant, package)
    return tuple(found)
