"""Reads, writes and compares tensors. A GPU machine may lack the safetensors package."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

TOLERANCES = {"f32": 2e-5, "tf32": 3e-3, "bf16": 2e-2, "f16": 3e-3, "int8": 5e-2}
TYPES = {"F32": np.float32, "F64": np.float64, "I64": np.int64}

Tensors = Mapping[str, np.ndarray]


class Mismatch(Exception):
    """A result is not the expected one."""


def load(path: Path) -> dict[str, np.ndarray]:
    """The floats and int64 of a safetensors file."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        body = np.fromfile(file, np.uint8)
    return {
        name: body[slice(*entry["data_offsets"])].copy().view(TYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
        if entry.get("dtype") in TYPES
    }


def save(path: Path, tensors: Tensors) -> None:
    header, body = {}, bytearray()
    for name, tensor in tensors.items():
        start = len(body)
        body += tensor.tobytes()
        kind = f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}"
        header[name] = {"dtype": kind, "shape": tensor.shape, "data_offsets": [start, len(body)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + body)


def save_uniform(path: Path, shapes: Mapping[str, tuple[int, ...]], bound: float) -> Path:
    draw = np.random.default_rng(0).uniform
    save(path, {name: draw(-bound, bound, shape).astype(np.float32) for name, shape in shapes.items()})
    return path


def norm(values: np.ndarray) -> float:
    # numpy.linalg would wake BLAS's threads, which then spin beside whatever is timed next.
    return math.sqrt(np.square(values, dtype=np.float64).sum())


def padding_of(name: str, expected: np.ndarray) -> np.ndarray:
    """The rows of zeros. A gradient can have some before its sequence ends, as that of an empty state's decay does."""
    is_used = np.asarray(expected.any(axis=tuple(range(2, expected.ndim))))
    return ~(np.logical_or.accumulate(is_used[::-1])[::-1] if name.startswith("grad.") else is_used)


def compare(results: Tensors, expectations: Tensors, tolerance: float) -> float:
    """Returns the largest relative error of a tensor, in the 2-norm, or raises Mismatch."""
    worst = 0.0
    for name, expected in expectations.items():
        got = results.get(name)
        if got is None:
            raise Mismatch(f"{name} is missing")
        if got.shape != expected.shape:
            raise Mismatch(f"{name} has shape {list(got.shape)}, not {list(expected.shape)}")
        if expected.dtype.kind == "i" and (got.dtype != expected.dtype or (got != expected).any()):
            raise Mismatch(f"{name} has other ints than expected")
        error = norm(np.subtract(got, expected, dtype=np.float64)) / max(norm(expected), 1e-3)
        if math.isnan(error) or error > tolerance:
            raise Mismatch(f"{name} is off by {error:.1e}, and {tolerance:.0e} is allowed")
        if expected.ndim >= 3 and got[padding_of(name, expected)].any():
            raise Mismatch(f"{name} is not zero in its padding")
        worst = max(worst, error)
    return worst
