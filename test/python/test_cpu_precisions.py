"""The CPU's weights in 8 and 16 bits, against the arithmetic that the manual states."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import rnnc
from against_reference import check, run
from command_line import command
from devtool.shell import TRAINED_CASE
from object_support import TARGETS, Program

PRODUCT = """
cell Product(I, H) {
  input x: [I]
  param W: [H, I]
  output y = W @ x
}
"""


def multiply(weights, x, precision="int8", **options):
    model = rnnc.compile(PRODUCT, {"W": weights}, device="cpu", precision=precision, **options)
    return np.from_dlpack(model(x)[0])


def quantized(rows):
    largest = np.abs(rows).max(-1, keepdims=True)
    return np.rint(rows * (np.float32(127) / largest)).astype(np.int64), largest.astype(np.float64) / 127


def int8_product(weights, x):
    (w, w_scale), (v, v_scale) = quantized(weights), quantized(x)
    return v @ w.T * w_scale.T * v_scale


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("vectors", "inputs", "units", "disable"),
    [
        ("avx2", 131, 77, ()),
        ("avx512", 70, 150, ()),
        ("neon", 3, 41, ()),
        ("avx2", 37, 70, ("tensor-layout",)),
        ("zen4", 70, 150, ()),
        ("i8mm", 37, 41, ()),
        ("amx", 131, 150, ()),
        ("amx", 131, 150, ("tensor-layout",)),
        ("amx", 7, 20, ()),
    ],
)
def test_int8_sums_are_exact_for_any_number_of_rows(vectors, inputs, units, disable, monkeypatch):
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    # Rows of very different sizes show a scale that is shared, or taken from the wrong row.
    weights = normal(units, inputs) * np.logspace(-6, 6, units, dtype=np.float32)[:, None]
    model = rnnc.compile(PRODUCT, {"W": weights}, device="cpu", precision="int8", disable=disable)
    for rows in (*range(1, 9), 17, 33, 101):
        x = normal(1, rows, inputs) * np.logspace(-3, 3, rows, dtype=np.float32)[:, None]
        np.testing.assert_allclose(np.from_dlpack(model(x)[0]), int8_product(weights, x), rtol=1e-6)


@pytest.mark.parametrize("vectors", ["avx2", "amx", "i8mm"])
def test_int8_sums_do_not_overflow_on_the_longest_rows(vectors, monkeypatch):
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    signs = np.sign(normal(140_000))
    y = multiply(np.stack([signs, -signs]), np.stack([signs, -signs, signs])[None])
    np.testing.assert_allclose(y[0], 140_000 * np.array([[1, -1], [-1, 1], [1, -1]]), rtol=1e-6)


@pytest.mark.skipif(not TRAINED_CASE.is_dir(), reason="the trained weights are not in the repository")
def test_int8_keeps_a_trained_models_decisions(tmp_path):
    case = TRAINED_CASE
    files = ["-w", case / "weights.safetensors", "-i", case / "inputs.safetensors", "-o", tmp_path / "out.safetensors"]
    command("run", case / "model.rnn", *files, "--device", "cpu", "--precision", "int8")
    got, expected = (load_file(path)["speech"] > 0.5 for path in (files[-1], case / "expected.safetensors"))
    assert expected.any() and not expected.all() and (got == expected).mean() >= 0.99


@pytest.mark.parametrize("vectors", ["", "amx", "i8mm"])
def test_int8_keeps_zeros_and_what_is_not_finite_in_their_own_rows(vectors, monkeypatch):
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    weights, x = normal(470, 37), normal(1, 7, 37)
    expected = int8_product(weights, x)
    weights[1], weights[3, 20], weights[5, 0] = 0, np.nan, -np.inf
    x[0, 0], x[0, 2, 20], x[0, 6, 4] = 0, np.inf, np.nan
    expected[:, 0] = expected[:, :, 1] = 0
    expected[:, [2, 6]] = expected[:, :, [3, 5]] = np.nan
    np.testing.assert_allclose(multiply(weights, x), expected, rtol=1e-6, equal_nan=True)


@pytest.mark.parametrize("depth", [1, 5])
@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_every_16_bit_weight_survives_packing(precision, depth):
    """The deeper matrix is too large to be kept as floats."""
    patterns = np.arange(1 << 16, dtype=np.uint16)
    if precision == "f16":
        weights = patterns.view(np.float16).astype(np.float32)
        expected = weights.copy()
    else:
        weights = (patterns.astype(np.uint32) << 16).view(np.float32)
        expected = np.where(patterns & 0x7F80, weights, 0)
    # This NaN's payload is all in the half that does not fit.
    weights.view(np.uint32)[0], expected[0] = 0x7F800001, np.nan
    matrix = np.pad(weights[:, None], ((0, 0), (0, depth - 1)))
    np.testing.assert_array_equal(multiply(matrix, np.ones((1, 1, depth), np.float32), precision)[0, 0], expected)


def integers(*shape: int) -> np.ndarray:
    """16 bits hold them, and f32 the sums of their products, so any order of additions gives the same result."""
    return np.random.default_rng(shape).integers(-100, 101, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("vectors", "precision", "inputs", "units", "disable", "layout"),
    [
        ("avx2", "bf16", 401, 333, (), "bf16, for FMA"),
        ("avx2", "bf16", 401, 333, ("tensor-layout",), "a plain matrix, 263"),
        ("neon", "f16", 401, 667, (), "f16, for FMA"),
        ("zen4", "bf16", 67, 150, (), "bf16, for dot products"),
        ("i8mm", "bf16", 37, 41, (), "bf16, for products of 2 x 2"),
        ("amx", "bf16", 131, 150, (), "bf16, for AMX"),
    ],
)
def test_16_bit_sums_are_exact_and_rows_never_mix(
    vectors: str,
    precision: str,
    inputs: int,
    units: int,
    disable: tuple[str, ...],
    layout: str,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    (tmp_path / "m.rnn").write_text(PRODUCT)
    options = ["--device", "cpu", "--precision", precision, *(f"--disable={name}" for name in disable)]
    assert layout in command("explain", tmp_path / "m.rnn", f"-DI={inputs}", f"-DH={units}", *options).stdout
    weights = integers(units, inputs)
    model = rnnc.compile(PRODUCT, {"W": weights}, device="cpu", precision=precision, disable=disable)
    for rows in (101, 33, 17, 12, *range(1, 9)):
        x = integers(1, rows, inputs)
        # An infinity that met the padding of a ragged word would give NaN.
        x[0, 1::5, 0], x[0, 2::5, -1] = np.nan, np.inf
        with np.errstate(invalid="ignore"):
            expected = (x[:, :, None] * weights).sum(-1)
        np.testing.assert_array_equal(np.from_dlpack(model(x)[0]), expected)


@pytest.mark.parametrize(
    ("vectors", "x", "w"),
    [
        ("zen4", (2, 77), (2, 53, 77)),
        ("i8mm", (3, 37), (55, 37)),
        ("amx", (131,), (150, 131)),
        ("amx", (3, 131), (150, 131)),
        ("amx", (2, 99), (2, 101, 99)),
    ],
)
def test_gradients_in_bf16_are_exact_on_any_number_of_threads(
    vectors: str, x: tuple[int, ...], w: tuple[int, ...], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    (tmp_path / "model.rnn").write_text(f"cell Main {{ input x: {list(x)}; param W: {list(w)}; output y = W @ x }}")
    lengths = np.array([23, 0, 9, 23, 1])
    inputs, seeds = integers(23, 5, *x), integers(23, 5, *x[:-1], w[-2])
    inputs[np.arange(23)[:, None] >= lengths] = np.nan
    save_file({"W": integers(*w)}, tmp_path / "w.safetensors")
    save_file({"x": inputs, "lengths": lengths}, tmp_path / "in.safetensors")
    save_file({"y": seeds}, tmp_path / "seeds.safetensors")
    options = ("--precision", "bf16", "--output-grads", "seeds.safetensors")
    expected = run(tmp_path, "reference", *options)
    for threads in ("1", "3"):
        np.testing.assert_equal(run(tmp_path, "cpu", *options, "--threads", threads), expected)


@pytest.mark.parametrize(("vectors", "precision"), [("amx", "bf16"), ("amx", "int8"), ("i8mm", "int8")])
def test_a_recurrence_agrees_with_the_reference(
    vectors: str, precision: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    source = "cell Main { input x: [5]; layer l = Gru(5, 83); output y = l(x) }"
    check(tmp_path, source, [3, 0, 2, 3, 3, 1, 3, 3, 3], precision=precision)


def multiply_in_object(folder: Path, target: str, precision: str, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    (folder / "m.rnn").write_text(PRODUCT)
    np.savez(folder / "w.npz", W=weights)
    options = ["--precision", precision, "-w", folder / "w.npz"]
    return Program(folder, folder / "m.rnn", TARGETS[target], *options, steps=len(x)).run({"x": x}, {}, 0, len(x))["y"]


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_arms_instructions_give_the_bits_of_their_model(
    precision: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    weights, x = normal(41, 37), normal(11, 1, 37)
    emulated = multiply_in_object(tmp_path, "graviton", precision, weights, x)
    monkeypatch.setenv("RNNC_CPU_VECTORS", "i8mm")
    # The program takes two steps alone, and then the others together.
    modelled = np.concatenate([multiply(weights, rows, precision) for rows in np.split(x, [1, 2])])
    np.testing.assert_array_equal(emulated, modelled[:, 0])


def test_every_f16_weight_is_widened_without_an_instruction_for_it(tmp_path: Path) -> None:
    weights = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    y = multiply_in_object(tmp_path, "sse2", "f16", weights[:, None], np.ones((1, 1, 1), np.float32))
    np.testing.assert_array_equal(y[0], weights)


@pytest.mark.parametrize("precision", ["bf16", "f16"])
@pytest.mark.parametrize(
    "body",
    [
        "input x: [3, 6, 17]; param W: [8, 3, 3, 3]; output y = conv(x, W, padding = 1)",
        "input x: [24, 16]; param W: [16, 16]; output y = W @ x",
        "input x: [2, 16]; state S: [2, 16, 16]; S' = S + outer(x, x); output y = S' @ x",
    ],
    ids=["a convolution", "a small matrix", "a state"],
)
def test_a_contraction_rounds_both_operands(body: str, precision: str, tmp_path: Path) -> None:
    """Without the rounding of either, the error would be ten times the tolerance or more."""
    check(tmp_path, f"cell Main {{ {body} }}", [1, 0, 1], precision=precision, tolerance=1e-5, gradients=False)
