"""The fallback, step graphs, and graphs that look ahead."""

import pickle
import re
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import rnnc
from command_line import command
from onnx_support import around_gru, assert_same, node, normal, run_command, run_onnxruntime, save_graph

FEED = {"h_out": "h_in", "cache_out": "cache_in"}
FEED_OPTIONS = ["--feed", "h_out=h_in", "--feed", "cache_out=cache_in", "--fix", "gain=2"]


def flipped(folder):
    lists = {"last": [-1], "beyond": [-(2**62)], "front": [0]}
    return around_gru(folder / "a.onnx", [node("Slice", "y last beyond front last", "out", name="flip")], lists)


def step_graph(folder, batch=1):
    nodes = [
        node("Concat", "cache_in x", "window", axis=1),
        node("Slice", "window three end one", "cache_out"),
        node("MatMul", "window W", "a"),
        node("MatMul", "h_in R", "b"),
        node("Add", "a b", "c"),
        node("Tanh", "c", "h_out"),
        node("Cast", "gain", "scale", to=TensorProto.FLOAT),
        node("Mul", "h_out scale", "y"),
    ]
    inputs = {"x": [batch, 3], "h_in": [batch, 4], "cache_in": [batch, 6], "gain": (np.int64, [])}
    constants = {"W": normal(9, 4), "R": normal(4, 4, scale=0.3), "three": [3], "end": [9], "one": [1]}
    return save_graph(folder / "a.onnx", nodes, inputs, ["y", "h_out", "cache_out"], constants)


def stepped(path, x, state=None):
    """The loop that a user of ONNX Runtime writes."""
    state = state or {"h_in": np.zeros((x.shape[1], 4), np.float32), "cache_in": np.zeros((x.shape[1], 6), np.float32)}
    steps = []
    for frame in x:
        results = run_onnxruntime(path, {"x": frame, "gain": np.array(2), **state})
        state = {name: results[output] for output, name in FEED.items()}
        steps.append(results["y"])
    return {"y": np.stack(steps), **state}


def test_a_fallback_compiles_for_each_shape_and_keeps_the_latest(tmp_path):
    path = flipped(tmp_path)
    model = rnnc.compile(path, device="reference")
    for steps, batch in [(4, 2), (4, 3), (2, 1), (4, 1)]:
        x = normal(steps, batch, 3)
        out, state = model(x)
        assert_same({"out": out}, run_onnxruntime(path, {"x": x}))
        assert state == {}
    assert model._graph.cell_count == 2, "the batch stays open"
    assert "'out'" in model.fallback or "flip" in model.fallback
    for steps in range(5, 25):
        model(normal(steps, 1, 3))
    assert model._graph.cell_count == 16
    with pytest.raises(rnnc.Error, match=r"cannot carry a state.*flip"):
        model(x, state=state)
    with pytest.raises(rnnc.Error, match=r"'x' has shape \[4, 1, 5\], but the graph needs \[.*, 3\]"):
        model(normal(4, 1, 5))


def test_inputs_of_different_lengths_fall_back(tmp_path):
    nodes = [node("ReduceMean", "other front", "mean"), node("Add", "y mean", "out")]
    path = around_gru(tmp_path / "a.onnx", nodes, {"front": [0]}, {"other": ["S", "B", 4]})
    model = rnnc.compile(path, device="reference")
    for steps in (5, 3, 5):
        inputs = {"x": normal(5, 2, 3), "other": normal(steps, 2, 4)}
        assert_same({"out": model(inputs)[0]}, run_onnxruntime(path, inputs))
    assert model._graph.cell_count == 2


@pytest.mark.parametrize("batch", [1, 4, "B", None])
def test_a_convolution_over_a_fixed_axis_streams_or_refuses_a_state(tmp_path, batch):
    def saved(steps):
        nodes = [node("Conv", "x w", "y", pads=[2, 0])]
        return save_graph(tmp_path / f"{steps}.onnx", nodes, {"x": [batch, 2, steps]}, ["y"], {"w": normal(2, 2, 3)})

    x = normal(1 if batch == 1 else 4, 2, 8)
    model = rnnc.compile(saved(4), device="reference")
    with pytest.raises(rnnc.Error, match=r"cannot carry a state.*stream=True"):
        model(x[..., 4:], state=model(x[..., :4])[1])
    model = rnnc.compile(saved(4), device="reference", stream=True)
    first, state = model(x[..., :4])
    second, _ = model(x[..., 4:], state=state)
    assert_same({"y": np.concatenate([first, second], 2)}, run_onnxruntime(saved(8), {"x": x}))


