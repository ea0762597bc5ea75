"""The inputs that could make a refusal costly: those past a limit or just within it, and large files that are wrong."""

import io
import json
import re
import zipfile

import numpy as np
import pytest

from command_line import command
from devtool.shell import ROOT
from onnx_support import around_gru, node
from small_cells import ELMAN

GIB = 1 << 30
HEADER = 16 << 20


def cell(body):
    return f"cell C() {{\ninput x: [1]\n{body}\n}}\n"


def lines(pattern, count):
    return "".join(pattern.format(i=i, j=i - 1) + "\n" for i in range(1, count))


def safetensors(header):
    return len(header).to_bytes(8, "little") + header.encode()


def header_of(count):
    tensor = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
    return safetensors(json.dumps({f"weight{i}": tensor for i in range(count)}))


def npy_header(*shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def npz(start, zeros=0, claimed=None):
    """One member, of `start` and so many MiB of zeros. The table of contents may claim another size for it."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("W.npy", "w") as member:
            member.writelines([start, *[bytes(1 << 20)] * zeros])
        if claimed:
            archive.getinfo("W.npy").file_size = len(start) + claimed
    return file.getvalue()


def graph(path, nodes, constants=()):
    return around_gru(path, nodes, constants).read_bytes()


def chain(op, other, count, last="out"):
    names = ["y", *(f"v{i}" for i in range(1, count)), last]
    return [node(op, f"{names[i]} {other}", names[i + 1]) for i in range(count)]


# Each is a file's name, what makes its contents, its size if zeros follow those, and a part of the message.
CASES = [
    ("large.rnn", lambda _: ELMAN, GIB, "limit"),
    ("zeros.rnn", lambda _: ELMAN, 1 << 20, "not a text file"),
    ("deep.rnn", lambda _: cell("output y = " + "(" * 500_000 + "x" + ")" * 500_000), 0, "nested more than 200 deep"),
    ("sum.rnn", lambda _: cell("output y = " + "x+" * 500_000 + "x"), 0, "200000 terms"),
    ("late.rnn", lambda _: cell("v0 = x\n" + lines("v{i} = v{j}", 60_000) + "output y = w"), 0, "'w'"),
    ("doubling.rnn", lambda _: "fn f0(a) = a\n" + lines("fn f{i}(a) = f{j}(f{j}(a))", 99), 0, "200000 terms"),
    ("split.rnn", lambda _: cell("param b: [16777216]\noutput y = split(b, 16777216)"), 0, "limit"),
    ("shape.rnn", lambda _: cell("param b: [2]; param c: [3]\noutput y = " + "x*" * 190_000 + "b + c"), 0, "length"),
    ("wide.rnn", lambda _: cell("param W: [16777216, 16777216]\noutput y = x"), 0, "limit"),
    ("ops.rnn", lambda _: cell("v0 = x\n" + lines("v{i} = tanh(v{j})", 30_000) + "output y = v29999"), 0, "20000"),
    ("claim.safetensors", lambda _: GIB.to_bytes(8, "little") + b"{", 2 * GIB, "the limit is 16777216"),
    ("deep.safetensors", lambda _: safetensors('{"a":' + "[" * (HEADER - 9)), 0, "the limit is 500000"),
    ("flat.safetensors", lambda _: safetensors(json.dumps(dict.fromkeys(range(499_999), ""))), 0, 'no "dtype"'),
    ("many.safetensors", lambda _: header_of(60_000), 0, "the weights lack"),
    (
        "cut.safetensors",
        lambda _: safetensors(json.dumps({"W": {"dtype": "F32", "shape": [GIB], "data_offsets": [0, 4 * GIB]}})),
        GIB,
        "cut short",
    ),
    ("large.pt", lambda _: b"PK\x03\x04 large/data.pkl", GIB, "torch.load"),
    ("cut.npz", lambda _: npz(npy_header(2))[:40], GIB, "cut short"),
    ("surplus.npz", lambda _: npz(npy_header(2), zeros=210), 0, "takes 8 bytes, but it has 220200960"),
    ("claim.npz", lambda _: npz(npy_header(GIB // 4), claimed=GIB), 0, "damaged"),
    ("header.npz", lambda _: npz(b"\x93NUMPY\2\0" + (1 << 20).to_bytes(4, "little"), zeros=1), 0, "limit is 65536"),
    ("large.onnx", lambda _: b"\x08\x09", 3 * GIB, "the limit is 2147483648"),
    ("cut.onnx", lambda _: b"\x08\x09\x3a\xff\xff\xff\xff\x07", GIB, "cut short"),
    ("checkpoint.onnx", lambda _: b"PK\x03\x04", GIB, "export the model to ONNX first"),
    ("parts.onnx", lambda _: b"\x3a\x80\x80\x40" + b"\x0a\x00" * (1 << 19), 0, "more than 400000"),
    ("long.onnx", lambda path: graph(path, chain("Add", "y", 60_000)), 0, "the limit is 20000"),
    (
        "late.onnx",
        lambda path: graph(path, [*chain("Add", "y", 19_990, "z"), node("Reshape", "z z", "out")]),
        0,
        "known before the model runs",
    ),
    ("grown.onnx", lambda path: graph(path, chain("Tile", "twice", 99), {"twice": [1, 1, 2]}), 0, "limit"),
    ("large.cu", lambda _: "// CUDA", GIB, "limit"),
    ("deep.cu", lambda _: "/* rnnc plan, version 1\n" + "[" * 1_000_000 + "*/", 0, "nests more than"),
]


@pytest.mark.parametrize(("name", "make", "size", "message"), CASES, ids=[case[0] for case in CASES])
def test_a_large_or_lying_file(name, make, size, message, tmp_path):
    path = tmp_path / name
    contents = make(path)
    with path.open("wb") as file:
        file.write(contents.encode() if isinstance(contents, str) else contents)
        file.truncate(size or None)
    (tmp_path / "elman.rnn").write_text(ELMAN)
    model = [name] if path.suffix in (".rnn", ".onnx", ".cu") else ["elman.rnn", "-w", name]
    device = [] if path.suffix == ".cu" else ["--device", "cpu"]
    assert message in command("bench", *model, *device, status=1, cwd=tmp_path).stderr
    path.unlink()


def test_each_error_in_source(tmp_path):
    for path in (ROOT / "test/frontend/errors").iterdir():
        for source in re.findall(r"^===.*?\n(.*?)^---$", path.read_text(), re.MULTILINE | re.DOTALL):
            (tmp_path / "model.rnn").write_text(source)
            command(tmp_path / "model.rnn", status=1)
