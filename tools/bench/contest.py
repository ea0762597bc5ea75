"""The method: compare outputs, then time every side in interleaved rounds and take medians."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from bench.tensors import Mismatch, Tensors, compare

WARM_SECONDS, TIMED_SECONDS = 0.04, 0.1
# An entry sits out while even its best round is this many times the median of a rival.
FAR_BEHIND, LEAST_ROUNDS = 1.3, 2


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
    # Only the fastest of a team counts. By default a team is the settings of one side.
    team: str | None = None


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


def time_round(call: Callable[[], object]) -> float:
    def repeat(seconds: float) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return times

    repeat(WARM_SECONDS)
    return 1000 * statistics.median(repeat(TIMED_SECONDS))


def error_of(entry: Entry, expected: Tensors) -> float:
    try:
        return compare(entry.side.outputs(), expected, entry.tolerance)
    except Mismatch as mismatch:
        raise SideFailed(f"{entry.name} is wrong: {mismatch}") from None


def compete(entries: Sequence[Entry], expected: Tensors | None, rounds: int) -> list[Score]:
    scores = [Score(each.name, each.threads, error_of(each, expected) if expected else None, []) for each in entries]
    order = list(zip(entries, scores, strict=True))

    def is_far_behind(entry: Entry, score: Score) -> bool:
        team = [rival.ms for other, rival in order if (other.team or other.name) == (entry.team or entry.name)]
        return min(score.rounds_ms) > FAR_BEHIND * min(team)

    for number in range(rounds):
        for entry, score in [pair for pair in order if number < LEAST_ROUNDS or not is_far_behind(*pair)]:
            score.rounds_ms.append(entry.side.median_ms())
        # No side always follows the same one.
        order.reverse()
    return scores


def best_of_each(scores: Sequence[Score]) -> dict[str, Score]:
    """Each side at its best setting, in the order of entry."""
    names = dict.fromkeys(score.name for score in scores)
    return {name: min((score for score in scores if score.name == name), key=lambda s: s.ms) for name in names}