def test_a_stream_does_not_take_the_batch_for_time(tmp_path):
    nodes = [node("Conv", "x w", "long"), node("Softmax", "long", "y")]
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": ["B", 2, 6]}, ["y"], {"w": normal(2, 2, 3)})
    with pytest.raises(rnnc.Error, match="cannot stream"):
        rnnc.compile(path, device="reference", stream=True)


@pytest.mark.parametrize("axis", [2, 3])
def test_the_user_says_which_of_two_fixed_axes_is_time(axis, tmp_path):
    def saved(name, shape):
        nodes = [node("Conv", "x w", "y", pads=[2, 2, 0, 0])]
        return save_graph(tmp_path / name, nodes, {"x": shape}, ["y"], {"w": normal(2, 2, 3, 3)})

    x = np.concatenate([normal(1, 2, 4, 4), normal(1, 2, 4, 4, seed=1)], axis)
    path, (early, late) = saved("a.onnx", [1, 2, 4, 4]), np.split(x, 2, axis)
    model = rnnc.compile(path, device="reference", stream=f"x.{axis}")
    first, state = model(early)
    y = np.concatenate([first, model(late, state=state)[0]], axis)
    assert_same({"y": y}, run_onnxruntime(saved("b.onnx", list(x.shape)), {"x": x}))
    assert ("[1, 2, T, 4]" if axis == 2 else "[1, 2, 4, T]") in command("import", path, f"--stream=x.{axis}").stdout
    assert "the inputs are 'x' [1, 2, 4, 4]" in command("explain", path, "--stream=x.4", status=2).stderr
    assert "cannot stream" in command("explain", path, "--stream=x.1", status=1).stderr


def test_an_error_asks_only_for_the_size_that_one_does_not_fit(tmp_path):
    nodes = [node("Conv", "x w", "a"), node("Add", "a h", "hN")]
    inputs = {"x": [None, 1, None], "h": [None, 2, 1]}
    path = save_graph(tmp_path / "a.onnx", nodes, inputs, ["a", "hN"], {"w": normal(2, 1, 5)})
    message = command("import", path, "--feed", "hN=h", status=1).stderr
    assert re.search(r"leaves axis 2 of input 'x' open.* its size as -D 'x.2=N'\n", message)
    command("import", path, "--feed", "hN=h", "-D", "x.2=5")


def test_a_pickle_holds_the_files_the_weights_and_the_options(tmp_path):
    folder, x = tmp_path / "model", normal(7, 1, 3)
    folder.mkdir()
    path = step_graph(folder)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin", size_threshold=100)
    weights = {"R": normal(4, 4, seed=1)}
    model = rnnc.compile(path, weights, feed=FEED, fix={"gain": 2}, device="reference")
    shutil.rmtree(folder)
    weights["R"][:] = 0
    twin = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
    assert twin.device == "reference"
    np.testing.assert_array_equal(twin(x)[0], model(x)[0])


def test_a_packed_batch_falls_back_and_its_lengths_are_checked(tmp_path):
    nodes = [
        node("Cast", "lens", "wide", to=TensorProto.INT64),
        node("Shape", "lens", "batch"),
        node("TopK", "wide batch", "sorted order"),
        node("Cast", "sorted", "narrow", to=TensorProto.INT32),
        node("Gather", "x order", "rows", axis=1),
        node("GRU", "rows W R _ narrow", "steps", hidden_size=4),
        node("Slice", "steps last beyond front last", "out"),
    ]
    constants = {"W": normal(1, 12, 3), "R": normal(1, 12, 4), "last": [-1], "beyond": [-(2**62)], "front": [0]}
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": ["T", "B", 3], "lens": (np.int32, ["B"])}, ["out"], constants)
    model = rnnc.compile(path, device="reference")
    inputs = {"x": normal(3, 4, 3), "lens": np.array([1, 3, 2, 3], np.int32)}
    assert_same({"out": model(inputs)[0]}, run_onnxruntime(path, inputs))
    for length in (4, -1):
        with pytest.raises(rnnc.Error, match="sequence_lens must be from 0 to 3"):
            model(inputs["x"], np.array([1, length, 2, 3], np.int32))


