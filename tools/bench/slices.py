"""Times one long sequence with time slices and without: where they meet, where they never do, and an exact scan."""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench import command, machine, report, tensors
from bench.contest import Entry, compete
from bench.rnnc_side import Rnnc, RnncSide
from bench.rows import param_shapes

STEPS, HIDDEN = 480_000, 40
CELLS = Path(__file__).with_name("cells")


@dataclass(frozen=True)
class Case:
    name: str
    model: Path
    shapes: dict[str, tuple[int, ...]]
    # The least speed with slices, relative to that without.
    target: float | None


CASES = (
    Case("audio", CELLS / "lstm.rnn", param_shapes("lstm", 1, HIDDEN), 2),
    Case("never forgets", CELLS / "counter.rnn", {"W": (HIDDEN, 1), "R": (HIDDEN, HIDDEN)}, 1 / 1.7),
    Case("minGRU", CELLS / "min_gru.rnn", {"W": (2 * HIDDEN, 1)}, None),
)


def measure(rnnc: Rnnc, case: Case, slices: int, rounds: int) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as scratch:
        weights = tensors.save_uniform(Path(scratch, "weights.safetensors"), case.shapes, HIDDEN**-0.5)
        inputs = tensors.save_uniform(Path(scratch, "inputs.safetensors"), {"x": (STEPS, 1, 1)}, 1)
        arguments: list[str | Path] = [case.model, "-w", weights, "-i", inputs, "--device", "cpu"]
        sides = [RnncSide(rnnc, *arguments, "--time-slices", str(count)) for count in (1, slices)]
        entries = [Entry(case.name, side, tensors.TOLERANCES["f32"]) for side in sides]
        serial, sliced = compete(entries, sides[0].outputs(), rounds)
    return (
        case.name,
        report.timing(serial),
        report.timing(sliced),
        f"{serial.ms / sliced.ms:.2f}",
        f"{case.target:.2f}" if case.target else "",
        *(str(sides[1].last_timing["time_slices"][key]) for key in ("rounds", "serial_steps")),
        f"{sliced.error:.1e}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rnnc", type=Path, default=Path("build/bin/rnnc"))
    parser.add_argument("--rounds", type=command.count, default=5)
    parser.add_argument("--slices", type=int, default=24)
    args = parser.parse_args()
    if args.slices < 2:
        parser.error("there must be at least 2 slices")
    lines = [measure(Rnnc([args.rnnc]), case, args.slices, args.rounds) for case in CASES]
    header = "Cell", "Serial, ms", "Sliced, ms", "Speed-up", "Target", "Rounds", "Serial steps", "Difference"
    print(f"\nT = {STEPS}, B = 1, I = 1, H = {HIDDEN}, {args.slices} slices, on {machine.processor()}\n")
    print(report.table(header, lines))


if __name__ == "__main__":
    command.run("bench.slices", main)
