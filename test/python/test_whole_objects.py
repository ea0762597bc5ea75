"""Trained speech models as object files. RNNC_TEST_ALL_OBJECTS=1 runs all seven on each target."""

import itertools
import platform

import numpy as np
import pytest

from bench import tensors
from bench.whole import sides
from bench.whole.graphs import Graph
from bench.whole.rows import WHOLE_ROWS
from devtool.shell import MODELS
from object_support import TARGETS, Program
from test_objects import ALL

pytestmark = pytest.mark.skipif(not MODELS.is_dir(), reason="needs the trained models")

# Two single steps, a whole block and a part of one.
FRAMES = 30
NAMES = [row.model for row in WHOLE_ROWS.values()]
EVERY = list(itertools.product(NAMES, ["x86-64", "aarch64", "wasm"]))
SOME = [("silero_vad", "x86-64"), ("deepfilternet3_enc", "aarch64"), ("fastenhancer_t", "wasm")]


@pytest.mark.parametrize(("name", "target"), EVERY if ALL else SOME)
def test_agrees_with_onnxruntime(name, target, tmp_path):
    graph = Graph(MODELS, name)
    frames = graph.frames(FRAMES)
    expected = sides.reference(graph, frames)
    program = Program(tmp_path, graph.path, TARGETS[target], *graph.options(tmp_path), steps=FRAMES)
    assert "m_step(" in program.header
    # The header has the graph's order, but a name that the language uses is changed.
    inputs = {
        port.name: values[:, np.newaxis] for port, values in zip(program.arguments, frames.values(), strict=False)
    }
    launchers = [TARGETS[target].launcher]
    if target == "x86-64":
        launchers.append("" if platform.machine() == "x86_64" else TARGETS["haswell"].launcher)
    for launcher in launchers:
        program.launcher = launcher
        results = program.run(inputs, {}, 0, FRAMES)
        tensors.compare({port: results[port].reshape(FRAMES, -1) for port in graph.outputs}, expected, 1e-4)
