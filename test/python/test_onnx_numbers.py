"""Element types other than f32, and sums over many steps."""

import subprocess

import numpy as np
import pytest
import torch
from onnx import TensorProto

import rnnc
from command_line import command
from devtool.shell import GPUSIM, RNNC
from object_support import TARGETS, Program
from onnx_support import around_gru, assert_same, node, normal, run_onnxruntime, run_rnnc

PLACES = ["reference", "cpu", "gpusim", "object"]
TO_F32, TO_F64 = {"to": TensorProto.FLOAT}, {"to": TensorProto.DOUBLE}


def beside_gru(folder, nodes, k, constants=(), outputs=("out",), opset=20):
    """`nodes` read the input k, of shape [T, B, N]. Returns the path and the inputs."""
    declared = {"k": (k.dtype, ["T", "B", k.shape[2]])}
    path = around_gru(folder / "a.onnx", nodes, constants, declared, ["y", *outputs], opset)
    return path, {"x": normal(*k.shape[:2], 3), "k": k}


def run_at(place, path, inputs):
    """An object takes only the first sequence."""
    folder = path.parent
    if place == "object":
        steps = len(inputs["x"])
        results = Program(folder, path, TARGETS["native"], steps=steps).run(inputs, {}, 0, steps)
        return {name: np.expand_dims(values, -2) for name, values in results.items()}
    if place != "gpusim":
        return run_rnnc(path, inputs, place)
    np.savez(folder / "in.npz", **inputs)
    subprocess.run(
        [GPUSIM, RNNC, "run", path, "-i", "in.npz", "-o", "out.npz", "--device", "cuda"], cwd=folder, check=True
    )
    with np.load(folder / "out.npz") as results:
        return dict(results)


@pytest.mark.parametrize("place", PLACES)
def test_a_cast_rounds_to_f16_and_bf16(place, tmp_path):
    random = np.random.default_rng(0)
    # Low bits that are often a tie, or next to one, for either type.
    bits = random.integers(1 << 32, size=4096, dtype=np.uint32) & random.choice(~np.uint32([0, 4095, 32766]), 4096)
    anything = bits.view(np.float32)
    anything[~(abs(anything) > 1e-30)] = 0
    near_one = ((bits & 0x8FFFFFFF) + np.uint32(0x30000000) + (bits & 0x08000000)).view(np.float32)
    edges = [
        65504,
        65519.996,
        65520,
        2049,
        2051,
        2**-25,
        3 * 2**-25,
        3.39e38,
        3.4e38,
        np.inf,
        np.nan,
        1e-9,
        0,
        1,
        257,
        259,
    ]
    k = np.concatenate([anything, near_one, np.float32(edges), -np.float32(edges)]).reshape(-1, 1, 32)
    nodes = [
        node("Cast", "k", "half", to=TensorProto.FLOAT16),
        node("Cast", "half", "f16", **TO_F32),
        node("Cast", "k", "brain", to=TensorProto.BFLOAT16),
        node("Cast", "brain", "bf16", **TO_F32),
    ]
    results = run_at(place, *beside_gru(tmp_path, nodes, k, outputs=["f16", "bf16"]))
    for name, dtype in (("f16", torch.float16), ("bf16", torch.bfloat16)):
        np.testing.assert_array_equal(results[name], torch.from_numpy(k).to(dtype).float().numpy())


def test_constants_and_integers_are_rounded_too(tmp_path):
    nodes = [
        node("CastLike", "k like", "whole"),
        node("CastLike", "constant like", "rounded"),
        node("Cast", "whole", "a", **TO_F32),
        node("Cast", "rounded", "b", **TO_F32),
        node("Sub", "a b", "out"),
    ]
    k, constant = np.int64([[[2049, 2051, -4099, 7]]]), np.float32([2048.9, 2051, -4098.1, 7.001])
    path, inputs = beside_gru(tmp_path, nodes, k, {"like": np.float16(0), "constant": constant})
    np.testing.assert_array_equal(run_rnnc(path, inputs)["out"], k.astype("f2") - constant.astype("f2"))


