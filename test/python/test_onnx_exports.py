"""Models as PyTorch exports them, against PyTorch."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import rnnc
from command_line import command
from onnx_exports import Net, arrays
from onnx_support import assert_same, run_command, run_onnxruntime, run_rnnc

pytestmark = pytest.mark.filterwarnings("ignore")


def tagger():
    def forward(m, tokens):
        return functional.log_softmax(m.head(functional.gelu(m.norm(m.lstm(m.embedding(tokens))[0]))), -1)

    lstm = nn.LSTM(5, 6, batch_first=True, bidirectional=True)
    return Net(
        forward,
        {"tokens": "BT"},
        embedding=nn.Embedding(11, 5),
        lstm=lstm,
        norm=nn.LayerNorm(12),
        head=nn.Linear(12, 3),
    )


def classifier():
    def forward(m, x):
        y, (h, _) = m.lstm(x)
        return m.head(torch.cat([h[-2], h[-1]], 1)).softmax(1), m.head(y[:, -1])

    lstm = nn.LSTM(5, 6, 2, batch_first=True, bidirectional=True, dropout=0.5)
    return Net(forward, {"x": ["B", "T", 5]}, lstm=lstm, head=nn.Linear(12, 3))


def streaming_gru():
    def forward(m, x, h):
        y, h = m.gru(x, h)
        return m.head(y.view(-1, 6)).view(x.size(0), x.size(1), 3).sigmoid(), h

    return Net(forward, {"x": ["T", "B", 5], "h": [2, "B", 6]}, gru=nn.GRU(5, 6, 2), head=nn.Linear(6, 3))


def streaming_lstm():
    def forward(m, x, state):
        y, (h, c) = m.lstm(x, (state[:2], state[2:]))
        return y + m.skip(x), torch.cat([h, c])

    lstm = nn.LSTM(5, 2, 2, batch_first=True)
    return Net(forward, {"x": ["B", "T", 5], "state": [4, "B", 2]}, lstm=lstm, skip=nn.Linear(5, 2, bias=False))


def packed():
    def forward(m, x, lengths):
        y, h = m.gru(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return m.head(pad_packed_sequence(y, batch_first=True)[0]), h

    gru = nn.GRU(5, 6, 2, batch_first=True, bidirectional=True)
    return Net(forward, {"x": ["B", "T", 5], "lengths": "B"}, gru=gru, head=nn.Linear(12, 3))


def packed_classifier():
    def forward(m, tokens, lengths):
        y, (h, c) = m.lstm(pack_padded_sequence(m.embedding(tokens), lengths, enforce_sorted=False))
        return m.head(torch.cat([h, c]).transpose(0, 1).flatten(1)).squeeze(1), pad_packed_sequence(y)[0].amax(0)

    layers = {"embedding": nn.Embedding(11, 5), "lstm": nn.LSTM(5, 6, bidirectional=True), "head": nn.Linear(24, 1)}
    return Net(forward, {"tokens": "TB", "lengths": "B"}, **layers)


def padded_with_zeros():
    def forward(m, tokens):
        lengths = (tokens != 0).sum(1).clamp(min=1)
        y, h = m.gru(pack_padded_sequence(m.embedding(tokens), lengths, batch_first=True, enforce_sorted=False))
        return pad_packed_sequence(y, batch_first=True)[0][torch.arange(tokens.size(0)), lengths - 1], h

    gru = nn.GRU(5, 6, batch_first=True, bidirectional=True)
    return Net(forward, {"tokens": "BT"}, embedding=nn.Embedding(11, 5), gru=gru)


def pooled():
    def forward(m, tokens):
        y, _ = m.rnn(functional.one_hot(tokens, 11).float())
        scores = m.score(y).squeeze(-1).masked_fill(tokens == 0, -1e9).softmax(1)
        attended = torch.bmm(scores.unsqueeze(1), y).squeeze(1)
        features = m.norm(torch.cat([attended, y.mean(1), y.max(1).values, y[:, 0]], -1))
        return functional.normalize(features), features.argmax(1)

    rnn = nn.RNN(11, 6, batch_first=True, nonlinearity="relu", bias=False)
    return Net(forward, {"tokens": "BT"}, rnn=rnn, score=nn.Linear(6, 1), norm=nn.BatchNorm1d(24))


def last_real_step():
    def forward(m, x, lengths):
        y, _ = m.gru(x)
        mask = (torch.arange(x.size(1))[None] < lengths[:, None]).unsqueeze(-1).float()
        return y.gather(1, (lengths - 1).view(-1, 1, 1).expand(-1, 1, 6)), (y * mask).sum(1) / lengths[:, None].float()

    return Net(forward, {"x": ["B", "T", 5], "lengths": "B"}, gru=nn.GRU(5, 6, batch_first=True))


def indexed_step():
    def forward(m, x, lengths):
        y, rows = m.gru(x)[0], torch.arange(x.size(1))
        return y[lengths - 1, rows], y.transpose(0, 1)[rows, lengths - 1]

    return Net(forward, {"x": ["T", "B", 5], "lengths": "B"}, gru=nn.GRU(5, 6))


def autoencoder():
    def forward(m, x, speaker):
        _, (h, c) = m.encoder(x, (m.start.expand(-1, x.size(0), -1), torch.ones(1, x.size(0), 6)))
        code = torch.cat([h[0], speaker], 1).unsqueeze(1).repeat(1, x.size(1), 1)
        return m.decoder(torch.cat([code, x], 2).flip(1), (h.tanh(), c))[0].flip(1)

    layers = {"encoder": nn.LSTM(5, 6, batch_first=True), "decoder": nn.LSTM(13, 6, batch_first=True)}
    return Net(forward, {"x": ["B", "T", 5], "speaker": ["B", 2]}, start=nn.Parameter(torch.randn(1, 1, 6)), **layers)


def summed_directions():
    def forward(m, x):
        y, h = m.gru(m.prelu(m.project(x.permute(2, 0, 1))))
        a, b = y.view(y.size(0), y.size(1), 2, 6).sum(2).chunk(2, -1)
        return (functional.silu(a) * functional.elu(b)).permute(1, 2, 0), h.view(2, 2, -1, 6)[-1].mean(0).clamp(
            -0.1, 0.1
        )

    layers = {"project": nn.Linear(5, 4), "prelu": nn.PReLU(), "gru": nn.GRU(4, 6, 2, bidirectional=True)}
    return Net(forward, {"x": ["B", 5, "T"]}, **layers)


MODELS = [
    tagger,
    classifier,
    streaming_gru,
    streaming_lstm,
    packed,
    packed_classifier,
    padded_with_zeros,
    pooled,
    last_real_step,
    indexed_step,
    autoencoder,
    summed_directions,
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize(("opset", "device"), [(20, "cpu"), (12, "reference")])
def test_an_export_with_open_axes_takes_any_steps_and_batch(make, opset, device, tmp_path):
    net = make()
    path = net.export(tmp_path / "net.onnx", net.draw(4, 2), opset=opset)
    inputs = net.draw(7, 3)
    assert_same(run_rnnc(path, arrays(inputs), device), net.expected(inputs))


@pytest.mark.parametrize(
    "make", [make for make in MODELS if make not in (padded_with_zeros, last_real_step, indexed_step)]
)
@pytest.mark.parametrize(
    ("steps", "batch", "open_axes"),
    [(4, 1, ""), (2, 2, ""), (6, 5, ""), (1, 1, ""), (1, 3, "B"), (4, 1, "T"), (4, 1, "B")],
)
def test_an_export_with_fixed_axes(make, steps, batch, open_axes, tmp_path):
    net = make()
    inputs = net.draw(steps, batch)
    assert_same(run_rnnc(net.export(tmp_path / "net.onnx", inputs, open_axes), arrays(inputs)), net.expected(inputs))


def test_a_model_with_no_batch_axis(tmp_path):
    def forward(m, tokens):
        return m.head(m.lstm(m.embedding(tokens).view(tokens.size(0), 1, -1))[0].view(tokens.size(0), -1))

    net = Net(forward, {"tokens": "T"}, embedding=nn.Embedding(11, 5), lstm=nn.LSTM(5, 6), head=nn.Linear(6, 3))
    inputs = net.draw(7, 3)
    assert_same(run_rnnc(net.export(tmp_path / "net.onnx", net.draw(4, 2)), arrays(inputs)), net.expected(inputs))


TAGGER = """\
cell Model() {
  input tokens: int
  layer embedding = Embedding(11, 5)
  layer lstm = Lstm(5, 6)
  layer lstm_reverse = reverse Lstm(5, 6)
  layer head = Linear(12, 3)
  param norm_weight: [12]
  param norm_bias: [12]
"""


def test_import_writes_a_cell_and_says_what_changed(tmp_path):
    net = tagger()
    net.export(tmp_path / "net.onnx", net.draw(4, 2), open_axes="")
    printed = command("import", "net.onnx", "-o", "model.rnn", cwd=tmp_path).stdout.splitlines()
    source = (tmp_path / "model.rnn").read_text()
    assert TAGGER in source
    assert "input 'tokens' [B, T] -> tokens [T, B]: transposed" in printed
    assert any(line.endswith("-> head.weight: transposed") for line in printed)
    assert source.splitlines()[1 : len(printed)] == [f"# {line}" for line in printed[:-1]]

    inputs = net.draw(7, 3)
    cell = tmp_path / "model.rnn"
    results = run_command(
        cell, {"tokens": inputs["tokens"].T.numpy()}, tmp_path, "-w", cell.with_suffix(".safetensors")
    )
    assert_same({"y0": results["y0"].swapaxes(0, 1)}, net.expected(inputs))


def test_an_imported_cell_takes_the_state_dict_and_lengths(tmp_path):
    net = packed()
    command("import", net.export(tmp_path / "net.onnx", net.draw(4, 2)))
    assert "Past a sequence's length, the cell gives 0 for 'y0'" in (tmp_path / "net.rnn").read_text()
    inputs = net.draw(7, 3)
    inside = (torch.arange(7) < inputs["lengths"][:, None])[..., None].numpy()
    for weights in (tmp_path / "net.safetensors", net.state_dict()):
        y, state = rnnc.compile(tmp_path / "net.rnn", weights, device="reference")(
            inputs["x"].transpose(0, 1), lengths=inputs["lengths"]
        )
        h = torch.stack([state[f"gru{suffix}.h"] for suffix in ("", "_reverse", "_l1", "_l1_reverse")])
        expected = net.expected(inputs)
        assert_same({"y0": y.transpose(0, 1).numpy(), "y1": h.numpy()}, expected | {"y0": expected["y0"] * inside})


def test_a_stream_carries_its_state_as_the_graph_does_or_as_a_cell_does(tmp_path):
    net = streaming_gru()
    model = rnnc.compile(net.export(tmp_path / "net.onnx", net.draw(4, 2)), device="cpu")
    x, h = net.draw(7, 3).values()
    first, state = model(x[:3], h)
    assert isinstance(first.y0, torch.Tensor)
    for rest, _ in (model(x[3:], h=first.y1), model(x[3:], state=state)):
        assert_same(
            {"y0": torch.cat([first.y0, rest.y0]).numpy(), "y1": rest.y1.numpy()}, net.expected({"x": x, "h": h})
        )


def test_every_command_takes_an_onnx_file(tmp_path):
    net = classifier()
    inputs = net.draw(4, 2)
    path = net.export(tmp_path / "net.onnx", inputs)
    assert_same(run_command(path, arrays(inputs), tmp_path, "--device", "cpu"), run_onnxruntime(path, arrays(inputs)))
    assert (
        '"steps":4,"batch":2'
        in command("bench", path, "-i", tmp_path / "in.npz", "--repeats", 1, "--json", "--device", "reference").stdout
    )
    assert command("explain", path, "--device", "cpu").stdout
    assert '"steps":4,' in command("tune", path, "-i", tmp_path / "in.npz", "--mode", "static", "--budget", 0.1).stdout


def test_large_weights_that_the_graph_reorders(tmp_path):
    lstm = nn.LSTM(1024, 1024, batch_first=True)
    torch.onnx.export(lstm, (torch.zeros(2, 3, 1024),), tmp_path / "net.onnx", dynamo=False, do_constant_folding=False)
    command("import", tmp_path / "net.onnx")
    assert "Lstm(1024, 1024)" in (tmp_path / "net.rnn").read_text()


def test_wide_directions_are_combined_as_vectors(tmp_path):
    def forward(m, x):
        y, h = m.gru(x)
        return y.view(y.size(0), y.size(1), 2, 300).sum(2), h.mean(0), h.amin(0)

    net = Net(forward, {"x": ["T", "B", 5]}, gru=nn.GRU(5, 300, bidirectional=True))
    path, inputs = net.export(tmp_path / "net.onnx", net.draw(4, 2)), net.draw(3, 3)
    assert_same(run_rnnc(path, arrays(inputs)), net.expected(inputs))
    command("import", path)
    assert len((tmp_path / "net.rnn").read_text()) < 2000


def test_a_bad_token_in_the_padding_of_a_packed_tagger(tmp_path):
    def forward(m, tokens, lengths):
        y, _ = m.gru(pack_padded_sequence(m.embedding(tokens), lengths, batch_first=True, enforce_sorted=False))
        return m.head(pad_packed_sequence(y, batch_first=True)[0])

    layers = {"embedding": nn.Embedding(11, 5), "gru": nn.GRU(5, 6, batch_first=True), "head": nn.Linear(6, 3)}
    net = Net(forward, {"tokens": "BT", "lengths": "B"}, **layers)
    path = net.export(tmp_path / "net.onnx", net.draw(4, 2))
    inputs = {"tokens": torch.tensor([[1, -1, 99], [1, 2, 3]]), "lengths": torch.tensor([1, 3])}
    assert_same(run_rnnc(path, arrays(inputs)), net.expected(inputs | {"tokens": inputs["tokens"].clamp(0, 10)}))
    with pytest.raises(rnnc.Error, match="-1"):
        run_rnnc(path, arrays(inputs | {"lengths": torch.tensor([2, 3])}))


def test_compiling_to_cuda_writes_the_weights_beside_it(tmp_path):
    net = streaming_gru()
    path = net.export(tmp_path / "net.onnx", net.draw(4, 2))
    for _ in range(2):
        assert "-> gru_l1.h [B, 6]" in command(path, "-o", tmp_path / "model.cu").stderr
    assert "__global__" in (tmp_path / "model.cu").read_text()
    weights = load_file(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(weights["gru_l1.weight_hh"], net.gru.weight_hh_l1.detach())


def test_an_unrolled_recurrence(tmp_path):
    def forward(m, x):
        state = None
        for step in x:
            state = m.cell(step, state)
        return state

    for cell in (nn.LSTMCell(5, 6), nn.GRUCell(5, 6)):
        net = Net(forward, {"x": ["T", "B", 5]}, cell=cell)
        inputs = net.draw(4, 2)
        path = net.export(tmp_path / "net.onnx", inputs, open_axes="")
        assert_same(run_rnnc(path, arrays(inputs)), net.expected(inputs))


def test_the_cut_that_an_error_names_can_be_imported(tmp_path):
    def forward(m, x):
        return m.gru(m.convolution(x).transpose(1, 2))[0].nonzero()

    net = Net(forward, {"x": ["B", 3, "T"]}, convolution=nn.Conv1d(3, 5, 2), gru=nn.GRU(5, 6, 2, batch_first=True))
    inputs = net.draw(7, 3)
    error = command("import", net.export(tmp_path / "net.onnx", inputs), status=1).stderr
    assert "rnnc cannot express this op" in error
    assert "NonZero" in error
    assert "node '/gru/GRU' (GRU) to node '/gru/GRU_1' (GRU)" in error
    command("import", tmp_path / "net.onnx", *error.splitlines()[-1].replace("'", "").split())

    features = net.convolution(inputs["x"]).detach()
    y, _ = rnnc.compile(tmp_path / "net.rnn", tmp_path / "net.safetensors", device="reference")(
        features.permute(2, 0, 1)
    )
    torch.testing.assert_close(y.transpose(0, 1), net.gru(features.transpose(1, 2))[0])


def test_the_extension_brings_no_protobuf_into_the_process():
    script = "import rnnc; print(open('/proc/self/maps').read())"
    libraries = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    names = {Path(line.split()[-1]).name for line in libraries.splitlines() if line}
    assert any(name.startswith("_core.") for name in names)
    assert not [name for name in names if "proto" in name or "onnx" in name]
