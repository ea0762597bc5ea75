"""Times one long sequence with time slices and without: where they meet, where they never do, and an exact scan."""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import machine, report, tensors
from bench.contest import Entry, SideFailed, compete
from bench.rnnc_side import Rnnc

STEPS, HIDDEN = 480_000, 40
CELLS = Path(__file__).with_name("cells")
GATES = 4 * HIDDEN
LSTM_SHAPES = {"weight_ih": (GATES, 1), "weight_hh": (GATES, HIDDEN), "bias_ih": (GATES,), "bias_hh": (GATES,)}


@dataclass(frozen=True)
class Case:
    name: str
    model: Path
    shapes: dict[str, tuple[int, ...]]
    # The least speed with slices, relative to that without.
    target: float | None


CASES = (
    Case("audio", CELLS / "lstm.rnn", {f"core.{name}": shape for name, shape in LSTM_SHAPES.items()}, 2),
    Case("never forgets", CELLS / "counter.rnn", {"W": (HIDDEN, 1), "R": (HIDDEN, HIDDEN)}, 1 / 1.7),
    Case("minGRU", CELLS / "min_gru.rnn", {"W": (2 * HIDDEN, 1)}, None),
)


class SlicedSide:
    def __init__(self, rnnc: Rnnc, arguments: list[str | Path], slices: int) -> None:
        self._rnnc, self._arguments = rnnc, [*arguments, "--time-slices", str(slices)]
        self.last_report: dict[str, object] = {}

    def outputs(self) -> tensors.Tensors:
        return self._rnnc.run(*self._arguments)

    def median_ms(self) -> float:
        result = self._rnnc.bench(*self._arguments)
        self.last_report = result.get("time_slices", {})
        return float(result["median_ms"])


def save_uniform(path: Path, shapes: dict[str, tuple[int, ...]], bound: float) -> Path:
    draw = np.random.default_rng(0).uniform
    tensors.save(path, {name: draw(-bound, bound, shape).astype(np.float32) for name, shape in shapes.items()})
    return path


def measure(rnnc: Rnnc, case: Case, slices: int, rounds: int) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as scratch:
        weights = save_uniform(Path(scratch, "weights.safetensors"), case.shapes, HIDDEN**-0.5)
        inputs = save_uniform(Path(scratch, "inputs.safetensors"), {"x": (STEPS, 1, 1)}, 1)
        arguments: list[str | Path] = [case.model, "-w", weights, "-i", inputs, "--device", "cpu"]
        sides = SlicedSide(rnnc, arguments, 1), SlicedSide(rnnc, arguments, slices)
        entries = [Entry(case.name, side, tensors.TOLERANCES["f32"]) for side in sides]
        serial, sliced = compete(entries, sides[0].outputs(), rounds)
    return (
        case.name,
        report.timing(serial),
        report.timing(sliced),
        f"{serial.ms / sliced.ms:.2f}",
        f"{case.target:.2f}" if case.target else "",
        str(sides[1].last_report["rounds"]),
        str(sides[1].last_report["serial_steps"]),
        f"{sliced.error:.1e}",
    )


def run(rnnc: Path, rounds: int, slices: int = 24) -> None:
    lines = [measure(Rnnc([rnnc]), case, slices, rounds) for case in CASES]
    header = "Cell", "Serial, ms", "Sliced, ms", "Speed-up", "Target", "Rounds", "Serial steps", "Difference"
    print(f"\nT = {STEPS}, B = 1, I = 1, H = {HIDDEN}, {slices} slices, on {machine.processor()}\n")
    print(report.table(header, lines))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rnnc", type=Path, default=Path("build/bin/rnnc"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--slices", type=int, default=24)
    args = parser.parse_args()
    if args.rounds < 1 or args.slices < 2:
        parser.error("there must be at least 1 round and 2 slices")
    try:
        run(args.rnnc, args.rounds, args.slices)
    except SideFailed as failure:
        print(failure, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
