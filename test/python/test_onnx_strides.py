"""Strides and upsampling along time, for which a step of the cell takes several frames."""

import collections
import os
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from onnx import NodeProto, TensorProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import rnnc
from command_line import command
from object_support import TARGETS, Program
from onnx_support import assert_same, node, normal, run_command, run_onnxruntime, save_graph

END = 2**62
SHAPE = {"x": ["batch", 3, "time"]}


class RandomChain:
    """Ops on tensors of shape [B, 3, about rate * T]. Half the chains have only ops that are causal."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Any] = {}
        self.last, self.rates = "x", {"x": Fraction(1)}
        self.is_causal = seed % 2 == 0
        ops = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        for _ in range(self.random.integers(2, 7)):
            ops[self.draw(len(ops))]()
        self.outputs = ["y"]
        self.nodes.append(node("Identity", self.last, "y"))
        if self.draw(3) == 0:
            self.outputs.append(self.total())

    def draw(self, count: int) -> int:
        return int(self.random.integers(count))

    def stride(self) -> int:
        return 2 + self.draw(2) if self.rates[self.last] > 1 / 4 else 1

    def copies(self) -> int:
        return 2 + self.draw(2) if self.rates[self.last] < 3 else 1

    def weights(self, *shape: int) -> np.ndarray:
        return normal(*shape, seed=len(self.nodes), scale=0.4)

    def add(self, op: str, *operands: Any, by: Fraction | int | None = None, **attributes: Any) -> str:
        """With `by`, the result goes on with the chain, at so many times its rate."""
        names = [one if isinstance(one, str) else f"c{len(self.nodes)}_{i}" for i, one in enumerate(operands)]
        self.constants |= {name: one for name, one in zip(names, operands, strict=True) if not isinstance(one, str)}
        output = f"v{len(self.nodes)}"
        self.nodes.append(node(op, " ".join(names), output, **attributes))
        if by:
            self.last, self.rates[output] = output, self.rates[self.last] * by
        return output

    def length(self, tensor: str) -> str:
        return self.add("Shape", tensor, start=2)

    def op_convolution(self) -> None:
        width, dilation, stride = 1 + self.draw(4), 1 + self.draw(2), self.stride() if self.draw(3) else 1
        span = (width - 1) * dilation + 1
        pads = [self.draw(span), 0 if self.is_causal else self.draw(span)]
        options = {"pads": pads, "dilations": [dilation], "strides": [stride]}
        self.add("Conv", self.last, self.weights(3, 3, width), normal(3), by=Fraction(1, stride), **options)

    def op_transposed_convolution(self) -> None:
        width, stride = 1 + self.draw(6), self.copies()
        overlap = max(width - stride, 0)
        pads = [self.draw(width), overlap if self.is_causal else self.draw(width)]
        extra = 0 if self.is_causal else self.draw(stride)
        if self.draw(2):
            options = {"pads": pads, "output_padding": [extra]}
            self.add(
                "ConvTranspose", self.last, self.weights(3, 3, width), normal(3), by=stride, strides=[stride], **options
            )
        else:
            whole = self.add("ConvTranspose", self.last, self.weights(3, 3, width), strides=[stride])
            self.add("Slice", self.add("Tanh", whole), [pads[0]], [-pads[1] or END], [2], by=stride)

    def op_pool(self) -> None:
        width, stride = 2 + self.draw(2), self.stride()
        pads = [self.draw(width), 0 if self.is_causal else self.draw(width)]
        op = ["MaxPool", "AveragePool"][self.draw(2)]
        self.add(op, self.last, by=Fraction(1, stride), kernel_shape=[width], strides=[stride], pads=pads)

    def op_strided_slice(self) -> None:
        stride = self.stride()
        self.add("Slice", self.last, [self.draw(3)], [-self.draw(2) or END], [2], [stride], by=Fraction(1, stride))

    def op_upsampling(self) -> None:
        copies = self.copies()
        self.add("Resize", self.last, "_", np.float32([1, 1, copies]), by=copies)

    def op_stack_of_frames(self) -> None:
        stride = self.stride()
        stacks = self.add("Div", self.length(self.last), [stride])
        whole = self.add("Slice", self.last, [0], self.add("Mul", stacks, [stride]), [2])
        shape = self.add("Concat", [0], stacks, [3 * stride], axis=0) if self.draw(2) else [0, -1, 3 * stride]
        rows = self.add("Reshape", self.add("Transpose", whole, perm=[0, 2, 1]), shape)
        mixed = self.add("MatMul", rows, self.weights(3 * stride, 3))
        self.add("Transpose", mixed, by=Fraction(1, stride), perm=[0, 2, 1])

    def op_shuffle_into_time(self) -> None:
        copies = self.copies()
        wide = self.add("MatMul", self.add("Transpose", self.last, perm=[0, 2, 1]), self.weights(3, 3 * copies))
        self.add("Transpose", self.add("Reshape", wide, [0, -1, 3]), by=copies, perm=[0, 2, 1])

    def op_unfolding(self) -> None:
        width, stride = 1 + self.draw(3), self.stride() if self.draw(2) else 1
        limit = self.add("Sub", self.add("Squeeze", self.length(self.last), [0]), width - 1)
        places = self.add(
            "Add", self.add("Unsqueeze", self.add("Range", 0, limit, stride), [1]), np.arange(width)[None]
        )
        self.add("MatMul", self.add("Gather", self.last, places, axis=2), self.weights(width), by=Fraction(1, stride))

    def op_padded_rows(self) -> None:
        padded = self.add("Pad", self.last, [0, 0, 2, 0, 0, 0], np.float32(0.5))
        turned = self.add("Transpose", padded, perm=[0, 2, 1])
        rows = self.add("MatMul", self.add("Reshape", turned, [-1, 3]), self.weights(3, 3))
        back = self.add("Transpose", self.add("Reshape", rows, self.add("Shape", turned)), perm=[0, 2, 1])
        self.add("Conv", back, self.weights(3, 3, 3), by=1)

    def op_skip_connection(self) -> None:
        others = [name for name, rate in self.rates.items() if rate == self.rates[self.last]]
        both = [self.last, others[self.draw(len(others))]]
        length = self.add("Min", *map(self.length, both))
        first, second = (self.add("Slice", tensor, [0], length, [2]) for tensor in both)
        self.add("Sub", first, self.add("Sin", second), by=1)

    def recurrent(self, outputs: str) -> None:
        op, rows = [("GRU", 9), ("LSTM", 12)][self.draw(2)]
        x = self.add("Transpose", self.last, perm=[2, 0, 1])
        self.add(op, x, self.weights(1, rows, 3), normal(1, rows, 3), normal(1, 2 * rows), hidden_size=3)
        self.nodes[-1].output[:] = outputs.split(" ")

    def op_recurrence(self) -> None:
        self.recurrent(y := f"y{len(self.nodes)}")
        self.add("Transpose", self.add("Squeeze", y, [1]), by=1, perm=[1, 2, 0])

    def op_running_mean(self) -> None:
        limit = self.add("Add", self.add("Squeeze", self.length(self.last), [0]), 1)
        counts = self.add("Cast", self.add("Range", 1, limit, 1), to=TensorProto.FLOAT)
        self.add("Div", self.add("CumSum", self.last, 2), counts, by=1)

    def total(self) -> str:
        kind = ["ReduceSum", "ReduceMean", "ReduceMax", "last", "state"][self.draw(5)]
        if kind == "state":
            self.recurrent(" h")
            return "h"
        return self.add("Gather", self.last, -1, axis=2) if kind == "last" else self.add(kind, self.last, [2])


def called(model: Any, x: np.ndarray, state: Any = None) -> tuple[dict[str, np.ndarray], Any]:
    outputs, state = model(x, state=state)
    return by_name(model, outputs), state


def by_name(model: Any, outputs: Any) -> dict[str, np.ndarray]:
    return outputs._asdict() if len(model.output_names) > 1 else {model.output_names[0]: outputs}


def in_pieces(model: Any, x: np.ndarray, cuts: tuple[int, ...] = (1, 2, 2, 5, 12, 13, 31)) -> dict[str, np.ndarray]:
    """The frames of `y` from all the pieces, and the last of any other output."""
    state, pieces = None, []
    for piece in np.split(x, cuts, axis=2):
        outputs, state = called(model, piece, state)
        pieces.append(outputs)
    if model.latency:
        pieces.append(by_name(model, model.flush(state)))
    return pieces[-1] | {"y": np.concatenate([piece["y"] for piece in pieces], axis=2)}


def test_a_random_chain_streams_or_looks_ahead(tmp_path: Path) -> None:
    outcomes: collections.Counter[str] = collections.Counter()
    for seed in range(int(os.environ.get("RNNC_ONNX_CHAINS", "100"))):
        chain, x = RandomChain(seed), normal(2, 3, 150 + seed % 7)
        path = save_graph(tmp_path / "a.onnx", chain.nodes, SHAPE, chain.outputs, chain.constants)
        expected = run_onnxruntime(path, {"x": x})
        model = rnnc.compile(path, device="cpu" if seed % 25 == 0 else "reference", threads=1)
        try:
            assert_same(called(model, x)[0], expected, 1e-4)
            if model.fallback:
                assert not chain.is_causal
                assert "looks ahead" in model.fallback
                model = rnnc.compile(path, device="reference", stream=True)
            assert_same(in_pieces(model, x), expected, 1e-4)
        except (AssertionError, rnnc.Error) as error:
            raise AssertionError(f"seed {seed}: {model.fallback}") from error
        outcomes[f"{model.period > 1} {model.latency > 0}"] += 1
    assert len(outcomes) == 4, outcomes


def autoencoder(path: Path, steps: int | str = "time") -> Path:
    nodes = [
        node("Conv", "x down", "code", strides=[4], pads=[4, 0]),
        node("Tanh", "code", "bent"),
        node("ConvTranspose", "bent up", "y", strides=[4], pads=[0, 4]),
    ]
    return save_graph(path, nodes, {"x": ["batch", 3, steps]}, ["y"], {"down": normal(2, 3, 8), "up": normal(2, 3, 8)})


def test_frames_wait_in_the_state_for_the_rest_of_their_step(tmp_path: Path) -> None:
    model, x = rnnc.compile(autoencoder(tmp_path / "a.onnx"), device="reference"), normal(2, 3, 11)
    y, state = model(x)
    assert (model.period, model.latency, y.shape) == (4, 0, (2, 3, 8))
    np.testing.assert_array_equal(state["x.waiting"], x[:, :, 8:])
    assert model.flush(state).shape == (2, 3, 0)
    for wrong in (normal(2, 3, 4), normal(1, 3, 2), normal(2, 3)):
        with pytest.raises(rnnc.Error, match=r"'x.waiting' has shape .* fewer than 4 frames"):
            model(x, state=state | {"x.waiting": wrong})
    with pytest.raises(rnnc.Error, match="no input named 'lengths'"):
        model(x, lengths=[1, 2])


def test_the_cell_and_the_object_take_a_period_in_each_step(tmp_path: Path) -> None:
    path, x = autoencoder(tmp_path / "a.onnx"), normal(1, 3, 22)
    expected = run_onnxruntime(path, {"x": x})
    assert_same(run_command(path, {"x": x}, tmp_path), expected)
    notes = command("import", path).stdout
    assert "one step of the cell takes 4 of its T" in notes
    assert "x [T, B, 12]: transposed; a step holds [3, 4]" in notes
    program = Program(tmp_path, path, TARGETS["native"])
    assert "m_step(" in program.header
    y = program.run({"x": x[0, :, :20].reshape(3, 5, 4).transpose(1, 0, 2).reshape(5, 1, 12)}, {}, 0, 5)["y"]
    assert_same({"y": y.reshape(5, 3, 4).transpose(1, 0, 2).reshape(1, 3, 20)}, expected)


def test_a_fixed_number_of_steps_takes_strides_in_a_stream(tmp_path: Path) -> None:
    model, x = rnnc.compile(autoencoder(tmp_path / "a.onnx", 6), device="reference", stream=True), normal(2, 3, 18)
    assert_same(in_pieces(model, x, (6, 12)), run_onnxruntime(autoencoder(tmp_path / "b.onnx"), {"x": x}))


def test_a_skip_connection_streams_between_the_lengths_that_fit(tmp_path: Path) -> None:
    nodes = [
        node("Conv", "x W", "half", strides=[2], pads=[2, 0]),
        node("Resize", "half _ twice", "back"),
        node("Add", "x back", "y"),
    ]
    path = save_graph(tmp_path / "a.onnx", nodes, SHAPE, ["y"], {"W": normal(3, 3, 3), "twice": np.float32([1, 1, 2])})
    model, x = rnnc.compile(path, device="reference"), normal(2, 3, 8)
    with pytest.raises(Fail):
        run_onnxruntime(path, {"x": x[:, :, :7]})
    assert_same(in_pieces(model, x, (3, 4, 7)), run_onnxruntime(path, {"x": x}))


def test_a_stride_that_reads_padding_only_for_some_lengths_looks_ahead(tmp_path: Path) -> None:
    nodes = [
        node("Shape", "x", "length", start=2),
        node("Neg", "length", "negative"),
        node("Mod", "negative three", "missing"),
        node("Concat", "none missing", "pads", axis=0),
        node("Pad", "x pads half", "whole", name="round up"),
        node("Conv", "whole W", "y", strides=[3]),
    ]
    constants = {"W": normal(3, 3, 3), "three": [3], "none": [0] * 5, "half": np.float32(0.5)}
    path = save_graph(tmp_path / "a.onnx", nodes, SHAPE, ["y"], constants)
    model, stream = (rnnc.compile(path, device="reference", stream=stream) for stream in (False, True))
    for steps in (6, 7, 8):
        expected = run_onnxruntime(path, {"x": (x := normal(2, 3, steps))})
        assert_same(called(model, x)[0], expected)
        assert_same(in_pieces(stream, x, (2, 4)), expected)
        assert_same(run_command(path, {"x": x}, tmp_path, "--stream"), expected)
    assert "looks ahead by 1 step, after node 'round up'" in model.fallback
    assert stream.latency == 3


def test_a_spectrogram_streams(tmp_path: Path) -> None:
    nodes = [node("STFT", "x hop window", "bins"), node("ReduceSumSquare", "bins last", "power", keepdims=0)]
    nodes += [node("Transpose", "power", "y", perm=[0, 2, 1])]
    constants = {"hop": 3, "window": normal(8), "last": [-1]}
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": ["batch", "samples", 1]}, ["y"], constants)
    model, x, state, pieces = rnnc.compile(path, device="reference"), normal(2, 31, 1), None, []
    for piece in np.split(x, [2, 9, 10, 20], axis=1):
        y, state = model(piece, state=state)
        pieces.append(y)
    assert_same({"y": np.concatenate(pieces, 2)}, run_onnxruntime(path, {"x": x}), 1e-4)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_scan_runs_before_and_behind_a_stride(stride: int, tmp_path: Path) -> None:
    ports = {name: helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("h", "v", "next", "out")}
    steps = [node("Sub", "v h", "gap"), node("Tanh", "gap", "next"), node("Neg", "next", "out")]
    body = helper.make_graph(steps, "body", [ports["h"], ports["v"]], [ports["next"], ports["out"]])
    nodes = [
        node("Conv", "x W", "before", strides=[stride], pads=[2, 0]),
        node(
            "Scan", "start before", "final all", body=body, num_scan_inputs=1, scan_input_axes=[2], scan_output_axes=[2]
        ),
        node("Conv", "all W", "y", strides=[3 - stride], pads=[2, 0]),
    ]
    constants = {"W": normal(3, 3, 3), "start": normal(1, 3)}
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": [1, 3, "time"]}, ["y", "final"], constants)
    x = normal(1, 3, 9)
    assert_same(in_pieces(rnnc.compile(path, device="reference"), x, (1, 4)), run_onnxruntime(path, {"x": x}))


def test_an_initial_state_starts_a_layer_that_takes_several_frames(tmp_path: Path) -> None:
    nodes = [node("GRU", "x W R _ _ h0", "all h", hidden_size=2), node("Slice", "all zero end zero two", "y")]
    constants = {"W": normal(1, 6, 3), "R": normal(1, 6, 2), "zero": [0], "end": [END], "two": [2]}
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": ["T", "B", 3], "h0": [1, "B", 2]}, ["y", "h"], constants)
    model, inputs = rnnc.compile(path, device="reference"), {"x": normal(5, 2, 3), "h0": normal(1, 2, 2)}
    assert_same(model(inputs)[0]._asdict(), run_onnxruntime(path, inputs))
    first, state = model(inputs["x"][:1], inputs["h0"])
    second, _ = model(inputs["x"][1:], state=state)
    assert_same({"y": np.concatenate([first.y, second.y]), "h": second.h}, run_onnxruntime(path, inputs))
