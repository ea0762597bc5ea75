"""Weights as users have them: NumPy's .npz, and the names in a PyTorch state_dict."""

import contextlib
import random
import zipfile

import numpy as np
import pytest
import torch

import rnnc
from command_line import command
from onnx_support import normal, run_command
from rnnc import _core

ARRAYS = {
    "float": normal(2, 3),
    "layer.é/名": normal(3).astype(np.float64),
    "half": normal(2, 2).astype(np.float16),
    "big_endian": normal(2, 3).astype(">f4"),
    "fortran": np.asfortranarray(normal(2, 3, 4)),
    "scalar": np.float32(2.5),
    "empty": np.zeros((0, 3), np.float32),
    "long": normal(40_000),
    "long_big_endian_fortran": np.asfortranarray(normal(300, 301)).astype(">f8"),
    "flags": np.array([True, False]),
    **{name: np.array([[1, -2, 100]]).astype(name) for name in ("i1", "i2", "i4", ">i8", "u1", "u2", "u4")},
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_reads_what_numpy_writes(save, tmp_path):
    save(tmp_path / "a.npz", **ARRAYS)
    loaded = _core.load_weights((tmp_path / "a.npz").rename(tmp_path / "any name"))
    assert sorted(loaded) == sorted(ARRAYS)
    for name, values in ARRAYS.items():
        expected = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        np.testing.assert_array_equal(loaded[name], expected, strict=True)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array({"a": 1}), "tensor 'a': it holds pickled Python objects"),
        (np.zeros(2, [("x", "f4")]), "structured array"),
        (np.zeros(2, np.complex64), "its type is '<c8'"),
    ],
)
def test_refuses_other_types(array, message, tmp_path):
    np.savez(tmp_path / "a.npz", a=array)
    with pytest.raises(rnnc.Error, match=message):
        _core.load_weights(tmp_path / "a.npz")


def test_refuses_a_header_that_lies(tmp_path):
    np.save(tmp_path / "a.npy", normal(2))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr(
            "a.npy", (tmp_path / "a.npy").read_bytes().replace(b"(2,), }" + b" " * 12, b"(2000000000000,), }")
        )
    with pytest.raises(rnnc.Error, match="takes 8000000000000 bytes, but it has 8"):
        _core.load_weights(tmp_path / "a.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_never_gives_a_wrong_number(save, tmp_path):
    path, generator = tmp_path / "a.npz", random.Random(0)
    save(path, a=normal(2, 3))
    good = path.read_bytes()
    for size in range(40, len(good) - 4):  # The last four bytes are zeros that say nothing.
        path.write_bytes(good[:size])
        with pytest.raises(rnnc.Error, match=r"cut short|damaged"):
            _core.load_weights(path)
    for _ in range(1000):
        damaged = bytearray(good)
        damaged[generator.randrange(len(good))] = generator.randrange(128)
        path.write_bytes(damaged)
        with contextlib.suppress(rnnc.Error):
            np.testing.assert_array_equal(*_core.load_weights(path).values(), normal(2, 3))


def stack(names):
    return """cell Stack(I, H) {{
      input x: [I]
      layer {0} = Gru(I, H); layer {1} = reverse Gru(I, H)
      layer {2} = Gru(2*H, H); layer {3} = reverse Gru(2*H, H)
      v = concat({0}(x), {1}(x))
      output y = concat({2}(v), {3}(v))
    }}
    """.format(*names.split())


@pytest.mark.parametrize(
    ("source", "prefix"),
    [
        (stack("l0 l0_reverse l1 l1_reverse"), ""),
        (stack("gru gru_reverse gru_l1 gru_l1_reverse"), "gru."),
        (stack("gru_l0 gru_l0_reverse gru_l1 gru_l1_reverse"), "gru."),
        (
            stack("l0 l0_reverse l1 l1_reverse")
            + "cell Net(I, H) { input x: [I]; layer gru = Stack(I, H); output y = gru(x) }",
            "gru.",
        ),
    ],
)
def test_a_stacked_bidirectional_state_dict_gives_weights_and_sizes(source, prefix, tmp_path):
    torch.manual_seed(0)
    gru, x = torch.nn.GRU(3, 4, 2, bidirectional=True), normal(5, 2, 3)
    weights, expected = gru.state_dict(prefix=prefix), gru(torch.from_numpy(x))[0].detach()
    np.testing.assert_allclose(rnnc.compile(source, weights, device="reference")(x)[0], expected, atol=1e-6)

    (tmp_path / "a.rnn").write_text(source)
    np.savez(tmp_path / "a.npz", **{name: tensor.numpy() for name, tensor in weights.items()})
    results = run_command(tmp_path / "a.rnn", {"x": x}, tmp_path, "-w", tmp_path / "a.npz", "--device", "reference")
    np.testing.assert_allclose(results["y"], expected, atol=1e-6)
    assert results["y"].dtype == np.float32


def test_a_state_dict_that_does_not_fit_says_what_its_names_mean(tmp_path):
    weights = torch.nn.GRU(3, 4, 2, bidirectional=True).state_dict()
    with pytest.raises(rnnc.Error, match=r"PyTorch's 'weight_ih_l0_reverse', which is for a param named 'l0_reverse\."):
        rnnc.compile(stack("l0 back l1 l1_reverse"), weights)
    with pytest.raises(rnnc.Error, match=r"none of the given tensors is named for gru\.weight_ih"):
        rnnc.compile("cell Net(I, H) { input x: [I]; layer gru = Gru(I, H); output y = gru(x) }", weights)


def test_the_line_that_converts_a_pickle_works(tmp_path):
    tied = torch.randn(3, 3)
    torch.save({"W": tied, "R": tied.T}, tmp_path / "a.pt")
    (tmp_path / "a.rnn").write_text(
        "cell C() { input x: [3]; param W: [3, 3]; param R: [3, 3]; output y = W @ (R @ x) }"
    )
    exec(command("bench", tmp_path / "a.rnn", "-w", tmp_path / "a.pt", status=1).stderr.splitlines()[-1].strip(), {})
    x = normal(2, 1, 3)
    results = run_command(
        tmp_path / "a.rnn", {"x": x}, tmp_path, "-w", tmp_path / "a.safetensors", "--device", "reference"
    )
    np.testing.assert_allclose(results["y"], x @ (tied @ tied.T).numpy(), atol=1e-5)


def test_an_npz_may_be_empty(tmp_path):
    np.savez(tmp_path / "a.npz")
    (tmp_path / "a.rnn").write_text("cell C() { input x: [3]; output y = x }")
    command("bench", tmp_path / "a.rnn", "-w", tmp_path / "a.npz", "--device", "reference", "--repeats", 1)
