"""Published speech models, as their authors ship them, against ONNX Runtime."""

import json
import subprocess

import numpy as np
import onnxruntime
import pytest

import rnnc
from command_line import command
from devtool.shell import GPUSIM, RNNC, SHARED
from onnx_support import assert_same, normal

FOLDER = SHARED / "data/models"
MODELS = json.loads((FOLDER / "models.json").read_text()) if FOLDER.is_dir() else {}
STEP_GRAPHS = [name for name, settings in MODELS.items() if "feed" in settings]
pytestmark = pytest.mark.skipif(not MODELS, reason="the models are not beside the project")


class Peer:
    def __init__(self, name):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.path, self.settings = FOLDER / f"{name}.onnx", MODELS[name]
        self.session = onnxruntime.InferenceSession(self.path, options)
        self.feed = self.settings.get("feed", {})
        self.fixed = {name: np.array(value) for name, value in self.settings.get("fixed", {}).items()}
        shapes = {port.name: port.shape for port in self.session.get_inputs() if port.name not in self.fixed}
        self.shapes = shapes | self.settings.get("shapes", {})

    def draw(self, *steps):
        """With steps, it leaves out the fed inputs."""
        names = [name for name in self.shapes if not steps or name not in self.feed.values()]
        return {name: normal(*steps, *self.shapes[name], seed=i, scale=0.3) for i, name in enumerate(names)}

    def run(self, inputs):
        names = [port.name for port in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, inputs | self.fixed), strict=True))

    def loop(self, inputs):
        state, steps = {name: np.zeros(self.shapes[name], np.float32) for name in self.feed.values()}, []
        for frames in zip(*inputs.values(), strict=True):
            steps.append(self.run(dict(zip(inputs, frames, strict=True)) | state))
            state = {name: steps[-1].pop(output) for output, name in self.feed.items()}
        return {name: np.stack([step[name] for step in steps]) for name in steps[0]} | state

    def options(self):
        pairs = [("--feed", f"{output}={name}") for output, name in self.feed.items()]
        return [word for pair in pairs + [("--fix", f"{k}={v}") for k, v in self.fixed.items()] for word in pair]


def by_name(model, outputs):
    return dict(zip(model.output_names, outputs if len(model.output_names) > 1 else [outputs], strict=True))


@pytest.mark.parametrize("name", MODELS)
def test_as_it_is(name):
    peer = Peer(name)
    model, inputs = rnnc.compile(peer.path, device="cpu", threads=1), peer.draw()
    assert_same(by_name(model, model(inputs | peer.fixed)[0]), peer.run(inputs), 1e-4)
    if name == "deepfilternet3_enc":
        frames, state = [], None
        for step in range(inputs["feat_erb"].shape[2]):
            outputs, state = model({key: x[:, :, step : step + 1] for key, x in inputs.items()}, state=state)
            frames.append(by_name(model, outputs))
        joined = {key: np.concatenate([frame[key] for frame in frames], axis=-2) for key in frames[0]}
        assert_same(joined, peer.run(inputs), 1e-4)


@pytest.mark.parametrize("name", STEP_GRAPHS)
def test_with_fed_states(name):
    peer = Peer(name)
    model, inputs = rnnc.compile(peer.path, feed=peer.feed, fix=peer.fixed, device="cpu", threads=1), peer.draw(12)
    expected = peer.loop(inputs)
    outputs, state = model(inputs)
    assert_same(by_name(model, outputs) | state, expected, 1e-4)

    frames, state = [], None
    for step in range(12):
        outputs, state = model({key: x[step : step + 1] for key, x in inputs.items()}, state=state)
        frames.append(by_name(model, outputs))
    assert_same({key: np.concatenate([frame[key] for frame in frames]) for key in frames[0]} | state, expected, 1e-4)


@pytest.mark.parametrize("name", STEP_GRAPHS)
def test_import_suggests_its_pairs(name, tmp_path):
    peer = Peer(name)
    np.savez(tmp_path / "in.npz", **peer.draw())
    printed = command("import", peer.path, "-i", tmp_path / "in.npz", "-o", tmp_path / "m.rnn").stdout
    assert "states: " + " ".join(f"--feed '{output}={name}'" for output, name in peer.feed.items()) + "\n" in printed


@pytest.mark.parametrize("name", ["silero_vad", "dtln_1", "plc_baseline"])
def test_under_gpusim(name, tmp_path):
    peer = Peer(name)
    inputs = peer.draw(2)
    np.savez(tmp_path / "in.npz", **inputs)
    line = [GPUSIM, RNNC, "run", peer.path, *peer.options(), "-i", "in.npz", "-o", "out.npz", "--device", "cuda"]
    subprocess.run(line, cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as results:
        assert_same(dict(results), peer.loop(inputs), 1e-4)
