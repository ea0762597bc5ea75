"""Objects whose calls take several independent sequences."""

import ctypes
import re

import numpy as np
import pytest

from command_line import command
from object_support import TARGETS, Program, by_identifier, tool
from onnx_support import normal
from small_cells import LAYERED, SAMPLER, sampler_inputs, sampler_weights
from test_objects import ALL, EVERYTHING, WHOLE, pointer, prepare, random_weights, tokens

STEPS, CHANNELS = 19, 7


def everything():
    weights = random_weights(table=(7, 5), voices=(3, 11), W=(22, 5), R=(22, 11), rate=(11,))
    inputs = {"x": normal(STEPS, CHANNELS, 5), "s": normal(CHANNELS, 11), "probe": normal(STEPS, CHANNELS, 1)}
    return EVERYTHING, weights, inputs | {"token": tokens(7, STEPS, CHANNELS), "speaker": tokens(3, CHANNELS)}


def layered():
    gru = {"weight_ih": (12, 4), "weight_hh": (12, 4), "bias_ih": (12,), "bias_hh": (12,)}
    shapes = {f"{layer}.{name}": shape for layer in ("across", "bands") for name, shape in gru.items()}
    for block in range(2):
        shapes |= {f"blocks.{block}.taps.weight": (4, 2, 3), f"blocks.{block}.taps.bias": (4,)}
    return LAYERED, random_weights(**shapes), {"x": normal(STEPS, CHANNELS, 3, 4)}


def sampling():
    return SAMPLER, sampler_weights(), sampler_inputs(STEPS, CHANNELS)


def whole():
    rnn = {"weight_ih": (5, 5), "weight_hh": (5, 5), "bias_ih": (5,), "bias_hh": (5,)}
    shapes = {f"{layer}.{name}": shape for layer in ("ahead", "back") for name, shape in rnn.items()}
    inputs = {"x": normal(STEPS, CHANNELS, 5), "token": tokens(7, STEPS, CHANNELS)}
    return WHOLE, random_weights(**shapes, **{"embedding.weight": (7, 5)}), inputs


def as_one_sequence(program, inputs):
    timed = {port.name for port in program.arguments if port.timed}
    return {name: np.expand_dims(values, int(name in timed)) for name, values in inputs.items()}


@pytest.mark.parametrize(
    ("make", "target"),
    [(make, target) for make in (everything, layered, sampling, whole) for target in TARGETS]
    if ALL
    else [(everything, "haswell"), (layered, "native"), (sampling, "wasm"), (whole, "aarch64")],
)
def test_channels_agree_with_a_batch(make, target, tmp_path):
    cell, weights, inputs = make()
    expected = prepare(tmp_path, cell, weights, inputs)
    program = Program(tmp_path, tmp_path / "m.rnn", TARGETS[target], "-w", tmp_path / "w.npz", "--channels", CHANNELS)
    results = program.run(as_one_sequence(program, inputs), weights, 0, STEPS)
    assert len(results) == len(expected)
    for name, values in results.items():
        np.testing.assert_allclose(values, by_identifier(expected, name), rtol=1e-4, atol=2e-5, err_msg=name)


def test_a_bad_token_in_any_channel_is_refused(tmp_path):
    cell, weights, inputs = everything()
    prepare(tmp_path, cell, weights)
    program = Program(tmp_path, tmp_path / "m.rnn", TARGETS["native"], "--channels", CHANNELS)
    for name in ("token", "speaker"):
        bad = inputs[name].copy()
        bad.flat[-1] = 7
        with pytest.raises(AssertionError, match="a token was refused"):
            program.run(as_one_sequence(program, inputs | {name: bad}), weights, 0, STEPS)


def test_one_channel_starts_again_and_keeps_its_nan_to_itself(tmp_path):
    cell = "cell M {\n input x: [2]\n param R: [2, 2]\n state h: [2] = 5\n h' = R @ h + x\n output y = h'\n}"
    prepare(tmp_path, cell, {"R": np.eye(2)})
    command("m.rnn", "-w", "w.npz", "-o", "m.o", "--channels", 3, "--export", cwd=tmp_path)
    header = (tmp_path / "m.h").read_text()
    assert "#define M_CHANNELS 3\n" in header and "#define M_X_WIDTH 2\n" in header
    (tmp_path / "size.c").write_text('#include "m.h"\n_Static_assert(sizeof(m_state) == M_STATE_BYTES, "");')
    tool("cc", "-shared", "size.c", "m.o", "-o", "m.so", cwd=tmp_path)
    library = ctypes.CDLL(tmp_path / "m.so")
    state = np.empty(int(re.search(r"M_STATE_BYTES (\d+)", header)[1]) // 4, "f4")
    x = np.ones((4, 3, 2), "f4")
    x[0, 1, 0] = np.nan
    library.m_reset(pointer(state))
    library.m_run(pointer(state), ctypes.c_size_t(4), pointer(x), pointer(x))
    np.testing.assert_array_equal(x[-1, :, 0], [9, np.nan, 9])
    assert [library.m_reset_channel(pointer(state), ctypes.c_size_t(channel)) for channel in (1, 3)] == [0, -1]
    np.testing.assert_array_equal(state[:6], [9, 9, 5, 5, 9, 9])
