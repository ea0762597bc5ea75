"""Each shape of tile and each kind of exchange agrees with the reference under gpusim, in results and gradients.

RNNC_TEST_TILINGS=N adds N drawn at random.
"""

import os
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from against_reference import draw_tensors, run
from bench.rnnc_side import Rnnc
from bench.tensors import TOLERANCES, compare
from command_line import command
from devtool.shell import GPUSIM, RNNC

CELLS = {
    "lstm": "cell C(H = {}) {{ input x: [2]; layer l = Lstm(2, H); output y = l(x) }}",
    "gru": "cell C(H = {}) {{ input x: [2]; layer l = Gru(2, H); output y = l(x) }}",
    # Blocks without units of the narrow part, words that two blocks would share, and a sum over all units.
    "uneven": """cell C(H = {}) {{
      input x: [H]; param P: [5, H]; param R: [H, H + 5]; state h: [H]; state p: [5]
      h' = tanh(R @ concat(p, layer_norm(h + x))); p' = tanh(P @ h'); output y = h'
    }}""",
}

Case = tuple[str, int, str, str, int, str]
CHOSEN: list[tuple[Case, str]] = [
    (("lstm", 48, "grid", "bf16", 33, "rows=16,blocks=3,interleaved,split"), "32 sequences in 2 interleaved tiles"),
    # Its blocks take several tiles of the batch, with no barrier of its own between them.
    (("lstm", 48, "grid", "f32", 17, "rows=4,blocks=3,interleaved,unsplit"), "as partial sums"),
    (("gru", 37, "grid", "f32", 5, "rows=2,blocks=2"), "as partial sums"),
    (
        ("lstm", 43, "cluster", "f32", 2, "units=8,rows=1,blocks=3"),
        "receives 192 bytes a step, tags aside, in 1 trip, as",
    ),
    (("gru", 43, "grid", "f32", 2, "units=8,rows=1,blocks=3"), "receives 192 bytes a step, tags aside, in 1 trip, as"),
    (("lstm", 250, "cluster", "f16", 9, "rows=4,blocks=16,interleaved,split"), "16 blocks"),
    (("gru", 40, "cluster", "tf32", 35, "rows=32,blocks=2,single"), "take 32 sequences"),
    (("uneven", 41, "cluster", "bf16", 9, "rows=8,blocks=3"), "3 blocks"),
    (("uneven", 41, "grid", "f32", 9, "rows=4,blocks=3,interleaved"), "interleaved"),
]


def draw_case(seed: int) -> Case:
    draw = random.Random(seed)
    precision = draw.choice(["f32", "tf32", "bf16", "f16"])
    rows = draw.choice([1, 2, 4, 8] if precision == "f32" else [2, 4, 8, 16, 32])
    blocks = draw.randint(2, 5)
    words = [f"rows={rows}", f"blocks={blocks}", draw.choice(["split", "unsplit"])]
    words += [draw.choice(["single", "interleaved"])] if rows >= 4 else []
    units = 16 * blocks * draw.randint(1, 2) - draw.choice([0, 0, 3, 6])
    schedule = draw.choice(["grid", "cluster"])
    return draw.choice(list(CELLS)), units, schedule, precision, draw.randint(1, 4 * rows + 1), ",".join(words)


DRAWN = [(draw_case(seed), "blocks") for seed in range(int(os.environ.get("RNNC_TEST_TILINGS", "0")))]


@pytest.mark.parametrize(
    ("case", "remark"), CHOSEN + DRAWN, ids=lambda x: "-".join(map(str, x)) if x[0] in CELLS else ""
)
def test_agrees(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, case: Case, remark: str) -> None:
    cell, units, schedule, precision, batch, tiles = case
    monkeypatch.setenv("RNNC_GPU_TILES", tiles)
    model = tmp_path / "model.rnn"
    model.write_text(CELLS[cell].format(units))
    options = ["--precision", precision, "--schedule", schedule]
    assert remark in command("explain", model, "--arch", "sm_90", "--grad", *options).stdout

    # Five steps take each copy of a mailbox through both its tags.
    numbers = np.random.default_rng(0)
    weights, given = draw_tensors(model, [5, *numbers.integers(0, 6, batch - 1).tolist()], numbers)
    save_file(weights, tmp_path / "w.safetensors")
    save_file(given, tmp_path / "in.safetensors")
    seeds = {name: numbers.uniform(-1, 1, y.shape).astype(y.dtype) for name, y in run(tmp_path, "reference").items()}
    save_file(seeds, tmp_path / "seeds.safetensors")
    expected = run(tmp_path, "reference", "--output-grads", "seeds.safetensors")

    def simulate(seed: int) -> bytes:
        """A grid has room for one copy of the weights, and takes the tiles of the batch in turn."""
        gpu = [GPUSIM, "--arch", "sm_90", "--seed", str(seed), *(["--sms", "5"] if schedule == "grid" else [])]
        files = ["-w", "w.safetensors", "-i", "in.safetensors", "--output-grads", "seeds.safetensors"]
        line = [*gpu, RNNC, "run", model, "--device", "cuda", *options, *files, "-o", "out.safetensors"]
        done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return (tmp_path / "out.safetensors").read_bytes()

    assert simulate(0) == simulate(1)
    compare(load_file(tmp_path / "out.safetensors"), expected, TOLERANCES[precision])


def test_the_sends_for_an_nvrtc_without_st_async_give_the_same_bits(tmp_path: Path) -> None:
    source, model = tmp_path / "model.rnn", tmp_path / "model.cu"
    source.write_text(CELLS["lstm"].format(40))
    command(source, "--arch", "sm_90", "--schedule", "cluster", "-o", model)
    for name, drawn in zip(("w", "in"), draw_tensors(source, [5, 3], np.random.default_rng(0)), strict=True):
        save_file(drawn, tmp_path / f"{name}.safetensors")
    simulated = Rnnc([GPUSIM, "--arch", "sm_90", RNNC])
    files = "-w", tmp_path / "w.safetensors", "-i", tmp_path / "in.safetensors"
    expected = simulated.run(model, *files)
    forced, count = re.subn(r"#if __CUDACC_VER_MAJOR__ .*", "#if 1", model.read_text())
    model.write_text(forced)
    assert count > 0 and compare(simulated.run(model, *files), expected, 0) == 0
