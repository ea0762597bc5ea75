"""A four-layer LSTM on one thread and on two, and ways to place its work: python -m bench.scheduling"""

import argparse
import re
import statistics
import tempfile
from pathlib import Path

from bench import command, machine, report, timeline
from bench.contest import Entry, compete
from bench.rnnc_side import Rnnc, RnncSide

MODEL = (str(Path(__file__).with_name("cells") / "lstm_stack.rnn"), "-D", "I=128", "-D", "H=128", "--device", "cpu")
LONG = ("--steps", "2000", "--batch", "1")
TARGET = 1.6
# Steps and batch. One sequence cannot keep many workers busy.
PLACED_SHAPES = ((2000, 1), (200, 48))
WORKERS = (2, 16, 64)
WAYS = ("round-robin", "critical path", "random search", "genetic search")


def wavefront(rnnc: Rnnc, rounds: int, picture: Path | None) -> str:
    entries = [
        Entry("rnnc", RnncSide(rnnc, *MODEL, *LONG, "--threads", str(threads)), 0, threads) for threads in (1, 2)
    ]
    scores = compete(entries, None, rounds)
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        rnnc.bench(*MODEL, *LONG, "--threads", "2", "--trace", trace)
        tasks = timeline.typical_call(trace)
    if picture:
        picture.write_text(timeline.draw(tasks))
    one, two = scores
    return report.table(
        ["One thread, ms", "Two threads, ms", "Ratio", "Target", "Time with two layers' scans at once"],
        [[*map(report.timing, scores), f"{one.ms / two.ms:.2f}", f"{TARGET}", f"{timeline.overlap(tasks):.0%}"]],
    )


def placements(rnnc: Rnnc, seeds: int) -> str:
    """Each way's time over that of the critical path, on the same measurement; the mean over the seeds."""
    rows = []
    for steps, batch in PLACED_SHAPES:
        for workers in WORKERS:
            shape = ("--steps", str(steps), "--batch", str(batch), "--threads", str(workers))
            runs = [
                dict(
                    re.findall(
                        r"^(.+): (\S+) ms$", rnnc("tune", *MODEL, *shape, "--compare", "--seed", str(seed)), re.M
                    )
                )
                for seed in range(seeds)
            ]
            ratios = [statistics.mean(float(run[way]) / float(run["critical path"]) for run in runs) for way in WAYS]
            base = report.milliseconds(statistics.median(float(run["critical path"]) for run in runs))
            rows.append([f"T = {steps}, B = {batch}", str(workers), *(f"{ratio:.3f}" for ratio in ratios), base])
    return report.table(["Call", "Workers", *map(str.capitalize, WAYS), "Critical path, ms"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scheduling", description=__doc__)
    parser.add_argument("--only", choices=["wavefront", "placements"], help="make one of the two tables")
    parser.add_argument("--rnnc", type=Path, default=Path("build/bin/rnnc"), help="default: %(default)s")
    parser.add_argument(
        "--rounds", type=command.count, default=7, help="turns of each thread count (default: %(default)s)"
    )
    parser.add_argument("--seeds", type=command.count, default=3, help="searches for each row (default: %(default)s)")
    parser.add_argument("--picture", type=Path, metavar="FILE.svg", help="draw a call on two threads, from its trace")
    args = parser.parse_args()
    rnnc = Rnnc([args.rnnc])
    print(machine.processor())
    if args.only != "placements":
        print(f"\n{wavefront(rnnc, args.rounds, args.picture)}", flush=True)
    if args.only != "wavefront":
        print(f"\n{placements(rnnc, args.seeds)}")


if __name__ == "__main__":
    command.run("bench.scheduling", main)
