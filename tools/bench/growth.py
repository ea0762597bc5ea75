"""The time that compiling takes, and how a call's time and memory grow at ten times T and B."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from bench import report
from bench.rnnc_side import Rnnc
from bench.rows import ROWS, Row

COMPILES = {
    "Nothing: the command starts and ends": ("--version",),
    "CPU": ("bench", "--device", "cpu", "--steps", "1", "--repeats", "1", "--min-time", "0"),
    "GPU, bf16": ("--arch", "sm_90", "--precision", "bf16", "--emit", "cubin"),
    "GPU, f32": ("--arch", "sm_90", "--emit", "cubin"),
}


def compile_seconds(rnnc: Path, row: Row, options: tuple[str, ...], rounds: int) -> tuple[float, float]:
    """Of the whole command: with an empty cache, and again."""

    def seconds(cache: str) -> float:
        start = time.perf_counter()
        command: list[str | Path] = [rnnc, *options, row.model, *row.size_options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={**os.environ, "RNNC_CACHE_DIR": cache})
        return time.perf_counter() - start

    first, again = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            first.append(seconds(cache))
            again.append(seconds(cache))
    return statistics.median(first), statistics.median(again)


def growth_lines(rnnc: Rnnc, row: Row, rounds: int) -> list[tuple[str, ...]]:
    shapes = (row.steps, row.batch), (10 * row.steps, row.batch), (row.steps, 10 * row.batch)
    model: list[str | Path] = [row.model, *row.size_options, "--device", "cpu"]
    turns = [[rnnc.bench(*model, "--steps", str(t), "--batch", str(b)) for t, b in shapes] for _ in range(rounds)]
    times = [statistics.median(result["median_ms"] for result in results) for results in zip(*turns, strict=True)]
    return [
        (
            row.name,
            str(t),
            str(b),
            report.milliseconds(ms),
            f"{ms / times[0]:.1f}",
            str(result["scratch_bytes"] // 1024),
        )
        for (t, b), ms, result in zip(shapes, times, turns[0], strict=True)
    ]


def run(rnnc: Path, rounds: int) -> None:
    row = ROWS["imdb"]
    compiles = [
        (name, *(f"{seconds:.3f}" for seconds in compile_seconds(rnnc, row, options, rounds)))
        for name, options in COMPILES.items()
    ]
    print(f"\n{report.table(('Compiling an LSTM for', 'First time, s', 'From the cache, s'), compiles)}")
    lines = [line for name in ("speech", "imdb") for line in growth_lines(Rnnc([rnnc]), ROWS[name], rounds)]
    print(f"\n{report.table(('Row', 'T', 'B', 'ms', 'Relative', 'Scratch, KiB'), lines)}")