def test_float_tokens_and_a_state_that_are_cast_to_f16(tmp_path):
    nodes = [
        node("Cast", "k", "half", to=TensorProto.FLOAT16),
        node("Cast", "half", "tokens", to=TensorProto.INT32),
        node("Gather", "table tokens", "out"),
        node("Cast", "h0", "start", to=TensorProto.FLOAT16),
        node("Cast", "x", "steps16", to=TensorProto.FLOAT16),
        node("RNN", "steps16 V U _ _ start", "z", hidden_size=4),
    ]
    table, k = normal(9, 2), np.float32([[[8, 0]], [[3, 5]]])
    constants = {"table": table, "V": normal(1, 4, 3).astype("f2"), "U": normal(1, 4, 4).astype("f2")}
    path = around_gru(tmp_path / "a.onnx", nodes, constants, {"k": ["T", "B", 2], "h0": [1, "B", 4]}, ["out", "z"])
    model, x = rnnc.compile(path, device="reference"), normal(2, 1, 3)
    whole, _ = model(x, k)
    np.testing.assert_array_equal(whole.out, table[k.astype(int)])
    rest, _ = model(x[1:], k[1:], state=model(x[:1], k[:1])[1])
    np.testing.assert_allclose(rest.z, whole.z[1:], atol=1e-6)


def test_a_cell_cuts_floats_as_a_cast_does(tmp_path):
    k = np.float32([[[2.7, -2.7, 0.5, -0.5, 3, -3, 8388607.5, 1e7]]])
    nodes = [node("Cast", "k", "whole", to=TensorProto.INT64), node("Cast", "whole", "out", **TO_F32)]
    path, inputs = beside_gru(tmp_path, nodes, k)
    command("import", path)
    for device in ("cpu", "reference"):
        outputs, _ = rnnc.compile(tmp_path / "a.rnn", tmp_path / "a.safetensors", device=device)(**inputs)
        np.testing.assert_array_equal(outputs.out, np.trunc(k))


@pytest.mark.parametrize(
    ("dtype", "place"),
    [(np.uint8, "cpu"), (np.uint8, "object"), (np.int8, "gpusim"), (np.int16, "reference"), (np.uint16, "cpu")],
)
def test_short_integers_wrap_around(dtype, place, tmp_path):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    k = np.linspace(least, most, 256).astype(dtype).reshape(-1, 1, 8)
    nodes = [
        node("Add", "c c", "folded"),
        node("Add", "k folded", "added"),
        node("Sub", "k c", "less"),
        node("Mul", "k c", "times"),
        node("Abs", "k", "size"),
        node("Cast", "k", "wide", to=TensorProto.INT64),
        node("Mul", "wide three", "thrice"),
        node("CastLike", "thrice k", "narrow"),
        node("Cast", "less", "out", **TO_F32),
    ]
    c = np.full(1, 101, dtype)
    expected = {"added": k + (c + c), "times": k * c, "size": abs(k), "narrow": k * dtype(3), "out": k - c}
    results = run_at(place, *beside_gru(tmp_path, nodes, k, {"c": c, "three": 3}, expected))
    for name, values in expected.items():
        np.testing.assert_array_equal(results[name], values, name)


BIG = {"one": 1, "big": 2**24 + 1, "last": [-1], "first": [0], "column": np.int64([[3000], [-3000]])}


@pytest.mark.parametrize(
    ("nodes", "good", "bad"),
    [
        ([node("Mul", "k k", "v", name="it"), node("Add", "v one", "w"), node("Sub", "w v", "out")], 4095, 4097),
        ([node("Mul", "k k", "v", name="it"), node("Add", "v one", "w"), node("Equal", "w v", "out")], -4095, -9000),
        ([node("ReduceSum", "k last", "v", name="it"), node("Less", "v big", "out")], 2**23 - 1, 2**23),
        ([node("ReduceSum", "k first", "v", name="it"), node("Less", "v big", "out")], 5_000_000, 6_000_000),
        ([node("MatMul", "k column", "out", name="it")], 2000, 9001),
        ([node("Less", "k one", "c"), node("Where", "c big k", "v"), node("Add", "v k", "out", name="it")], 5, -5),
    ],
)
def test_integers_are_exact_or_the_call_is_refused(nodes, good, bad, tmp_path):
    path, inputs = beside_gru(tmp_path, nodes, np.full((3, 2, 2), good), BIG)
    assert_same(run_rnnc(path, inputs, "cpu"), run_onnxruntime(path, inputs), 1e-5)
    inputs["k"][:, 1] = bad
    with pytest.raises(rnnc.Error, match=r"node 'it' .*: its integers reach 2\^24"):
        run_rnnc(path, inputs, "cpu")


