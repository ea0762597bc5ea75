"""The CPU's contractions and products of several parts, at sizes that fill their tiles, against the interpreter."""

import ctypes
import mmap
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

import rnnc
from bench.tensors import TOLERANCES, compare
from torch_oracle import run

Shape = tuple[int, ...]
# An expression, and the shapes of its `a` and `b`.
Form = tuple[str, Shape, Shape]

LENGTHS = np.array([2, 0, 1])
MACHINES = pytest.mark.parametrize(("vectors", "threads"), [("avx512", 1), ("avx2", 3), ("neon", 2)])

GROUPS: dict[str, list[Form]] = {
    "images": [
        ("conv(a, b, padding = 1)", (7, 6, 32), (13, 7, 3, 3)),
        ("conv(a, b, padding = [2, 1], dilation = [1, 2])", (5, 9, 7), (6, 5, 5, 2)),
        ("conv(a, b, groups = 2)", (16, 5, 19), (18, 8, 1, 1)),
    ],
    "strides": [
        ("conv(a, b, stride = [1, 2], padding = [0, 2])", (6, 4, 37), (9, 6, 2, 5)),
        ("conv(a, b, stride = 3, padding = 1)", (5, 101), (11, 5, 4)),
        ("conv_transpose(a, b, stride = 2, padding = 1, output_padding = 1)", (6, 5, 9), (6, 7, 3, 3)),
        ("conv_transpose(a, b, dilation = 2, padding = 3)", (9, 21), (9, 8, 3)),
    ],
    "holes": [
        ("conv(a, b, stride = 2)", (6, 7, 20), (8, 6, 1, 2)),
        ("conv_transpose(a, b, stride = 4, dilation = 2)", (150, 12), (150, 5, 7)),
        ("conv_transpose(a, b, stride = [2, 5], padding = 1)", (4, 3, 7), (4, 5, 3, 6)),
    ],
    "lines": [
        ("conv(a, b, padding = 2)", (6, 33), (7, 6, 5)),
        ("conv(a, b, padding = 9, dilation = 9, stride = 2, groups = 2)", (8, 131), (10, 4, 3)),
        ("conv_transpose(a, b, stride = 4, padding = 2)", (9, 37), (9, 2, 8)),
        ("conv_transpose(a, b, stride = 2, padding = 1)", (24, 70), (24, 1, 3)),
        ("conv(a, b, padding = 1)", (19, 5), (16, 19, 3)),
        ("conv(a, b, padding = 3, groups = 6)", (6, 65), (6, 1, 7)),
    ],
    "deep": [
        ("conv(a, b, padding = 1)", (47, 3, 11), (5, 47, 3, 3)),
        ("conv(a, b, padding = 1)", (4, 1001), (5, 4, 3)),
        ("matmul(a, transpose(b))", (7, 803), (21, 803)),
    ],
    "matrices": [
        ("matmul(a, b)", (23, 17), (17, 70)),
        ("matmul(transpose(a), b)", (3, 12, 14), (3, 12, 33)),
        ("matmul(a, transpose(b))", (2, 1, 19, 27), (3, 5, 27)),
    ],
    "vectors": [
        ("a @ b", (75, 37), (37,)),
        ("transpose(a) @ b", (21, 70), (21,)),
        ("a @ b", (5, 13, 6), (5, 6)),
        ("amax(a) + sum(b, axis = 1)[:, 0]", (19, 41), (19, 3, 5)),
        ("conv(a, b, padding = 2, stride = 2, groups = 6)", (6, 45), (6, 1, 5)),
    ],
    # The sums fold what is transposed, so it is stored as it is.
    "transposes": [
        ("amax(transpose(a)) * b", (37, 50), (1,)),
        ("amax(transpose(a)[5:]) * b", (17, 40), (1,)),
        ("amax(transpose(a, 2, 0, 1)[16:48]) * b", (3, 16, 48), (1,)),
        ("amax(transpose(a[:, 1:, 2:])) * b", (2, 10, 21), (1,)),
    ],
    "moves": [
        ("transpose(a) * b", (3, 100), (3,)),
        ("transpose(a) * b", (41, 2), (2, 1)),
        ("transpose(a, 1, 2, 0) + b", (3, 5, 11), (11, 1)),
        ("transpose(a) + b[::3]", (24, 9), (72,)),
        ("pad(a, 64, 128) + pad(b, 32, 96)", (3, 64), (128,)),
        ("pad(a[:, 1::2], 2, 1) * cumsum(b)", (7, 40), (23,)),
    ],
}


def agree(source: str, folder: Path, *options: str, **files: Mapping[str, np.ndarray]) -> None:
    precision = options[options.index("--precision") + 1] if "--precision" in options else "f32"
    expected = run(folder, source, "--device", "reference", "--precision", precision, **files)
    # Both round their operands alike, so only the order of the sums differs.
    compare(run(folder, source, "--device", "cpu", *options, **files), expected, TOLERANCES["f32"])


