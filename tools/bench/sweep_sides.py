"""The sweep's sides. Each gives y and the final states as PyTorch lays them out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import rnnc
from bench import field, machine, onnx_peer, openvino_peer
from bench.contest import time_round
from bench.sweep_shapes import Shape, problem_of
from bench.tensors import Tensors


def named(shape: Shape, results: Sequence[np.ndarray]) -> Tensors:
    return dict(zip(("y", *shape.states), results, strict=True))


def rnnc_source(shape: Shape) -> str:
    lines, below = [f"input x: [{shape.inputs}]"], "x"
    for layer, width in enumerate(shape.layer_inputs):
        cell = f"{shape.cell.capitalize()}({width}, {shape.hidden})"
        lines.append(f"layer l{layer} = {cell}")
        value = f"l{layer}({below})"
        if shape.bidirectional:
            lines.append(f"layer l{layer}_reverse = reverse {cell}")
            value = f"concat({value}, l{layer}_reverse({below}))"
        below = f"y{layer}"
        lines.append(f"{below} = {value}")
    return "\n".join(["cell Swept() {", *lines, f"output y = {below}", "}\n"])


class RnncStack:
    def __init__(self, shape: Shape, threads: int, precision: str = "f32") -> None:
        problem = problem_of(shape)
        model = rnnc.compile(rnnc_source(shape), problem.weights, device="cpu", precision=precision, threads=threads)
        self._shape, self._forward = shape, partial(model, problem.x, lengths=problem.lengths)

    def outputs(self) -> Tensors:
        shape, (y, final) = self._shape, self._forward()
        layers = [f"l{layer}{direction}" for layer in range(shape.layers) for direction in shape.directions]
        states = [np.stack([np.from_dlpack(final[f"{layer}.{state}"]) for layer in layers]) for state in shape.states]
        return named(shape, [np.from_dlpack(y), *states])

    def median_ms(self) -> float:
        return time_round(self._forward)


class TorchStack:
    """A ragged batch is packed before the timing, and unpacked after it."""

    def __init__(self, shape: Shape, threads: int, dtype: torch.dtype = torch.float32) -> None:
        torch.set_num_threads(threads)
        problem = problem_of(shape)
        weights = {name: torch.from_numpy(value) for name, value in problem.weights.items()}
        x: Any = torch.from_numpy(problem.x).to(dtype)
        if problem.lengths is not None:
            x = pack_padded_sequence(x, torch.from_numpy(problem.lengths), enforce_sorted=False)
        # For one step a cell is much the quicker.
        self._is_cell = shape.steps == shape.layers == 1 and not shape.bidirectional
        if self._is_cell:
            module = getattr(torch.nn, f"{shape.cell.upper()}Cell")(shape.inputs, shape.hidden, dtype=dtype)
            weights, x = {name.removesuffix("_l0"): value for name, value in weights.items()}, x[0]
        else:
            kind = getattr(torch.nn, shape.cell.upper())
            module = kind(shape.inputs, shape.hidden, shape.layers, bidirectional=shape.bidirectional, dtype=dtype)
        module.load_state_dict(weights)
        self._shape, self._forward = shape, partial(module.eval(), x)

    def outputs(self) -> Tensors:
        with torch.inference_mode():
            y, final = (None, self._forward()) if self._is_cell else self._forward()
            states = list(final) if self._shape.cell == "lstm" else [final]
            if y is None:
                y, *states = (state[None] for state in (states[0], *states))
            elif self._shape.ragged:
                y, _ = pad_packed_sequence(y)
            return named(self._shape, [value.double().numpy() for value in (y, *states)])

    def median_ms(self) -> float:
        with torch.inference_mode():
            return time_round(self._forward)


def onnx_model(shape: Shape, weights: Tensors, feed: Tensors) -> onnx.ModelProto:
    """Its outputs are the last layer's y as ONNX lays it out, and then each layer's final states."""
    node = onnx.helper.make_node
    nodes: list[onnx.NodeProto] = []
    constants: dict[str, np.ndarray] = {}
    finals: list[str] = []
    for layer, width in enumerate(shape.layer_inputs):
        if layer:
            below = f"y{layer - 1}"
            if shape.bidirectional:
                nodes.append(node("Transpose", [below], [f"joined{layer}"], perm=[0, 2, 1, 3]))
                below = f"joined{layer}"
            constants[f"shape{layer}"] = np.array([shape.steps, shape.batch, width], np.int64)
            nodes.append(node("Reshape", [below, f"shape{layer}"], [f"x{layer}"]))
        params = [
            {name.removesuffix(f"_l{layer}{end}"): value for name, value in weights.items()} for end in shape.directions
        ]
        states = [f"{state}{layer}" for state in shape.states]
        inputs = [f"x{layer}", *(["lengths"] if shape.ragged else [])]
        cell, packed = onnx_peer.recurrent_node(shape.cell, params, inputs, [f"y{layer}", *states])
        nodes.append(cell)
        constants |= packed
        finals += states
    return onnx_peer.model_of(nodes, feed, [f"y{shape.layers - 1}", *finals], constants)


class OnnxStack:
    def __init__(self, shape: Shape, threads: int, engine: onnx_peer.Engine = onnx_peer.onnx_runtime) -> None:
        problem = problem_of(shape)
        feed = {"x0": problem.x} | ({} if problem.lengths is None else {"lengths": problem.lengths.astype(np.int32)})
        self._shape, self._forward = shape, engine(onnx_model(shape, problem.weights, feed), feed, threads)

    def outputs(self) -> Tensors:
        shape, (y, *finals) = self._shape, self._forward()
        states = [np.concatenate(finals[index :: len(shape.states)]) for index in range(len(shape.states))]
        return named(shape, [y.transpose(0, 2, 1, 3).reshape(shape.steps, shape.batch, -1), *states])

    def median_ms(self) -> float:
        return time_round(self._forward)


def sides_of(shape: Shape) -> field.Sides:
    yield "rnnc", partial(RnncStack, shape)
    yield "PyTorch", partial(TorchStack, shape)
    yield "ONNX Runtime", partial(OnnxStack, shape)
    yield "OpenVINO", partial(OnnxStack, shape, engine=openvino_peer.engine)
    yield "rnnc bf16", partial(RnncStack, shape, precision="bf16")
    if machine.multiplies_bf16():
        yield "PyTorch bf16", partial(TorchStack, shape, dtype=torch.bfloat16)
        yield "OpenVINO bf16", partial(OnnxStack, shape, engine=partial(openvino_peer.engine, precision="bf16"))


def reference(shape: Shape) -> Tensors:
    """One thread leaves none behind to spin."""
    return TorchStack(shape, 1, torch.float64).outputs()
