"""Graphs and files that cannot be imported, and calls that do not fit a graph."""

import contextlib
import os
import random

import numpy as np
import onnx
import pytest
from onnx import helper
from safetensors.numpy import load_file, save_file

import rnnc
from command_line import command
from onnx_support import around_gru, assert_same, node, normal, run_onnxruntime, run_rnnc, save_graph

X = normal(5, 2, 3)
RELU = [node("Relu", "y", "out")]
BODY = helper.make_graph([], "body", [], [])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("NonZero", "y", "out", name="places")], r"node 'places' \(NonZero\): rnnc cannot express this op"),
        ([node("Relu", "y", "out", domain="mine")], r"the mine\.Relu node that gives 'out'"),
        ([node("Dropout", "y _ yes", "out")], "training mode"),
        ([node("Loop", "two yes y", "out", body=BODY)], "it carries 1 tensor, but its body has 0 inputs"),
        ([node("Relu", "later", "out"), node("Relu", "out", "later")], "reads 'later', which nothing before it gives"),
        ([node("ConstantOfShape", "huge", "z"), node("Add", "y z", "out")], "the limit is 16777216 elements"),
        ([node("LSTM", "y W R", "out")], r"its W, 'W', has shape \[1, 12, 3\], but needs \[1, 16, 4\]"),
        ([node("GRU", "y y R", "out")], "its W, 'y', must hold floats that are known before the model runs"),
        ([node("GRU", "x W R", "out", activations=["Tanh", "evil(x)"])], r"activation 'evil\(x\)' is unknown"),
        ([node("GRU", "x W R", "out", direction="sideways")], "its direction is 'sideways'"),
        ([node("GRU", "x W R", "out", hidden_size=4.0)], "needs an integer as its attribute 'hidden_size'"),
    ],
)
def test_what_cannot_be_expressed_is_refused(nodes, message, tmp_path):
    path = around_gru(tmp_path / "a.onnx", nodes, {"two": 2, "yes": True, "huge": [1 << 20, 1 << 20]})
    with pytest.raises(rnnc.Error, match=message):
        rnnc.compile(path, device="reference")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X[0]}, r"input 'x' has shape \[2, 3\], but the graph needs \[5, B, 3\]"),
        ({"x": X[:4]}, "the graph fixes its steps or its batch"),
        ({"lens": np.int32([1, 2, 3])}, r"input 'lens' has shape \[3\], but the graph needs \[2\]"),
        ({"lens": np.int32([1, 6])}, r"lengths\[1\] is 6"),
        ({"lens": np.float32([1, 2])}, "holds floats, but must hold integers"),
        ({"lens": None}, r"input 'lens' is missing; it has shape \[B\]"),
        ({"lenz": np.int32([1, 2])}, "no input named 'lenz'; did you mean 'lens'"),
    ],
)
def test_inputs_that_do_not_fit(inputs, message, tmp_path):
    path = around_gru(tmp_path / "a.onnx", RELU, lengths=True, shape=(5, "B", 3))
    with pytest.raises(rnnc.Error, match=message):
        run_rnnc(path, {"x": X, "lens": np.int32([1, 2])} | inputs)


def test_a_step_outside_the_sequence(tmp_path):
    nodes = [node("Expand", "step shape", "index"), node("GatherElements", "y index", "out")]
    path = around_gru(tmp_path / "a.onnx", nodes, {"shape": [1, 1, 4]}, {"step": (np.int64, [1, "B", 1])})
    with pytest.raises(rnnc.Error, match="picks step 5 of sequence 1, but the steps are 0 to 4"):
        run_rnnc(path, {"x": X, "step": np.int64([[[4], [5]]])})


NAMES = [
    "tanh",
    "lengths",
    "Lstm",
    "output",
    "input",
    "state",
    "1",
    "a'b",
    "名前",
    "x\n}\ncell Evil() {",
    "*/ #\u2028",
    "n" * 999,
]


@pytest.mark.parametrize("index", range(len(NAMES)))
def test_names_never_become_code(index, tmp_path):
    x, scale, y, layer = (NAMES[(index + i) % len(NAMES)] for i in range(4))
    nodes = [
        helper.make_node("RNN", [x, "W", "R"], ["steps"], hidden_size=4, name=f"{layer}/RNN"),
        helper.make_node("Mul", ["steps", scale], ["scaled"], name=f"{layer}/Mul"),
        helper.make_node("Tanh", ["scaled"], ["squashed"]),
        helper.make_node("Add", ["scaled", "squashed"], [y]),
    ]
    constants = {"W": normal(1, 4, 3), "R": normal(1, 4, 4), scale: normal(4)}
    path = save_graph(tmp_path / "a\nb.onnx", nodes, {x: ["T", "B", 3]}, [y], constants)
    assert_same(run_rnnc(path, {x: X}), run_onnxruntime(path, {x: X}))
    source = rnnc.compile(path, device="reference").source
    assert source.isascii()
    assert [line for line in source.splitlines() if line[:1] not in "# "] == ["cell Model() {", "}"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04 a checkpoint", "export the model to ONNX first"),
        (b"<!DOCTYPE html>", "not an ONNX model"),
    ],
)
def test_other_files(content, message, tmp_path):
    (tmp_path / "a.onnx").write_bytes(content)
    assert message in command("import", tmp_path / "a.onnx", status=1).stderr


