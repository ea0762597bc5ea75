"""If, Loop, Scan and sequences."""

import re

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import rnnc
from command_line import command
from onnx_support import assert_same, node, normal, run_command, run_onnxruntime, run_rnnc, save_graph

F32, I32, I64, BOOL = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL


def body(nodes, inputs, outputs, **constants):
    """`inputs` maps names to types."""
    declared = [
        helper.make_tensor_value_info(name, kind, [] if name in ("i", "go") else None) for name, kind in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    return helper.make_graph(nodes, "body", declared, results, weights)


def check(path, inputs, device="cpu"):
    assert_same(run_rnnc(path, inputs, device), run_onnxruntime(path, inputs))


def compiled(path, **options):
    return rnnc.compile(path, device="reference", **options)


def choice(path, then, otherwise, shape=(2, 3), **constants):
    sides = {"then_branch": body(then, {}, "a"), "else_branch": body(otherwise, {}, "b")}
    nodes = [node("Equal", "rate eight", "low"), node("If", "low", "y", name="by_rate", **sides)]
    return save_graph(path, nodes, {"x": list(shape), "rate": (np.int64, [])}, ["y"], {"eight": 8, **constants})


@pytest.mark.parametrize("shape", [(2, 3), ("T", "B", 3)])
def test_the_side_that_is_not_taken_does_not_matter(shape, tmp_path):
    path = choice(tmp_path / "a.onnx", [node("Log", "x", "a")], [node("Exp", "x", "b")], shape)
    x = normal(*[{"T": 4, "B": 2}.get(size, size) for size in shape])
    check(path, {"x": abs(x), "rate": np.array(8)})
    check(path, {"x": x, "rate": np.array(16)})


def test_a_failed_check_counts_only_on_the_side_that_is_taken(tmp_path):
    large = [node("Mul", "rate big", "n"), node("Cast", "n", "f", to=F32), node("Add", "x f", "a")]
    path = choice(tmp_path / "a.onnx", large, [node("Neg", "x", "b")], big=1 << 22)
    check(path, {"x": normal(2, 3), "rate": np.array(16)})
    with pytest.raises(rnnc.Error, match="Mul"):
        compiled(path)(normal(2, 3), 8)


def test_a_side_that_does_not_fit_the_shapes_is_an_error_only_when_taken(tmp_path):
    sides = [node("MatMul", "x W", "a")], [node("MatMul", "x V", "b")]
    path = choice(tmp_path / "a.onnx", *sides, ("N", "K"), W=normal(3, 2), V=normal(5, 2))
    model = compiled(path)
    for rate, width in [(8, 3), (16, 5)]:
        inputs = {"x": normal(4, width), "rate": np.array(rate)}
        assert_same({"y": model(inputs)[0]}, run_onnxruntime(path, inputs))
    with pytest.raises(rnnc.Error, match=r"by_rate.*takes its 'else' branch.*MatMul"):
        model(normal(4, 3), 16)


def test_sides_of_two_shapes_need_a_fixed_condition(tmp_path):
    path = choice(tmp_path / "a.onnx", [node("Transpose", "x", "a")], [node("Neg", "x", "b")])
    with pytest.raises(rnnc.Error, match=r"(?s)by_rate.*\[3, 2\] and \[2, 3\].*fix=\{'rate': N\}"):
        compiled(path)
    np.testing.assert_array_equal(compiled(path, fix={"rate": 8})(normal(2, 3))[0], normal(2, 3).T)


def masked_rnn(path, steps, backward=False):
    """As Keras writes a layer: the weights and the limit are carried, and the condition compares floats."""
    step = body(
        [
            node("Gather", "steps t", "x_t"),
            node("Gather", "mask t", "keeps"),
            node("MatMul", "x_t W_in", "from_x"),
            node("MatMul", "h R", "from_h"),
            node("Add", "from_x from_h", "sum"),
            node("Tanh", "sum", "fresh"),
            node("Where", "keeps fresh h", "h_out"),
            node("Identity", "h_out", "y_t"),
            node("Add", "t one", "t_out"),
            node("Cast", "t_out", "t_float", to=F32),
            node("Cast", "limit", "limit_float", to=F32),
            node("Less", "t_float limit_float", "go_out"),
        ],
        {"i": I64, "go": BOOL, "t": I32, "h": F32, "limit": I32, "W_in": F32},
        "go_out t_out h_out limit W_in y_t",
        one=np.int32(1),
    )
    flip = "last beyond front last"
    nodes = [
        node("Transpose", "x", "in_order", perm=[1, 0, 2]),
        node("Slice", f"in_order {flip}", "steps") if backward else node("Identity", "in_order", "steps"),
        node("ReduceMax", "steps last", "largest"),
        node("Greater", "largest nothing", "mask"),
        node("Shape", "steps", "shape"),
        node("Gather", "shape zero", "count"),
        node("Cast", "count", "narrow", to=I32),
        node("Cast", "narrow", "count_float", to=F32),
        node("Less", "nothing count_float", "begins"),
        node("Gather", "shape second", "batch"),
        node("Concat", "batch width", "h_shape", axis=0),
        node("Expand", "nothing h_shape", "h0"),
        node("Loop", "count begins t0 h0 narrow W", "_t h_n _limit _W ys", body=step, name="rnn"),
        node("Slice", f"ys {flip}", "y") if backward else node("Identity", "ys", "y"),
    ]
    lists = {"last": [-1], "beyond": [-(2**62)], "front": [0], "second": [1], "width": [4]}
    constants = {"W": normal(3, 4), "R": normal(4, 4), "nothing": np.float32(0), "zero": 0, "t0": np.int32(0), **lists}
    return save_graph(path, nodes, {"x": ["B", steps, 3]}, ["y", "h_n"], constants)


@pytest.mark.parametrize("steps", ["T", 6])
@pytest.mark.parametrize("backward", [False, True])
def test_a_loop_over_time_is_a_recurrence_over_time(steps, backward, tmp_path):
    path = masked_rnn(tmp_path / "a.onnx", steps, backward)
    check(path, {"x": normal(3, 6, 3)})
    assert compiled(path).fallback is None


def test_a_loop_over_time_streams(tmp_path):
    path, x = masked_rnn(tmp_path / "a.onnx", "T"), normal(3, 6, 3)
    model = compiled(path)
    first, state = model(x[:, :2])
    second, _ = model(x[:, 2:], state=state)
    assert_same({"y": np.concatenate([first.y, second.y]), "h_n": second.h_n}, run_onnxruntime(path, {"x": x}))


class Scripted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Linear(3, 3)


class Indexing(Scripted):
    def forward(self, x):
        h = torch.zeros(x.size(1), 3)
        outputs = []
        for t in range(x.size(0)):
            h = torch.tanh(self.mix(h) + x[t])
            outputs.append(h)
        return torch.stack(outputs, 1)


class Unbinding(Scripted):
    def forward(self, x):
        h = torch.zeros(x.size(1), 3)
        for step in x.unbind(0):
            h = torch.tanh(self.mix(h) * step + 0.5)
        return h


class Counting(Scripted):
    def forward(self, x):
        h, t = torch.zeros(x.size(1), 3), 0
        while t < x.size(0):
            h = torch.tanh(self.mix(h) + x[t])
            t += 1
        return h


@pytest.mark.parametrize("kind", [Indexing, Unbinding, Counting])
def test_the_loops_of_torchscript_run_over_time(kind, tmp_path):
    torch.manual_seed(0)
    path, axes = tmp_path / "a.onnx", {"x": {0: "T", 1: "B"}}
    torch.onnx.export(
        torch.jit.script(kind()), (torch.zeros(4, 2, 3),), path, dynamo=False, input_names=["x"], dynamic_axes=axes
    )
    check(path, {"x": normal(7, 5, 3)})
    assert compiled(path).fallback is None


def repeating(path, nodes, rounds, outputs="go h_out y_t", **constants):
    step = body(nodes, {"i": I64, "go": BOOL, "h": F32}, outputs, **constants)
    results = ["h_n", "ys"][: len(outputs.split()) - 1]
    loop = node("Loop", "rounds yes x", " ".join(results), body=step, name="loop")
    return save_graph(path, [loop], {"x": ["B", 3]}, results, {"rounds": rounds, "yes": True})


RELAXING = [
    node("Cast", "i", "number", to=F32),
    node("MatMul", "h W", "mixed"),
    node("Add", "mixed x", "sum"),
    node("Tanh", "sum", "h_out"),
    node("Mul", "h_out number", "y_t"),
]


@pytest.mark.parametrize("rounds", [1, 5])
def test_a_loop_within_a_step(rounds, tmp_path):
    check(repeating(tmp_path / "a.onnx", RELAXING, rounds, W=normal(3, 3, scale=0.3)), {"x": normal(2, 3)})


def test_a_loop_of_no_rounds(tmp_path):
    h, ys = compiled(repeating(tmp_path / "a.onnx", RELAXING, 0, W=normal(3, 3)))(normal(2, 3))[0]
    np.testing.assert_array_equal(h, normal(2, 3))
    assert ys.shape == (0, 2, 3)


def test_the_cell_does_not_grow_with_the_rounds(tmp_path):
    few, many = (compiled(repeating(tmp_path / "a.onnx", RELAXING, n, W=normal(3, 3))).source for n in (5, 5000))
    assert "along(5000)" in many
    assert few.count("\n") == many.count("\n")


def test_a_loop_whose_rounds_differ_in_shape_is_written_out(tmp_path):
    nodes = [node("Sin", "h", "more"), node("Concat", "h more", "h_out", axis=1)]
    check(repeating(tmp_path / "a.onnx", nodes, 3, "go h_out"), {"x": normal(2, 3)})


def test_a_condition_of_the_counter_ends_a_loop_early(tmp_path):
    for end in ([node("Less", "i two", "more")], [node("Mul", "i i", "square"), node("Less", "square two", "more")]):
        path = repeating(tmp_path / "a.onnx", RELAXING + end, 9, "more h_out y_t", W=normal(3, 3), two=2)
        check(path, {"x": normal(2, 3)}, "reference")


def test_a_loop_that_ends_by_its_data_is_refused(tmp_path):
    end = [node("ReduceSum", "h", "total", keepdims=0), node("Less", "total one", "more")]
    path = repeating(tmp_path / "a.onnx", RELAXING + end, 9, "more h_out y_t", W=normal(3, 3), one=np.float32(1))
    assert re.search(r"'loop' \(Loop\).*follows from shapes", command("import", path, status=1).stderr)


@pytest.mark.parametrize(
    ("shape", "attributes", "streams"),
    [
        (["T", "B", 3], {}, True),
        (["B", "T", 3], {"scan_input_axes": [1], "scan_output_axes": [-2]}, True),
        (["T", "B", 3], {"scan_input_directions": [1], "scan_output_directions": [1]}, True),
        (["T", "B", 3], {"scan_input_directions": [1]}, False),
        ([5, 5, 3], {"scan_output_directions": [1], "scan_output_axes": [2]}, False),
    ],
)
def test_scan(shape, attributes, streams, tmp_path):
    nodes = [node("MatMul", "h R", "a"), node("Add", "a x_t", "b"), node("Tanh", "b", "h_out"), node("Neg", "b", "y_t")]
    step = body(nodes, {"h": F32, "x_t": F32}, "h_out y_t")
    scan = node("Scan", "h0 x", "h_n y", body=step, num_scan_inputs=1, **attributes)
    declared = {"x": shape, "h0": ["B" if "B" in shape else 5, 3]}
    path = save_graph(tmp_path / "a.onnx", [scan], declared, ["h_n", "y"], {"R": normal(3, 3)})
    check(path, {"x": normal(5, 5, 3), "h0": normal(5, 3)})
    assert not streams or compiled(path).fallback is None


def test_sequences(tmp_path):
    double = body([node("Add", "item item", "twice")], {"item": F32}, "twice")
    double.output[0].type.tensor_type.elem_type = F32
    nodes = [
        node("SplitToSequence", "x sizes", "uneven", axis=1),
        node("SplitToSequence", "x two", "pairs", axis=-1),
        node("SplitToSequence", "x", "columns", axis=1, keepdims=0),
        node("SequenceAt", "pairs last", "rest"),
        node("SequenceInsert", "uneven rest one", "longer"),
        node("SequenceErase", "longer zero", "shorter"),
        node("SequenceMap", "shorter", "doubled", body=double),
        node("ConcatFromSequence", "doubled", "joined", axis=1),
        node("SequenceAt", "columns k", "picked"),
        node("SequenceEmpty", "", "none"),
        node("SequenceInsert", "none picked", "single"),
        node("SequenceAt", "single zero", "again"),
        node("SequenceConstruct", "picked again", "both"),
        node("ConcatFromSequence", "both", "stack", axis=-1, new_axis=1),
        node("SequenceLength", "pairs", "length"),
    ]
    constants = {"sizes": [1, 4], "two": 2, "one": 1, "zero": 0, "last": -1}
    declared = {"x": ["B", 5], "k": (np.int64, [])}
    path = save_graph(tmp_path / "a.onnx", nodes, declared, ["joined", "stack", "length"], constants)
    check(path, {"x": normal(3, 5), "k": np.array(3)})


def test_a_sequence_at_the_ports_is_a_list(tmp_path):
    nodes = [node("SequenceInsert", "list x", "longer")]
    ports = [helper.make_tensor_sequence_value_info(name, F32, ["N"]) for name in ("list", "longer")]
    graph = helper.make_graph(nodes, "graph", [ports[0], helper.make_tensor_value_info("x", F32, [2])], [ports[1]])
    onnx.save(helper.make_model(graph), path := tmp_path / "a.onnx")
    model = compiled(path)
    for items in ([normal(3), normal(1)], [normal(4)], [], [normal(5), normal(6)]):
        longer, _ = model(items, normal(2))
        assert [item.tolist() for item in longer] == [item.tolist() for item in [*items, normal(2)]]
    results = run_command(path, {"list.0": normal(3), "x": normal(2)}, tmp_path)
    assert_same(results, {"longer.0": normal(3), "longer.1": normal(2)})
    with pytest.raises(rnnc.Error, match="'list' is a sequence"):
        model(x=normal(2))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("SequenceAt", "list two", "y")], "a sequence of 2 has no position 2"),
        ([node("Relu", "list", "y")], "sequence"),
        ([node("SequenceAt", "x two", "y")], "a tensor where it needs a sequence"),
        ([node("Loop", "two _ x", "y", body=body([], {"i": I64}, "i"))], "carries 1 tensor, but its body has 1 input"),
        ([node("Scan", "x", "y", num_scan_inputs=1)], "needs a graph as its attribute 'body'"),
    ],
)
def test_malformed_control_flow_is_refused(nodes, message, tmp_path):
    path = save_graph(
        tmp_path / "a.onnx", [node("SequenceConstruct", "x x", "list"), *nodes], {"x": [3]}, ["y"], {"two": 2}
    )
    with pytest.raises(rnnc.Error, match=message):
        compiled(path)
