"""ONNX Runtime's sides. Their tensors are bound once, and two bindings hand the states back and forth."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node as node

from bench.axes.torch_peers import RESIDUALS
from bench.onnx_peer import model_of, session_of
from bench.tensors import Tensors

Call = Callable[[], Tensors]


def bind(session: Any, tensors: Tensors) -> Any:
    """The arrays must outlive the binding."""
    binding = session.io_binding()
    for ports, attach in (session.get_inputs(), binding.bind_input), (session.get_outputs(), binding.bind_output):
        for port in ports:
            array = tensors[port.name]
            attach(port.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return binding


class Stream:
    """Runs a graph that takes each state as NAME, and gives it as NAME'."""

    def __init__(
        self,
        nodes: Sequence[onnx.NodeProto],
        constants: Tensors,
        given: Tensors,
        made: Tensors,
        states: Tensors,
        threads: int,
    ) -> None:
        self._initial, self._ports = states, {**given, **made}
        self.states, self._spare = ({name: value.copy() for name, value in states.items()} for _ in range(2))
        model = model_of(list(nodes), {**given, **states}, [*made, *self._primed(states)], constants)
        self._session = session_of(model, threads)
        self._binding = bind(self._session, {**self._ports, **self.states, **self._primed(self._spare)})
        self._other = bind(self._session, {**self._ports, **self._spare, **self._primed(self.states)})

    @staticmethod
    def _primed(states: Tensors) -> Tensors:
        return {f"{name}'": value for name, value in states.items()}

    def rewind(self) -> None:
        for name, value in self._initial.items():
            self.states[name][...] = value

    def advance(self) -> None:
        self._session.run_with_iobinding(self._binding)
        self._binding, self._other, self.states, self._spare = self._other, self._binding, self._spare, self.states


def wavenet(weights: Tensors, inputs: Tensors, threads: int) -> Call:
    """For one sequence, with time as the last axis. Each call goes on from the states that the one before left."""
    constants = {name: value[..., None] if value.ndim == 2 else value for name, value in weights.items()}
    constants |= {"steps": np.array([len(inputs["x"])]), "end": np.array([2**31]), "time": np.array([2])}
    nodes: list[onnx.NodeProto] = []

    def add(kind: str, *operands: str, **options: Any) -> str:
        nodes.append(node(kind, operands, [f"v{len(nodes)}"], **options))
        return f"v{len(nodes) - 1}"

    def conv(layer: str, x: str, dilation: int = 1) -> str:
        return add("Conv", x, f"{layer}.weight", f"{layer}.bias", dilations=[dilation])

    x = conv("widen", "x")
    for layer, dilation in RESIDUALS:
        line = add("Concat", f"{layer}.conv.past", x, axis=2)
        nodes.append(node("Slice", [line, "steps", "end", "time"], [f"{layer}.conv.past'"]))
        nodes.append(
            node("Split", [conv(f"{layer}.conv", line, dilation)], [f"{layer}.signal", f"{layer}.gate"], axis=1)
        )
        gated = add("Mul", add("Tanh", f"{layer}.signal"), add("Sigmoid", f"{layer}.gate"))
        x = add("Add", x, conv(f"{layer}.out", gated))
    nodes.append(node("Conv", [x, "narrow.weight", "narrow.bias"], ["y"]))
    y, states = np.empty_like(inputs["x"]), {name: value for name, value in inputs.items() if name != "x"}
    stream = Stream(nodes, constants, {"x": inputs["x"].reshape(1, 1, -1)}, {"y": y.reshape(1, 1, -1)}, states, threads)

    def call() -> Tensors:
        stream.advance()
        return {"y": y, **stream.states}

    return call


def sampler(weights: Tensors, inputs: Tensors, threads: int) -> Call:
    """For one sequence. A call takes a token to the next, and a table for its product beats the LSTM operator."""
    table = (
        weights["embedding.weight"] @ weights["core.weight_ih"].T + weights["core.bias_ih"] + weights["core.bias_hh"]
    )
    constants = {"table": table, "on_state": weights["core.weight_hh"].T, "head": weights["head.weight"].T}
    nodes = [
        node("Gather", ["table", "token"], ["from_token"]),
        node("Gemm", ["h", "on_state", "from_token"], ["gates"]),
        node("Split", ["gates"], [f"raw_{gate}" for gate in "ifgo"], axis=1),
        *(node("Tanh" if gate == "g" else "Sigmoid", [f"raw_{gate}"], [gate]) for gate in "ifgo"),
        node("Mul", ["f", "c"], ["kept"]),
        node("Mul", ["i", "g"], ["added"]),
        node("Add", ["kept", "added"], ["c'"]),
        node("Tanh", ["c'"], ["bounded"]),
        node("Mul", ["o", "bounded"], ["h'"]),
        node("Gemm", ["h'", "head", "offsets"], ["scores"]),
        node("ArgMax", ["scores"], ["token'"], axis=1, keepdims=0),
    ]
    offsets, zeros = np.empty_like(weights["head.bias"]), np.zeros((1, len(constants["head"])), np.float32)
    states: Tensors = {"h": zeros, "c": zeros, "token": np.zeros(1, np.int64)}
    stream = Stream(nodes, constants, {"offsets": offsets}, {}, states, threads)

    def call() -> Tensors:
        stream.rewind()
        written = []
        for row in inputs["noise"][:, 0] + weights["head.bias"]:
            offsets[...] = row
            stream.advance()
            written.append(stream.states["token"].item())
        return {"written": np.array(written)[:, None], "core.h": stream.states["h"], "core.c": stream.states["c"]}

    return call


def linear_attention(operands: Tensors, threads: int) -> Call:
    """The operator alone, on operands of [B, T, H, ...] that are ready for it."""
    batch, steps, heads, _ = shape = operands["v"].shape
    packed = {name: np.ascontiguousarray(value.reshape(batch, steps, -1)) for name, value in operands.items()}
    rule, last = ("gated_delta", ["beta"]) if "beta" in operands else ("gated", [])
    options = {"update_rule": rule, "scale": 1.0, "q_num_heads": operands["q"].shape[2], "kv_num_heads": heads}
    inputs = ["q", "k", "v", "", "log_decay", *last]
    attend = node("LinearAttention", inputs, ["y", "S"], domain="com.microsoft", **options)
    model = model_of([attend], packed, ["y", "S"], {})
    model.opset_import.add(domain="com.microsoft", version=1)
    session, y = session_of(model, threads), np.empty_like(packed["v"])
    ports = {**packed, "y": y, "S": np.empty((batch, heads, operands["k"].shape[3], shape[3]), np.float32)}
    binding = bind(session, ports)

    def call() -> Tensors:
        session.run_with_iobinding(binding)
        return {"y": ports["y"].reshape(shape).swapaxes(0, 1)}

    return call
