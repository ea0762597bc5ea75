"""Machines that lack something, caches that others have used, and odd paths."""

import os
import re
import subprocess

import numpy as np
import pytest

import rnnc
from command_line import command
from devtool.shell import BUILD, GPUSIM, RNNC
from small_cells import ELMAN, elman, elman_weights, normal

X, WEIGHTS = normal(4, 2, 3), elman_weights()
SIMULATED_DRIVER = BUILD / "lib/gpusim/libcuda.so.1"


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RNNC_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "a.rnn").write_text(ELMAN)
    np.savez("w.npz", **WEIGHTS)
    np.savez("in.npz", x=X)


def start(device, output="out.npz", launcher=()):
    words = [*launcher, RNNC, "run", "a.rnn", "-w", "w.npz", "-i", "in.npz", "-o", output, "--device", device]
    return subprocess.Popen(words, stderr=subprocess.PIPE, text=True)


def finish(process, status=0):
    _, errors = process.communicate(timeout=120)
    assert process.returncode == status, errors
    if status == 0:
        with np.load(process.args[process.args.index("-o") + 1]) as results:
            np.testing.assert_allclose(results["y"], elman(WEIGHTS, X)[0], atol=1e-5)
    return errors


def make_library(name, code="", *options):
    subprocess.run(["c++", "-shared", "-fPIC", "-o", name, *options, "-xc++", "-"], input=code, text=True, check=True)


def make_driver(version):
    """It has the simulator's functions by name, and of them only those that tell its version do anything."""
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", SIMULATED_DRIVER], text=True)
    names = set(re.findall(r" (cu\w+)", symbols)) - {"cuDriverGetVersion"}
    code = "".join(f'extern "C" int {name}() {{ return 0; }}\n' for name in names)
    make_library("libcuda.so.1", code + f'extern "C" int cuDriverGetVersion(int* v) {{ *v = {version}; return 0; }}')


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda folder: (folder / "libcuda.so.1").touch(), "the NVIDIA driver cannot be loaded"),
        (lambda folder: make_library("libcuda.so.1"), "the NVIDIA driver is too old: it lacks cu"),
        (lambda folder: make_driver(11040), "the NVIDIA driver is for CUDA 11.4, and rnnc needs 12 or later"),
    ],
)
def test_a_driver_that_cannot_be_used_is_named_and_auto_takes_the_cpu(make, message, tmp_path, monkeypatch):
    make(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert message in finish(start("cuda"), status=1)
    assert f"note: using the CPU: {message}" in finish(start("auto"))


def test_an_nvrtc_that_cannot_be_used_is_named_and_auto_takes_the_cpu(tmp_path, monkeypatch):
    for major in (12, 13):
        make_library(f"libnvrtc.so.{major}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "NVRTC is too old: it lacks nvrtc" in finish(start("cuda", launcher=[GPUSIM]), status=1)
    assert "note: using the CPU: NVRTC is too old" in finish(start("auto", launcher=[GPUSIM]))


def test_processes_race_to_fill_the_cache_and_to_repair_it(tmp_path):
    for _ in range(2):
        for process in [start("cpu", f"out{i}.npz") for i in range(3)]:
            finish(process)
        entries = list((tmp_path / "cache").iterdir())
        assert entries and all(entry.read_bytes().count(b"\x7fELF") == 1 for entry in entries)
        for entry in entries:
            entry.write_bytes(entry.read_bytes().replace(b"\x7fELF", b"\x7fELK"))


@pytest.mark.parametrize("maker", [rb"cpu \d", rb"[+-](?:avx2|neon)\b"], ids=["version", "cpu"])
def test_an_entry_from_another_version_or_cpu_is_not_used(maker, tmp_path):
    finish(start("cpu"))
    (entry,) = (tmp_path / "cache").iterdir()
    own = entry.read_bytes()
    at = re.search(maker, own[: own.index(b"\x7fELF")]).end() - 1
    entry.write_bytes(own[:at] + b"?" + own[at + 1 :])
    finish(start("cpu"))
    assert entry.read_bytes() == own


def test_more_threads_than_cores():
    weights, cores = elman_weights(hidden=256), os.sched_getaffinity(0)
    model = rnnc.compile(ELMAN, weights, device="cpu", threads=16)
    os.sched_setaffinity(0, {min(cores)})
    try:
        for x in (normal(100, 2, 3), normal(20, 64, 3)):
            np.testing.assert_allclose(model(x)[0], elman(weights, x)[0], atol=1e-5)
    finally:
        os.sched_setaffinity(0, cores)


def test_a_path_never_becomes_code(tmp_path):
    path = tmp_path / 'a*/\n#error "in the folder"\n' / 'b\r#error "in the name"\n\\'
    path.parent.mkdir(parents=True)
    path.write_text(ELMAN)
    command(path, "--emit", "ptx", "--schedule", "stepwise")
    command(path, "-w", "w.npz", "-o", "model.o")
    subprocess.run(["c++", "-fsyntax-only", "-xc", "model.h"], check=True)