@pytest.mark.parametrize(("axis", "largest"), [(-1, 1), (1, 0), (0, 1)])
def test_top_k_takes_the_earlier_of_equal_elements(tmp_path, axis, largest):
    nodes = [node("TopK", "x k", "values places", axis=axis, largest=largest)]
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": ["B", 4, 5]}, ["values", "places"], {"k": [2]})
    x = np.round(normal(3, 4, 5))
    outputs, _ = rnnc.compile(path, device="reference")(x)
    assert_same(outputs._asdict(), run_onnxruntime(path, {"x": x}))


def test_a_fallback_that_looks_like_one_step_needs_no_sizes(tmp_path):
    nodes = [node("Softmax", "x", "y", axis=0), node("Add", "cache_in y", "cache_out")]
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": ["K", "L", "M"], "cache_in": [1]}, ["y", "cache_out"], {})
    assert "bound sizes: 'K' = 1, 'L' = 1 and 'M' = 1" in command("import", path).stdout


def test_bad_options_do_not_wait_for_a_call(tmp_path):
    for options in ({"device": "abacus"}, {"threads": -1}):
        with pytest.raises(rnnc.UsageError):
            rnnc.compile(flipped(tmp_path), **options)


def test_the_command_reports_a_fallback_and_asks_for_its_sizes(tmp_path):
    path, x = flipped(tmp_path), {"x": normal(5, 2, 3)}
    assert_same(run_command(path, x, tmp_path), run_onnxruntime(path, x))
    assert re.search(r"(?s)flip.*fall back.*-D 'T=N'\n", command("import", path, status=1).stderr)
    for words in (["import", "-D", "T=5"], ["explain", "-D", "x.0=5"], ["explain", "-i", tmp_path / "in.npz"]):
        assert re.search(r"fallback: .*\ncause: .*flip", command(*words, path).stdout)
    assert "no open size named 'S'" in command("import", path, "-D", "S=5", status=2).stderr
    assert re.search("cannot stream.*flip", command("explain", path, "--stream", status=1).stderr)


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("batch", [2, "N", None])
def test_a_step_graph_runs_many_steps_or_one(batch, device, tmp_path):
    path, x = step_graph(tmp_path, batch), normal(7, 2, 3)
    model = rnnc.compile(path, feed=FEED, fix={"gain": 2}, device=device)
    assert (model.input_names, model.output_names) == (("x",), ("y",))
    y, state = model(x)
    assert_same({"y": y, **state}, stepped(path, x))

    frames, state = [], None
    for frame in x:
        y, state = model({"x": frame[None]}, state=state)
        frames.append(y)
    assert_same({"y": np.concatenate(frames), **state}, stepped(path, x))
    y, after = model(x.astype(np.float64), **state)
    assert_same({"y": y, **after}, stepped(path, x, state))


def test_a_step_graph_on_the_command_line(tmp_path):
    path, x = step_graph(tmp_path, "N"), normal(7, 2, 3)
    state = {"h_in": normal(2, 4), "cache_in": normal(2, 6)}
    assert_same(run_command(path, {"x": x, **state}, tmp_path, *FEED_OPTIONS), stepped(path, x, state))
    assert "bound sizes: 'N' = 1" in command("import", path, *FEED_OPTIONS).stdout
    assert re.search(r"state h_in: \[1, 4\]", (tmp_path / "a.rnn").read_text())
    command(path, *FEED_OPTIONS, "-D", "N=3", "-o", tmp_path / "m.cu")
    assert "h_in: [1, 3, 4]" in command("explain", tmp_path / "m.cu").stdout
    command(path, *FEED_OPTIONS, "-o", tmp_path / "m.o")
    assert "cache_in" in (tmp_path / "m.h").read_text()
    command("bench", path, *FEED_OPTIONS, "--repeats", 1, "--device", "cpu")


