"""The ops around a recurrent node, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

import rnnc
from command_line import command
from onnx_support import around_gru, assert_same, node, normal, run_onnxruntime, run_rnnc, save_graph

X = normal(5, 2, 3)


def agrees(path, inputs):
    assert_same(run_rnnc(path, inputs), run_onnxruntime(path, inputs))


def test_every_element_wise_op(tmp_path):
    unary = "Sigmoid Tanh Relu Softplus Softsign Sin Cos Mish Sign HardSwish Erf Neg Abs Exp Gelu Selu HardSigmoid"
    nodes = [node("Mul", "y four", "v"), node("Abs", "v", "size"), node("Add", "size half", "positive")]
    nodes += [node(op, "v", op) for op in unary.split()]
    nodes += [node(op, "positive", op) for op in ("Sqrt", "Log", "Reciprocal")]
    nodes += [node(op, "v", op, alpha=0.7) for op in ("LeakyRelu", "ThresholdedRelu", "Elu", "Celu")]
    nodes += [node(op, "v row", op) for op in ("Add", "Sub", "Mul", "Div", "PRelu", "Less", "GreaterOrEqual", "Equal")]
    nodes += [node(op, "v row half", op) for op in ("Min", "Max", "Sum", "Mean")]
    nodes += [node(op, "Less positives", op) for op in ("And", "Or", "Xor")]
    nodes.insert(1, node("Greater", "v half", "positives"))
    nodes += [
        node("Gelu", "v", "gelu_tanh", approximate="tanh"),
        node("Not", "Less", "not"),
        node("IsNaN", "v", "nan"),
        node("Where", "Less v row", "where"),
        node("Pow", "positive minus_half", "root"),
        node("Pow", "v four", "power"),
        node("Clip", "v _ half", "clip"),
        node("Cast", "Relu", "flag", to=TensorProto.BOOL),
        node("Sub", "row v", "difference"),
        node("Sub", "half difference", "brackets"),
        node("Div", "row positive", "quotient"),
        node("Div", "v quotient", "nested"),
    ]
    constants = {"four": np.float32(4), "half": np.float32(0.5), "minus_half": np.float32(-0.5), "row": normal(4)}
    outputs = [made.output[0] for made in nodes if made.output[0] not in ("difference", "quotient")]
    agrees(around_gru(tmp_path / "a.onnx", nodes, constants, outputs=outputs), {"x": X})


@pytest.mark.parametrize(("op", "name"), [("Erf", "erf_1"), ("Tanh", "erf")])
def test_a_tensor_named_erf_gives_way_only_to_a_call(op, name, tmp_path):
    nodes = [node("Add", "y erf", "v"), node(op, "v", "out")]
    path = around_gru(tmp_path / "a.onnx", nodes, inputs={"erf": ["T", "B", 4]})
    agrees(path, {"x": X, "erf": normal(5, 2, 4)})
    command("import", path, "-o", tmp_path / "a.rnn")
    assert f"input {name}:" in (tmp_path / "a.rnn").read_text()


def test_products_and_norms(tmp_path):
    nodes = [
        node("Gather", "h zero", "last"),
        node("Gemm", "last square row", "scaled", alpha=0.5, beta=2.0),
        node("Gemm", "last square row", "plain"),
        node("Gemm", "last square row", "turned", transB=1),
        node("Gemm", "square last", "columns", transB=1),
        node("Gemm", "columns square", "rows", transA=1),
        node("MatMul", "y row", "dot"),
        node("LayerNormalization", "y row row", "layer", epsilon=0.1),
        node("RMSNormalization", "y row", "rms", epsilon=0.1),
        node("Transpose", "y", "channels", perm=[1, 2, 0]),
        node("GlobalMaxPool", "channels", "peak"),
        node("GlobalAveragePool", "channels", "mean"),
        node("ArgMin", "y", "least", axis=2, select_last_index=1),
    ]
    constants = {"square": normal(4, 4), "row": normal(4)}
    outputs = [made.output[0] for made in nodes]
    agrees(around_gru(tmp_path / "a.onnx", nodes, constants, outputs=outputs, opset=23), {"x": X})


def test_softmax_before_opset_13_flattens_its_input(tmp_path):
    nodes = [node("Transpose", "y", "rows", perm=[1, 0, 2]), node("Softmax", "rows", "out")]
    agrees(around_gru(tmp_path / "a.onnx", nodes, opset=11), {"x": X})


def test_going_backwards_as_keras_exports_it(tmp_path):
    nodes = [
        node("Shape", "y", "steps_count", end=1),
        node("Shape", "y", "rows", start=1, end=2),
        node("Expand", "steps_count rows", "whole"),
        node("ReverseSequence", "y whole", "flipped"),
        node("RNN", "flipped V V", "z", hidden_size=4),
        node("Gather", "z last", "out"),
    ]
    agrees(around_gru(tmp_path / "a.onnx", nodes, {"V": normal(1, 4, 4), "last": -1}), {"x": X})


def test_tokens_as_keras_passes_them(tmp_path):
    nodes = [
        node("Cast", "x", "tokens", to=TensorProto.INT64),
        node("Less", "tokens zero", "negative"),
        node("Add", "tokens rows", "wrapped"),
        node("Where", "negative wrapped tokens", "indices"),
        node("Gather", "table indices", "vectors"),
        node("RNN", "vectors W R", "y", hidden_size=4),
    ]
    constants = {"zero": 0, "rows": 6, "table": normal(6, 3), "W": normal(1, 4, 3), "R": normal(1, 4, 4)}
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": ["T", "B"]}, ["y"], constants)
    agrees(path, {"x": np.float32([[0, 5], [3, 1]])})
    with pytest.raises(rnnc.Error, match=r"holds 0\.5, but must hold whole numbers"):
        run_rnnc(path, {"x": np.float32([[0.5]])})
    with pytest.raises(rnnc.Error, match="is 6 at step 0 of sequence 1"):
        run_rnnc(path, {"x": np.float32([[0, 6]])})

    nodes[4] = node("Gather", "table wrapped", "vectors")
    save_graph(path, nodes, {"x": ["T", "B"]}, ["y"], constants)
    agrees(path, {"x": np.float32([[-1, -6], [-3, -8]])})
    with pytest.raises(rnnc.Error, match=r"an index is outside 'table', of shape \[6, 3\]"):
        run_rnnc(path, {"x": np.float32([[0]])})


def test_integers_stay_integers_or_are_refused(tmp_path):
    inputs = {"x": X[:1], "k": np.int64([[[3, 2], [-2, 0]]])}

    def graph(*nodes):
        constants = {"two": 2, "half": np.float32(0.5), "last": [-1]}
        return around_gru(tmp_path / "a.onnx", nodes, constants, {"k": (np.int64, ["T", "B", 2])}, ["y", "out"])

    assert run_rnnc(graph(node("Sign", "k", "out")), inputs)["out"].dtype == np.int64
    agrees(graph(node("Div", "k two", "out")), inputs | {"k": np.int64([[[3, 2], [-3, 0]]])})
    agrees(graph(node("Pow", "k half", "out")), inputs | {"k": np.int64([[[3, 2], [49, 0]]])})
    with pytest.raises(rnnc.Error, match="integers that are known only at run time"):
        run_rnnc(graph(node("ReduceL2", "k last", "out")), inputs)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats_in_external_files(dtype, tmp_path):
    weights = {"W": normal(1, 4, 3).astype(np.float16), "R": normal(1, 4, 4).astype(np.float16)}

    def save(name, kind, **options):
        constants = {key: value.astype(kind) for key, value in weights.items()}
        nodes = [node("RNN", "x W R", "y", hidden_size=4)]
        return save_graph(tmp_path / name, nodes, {"x": (kind, ["T", "B", 3])}, ["y"], constants, **options)

    path = save("é a.onnx", dtype, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert_same(run_rnnc(path, {"x": X.astype(np.float64)}), run_onnxruntime(save("b.onnx", np.float32), {"x": X}))


class RandomGraph:
    """Random ops after a GRU. Sizes are small and often equal, so that a confusion of axes would go unrefused."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.steps, self.batch = (int(size) for size in random.choice([1, 2, 4], 2))
        self.nodes, self.constants = [], {}
        self.shapes = {"h": (1, self.batch, 4), "y": (self.steps, self.batch, 4)}
        self.last = "y" if seed % 4 else "h"
        ops = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        for _ in range(random.integers(2, 6)):
            if shape := self.shapes[self.last]:
                random.choice(ops)(np.empty(shape), int(random.integers(-len(shape), len(shape))))

    def add(self, op, like, *operands, **attributes):
        names = []
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"constant{len(self.constants)}")
            if not isinstance(operand, str):
                self.constants[names[-1]] = operand
        output = f"value{len(self.nodes)}"
        self.nodes.append(node(op, " ".join([self.last, *names]), output, **attributes))
        self.last, self.shapes[output] = output, like.shape

    def op_transpose(self, x, _):
        order = self.random.permutation(x.ndim).tolist()
        self.add("Transpose", x.transpose(order), perm=order)

    def op_reshape(self, x, _):
        sizes = [1] * self.random.integers(1, 5)
        rest = x.size
        for factor in (2, 3, 5, 7):
            while rest % factor == 0:
                sizes[self.random.integers(len(sizes))] *= factor
                rest //= factor
        sizes[0] *= rest
        asked = [
            0 if x.shape[i : i + 1] == (size,) and self.random.random() < 0.7 else size for i, size in enumerate(sizes)
        ]
        asked[self.random.integers(len(sizes))] = -1
        self.add("Reshape", x.reshape(sizes), asked)

    def op_flatten(self, x, axis):
        self.add("Flatten", x.reshape(int(np.prod(x.shape[:axis])), -1), axis=axis)

    def op_unsqueeze(self, x, axis):
        self.add("Unsqueeze", np.expand_dims(x, axis), [axis])

    def op_slice(self, x, axis):
        start, end, step = [(0, 1, 1), (-1, 2**62, 1), (1, 3, 1), (-1, -(2**62), -1), (0, 9, 2)][
            self.random.integers(5)
        ]
        if indices := list(range(x.shape[axis])[start:end:step]):
            self.add("Slice", x.take(indices, axis), [start], [end], [axis], [step])

    def op_gather(self, x, axis):
        index = int(self.random.integers(-x.shape[axis], x.shape[axis]))
        self.add("Gather", x.take(index, axis), index, axis=axis)

    def op_concat(self, x, axis):
        other = self.random.choice([name for name, shape in self.shapes.items() if shape == x.shape])
        self.add("Concat", np.concatenate([x, x], axis), str(other), axis=axis)

    def op_tile(self, x, axis):
        repeats = np.ones(x.ndim, np.int64)
        repeats[axis] = 2
        self.add("Tile", np.tile(x, repeats), repeats)

    def op_reduce(self, x, axis):
        keeps = int(self.random.integers(2))
        op = "Reduce" + self.random.choice(["Sum", "Mean", "Max", "Min", "L1", "L2"])
        self.add(op, np.zeros_like(x).sum(axis, keepdims=bool(keeps)), [axis], keepdims=keeps)

    def op_softmax(self, x, axis):
        self.add(str(self.random.choice(["Softmax", "LogSoftmax"])), x, axis=axis)

    def op_constant(self, x, _):
        self.add("Sub", x, normal(*(size if self.random.random() < 0.5 else 1 for size in x.shape)))

    def op_product(self, x, _):
        self.add("MatMul", np.empty((*x.shape[:-1], 2)), normal(x.shape[-1], 2))

    def op_recurrent(self, x, _):
        if x.ndim == 3:
            direction = str(self.random.choice(["forward", "reverse"]))
            self.add(
                "RNN",
                np.empty((len(x), 1, x.shape[1], 2)),
                normal(1, 2, x.shape[2]),
                normal(1, 2, 2),
                direction=direction,
                hidden_size=2,
            )

    def op_earlier(self, x, _):
        fitting = [
            name
            for name, shape in self.shapes.items()
            if len(shape) <= x.ndim and all(a in (1, b) for a, b in zip(shape[::-1], x.shape[::-1], strict=False))
        ]
        self.add("Mul", x, str(self.random.choice(fitting)))


def test_a_random_graph_is_right_or_refused(tmp_path, seeds=range(500)):
    imported = 0
    for seed in seeds:
        graph, has_lengths = RandomGraph(seed), seed % 3 == 0
        shape = [graph.steps if seed % 5 < 3 else "T", graph.batch if seed % 7 < 4 else "B", 3]
        path = around_gru(
            tmp_path / f"{seed}.onnx",
            graph.nodes,
            graph.constants,
            outputs=[graph.last],
            lengths=has_lengths,
            shape=shape,
        )
        inputs = {"x": normal(graph.steps, graph.batch, 3)}
        if has_lengths:
            inputs["lens"] = graph.random.integers(0, graph.steps + 1, graph.batch).astype(np.int32)
        try:
            model = rnnc.compile(path, device="reference")
        except rnnc.Error as error:
            refusal = str(error)
        else:
            imported += 1
            assert_same({seed: model(**inputs)[0]}, {seed: run_onnxruntime(path, inputs)[graph.last]})
            continue
        assert refusal.startswith(str(path)), "the importer, and not the compiler, must refuse"
    assert imported > len(seeds) / 3
