"""Times rnnc beside its peers on seeded shapes that no one tuned for."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import field, report, sweep_sides
from bench.contest import SideFailed
from bench.cpu import announce_setting
from bench.field import Outcome, Standing
from bench.sweep_shapes import Shape

MEAN_TARGET = 2.0
LEAST_RATIO = 1.0
PRECISIONS = ("f32", "bf16")


def measure(shape: Shape, rounds: int) -> Outcome:
    return field.measure(sweep_sides.sides_of(shape), sweep_sides.reference(shape), rounds)


@dataclass
class Result:
    shape: Shape
    # Two of them if the first had a ratio below LEAST_RATIO.
    outcomes: list[Outcome]
    failure: str | None = None

    def standings(self, precision: str) -> list[Standing]:
        return [standing for outcome in self.outcomes if (standing := outcome.standing(precision))]

    def ratios(self, precision: str) -> list[float]:
        return [standing.ratio for standing in self.standings(precision)]

    def record(self) -> dict[str, object]:
        ratios = {precision: self.ratios(precision) for precision in PRECISIONS}
        scores = [report.score_records(outcome.scores) for outcome in self.outcomes]
        left_out = [outcome.left_out for outcome in self.outcomes]
        return {**asdict(self.shape), "ratios": ratios, "scores": scores, "left_out": left_out, "failure": self.failure}

    def line(self) -> str:
        if self.failure:
            return f"{self.shape}: FAILED: {self.failure}"
        standings = [self.standings(precision)[-1] for precision in PRECISIONS]
        sides = {score.name: score for standing in standings for score in (standing.ours, *standing.peers)}
        times = ", ".join(f"{name} {report.timing(score)}" for name, score in sides.items())
        return f"{' '.join(f'{standing.ratio:5.2f}' for standing in standings)}  {self.shape}: {times}"


def figures(timed: Sequence[Result], precision: str) -> Iterator[str]:
    """The mean is of first measurements, because second ones of the slow shapes alone could only flatter it."""
    mean = statistics.geometric_mean(result.ratios(precision)[0] for result in timed)
    slow = sum(max(result.ratios(precision)) < LEAST_RATIO for result in timed)
    worst = min(timed, key=lambda result: min(result.ratios(precision)))
    stand_ins = sum(result.standings(precision)[0].stand_in for result in timed)
    note = f", where the f32 peers stand in on {stand_ins} shapes, for want of any with {precision} here"
    yield f"In {precision}{note if stand_ins else ''}:"
    yield f"  Still below {LEAST_RATIO} when measured again: {slow} (target 0)"
    yield f"  Geometric mean of {len(timed)} shapes: {mean:.2f} (target {MEAN_TARGET})"
    yield f"  Worst: {min(worst.ratios(precision)):.2f}, on {worst.shape}"


def summary(results: Sequence[Result]) -> str:
    timed = [result for result in results if not result.failure]
    lines = [f"{len(results) - len(timed)} of {len(results)} shapes FAILED."] if len(timed) < len(results) else []
    return "\n".join([*lines, *(line for precision in PRECISIONS if timed for line in figures(timed, precision))])


def run(shapes: Sequence[Shape], measure: Callable[[Shape], Outcome], json_path: Path) -> bool:
    """Returns whether every shape ran."""
    setting, results = announce_setting(), [Result(shape, []) for shape in shapes]

    def take(result: Result) -> None:
        try:
            result.outcomes.append(outcome := measure(result.shape))
            result.failure = "; ".join(why for name, why in outcome.left_out.items() if field.is_ours(name)) or None
        except SideFailed as failure:
            result.failure = str(failure)
        print(result.line(), flush=True)
        report.write_json(json_path, {**setting, "shapes": [each.record() for each in results]})

    print(f"\nThe fastest peer's time over rnnc's in {' and '.join(PRECISIONS)}; the shape; ms a call, ±, (threads)")
    for result in results:
        take(result)
    timed = [result for result in results if not result.failure]
    if slow := [result for result in timed if min(result.ratios(kind)[0] for kind in PRECISIONS) < LEAST_RATIO]:
        print(f"\nAgain, those below {LEAST_RATIO}:")
        for result in slow:
            take(result)
    print(f"\n{summary(results)}")
    return not any(result.failure for result in results)
