"""Times rnnc beside its peers on seeded shapes that no one tuned for."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import cast

from bench import report
from bench.contest import Entry, Score, Side, SideFailed, best_of_each, compete
from bench.cpu import PEER_TOLERANCE, announce_setting
from bench.isolation import IsolatedSide, entries_of
from bench.sweep_shapes import Shape
from bench.sweep_sides import OnnxStack, RnncStack, TorchStack, reference
from bench.tensors import TOLERANCES

MEAN_TARGET = 1.5
LEAST_RATIO = 0.95
SIDES: dict[str, tuple[Callable[[Shape, int], Side], float]] = {
    "rnnc": (RnncStack, TOLERANCES["f32"]),
    "PyTorch": (TorchStack, PEER_TOLERANCE),
    "ONNX Runtime": (OnnxStack, PEER_TOLERANCE),
}


class Contestants:
    """A process for each side and thread count. They last from shape to shape, since each takes seconds to start."""

    def __init__(self, rounds: int, processes: ExitStack) -> None:
        self._rounds, self._processes = rounds, processes
        self._entries: list[Entry] = []

    def measure(self, shape: Shape) -> list[Score]:
        if not self._entries:
            for name, (make, tolerance) in SIDES.items():
                self._entries += entries_of(name, partial(make, shape), tolerance, self._processes)
        for entry in self._entries:
            cast(IsolatedSide, entry.side).become(partial(SIDES[entry.name][0], shape, cast(int, entry.threads)))
        return compete(self._entries, reference(shape), self._rounds)


@dataclass
class Result:
    shape: Shape
    # Two of them if the first was below LEAST_RATIO.
    measurements: list[list[Score]]
    failure: str | None = None

    @property
    def ratios(self) -> list[float]:
        sides = (best_of_each(scores).values() for scores in self.measurements)
        return [min(peer.ms for peer in peers) / ours.ms for ours, *peers in sides]

    def record(self) -> dict[str, object]:
        scores = [report.score_records(scores) for scores in self.measurements]
        return {**asdict(self.shape), "ratios": self.ratios, "scores": scores, "failure": self.failure}

    def line(self) -> str:
        if self.failure:
            return f"{self.shape}: FAILED: {self.failure}"
        sides = best_of_each(self.measurements[-1]).values()
        times = ", ".join(f"{score.name} {report.timing(score)}" for score in sides)
        return f"{self.ratios[-1]:5.2f}  {self.shape}: {times}"


def summary(results: Sequence[Result]) -> str:
    """The mean is of first measurements, because second ones of the slow shapes alone could only flatter it."""
    timed = [result for result in results if not result.failure]
    lines = [f"{len(results) - len(timed)} of {len(results)} shapes FAILED."] if len(timed) < len(results) else []
    if timed:
        mean = statistics.geometric_mean(result.ratios[0] for result in timed)
        slow = sum(result.ratios[-1] < LEAST_RATIO for result in timed)
        worst = min(timed, key=lambda result: min(result.ratios))
        lines += [
            f"Still below {LEAST_RATIO} when measured again: {slow} (target 0)",
            f"Geometric mean of {len(timed)} shapes: {mean:.2f} (target {MEAN_TARGET})",
            f"Worst: {min(worst.ratios):.2f}, on {worst.shape}",
        ]
    return "\n".join(lines)


def run(shapes: Sequence[Shape], measure: Callable[[Shape], list[Score]], json_path: Path) -> bool:
    """Returns whether every shape ran."""
    setting, results = announce_setting(), [Result(shape, []) for shape in shapes]

    def take(result: Result) -> None:
        try:
            result.measurements.append(measure(result.shape))
        except SideFailed as failure:
            result.failure = str(failure)
        print(result.line(), flush=True)
        report.write_json(json_path, {**setting, "shapes": [each.record() for each in results]})

    print("\nThe faster peer's time over rnnc's; the shape; ms a call, ± half the rounds' range, (threads)")
    for result in results:
        take(result)
    if slow := [result for result in results if not result.failure and result.ratios[0] < LEAST_RATIO]:
        print(f"\nAgain, those below {LEAST_RATIO}:")
        for result in slow:
            take(result)
    print(f"\n{summary(results)}")
    return not any(result.failure for result in results)