def test_large_constants_are_compared_exactly(tmp_path):
    nodes = [
        node("Max", "a b", "most"),
        node("Sub", "most a", "gap"),
        node("Less", "a b", "less"),
        node("Where", "less gap k", "out"),
    ]
    path, inputs = beside_gru(tmp_path, nodes, np.int64([[[7]]]), {"a": 2**60, "b": 2**60 + 1})
    assert run_rnnc(path, inputs)["out"].item() == 1


def test_an_object_gives_nan_for_an_integer_that_it_cannot_hold(tmp_path):
    nodes = [node("Mul", "k k", "v"), node("Add", "v one", "w"), node("Sub", "w v", "out")]
    results = run_at("object", *beside_gru(tmp_path, nodes, np.int64([[[3, 9000]]]), BIG))
    np.testing.assert_array_equal(results["out"], [[[1, np.nan]]])


def test_unsigned_integers_and_inputs_outside_their_type(tmp_path):
    path, inputs = beside_gru(tmp_path, [node("Sub", "k c", "out")], np.uint32([[[7, 5]]]), {"c": np.uint32(5)})
    assert run_rnnc(path, inputs)["out"].tolist() == [[[2, 0]]]
    with pytest.raises(rnnc.Error, match="its uint32 wraps around"):
        run_rnnc(path, inputs | {"k": np.uint32([[[7, 4]]])})
    with pytest.raises(rnnc.Error, match="input 'k' holds -1, but its type holds only 0 to"):
        run_rnnc(path, inputs | {"k": [[[7, -1]]]})


def in_f64(*steps):
    """Each step is an op and its constants, and reads what the one before it gave."""
    nodes, constants = [], {}
    for i, (op, *numbers) in enumerate(steps):
        own = {f"c{i}{j}": np.float64(number) for j, number in enumerate(numbers)}
        nodes.append(node(op, " ".join([f"v{i - 1}" if i else "k", *own]), f"v{i}"))
        constants |= own
    return [*nodes, node("Cast", f"v{len(steps) - 1}", "out", **TO_F32)], constants


@pytest.mark.parametrize(
    ("centre", "spread", "steps"),
    [
        (1.7e9, 3, []),
        (3e5, 1e5, [("Sub", 3e5), ("Div", 1e5)]),
        (1013, 10, [("Sub", 1013.25), ("Mul", 0.1), ("Tanh",)]),
        (1.7e9, 1e6, [("Div", 1e9), ("Log",)]),
        (0, 1, [("Mul", 2e4), ("Add", 1.7e9)]),
        (0, 1, [("MatMul", normal(2, 3)), ("Add", normal(3)), ("Softmax",), ("Max", 0.2)]),
        (0, 1, [("Greater", -9999)]),
    ],
)
def test_f64_that_f32_can_follow(centre, spread, steps, tmp_path):
    nodes, constants = in_f64(("Identity",), *steps)
    path, inputs = beside_gru(tmp_path, nodes, centre + spread * normal(50, 2, 2).astype("f8") / 1.1, constants)
    assert_same(run_rnnc(path, inputs, "cpu"), run_onnxruntime(path, inputs))


