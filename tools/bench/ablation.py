"""What each pass is worth on the CPU: the time without it over the time with it, from paired rounds."""

import math
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

from bench import machine, report, torch_peer
from bench.contest import Entry, error_of
from bench.rnnc_side import Rnnc, side_of
from bench.rows import ABLATIONS, PASSES, Row
from bench.tensors import TOLERANCES

CONFIDENCE = 0.95
# Short turns keep the two times of a pair close together.
TURN = ("--min-time", "0.02", "--repeats", "1")
# The sizes of the rows imdb and large. One's recurrent weights fit L2 and the other's do not.
ROWS = [
    Row(f"H={hidden} B={batch}{' training' * trains}", "lstm", steps, batch, inputs, hidden, 1, trains=trains)
    for (steps, inputs, hidden), trains, batch in product([(50, 300, 128), (16, 512, 512)], (False, True), (1, 8, 64))
]
HEADER = ("LSTM", "ms", *(f"Without {name}" for name in PASSES), "Without all")
LEGEND = """Each entry is the median of {rounds} paired rounds' ratios, and in brackets its {confidence:.0%} interval.
A * marks one whose interval is wholly above 1, and a ! one wholly below."""


@dataclass(frozen=True)
class Slowdown:
    median: float
    least: float
    most: float

    def __str__(self) -> str:
        return f"{self.median:.2f} [{self.least:.2f}, {self.most:.2f}]{' *' * (self.least > 1)}{' !' * (self.most < 1)}"


def slowdown_of(without_ms: Sequence[float], with_ms: Sequence[float]) -> Slowdown:
    """The interval is the sign test's, which a few disturbed rounds cannot widen. It needs six rounds."""
    ratios = sorted(without / base for without, base in zip(without_ms, with_ms, strict=True))
    count, bounds = len(ratios), (0.0, math.inf)
    for outside in range(count // 2):
        if 2 * sum(math.comb(count, k) for k in range(outside + 1)) / 2**count <= 1 - CONFIDENCE:
            bounds = ratios[outside], ratios[-1 - outside]
    return Slowdown(statistics.median(ratios), *bounds)


def measure(row: Row, rnnc: Rnnc, rounds: int) -> list[list[float]]:
    """The rounds of each of ABLATIONS. Every turn is a new process, so no lucky place in memory lasts."""
    with tempfile.TemporaryDirectory() as scratch:
        workload = torch_peer.random_workload(row, Path(scratch))
        expected = torch_peer.reference(workload)
        sides = []
        for passes in ABLATIONS:
            sides.append(side_of(rnnc, workload, "--device", "cpu", *(("--disable", ",".join(passes)) * bool(passes))))
            error_of(Entry(f"rnnc without {', '.join(passes) or 'nothing'}", sides[-1], TOLERANCES["f32"]), expected)
        times: list[list[float]] = [[] for _ in sides]
        for number in range(rounds):
            for place in range(number, number + len(sides)):
                times[place % len(sides)].append(sides[place % len(sides)].median_ms(*TURN))
    return times


def findings(slowdowns: Sequence[Sequence[Slowdown]]) -> Iterator[str]:
    for name, column in zip(PASSES, zip(*slowdowns, strict=True), strict=False):
        if not any(slowdown.least > 1 for slowdown in column):
            yield f"{name} shows no gain on any of these shapes."


def run(rnnc: Rnnc, rounds: int, json_path: Path, rows: Sequence[Row] = ROWS) -> None:
    lines, slowdowns, records = [], [], []
    for row in rows:
        base, *others = measure(row, rnnc, rounds)
        slowdowns.append([slowdown_of(times, base) for times in others])
        lines.append([row.name, report.milliseconds(statistics.median(base)), *map(str, slowdowns[-1])])
        print(" | ".join(lines[-1]), flush=True)
        records.append({**asdict(row), "line": lines[-1], "rounds_ms": [base, *others]})
        report.write_json(json_path, {"cpu": machine.processor(), "disabled": ABLATIONS, "rows": records})
    legend = LEGEND.format(rounds=rounds, confidence=CONFIDENCE)
    print("", report.table(HEADER, lines), "", legend, *findings(slowdowns), sep="\n")
