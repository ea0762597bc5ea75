"""ONNX Runtime's side. The graph is written directly, so that it holds none of an exporter's copies."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import quantize_dynamic

from bench import tensors
from bench.contest import time_round
from bench.rows import Workload
from bench.tensors import Tensors

# Gives a graph's outputs in their order.
Call = Callable[[], Sequence[np.ndarray]]
# Makes one of a graph, its inputs and a number of threads.
Engine = Callable[[onnx.ModelProto, Tensors, int], Call]
# Where each of ONNX's gates is in PyTorch's order.
GATE_ORDER = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}


def recurrent_node(
    cell: str, params: Sequence[Tensors], inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[onnx.NodeProto, dict[str, np.ndarray]]:
    """The node and its constants. `params` has PyTorch's for each direction; `inputs` leaves out W, R and B."""

    def stacked(*names: str) -> np.ndarray:
        gates = len(GATE_ORDER[cell])
        parts = [[np.split(each[name], gates)[gate] for name in names for gate in GATE_ORDER[cell]] for each in params]
        return np.stack([np.concatenate(part) for part in parts])

    weights = {"W": stacked("weight_ih"), "R": stacked("weight_hh"), "B": stacked("bias_ih", "bias_hh")}
    constants = {f"{outputs[0]}.{name}": value for name, value in weights.items()}
    options: dict[str, Any] = {"linear_before_reset": 1} if cell == "gru" else {}
    options |= {"hidden_size": weights["R"].shape[2], "direction": "bidirectional" if params[1:] else "forward"}
    return onnx.helper.make_node(cell.upper(), [inputs[0], *constants, *inputs[1:]], outputs, **options), constants


def model_of(nodes: list[onnx.NodeProto], feed: Tensors, outputs: Sequence[str], constants: Tensors) -> onnx.ModelProto:
    declare, type_of = onnx.helper.make_tensor_value_info, onnx.helper.np_dtype_to_tensor_dtype
    inputs = [declare(name, type_of(value.dtype), value.shape) for name, value in feed.items()]
    results = [onnx.helper.make_empty_tensor_value_info(name) for name in outputs]
    initializers = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = onnx.helper.make_graph(nodes, "peer", inputs, results, initializers)
    return onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])


def session_of(model: onnx.ModelProto, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def onnx_runtime(model: onnx.ModelProto, feed: Tensors, threads: int) -> Call:
    return partial(session_of(model, threads).run, [output.name for output in model.graph.output], feed)


def make_model(workload: Workload, feed: dict[str, np.ndarray]) -> onnx.ModelProto:
    row, weights, node = workload.row, tensors.load(workload.weights), onnx.helper.make_node
    params = {name.removeprefix(workload.prefix): value for name, value in weights.items()}
    initial = ["", *(f"initial.{name}" for name in workload.state_names)] if row.carries_state else []
    y = "hidden" if workload.has_head else workload.output_name
    cell, constants = recurrent_node(row.cell, [params], [workload.input_name, *initial], [y, *workload.state_names])
    nodes = [cell]
    if workload.has_head:
        constants |= {"head_weight": weights["head.weight"].T, "head_bias": weights["head.bias"]}
        nodes += [
            node("Relu", [y], ["rectified"]),
            node("MatMul", ["rectified", "head_weight"], ["product"]),
            node("Add", ["product", "head_bias"], ["logit"]),
            node("Sigmoid", ["logit"], [workload.output_name]),
        ]
    return model_of(nodes, feed, [workload.output_name, *workload.state_names], constants)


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
        engine: Engine = onnx_runtime,
    ) -> None:
        inputs = tensors.load(workload.inputs)
        feed = {workload.input_name: inputs.pop(workload.input_name)}
        feed |= {f"initial.{name}": state[None] for name, state in inputs.items()}
        self._names = [workload.output_name, *workload.state_names]
        self._forward = engine(make(workload, feed), feed, threads)

    def outputs(self) -> Tensors:
        # Each result has an axis for the direction, before those of the batch and the units.
        return dict(zip(self._names, (value.squeeze(-3) for value in self._forward()), strict=True))

    def median_ms(self) -> float:
        return time_round(self._forward)
