"""The work around a GPU's scans: operands in 16 bits, sums of biases, and weights that are not packed."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from against_reference import check
from command_line import command
from devtool.shell import GPUSIM, RNNC, ROOT

LENGTHS = [5, 0, 3, 5, 1, 2, 4, 4, 5]
STACK = """cell Stack {
  input x: [5]
  param W: [3, 20]
  layer low = Gru(5, 20)
  layer high = Lstm(20, 20)
  output y = W @ high(low(x))
}"""
HEADS = """cell Heads {
  input x: [6]
  param W: [48, 6]
  param R: [3, 16, 16]
  param b: [48]
  state h: [3, 16]
  h' = tanh(reshape(W @ x + b, 3, 16) + R @ h)
  output y = h'
}"""
# A product of some columns of each of two params, and one whose rows are not aligned.
COLUMNS = """cell Columns {
  input x: [4]
  param A: [12, 16]
  param B: [12, 16]
  param C: [12, 15]
  state h: [12]
  h' = tanh(A @ concat(x, h)) * sigmoid(B @ concat(x, h)) + tanh(C @ concat(x[:3], h))
  output y = h'
}"""


def plan_of(folder, source, *options):
    (folder / "model.rnn").write_text(source)
    text = command(folder / "model.rnn", "--arch", "sm_90", *options).stdout.rpartition("/* rnnc plan")[2]
    return json.loads(text[text.index("{") : text.index("*/")])


def launches_in(steps):
    return re.findall(r'"launch": "(\w+)"', json.dumps(steps))


@pytest.mark.parametrize(
    ("source", "precision", "schedule"),
    [(STACK, "bf16", "block"), (STACK, "f16", "stepwise"), (STACK, "int8", "block"), (HEADS, "bf16", "block")],
    ids=["block", "stepwise", "int8", "groups"],
)
def test_operands_in_16_bits_and_sums_in_the_scan(tmp_path, source, precision, schedule):
    check(tmp_path, source, LENGTHS, "--schedule", schedule, device="cuda", precision=precision)


@pytest.mark.parametrize(
    ("source", "precision", "options"),
    [
        (COLUMNS, "bf16", []),
        (COLUMNS, "f32", []),
        (COLUMNS, "f16", ["--disable", "tensor-layout"]),
        (HEADS, "tf32", []),
        (HEADS, "f32", []),
    ],
    ids=["mma", "fma", "plain", "sets", "cublas"],
)
def test_unpacked_weights(tmp_path, source, precision, options):
    check(tmp_path, source, LENGTHS, "--schedule", "block", "--unpacked", *options, device="cuda", precision=precision)


def test_unpacked_weights_spare_their_launches(tmp_path):
    source = (ROOT / "tools/bench/cells/gru.rnn").read_text()

    def packs(*options):
        plan = plan_of(tmp_path, source, "-DI=16", "-DH=16", "--schedule", "block", *options)
        return sum(name.startswith("pack") for name in launches_in(plan["packings"][0]))

    assert (packs(), packs("--unpacked"), packs("--unpacked", "--precision", "bf16")) == (2, 0, 1)


def run_on_gpu(folder, model, weights, inputs, *options):
    """Returns the results, and the simulator's counts of each kernel."""
    save_file(weights, folder / "w.safetensors")
    save_file(inputs, folder / "in.safetensors")
    files = "-w", "w.safetensors", "-i", "in.safetensors", "-o", "out.safetensors"
    line = GPUSIM, "--report", "report.json", RNNC, "run", model, *files, "--device", "cuda", *options
    done = subprocess.run(line, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return load_file(folder / "out.safetensors"), json.loads((folder / "report.json").read_text())["kernels"]


def test_a_bias_sum_in_the_scan_loses_no_small_term(tmp_path):
    """The backward scan meets the large term first, and plain f32 would then drop all the others."""
    (tmp_path / "model.rnn").write_text(
        "cell C {\n input x: [1]\n param W: [1, 1]\n param R: [1, 1]\n param b: [1]\n state h: [1]\n"
        " h' = W @ x + b + R @ h\n output y = h'\n}"
    )
    zeros, seeds = np.zeros((1, 1), np.float32), np.full((65, 1, 1), 0.25, np.float32)
    seeds[-1] = 2**24
    save_file({"y": seeds}, tmp_path / "seeds.safetensors")
    options = "--precision", "bf16", "--schedule", "block", "--output-grads", "seeds.safetensors"
    weights = {"W": zeros, "R": zeros, "b": zeros[0]}
    results, kernels = run_on_gpu(tmp_path, "model.rnn", weights, {"x": np.zeros_like(seeds)}, *options)
    assert results["grad.b"] == 2**24 + 16
    # It reads one row and the gradient. Without lengths there is no padding to zero.
    assert kernels["add_grad_b"]["global_load_bytes"] == 8
    assert not [name for name in kernels if name.endswith("_padding")]


def test_a_stored_file_with_a_grid_and_a_counter_runs(tmp_path):
    shutil.copy(ROOT / "test/unit/Inputs/version_4.cu", tmp_path)
    random = np.random.default_rng(0)
    R, x = (random.uniform(-0.3, 0.3, shape).astype(np.float32) for shape in ((32, 32), (2, 3, 32)))
    results, kernels = run_on_gpu(tmp_path, "version_4.cu", {"R": R}, {"x": x})
    np.testing.assert_allclose(results["y"][1], np.tanh(x[1] + np.tanh(x[0]) @ R.T), atol=1e-6)
    assert kernels["scan_grid_h"]["releases"] > 0