def test_every_truncation_is_refused_and_damage_is_survived(tmp_path):
    path = around_gru(tmp_path / "a.onnx", RELU, lengths=True)
    good, generator = path.read_bytes(), random.Random(0)
    for size in range(len(good)):
        path.write_bytes(good[:size])
        with pytest.raises(rnnc.Error):
            rnnc.compile(path, device="reference")
    for _ in range(200):
        damaged = bytearray(good)
        damaged[generator.randrange(len(good))] = generator.randrange(256)
        path.write_bytes(damaged)
        with contextlib.suppress(rnnc.Error):
            rnnc.compile(path, device="reference")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../data", "must lie in the model's folder"),
        ("location", "{folder}/data", "must lie in the model's folder"),
        ("location", "absent", "absent': No such file"),
        ("offset", "100000", "is cut short"),
        ("length", "-1", "the length of its external data is '-1'"),
    ],
)
def test_bad_external_data(key, value, message, tmp_path):
    (tmp_path / "model").mkdir()
    path = around_gru(tmp_path / "model/a.onnx", RELU)
    model = onnx.load(path)
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    (tmp_path / "data").write_bytes((tmp_path / "model/data").read_bytes())
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = value.format(
        folder=tmp_path
    )
    path.write_bytes(model.SerializeToString())
    with pytest.raises(rnnc.Error, match=message):
        rnnc.compile(path)


def with_external_data(folder, location):
    (folder / location).parent.mkdir(parents=True)
    path = around_gru(folder / "a.onnx", RELU)
    expected = run_onnxruntime(path, {"x": X})
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=location, size_threshold=0)
    return path, expected


def move_behind_link(path, target):
    target.parent.mkdir(exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.mark.parametrize(
    ("link", "target"), [("sub/data", "notes"), ("sub/data", "model-2/data"), ("sub", "elsewhere")]
)
def test_a_link_cannot_lead_out_of_the_folder(link, target, tmp_path):
    path, _ = with_external_data(tmp_path / "model", "sub/data")
    move_behind_link(tmp_path / "model" / link, tmp_path / target)
    assert "but a link leads from 'sub/data'" in command("import", "a.onnx", status=1, cwd=path.parent).stderr
    assert not path.with_suffix(".safetensors").exists()


@pytest.mark.parametrize(("folder", "location"), [("", "a.onnx_data"), ("onnx", "a.onnx_data"), ("onnx", "sub/data")])
def test_the_links_of_hugging_faces_cache(folder, location, tmp_path):
    path, expected = with_external_data(tmp_path / "snapshots/1f2e" / folder, location)
    move_behind_link(path.parent / location, tmp_path / "blobs/9c8d")
    move_behind_link(path, tmp_path / "blobs/7b6a")
    assert_same(run_rnnc(path, {"x": X}), expected)


def test_links_within_the_folder_and_to_it(tmp_path):
    path, expected = with_external_data(tmp_path / "model", "data")
    move_behind_link(path.parent / "data", path.parent / "store/data")
    move_behind_link(path.parent, tmp_path / "moved")
    assert_same(run_rnnc(path, {"x": X}), expected)


def test_weights_that_are_inputs_of_the_graph(tmp_path):
    weights = {"W": normal(1, 4, 3), "R": normal(1, 4, 4)}
    shapes = {"x": ["T", "B", 3], "W": [1, 4, 3], "R": [1, 4, 4]}
    path = save_graph(tmp_path / "a.onnx", [node("RNN", "x W R", "y", hidden_size=4)], shapes, ["y"], {})
    assert_same(run_rnnc(path, {"x": X}, weights=weights), run_onnxruntime(path, {"x": X} | weights))
    with pytest.raises(rnnc.Error, match="the graph has the weights 'W' and 'R' as inputs"):
        rnnc.compile(path)
    with pytest.raises(rnnc.Error, match="the weights have 'V', but the graph has no such"):
        rnnc.compile(path, weights | {"V": X})

    assert "but no weights" in command("import", path).stdout
    assert not (tmp_path / "a.safetensors").exists()
    np.savez(tmp_path / "given.npz", **weights)
    command("import", path, "-w", tmp_path / "given.npz", "--force")
    np.testing.assert_array_equal(load_file(tmp_path / "a.safetensors")["rnn.weight_hh"], weights["R"][0])


def test_files_are_overwritten_only_with_force(tmp_path):
    path = around_gru(tmp_path / "a.onnx", RELU)
    for name in ("a.rnn", "a.safetensors"):
        (tmp_path / name).write_text("mine")
        assert f"{name}' exists; give --force" in command("import", path, status=1).stderr
        assert sorted(file.name for file in tmp_path.iterdir()) == ["a.onnx", name]
        (tmp_path / name).unlink()
    save_file({"mine": X}, tmp_path / "a.safetensors")
    assert "--force" in command(path, "-o", tmp_path / "a.cu", status=1).stderr
    command("import", path, "--force")
    weights = load_file(tmp_path / "a.safetensors")
    save_file(weights | {"gru.weight_ih": weights["gru.weight_ih"] + 1}, tmp_path / "a.safetensors")
    assert "--force" in command(path, "-o", tmp_path / "a.cu", status=1).stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("import a.rnn", 2, "import takes an .onnx file"),
        ("import a.onnx -o a.safetensors", 2, "the weights get that name"),
        ("import a.onnx -o a.onnx --force", 2, "would overwrite"),
        ("import a.onnx --outputs stepz", 1, "no tensor named 'stepz'; did you mean 'steps'"),
        ("run a.rnn -i in.npz --outputs y", 2, "--outputs cuts an ONNX graph"),
        ("run a.onnx -i in.npz -o out.npz --output-grads g.npz", 2, "make the cell with 'rnnc import'"),
    ],
)
def test_bad_usage(words, status, message, tmp_path):
    around_gru(tmp_path / "a.onnx", RELU)
    assert message in command(*words.split(), status=status, cwd=tmp_path).stderr
