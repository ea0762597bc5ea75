"""Cells too wide for one block agree with the CPU under gpusim, in their results and gradients."""

import json
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import rnnc.torch
from bench.tensors import TOLERANCES
from devtool.shell import CASES, GPUSIM, RNNC, ROOT

LENGTHS = [6, 0, 3, 6, 1, 2, 5, 4, 6]
STEPS = max(LENGTHS)


def write_tensors(folder, model, sizes):
    random = np.random.default_rng(1)
    files = {"weights": {}, "inputs": {"lengths": np.array(LENGTHS)}, "grads": {}}
    signature = rnnc.torch.Module(model, **sizes)._cell.signature
    for spec in (*signature.params, *signature.inputs, *signature.states, *signature.outputs):
        if spec.role == "param":
            bound = 1.5 / np.sqrt(spec.shape[-1]) if len(spec.shape) > 1 else 0.5
            files["weights"][spec.name] = random.uniform(-bound, bound, spec.shape).astype(np.float32)
            continue
        shape = (*[STEPS] * spec.per_step, len(LENGTHS), *spec.shape)
        for file in {"output": ["grads"], "state": ["inputs", "grads"]}.get(spec.role, ["inputs"]):
            files[file][spec.name] = random.uniform(0, 1, shape).astype(np.float32)
    for name, tensors in files.items():
        save_file(tensors, folder / f"{name}.safetensors")


def run(folder, model, sizes, *options, launcher=()):
    files = {"-w": "weights", "-i": "inputs", "--output-grads": "grads", "-o": "out"}
    command = [*launcher, RNNC, "run", model, *options]
    command += [part for flag, name in files.items() for part in (flag, folder / f"{name}.safetensors")]
    command += [part for name, size in sizes.items() for part in ("-D", f"{name}={size}")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return load_file(folder / "out.safetensors")


def compare(folder, model, sizes, precision, *options):
    """Returns the launches of the persistent kernels."""
    write_tensors(folder, model, sizes)
    expected = run(folder, model, sizes, "--device", "cpu", "--threads", "1")
    launcher = [GPUSIM, "--arch", "sm_90", "--seed", "1", "--report", folder / "report.json"]
    got = run(folder, model, sizes, "--device", "cuda", "--precision", precision, *options, launcher=launcher)
    assert got.keys() == expected.keys()
    for name, wanted in expected.items():
        assert np.linalg.norm(got[name] - wanted) <= TOLERANCES[precision] * np.linalg.norm(wanted), name
    kernels = json.loads((folder / "report.json").read_text())["kernels"]
    return {name: kernel for name, kernel in kernels.items() if name.startswith("scan_")}


@pytest.mark.parametrize(
    ("cell", "units", "precision"),
    [
        (cell, units, precision)
        for turn, units in enumerate([256, 333, 512, 768, 1024])
        for cell, precision in zip(["lstm", "gru"], ["f32", "bf16"] if turn % 2 else ["bf16", "f32"], strict=True)
    ],
)
def test_default_schedule(tmp_path, cell, units, precision):
    scans = compare(tmp_path, ROOT / f"tools/bench/cells/{cell}.rnn", {"I": 8, "H": units}, precision)
    assert [kernel["launches"] for kernel in scans.values()] == [1, 1]


@pytest.mark.parametrize(("schedule", "precision"), [("cluster", "bf16"), ("grid", "f32")])
@pytest.mark.parametrize(
    ("case", "sizes"), [("layer_norm_lstm", {"H": 256}), ("peephole_lstm", {"H": 256}), ("slstm", {"N": 4, "D": 64})]
)
def test_widened_case(tmp_path, case, sizes, schedule, precision):
    scans = compare(tmp_path, CASES / case / "model.rnn", sizes, precision, "--schedule", schedule)
    wide = [kernel for name, kernel in scans.items() if name.startswith(f"scan_{schedule}")]
    assert len(wide) == 2
    for kernel in wide:
        (shape,) = kernel["shapes"]
        assert shape["cluster"][0] >= 2 if schedule == "cluster" else shape["cooperative"]
