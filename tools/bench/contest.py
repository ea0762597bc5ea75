"""The method: compare outputs, then time every side in interleaved rounds and take medians."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from bench.tensors import Mismatch, Tensors, compare


@dataclass(frozen=True)
class Pace:
    """How long one side's turn lasts."""

    warm_seconds: float
    timed_seconds: float
    least_calls: int


THOROUGH = Pace(warm_seconds=0.05, timed_seconds=0.25, least_calls=3)


class SideFailed(Exception):
    """A side could not run."""


class Side(Protocol):
    def outputs(self) -> Tensors: ...

    def median_ms(self) -> float:
        """Warms up, and times one round."""


@dataclass(frozen=True)
class Entry:
    """One side with one setting."""

    name: str
    side: Side
    tolerance: float
    threads: int | None = None


@dataclass(frozen=True)
class Score:
    name: str
    threads: int | None
    # Against the reference, if there was one.
    error: float | None
    rounds_ms: list[float]

    @property
    def ms(self) -> float:
        return statistics.median(self.rounds_ms)

    @property
    def spread(self) -> float:
        """Half the range of the rounds, as a share of their median."""
        return (max(self.rounds_ms) - min(self.rounds_ms)) / 2 / self.ms


def time_round(call: Callable[[], object], pace: Pace = THOROUGH) -> float:
    def repeat(seconds: float, least_calls: int) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < least_calls or time.perf_counter() < end:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return times

    repeat(pace.warm_seconds, 1)
    return 1000 * statistics.median(repeat(pace.timed_seconds, pace.least_calls))


def error_of(entry: Entry, expected: Tensors) -> float:
    try:
        return compare(entry.side.outputs(), expected, entry.tolerance)
    except Mismatch as mismatch:
        raise SideFailed(f"{entry.name} is wrong: {mismatch}") from None


def compete(entries: Sequence[Entry], expected: Tensors | None, rounds: int) -> list[Score]:
    scores = [Score(each.name, each.threads, error_of(each, expected) if expected else None, []) for each in entries]
    order = list(zip(entries, scores, strict=True))
    for _ in range(rounds):
        for entry, score in order:
            score.rounds_ms.append(entry.side.median_ms())
        # No side always follows the same one.
        order.reverse()
    return scores


def best_of_each(scores: Sequence[Score]) -> dict[str, Score]:
    """Each side at its best setting, in the order of entry."""
    names = dict.fromkeys(score.name for score in scores)
    return {name: min((score for score in scores if score.name == name), key=lambda s: s.ms) for name in names}