def check(forms: list[Form], folder: Path, *options: str, b: str = "input") -> None:
    random = np.random.default_rng(0)
    lines, tensors = [], {}
    for i, (form, *shapes) in enumerate(forms):
        for name, keyword, shape in zip("ab", ("input", b), shapes, strict=True):
            lead = (LENGTHS.max(), len(LENGTHS)) if keyword == "input" else ()
            tensors[f"{name}{i}"] = random.standard_normal(lead + shape, np.float32)
            lines.append(f"{keyword} {name}{i}: {list(shape)}")
        lines.append(f"output y{i} = " + re.sub(r"\b[ab]\b", rf"\g<0>{i}", form))
    source = "cell Forms {\n" + "\n".join(lines) + "\n}\n"
    weights = {name: x for name, x in tensors.items() if b == "param" and name.startswith("b")}
    files = {"weights": weights, "inputs": {name: tensors[name] for name in tensors.keys() - weights.keys()}}
    files["inputs"]["lengths"] = LENGTHS
    outputs = run(folder, source, "--device", "reference", **files)
    seeds = {name: random.standard_normal(y.shape, np.float32) for name, y in outputs.items()}
    agree(source, folder, *options, **files, output_grads=seeds)


@MACHINES
@pytest.mark.parametrize("group", GROUPS)
def test_values_and_gradients(
    group: str, vectors: str, threads: int, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    check(GROUPS[group], tmp_path, "--threads", str(threads))


def fenced(x: np.ndarray, at_end: bool) -> np.ndarray:
    """A copy with one end at a page that cannot be read."""
    size = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (pages, pages[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), mmap.PAGESIZE, 0) == 0
    copy = pages[mmap.PAGESIZE + (size - x.nbytes if at_end else 0) :][: x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


@pytest.mark.parametrize("vectors", ["avx512", "neon"])
def test_nothing_outside_an_operand_is_read(vectors: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    random = np.random.default_rng(0)
    for form, *shapes in (form for forms in GROUPS.values() for form in forms):
        source = f"cell C {{ input a: {list(shapes[0])}; input b: {list(shapes[1])}; output y = {form} }}"
        operands = [random.standard_normal((1, 1, *shape), np.float32) for shape in shapes]
        model = rnnc.compile(source, device="cpu", threads=1)
        expected = np.from_dlpack(model(*operands)[0])
        for at_end in (False, True):
            np.testing.assert_array_equal(np.from_dlpack(model(*(fenced(x, at_end) for x in operands))[0]), expected)


def test_tiles_round_both_operands(tmp_path: Path) -> None:
    check([GROUPS["images"][0], GROUPS["matrices"][2]], tmp_path, "--precision", "bf16", b="param")


# The rows of the tiles cross from one step's parts to the next, and outnumber the sums that are held at a time.
PARTS: list[Form] = [("b @ a", (33, 10), (21, 10)), ("b @ a", (7, 70), (90, 70)), ("b @ a", (203, 5), (8, 5))]


@MACHINES
def test_parts_share_their_weights(vectors: str, threads: int, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    check(PARTS, tmp_path, "--threads", str(threads), b="param")


@pytest.mark.parametrize("options", ["--precision bf16", "--precision f16", "--disable tensor-layout"])
def test_parts_in_other_layouts(options: str, tmp_path: Path) -> None:
    check(PARTS[:2], tmp_path, "--threads", "2", *options.split(), b="param")


@pytest.mark.parametrize("precision", ["f32", "int8"])
@pytest.mark.parametrize("batch", [1, 4])
def test_parts_of_a_recurrence(batch: int, precision: str, tmp_path: Path) -> None:
    source = """cell C {
      input x: [19, 12]
      param W: [44, 12]
      param R: [44, 44]
      state h: [19, 44]
      h' = 0.25 * (W @ x + R @ h)
      output y = h'
    }"""
    # With these few bits, and 127 as the largest, no rounding of a first step's operands can go either way.
    random = np.random.default_rng(0)
    shapes = {"W": (44, 12), "R": (44, 44), "x": (1, batch, 19, 12), "h": (batch, 19, 44)}
    tensors = {name: random.integers(-127, 128, shape).astype(np.float32) for name, shape in shapes.items()}
    for tensor in tensors.values():
        tensor[..., 0] = 127
    weights = {name: tensors.pop(name) for name in "WR"}
    agree(source, tmp_path, "--threads", "3", "--precision", precision, weights=weights, inputs=tensors)


def test_an_infinite_weight_does_not_meet_the_ends_of_a_line(tmp_path: Path) -> None:
    source = "cell C { input x: [4, 33]; input w: [8, 4, 3]; output y = conv(x, w, padding = 1) }"
    x, w = np.ones((1, 1, 4, 33), np.float32), np.ones((1, 1, 8, 4, 3), np.float32)
    w[0, 0, 5, 2, 0] = np.inf
    y = run(tmp_path, source, "--device", "cpu", inputs={"x": x, "w": w})["y"]
    assert y[0, 0, 4:6, :2].tolist() == [[8, 12], [8, np.inf]]


def test_an_infinite_weight_does_not_meet_the_padding(tmp_path: Path) -> None:
    source = "cell C { input x: [4, 6, 16]; input w: [8, 4, 3, 3]; output y = conv(x, w, padding = 1) }"
    x, w = np.ones((2, 1, 4, 6, 16), np.float32), np.ones((2, 1, 8, 4, 3, 3), np.float32)
    w[1, 0, 5, 2, 0, 0] = np.inf
    files = {"inputs": {"x": x, "w": w}}
    y = run(tmp_path, source, "--device", "cpu", "--threads", "2", **files)["y"]
    np.testing.assert_array_equal(y, run(tmp_path, source, "--device", "reference", **files)["y"])
    assert y[1, 0, 5, :2, :2].tolist() == [[16, 24], [24, np.inf]]
