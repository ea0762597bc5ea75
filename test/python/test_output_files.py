"""What the command writes never takes the place of what it reads or writes besides, and is what its name says."""

import json
import os
import socket
import subprocess
import tempfile

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper

from devtool.shell import RNNC

CELL = "cell Twice() {\n  input x: [2]\n  param b: [2]\n  output y = 2 * x + b\n}\n"
X = np.arange(6, dtype=np.float32).reshape(3, 1, 2)
RUN = "run m.rnn -w w -i i --device reference"


def save_graph(folder, data):
    node = helper.make_node("RNN", ["x", "W", "R"], ["y"], hidden_size=2)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["T", "B", 2])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    weights = [numpy_helper.from_array(np.ones((1, 2, 2), np.float32), name) for name in "WR"]
    graph = helper.make_graph([node], "g", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "g.onnx", save_as_external_data=True, location=data, size_threshold=0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.rnn").write_text(CELL)
    (tmp_path / "t").write_text("a tuning")
    for name, tensors in {"w": {"b": np.ones(2)}, "i": {"x": X}, "g": {"y": X}}.items():
        safetensors.numpy.save_file(tensors, tmp_path / name)
    save_graph(tmp_path, "data")
    return tmp_path


def rnnc(line, stdout=subprocess.PIPE, **options):
    return subprocess.run([RNNC, *line.split()], stdout=stdout, stderr=subprocess.PIPE, timeout=120, **options)


def succeeds(line, **options):
    done = rnnc(line, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refused(folder, line, message, **options):
    def contents():
        return {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}

    before = contents()
    done = rnnc(line, **options)
    assert done.returncode == 2 and message in done.stderr.decode(), (line, done.stderr)
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("m.rnn -w w -i i", ["m.rnn", "w", "i"]),
        ("m.rnn --emit llvm --tuning t", ["t"]),
        ("m.rnn --emit object --name m --tuning t", ["t"]),
        (f"{RUN} --output-grads g", ["m.rnn", "w", "i", "g"]),
        ("run m.rnn -w w -i i --tuning t", ["t"]),
        ("tune m.rnn -i i", ["m.rnn", "i"]),
        ("bench m.rnn --tuning t", ["t"]),
        ("explain m.rnn --tuning t", ["t"]),
        *((line, ["g.onnx", "data"]) for line in ("g.onnx", "import g.onnx --force", "run g.onnx -i i", "tune g.onnx")),
        *((line, ["data"]) for line in ("g.onnx --emit object --name g", "bench g.onnx", "explain g.onnx")),
    ],
)
def test_no_output_is_a_file_that_is_read(folder, line, read):
    (folder / "here").symlink_to(".")
    prints = line.startswith(("bench", "explain"))
    for name in read:
        (folder / f"soft-{name}").symlink_to(name)
        (folder / f"hard-{name}").hardlink_to(name)
        for spelling in (f"here/../{folder.name}/{name}", f"soft-{name}", f"hard-{name}"):
            for outputs in [f"--trace {spelling}"] if prints else [f"-o {spelling}", f"-o out --trace {spelling}"]:
                refused(folder, f"{line} {outputs}", f"{name}', which this command reads")
        if not line.startswith("import") and "object" not in line:
            with (folder / name).open("ab") as appended:
                refused(folder, line if prints else f"{line} -o -", "stdout would overwrite", stdout=appended)


@pytest.mark.parametrize(
    ("line", "data"),
    [("import g.onnx", "g.safetensors"), ("g.onnx -o a.cu", "a.safetensors"), ("g.onnx -o a.o", "a.h")],
)
def test_a_file_beside_the_output_spares_external_data_even_by_force(folder, line, data):
    save_graph(folder, data)
    refused(folder, f"{line} --force", f"{data}', which this command reads; choose another name with -o")


@pytest.mark.parametrize(
    ("line", "link", "message"),
    [
        ("m.rnn -o new --trace link", ("link", "new"), "-o and --trace both name"),
        (f"{RUN} -o link/new --trace new", ("link", "."), "-o and --trace both name"),
        ("m.rnn -o a.o --trace a.h", None, "the header and --trace both name"),
        ("m.rnn -o a.o --force", ("a.h", "a.o"), "-o and the header both name"),
        ("import g.onnx --trace g.safetensors", None, "the weights and --trace both name"),
        ("import g.onnx --trace g.rnn", None, "-o and --trace both name"),
        ("g.onnx -o a.cu --force", ("a.safetensors", "a.cu"), "-o and the weights both name"),
        (f"{RUN} -o - --trace /dev/fd/1", None, "stdout and --trace both name"),
        ("explain m.rnn --trace -", None, "stdout and --trace both name"),
    ],
)
def test_no_output_is_another(folder, line, link, message):
    if link:
        (folder / link[0]).symlink_to(link[1])
    refused(folder, line, message)


