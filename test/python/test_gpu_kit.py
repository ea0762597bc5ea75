"""The GPU kit's verdicts, with a shell script in rnnc's place."""

import json
import sys
import tarfile
from array import array

import pytest

from bench import tensors
from bench.rnnc_side import Rnnc
from devtool.kit import archive_members
from gpukit import __main__ as kit
from gpukit import cases

# Copies the file that -i names to the one that -o names.
ECHO = 'while [ $# -gt 0 ]; do case $1 in -i) i=$2;; -o) cp "$i" "$2";; esac; shift; done'
REFUSE = "echo 'error: the block schedule does not fit' >&2; exit 1"


def make_case(folder, gives=1.0):
    folder.mkdir(parents=True)
    (folder / "model.rnn").touch()
    one = tensors.Tensor((1,), array("f", [1]))
    tensors.save(folder / "expected.safetensors", {"y": one, "grad.x": one})
    tensors.save(folder / "inputs.safetensors", {"y": tensors.Tensor((1,), array("f", [gives]))})
    return folder


@pytest.mark.parametrize(
    ("script", "name", "gives", "precision", "schedule", "status"),
    [
        (ECHO, "sru", 1, "f32", "default", cases.PASSED),
        (ECHO, "sru", 1.01, "bf16", "default", cases.PASSED),
        (ECHO, "sru", 1.01, "f16", "default", cases.FAILED),
        (ECHO, "spiking", 1, "bf16", "default", cases.SKIPPED),
        (REFUSE, "sru", 1, "f32", "block", cases.DOES_NOT_FIT),
        (REFUSE, "lstm", 1, "f32", "block", cases.FAILED),
        (REFUSE, "sru", 1, "f32", "default", cases.FAILED),
        ("exit 1", "sru", 1, "f32", "block", cases.FAILED),
        ("exit 0", "sru", 1, "f32", "block", cases.FAILED),
    ],
    ids=lambda value: {ECHO: "echo", REFUSE: "refuse"}.get(value),
)
def test_verdict(tmp_path, script, name, gives, precision, schedule, status):
    rnnc = Rnnc(["sh", "-c", script, "rnnc"])
    assert cases.run_case(rnnc, make_case(tmp_path / name, gives), precision, schedule).status == status


def test_a_hang_is_a_failure(tmp_path):
    rnnc = Rnnc(["sh", "-c", "exec sleep 60"], timeout=0.1)
    assert "still running" in cases.run_case(rnnc, make_case(tmp_path / "sru"), "f32", "default").message


def test_a_run_writes_its_results_and_fails_on_a_wrong_case(tmp_path, monkeypatch, capsys):
    program = tmp_path / "rnnc"
    program.write_text(f"#!/bin/sh\n{ECHO}")
    program.chmod(0o755)
    with tarfile.open(tmp_path / "rnnc.tar.xz", "w:xz") as archive:
        archive.add(program, "bin/rnnc")
    make_case(tmp_path / "cases/right")
    make_case(tmp_path / "cases/wrong", gives=2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kit, "ARCHIVE", tmp_path / "rnnc.tar.xz")
    monkeypatch.setattr(sys, "argv", ["run", "cases", "--only", "cases"])

    assert kit.main(tmp_path / "scratch") == 1
    assert capsys.readouterr().out.endswith("12 passed, 12 failed, 0 skipped\n")
    written = json.loads((tmp_path / "gpu-results/results.json").read_text())["cases"]
    assert {(run["case"], run["status"]) for run in written} == {("right", cases.PASSED), ("wrong", cases.FAILED)}


def test_glibc_is_packed_apart_from_the_other_libraries():
    members = archive_members(
        """linux-vdso.so.1 (0x1)
        libfmt.so.9 => /usr/my libs/libfmt.so.9 (0x2)
        libc.so.6 => /lib/libc.so.6 (0x3)
        /lib64/ld-linux-x86-64.so.2 (0x4)"""
    )
    assert {name: str(path) for name, path in members.items() if name.startswith("lib/")} == {
        "lib/libfmt.so.9": "/usr/my libs/libfmt.so.9"
    }
    assert {"glibc/libc.so.6", "glibc/ld-linux-x86-64.so.2", "glibc/libdl.so.2"} <= members.keys()
