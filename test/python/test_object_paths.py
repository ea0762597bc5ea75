"""The default x86-64 object, which picks its vectors when it runs."""

import re
import shlex

import numpy as np
import pytest

from bench.tensors import TOLERANCES
from command_line import command
from object_support import TARGETS, Program, tool
from onnx_support import normal
from test_objects import prepare, random_weights

# Products of several rows, of a lone row and of ragged panels, and a convolution's tiles.
CELL = """
cell Paths(H = 36) {
  input x: [2, 5, 19]
  param K: [7, 2, 3, 3]
  param W: [2*H, 665]
  param R: [2*H, H]
  state h: [H]
  a, b = split(W @ reshape(tanh(conv(x, K, padding = 1)), 665) * 0.1 + R @ h, 2)
  h' = mix(sigmoid(a), h, tanh(b))
  output y = h'
}
"""
STEPS = 31


def build(folder, units=36):
    """Returns the program, and a check of its results."""
    weights = random_weights(K=(7, 2, 3, 3), W=(2 * units, 665), R=(2 * units, units))
    inputs = {"x": normal(STEPS, 1, 2, 5, 19)}
    expected = prepare(folder, CELL.replace("H = 36", f"H = {units}"), weights, inputs)
    program = Program(folder, folder / "m.rnn", TARGETS["x86-64"], "-w", folder / "w.npz")
    return program, lambda: program.check(inputs, weights, expected, TOLERANCES["f32"])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paths")
    return folder, *build(folder)


def code_of(folder, path):
    listing = tool("llvm-objdump-22", "-d", "--no-show-raw-insn", folder / "m.o")
    return "".join(function for function in listing.split("\n\n") if re.match(rf"\w+ <m\.{path}\.", function))


@pytest.mark.parametrize(
    ("processor", "path"),
    [
        ("qemu64", "sse2"),
        ("SandyBridge", "sse2"),
        ("Haswell,-xsave", "sse2"),
        ("Haswell,-avx2", "sse2"),
        ("Haswell,-fma", "sse2"),
        ("Haswell,-f16c", "sse2"),
        ("Haswell,level=6", "sse2"),
        ("Haswell", "avx2"),
        ("Haswell,-bmi1,-bmi2,-movbe,-abm", "avx2"),
    ],
)
def test_a_processor_runs_the_widest_path_that_it_has(built, processor, path):
    folder, program, check = built
    program.launcher = f"qemu-x86_64 -cpu {processor} -d in_asm -D {shlex.quote(str(folder / 'log'))}"
    check()
    assert set(re.findall(r"^IN: m\.(sse2|avx2|avx512)\.", (folder / "log").read_text(), re.M)) == {path}


def test_each_path_multiplies_in_its_own_registers(tmp_path):
    # Its vectors of eight come in pairs. An odd one would have no neighbour to be joined with.
    build(tmp_path, units=38)
    sse2, avx2, avx512 = (code_of(tmp_path, path) for path in ("sse2", "avx2", "avx512"))
    assert "mulps" in sse2 and not re.search(r"\tv[a-z]|%[yz]mm", sse2)
    assert re.search(r"vfmadd.*%ymm", avx2) and "%zmm" not in avx2
    assert len(re.findall(r"vfmadd.*%zmm", avx512)) > 3 * len(re.findall(r"vfmadd.*%ymm", avx512))


def test_the_joined_sums_of_avx512_give_the_same_bits(built, tmp_path, monkeypatch):
    monkeypatch.setenv("RNNC_CPU_VECTORS", "avx512")
    results = []
    for program, check in built[1:], build(tmp_path):
        program.launcher = TARGETS["haswell"].launcher
        results.append(check())
    np.testing.assert_equal(*results)
    assert code_of(built[0], "avx2") != code_of(tmp_path, "avx2")


def test_the_weights_are_stored_once(built):
    sections = re.findall(r"^\.(?:rodata|data|bss)\S* +(\d+)", tool("llvm-size-22", "-A", built[0] / "m.o"), re.M)
    assert 1 <= sum(map(int, sections)) / (4 * 72 * (665 + 36)) < 1.25


def test_a_named_cpu_gives_one_path(built, tmp_path):
    command(built[0] / "m.rnn", "-o", tmp_path / "m.o", *TARGETS["avx2"].options)
    listing = tool("llvm-objdump-22", "-d", tmp_path / "m.o")
    assert "vfmadd" in listing and "cpuid" not in listing and "%zmm" not in listing
