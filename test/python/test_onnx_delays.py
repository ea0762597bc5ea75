"""Pads, ranges and windows along time, which stream although the graph has no inputs for their states."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from onnx import NodeProto

import rnnc
from command_line import command
from object_support import TARGETS, Program
from onnx_support import assert_same, node, normal, run_onnxruntime, run_rnnc, save_graph

END = 2**62
SHAPE = {"x": ["batch", 3, "time"]}


class RandomChain:
    """Ops on tensors of shape [B, 3, T + extra], of which the last `ahead` steps are known only once the input ends."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Any] = {}
        self.last, self.sizes = "x", {"x": (0, 0)}
        ops = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        for _ in range(self.random.integers(2, 8)):
            ops[self.draw(len(ops))](*self.sizes[self.last])
        self.is_causal = self.sizes[self.last][1] <= 0

    def draw(self, count: int) -> int:
        return int(self.random.integers(count))

    def add(self, op: str, *operands: Any, size: tuple[int, int] | None = None, **attributes: Any) -> str:
        names = [one if isinstance(one, str) else f"c{len(self.nodes)}_{i}" for i, one in enumerate(operands)]
        self.constants |= {name: one for name, one in zip(names, operands, strict=True) if not isinstance(one, str)}
        output = f"v{len(self.nodes)}"
        self.nodes.append(node(op, " ".join(names), output, **attributes))
        if size:
            self.last, self.sizes[output] = output, size
        return output

    def op_pad(self, extra: int, ahead: int) -> None:
        before, after = self.draw(4), self.draw(2) * self.draw(3)
        size = (extra + before + after, max(ahead, 0) + after if after else ahead)
        self.add("Pad", self.last, [0, 0, before, 0, 0, after], np.float32(self.draw(2) / 2), size=size)

    def op_slice(self, extra: int, ahead: int) -> None:
        start, cut = self.draw(2) * self.draw(3), self.draw(3)
        if extra - start - cut > -8:
            self.add("Slice", self.last, [start], [-cut or END], [2], size=(extra - start - cut, ahead - cut))

    def op_convolution(self, extra: int, ahead: int) -> None:
        width, dilation = 1 + self.draw(3), 1 + self.draw(2)
        span = (width - 1) * dilation
        before, after = [(span, 0), (span, 0), (0, 0), (span, span), (span // 2, span - span // 2)][self.draw(5)]
        size = (extra + before + after - span, max(ahead, 0) + after if after else ahead)
        if size[0] > -8:
            weights = normal(3, 3, width, seed=len(self.nodes), scale=0.4)
            self.add("Conv", self.last, weights, normal(3), size=size, pads=[before, after], dilations=[dilation])

    def op_repeat_the_first_step(self, extra: int, ahead: int) -> None:
        if extra >= 0 and ahead <= 0:
            first = self.add("Slice", self.last, [0], [1], [2])
            self.add("Concat", first, first, self.last, axis=2, size=(extra + 2, ahead))

    def op_activation(self, extra: int, ahead: int) -> None:
        self.add("Tanh", self.add("Add", self.last, normal(3, 1)), size=(extra, ahead))

    def op_residual(self, extra: int, ahead: int) -> None:
        others = [name for name, size in self.sizes.items() if size[0] == extra]
        other = others[self.draw(len(others))]
        self.add("Sub", self.last, self.add("Sin", other), size=(extra, max(ahead, self.sizes[other][1])))

    def op_product_of_rows(self, extra: int, ahead: int) -> None:
        turned = self.add("Transpose", self.last, perm=[0, 2, 1])
        rows = self.add("MatMul", self.add("Reshape", turned, [-1, 3]), normal(3, 3, scale=0.5))
        self.add("Transpose", self.add("Reshape", rows, self.add("Shape", turned)), perm=[0, 2, 1], size=(extra, ahead))

    def op_recurrence(self, extra: int, ahead: int) -> None:
        if extra <= 0:
            x = self.add("Transpose", self.last, perm=[2, 0, 1])
            y = self.add("GRU", x, normal(1, 9, 3), normal(1, 9, 3, seed=1), normal(1, 18), hidden_size=3)
            self.add("Transpose", self.add("Squeeze", y, [1]), perm=[1, 2, 0], size=(extra, max(ahead, 0)))

    def op_running_sum(self, extra: int, ahead: int) -> None:
        if extra <= 0:
            self.add("CumSum", self.last, 2, size=(extra, max(ahead, 0)))

    def save(self, path: Path) -> Path:
        return save_graph(path, [*self.nodes, node("Identity", self.last, "y")], SHAPE, ["y"], self.constants)


def in_pieces(model: Any, x: np.ndarray) -> np.ndarray:
    state, pieces = None, []
    for piece in np.split(x, [1, 2, 2, 5], axis=2):
        y, state = model(piece, state=state)
        pieces.append(y)
    return np.concatenate([*pieces, model.flush(state)] if model.latency else pieces, axis=2)


def test_a_random_chain_streams_or_looks_ahead(tmp_path: Path) -> None:
    count, x = int(os.environ.get("RNNC_ONNX_CHAINS", "150")), normal(2, 3, 12)
    delayed = 0
    for seed in range(count):
        chain = RandomChain(seed)
        path = chain.save(tmp_path / "a.onnx")
        expected = {seed: run_onnxruntime(path, {"x": x})["y"]}
        model = rnnc.compile(path, device="cpu" if seed % 25 == 0 else "reference", threads=1)
        assert_same({seed: model(x)[0]}, expected)
        if not model.fallback:
            assert_same({seed: in_pieces(model, x)}, expected)
            continue
        assert not chain.is_causal or chain.sizes[chain.last][0] > 0, (seed, model.fallback)
        assert "looks ahead" in model.fallback, seed
        delayed += 1
        assert_same({seed: in_pieces(rnnc.compile(path, device="reference", stream=True), x)}, expected)
    assert count / 5 < delayed < count * 4 / 5


def convolution(path: Path, pads: list[int], *nodes: NodeProto, outputs: tuple[str, ...] = ("y",)) -> Path:
    constants = {"W": normal(3, 3, 3), "time": [2], "first": 0, "last": -1}
    return save_graph(path, [node("Conv", "x W", "y", pads=pads, name="conv"), *nodes], SHAPE, outputs, constants)


@pytest.mark.parametrize("pads", [[2, 0], [0, 0], [1, 1]])
def test_totals_leave_out_the_steps_that_a_window_does_not_fill(pads: list[int], tmp_path: Path) -> None:
    nodes = [node(f"Reduce{kind}", "y time", kind) for kind in ("Sum", "Mean", "Max", "Min")]
    nodes += [node("Gather", f"y {end}", f"at_{end}", axis=2) for end in ("first", "last")]
    path = convolution(tmp_path / "a.onnx", pads, *nodes, outputs=tuple(made.output[0] for made in nodes))
    x = normal(2, 3, 7) - 3
    model = rnnc.compile(path, device="reference", stream=True)
    outputs, state = model(x)
    assert model.latency == pads[1]
    assert_same((model.flush(state) if model.latency else outputs)._asdict(), run_onnxruntime(path, {"x": x}))


def test_a_graph_that_looks_ahead_names_the_node_and_states_its_latency(tmp_path: Path) -> None:
    path = convolution(tmp_path / "a.onnx", [1, 1])
    model = rnnc.compile(path, device="reference")
    model(normal(2, 3, 7))
    assert "'y' looks ahead by 1 step, after node 'conv' (Conv)" in model.fallback
    assert "the latency is 1 step" in command("import", path, "--stream").stdout


def test_a_cache_that_is_an_input_starts_the_delay_in_each_call(tmp_path: Path) -> None:
    nodes = [
        node("Concat", "cache x", "all", axis=2),
        node("Conv", "all W", "y"),
        node("Slice", "all back end time", "next"),
    ]
    constants = {"W": normal(3, 3, 3), "back": [-2], "end": [END], "time": [2]}
    path = save_graph(tmp_path / "a.onnx", nodes, SHAPE | {"cache": ["batch", 3, 2]}, ["y", "next"], constants)
    model, state = rnnc.compile(path, device="cpu"), None
    for steps in (5, 1, 2):
        inputs = {"x": normal(2, 3, steps), "cache": normal(2, 3, 2, seed=steps)}
        outputs, state = model(**inputs, state=state)
        assert_same(outputs._asdict(), run_onnxruntime(path, inputs))
    assert not model.fallback


def test_an_object_steps_through_a_convolution_that_repeats_its_first_step(tmp_path: Path) -> None:
    nodes = [node("Pad", "x pads", "padded", mode="edge"), node("Conv", "padded W", "y")]
    path = save_graph(tmp_path / "a.onnx", nodes, SHAPE, ["y"], {"W": normal(3, 3, 3), "pads": [0, 0, 2, 0, 0, 0]})
    program, x = Program(tmp_path, path, TARGETS["native"]), normal(1, 3, 6)
    assert "m_step(" in program.header
    y = program.run({"x": x.transpose(2, 0, 1)}, {}, 0, 6)["y"]
    assert_same({"y": y.T[None]}, run_onnxruntime(path, {"x": x}))


@pytest.mark.parametrize(("before", "width"), [(1, 2), (4, 5), (2, 5)])
def test_a_first_step_that_comes_late_is_repeated_in_a_stream(before: int, width: int, tmp_path: Path) -> None:
    nodes = [
        node("Conv", "x V", "short"),
        node("Pad", "short pads", "padded", mode="edge"),
        node("Conv", "padded W", "y"),
    ]
    constants = {"V": normal(3, 3, 3), "W": normal(3, 3, width), "pads": [0, 0, before, 0, 0, 0]}
    path, x = save_graph(tmp_path / "a.onnx", nodes, SHAPE, ["y"], constants), normal(2, 3, 12)
    model, state, pieces = rnnc.compile(path, device="reference"), None, []
    for piece in np.split(x, [1, 2, 3, 7], axis=2):
        y, state = model(piece, state=state)
        pieces.append(y)
    assert_same({"y": np.concatenate(pieces, 2)}, run_onnxruntime(path, {"x": x}))


def test_a_fixed_number_of_steps_is_cut_back_to_itself(tmp_path: Path) -> None:
    nodes = [
        node("Conv", "x W", "long", pads=[2, 2]),
        node("Slice", "long zero steps time", "cut"),
        node("Transpose", "cut", "turned", perm=[2, 0, 1]),
        node("RNN", "turned V V", "y", hidden_size=3),
    ]
    constants = {"W": normal(3, 3, 3), "V": normal(1, 3, 3), "zero": [0], "steps": [6], "time": [2]}
    path, x = save_graph(tmp_path / "a.onnx", nodes, {"x": [1, 3, 6]}, ["y"], constants), normal(1, 3, 6)
    assert not rnnc.compile(path, device="reference").fallback
    assert_same(run_rnnc(path, {"x": x}), run_onnxruntime(path, {"x": x}))
