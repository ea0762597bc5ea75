"""The CPU's weights in 8 and 16 bits, against the arithmetic that the manual states."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import rnnc
from command_line import command
from devtool.shell import TRAINED_CASE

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
    ],
)
def test_int8_sums_are_exact_for_any_number_of_rows(vectors, inputs, units, disable, monkeypatch):
    monkeypatch.setenv("RNNC_CPU_VECTORS", vectors)
    # Rows of very different sizes show a scale that is shared, or taken from the wrong row.
    weights = normal(units, inputs) * np.logspace(-6, 6, units, dtype=np.float32)[:, None]
    model = rnnc.compile(PRODUCT, {"W": weights}, device="cpu", precision="int8", disable=disable)
    for rows in (*range(1, 9), 101):
        x = normal(1, rows, inputs) * np.logspace(-3, 3, rows, dtype=np.float32)[:, None]
        np.testing.assert_allclose(np.from_dlpack(model(x)[0]), int8_product(weights, x), rtol=1e-6)


def test_int8_sums_do_not_overflow_on_the_longest_rows():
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


def test_int8_keeps_zeros_and_what_is_not_finite_in_their_own_rows():
    weights, x = normal(9, 21), normal(1, 7, 21)
    expected = int8_product(weights, x)
    weights[1], weights[3, 20], weights[5, 0] = 0, np.nan, -np.inf
    x[0, 0], x[0, 2, 20], x[0, 6, 4] = 0, np.inf, np.nan
    expected[:, 0] = expected[:, :, 1] = 0
    expected[:, [2, 6]] = expected[:, :, [3, 5]] = np.nan
    np.testing.assert_allclose(multiply(weights, x), expected, rtol=1e-6, equal_nan=True)


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_every_16_bit_weight_survives_packing(precision):
    patterns = np.arange(1 << 16, dtype=np.uint16)
    if precision == "f16":
        weights = patterns.view(np.float16).astype(np.float32)
        expected = weights.copy()
    else:
        weights = (patterns.astype(np.uint32) << 16).view(np.float32)
        expected = np.where(patterns & 0x7F80, weights, 0)
    # This NaN's payload is all in the half that does not fit.
    weights.view(np.uint32)[0], expected[0] = 0x7F800001, np.nan
    np.testing.assert_array_equal(multiply(weights[:, None], np.ones((1, 1, 1), np.float32), precision)[0, 0], expected)