def test_an_input_that_is_not_fixed_has_steps_too(tmp_path):
    path, x = step_graph(tmp_path), normal(4, 1, 3)
    y, _ = rnnc.compile(path, feed=FEED, device="reference")(x, np.array([2, 4, 0, 2]))
    np.testing.assert_allclose(y, stepped(path, x)["y"] * np.float32([1, 2, 0, 1])[:, None, None], atol=1e-5)
    y, _ = rnnc.compile(path, {"gain": np.array(2)}, feed=FEED, device="reference")(x)
    np.testing.assert_allclose(y, stepped(path, x)["y"], atol=1e-5)


def test_a_fed_counter_stays_an_integer(tmp_path):
    nodes = [node("Add", "n one", "n_out"), node("Cast", "n", "f", to=TensorProto.FLOAT), node("Mul", "x f", "y")]
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": [2], "n": (np.int64, [])}, ["y", "n_out"], {"one": 1})
    model = rnnc.compile(path, feed={"n_out": "n"}, device="reference")
    y, state = model(np.ones((2, 2), np.float32), state=model(np.ones((3, 2), np.float32))[1])
    assert y.tolist() == [[3, 3], [4, 4]]
    assert (state["n"].dtype, state["n"].shape, state["n"]) == (np.int64, (), 5)


def test_pairs_are_suggested_but_never_taken(tmp_path):
    path = step_graph(tmp_path)
    for words in ("import", "explain"):
        assert "--feed 'h_out=h_in' --feed 'cache_out=cache_in'\n" in command(words, path).stdout
    assert "state " not in (tmp_path / "a.rnn").read_text()
    assert "--feed" not in command("explain", path, *FEED_OPTIONS).stdout


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--feed", "h_in=h_out"], 2, "names the output first"),
        (["--feed", "h_ou=h_in"], 2, "no output named 'h_ou'.*it has 'y', 'h_out'"),
        (["--feed", "h_out=h_in,y=h_in"], 2, "'h_in' is fed twice"),
        (["--feed", "h_out"], 2, "OUTPUT=INPUT"),
        (["--feed", "h_out=cache_in"], 1, r"h_out.*\[1, 4\].*\[1, 6\]"),
        (["--feed", "h_out=h_in", "--stream"], 2, "cannot also"),
        (["--fix", "gian=2"], 2, "no input named 'gian'"),
        (["--fix", "gain=2.5"], 2, "its type does not hold"),
        (["--fix", "x=1,2"], 2, r"shape \[1, 3\], but is fixed at 2 numbers"),
        (["--fix", "gain=loud"], 2, "takes numbers"),
    ],
)
def test_bad_options_are_named(options, status, message, tmp_path):
    assert re.search(message, command("explain", step_graph(tmp_path), *options, status=status).stderr)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": normal(1, 3)}, r"'x' has shape \[1, 3\]"),
        ({"state": {"h": normal(1, 4)}}, "no fed input named 'h'"),
        ({"state": {"h_in": normal(4)}}, r"'h_in' has shape \[4\], but the graph needs \[1, 4\]"),
        ({"state": {"h_in": normal(1, 4)}, "h_in": normal(1, 4)}, "given twice"),
        ({"gain": np.array(3)}, "a call cannot change it"),
        ({"lengths": [1]}, "no input named 'lengths'"),
    ],
)
def test_bad_calls_of_a_step_graph_are_named(inputs, message, tmp_path):
    model = rnnc.compile(step_graph(tmp_path), feed=FEED, fix={"gain": 2}, device="reference")
    with pytest.raises(rnnc.Error, match=message):
        model(**{"x": normal(2, 1, 3), **inputs})


def test_a_graph_that_looks_ahead_streams_with_a_latency(tmp_path):
    nodes = [node("Conv", "x W", "y", pads=[2, 2])]
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": ["B", 3, "T"]}, ["y"], {"W": normal(4, 3, 5)})
    x = normal(2, 3, 9)
    expected = run_onnxruntime(path, {"x": x})
    model = rnnc.compile(path, stream=True, device="reference")
    assert model.latency == 2
    pieces, state = [], None
    for piece in np.split(x, [1, 5], axis=2):
        y, state = model(piece, state=state)
        pieces.append(y)
    assert [piece.shape[2] for piece in pieces] == [0, 3, 4]
    assert_same({"y": np.concatenate([*pieces, model.flush(state)], axis=2)}, expected)
    assert_same(run_command(path, {"x": x}, tmp_path, "--stream"), expected)
    assert re.search("latency.* 2 ", command("explain", path, "--stream").stdout)
