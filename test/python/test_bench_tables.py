"""The benchmark's rows from PyTorch and of whole models, at small sizes, and resuming a run."""

import json
from functools import partial

import onnx
import pytest
import torch

from bench import cpu, limits, tensors
from bench.contest import SideFailed
from bench.rows import ROWS
from bench.steps import rows as step_rows
from bench.steps import sides as step_sides
from bench.whole import sides as whole_sides
from bench.whole.rows import WholeRow
from devtool.shell import RNNC

STEP_ROWS = [
    step_rows.rate(T=5, B=3, inputs=2, H=6),
    step_rows.rssm(T=4, B=2, actions=2, H=5, classes=3),
    step_rows.ppo(T=20, B=3, H=4),
    step_rows.rollout(B=2, H=4),
]
START = '<ir_version: 8, opset_import: ["" : 17]>'
GRAPHS = {
    "steps": """steps (float[1, 3] x, float[1, 3] h, int64 k) => (float[1, 3] y, float[1, 3] h_out, float[1, 3] z) {
        scale = Cast <to = 1> (k)
        sum = Add(x, h)
        h_out = Tanh(sum)
        y = Mul(h_out, scale)
        z = Neg(h)
    }""",
    "offline": """offline (float[1, 2, S] x) => (float[1, 2, S] y) <float[2, 2, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}> {
        y = Conv <pads = [1, 0]> (x, w)
    }""",
}
FACTS = {"steps": {"feed": {"h_out": "h"}, "fixed": {"k": 3}}, "offline": {}}


@pytest.fixture(autouse=True)
def keeps_the_threads(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))


@pytest.fixture
def benchmark_in(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "measure", lambda: limits.Limits(limits.Rate(50, 100), []))
    return partial(cpu.Benchmark, tmp_path, tmp_path, RNNC, 1, tmp_path / "bench.json")


@pytest.mark.parametrize("row", STEP_ROWS, ids=lambda row: row.name)
def test_the_sides_of_a_step_compute_one_model(row):
    problem = step_sides.problem_of(row)
    matrices = [weight for weight in problem.module.parameters() if weight.dim() == 2]
    assert row.weights == sum(weight.numel() for weight in matrices)
    assert all(reset.any() for reset in problem.options.values())
    expected = step_sides.reference(row)
    for name, make in step_sides.sides_of(row):
        # Compiling a step takes many seconds.
        if name != "torch.compile":
            tensors.compare(make(1).outputs(), expected, 2e-5)


def test_whole_models_are_compared_and_tabled(benchmark_in, tmp_path, monkeypatch, capsys):
    for name, text in GRAPHS.items():
        onnx.save(onnx.parser.parse_model(START + text), tmp_path / f"{name}.onnx")
    (tmp_path / "models.json").write_text(json.dumps(FACTS))
    monkeypatch.setattr(whole_sides, "time_round", lambda call: 1.0)
    rows = [WholeRow("steps", 1, 2), WholeRow("offline", 8, 1, block_target=1.2), WholeRow("absent", 1, 1)]
    assert benchmark_in(resumes=False).against_peers(rows)
    printed = capsys.readouterr().out
    assert "whole-absent: skipped" in printed and "mean of 1 step graphs: 1.00" in printed
    records = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert [(record["name"], record["on_target"]) for record in records] == [
        (rows[0].name, False),
        (rows[1].name, True),
    ]
    assert all({"rnnc", "rnnc, one call", "object", "native"} < record["errors"].keys() for record in records)


def test_a_run_that_was_cut_off_is_resumed(benchmark_in, tmp_path, monkeypatch, capsys):
    rows, timed = [ROWS[name] for name in ("audio", "frame", "small")], []
    outcomes = iter([None, SideFailed("it died"), KeyboardInterrupt(), None, None])

    def time_row(self, row):
        timed.append(row.name)
        if failure := next(outcomes):
            raise failure
        return {"line": [row.name] * len(cpu.HEADER)}

    monkeypatch.setattr(cpu.Benchmark, "_time_row", time_row)
    with pytest.raises(KeyboardInterrupt):
        benchmark_in(resumes=False).against_peers(rows)
    assert benchmark_in(resumes=True).against_peers(rows)
    assert timed == ["audio", "frame", "small", "frame", "small"]
    table = [line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    assert table[-3:] == ["audio", "frame", "small"]

    (tmp_path / "bench.json").write_text('{"cpu": "another", "rows": []}')
    with pytest.raises(SideFailed, match="it is from another"):
        benchmark_in(resumes=True)
