"""What a file can hold beside a plain list of nodes: any order, local functions, and sparse or unusual constants."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import rnnc
from onnx_support import around_gru, assert_same, node, normal, run_onnxruntime, run_rnnc

X = {"x": normal(5, 2, 3)}


def edited(path, edit):
    model = onnx.load(path)
    edit(model)
    onnx.save(model, path)
    return path


def function(name, inputs, outputs, nodes, **attributes):
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("own", 1)]
    return helper.make_function("own", name, inputs.split(), outputs.split(), nodes, opsets, **attributes)


def with_functions(path, *functions):
    def add(model):
        model.functions.extend(functions)
        model.opset_import.append(helper.make_opsetid("own", 1))

    return edited(path, add)


def referring(made, name, referred, kind=AttributeProto.FLOAT):
    made.attribute.append(AttributeProto(name=name, ref_attr_name=referred, type=kind))
    return made


def test_nodes_may_come_in_any_order(tmp_path):
    path = around_gru(tmp_path / "a.onnx", [node("Tanh", "y", "a"), node("Exp", "a", "b"), node("Add", "a b", "out")])
    expected = run_onnxruntime(path, X)
    assert_same(run_rnnc(edited(path, lambda model: model.graph.node.reverse()), X), expected)


def test_local_functions_are_inlined_with_their_attributes(tmp_path):
    leak = function(
        "Leak",
        "v most",
        "result unused",
        [
            referring(node("LeakyRelu", "v", "y"), "alpha", "slope"),
            node("Clip", "y _ most", "result"),
            node("Neg", "y", "unused"),
        ],
        attribute_protos=[helper.make_attribute("slope", 0.25)],
    )
    twice = function(
        "Twice",
        "v",
        "out",
        [
            referring(node("Constant", "", "most"), "value_float", "most"),
            referring(node("Leak", "v most", "y", domain="own"), "slope", "first"),
            node("Leak", "y _", "out", domain="own"),
        ],
        attributes=["first", "most"],
    )
    calls = [
        node("Twice", "y", "a", domain="own", first=3.0, most=0.1),
        node("Twice", "a", "out", domain="own", first=-2.0, most=0.3),
    ]
    path = around_gru(tmp_path / "a.onnx", calls, outputs=("y", "out"))
    results = run_rnnc(with_functions(path, leak, twice), X)

    def leaked(v, slope):
        return np.where(v > 0, v, slope * v)

    first = leaked(np.minimum(leaked(results["y"], 3), 0.1), 0.25)
    np.testing.assert_allclose(results["out"], leaked(np.minimum(leaked(first, -2), 0.3), 0.25), atol=1e-6)


@pytest.mark.parametrize(("depth", "message"), [(0, "call each other more than 64 deep"), (40, "more than 400000")])
def test_calls_without_end_are_refused(depth, message, tmp_path):
    def doubling(level):
        callee = f"F{max(level - 1, 0)}" if level or not depth else "Relu"
        domain = "" if callee == "Relu" else "own"
        return function(f"F{level}", "v", "w", [node(callee, *io, domain=domain) for io in ("vu", "uw")])

    path = around_gru(tmp_path / "a.onnx", [node(f"F{depth}", "y", "out", domain="own")])
    with pytest.raises(rnnc.Error, match=message):
        rnnc.compile(with_functions(path, *map(doubling, range(depth + 1))))


def with_sparse(folder, indices):
    values = numpy_helper.from_array(np.float32([2, -3, 0.5]), "M")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [4, 2])
    path = around_gru(folder / "a.onnx", [node("MatMul", "y M", "out")])
    return edited(path, lambda model: model.graph.sparse_initializer.append(sparse))


@pytest.mark.parametrize("indices", [[1, 4, 7], [[0, 1], [2, 0], [3, 1]]])
def test_sparse_weights(indices, tmp_path):
    path = with_sparse(tmp_path, indices)
    assert_same(run_rnnc(path, X), run_onnxruntime(path, X))


@pytest.mark.parametrize(("indices", "message"), [([1, 4, 8], "the index 8"), ([1, 4], "do not match")])
def test_bad_sparse_weights_are_refused(indices, message, tmp_path):
    with pytest.raises(rnnc.Error, match=f"tensor 'M'.*{message}"):
        rnnc.compile(with_sparse(tmp_path, indices))


def test_a_constant_of_another_type_matters_only_if_it_is_read(tmp_path):
    def add_labels(model):
        model.graph.initializer.append(helper.make_tensor("labels", TensorProto.STRING, [2], [b"no", b"yes"]))

    nodes = [node("Cast", "wide", "gain", to=TensorProto.FLOAT), node("Mul", "y gain", "out")]
    path = around_gru(tmp_path / "a.onnx", nodes, {"wide": np.uint64([1, 2, 3, 4])})
    expected = run_onnxruntime(path, X)
    assert_same(run_rnnc(edited(path, add_labels), X), expected)
    with pytest.raises(rnnc.Error, match=r"tensor 'labels'.*element type 8"):
        rnnc.compile(edited(around_gru(tmp_path / "b.onnx", [node("Add", "y labels", "out")]), add_labels))
