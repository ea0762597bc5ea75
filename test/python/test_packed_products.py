"""Params that meet several rows, convolutions and tables, in each form that the compiler gives them."""

from pathlib import Path

import numpy as np
import pytest

from against_reference import check, run
from command_line import command


def cell(x: str, w: str, result: str, more: str = "") -> str:
    return f"cell Main {{\n  input x: {x}\n  param W: {w}\n  {more}\n  output y = {result}\n}}\n"


PACKED = {
    "rows": cell("[3, 7]", "[5, 7]", "W @ x"),
    "rows on two axes": cell("[2, 3, 7]", "[20, 7]", "W @ x"),
    "columns": cell("[7, 3]", "[5, 7]", "matmul(W, x)"),
    "a transposed param": cell("[3, 7]", "[7, 20]", "matmul(x, W)"),
    "transposed blocks": cell("[2, 7]", "[2, 7, 5]", "transpose(W) @ x"),
    "tied weights": cell("[7]", "[5, 7]", "transpose(W) @ (W @ x)"),
    "a joined vector, transposed": cell("[3]", "[7, 4]", "h'", "state h: [4]; h' = tanh(transpose(W) @ concat(x, h))"),
    "a reshaped param": cell("[6]", "[5, 2, 3]", "reshape(W, 5, 6) @ x"),
    "a strided convolution": cell("[3, 9]", "[5, 3, 3]", "conv(x, W, stride = 2, padding = 1)"),
    "an image": cell("[2, 5, 6]", "[4, 2, 3, 2]", "conv(x, W, padding = 1, dilation = [1, 2])"),
    "a joined row": cell("[3, 2]", "[4, 6]", "h'", "state h: [3, 4]; h' = tanh(W @ concat(x, h))"),
    "a joined row of odd width": cell("[3, 5]", "[4, 9]", "h'", "state h: [3, 4]; h' = tanh(W @ concat(h, x))"),
    "a joined image": cell(
        "[2, 3, 4]", "[4, 6, 3, 3]", "h'", "state h: [4, 3, 4]; h' = tanh(conv(concat(x, h, axis = 0), W, padding = 1))"
    ),
    "two matrices for one param": cell("[4, 6]", "[5, 4, 6]", "concat(reshape(W @ x[None, 0], -1), conv(x, W)[:, 0])"),
}
OTHERS = {
    "a derived matrix": cell("[7]", "[20, 7]", "tanh(W) @ x"),
    "few rows": cell("[3, 7]", "[2, 7]", "W @ x"),
    "a table of matrices": cell("int", "[3, 2, 4]", "tanh(W[x]) + W[0]"),
    "a table that is multiplied": cell("int", "[3, 2, 4]", "W @ W[x][None, 0]"),
}
CELLS = PACKED | OTHERS


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CELLS)
def test_values_and_gradients(name: str, device: str, tmp_path: Path) -> None:
    check(tmp_path, CELLS[name], [4, 0, 2], device=device)


@pytest.mark.parametrize("name", [name for name in PACKED if "joined" not in name])
def test_the_reference_quantises_the_same_products(name: str, tmp_path: Path) -> None:
    check(tmp_path, PACKED[name], [4, 0, 2], precision="int8", tolerance=1e-4)
    exact, quantised = (run(tmp_path, "cpu", "--precision", precision)["y"] for precision in ("f32", "int8"))
    assert np.abs(exact - quantised).max() > 1e-4


def test_a_table_of_matrices_is_looked_up(tmp_path: Path) -> None:
    (tmp_path / "model.rnn").write_text(OTHERS["a table of matrices"])
    assert "rnn.lookup" in command(tmp_path / "model.rnn", "--emit", "rnn").stdout


def test_a_layer_that_is_called_several_times_is_packed_once(tmp_path: Path) -> None:
    source = """cell Main {
      input x: [2, 24]
      static s: [24]
      layer l = Linear(24, 24)
      state h: [24]
      h' = tanh(l(h) + l(x[0]) * l(x[1]) + l(s))
      output y = h'
    }"""
    check(tmp_path, source, [4, 0, 2])
    scheduled = command(tmp_path / "model.rnn", "--emit", "scheduled", "--device", "cpu").stdout
    assert (scheduled.count("kernel.pack "), scheduled.count("kernel.product ")) == (1, 4)
