"""RNN, GRU and LSTM nodes, against ONNX's own cases and against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from devtool.shell import SHARED
from onnx_support import GATES, assert_same, node, normal, run_command, run_onnxruntime, run_rnnc, save_graph

DATA = SHARED / "data"
# Each with how many of alpha and beta it takes.
SQUASHING = {"Sigmoid": 0, "Tanh": 0, "Softsign": 0, "HardSigmoid": 2, "ScaledTanh": 2}
ACTIVATIONS = SQUASHING | {"Relu": 0, "Softplus": 0, "LeakyRelu": 1, "ThresholdedRelu": 1, "Elu": 1, "Affine": 2}


def outside(name):
    if not (DATA / name).exists():
        pytest.skip(f"there is no {DATA / name}")
    return DATA / name


@pytest.mark.parametrize(("suite", "count"), [("onnx_node", 12), ("onnx_node_more", 34)])
def test_onnxs_own_cases(suite, count, tmp_path):
    cases = sorted(outside(suite).glob("test_*"))
    assert len(cases) == count
    for case in cases:
        graph = onnx.load(case / "model.onnx").graph
        inputs, expected = (
            {
                tensor.name: numpy_helper.to_array(onnx.load_tensor(case / "test_data_set_0" / f"{kind}_{i}.pb"))
                for i, tensor in enumerate(tensors)
            }
            for kind, tensors in (("input", graph.input), ("output", graph.output))
        )
        assert_same(run_command(case / "model.onnx", inputs, tmp_path, "--device", "cpu"), expected, 2e-6)


def test_a_trained_bidirectional_lstm(tmp_path):
    with np.load(outside("tract_bilstm") / "io.npz") as arrays:
        outputs = run_command(DATA / "tract_bilstm/model.onnx", {"input": arrays["input"]}, tmp_path, "--device", "cpu")
        assert_same(outputs, {"output": arrays["Add_26"]})


class RandomNode:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.op = list(GATES)[seed % 3]
        steps, batch, width, hidden = (int(size) for size in random.integers(1, [7, 5, 6, 7]))
        direction = ["forward", "reverse", "bidirectional"][seed // 3 % 3]
        directions, rows = 1 + (direction == "bidirectional"), GATES[self.op] * hidden
        self.attributes = {"direction": direction, "hidden_size": hidden}
        if self.op != "RNN":
            flag = "linear_before_reset" if self.op == "GRU" else "input_forget"
            self.attributes[flag] = int(self.chance(0.5 if self.op == "GRU" else 0.25))
        if self.chance(0.3):
            self.attributes["clip"] = random.uniform(0.2, 1.5)
        if self.chance(0.5):
            self.draw_activations(directions)

        def draw(*shape):
            return random.uniform(-0.8, 0.8, shape).astype(np.float32)

        optional = {
            "B": draw(directions, 2 * rows),
            "lens": random.integers(0, steps + 1, batch).astype(np.int32),
            "h0": draw(directions, batch, hidden),
        }
        if self.op == "LSTM":
            optional |= {"c0": draw(directions, batch, hidden), "P": draw(directions, 3 * hidden)}
        self.tensors = {"X": 2 * draw(steps, batch, width), "W": draw(directions, rows, width)}
        self.tensors |= {"R": draw(directions, rows, hidden)} | {k: v for k, v in optional.items() if self.chance(0.6)}
        self.inputs = " ".join(name if name in self.tensors else "_" for name in ["X", "W", "R", *optional])
        self.results = ["Y", "Y_h", "Y_c"][: 2 + (self.op == "LSTM")]
        self.outputs = [name for name in self.results if self.chance(0.8)] or ["Y"]
        self.is_open = self.chance(0.5)
        self.given = ["X", *(name for name in ("lens", "h0", "c0") if self.is_open or self.chance(0.7))]

    def chance(self, probability):
        return self.random.random() < probability

    def draw_activations(self, directions):
        # An unbounded gate would let the state, and so its rounding, grow with each step.
        choices = {"RNN": [ACTIVATIONS], "GRU": [SQUASHING, ACTIVATIONS], "LSTM": [SQUASHING, ACTIVATIONS, ACTIVATIONS]}
        names = [str(self.random.choice(list(among))) for among in choices[self.op] * directions]
        self.attributes["activations"] = names
        for index, attribute in enumerate(("activation_alpha", "activation_beta")):
            if count := sum(ACTIVATIONS[name] > index for name in names):
                self.attributes[attribute] = self.random.uniform(0.1, 0.9, count).tolist()

    def save(self, path, layout=0):
        """Returns the inputs."""
        order = slice(None, None, -1 if layout else 1)
        tensors = {k: v.swapaxes(0, 1) if layout and k in ("X", "h0", "c0") else v for k, v in self.tensors.items()}
        inputs = {name: tensors.pop(name) for name in self.given if name in tensors}
        shapes = {name: list(values.shape) for name, values in inputs.items()}
        for name, shape in shapes.items() if self.is_open else ():
            shape[:2] = ["B"] if name == "lens" else (["T", "B"] if name == "X" else [shape[layout], "B"])[order]
        outputs = " ".join(name if name in self.outputs else "_" for name in self.results)
        nodes = [node(self.op, self.inputs, outputs, layout=layout, **self.attributes)]
        save_graph(path, nodes, {k: (inputs[k].dtype, shape) for k, shape in shapes.items()}, self.outputs, tensors)
        return inputs


@pytest.mark.parametrize("seed", range(300))
def test_a_random_node_agrees_with_onnx_runtime_in_both_layouts(seed, tmp_path):
    case, path = RandomNode(seed), tmp_path / "node.onnx"
    inputs = case.save(path)
    expected = run_onnxruntime(path, inputs)
    assert_same(run_rnnc(path, inputs, "cpu" if seed % 10 == 0 else "reference"), expected)

    twin = {name: y.transpose(2, 0, 1, 3) if name == "Y" else y.swapaxes(0, 1) for name, y in expected.items()}
    assert_same(run_rnnc(path, case.save(path, layout=1)), twin)


@pytest.mark.parametrize(
    ("op", "names", "alpha", "beta"),
    [
        ("GRU", ["Sigmoid", "ThresholdedRelu"], [1.0], []),
        ("GRU", ["Sigmoid", "Affine"], [1.0], [0.0]),
        ("RNN", ["LeakyRelu"], [0.01], []),
        ("RNN", ["HardSigmoid"], [0.2], [0.5]),
    ],
)
def test_an_activation_has_the_defaults_of_the_op_of_its_name(op, names, alpha, beta, tmp_path):
    weights = {"W": normal(1, GATES[op] * 4, 3), "R": normal(1, GATES[op] * 4, 4, scale=0.2)}

    def save(name, **numbers):
        nodes = [node(op, "x W R", "y", hidden_size=4, activations=names, **{k: v for k, v in numbers.items() if v})]
        return save_graph(tmp_path / name, nodes, {"x": ["T", "B", 3]}, ["y"], weights)

    inputs = {"x": normal(5, 2, 3)}
    expected = run_onnxruntime(save("spelt.onnx", activation_alpha=alpha, activation_beta=beta), inputs)
    assert_same(run_rnnc(save("plain.onnx"), inputs), expected)


def test_an_rnn_with_a_number_for_each_direction_gives_each_its_own(tmp_path):
    weights = {"W": normal(2, 4, 3), "R": normal(2, 4, 4, scale=0.2)}

    def save(name, alpha):
        options = {"direction": "bidirectional", "activations": ["Tanh", "Elu"], "activation_alpha": alpha}
        nodes = [node("RNN", "x W R", "y", hidden_size=4, **options)]
        return save_graph(tmp_path / name, nodes, {"x": ["T", "B", 3]}, ["y"], weights)

    inputs = {"x": normal(5, 2, 3)}
    assert_same(run_rnnc(save("two.onnx", [0.8, 0.1]), inputs), run_onnxruntime(save("one.onnx", [0.1]), inputs))


@pytest.mark.parametrize("shape", [(0, 2, 3), (4, 0, 3)])
def test_no_steps_or_no_sequences(shape, tmp_path):
    weights = {"W": normal(1, 4, 3), "R": normal(1, 4, 4)}
    path = save_graph(tmp_path / "a.onnx", [node("RNN", "x W R", "y h")], {"x": ["T", "B", 3]}, ["y", "h"], weights)
    expected = {"y": np.zeros((shape[0], 1, shape[1], 4)), "h": np.zeros((1, shape[1], 4))}
    assert_same(run_rnnc(path, {"x": normal(*shape)}, "cpu"), expected)


def test_an_empty_sequence_of_an_rnn_ends_in_zeros_as_that_of_a_gru_does(tmp_path):
    constants = {"W": normal(1, 4, 3), "R": normal(1, 4, 4), "h0": normal(1, 2, 4), "lens": np.int32([0, 2])}
    nodes = [node("RNN", "x W R _ lens h0", "_ h")]
    h = run_rnnc(save_graph(tmp_path / "a.onnx", nodes, {"x": [3, 2, 3]}, ["h"], constants), {"x": normal(3, 2, 3)})[
        "h"
    ]
    assert (h[0, 0] == 0).all()
    assert (h[0, 1] != 0).all()