@pytest.mark.parametrize(
    ("centre", "spread", "steps"),
    [
        (1.7e9, 3, [("Sub", 1.7e9)]),
        (1e6, 1, [("Sub", 1e6), ("Tanh",)]),
        (1, 1e-9, [("Sub", 1), ("Mul", 1e9)]),
        (0, 1, [("Add", 1e9), ("Identity",), ("Sub", 1e9)]),
        (1.7e9, 1e3, [("Div", 60), ("Sin",)]),
        (1.7e9, 3, [("Greater", 1.7e9)]),
        (1.7e9, 3, [("MatMul", [[1], [-1]])]),
        (1.7e9, 3, [("Softmax",)]),
        (1.7e9, 3, [("LayerNormalization", [1, 1])]),
        (1.7e9, 3, [("BatchNormalization", [1, 1], [0, 0], [1.7e9] * 2, [1, 1])]),
        (100, 1, [("Exp",), ("Log",)]),
        (1e25, 1, [("Pow", 2), ("Sqrt",)]),
        (1e-50, 0, [("Log",)]),
        (0, 1, [("Mul", 1e-30), ("Mul", 1e-30), ("Div", 1e-30), ("Div", 1e-30)]),
        (0, 1, [("Mul", 1e-50), ("Mul", 1e50)]),
    ],
)
def test_f64_that_f32_cannot_follow(centre, spread, steps, tmp_path):
    nodes, constants = in_f64(*steps)
    if steps[0][0] == "BatchNormalization":
        nodes[0].input[0] = "turned"
        nodes.insert(0, node("Transpose", "k", "turned", perm=[0, 2, 1]))
    path, inputs = beside_gru(tmp_path, nodes, centre + spread * normal(5, 2, 2).astype("f8"), constants)
    with pytest.raises(rnnc.Error, match=r"node that gives 'v\d': it needs the digits or the range of f64"):
        run_rnnc(path, inputs, "cpu")


def test_f64_times_since_the_first_step(tmp_path):
    nodes = [node("Gather", "k zero", "start"), node("Sub", "k start", "out")]
    path, inputs = beside_gru(tmp_path, nodes, 100 + normal(5, 2, 1).astype("f8"))
    assert_same(run_rnnc(path, inputs), run_onnxruntime(path, inputs))
    np.savez(tmp_path / "in.npz", **inputs | {"k": inputs["k"] + 1.7e9})
    assert "f64" in command("run", path, "-i", "in.npz", "-o", "out.npz", status=1, cwd=tmp_path).stderr
    assert not (tmp_path / "out.npz").exists()


def test_a_number_that_a_cpu_would_flush(tmp_path):
    path = around_gru(tmp_path / "a.onnx", [node("Add", "y tiny", "out", name="it")], {"tiny": np.float32(1e-40)})
    with pytest.raises(rnnc.Error, match=r"node 'it' \(Add\): it uses the number 1e-40"):
        rnnc.compile(path)


@pytest.mark.parametrize(("place", "steps"), [("cpu", 1_000_000), ("object", 1_000_000), ("gpusim", 5_000)])
def test_sums_over_many_steps_do_not_drift(place, steps, tmp_path):
    nodes = [
        node("ReduceMean", "k time", "average", keepdims=0),
        node("ReduceSumSquare", "k time", "energy", keepdims=0),
        node("Softmax", "k", "shares", axis=0),
        node("ReduceMax", "shares time", "largest", keepdims=0),
    ]
    k = np.float32([0.1, -0.7, 1.3]) + np.float32([0, 1e-4, 0.3]) * normal(steps, 1, 3)
    results = run_at(place, *beside_gru(tmp_path, nodes, k, {"time": [0]}, ["average", "energy", "largest"]))
    k = k.astype("f8")
    expected = {"average": k.mean(0), "energy": (k * k).sum(0), "largest": np.exp(k).max(0) / np.exp(k).sum(0)}
    for name, values in expected.items():
        np.testing.assert_allclose(results[name], values, rtol=1e-6, err_msg=name)


def test_an_infinite_sum_stays_infinite(tmp_path):
    k = np.float32([[[1, -np.inf, 3e38]], [[np.inf, 1, 3e38]], [[1, 1, 1]]])
    path, inputs = beside_gru(tmp_path, [node("ReduceSum", "k time", "out")], k, {"time": [0]})
    assert run_rnnc(path, inputs, "cpu")["out"].tolist() == [[[np.inf, -np.inf, np.inf]]]
