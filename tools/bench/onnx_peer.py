"""ONNX Runtime's side. The graph is written directly, so that it holds none of an exporter's copies."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import quantize_dynamic

from bench import tensors
from bench.contest import time_round
from bench.rows import Workload

# Where each of ONNX's gates is in PyTorch's order.
GATE_ORDER = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}


def reordered(cell: str, param: np.ndarray) -> np.ndarray:
    gates = np.split(param, len(GATE_ORDER[cell]))
    return np.concatenate([gates[index] for index in GATE_ORDER[cell]])


def model_of(
    nodes: list[onnx.NodeProto],
    inputs: list[onnx.ValueInfoProto],
    outputs: list[onnx.ValueInfoProto],
    constants: dict[str, np.ndarray],
) -> onnx.ModelProto:
    initializers = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = onnx.helper.make_graph(nodes, "peer", inputs, outputs, initializers)
    return onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])


def session_of(model: onnx.ModelProto, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def make_model(workload: Workload, feed: dict[str, np.ndarray]) -> onnx.ModelProto:
    row, weights, node = workload.row, tensors.load(workload.weights), onnx.helper.make_node

    def param(name: str) -> np.ndarray:
        return reordered(row.cell, weights[workload.prefix + name])[None]

    constants = {"W": param("weight_ih"), "R": param("weight_hh")}
    constants["B"] = np.concatenate([param("bias_ih"), param("bias_hh")], axis=1)
    initial = [f"initial.{name}" for name in workload.state_names] if row.carries_state else []
    operands = [workload.input_name, "W", "R", "B", *(["", *initial] if initial else [])]
    y = "hidden" if workload.has_head else workload.output_name
    options: dict[str, Any] = {"linear_before_reset": 1} if row.cell == "gru" else {}
    nodes = [node(row.cell.upper(), operands, [y, *workload.state_names], hidden_size=row.hidden, **options)]
    if workload.has_head:
        constants |= {"head_weight": weights["head.weight"].T, "head_bias": weights["head.bias"]}
        nodes += [
            node("Relu", [y], ["rectified"]),
            node("MatMul", ["rectified", "head_weight"], ["product"]),
            node("Add", ["product", "head_bias"], ["logit"]),
            node("Sigmoid", ["logit"], [workload.output_name]),
        ]
    declare, f32 = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
    inputs = [declare(name, f32, value.shape) for name, value in feed.items()]
    outputs = [declare(name, f32, None) for name in (workload.output_name, *workload.state_names)]
    return model_of(nodes, inputs, outputs, constants)


def quantized_model(workload: Workload, feed: dict[str, np.ndarray]) -> onnx.ModelProto:
    """By ONNX Runtime's own tool, with a scale for each row as in rnnc. It has such a kernel only for the LSTM."""
    with tempfile.TemporaryDirectory() as scratch:
        plain, quantized = Path(scratch, "plain.onnx"), Path(scratch, "quantized.onnx")
        onnx.save(make_model(workload, feed), plain)
        quantize_dynamic(plain, quantized, per_channel=True)
        model = onnx.load(quantized)
    if all(node.op_type != "DynamicQuantizeLSTM" for node in model.graph.node):
        raise ValueError(f"ONNX Runtime left the {workload.row.cell} in f32")
    return model


class OnnxSide:
    def __init__(
        self,
        workload: Workload,
        threads: int,
        make: Callable[[Workload, dict[str, np.ndarray]], onnx.ModelProto] = make_model,
    ) -> None:
        inputs = tensors.load(workload.inputs)
        self._feed = {workload.input_name: inputs.pop(workload.input_name)}
        self._feed |= {f"initial.{name}": state[None] for name, state in inputs.items()}
        self._names = [workload.output_name, *workload.state_names]
        self._session = session_of(make(workload, self._feed), threads)

    def _forward(self) -> list[np.ndarray]:
        results: list[np.ndarray] = self._session.run(self._names, self._feed)
        return results

    def outputs(self) -> tensors.Tensors:
        # Each result has an axis for the direction, before those of the batch and the units.
        return dict(zip(self._names, (value.squeeze(-3) for value in self._forward()), strict=True))

    def median_ms(self) -> float:
        return time_round(self._forward)
