"""The benchmark's rows from PyTorch and of whole models, at small sizes, and resuming a run."""

from functools import partial

import pytest
import torch

from bench import cpu, limits, tensors
from bench.contest import SideFailed
from bench.rows import ROWS
from bench.steps import rows as step_rows
from bench.steps import sides as step_sides
from devtool.shell import RNNC

STEP_ROWS = [
    step_rows.rate(T=5, B=3, inputs=2, H=6),
    step_rows.rssm(T=4, B=2, actions=2, H=5, classes=3),
    step_rows.ppo(T=20, B=3, H=4),
    step_rows.rollout(B=2, H=4),
]


@pytest.fixture(autouse=True)
def keeps_the_threads(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))


@pytest.fixture
def benchmark_in(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "measure", lambda: limits.Limits(limits.Rate(50, 100), []))
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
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
