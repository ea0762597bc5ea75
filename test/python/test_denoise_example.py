"""The example that cleans a WAV file, from Python and from C."""

import subprocess
import sys
import wave

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import denoise
from command_line import command
from devtool.shell import MODELS, ROOT
from object_support import tool

# It has GTCRN's ports, and gives half of the frame before.
STAND_IN = """
<ir_version: 8, opset_import: ["" : 17]>
echo (float[1, 257, 1, 2] mix, float[1, 257, 1, 2] conv_cache, float[1] tra_cache, float[1] inter_cache)
  => (float[1, 257, 1, 2] enh, float[1, 257, 1, 2] conv_cache_out, float[1] tra_cache_out, float[1] inter_cache_out) {
  half = Constant <value_float = 0.5> ()
  enh = Mul(conv_cache, half)
  conv_cache_out = Identity(mix)
  tra_cache_out = Neg(tra_cache)
  inter_cache_out = Neg(inter_cache)
}
"""


def programs_for(model, folder, *options):
    feeds = [f"--feed={output}={given}" for output, given in denoise.FEED.items()]
    command(model, "-o", folder / "gtcrn.o", *feeds, *options)
    flags = ["-O2", "-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."]
    tool("cc", *flags, ROOT / "examples/denoise.c", "gtcrn.o", "-lm", "-o", "denoise", cwd=folder)
    return {"c": [folder / "denoise"], "python": [sys.executable, ROOT / "examples/denoise.py", model]}


@pytest.fixture(scope="module")
def echoes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("echo")
    onnx.save(onnx.parser.parse_model(STAND_IN), folder / "echo.onnx")
    return programs_for(folder / "echo.onnx", folder)


def cleaned(program, noisy, path):
    tool(*program, noisy, path)
    return denoise.read_wav(path)


@pytest.mark.parametrize("language", ["c", "python"])
@pytest.mark.parametrize("count", [0, 512, 1001])
def test_frames_are_cut_and_joined_without_loss(echoes, language, count, tmp_path):
    samples = np.random.default_rng(0).integers(-16384, 16384, count) / 16384
    denoise.write_wav(tmp_path / "in.wav", samples)
    # Editors add chunks of their own, of odd lengths too.
    data, notes = (tmp_path / "in.wav").read_bytes(), b"LIST\3\0\0\0abc\0"
    size = (len(data) - 8 + 2 * len(notes)).to_bytes(4, "little")
    (tmp_path / "in.wav").write_bytes(data[:4] + size + data[8:36] + notes + data[36:] + notes)
    got = cleaned(echoes[language], tmp_path / "in.wav", tmp_path / "out.wav")
    np.testing.assert_array_equal(got, np.pad(samples, (256, 0))[:count] / 2)


@pytest.mark.parametrize("language", ["c", "python"])
def test_other_files_are_refused_and_no_input_is_lost(echoes, language, tmp_path):
    with wave.open(str(tmp_path / "cd.wav"), "wb") as file:
        file.setparams((2, 2, 44_100, 0, "NONE", ""))
    (tmp_path / "text.wav").write_text("not a sound at all")
    denoise.write_wav(tmp_path / "good.wav", np.zeros(9))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for files in ("cd.wav out.wav", "text.wav out.wav", "absent.wav out.wav", "good.wav ./good.wav"):
        done = subprocess.run([*echoes[language], *files.split()], capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 1 and done.stderr.startswith("error: ") and files.split()[0] in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def cleaned_by_onnxruntime(model, samples):
    transform = {"n_fft": 512, "hop_length": 256, "window": torch.hann_window(512).sqrt()}
    spectra = torch.stft(torch.tensor(samples).float(), **transform, pad_mode="constant", return_complex=True)
    session, frames = onnxruntime.InferenceSession(model), []
    caches = {port.name: np.zeros(port.shape, "f4") for port in session.get_inputs()[1:]}
    for spectrum in torch.view_as_real(spectra).split(1, dim=1):
        frame, *states = session.run(None, {"mix": spectrum[None].numpy(), **caches})
        caches = dict(zip(caches, states, strict=True))
        frames.append(torch.view_as_complex(torch.tensor(frame[0])))
    return torch.istft(torch.hstack(frames), **transform).numpy()


@pytest.mark.skipif(not MODELS.is_dir(), reason="needs the trained models")
def test_gtcrn_cleans_speech_as_under_onnxruntime(tmp_path):
    samples = denoise.read_wav(MODELS / "noisy_speech.wav")[: 125 * 256]
    denoise.write_wav(tmp_path / "in.wav", samples)
    expected = cleaned_by_onnxruntime(MODELS / "gtcrn.onnx", samples)
    assert np.linalg.norm(expected - samples) > 0.1 * np.linalg.norm(samples)
    for language, program in programs_for(MODELS / "gtcrn.onnx", tmp_path, "--cpu", "native").items():
        got = cleaned(program, tmp_path / "in.wav", tmp_path / f"{language}.wav")
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4, err_msg=language)
