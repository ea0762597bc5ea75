"""What a call or a cell is given takes effect or is refused: carried states, weights, tokens, and other sizes."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import rnnc
from command_line import command
from object_support import TARGETS, Program
from onnx_exports import Net, arrays
from onnx_support import around_gru, assert_same, node, normal, run_onnxruntime, run_rnnc, save_graph

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def imported(path):
    command("import", path)
    return rnnc.compile(path.with_suffix(".rnn"), path.with_suffix(".safetensors"), device="cpu")


def close(actual, expected):
    np.testing.assert_allclose(actual, torch.as_tensor(expected).detach(), atol=2e-5)


def policy(**options):
    directions = 1 + options.get("bidirectional", False)

    def forward(m, x, h, c, done):
        return m.lstm(x, (h * (1 - done), c))[0]

    inputs = {"x": ["T", "B", 3], "h": [directions, "B", 4], "c": [directions, "B", 4], "done": [1, "B", 1]}
    return Net(forward, inputs, lstm=nn.LSTM(3, 4, **options))


@pytest.mark.parametrize(("steps", "open_axes"), [(1, ""), (5, "TB")])
def test_a_state_that_the_graph_computes_cannot_be_given(steps, open_axes, tmp_path):
    net = policy()
    inputs = net.draw(steps, 1)
    model = rnnc.compile(net.export(tmp_path / "net.onnx", inputs, open_axes), device="cpu")
    y, state = model(**inputs)
    close(y, net(*inputs.values()))
    assert sorted(state) == ["lstm.c", "lstm.h"]
    for given in (state, {"lstm.c": state["lstm.c"]}):
        with pytest.raises(rnnc.Error, match=r"cannot be given, since node '/lstm/LSTM' \(LSTM\) starts from"):
            model(**inputs, state=given)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_a_reset_counts_in_every_call_of_the_imported_cell(bidirectional, tmp_path):
    net = policy(bidirectional=bidirectional)
    cell, state = imported(net.export(tmp_path / "net.onnx", net.draw(4, 2))), None
    for steps in (3, 1, 1, 6):
        x, *others = net.draw(steps, 2).values()
        y, state = cell(x, *(other.transpose(0, 1).flatten(1) for other in others), state=state)
        close(y, net(x, *others))
        if steps == 3:  # Far into a stream.
            state |= {name: torch.full((2, 1), 2.0**24 - 4) for name in state if name.endswith(".low")}


def test_a_reset_counts_at_every_step_of_an_object(tmp_path):
    net = policy()
    program = Program(tmp_path, net.export(tmp_path / "net.onnx", net.draw(1, 1), ""), TARGETS["native"])
    calls = [net.draw(1, 1) | {"done": torch.full((1, 1, 1), done)} for done in (0.0, 1.0, 1.0, 0.0, 1.0)]
    inputs = {name: torch.cat([call[name] for call in calls]).numpy() for name in calls[0]}
    close(program.run(inputs, {}, 0, len(calls))["y0"], torch.cat([net(*call.values())[0] for call in calls]))


def test_a_reset_counts_in_an_object_that_has_run_before(tmp_path):
    net = policy()
    inputs = net.draw(30, 1)
    program = Program(tmp_path, net.export(tmp_path / "net.onnx", inputs), TARGETS["native"])
    given = {name: values.numpy() if name == "x" else values[0].numpy() for name, values in inputs.items()}
    earlier = program.run(given, {}, 0, 7)
    results = program.run(given | {port.name: earlier[port.name][None] for port in program.states}, {}, 0, 30)
    close(results["y0"], net(*inputs.values())[:, 0])


def test_a_learned_start_is_a_default(tmp_path):
    def forward(m, x):
        return m.lstm(x, (m.start.tanh().expand(-1, x.size(1), -1), torch.ones(1, x.size(1), 4)))[0]

    net = Net(forward, {"x": ["T", "B", 3]}, lstm=nn.LSTM(3, 4), start=nn.Parameter(torch.randn(1, 1, 4)))
    path, x, h = net.export(tmp_path / "net.onnx", net.draw(4, 2)), torch.randn(6, 2, 3), torch.randn(2, 4)
    model, state, pieces = rnnc.compile(path, device="cpu"), None, []
    for piece in (x[:0], x[:2], x[2:]):
        y, state = model(piece, state=state)
        pieces.append(y)
    close(torch.cat(pieces), net(x))
    close(model(x, state={"lstm.h": h})[0], net.lstm(x, (h[None], torch.ones(1, 2, 4)))[0])
    close(Program(tmp_path, path, TARGETS["native"]).run({"x": x.numpy()}, {}, 1, 6)["y0"], net(x)[:, 1])


OF_ONE_PIECE = {
    "a step": lambda y, n: y[n - 1, torch.arange(y.size(1))],
    "a mask": lambda y, n: (y * (torch.arange(y.size(0))[:, None] < n)[..., None]).sum(0) / n[:, None],
    "a counted mask": lambda y, n: (y * (torch.arange(y.size(0))[:, None] < y.sum((0, 2)) * 0 + n)[..., None]).sum(0),
}


@pytest.mark.parametrize("pool", OF_ONE_PIECE)
def test_steps_are_numbered_within_each_call(pool, tmp_path):
    net = Net(
        lambda m, x, n: OF_ONE_PIECE[pool](m.gru(x)[0], n), {"x": ["T", "B", 3], "lengths": "B"}, gru=nn.GRU(3, 4)
    )
    model = rnnc.compile(net.export(tmp_path / "net.onnx", net.draw(4, 2)), device="reference")
    x, n, state = torch.randn(12, 2, 3), torch.tensor([2, 4]), None
    for piece, y in zip(x.split(4), net.gru(x)[0].split(4), strict=True):
        result, state = model(piece, n, state=state)
        close(result, OF_ONE_PIECE[pool](y, n))
    with pytest.raises(rnnc.Error, match="it belongs to one call"):
        model(x, n, state={"running_sum.total": torch.ones(2, 4)})


OF_THE_WHOLE_CALL = {
    "Softmax": lambda y: (y.softmax(0) * y).sum(0),
    "Sub": lambda y: y - y.mean(0),
    "Div": lambda y: y / y.size(0),
    "Mul": lambda y: y * y[-1],
    "Add": lambda y: y + y[0],
    "ReduceLogSumExp": lambda y: y.logsumexp(0),
}


@pytest.mark.parametrize("op", OF_THE_WHOLE_CALL)
def test_steps_that_read_the_whole_call_leave_no_stream_to_continue(op, tmp_path):
    net = Net(lambda m, x: OF_THE_WHOLE_CALL[op](m.gru(x)[0]), {"x": ["T", "B", 3]}, gru=nn.GRU(3, 4))
    path, x = net.export(tmp_path / "net.onnx", net.draw(4, 2)), torch.randn(6, 2, 3)
    model = rnnc.compile(path, device="reference")
    result, state = model(x)
    close(result, net(x))
    assert not model.fallback
    with pytest.raises(rnnc.Error, match=rf"cannot carry a state.*\({op}\) each step reads what only the whole call"):
        model(x, state=state)
    with pytest.raises(rnnc.Error, match=r"cannot stream.*the whole call"):
        rnnc.compile(path, device="reference", stream=True)


def test_steps_that_meet_no_length_are_numbered_through_the_stream(tmp_path):
    def forward(m, x):
        counts = torch.arange(3, 3 * x.size(0) + 3, 3, dtype=x.dtype)[:, None, None]
        return m.gru(x - x.sum(2, keepdim=True).cumsum(0) / counts)[0] + torch.arange(x.size(0))[:, None, None].sin()

    net = Net(forward, {"x": ["T", "B", 3]}, gru=nn.GRU(3, 4))
    model, x = rnnc.compile(net.export(tmp_path / "net.onnx", net.draw(4, 2)), device="reference"), torch.randn(9, 2, 3)
    first, state = model(x[:5])
    close(torch.cat([first, model(x[5:], state=state)[0]]), net(x))


def test_a_mean_and_a_maximum_cover_the_whole_stream(tmp_path):
    net = Net(lambda m, x: (m.gru(x)[0].mean(0), x.amax(0)), {"x": ["T", "B", 3]}, gru=nn.GRU(3, 4))
    model, x = rnnc.compile(net.export(tmp_path / "net.onnx", net.draw(4, 2)), device="cpu"), torch.randn(9, 2, 3)
    close(torch.cat(model(x[5:], state=model(x[:5])[1])[0], 1), torch.cat(net(x), 1))


def test_a_computed_step_counts_from_the_end(tmp_path):
    def forward(m, tokens):
        last = (tokens != 0).sum(0) - 1
        return m.gru(m.embedding(tokens))[0].gather(0, last.view(1, -1, 1).expand(1, -1, 4))

    net = Net(forward, {"tokens": "TB"}, embedding=nn.Embedding(11, 3), gru=nn.GRU(3, 4))
    path, inputs = net.export(tmp_path / "net.onnx", net.draw(4, 2)), {"tokens": np.int64([[3, 0], [1, 0], [0, 0]])}
    assert_same(run_rnnc(path, inputs), run_onnxruntime(path, inputs))


def test_a_weight_cannot_be_given_again(tmp_path):
    nodes = [node("RNN", "x W W", "z", hidden_size=3), node("Mul", "z gain", "y")]
    shapes = {"x": ["T", "B", 3], "W": [1, 3, 3], "spare": [2]}
    path = save_graph(tmp_path / "a.onnx", nodes, shapes, ["y"], {"gain": normal(3)})
    weights, x = {"W": normal(1, 3, 3), "gain": normal(3, seed=1)}, normal(2, 1, 3)
    model = rnnc.compile(path, weights, device="reference")
    model(x, spare=normal(2))
    for name, values in weights.items():
        with pytest.raises(rnnc.Error, match=f"'{name}' was given with the weights, and a call cannot change it"):
            model(x, **{name: values})

    source = "cell Gain {\n input x: [3]\n param gain: [3]\n output y = gain * x\n}"
    cell = rnnc.compile(source, {"gain": weights["gain"]}, device="reference")
    for given in ({"gain": normal(3)}, {"state": {"gain": normal(3)}}):
        with pytest.raises(rnnc.Error, match="it is given with the weights"):
            cell(x, **given)


def packed_with_skip(index, rows=11):
    def forward(m, tokens, lengths):
        e = m.embedding(index(tokens))
        y, _ = m.gru(pack_padded_sequence(e, lengths, enforce_sorted=False))
        return pad_packed_sequence(y)[0] + e + m.other(index(tokens))

    layers = {"embedding": nn.Embedding(11, 4), "other": nn.Embedding(rows, 4), "gru": nn.GRU(4, 4)}
    return Net(forward, {"tokens": "TB", "lengths": "B"}, **layers)


@pytest.mark.parametrize(
    "index",
    [lambda t: t.clamp(0, 10), lambda t: torch.where((t < 0) | (t > 10), 3, t), lambda t: t.abs().clamp(max=10).int()],
)
def test_tokens_are_clamped_as_the_graph_says(index, tmp_path):
    net = packed_with_skip(index)
    inputs = {"tokens": torch.tensor([[3, -2], [99, -1], [-100, 2**30], [5, -100]]), "lengths": torch.tensor([4, 1])}
    assert_same(run_rnnc(net.export(tmp_path / "net.onnx", net.draw(4, 2)), arrays(inputs)), net.expected(inputs))


def test_padding_that_the_graph_reads_is_its_own_row_or_an_error(tmp_path):
    inputs = {"tokens": np.int64([[3, 2], [1, -2]]), "lengths": np.int64([2, 1])}
    net = packed_with_skip(lambda tokens: tokens)
    path = net.export(tmp_path / "net.onnx", net.draw(4, 2))
    assert_same(run_rnnc(path, inputs), run_onnxruntime(path, inputs))
    with pytest.raises(rnnc.Error, match="is 99 at step 1 of sequence 1"):
        run_rnnc(path, inputs | {"tokens": np.int64([[3, 2], [1, 99]])})
    with pytest.raises(rnnc.Error, match=r"holds -2, which is row 9 for .* but row 18"):
        run_rnnc(packed_with_skip(lambda tokens: tokens, 20).export(path, net.draw(4, 2)), inputs)


SQUEEZED = {
    "alone": [node("Squeeze", "steps", "out")],
    "an empty list": [node("Squeeze", "steps none", "out")],
    "a state": [
        node("Squeeze", "h", "s"),
        node("MatMul", "s M", "p"),
        node("Add", "p row", "q"),
        node("Softmax", "q", "out"),
    ],
    "two": [node("Squeeze", "y", "a"), node("Squeeze", "steps", "b"), node("Mul", "a b", "out")],
    "restored": [node("Squeeze", "h", "s"), node("Add", "s y", "out")],
    "reshaped": [node("Squeeze", "h", "s"), node("Reshape", "s shape", "out")],
}
CONSTANTS = {"none": np.int64([]), "M": normal(4, 2), "row": normal(2), "shape": [-1, 2, 2], "front": [0]}


@pytest.mark.parametrize("case", SQUEEZED)
def test_a_squeeze_without_axes_drops_time_and_batch_where_they_are_1(case, tmp_path):
    path = around_gru(tmp_path / "a.onnx", SQUEEZED[case], CONSTANTS)
    for steps, batch in ((1, 1), (1, 3), (4, 1), (4, 4)):
        inputs = {"x": normal(steps, batch, 3)}
        assert_same(run_rnnc(path, inputs), run_onnxruntime(path, inputs))


@pytest.mark.parametrize(
    "after", [node("Unsqueeze", "s front", "out"), node("Add", "s y", "out"), node("ReduceSum", "s front", "out")]
)
def test_a_squeeze_that_changes_what_follows_refuses_just_those_calls(after, tmp_path):
    path = around_gru(tmp_path / "a.onnx", [node("Squeeze", "steps", "s", name="it"), after], CONSTANTS)
    inputs = {"x": normal(4, 2, 3)}
    assert_same(run_rnnc(path, inputs), run_onnxruntime(path, inputs))
    with pytest.raises(rnnc.Error, match=r"node 'it' \(Squeeze\) has no axes, so it drops the axis \[B\]"):
        run_rnnc(path, {"x": normal(4, 1, 3)})


POOLS = {
    "a mean": lambda y: y.sum(0) / y.size(0),
    "a reciprocal": lambda y: (1 / len(y)) * y.sum(0),
    "each step": lambda y: (y / len(y)).sum(0),
    "all elements": lambda y: y.sum((0, 2))[:, None] / (len(y) * 4),
    "two sums": lambda y: (y.sum(0) + (y * y).sum(0)) * 3 / len(y),
    "a root": lambda y: y.sum(0) / len(y) ** 0.5,
    "a variance": lambda y: ((y - y.sum(0) / len(y)) ** 2).sum(0) / (len(y) - 1),
    "a deviation": lambda y: y.std(0),
    "other constants": lambda y: y.sum(0) / 5 + y.mean(0) / 6 + y[-1] / 6 + y.amax(0) / 6 + y.mean(0) * 6,
}


@pytest.mark.parametrize("pool", POOLS)
def test_a_divisor_from_a_fixed_length_follows_the_cells_steps(pool, tmp_path):
    net = Net(lambda m, x: POOLS[pool](m.gru(x)[0]), {"x": ["T", "B", 3]}, gru=nn.GRU(3, 4))
    inputs, x = net.draw(6, 2), torch.randn(11, 3, 3)
    path = net.export(tmp_path / "net.onnx", inputs, open_axes="")
    assert_same(run_rnnc(path, arrays(inputs)), net.expected(inputs))
    close(imported(path)(x)[0], net(x))


def test_a_fixed_length_that_the_graph_reads_from_a_shape(tmp_path):
    nodes = [node("Shape", "y", "t", end=1), node("CastLike", "t y", "count"), node("Div", "y count", "out")]
    cell = imported(around_gru(tmp_path / "a.onnx", nodes, outputs=["y", "out"], shape=(6, "B", 3)))
    outputs, _ = cell(normal(11, 2, 3))
    close(outputs.out, outputs.y / 11)


def test_an_object_gives_the_mean_so_far(tmp_path):
    net = Net(lambda m, x: POOLS["a mean"](m.gru(x)[0]), {"x": ["T", "B", 3]}, gru=nn.GRU(3, 4))
    program, x = (
        Program(tmp_path, net.export(tmp_path / "net.onnx", net.draw(6, 1), ""), TARGETS["native"]),
        torch.randn(50, 1, 3),
    )
    assert "m_step(" in program.header
    close(program.run({"x": x.numpy()}, {}, 0, 50)["y0"], net(x)[0])
