"""Recurrent nodes along other axes than time, and the cells that moves and products become."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

import rnnc
from onnx_support import around_gru, assert_same, node, normal, run_onnxruntime, run_rnnc, save_graph
from test_onnx_nodes import RandomNode


@pytest.mark.parametrize("seed", range(60))
def test_a_random_node_within_a_step(seed: int, tmp_path: Path) -> None:
    case, path = RandomNode(seed), tmp_path / "node.onnx"
    case.is_open = False
    inputs = case.save(path)
    # With a fed pair, no axis of the graph is time or batch.
    fed = tmp_path / "fed.onnx"
    nodes = [node(case.op, case.inputs, " ".join(case.results), **case.attributes), node("Neg", "s", "s_next")]
    shapes = {name: (values.dtype, values.shape) for name, values in inputs.items()} | {"s": [1]}
    constants = {name: values for name, values in case.tensors.items() if name not in inputs}
    save_graph(fed, nodes, shapes, [*case.outputs, "s_next"], constants)
    model = rnnc.compile(fed, device="cpu" if seed % 10 == 0 else "reference", threads=1, feed={"s_next": "s"})
    outputs, _ = model(**{name: values[None] for name, values in inputs.items()})
    results = zip(case.outputs, outputs if len(case.outputs) > 1 else [outputs], strict=True)
    assert_same({name: values[0] for name, values in results}, run_onnxruntime(path, inputs))


@pytest.mark.parametrize("batch", ["batch", 1, 2])
def test_a_dual_path_block_streams(batch: Any, tmp_path: Path) -> None:
    nodes = [
        node("Shape", "x", "shape"),
        node("Reshape", "x frames", "a"),
        node("Transpose", "a", "b", perm=[1, 0, 2]),
        node("GRU", "b W2 R2", "c", hidden_size=2, direction="bidirectional", linear_before_reset=1),
        node("Transpose", "c", "d", perm=[2, 0, 1, 3]),
        node("Reshape", "d shape", "e"),
        node("Transpose", "e", "f", perm=[1, 0, 2, 3]),
        node("Reshape", "f bands", "g"),
        node("LSTM", "g W R", "y h c_last", hidden_size=4),
    ]
    constants = {"W2": normal(2, 6, 4), "R2": normal(2, 6, 2), "W": normal(1, 16, 4), "R": normal(1, 16, 4, seed=1)}
    constants |= {"frames": [-1, 3, 4], "bands": [0, -1, 4]}
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": [batch, "time", 3, 4]}, ["y", "h", "c_last"], constants)
    model, x = rnnc.compile(path, device="cpu", threads=1), normal(1 if batch == 1 else 2, 5, 3, 4)
    first, state = model(x[:, :2])
    rest, _ = model(x[:, 2:], state=state)
    assert_same(rest._asdict() | {"y": np.concatenate([first.y, rest.y])}, run_onnxruntime(path, {"x": x}))
    assert "along(3) reverse Gru(4, 2)" in model.source
    assert "each(3) Lstm(4, 4)" in model.source


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 4), (4, 5)),
        ((4, 4), (4, 5)),
        ((2, 1, 4), (2, 4, 5)),
        ((2, 3, 4), (2, 4, 1)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((4,), (4,)),
        ((3, 4), (4, 1)),
    ],
)
def test_products_of_constants_and_of_inputs(left: tuple[int, ...], right: tuple[int, ...], tmp_path: Path) -> None:
    nodes = [node("MatMul", "a b", "both"), node("MatMul", "a B", "by_constant"), node("MatMul", "A b", "of_constant")]
    inputs, outputs = {"a": normal(*left), "b": normal(*right, seed=1)}, [made.output[0] for made in nodes]
    constants = {"A": normal(*left, seed=2), "B": normal(*right, seed=3)}
    path = save_graph(tmp_path / "a.onnx", nodes, {"a": list(left), "b": list(right)}, outputs, constants)
    assert_same(run_rnnc(path, inputs, "cpu"), run_onnxruntime(path, inputs))


def test_moves_that_undo_each_other_leave_nothing(tmp_path: Path) -> None:
    nodes = [
        node("Reshape", "y square", "a"),
        node("Transpose", "a", "b", perm=[0, 1, 3, 2]),
        node("Concat", "b a", "c", axis=2),
        node("Split", "c", "d e", axis=2, num_outputs=2),
        node("Transpose", "d", "f", perm=[0, 1, 3, 2]),
        node("Split", "f", "g i", axis=2, num_outputs=2),
        node("Concat", "g i", "j", axis=3),
        node("Squeeze", "j two", "out"),
    ]
    path = around_gru(tmp_path / "a.onnx", nodes, {"square": [0, 0, 2, 2], "two": [2]})
    assert "  gru_y = gru(x)\n  output out = gru_y\n" in rnnc.compile(path, device="reference").source


def test_a_tensor_of_millions_of_elements_is_one_term(tmp_path: Path) -> None:
    nodes = [
        node("Expand", "x shape", "a"),
        node("Transpose", "a", "b"),
        node("Add", "a b", "c"),
        node("ReduceSum", "c", "y"),
    ]
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": [1, 1500]}, ["y"], {"shape": [1500, 1500]})
    x = np.float32(np.arange(1500) % 3)[None]
    assert rnnc.compile(path, device="cpu", threads=1)(x)[0].item() == 2 * 1500 * x.sum()
