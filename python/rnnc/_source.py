"""What the user says to name a model: a path or source text, and its sizes and consts."""

import numbers
import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rnnc import _core

PathOrText = str | os.PathLike[str]


class Source(NamedTuple):
    name: str
    text: bytes


def is_text(model: PathOrText) -> bool:
    """A string is source text if it has a brace or a line break, and names no file."""
    return isinstance(model, str) and ("{" in model or "\n" in model) and not os.path.isfile(model)  # noqa: PTH113


def is_onnx(model: PathOrText) -> bool:
    return isinstance(model, str | os.PathLike) and not is_text(model) and Path(model).suffix.lower() == ".onnx"


def read_source(model: PathOrText | Source) -> Source:
    if isinstance(model, Source):
        return model
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"the model must be a path or source text, not {type(model).__name__}")
    if is_text(model):
        return Source("<source>", str(model).encode(errors="replace"))
    if Path(model).suffix.lower() == ".cu":
        raise _core.Error(f"'{model}' is compiled already; give the .rnn file that it came from")
    if is_onnx(model):
        raise _core.Error(f"'{model}' is an ONNX model; give the .rnn file that 'rnnc import' makes of it")
    return Source(os.fsencode(model).decode(errors="replace"), _core.read_source(model))


def whole_number(name: str, value: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if operator.index(value).bit_length() > 31:
        raise _core.UsageError(f"{name} is {value}, which is out of range")
    return operator.index(value)


def _number(name: str, value: Any) -> float:
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return float(value)
    if isinstance(value, bool):
        raise TypeError(f"there is no option {name!r}: other keywords set sizes and consts, which {value} cannot be")
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer for a size, or a number for a const, not {value!r}")
    if operator.index(value).bit_length() > 63:
        raise _core.UsageError(f"{name} is {value}, which is out of range")
    return operator.index(value)


def checked_sizes(sizes: Mapping[str, float] | None) -> dict[str, float]:
    """Only the source knows which are sizes and which are consts, so an integer stays one."""
    return {name: _number(name, value) for name, value in (sizes or {}).items()}


def checked_chunk(chunk: int | None) -> int:
    """As the compiler takes it, with 0 for its own choice."""
    if chunk is not None and not 1 <= whole_number("chunk", chunk) <= _core.longest_chunk:
        raise _core.UsageError(f"a chunk has from 1 to {_core.longest_chunk} steps, not {chunk}")
    return 0 if chunk is None else operator.index(chunk)


def settle_chunk(
    source: Source, cell: str | None, sizes: dict[str, float], chunk: int | None, shapes: Mapping[str, Sequence[int]]
) -> tuple[dict[str, float], int | None]:
    """The keyword `chunk` sets the entry's size or const of that name, if it has one that `sizes` leaves out."""
    # UTF-16 and UTF-32 put zeros between the letters.
    if chunk is None or "chunk" in sizes or b"chunk" not in source.text.replace(b"\0", b""):
        return sizes, chunk
    as_size = {**sizes, "chunk": chunk}
    try:
        _core.compile(*source, cell=cell or "", sizes=checked_sizes(as_size), shapes=shapes, device="reference")
    except _core.Error as error:
        if "-D sets 'chunk', which is no size" in str(error):
            return sizes, chunk
    return as_size, None