def test_a_trace_spares_the_file_that_takes_stdout(folder):
    with (folder / "log").open("wb") as log:
        refused(folder, "bench m.rnn --json --trace log", "stdout and --trace both name", stdout=log)
    succeeds(f"{RUN} -o /dev/null --trace /dev/null")


@pytest.mark.parametrize(
    ("line", "names", "content"),
    [
        ("m.rnn -o", ["a.onnx", "a.ONNX", "a.npz", "a.so", "a.c", "a.h", "a.rnn", "a.mlir", "a.cu.gz"], "CUDA source"),
        ("m.rnn --emit ptx -o", ["a.cu", "a.cubin", "a.o"], "PTX"),
        ("m.rnn --emit rnn -o", ["a.rnn", "a.ll"], "MLIR"),
        ("m.rnn --emit object -o", ["a.so", "a.a", "a.c", "a.txt"], "an object file"),
        (f"{RUN} -o", ["a.npy", "a.csv", "a.pt", "a.json", "a.txt"], "tensors"),
        ("import g.onnx -o", ["a.onnx", "a.cu"], "a cell"),
        ("tune m.rnn -o", ["a.cu", "a.yaml"], "JSON"),
        ("explain m.rnn --trace", ["a.png", "a.json.gz"], "JSON"),
    ],
)
def test_a_name_that_promises_another_format_is_refused(folder, line, names, content):
    for name in names:
        refused(folder, f"{line} {name}", f"'{name}' would hold {content}")
    (folder / "link").symlink_to(names[0])
    refused(folder, f"{line} link", f"'{names[0]}' would hold {content}")


def test_an_extension_counts_in_capitals_and_an_unknown_one_promises_nothing(folder):
    for line in (f"{RUN} -o A.NPZ", "m.rnn -o A.LL", "m.rnn -o A.CU", "m.rnn -o a.v2", "explain A.CU"):
        succeeds(line)
    np.testing.assert_array_equal(np.load(folder / "A.NPZ")["y"], 2 * X + 1)
    assert "define " in (folder / "A.LL").read_text()
    assert (folder / "a.v2").read_text() == (folder / "A.CU").read_text()


@pytest.mark.parametrize(
    "line", [f"{RUN} -o -", f"{RUN} -o /dev/stdout", "g.onnx -o /dev/fd/1", "tune m.rnn --mode static --budget 0 -o -"]
)
def test_stdout_can_be_anything(folder, line):
    names, expected = set(folder.iterdir()), succeeds(line)
    assert expected
    with tempfile.TemporaryFile(dir=folder, buffering=0) as unnamed:
        unnamed.write(b"before")
        succeeds(line, stdout=unnamed)
        unnamed.write(b"after")
        unnamed.seek(0)
        assert unnamed.read() == b"before" + expected + b"after"
    ours, theirs = socket.socketpair()
    with ours, theirs, subprocess.Popen([RNNC, *line.split()], stdout=theirs):
        theirs.close()
        assert b"".join(iter(lambda: ours.recv(1 << 16), b"")) == expected
    assert set(folder.iterdir()) == names


def test_stdout_can_be_a_pipe_that_does_not_block(folder):
    x = np.arange(400_000, dtype=np.float32).reshape(-1, 1, 2)
    safetensors.numpy.save_file({"x": x}, folder / "i")
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    line = "run m.rnn -w w -i i --device cpu -o -"
    with subprocess.Popen([RNNC, *line.split()], stdout=writer), os.fdopen(reader, "rb") as pipe:
        os.close(writer)
        np.testing.assert_array_equal(safetensors.numpy.load(pipe.read())["y"], 2 * x + 1)


def test_a_trace_goes_to_stdout_or_is_appended_to_a_descriptor(folder):
    assert json.loads(succeeds(f"{RUN} -o out --trace -"))["traceEvents"]
    (folder / "log").write_text("earlier\n")
    with (folder / "log").open("a") as log:
        succeeds(f"{RUN} -o out --trace /dev/fd/{log.fileno()}", pass_fds=[log.fileno()])
    earlier, trace = (folder / "log").read_text().split("\n", 1)
    assert earlier == "earlier" and json.loads(trace)["traceEvents"]


def test_no_output_is_written_if_another_cannot_be(folder):
    (folder / "a.rnn").mkdir()
    done = rnnc("import g.onnx -o a.rnn --force")
    assert done.returncode == 1 and b"'a.rnn': it is a folder" in done.stderr
    assert not (folder / "a.safetensors").exists()
