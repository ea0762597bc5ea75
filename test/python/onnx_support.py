"""Builds ONNX graphs, and runs them with rnnc and with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import rnnc
from command_line import command

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(np.float32)


def node(op, inputs, outputs, **attributes):
    """Names are separated by spaces, and `_` is one that is left out."""
    inputs, outputs = ([name if name != "_" else "" for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(op, inputs, outputs, **attributes)


def save_graph(path, nodes, inputs, outputs, constants, opset=20, **options):
    """`inputs` maps a name to a shape, or to a type and a shape."""

    def declare(name, shape):
        dtype, shape = shape if isinstance(shape, tuple) else (np.float32, shape)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    graph = helper.make_graph(
        nodes,
        "graph",
        [declare(*item) for item in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)]), path, **options)
    return path


def around_gru(path, nodes, constants=(), inputs=(), outputs=("out",), opset=20, lengths=False, shape=("T", "B", 3)):
    """A GRU from x to y, of shape [T, B, 4], with its final state in h, and then `nodes`."""
    gru = [
        node("GRU", "x W R bias" + " lens" * lengths, "steps h", hidden_size=4, linear_before_reset=1, name="gru"),
        node("Gather", "steps zero", "y", axis=1),
    ]
    weights = {"W": normal(1, 12, 3), "R": normal(1, 12, 4), "bias": normal(1, 24), "zero": 0}
    inputs = {"x": list(shape), **({"lens": (np.int32, ["B"])} if lengths else {}), **dict(inputs)}
    return save_graph(path, [*gru, *nodes], inputs, outputs, weights | dict(constants), opset)


def run_onnxruntime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def run_rnnc(path, inputs, device="reference", weights=None):
    model = rnnc.compile(path, weights, device=device, threads=1)
    outputs, _ = model(**inputs)
    return dict(zip(model.output_names, outputs if len(model.output_names) > 1 else [outputs], strict=True))


def assert_same(actual, expected, tolerance=2e-5):
    assert sorted(actual) == sorted(expected)
    for name, values in expected.items():
        assert actual[name].shape == values.shape, name
        assert np.isfinite(values).all(), name
        np.testing.assert_allclose(actual[name], values, atol=tolerance, rtol=tolerance, err_msg=str(name))


def run_command(model, inputs, folder, *options):
    np.savez(folder / "in.npz", **inputs)
    command("run", model, "-i", folder / "in.npz", "-o", folder / "out.npz", "--threads", 1, *options)
    with np.load(folder / "out.npz") as results:
        return dict(results)
