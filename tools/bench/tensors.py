"""Reads, writes and compares float tensors. A GPU machine may have neither NumPy nor the safetensors package."""

import json
import math
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

TOLERANCES = {"f32": 2e-5, "tf32": 3e-3, "bf16": 2e-2, "f16": 3e-3, "int8": 5e-2}
TYPE_CODES = {"F32": "f", "F64": "d"}


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    values: "array[float]"


Tensors = Mapping[str, Tensor]


class Mismatch(Exception):
    """A result is not the expected one."""


def load(path: Path) -> Tensors:
    """The float tensors of a safetensors file."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        body = file.read()
    return {
        name: Tensor(tuple(entry["shape"]), array(TYPE_CODES[entry["dtype"]], body[slice(*entry["data_offsets"])]))
        for name, entry in header.items()
        if entry.get("dtype") in TYPE_CODES
    }


def save(path: Path, tensors: Tensors) -> None:
    header, body = {}, bytearray()
    for name, tensor in tensors.items():
        start = len(body)
        body += tensor.values.tobytes()
        dtype = f"F{8 * tensor.values.itemsize}"
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, len(body)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + body)


def padding_is_zero(got: Tensor, expected: Tensor) -> bool:
    if len(expected.shape) != 3:
        return True
    width = expected.shape[2]
    rows = (slice(start, start + width) for start in range(0, len(expected.values), width))
    return all(any(expected.values[row]) or not any(got.values[row]) for row in rows)


def compare(results: Tensors, expectations: Tensors, tolerance: float) -> float:
    """Returns the largest relative error of a tensor, in the 2-norm, or raises Mismatch."""
    worst = 0.0
    for name, expected in expectations.items():
        got = results.get(name)
        if got is None:
            raise Mismatch(f"{name} is missing")
        if got.shape != expected.shape:
            raise Mismatch(f"{name} has shape {list(got.shape)}, not {list(expected.shape)}")
        error = math.dist(got.values, expected.values) / max(math.hypot(*expected.values), 1e-3)
        if math.isnan(error) or error > tolerance:
            raise Mismatch(f"{name} is off by {error:.1e}, and {tolerance:.0e} is allowed")
        if not padding_is_zero(got, expected):
            raise Mismatch(f"{name} is not zero in its padding")
        worst = max(worst, error)
    return worst
