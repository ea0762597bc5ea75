"""Under gpusim, three orders of the blocks and warps give the same bits, and the right results and gradients.

RNNC_TEST_GPU_ORDERS=1 tries every conformance case, and LSTMs and GRUs of up to 1,024 units, on every schedule.
"""

import os
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from against_reference import draw_tensors
from bench import tensors
from bench.conformance import Run, forcing, has_gradients
from bench.contest import SideFailed
from bench.rnnc_side import Rnnc
from bench.rows import Row
from devtool.shell import CASES, GPUSIM, RNNC, conformance_cases
from gpukit.jobs import is_refusal

IS_FULL = os.environ.get("RNNC_TEST_GPU_ORDERS") == "1"
PRECISIONS, SCHEDULES = ("f32", "bf16"), ("default", "lane", "block", "cluster", "grid", "stepwise")
# The third step is the first to reuse a buffer, and the fifth to reuse a tag.
STEPS_BY_BATCH = {9: 5, 64: 3}

Words = list[str | Path]


def compiled(folder: Path, source: Words, precision: str, schedule: str) -> Path:
    model = folder / "model.cu"
    try:
        Rnnc([RNNC])(*source, "--arch", "sm_90", "--precision", precision, *forcing(schedule), "-o", model)
    except SideFailed as failure:
        if IS_FULL and schedule not in ("default", "stepwise") and is_refusal(str(failure)):
            pytest.skip(str(failure))
        raise
    return model


def in_every_order(model: Path, files: Words) -> tensors.Tensors:
    first, *others = (Rnnc([GPUSIM, "--arch", "sm_90", "--seed", seed, RNNC]).run(model, *files) for seed in "012")
    for other in others:
        assert [name for name in first if first[name].tobytes() != other[name].tobytes()] == []
    return first


@pytest.mark.parametrize(
    "run",
    [Run(case, *rest, has_gradients(case)) for case in conformance_cases() for rest in product(PRECISIONS, SCHEDULES)]
    if IS_FULL
    else [Run(CASES / "entity_lstm", "f32", "grid", gradients=True)],
    ids=str,
)
def test_case(tmp_path: Path, run: Run) -> None:
    model = compiled(tmp_path, [run.case / "model.rnn", *["--grad"] * run.gradients], run.precision, run.schedule)
    seeds: Words = ["--output-grads", run.case / "output_grads.safetensors"]
    results = in_every_order(model, [*run.files, *(seeds if run.gradients else [])])
    comparable = run if run.is_comparable else replace(run, gradients=False)
    if comparable.is_comparable:
        assert comparable.error_of(results) <= tensors.TOLERANCES[run.precision]


@pytest.mark.parametrize(
    ("cell", "units", "precision", "schedule"),
    list(product(("lstm", "gru"), (256, 333, 768, 1024), PRECISIONS, SCHEDULES))
    if IS_FULL
    else [("gru", 45, "f32", "cluster")],
)
def test_size(tmp_path: Path, cell: str, units: int, precision: str, schedule: str) -> None:
    row = Row(cell, cell, steps=0, batch=0, inputs=16, hidden=units, target=1)
    source: Words = [row.model, *row.size_options]
    model = compiled(tmp_path, [*source, "--grad"], precision, schedule)
    random, cpu = np.random.default_rng(0), ("--device", "cpu", "--threads", "1")
    paths = [tmp_path / f"{name}.safetensors" for name in ("weights", "inputs", "seeds")]
    for batch, steps in STEPS_BY_BATCH.items():
        lengths = [int(random.integers(steps)) if number % 4 == 1 else steps for number in range(batch)]
        for path, drawn in zip(paths, draw_tensors(row.model, lengths, random, *row.size_options), strict=False):
            tensors.save(path, drawn)
        files: Words = ["-w", paths[0], "-i", paths[1]]
        outputs = Rnnc([RNNC]).run(*source, *files, *cpu)
        tensors.save(paths[2], {name: random.uniform(-1, 1, y.shape).astype(y.dtype) for name, y in outputs.items()})
        files += ["--output-grads", paths[2]]
        expected = Rnnc([RNNC]).run(*source, *files, *cpu)
        tensors.compare(in_every_order(model, files), expected, tensors.TOLERANCES[precision])
