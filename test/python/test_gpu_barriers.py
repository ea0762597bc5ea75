"""Each barrier, wait and tag check of a kernel is needed: without it, gpusim faults or the results change.

RNNC_TEST_ALL_BARRIERS=1 adds the kernels of gradients, and more interleaved ones.
"""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from against_reference import draw_tensors
from command_line import command
from devtool.shell import GPUSIM, RNNC

FAULT = 70
SYNCHRONIZATION = re.compile(
    r"^ +(__syncthreads|__syncwarp|rnnc::(cluster_arrive|cluster_wait|open_meter|expect|await\w*(<\d+>)?|end_copies))\("
)
WEAKENINGS = {
    "barrier.cluster.arrive.release": "barrier.cluster.arrive.relaxed",
    "st.relaxed.gpu": "st",
    "ld.relaxed.gpu": "ld",
}
# Of a vector that may tear, only one half is checked.
TORN = {"((p.y ^ tag) | (p.w ^ tag))": "(p.y ^ tag)"}

# A product whose K is split, and then a norm: a join and two exchanges a step.
NORMED = """cell Normed(H) {
  input x: [H]
  param R: [H, 4*H]
  state h: [4*H]
  a = rms_norm(R @ h + x)
  h' = concat(tanh(a), sigmoid(a), x, -x)
  output y = a
}"""

# Its product is scattered.
NARROWING = """cell Narrowing(H) {
  input x: [H]
  param R: [H, 3*H]
  state h: [H]
  h' = R @ concat(tanh(h + x), sigmoid(h), x * h)
  output y = h
}"""

PLAIN = "cell Plain(H) { input x: [H]; param R: [H, H]; state h: [H]; h' = tanh(R @ h + x); output y = h' }"

# It is compiled with its gradient, whose product is scattered.
TRAINED = "cell Trained(H) { input x: [2]; layer l = Gru(2, H); output y = l(x) }"

INTERLEAVED = "rows=4,blocks=3,interleaved,unsplit"
MORE = [
    pytest.param(cell, schedule, 88, tiles, 6, id=f"{name}-{schedule}")
    for name, cell, tiles in (
        ("backward", TRAINED, "rows=2,blocks=3,unsplit"),
        ("backward-split", TRAINED, "rows=2,blocks=3,warps=4,split"),
        ("backward-interleaved", TRAINED.replace("Gru", "Lstm"), INTERLEAVED),
        ("normed-interleaved", NORMED, INTERLEAVED),
    )
    for schedule in ("cluster", "grid")
    if os.environ.get("RNNC_TEST_ALL_BARRIERS") == "1"
]


def simulate(folder: Path, *options: str | Path) -> tuple[int, bytes]:
    """There is room for one copy of a grid's weights, so it takes the tiles of the batch in turn."""
    results = folder / "out.safetensors"
    results.unlink(missing_ok=True)
    run = [RNNC, "run", "model.cu", "--device", "cuda", "-w", "w.safetensors", "-i", "in.safetensors", "-o", results]
    run += ["--output-grads", "seeds.safetensors"] * (folder / "seeds.safetensors").exists()
    done = subprocess.run(
        [GPUSIM, "--arch", "sm_90", "--sms", "4", *options, *run], capture_output=True, cwd=folder, timeout=120
    )
    assert done.returncode in (0, FAULT), done.stderr
    return done.returncode, results.read_bytes() if done.returncode == 0 else done.stderr


def mutants_of(source: str, kernels: list[str], weakenings: dict[str, str]) -> Iterator[tuple[str, str]]:
    if poll := re.search(r"template <int stride.*?\n}\n", source, re.DOTALL):
        unchecked = poll[0].replace("void poll", "void peek").replace("while (missing)", "while (false)")
        source = source.replace(poll[0], poll[0] + unchecked)
    lines = source.splitlines(keepends=True)
    kernel = None
    for number, line in enumerate(lines):
        if header := re.search(r"__global__ .* (\w+)\($", line):
            kernel = header[1]
        if kernel in kernels and (SYNCHRONIZATION.match(line) or "rnnc::poll<" in line):
            rest = [line.replace("rnnc::poll<", "rnnc::peek<")] if "rnnc::poll<" in line else []
            yield f"without line {number + 1}: {line.strip()}", "".join(lines[:number] + rest + lines[number + 1 :])
    for strong, weak in weakenings.items():
        if strong in source:
            yield f"with {weak}", source.replace(strong, weak)


@pytest.mark.parametrize(
    ("cell", "schedule", "units", "tiles", "least"),
    [
        pytest.param(NORMED, "lane", 11, "", 3, id="lane"),
        pytest.param(NORMED, "block", 48, "", 4, id="block"),
        pytest.param(NORMED, "cluster", 48, "rows=2,blocks=3,split", 15, id="cluster"),
        pytest.param(NORMED, "grid", 48, "rows=2,blocks=3,split", 15, id="grid"),
        pytest.param(NORMED, "stepwise", 48, "", 1, id="stepwise"),
        pytest.param(NARROWING, "cluster", 88, "rows=2,blocks=3,warps=4,split", 8, id="scattered-cluster"),
        pytest.param(NARROWING, "grid", 88, "rows=2,blocks=3,unsplit", 6, id="scattered-grid"),
        pytest.param(PLAIN, "cluster", 88, INTERLEAVED, 10, id="interleaved-cluster"),
        pytest.param(PLAIN, "grid", 88, INTERLEAVED, 10, id="interleaved-grid"),
        *MORE,
    ],
)
def test_each_is_needed(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, cell: str, schedule: str, units: int, tiles: str, least: int
) -> None:
    monkeypatch.setenv("RNNC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("RNNC_GPU_TILES", tiles)
    source, model, report = tmp_path / "cell.rnn", tmp_path / "model.cu", tmp_path / "report.json"
    source.write_text(cell.replace("(H)", f"(H = {units})", 1))
    options = ["--arch", "sm_90", "--precision", "bf16", "--schedule", schedule]
    trains = "Trained" in cell
    options += ["--grad"] * trains
    subprocess.run([RNNC, source, *options, "-o", model], check=True)
    explanation = command("explain", source, *options).stdout.rpartition("\nschedule\n")[2]
    assert ("interleaved" in explanation) == ("interleaved" in tiles)
    assert ("as partial sums" in explanation) == (cell is NARROWING or trains)

    # One more sequence than a block has in hand.
    random = np.random.default_rng(0)
    weights, given = draw_tensors(source, [5] * (9 if "interleaved" in tiles else 3), random)
    save_file(weights, tmp_path / "w.safetensors")
    save_file(given, tmp_path / "in.safetensors")
    if trains:
        seeds = random.uniform(-1, 1, (*given["x"].shape[:2], units)).astype(np.float32)
        save_file({"y": seeds}, tmp_path / "seeds.safetensors")
    status, expected = simulate(tmp_path, "--report", report)
    assert status == 0, expected

    kernels = [name for name in json.loads(report.read_text())["kernels"] if not trains or "_backward_" in name]
    mutants = dict(mutants_of(model.read_text(), kernels, WEAKENINGS | (TORN if cell is NORMED else {})))
    assert len(mutants) >= least
    unnoticed = []
    for change, text in mutants.items():
        model.write_text(text)
        if all(simulate(tmp_path, "--seed", seed) == (0, expected) for seed in "0123456789"):
            unnoticed.append(change)
    assert not unnoticed
